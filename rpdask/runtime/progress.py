"""Where passes and solvers report how far they are. By default only a notebook listens."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Protocol

from rpdask.presenting import printable
from rpdask.runtime.notebook import notebook_listener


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
