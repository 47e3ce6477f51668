"""The pass: summarise every block, and merge the summaries in a tree."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from operator import getitem
from typing import Any, Generic, TypeVar

from rpdask.engine import transfers
from rpdask.engine.outputs import PendingTake
from rpdask.engine.partitions import Block, Partition, Partitioning
from rpdask.engine.rows import Rows
from rpdask.native.matrices import BLOCK_BYTES
from rpdask.runtime.graph import FAN_IN, TaskGraph, Worker, call, thread_workers

Summary = TypeVar("Summary")
_LARGE_SUMMARY = BLOCK_BYTES / 8  # ten or so of these would wait for a merge, and take more room than the blocks
_FAN_IN_OF_LARGE = 2
_MOST_ASSIGNED = 8  # partitions a thread. With more, two count for less than the workers' differences in speed.


@dataclass(frozen=True)
class Reduction(Generic[Summary]):
    """What a pass makes of each block, how two results merge, and how large those are."""

    name: str
    """For the dashboard, and for showing progress."""
    summarise: Callable[..., Summary]
    merge: Callable[[Summary, Summary], Summary]
    working_bytes: int = 0
    """What ``summarise`` makes of each row. Blocks shrink so that this, too, stays within a block's size."""
    summary_bytes: int = 0
    """Partitions grow with it, so that making and merging summaries stays the smaller cost."""
    by_partition: bool = False
    """``summarise`` gets all blocks of a partition, one after another. That suits a summary as large as a block."""

    def over(self, data: Rows, *shared: Any, beside: PendingTake | None = None) -> Summary:
        """Return ``summarise(block, *shared)`` of all blocks, merged in row order. ``shared`` is sent once a worker."""
        partitioning = Partitioning(data, self.working_bytes, self.summary_bytes, self.by_partition)
        tasks = TaskGraph(self.name)
        both = transfers.shared(tasks, (partitioning.recipe, (self, shared)))  # as one, since they may share a model
        partitions = partitioning.nodes(tasks, recipe=call(getitem, both, 0))
        job = call(getitem, both, 1)
        workers = _in_equal_runs(len(partitions)) if data.features.folder else None
        summaries = tasks.map(_summarise_partition, [(partition, job) for partition in partitions], workers)
        root = tasks.tree(self.merge, summaries, _FAN_IN_OF_LARGE if self.summary_bytes > _LARGE_SUMMARY else FAN_IN)
        if not beside:
            return tasks.compute([root])[0]
        result, *beside.parts = tasks.compute([root, *beside.add_to(tasks)])
        return result


def add_each(a: tuple[Any, ...], b: tuple[Any, ...]) -> tuple[Any, ...]:
    """Merge summaries that are tuples of sums."""
    return tuple(left + right for left, right in zip(a, b, strict=True))


def _in_equal_runs(n_partitions: int) -> list[Worker] | None:
    """Assign a few partitions to the workers in equal runs, whose summaries then mostly merge where they lie.

    Dask hands out tasks one ahead, so a worker could get two more than another.
    """
    workers = sorted(filter(None, thread_workers()))
    if not len(workers) < n_partitions <= _MOST_ASSIGNED * len(workers):
        return None
    return [workers[number * len(workers) // n_partitions] for number in range(n_partitions)]


def _summarise_partition(partition: Partition, job: tuple[Reduction[Any], tuple[Any, ...]]) -> Any:
    return _fold(partition.blocks(), *job)


def _fold(blocks: Iterator[Block], reduction: Reduction[Any], shared: tuple[Any, ...]) -> Any:
    if reduction.by_partition:
        return reduction.summarise(blocks, *shared)
    # A generator expression would hold each block while the next is read.
    summaries = map(lambda block: reduction.summarise(block, *shared), blocks)  # noqa: C417
    total = next(summaries)
    for summary in summaries:  # `reduce` would hold both sides of each merge while the next block is summarised
        total = reduction.merge(total, summary)
        del summary
    return total
