"""The pass: summarise every block, and merge the summaries in a tree."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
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
from rpdask.runtime.scheduling import compute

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

    def over(self, data: Rows, *shared: Any, beside: Taking | None = None) -> Summary:
        """``summarise(block, *shared)`` for every block, merged in row order. ``shared`` goes once to each worker."""
        return self._run(self._layout(data), shared, beside=beside)

    def new_state(self, data: Rows, width: int) -> RowState:
        """``width`` numbers for each row, which passes of this size read and write as ``block.state``."""
        return RowState(self._layout(data), width)

    def with_state(
        self, state: RowState, *shared: Any, writes: bool = False, spans: Sequence[int] | None = None
    ) -> Summary:
        """As `over`, for the state's rows or for some of its ``spans``. Changes last only if it ``writes``."""
        return self._run(state.layout, shared, state, writes, spans)

    def _layout(self, data: Rows) -> Layout:
        return Layout(data, self.working_bytes, self.summary_bytes)

    def _run(
        self,
        layout: Layout,
        shared: tuple[Any, ...],
        state: RowState | None = None,
        writes: bool = False,
        spans: Sequence[int] | None = None,
        beside: Taking | None = None,
    ) -> Summary:
        graph, nodes = layout.tasks()
        indices = range(len(nodes)) if spans is None else spans
        job, leaf, summary, kept = map(new_name, ("job", self.name, "summary", "state"))
        graph[job] = literal((self, shared, writes), job)
        for i in indices:
            add_task(graph, (leaf, i), _summarise_span, nodes[i], state and state.parts[i], result_of(job))
            if writes:
                add_task(graph, (summary, i), itemgetter(0), result_of((leaf, i)))
                add_task(graph, (kept, i), itemgetter(1), result_of((leaf, i)))
        parts = [(summary if writes else leaf, i) for i in indices]
        fan_in = _FAN_IN_OF_LARGE if self.summary_bytes > BLOCK_BYTES else _FAN_IN
        keys = [add_tree(graph, parts, self.name, self.merge, fan_in)]
        if beside:
            graph, keys = graph | beside.graph, keys + beside.keys
        hold = [(kept, i) for i in indices if writes]
        (result, *taken), held = compute(graph, keys, name=self.name, parts=parts, hold=hold)
        if beside:
            beside.parts = taken
        if state and writes:
            state.replace(indices, held, shared)
        return unless_refused(result)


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


def _summarise_span(span: Span, part: Any, job: tuple[Reduction[Any], tuple[Any, ...], bool]) -> Any:
    reduction, shared, writes = job
    state = np.empty(0) if part is None else read(part, writes)
    summary = _fold(span, state, reduction, shared)
    return (summary, written(part, state)) if writes else summary


@returning_refusals
def _fold(span: Span, state: Array, reduction: Reduction[Any], shared: tuple[Any, ...]) -> Any:
    # A generator expression would hold each block while the next is read.
    summaries = map(lambda block: reduction.summarise(block, *shared), span.blocks(state))  # noqa: C417
    return reduce(reduction.merge, summaries)


@returning_refusals
def _merge_all(merge: Callable[[Any, Any], Any], *summaries: Any) -> Any:
    return reduce(merge, map(unless_refused, summaries))
