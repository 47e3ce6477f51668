"""The pass: summarise every block, and merge the summaries in a tree."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import repeat
from operator import itemgetter
from typing import Any, Generic, TypeVar

from rpdask.engine.outputs import Taking
from rpdask.engine.partitions import Block, Memo, Partition, Partitioning, returning_refusals, unless_refused
from rpdask.engine.rows import Rows
from rpdask.engine.state import Part, RowState, read, written
from rpdask.native.matrices import BLOCK_BYTES
from rpdask.runtime.graph import compute, in_equal_runs, send, thread_places
from rpdask.runtime.workers import Graph, Lost, add_task, call, literal, new_name, result_of

__all__ = ["Lost", "Reduction", "add_each", "add_tree"]

Summary = TypeVar("Summary")
_FAN_IN, _FAN_IN_OF_LARGE = 4, 2  # fewer merging tasks, against the summaries that wait for one
_LARGE_SUMMARY = BLOCK_BYTES / 8  # ten or so of these would wait, and take more room than the blocks
_MOST_DEALT = 8  # partitions a thread. With more, two count for less than the workers' differences in speed.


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

    def over(self, data: Rows, *shared: Any, beside: Taking | None = None) -> Summary:
        """``summarise(block, *shared)`` for every block, merged in row order. ``shared`` goes once to each worker."""
        job = new_name("job")
        graph, leaves = self._leaves(self._layout(data), _summarise_partition, repeat([result_of(job)]))
        graph[job] = literal((self, shared), job)
        keys = [self._root(graph, leaves)]
        if beside:
            graph, keys = graph | beside.graph, keys + beside.keys
        places = _dealt(leaves) if data.features.folder else None
        result, *taken = compute(graph, keys, name=self.name, parts=leaves, places=places)[0]
        if beside:
            beside.parts = taken
        return unless_refused(result)

    def new_state(self, data: Rows, width: int, large_memos: bool = False) -> RowState:
        """``width`` numbers for each row, which passes of this size read and write as ``block.state``."""
        return RowState(self._layout(data), width, large_memos)

    def with_state(self, state: RowState, *shared: Any) -> Summary:
        """As `over`, for the state's rows. It raises `Lost` if a worker took some of the state with it."""
        try:
            arguments = zip(repeat(send((self, shared))), state.parts, state.memos or repeat(call(Memo)), strict=False)
            graph, leaves = self._leaves(state.layout, _advance_partition, arguments)
            summaries, states, memos = (
                [(name, i) for i in range(len(leaves))] for name in map(new_name, ("summary", "state", "memo"))
            )
            for leaf, *keys in zip(leaves, summaries, states, memos, strict=True):
                for place, key in enumerate(keys):
                    add_task(graph, key, itemgetter(place), result_of(leaf))
            root, places = self._root(graph, summaries), dict(zip(leaves, state.places(), strict=False))
            (result,), held = compute(
                graph, [root], name=self.name, parts=summaries, hold=states + memos, places=places
            )
        except Lost:
            state.lose()
            raise
        state.advance(held[: len(leaves)], held[len(leaves) :])
        return unless_refused(result)

    def _layout(self, data: Rows) -> Partitioning:
        return Partitioning(data, self.working_bytes, self.summary_bytes, self.by_partition)

    def _leaves(
        self, layout: Partitioning, task: Callable[..., Any], arguments: Iterable[Any]
    ) -> tuple[Graph, list[Any]]:
        """A task for each partition, with its own further ``arguments``; and their keys."""
        (graph, nodes), leaf = layout.tasks(), new_name(self.name)
        for i, (node, own) in enumerate(zip(nodes, arguments, strict=False)):
            add_task(graph, (leaf, i), task, node, *own)
        return graph, [(leaf, i) for i in range(len(nodes))]

    def _root(self, graph: Graph, parts: list[Any]) -> Any:
        fan_in = _FAN_IN_OF_LARGE if self.summary_bytes > _LARGE_SUMMARY else _FAN_IN
        return add_tree(graph, parts, self.name, self.merge, fan_in)


def _dealt(leaves: list[Any]) -> dict[Any, str | None] | None:
    """A few partitions of a store go to the workers in equal runs, whose summaries then mostly merge where they lie.

    Dask hands out tasks one ahead, so a worker may get two more than another.
    """
    workers = list(filter(None, thread_places()))
    if not len(workers) < len(leaves) <= _MOST_DEALT * len(workers):
        return None
    return dict(zip(leaves, in_equal_runs(workers, len(leaves)), strict=True))


def add_tree(graph: Graph, level: Sequence[Any], word: str, merge: Callable[..., Any], fan_in: int = _FAN_IN) -> Any:
    """Merge the results of these keys in order. Returns the key of the root."""
    name = new_name(f"merge-{word}")
    while len(level) > 1:
        groups = [level[first : first + fan_in] for first in range(0, len(level), fan_in)]
        level = [(name, len(level), i) for i in range(len(groups))]
        for key, group in zip(level, groups, strict=True):
            add_task(graph, key, _merge_all, merge, *map(result_of, group))
    return level[0]


def add_each(a: tuple[Any, ...], b: tuple[Any, ...]) -> tuple[Any, ...]:
    """The merge of summaries that are tuples of sums."""
    return tuple(left + right for left, right in zip(a, b, strict=True))


_Job = tuple[Reduction[Any], tuple[Any, ...]]


def _summarise_partition(partition: Partition, job: _Job) -> Any:
    return _fold(partition.blocks(), *job)


def _advance_partition(partition: Partition, job: _Job, part: Part, memo: Memo) -> tuple[Any, Part, Memo]:
    """With the next version of its state."""
    return _fold(partition.blocks(state := read(part), memo), *job), written(part, state), memo


@returning_refusals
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


@returning_refusals
def _merge_all(merge: Callable[[Any, Any], Any], *summaries: Any) -> Any:
    return reduce(merge, map(unless_refused, summaries))
