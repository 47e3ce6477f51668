"""The pass: summarise every block, and merge the summaries in a tree."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import repeat
from operator import itemgetter
from typing import Any, Generic, TypeVar

import numpy as np

from rpdask.engine.blocks import Span
from rpdask.engine.layout import Layout
from rpdask.engine.refusals import returning_refusals, unless_refused
from rpdask.engine.rows import Rows
from rpdask.engine.state import RowState, read, written
from rpdask.engine.taking import Taking
from rpdask.native.jit import Array
from rpdask.native.matrices import BLOCK_BYTES
from rpdask.runtime.graphs import Graph, add_task, literal, new_name, result_of
from rpdask.runtime.scheduling import compute, send
from rpdask.runtime.workers import Lost

__all__ = ["Lost", "Reduction", "add_each", "add_tree"]

Summary = TypeVar("Summary")
_FAN_IN, _FAN_IN_OF_LARGE = 4, 2  # fewer merging tasks, against the summaries that one of them holds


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
    """Spans grow with it, so that making and merging summaries stays the smaller cost."""
    by_span: bool = False
    """``summarise`` gets all blocks of a span, one after another. That suits a summary as large as a block."""

    def over(self, data: Rows, *shared: Any, beside: Taking | None = None) -> Summary:
        """``summarise(block, *shared)`` for every block, merged in row order. ``shared`` goes once to each worker."""
        job = new_name("job")
        graph, leaves = self._leaves(self._layout(data), result_of(job), repeat(None))
        graph[job] = literal((self, shared), job)
        keys = [self._root(graph, leaves)]
        if beside:
            graph, keys = graph | beside.graph, keys + beside.keys
        result, *taken = compute(graph, keys, name=self.name, parts=leaves)[0]
        if beside:
            beside.parts = taken
        return unless_refused(result)

    def new_state(self, data: Rows, width: int) -> RowState:
        """``width`` numbers for each row, which passes of this size read and write as ``block.state``."""
        return RowState(self._layout(data), width)

    def with_state(self, state: RowState, *shared: Any) -> Summary:
        """As `over`, for the state's rows. It raises `Lost` if a worker took some of the state with it."""
        try:
            graph, leaves = self._leaves(state.layout, send((self, shared)), state.parts)
            summaries, states = (
                [(name, i) for i in range(len(leaves))] for name in map(new_name, ("summary", "state"))
            )
            for leaf, *keys in zip(leaves, summaries, states, strict=True):
                for place, key in enumerate(keys):
                    add_task(graph, key, itemgetter(place), result_of(leaf))
            (result,), held = compute(
                graph, [self._root(graph, summaries)], name=self.name, parts=summaries, hold=states
            )
        except Lost:
            state.lose()
            raise
        state.advance(held)
        return unless_refused(result)

    def _layout(self, data: Rows) -> Layout:
        return Layout(data, self.working_bytes, self.summary_bytes, self.by_span)

    def _leaves(self, layout: Layout, job: Any, states: Iterable[Any]) -> tuple[Graph, list[Any]]:
        """A task for each span, and their keys."""
        (graph, nodes), leaf = layout.tasks(), new_name(self.name)
        for i, (node, state) in enumerate(zip(nodes, states, strict=False)):
            add_task(graph, (leaf, i), _summarise_span, node, state, job)
        return graph, [(leaf, i) for i in range(len(nodes))]

    def _root(self, graph: Graph, parts: list[Any]) -> Any:
        fan_in = _FAN_IN_OF_LARGE if self.summary_bytes > BLOCK_BYTES else _FAN_IN
        return add_tree(graph, parts, self.name, self.merge, fan_in)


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


def _summarise_span(span: Span, part: Any, job: tuple[Reduction[Any], tuple[Any, ...]]) -> Any:
    """With the next version of its state, if it has one."""
    if part is None:
        return _fold(span, np.empty(0), *job)
    return _fold(span, state := read(part), *job), written(part, state)


@returning_refusals
def _fold(span: Span, state: Array, reduction: Reduction[Any], shared: tuple[Any, ...]) -> Any:
    if reduction.by_span:
        return reduction.summarise(span.blocks(state), *shared)
    # A generator expression would hold each block while the next is read.
    summaries = map(lambda block: reduction.summarise(block, *shared), span.blocks(state))  # noqa: C417
    return reduce(reduction.merge, summaries)


@returning_refusals
def _merge_all(merge: Callable[[Any, Any], Any], *summaries: Any) -> Any:
    return reduce(merge, map(unless_refused, summaries))
