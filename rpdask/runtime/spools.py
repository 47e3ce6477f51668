"""Rows that were costly to make and are needed again. They wait on the disk of the worker that made them.

So no disk has to be shared. Tasks that need a spool run where it lies, and Dask makes it again if that worker dies.
"""

import pickle
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import islice
from operator import getitem
from pathlib import Path
from typing import Any

from rpdask.errors import InputError
from rpdask.runtime.graphs import Graph, add_task, new_name, result_of
from rpdask.runtime.scheduling import compute, n_threads
from rpdask.runtime.scratch import ScratchFile, Spilled, TemporaryFolder
from rpdask.runtime.settings import setting
from rpdask.runtime.workers import ON_DISK

_JOBS_A_THREAD = 16  # at a time: a fault ends the work soon, and threads seldom wait for each other
_MOVABLE_BYTES = 128 * 2**20  # a spool moves to another worker in one piece, through memory
_SPLIT = "split-stage"  # Dask never lets another worker steal a task of this name


class _Batch(ScratchFile):
    """Named values in one file, each of which can be read by itself."""

    def __init__(self, values: Mapping[Hashable, Any], scratch: str | None) -> None:
        super().__init__(scratch)
        self.starts, self.scratch = dict[Hashable, int](), scratch
        with self.writing() as out:
            for name, value in values.items():
                self.starts[name] = out.tell()
                pickle.dump(value, out, protocol=5)
            self.size = out.tell()

    def __getitem__(self, name: Hashable) -> Any:
        return self.value_at(self.starts[name])

    def __reduce__(self) -> tuple[Any, ...]:
        return _Batch, ({name: self[name] for name in self.starts}, self.scratch)


class Spool:
    """What a job adds its batches to."""

    def __init__(self, scratch: str | None) -> None:
        self.batches, self.scratch = list[_Batch](), scratch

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
    spool = Spool(scratch)
    try:
        report = function(spool, *job)
    except InputError as refusal:
        return [Spilled(InputError(str(refusal)))]
    return [*spool.batches, Spilled(report)]


def _report(result: list[Any]) -> tuple[Any, list[int]]:
    return result[-1].load(), [batch.size for batch in result[:-1]]


def _places(node: Any, sizes: list[int]) -> list[tuple[Any, int]]:
    """A large spool is split, so that other workers can take some of it."""
    if sum(sizes) <= _MOVABLE_BYTES:
        return [(node, place) for place in range(len(sizes))]
    graph, name = dict[Any, Any](), new_name(_SPLIT)
    keys = [(name, place, ON_DISK) for place in range(len(sizes))]
    for place, key in enumerate(keys):
        add_task(graph, key, getitem, node, slice(place, place + 1))
    return [(own, 0) for own in compute(graph, [], hold=keys, name="split", parts=[])[1]]


def spooled(
    function: Callable[..., Any], jobs: Iterable[Sequence[Any]], name: str = "read", graph: Graph | None = None
) -> Iterator[tuple[Any, list[tuple[Any, int]]]]:
    """Run ``function(spool, *job)`` for each job, which may refer to ``graph``.

    Yields what it returned, or the `InputError` that it raised; and for each batch a node that gives a list, and its
    place in that.
    """
    jobs = iter(jobs)
    while window := list(islice(jobs, _JOBS_A_THREAD * n_threads())):
        tasks, (own, split) = dict(graph or {}), map(new_name, (name, _SPLIT))
        keys, reports = [(own, i, ON_DISK) for i in range(len(window))], [(split, i) for i in range(len(window))]
        for key, report, job in zip(keys, reports, window, strict=True):
            add_task(tasks, key, _run, setting("temporary-directory"), function, *job)
            add_task(tasks, report, _report, result_of(key))
        for (found, sizes), node in zip(*compute(tasks, reports, hold=keys, name=name, parts=keys), strict=True):
            yield found, _places(node, sizes)
