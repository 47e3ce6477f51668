"""The pass: summarise every block, and merge the summaries in a tree."""

from collections.abc import Callable, Sequence
from functools import reduce, wraps
from operator import itemgetter
from typing import Any, ParamSpec, TypeVar

import numpy as np
from dask.sizeof import sizeof
from dask.task_spec import DataNode, Task, TaskRef

from rpdask.engine.blocks import Span
from rpdask.engine.columns import InMemory
from rpdask.engine.rows import Rows
from rpdask.engine.state import RowState, read, written
from rpdask.errors import InputError
from rpdask.native.jit import Array, Matrix
from rpdask.native.matrices import BLOCK_BYTES, stack_rows
from rpdask.runtime.scheduling import Graph, compute, new_name

Summary = TypeVar("Summary")
Arguments = ParamSpec("Arguments")


def run_pass(
    data: Rows,
    summarise: Callable[..., Summary],
    merge: Callable[[Summary, Summary], Summary],
    *shared: Any,
    name: str,
    state: RowState | None = None,
    writes: bool = False,
    spans: Sequence[int] | None = None,
    beside: "Taking | None" = None,
) -> Summary:
    """``summarise(block, *shared)`` for every block, merged in row order.

    ``shared`` is sent once to each worker. ``block.state`` is the block's part of ``state``, which the pass may
    change if it ``writes``. ``spans`` limits the pass to those of ``data.spans``.
    """
    graph, nodes = data.tasks()
    indices = range(len(nodes)) if spans is None else spans
    job, leaf, part, kept = new_name("job"), new_name(name), new_name("summary"), new_name("state")
    graph[job] = DataNode(job, (summarise, merge, shared, writes))
    for i in indices:
        graph[leaf, i] = Task((leaf, i), _summarise_span, nodes[i], state.parts[i] if state else None, TaskRef(job))
        if writes:
            graph[part, i] = Task((part, i), itemgetter(0), TaskRef((leaf, i)))
            graph[kept, i] = Task((kept, i), itemgetter(1), TaskRef((leaf, i)))
    parts = [(part if writes else leaf, i) for i in indices]
    root = _add_tree(graph, parts, merge, name, fan_in=2 if data.summary_bytes > BLOCK_BYTES else 4)
    graph, keys = (graph | beside.graph, [root, *beside.keys]) if beside else (graph, [root])
    (summary, *taken), held = compute(graph, keys, name=name, parts=parts, hold=[(kept, i) for i in indices if writes])
    if beside:
        beside.parts = taken
    if state and writes:
        state.replace(indices, held, sizeof(shared))
    return unless_refused(summary)


def add_each(a: tuple[Any, ...], b: tuple[Any, ...]) -> tuple[Any, ...]:
    """The merge of summaries that are tuples of sums."""
    return tuple(left + right for left, right in zip(a, b, strict=True))


def _add_tree(graph: Graph, level: Sequence[Any], merge: Callable[[Any, Any], Any], name: str, fan_in: int) -> Any:
    merging = new_name(f"merge-{name}")
    while len(level) > 1:
        groups = [level[first : first + fan_in] for first in range(0, len(level), fan_in)]
        level = [(merging, len(level), i) for i in range(len(groups))]
        for key, group in zip(level, groups, strict=True):
            graph[key] = Task(key, _merge_all, merge, *map(TaskRef, group))
    return level[0]


def returning_refusals(function: Callable[Arguments, Any]) -> Callable[Arguments, Any]:
    """Bad input comes back as a value. So the first fault in row order is reported, and no worker logs a crash."""

    @wraps(function)
    def guarded(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Any:
        try:
            return function(*args, **kwargs)
        except InputError as refusal:
            return InputError(str(refusal))

    return guarded


def unless_refused(result: Summary | InputError) -> Summary:
    if isinstance(result, InputError):
        raise result
    return result


@returning_refusals
def _fold(span: Span, state: Array, summarise: Any, merge: Any, shared: tuple[Any, ...]) -> Any:
    return reduce(merge, map(lambda block: summarise(block, *shared), span.blocks(state)))  # noqa: C417  # holds no block


def _summarise_span(span: Span, part: Any, job: tuple[Any, ...]) -> Any:
    summarise, merge, shared, writes = job
    state = np.empty(0) if part is None else read(part, writes)
    summary = _fold(span, state, summarise, merge, shared)
    return (summary, written(part, state)) if writes else summary


@returning_refusals
def _merge_all(merge: Callable[[Any, Any], Any], *summaries: Any) -> Any:
    return reduce(merge, map(unless_refused, summaries))


def take(data: Rows, rows: Array, name: str = "working-set") -> tuple[Matrix, Array]:
    """The features and class codes of these sorted row numbers, on the driver. Only they are mapped."""
    codes = data.labels and data.labels.codes
    if (
        len(rows) == data.n_rows
        and isinstance(data.features, InMemory)
        and isinstance(codes, InMemory)
        and not data.steps
    ):
        return data.recipe.apply(data.features.values, 0), codes.values  # with no copy
    return Taking(data, rows, name).result()


class Taking:
    """A `take` that may run beside a pass, so that the blocks of a Dask array are still computed only once."""

    def __init__(self, data: Rows, rows: Array, name: str) -> None:
        (self.graph, nodes), prefix = data.tasks(), new_name(name)
        self.name, self.keys, self.parts = name, list[Any](), list[Any]()
        for i, (start, stop) in enumerate(data.spans):
            if len(own := rows[np.searchsorted(rows, start) : np.searchsorted(rows, stop)]):
                self.keys.append((prefix, i))
                self.graph[prefix, i] = Task((prefix, i), _take_from_span, nodes[i], own - start)

    def result(self) -> tuple[Matrix, Array]:
        found = self.parts or compute(self.graph, self.keys, name=self.name, parts=self.keys)[0]
        parts = list(map(unless_refused, found))
        return stack_rows([X for X, _ in parts]), np.concatenate([y for _, y in parts])


@returning_refusals
def _take_from_span(span: Span, rows: Array) -> tuple[Matrix, Array]:
    labels, pieces = span.labels[rows] if len(span.labels) else span.labels, []
    if hasattr(span.features, "pick") and not span.recipe.steps:  # a store's rows hold no fault to report
        return span.recipe.apply(stack_rows(list(span.features.pick(rows))), span.start), labels
    for place, raw in span.raw_blocks():
        own = rows[np.searchsorted(rows, place.start) : np.searchsorted(rows, place.stop)] - place.start
        try:
            if len(own):
                pieces.append(
                    span.recipe.apply(raw if len(own) == raw.shape[0] else raw[own], span.start + place.start)
                )
        except InputError:
            span.recipe.apply(raw, span.start + place.start)  # only the whole block gives the right row number
            raise
        if place.stop > rows[-1]:
            break
    return stack_rows(pieces), labels
