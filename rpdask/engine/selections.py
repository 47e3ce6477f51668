"""Tasks that each work on rows of their own choosing: on all rows, on a selection, or on some groups."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import ceil
from operator import getitem
from typing import Any

import numpy as np

from rpdask.engine.outputs import Taken, measured_row_bytes, take, take_from
from rpdask.engine.partitions import Partition, Partitioning
from rpdask.engine.persist import Storage, most_row_bytes, room, storage_for
from rpdask.engine.rows import Rows
from rpdask.engine.transfers import shared
from rpdask.native.jit import Array, Matrix
from rpdask.native.matrices import rows_between, stack_rows
from rpdask.runtime.graph import TaskGraph, literal, n_threads, on_threads
from rpdask.runtime.memory import sample_memory, task_working_set_memory
from rpdask.runtime.spill import Spilled

_TASKS_PER_THREAD = 8  # since groups differ in their work,
_UNEVENNESS = 2  # and in their rows
_LARGEST_SPLIT = 64 * 2**20  # of a partition, which is held three times
_FEWEST_ROWS = 4096  # that a task takes however small its memory
_BYTES_BESIDE_A_ROW = 64


def rows_for_a_task(data: Rows) -> int:
    """Return how many rows each of the tasks that run at once may copy."""
    return max(_FEWEST_ROWS, int(task_working_set_memory() / (measured_row_bytes(data) + _BYTES_BESIDE_A_ROW)))


@dataclass(frozen=True)
class EveryTasksRows:
    rows: Taken
    n_threads: int
    most_rows: int
    """Of `rows_for_a_task`."""

    @classmethod
    def of(cls, data: Rows) -> "EveryTasksRows | None":
        """Threads share the rows, and each worker needs a copy. There are none if they would not fit."""
        if on_threads():
            fits = storage_for(data) in (Storage.HERE, Storage.MEMORY)
        else:
            fits = data.n_rows * most_row_bytes(data) <= sample_memory()
        return cls(take(data, np.arange(data.n_rows), "keep"), n_threads(), rows_for_a_task(data)) if fits else None

    def map(self, function: Callable[..., Any], jobs: Sequence[Sequence[Any]], name: str) -> list[Any]:
        """Return ``function(rows, *job)`` for each job."""
        tasks = TaskGraph(name)
        rows = shared(tasks, self.rows)
        return tasks.compute(tasks.map(function, [(rows, *map(literal, job)) for job in jobs]))


def on_selections(
    data: Rows,
    selections: Sequence[Callable[[], Array]],
    function: Callable[..., Any],
    jobs: Sequence[Sequence[Any]],
    name: str,
) -> list[Any]:
    """Return ``function(rows, numbers, *job)`` for each job, where its selection gives the sorted numbers of its rows.

    The rows go straight to the task that needs them. One reading serves as many jobs as fit in memory.
    """
    most_rows = rows_for_a_task(data) * n_threads()
    results: list[Any] = []
    wave: list[tuple[Array, Sequence[Any]]] = []
    for selection, job in zip(selections, jobs, strict=True):
        numbers = selection()
        if wave and len(numbers) + sum(len(others) for others, _ in wave) > most_rows:
            results += _run_wave(data, wave, function, name)
            wave = []
        wave.append((numbers, job))
    return results + _run_wave(data, wave, function, name)


def _run_wave(
    data: Rows, wave: Sequence[tuple[Array, Sequence[Any]]], function: Callable[..., Any], name: str
) -> list[Any]:
    partitioning = Partitioning(data)
    tasks = TaskGraph(name)
    parts: list[list[Any]] = [[] for _ in wave]
    for partition, span in zip(partitioning.nodes(tasks), partitioning.partitions, strict=True):
        wanted = [rows_between(numbers, *span) for numbers, _ in wave]
        of_all = tasks.add("select", _select, partition, literal(wanted))
        for index, numbers in enumerate(wanted):
            if len(numbers):
                parts[index].append(tasks.add("part", getitem, of_all, index))
    calls = [(function, literal(numbers_and_job), *of_job) for numbers_and_job, of_job in zip(wave, parts, strict=True)]
    return tasks.compute(tasks.map(_on_parts, calls))


def _select(partition: Partition, wanted: Sequence[Array]) -> list[Taken]:
    numbers = np.unique(np.concatenate(wanted))
    if not len(numbers):
        return []
    rows = take_from(partition, numbers)
    return [Taken._make(values[np.searchsorted(numbers, some)] for values in rows) for some in wanted]


def _on_parts(function: Callable[..., Any], numbers_and_job: tuple[Array, Sequence[Any]], *parts: Taken) -> Any:
    numbers, job = numbers_and_job
    return function(Taken(*map(stack_rows, zip(*parts, strict=True))), numbers, *job)


def tasks_for_groups(data: Rows, n_groups: int) -> tuple[int, int]:
    """Return how many tasks should share them, and how many of those each thread runs in turn."""
    n_needed = ceil(_UNEVENNESS * data.n_rows / rows_for_a_task(data))
    n_tasks = min(n_groups, max(_TASKS_PER_THREAD * n_threads(), n_needed))
    return n_tasks, ceil(n_tasks / n_threads())


def on_groups(
    data: Rows,
    groups_of: Callable[[Matrix], Array],
    n_groups: int,
    n_tasks: int,
    function: Callable[..., Any],
    job: Any,
    name: str,
) -> list[Any]:
    """Return ``function(rows, numbers, groups, job)`` for runs of the groups, but for those that have no rows.

    One reading shuffles all rows. If they do not fit in memory, they wait for their task in scratch space.
    """
    partitioning = Partitioning(data, largest_partition=_LARGEST_SPLIT)
    spills = data.n_rows * most_row_bytes(data) > room() / 2
    tasks = TaskGraph(name)
    partitions, rule = partitioning.nodes_beside(tasks, groups_of)
    splits = [tasks.add("split", _split, partition, rule, n_groups, n_tasks, spills) for partition in partitions]
    calls = [
        (function, literal(job), *(tasks.add("part", getitem, parts, index) for parts in splits))
        for index in range(n_tasks)
    ]
    return [result for result in tasks.compute(tasks.map(_on_shuffled, calls)) if result is not None]


def _split(
    partition: Partition, groups_of: Callable[[Matrix], Array], n_groups: int, n_tasks: int, spills: bool
) -> list[Any]:
    rows = take_from(partition, np.arange(partition.n_rows))
    numbers = partition.start + np.arange(partition.n_rows)
    groups = groups_of(rows.X)
    tasks = groups * n_tasks // n_groups
    members = np.split(np.argsort(tasks, kind="stable"), np.cumsum(np.bincount(tasks, minlength=n_tasks))[:-1])
    parts = ([values[chosen] for values in (*rows, numbers, groups)] for chosen in members)
    return list(map(Spilled, parts) if spills else parts)


def _on_shuffled(function: Callable[..., Any], job: Any, *parts: Any) -> Any:
    loaded = (part.load() if isinstance(part, Spilled) else part for part in parts)
    *rows, numbers, groups = map(stack_rows, zip(*loaded, strict=True))
    return function(Taken(*rows), numbers, groups, job) if len(numbers) else None
