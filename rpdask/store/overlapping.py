"""Reads and writes that wait side by side. An object store takes tens of milliseconds to answer each."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import cache
from threading import current_thread
from typing import Any, TypeVar

from rpdask.store.locations import Location
from rpdask.store.remote import Remote

Item = TypeVar("Item")
Result = TypeVar("Result")
Later = Callable[..., None]
_THREADS, _NAME = 16, "rpdask-io"  # S3's client keeps about as many connections
_PENDING = 8  # of one caller, each of which may hold a chunk


@cache
def _pool(_process: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(_THREADS, _NAME)


def is_distant(place: Location) -> bool:
    """A file server is not, since each thread would have to log in."""
    return isinstance(place, Remote) and not place.has_folders


def overlapped(function: Callable[[Item], Result], items: Iterable[Item], waits: bool) -> list[Result]:
    """``function`` of each item; many at a time if it ``waits`` for a server or a disk."""
    if not waits or current_thread().name.startswith(_NAME):
        return list(map(function, items))
    return list(_pool(os.getpid()).map(function, items))


@contextmanager
def behind(waits: bool) -> Iterator[Later]:
    """Yields ``later(function, *arguments)``. All those calls have ended when the context does."""
    pending = deque[Future[Any]]()

    def later(function: Callable[..., Any], *arguments: Any) -> None:
        if not waits:
            function(*arguments)
            return
        if len(pending) == _PENDING:
            pending.popleft().result()
        pending.append(_pool(os.getpid()).submit(function, *arguments))

    try:
        yield later
        while pending:
            pending.popleft().result()
    finally:
        wait(pending)
