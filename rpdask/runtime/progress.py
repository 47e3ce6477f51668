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

_DELAY_SECONDS = 1.0  # a quick cell shows nothing
_REDRAW_SECONDS = 0.2  # a slow one does not flood the page


class Listener(Protocol):
    def update(self, name: str, done: int, total: int) -> None:
        """Show that ``done`` of the ``total`` parts of a pass are finished."""

    def note(self, text: str) -> None:
        """Show something that the user may want to know."""


_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)
_is_quiet = ContextVar("is_quiet", default=False)


@contextmanager
def reporting_to(listener: Listener) -> Iterator[None]:
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


@contextmanager
def without_notes() -> Iterator[None]:
    """For trials, whose rounds would bury what matters."""
    token = _is_quiet.set(True)
    try:
        yield
    finally:
        _is_quiet.reset(token)


def note(text: str) -> None:
    if (listener := _current_listener()) and not _is_quiet.get():
        listener.note(printable(text))


def update(name: str, done: int, total: int) -> None:
    if total and (listener := _current_listener()):
        listener.update(name, done, total)


def _current_listener() -> Listener | None:
    if listener := _listener.get():
        return listener
    shell = sys.modules["IPython"].get_ipython() if "ipykernel" in sys.modules else None
    return _notebook_bar(shell) if hasattr(shell, "kernel") else None


class _NotebookBar:
    """A progress bar under the running cell, which disappears when that ends."""

    def __init__(self, shell: Any) -> None:
        self.handle: Any = None
        self.clear()
        shell.events.register("post_run_cell", self.clear)

    def clear(self, _result: object = None) -> None:
        if self.handle:
            self.handle.update({"text/html": "", "text/plain": ""}, raw=True)
        self.handle = None
        self.due = 0.0
        self.text = ""

    def note(self, text: str) -> None:
        self.text = text

    def update(self, name: str, done: int, total: int) -> None:
        from IPython.display import display

        self.due = self.due or monotonic() + _DELAY_SECONDS
        if monotonic() < self.due:
            return
        line = f"{name} {done / total:.0%} {self.text}"
        shown = {"text/html": f'<progress value="{done}" max="{total}"></progress> {escape(line)}', "text/plain": line}
        if self.handle:
            self.handle.update(shown, raw=True)
        else:
            self.handle = display(shown, raw=True, display_id=True)
        self.due = monotonic() + _REDRAW_SECONDS


_notebook_bar = cache(_NotebookBar)
