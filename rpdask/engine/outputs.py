"""Results with one entry a row: in memory, as a lazy Dask array, or as a stream."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from dask.task_spec import Task

from rpdask.engine.blocks import Span
from rpdask.engine.columns import Column, InMemory
from rpdask.engine.passes import returning_refusals, unless_refused
from rpdask.engine.rows import NO_LABELS, Rows
from rpdask.native.jit import Array, Matrix
from rpdask.native.matrices import BLOCK_BYTES, is_sparse, slice_rows, stack_rows
from rpdask.runtime.scheduling import Graph, compute, map_here, n_threads, new_name

Finish = Callable[[Matrix], Matrix]


def unchanged(X: Matrix) -> Matrix:
    return X


def mapped(span: Span, finish: Finish = unchanged) -> Matrix:
    return stack_rows([finish(block.X) for block in span.blocks(np.empty(0))])


def in_memory(data: Rows, finish: Finish = unchanged) -> Matrix:
    """Map rows that this process holds, on its own threads and with no graph."""
    assert isinstance(data.features, InMemory)
    X, recipe = data.features.values, data.recipe
    spans = [Span(recipe, start, slice_rows(X, start, stop), NO_LABELS) for start, stop in data.spans]
    if len(spans) == 1 or finish is not unchanged or data.sparse or not data.steps:
        return stack_rows(map_here(lambda span: mapped(span, finish), spans))
    out = np.empty((data.n_rows, data.n_features), data.dtype)

    def fill(span: Span) -> None:
        for place, raw in span.raw_blocks():
            recipe.apply(raw, span.start + place.start, out[span.start :][place])

    map_here(fill, spans)
    return out


def _to_pydata(X: Matrix) -> Any:
    """Dask's reductions and products fail on SciPy's blocks."""
    import sparse

    return sparse.COO.from_scipy_sparse(X) if is_sparse(X) else X


def _lazy_block(span: Span, finish: Finish, dtype: Any) -> Any:
    return _to_pydata(mapped(span, finish).astype(dtype, copy=False))


def _dask_array(data: Rows, graph: Any, name: str, blocks: list[Any], meta: Any) -> Any:
    import dask.array as da

    prefix, rest = new_name(name), meta.shape[1:]
    for i, (function, *arguments) in enumerate(blocks):
        key = (prefix, i, *(0 for _ in rest))
        graph[key] = Task(key, function, *arguments)
    heights = tuple(stop - start for start, stop in data.spans)
    return da.Array(graph, prefix, (heights, *((size,) for size in rest)), meta=meta)


def lazy(data: Rows, name: str, finish: Finish = unchanged) -> Any:
    """``finish`` of each mapped block, as a Dask array."""
    import scipy.sparse as sp

    data = replace(data, labels=None, largest_span=BLOCK_BYTES)
    graph, nodes = data.tasks()
    empty = (sp.csr_array if data.sparse else np.empty)((0, data.n_features), dtype=data.dtype)
    meta = _to_pydata(finish(empty))
    return _dask_array(data, graph, name, [(_lazy_block, node, finish, meta.dtype) for node in nodes], meta)


def lazy_column(data: Rows, column: Column, name: str, finish: Finish, meta: Array) -> Any:
    """A column beside the features, with the same chunks as `lazy` gives."""
    data = replace(data, largest_span=BLOCK_BYTES)
    blocks = [(finish, column.part(start, stop)) for start, stop in data.spans]
    return _dask_array(data, dict(column.graph()), name, blocks, meta)


@returning_refusals
def _annotated(span: Span, names: list[str], *columns: Array) -> tuple[Matrix, Array, dict[str, Array]]:
    return mapped(span), span.labels, dict(zip(names, columns, strict=True))


def stream(data: Rows, name: str) -> Iterator[tuple[Matrix, Array, dict[str, Array]]]:
    """The mapped rows with their class codes and kept columns, in order, a few spans at a time."""
    data, prefix, window = replace(data, largest_span=BLOCK_BYTES), new_name(name), 2 * n_threads()
    graph, nodes = data.tasks()
    for first in range(0, len(nodes), window):
        tasks: Graph = {}
        for i, span in enumerate(data.spans[first : first + window], first):
            columns = (column.part(*span) for column in data.obs.values())
            tasks[prefix, i] = Task((prefix, i), _annotated, nodes[i], list(data.obs), *columns)
        yield from map(unless_refused, compute(graph | tasks, list(tasks), name=name, parts=list(tasks))[0])
