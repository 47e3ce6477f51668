"""The pass: summarise every block, and merge the summaries in a tree."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from rpdask.engine.outputs import PendingTake
from rpdask.engine.partitions import Block, Partition, Partitioning
from rpdask.engine.rows import Rows
from rpdask.engine.transfers import merged_in_place, opened
from rpdask.native.matrices import BLOCK_BYTES
from rpdask.runtime.graph import FAN_IN, TaskGraph, Worker, active_client, holders_of, in_equal_runs, n_threads

Summary = TypeVar("Summary")
_LARGE_SUMMARY = BLOCK_BYTES / 8  # ten or so of these would wait for a merge, and take more room than the blocks
_FAN_IN_OF_LARGE = 2
_WORTH_PLACING = 2**16  # bytes of a summary. Smaller ones take a slow link less time than their tasks take.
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
        partitions, job = partitioning.nodes_beside(tasks, (self, shared))
        fan_in = _FAN_IN_OF_LARGE if self.summary_bytes > _LARGE_SUMMARY else FAN_IN
        workers = self._choose_workers(partitioning)
        summaries = tasks.map(_summarise_partition, [(partition, job) for partition in partitions], workers)
        if workers:
            root = merged_in_place(tasks, self.merge, summaries, workers, fan_in)
        else:
            root = tasks.tree(self.merge, summaries, fan_in)
        result, *parts = tasks.compute([root, *(beside.add_to(tasks) if beside else [])])
        if beside:
            beside.parts = parts
        return opened(result)

    def _choose_workers(self, partitioning: Partitioning) -> list[Worker] | None:
        """Assign the partitions so that few summaries and no rows travel, or leave it to Dask. Idle workers may steal.

        Dask hands out tasks one ahead, so of a few tasks a worker could get two more than another.
        """
        features = partitioning.data.features
        if not active_client():
            return None
        if not features.folder:
            return holders_of([features.part(start, stop) for start, stop in partitioning.partitions])
        count = len(partitioning.partitions)
        threads = n_threads()
        if self.summary_bytes <= _WORTH_PLACING and not threads < count <= _MOST_ASSIGNED * threads:
            return None
        return in_equal_runs(count)


def add_each(a: tuple[Any, ...], b: tuple[Any, ...]) -> tuple[Any, ...]:
    """Merge summaries that are tuples of sums."""
    return tuple(left + right for left, right in zip(a, b, strict=True))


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
