"""Scratch space: temporary folders, and spill files on the disk of the worker that wrote them.

Rows that were costly to make wait on the disk of the worker that made them, so no disk has to be shared. Tasks that
need them run there, and Dask makes them again if that worker dies.
"""

import os
import pickle
import sys
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property
from itertools import islice
from operator import getitem
from pathlib import Path
from shutil import disk_usage
from socket import gethostname
from tempfile import gettempdir
from threading import Lock
from typing import IO, Any
from uuid import uuid4
from weakref import WeakValueDictionary, finalize

import psutil

from rpdask.errors import InputError
from rpdask.runtime.graph import NEVER_STOLEN, Graph, Node, TaskGraph, n_threads, thread_workers
from rpdask.runtime.resources import setting
from rpdask.store.disk import locked_folder, naming_a_full_disk

FULL_SCRATCH_REMEDY = ". Free some space, or give Dask's `temporary-directory` another folder"
_JOBS_PER_THREAD = 16  # at a time: a fault ends the work soon, and threads seldom wait for each other
_MOVABLE_BYTES = 128 * 2**20  # a spill file moves to another worker in one piece, through memory
_SHARE_OF_FREE_DISK = 1 / 3  # workers both hold the rows that they exchange, and row state may be spilled too


@contextmanager
def scratch_folder(wish: str | None = None) -> Iterator[Path]:
    """Yield an empty folder under Dask's ``temporary-directory``, and remove it afterwards."""
    with locked_folder(scratch_parent(wish), "rpdask-") as folder:
        yield folder


def scratch_parent(wish: str | None = None) -> Path:
    """A worker follows the driver's ``wish`` if it has that folder too."""
    if wish and os.access(wish, os.W_OK):
        return Path(wish)
    folder = Path(setting("temporary-directory") or gettempdir())
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def scratch_room() -> float:
    """Return the bytes of an optional copy that the workers may spill, if each takes an equal part."""
    tasks = TaskGraph("scratch")
    workers = set(thread_workers())
    found = tasks.compute([tasks.add("room", _room_here, worker=worker) for worker in workers])
    n_on_host = Counter(host for host, _ in found)
    return len(workers) * min(n_bytes / n_on_host[host] for host, n_bytes in found)


def _room_here() -> tuple[str, float]:
    from dask.utils import parse_bytes

    folder = scratch_parent().resolve()
    mounts = [mount for mount in psutil.disk_partitions(all=True) if folder.is_relative_to(mount.mountpoint)]
    mounts.sort(key=lambda mount: len(mount.mountpoint))
    is_memory = bool(mounts) and mounts[-1].fstype in ("tmpfs", "ramfs")
    allowed = parse_bytes(setting("distributed.worker.memory.max-spill") or sys.maxsize)
    return gethostname(), 0 if is_memory else _SHARE_OF_FREE_DISK * min(disk_usage(folder).free, allowed)


def _nothing() -> None:
    """Unlike ``type(None)``, this has a name that joblib can hash."""


class TemporaryFolder:
    """It lasts as long as this object. Other processes get None for it."""

    def __init__(self, wish: str | None = None) -> None:
        stack = ExitStack()
        finalize(self, stack.close)
        self.path = stack.enter_context(scratch_folder(wish))

    def __reduce__(self) -> tuple[Any, ...]:
        return _nothing, ()

    def __deepcopy__(self, _: Any) -> "TemporaryFolder":
        return self


_opening = Lock()
_folders = WeakValueDictionary[Path, TemporaryFolder]()


class ScratchFile:
    """It goes with this object."""

    def __init__(self, wish: str | None = None) -> None:
        with _opening:
            parent = scratch_parent(wish)
            self.folder = _folders.get(parent) or _folders.setdefault(parent, TemporaryFolder(wish))
        self.file = self.folder.path / uuid4().hex
        finalize(self, self.file.unlink, missing_ok=True)

    @contextmanager
    def writing(self) -> Iterator[IO[bytes]]:
        with naming_a_full_disk(self.folder.path.parent, FULL_SCRATCH_REMEDY), self.file.open("wb") as out:
            yield out

    def value_at(self, start: int) -> Any:
        with self.file.open("rb") as opened:
            opened.seek(start)
            return pickle.load(opened)  # written by this process, in a private folder


class Spilled(ScratchFile):
    """A value in a file. Sent to another worker, it moves to that one's disk."""

    def __init__(self, value: Any) -> None:
        super().__init__()
        with self.writing() as out:
            pickle.dump(value, out, protocol=5)

    def load(self) -> Any:
        return self.value_at(0)

    def __reduce__(self) -> tuple[Any, ...]:
        return Spilled, (self.load(),)


class _Batch(ScratchFile):
    """Named values in one file, each of which can be read by itself."""

    def __init__(self, values: Mapping[Hashable, Any], scratch: str | None) -> None:
        super().__init__(scratch)
        self.scratch = scratch
        self.starts: dict[Hashable, int] = {}
        with self.writing() as out:
            for name, value in values.items():
                self.starts[name] = out.tell()
                pickle.dump(value, out, protocol=5)
            self.size = out.tell()

    def __getitem__(self, name: Hashable) -> Any:
        return self.value_at(self.starts[name])

    def __reduce__(self) -> tuple[Any, ...]:
        return _Batch, ({name: self[name] for name in self.starts}, self.scratch)


class SpillFile:
    """What a job adds its batches to."""

    def __init__(self, scratch: str | None) -> None:
        self.scratch = scratch
        self.batches: list[_Batch] = []

    def add(self, batch: Mapping[Hashable, Any]) -> None:
        self.batches.append(_Batch(batch, self.scratch))

    @cached_property
    def _temporary(self) -> TemporaryFolder:
        return TemporaryFolder(self.scratch)

    @property
    def folder(self) -> Path:
        """An empty one, for the length of the job."""
        return self._temporary.path


def _run(scratch: str | None, function: Callable[..., Any], *job: Any) -> list[Any]:
    spill = SpillFile(scratch)
    try:
        report = function(spill, *job)
    except InputError as refusal:
        return [Spilled(InputError(str(refusal)))]
    return [*spill.batches, Spilled(report)]


def _report(result: list[Any]) -> tuple[Any, list[int]]:
    return result[-1].load(), [batch.size for batch in result[:-1]]


def _batch_locations(node: Node, sizes: list[int]) -> list[tuple[Node, int]]:
    """A large spill file is split, so that other workers can take some of it."""
    indices = range(len(sizes))
    if sum(sizes) <= _MOVABLE_BYTES:
        return [(node, index) for index in indices]
    tasks = TaskGraph("split")
    batches = [tasks.add(NEVER_STOLEN, getitem, node, slice(index, index + 1), on_disk=True) for index in indices]
    return [(batch, 0) for batch in tasks.run([], persist=batches)[1]]


def map_spilling(
    function: Callable[..., Any], jobs: Iterable[Sequence[Any]], name: str = "read", graph: Graph | None = None
) -> Iterator[tuple[Any, list[tuple[Node, int]]]]:
    """Run ``function(spill_file, *job)`` for each job, which may refer to ``graph``.

    Yield what it returned, or the `InputError` that it raised; and for each batch a node that gives a list, and its
    index in that.
    """
    jobs = iter(jobs)
    scratch = setting("temporary-directory")
    while window := list(islice(jobs, _JOBS_PER_THREAD * n_threads())):
        tasks = TaskGraph(name, graph)
        files = [tasks.add(name, _run, scratch, function, *job, on_disk=True) for job in window]
        reports = [tasks.add(NEVER_STOLEN, _report, file) for file in files]
        for (report, sizes), node in zip(*tasks.run(reports, persist=files), strict=True):
            yield report, _batch_locations(node, sizes)
