"""What a command shows: results on standard output, progress and messages on standard error."""

import json
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_QUIET_SECONDS = 10
_MOST_SHOWN = 20


class _Lines:
    """Progress for a log file."""

    def __init__(self) -> None:
        self.last = time.monotonic()

    def update(self, name: str, done: int, total: int) -> None:
        if time.monotonic() - self.last > _QUIET_SECONDS:
            self.note(f"{name}: {done / total:.0%}")

    def note(self, text: str) -> None:
        self.last = time.monotonic()
        print(time.strftime("%Y-%m-%d %H:%M:%S"), text, file=sys.stderr, flush=True)


class _Bar:
    """Progress for a terminal."""

    def __init__(self) -> None:
        from rich.console import Console
        from rich.progress import Progress

        self.bar = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
        self.task = self.bar.add_task("", visible=False)

    def update(self, name: str, done: int, total: int) -> None:
        self.bar.update(self.task, description=name, completed=done, total=total, visible=True)
        (self.bar.start if done < total else self.bar.stop)()

    def note(self, text: str) -> None:
        self.bar.console.print(text, markup=False, highlight=False, soft_wrap=True)


@contextmanager
def showing_progress() -> Iterator[None]:
    from rpdask.engine.progress import reporting_to

    listener = _Bar() if sys.stderr.isatty() else _Lines()
    try:
        with reporting_to(listener):
            yield
    finally:
        if isinstance(listener, _Bar):
            listener.bar.stop()


def show(facts: dict[str, Any], as_json: bool = False) -> None:
    if as_json:
        print(json.dumps(facts, indent=2, default=str))
        return
    facts = {name: value for name, value in facts.items() if value not in (None, [], {})}
    width = max(map(len, facts))
    for name, value in facts.items():
        print(f"{name:{width}}  {_readable(value)}")


def _readable(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:.4f}" if 0.01 <= abs(value) < 1 else f"{value:.4g}"
    if isinstance(value, dict | list):
        items = (
            [f"{_readable(k)}: {_readable(v)}" for k, v in value.items()]
            if isinstance(value, dict)
            else list(map(_readable, value))
        )
        more = f", and {len(items) - _MOST_SHOWN} more" if len(items) > _MOST_SHOWN else ""
        return ", ".join(items[:_MOST_SHOWN]) + more
    return str(value) if str(value).isprintable() else repr(value)  # a label cannot steer the terminal
