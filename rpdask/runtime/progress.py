"""Where passes and solvers report how far they are. By default only a notebook listens."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from html import escape
from time import monotonic
from typing import Any, Protocol

from rpdask.presenting import printable

_FIRST_SECONDS, _REDRAW_SECONDS = 1.0, 0.2  # a quick cell shows nothing, and a slow one does not flood the page


class _CellProgress:
    def __init__(self, shell: Any) -> None:
        self.handle: Any = None
        self.clear()
        shell.events.register("post_run_cell", self.clear)

    def clear(self, _result: Any = None) -> None:
        if self.handle:
            self.handle.update({"text/html": "", "text/plain": ""}, raw=True)
        self.handle, self.due, self.text = None, 0.0, ""

    def note(self, text: str) -> None:
        self.text = text

    def update(self, name: str, done: int, total: int) -> None:
        from IPython.display import display

        self.due = self.due or monotonic() + _FIRST_SECONDS
        if monotonic() >= self.due:
            line = f"{name} {done / total:.0%} {self.text}"
            shown = {
                "text/html": f'<progress value="{done}" max="{total}"></progress> {escape(line)}',
                "text/plain": line,
            }
            if self.handle:
                self.handle.update(shown, raw=True)
            else:
                self.handle = display(shown, raw=True, display_id=True)
            self.due = monotonic() + _REDRAW_SECONDS


_progress_for = cache(_CellProgress)


def notebook_listener() -> _CellProgress | None:
    shell = sys.modules["IPython"].get_ipython() if "ipykernel" in sys.modules else None
    return _progress_for(shell) if hasattr(shell, "kernel") else None


class Listener(Protocol):
    def update(self, name: str, done: int, total: int) -> None:
        """``done`` of the ``total`` parts of a pass are finished."""

    def note(self, text: str) -> None:
        """Something the user may want to know."""


listener: ContextVar[Listener | None] = ContextVar("listener", default=None)


@contextmanager
def reporting_to(new: Listener) -> Iterator[None]:
    token = listener.set(new)
    try:
        yield
    finally:
        listener.reset(token)


def _current() -> Listener | None:
    return listener.get() or notebook_listener()


def note(text: str) -> None:
    if current := _current():
        current.note(printable(text))


def update(name: str, done: int, total: int) -> None:
    if total and (current := _current()):
        current.update(name, done, total)
