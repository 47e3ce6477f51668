"""What a command shows: results on standard output, progress and messages on standard error."""

import errno
import json
import math
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from rpdask.cli.flags import with_flags
from rpdask.presenting import readable

Facts = dict[str, Any]
_QUIET_SECONDS = 10  # between lines of progress, so that a long job's log stays readable


class _LogLines:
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
    from rpdask.runtime.progress import reporting_to

    listener = _Bar() if sys.stderr.isatty() else _LogLines()
    try:
        with reporting_to(listener):
            yield
    finally:
        if isinstance(listener, _Bar):
            listener.bar.stop()


def message_of(error: BaseException) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}."
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return f"{error.strerror}, while writing temporary files. Free some space, or give --scratch another folder."
    return with_flags(str(error)) or repr(error)


def _plain(value: Any) -> Any:
    """JSON has no infinity or NaN."""
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if hasattr(value, "tolist"):
        return _plain(value.tolist())
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def as_json(facts: Facts) -> str:
    return json.dumps(_plain(facts), indent=2, default=str)


def show(facts: Facts, in_json: bool = False) -> None:
    if in_json:
        print(as_json(facts))
        return
    facts = {name: value for name, value in facts.items() if value not in (None, [], {})}
    width = max(map(len, facts))
    for name, value in facts.items():
        print(f"{name:{width}}  {readable(value)}")


def show_table(rows: list[Facts]) -> None:
    names = [name for name in rows[0] if any(row[name] is not None for row in rows)]
    cells = [names, *([readable(row[name]) for name in names] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for first, *rest in cells:
        print("  ".join([first.ljust(widths[0]), *map(str.rjust, rest, widths[1:])]).rstrip())


def show_evaluation(summary: Facts, prefix: str = "") -> None:
    """Print each metric beside that of guessing, and its interval."""
    from rpdask.estimators.evaluation import SHOWN_APART, beside_guessing

    apart = (*SHOWN_APART, "confusion_matrix")
    show({prefix + name: value for name, value in summary.items() if name not in apart})
    print()
    show_table([own | {"metric": prefix + own["metric"]} for own in beside_guessing(summary)])
    if summary["verdict"]:
        print(f"\n{with_flags(summary['verdict'])}")
