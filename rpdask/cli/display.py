"""What a command shows: results on standard output, progress and messages on standard error."""

import errno
import json
import math
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from rpdask.cli.options import with_flags
from rpdask.presenting import readable

if TYPE_CHECKING:
    from rpdask.estimators.evaluation import Evaluation

Facts = dict[str, Any]
"""A command's results by name, as ``--json`` prints them and a job's record keeps them."""

_QUIET_SECONDS = 10  # between lines of progress, so that a long job's log stays readable


class _LogLines:
    """Progress for a log file."""

    def __init__(self) -> None:
        self.last_printed = time.monotonic()

    def update(self, name: str, done: int, total: int) -> None:
        if time.monotonic() - self.last_printed > _QUIET_SECONDS:
            self.note(f"{name}: {done / total:.0%}")

    def note(self, text: str) -> None:
        self.last_printed = time.monotonic()
        print(time.strftime("%Y-%m-%d %H:%M:%S"), with_flags(text), file=sys.stderr, flush=True)


class _Bar:
    """Progress for a terminal."""

    def __init__(self) -> None:
        from rich.console import Console
        from rich.progress import Progress

        self.bar = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
        self.task = self.bar.add_task("", visible=False)

    def update(self, name: str, done: int, total: int) -> None:
        self.bar.update(self.task, description=name, completed=done, total=total, visible=True)
        if done < total:
            self.bar.start()
        else:
            self.bar.stop()

    def note(self, text: str) -> None:
        self.bar.console.print(with_flags(text), markup=False, highlight=False, soft_wrap=True)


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
    """Return what the command says of an error."""
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {with_flags(str(error.strerror))}."
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return f"{error.strerror}, while writing temporary files. Free some space, or give --scratch another folder."
    return with_flags(str(error)) or repr(error)


def evaluation_facts(evaluation: "Evaluation") -> Facts:
    """Return an evaluation's summary, with flags in its verdict."""
    from rpdask.estimators.evaluation import summary_of

    return summary_of(evaluation) | {"verdict": evaluation.verdict and with_flags(evaluation.verdict)}


def as_json(facts: Facts) -> str:
    return json.dumps(_plain(facts), indent=2, default=str)


def _plain(value: Any) -> Any:
    """Return the value in JSON's types. Infinity and NaN, which it lacks, become text."""
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if hasattr(value, "tolist"):
        return _plain(value.tolist())
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def show_facts(facts: Facts) -> None:
    """Print a line for each fact that is not empty."""
    facts = {name: value for name, value in facts.items() if value not in (None, [], {})}
    width = max(map(len, facts))
    for name, value in facts.items():
        print(f"{name:{width}}  {readable(value)}")


def show_table(rows: list[Facts]) -> None:
    """Print the columns that are not empty, under their names."""
    names = [name for name in rows[0] if any(row[name] is not None for row in rows)]
    cells = [names, *([readable(row[name]) for name in names] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for first, *rest in cells:
        print("  ".join([first.ljust(widths[0]), *map(str.rjust, rest, widths[1:])]).rstrip())


def show_evaluation(facts: Facts, prefix: str = "") -> None:
    """Print each metric beside that of guessing, and its interval."""
    from rpdask.estimators.evaluation import SHOWN_APART, beside_guessing

    apart = (*SHOWN_APART, "confusion_matrix")
    show_facts({prefix + name: value for name, value in facts.items() if name not in apart})
    print()
    show_table([row | {"metric": prefix + row["metric"]} for row in beside_guessing(facts)])
    if facts["verdict"]:
        print(f"\n{facts['verdict']}")
