"""Results with one entry a row: in memory, as a lazy Dask array, or as a stream."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import scipy.sparse as sp

from rpdask.engine.blocks import Span
from rpdask.engine.columns import Column, InMemory
from rpdask.engine.layout import NO_LABELS, Layout
from rpdask.engine.refusals import returning_refusals, unless_refused
from rpdask.engine.rows import Rows
from rpdask.maps.columns import NoColumns
from rpdask.native.jit import Array, Matrix
from rpdask.native.matrices import BLOCK_BYTES, is_sparse, slice_rows, stack_rows
from rpdask.runtime.graphs import Graph, add_task, call, new_name
from rpdask.runtime.scheduling import map_in_order
from rpdask.runtime.threads import map_here
from rpdask.store.table import Batch

Finish = Callable[[Matrix], Matrix]


def unchanged(X: Matrix) -> Matrix:
    return X


def mapped(span: Span, finish: Finish = unchanged) -> Matrix:
    return stack_rows([finish(block.X) for block in span.blocks()])


def in_memory(data: Rows, finish: Finish = unchanged) -> Matrix:
    """Rows that this process holds are mapped on its own threads, with no graph."""
    if not isinstance(data.features, InMemory):
        return stack_rows([finish(found.X) for found in in_order(data.features_only(), "map")])
    layout = Layout(data)
    X, recipe = data.features.values, layout.recipe
    spans = [Span(recipe, start, stop - start, slice_rows(X, start, stop), NO_LABELS) for start, stop in layout.spans]
    if len(spans) == 1 or finish is not unchanged or data.sparse or not data.steps:
        return stack_rows(map_here(lambda span: mapped(span, finish), spans))
    out = np.empty((data.n_rows, data.n_features), recipe.apply(slice_rows(X, 0, 1), 0).dtype)
    map_here(lambda span: fill(span, out), spans)
    return out


def fill(span: Span, out: Array) -> None:
    """Write the span's mapped rows to their place among all rows."""
    for place, raw in span.raw_blocks():
        room = out[span.start :][place]
        if (X := span.recipe.apply(raw, span.start + place.start, room)) is not room:
            room[:] = X
        del X


def check_values(data: Rows) -> None:
    """Refuse rows in memory that hold NaN or infinity."""
    in_memory(data.map(NoColumns()))


def _to_pydata(X: Matrix) -> Any:
    """Dask's reductions and products fail on SciPy's blocks."""
    import sparse

    return sparse.COO.from_scipy_sparse(X) if is_sparse(X) else X


def _lazy_block(span: Span, finish: Finish, dtype: Any) -> Any:
    return _to_pydata(mapped(span, finish).astype(dtype, copy=False))


def _by_blocks(data: Rows) -> Layout:
    return Layout(data, largest_span=BLOCK_BYTES)


def _dask_array(layout: Layout, graph: Graph, name: str, blocks: list[Any], meta: Any) -> Any:
    import dask.array as da

    prefix, rest = new_name(name), meta.shape[1:]
    for i, (function, *arguments) in enumerate(blocks):
        add_task(graph, (prefix, i, *(0 for _ in rest)), function, *arguments)
    heights = tuple(stop - start for start, stop in layout.spans)
    return da.Array(graph, prefix, (heights, *((size,) for size in rest)), meta=meta)


def lazy(data: Rows, name: str, finish: Finish = unchanged) -> Any:
    """``finish`` of each mapped block, as a Dask array."""
    layout = _by_blocks(data.features_only())
    graph, nodes = layout.tasks()
    empty = (sp.csr_array if data.sparse else np.empty)((0, data.n_features), dtype=data.dtype)
    meta = _to_pydata(finish(empty))
    return _dask_array(layout, graph, name, [(_lazy_block, node, finish, meta.dtype) for node in nodes], meta)


def lazy_column(data: Rows, column: Column, name: str, finish: Finish, meta: Array) -> Any:
    """A column beside the features, with the same chunks as `lazy` gives."""
    layout = _by_blocks(data)
    blocks = [(finish, column.part(start, stop)) for start, stop in layout.spans]
    return _dask_array(layout, dict(column.graph()), name, blocks, meta)


class AnnotatedSpan:
    """With its ids and kept columns."""

    def __init__(self, span: Span, names: list[str], *columns: Array) -> None:
        self.span, self.obs = span, dict(zip(names, columns, strict=True))

    def with_features(self, X: Matrix, start: int) -> Batch:
        own = slice(start - self.span.start, start - self.span.start + X.shape[0])
        obs = {name: column[own] for name, column in self.obs.items()}
        return Batch(X, self.span.labels[own], self.span.weights[own], obs, start)

    def blocks(self) -> Iterator[Batch]:
        return (self.with_features(block.X, block.start) for block in self.span.blocks())


@returning_refusals
def _finished(rows: AnnotatedSpan, finish: Callable[[Batch], Any]) -> Any:
    return finish(rows.with_features(mapped(rows.span), rows.span.start))


def annotated_tasks(data: Rows, layout: Layout) -> tuple[Graph, list[Any]]:
    """For each span a node that gives its `AnnotatedSpan`; and their graph."""
    graph, nodes = layout.tasks()
    parts = ((column.part(*span) for column in data.obs.values()) for span in layout.spans)
    return graph, [call(AnnotatedSpan, node, list(data.obs), *own) for node, own in zip(nodes, parts, strict=True)]


def in_order(data: Rows, name: str, finish: Callable[[Batch], Any] = unchanged) -> Iterator[Any]:
    """``finish`` of the mapped rows with all that is known of them, in order, a few spans at a time."""
    graph, nodes = annotated_tasks(data, _by_blocks(data))
    return map(unless_refused, map_in_order(_finished, ((node, finish) for node in nodes), name, graph))
