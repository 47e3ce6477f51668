"""Results with one entry a row: in memory, as a lazy Dask array or as a stream; and chosen rows on the driver."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from rpdask.engine.columns import Column, InMemory
from rpdask.engine.partitions import NO_LABELS, Partition, Partitioning, returning_refusals, unless_refused
from rpdask.engine.rows import Rows
from rpdask.errors import InputError
from rpdask.native.jit import Array, Matrix
from rpdask.native.matrices import BLOCK_BYTES, is_sparse, rows_between, size_of, slice_rows, stack_rows
from rpdask.native.random import distinct, stream
from rpdask.runtime.graph import compute, map_in_order
from rpdask.runtime.resources import map_here
from rpdask.runtime.workers import Graph, add_task, call, new_name
from rpdask.store.table import Batch
from rpdask.transforms.step import NoColumns

Finish = Callable[[Matrix], Matrix]


def unchanged(X: Matrix) -> Matrix:
    return X


def mapped(partition: Partition, finish: Finish = unchanged) -> Matrix:
    return stack_rows([finish(block.X) for block in partition.blocks()])


def in_memory(data: Rows, finish: Finish = unchanged) -> Matrix:
    """Rows that this process holds are mapped on its own threads, with no graph."""
    if not isinstance(data.features, InMemory):
        return stack_rows([finish(found.X) for found in in_order(data.features_only(), "map")])
    layout = Partitioning(data)
    X, recipe = data.features.values, layout.recipe
    partitions = [
        Partition(recipe, start, stop - start, slice_rows(X, start, stop), NO_LABELS)
        for start, stop in layout.partitions
    ]
    if len(partitions) == 1 or finish is not unchanged or data.sparse or not data.steps:
        return stack_rows(map_here(lambda partition: mapped(partition, finish), partitions))
    out = np.empty((data.n_rows, data.n_features), recipe.apply(slice_rows(X, 0, 1), 0).dtype)
    map_here(lambda partition: fill(partition, out), partitions)
    return out


def fill(partition: Partition, out: Array) -> None:
    """Write the partition's mapped rows to their place among all rows."""
    for place, raw in partition.raw_blocks():
        room = out[partition.start :][place]
        if (X := partition.recipe.apply(raw, partition.start + place.start, room)) is not room:
            room[:] = X
        del X


def check_values(data: Rows) -> None:
    """Refuse rows in memory that hold NaN or infinity."""
    in_memory(data.map(NoColumns()))


def _to_pydata(X: Matrix) -> Any:
    """Dask's reductions and products fail on SciPy's blocks."""
    import sparse

    return sparse.COO.from_scipy_sparse(X) if is_sparse(X) else X


def _lazy_block(partition: Partition, finish: Finish, dtype: Any) -> Any:
    return _to_pydata(mapped(partition, finish).astype(dtype, copy=False))


def _by_blocks(data: Rows) -> Partitioning:
    return Partitioning(data, largest_partition=BLOCK_BYTES)


def _dask_array(layout: Partitioning, graph: Graph, name: str, blocks: list[Any], meta: Any) -> Any:
    import dask.array as da

    prefix, rest = new_name(name), meta.shape[1:]
    for i, (function, *arguments) in enumerate(blocks):
        add_task(graph, (prefix, i, *(0 for _ in rest)), function, *arguments)
    heights = tuple(stop - start for start, stop in layout.partitions)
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
    blocks = [(finish, column.part(start, stop)) for start, stop in layout.partitions]
    return _dask_array(layout, dict(column.graph()), name, blocks, meta)


class AnnotatedPartition:
    """With its ids and kept columns."""

    def __init__(self, partition: Partition, names: list[str], *columns: Array) -> None:
        self.partition, self.obs = partition, dict(zip(names, columns, strict=True))

    def with_features(self, X: Matrix, start: int) -> Batch:
        own = slice(start - self.partition.start, start - self.partition.start + X.shape[0])
        obs = {name: column[own] for name, column in self.obs.items()}
        return Batch(X, self.partition.labels[own], self.partition.weights[own], obs, start)

    def blocks(self) -> Iterator[Batch]:
        return (self.with_features(block.X, block.start) for block in self.partition.blocks())


@returning_refusals
def _finished(rows: AnnotatedPartition, finish: Callable[[Batch], Any]) -> Any:
    return finish(rows.with_features(mapped(rows.partition), rows.partition.start))


def annotated_tasks(data: Rows, layout: Partitioning) -> tuple[Graph, list[Any]]:
    """For each partition a node that gives its `AnnotatedPartition`; and their graph."""
    graph, nodes = layout.tasks()
    parts = ((column.part(*partition) for column in data.obs.values()) for partition in layout.partitions)
    return graph, [call(AnnotatedPartition, node, list(data.obs), *own) for node, own in zip(nodes, parts, strict=True)]


def in_order(data: Rows, name: str, finish: Callable[[Batch], Any] = unchanged) -> Iterator[Any]:
    """``finish`` of the mapped rows with all that is known of them, in order, a few partitions at a time."""
    graph, nodes = annotated_tasks(data, _by_blocks(data))
    return map(unless_refused, map_in_order(_finished, ((node, finish) for node in nodes), name, graph))


_MEASURED_ROWS = 1000  # enough for a mean, and mostly in the first chunk


class Taken(NamedTuple):
    X: Matrix
    y: Array
    weights: Array
    """One for every row."""


def take(data: Rows, rows: Array, name: str = "working-set") -> Taken:
    """The rows of these sorted numbers. Only they are mapped."""
    features, codes = data.features, data.labels and data.labels.codes
    whole = len(rows) == data.n_rows and not (data.steps or data.weights)
    if whole and isinstance(features, InMemory) and isinstance(codes, InMemory):
        return Taken(Partitioning(data).recipe.apply(features.values, 0), codes.values, np.ones(len(rows)))
    return Taking(data, rows, name).result()


def _drawn(data: Rows, count: int, seed: int, name: str) -> Array:
    return distinct(stream(seed, name), min(count, data.n_rows), data.n_rows).astype(np.int64)


def random_numbers(data: Rows, count: int, seed: int) -> Array:
    """Of up to ``count`` different rows, sorted."""
    return np.sort(_drawn(data, count, seed, "sample"))


def random_rows(data: Rows, count: int, seed: int, name: str) -> tuple[Matrix, Array]:
    """Up to ``count`` different rows in random order, and their numbers."""
    numbers = _drawn(data, count, seed, name)
    ordered = np.sort(numbers)
    return take(data, ordered, name).X[np.searchsorted(ordered, numbers)], numbers


def measured_row_bytes(data: Rows) -> float:
    """The mean size of a mapped row. A Dask array does not say how sparse it is, so its first rows are measured."""
    if data.features.row_bytes is not None or not data.sparse:
        return data.row_bytes
    head = take(data, np.arange(min(_MEASURED_ROWS, Partitioning(data).partitions[0][1]))).X
    return size_of(head) / head.shape[0]


class Taking:
    """A `take` that may run beside a pass, so that the blocks of a Dask array are still computed only once."""

    def __init__(self, data: Rows, rows: Array, name: str) -> None:
        layout, prefix = Partitioning(data), new_name(name)
        self.graph, nodes = layout.tasks()
        self.name, self.keys, self.parts = name, list[Any](), list[Any]()
        for i, (start, stop) in enumerate(layout.partitions):
            if len(own := rows_between(rows, start, stop)):
                self.keys.append((prefix, i))
                add_task(self.graph, (prefix, i), _take_from_partition, nodes[i], own)

    def result(self) -> Taken:
        found = self.parts or compute(self.graph, self.keys, name=self.name, parts=self.keys)[0]
        return Taken(*map(stack_rows, zip(*map(unless_refused, found), strict=True)))


@returning_refusals
def _take_from_partition(partition: Partition, rows: Array) -> Taken:
    labels = partition.labels[rows] if len(partition.labels) else partition.labels
    weights = partition.weights[rows] if len(partition.weights) else np.ones(len(rows))
    if (
        hasattr(partition.features, "pick") and partition.recipe.trusted and not partition.recipe.steps
    ):  # no fault to report
        return Taken(
            partition.recipe.apply(stack_rows(list(partition.features.pick(rows))), partition.start), labels, weights
        )
    pieces = []
    for place, raw in partition.raw_blocks():
        own, first = rows_between(rows, place.start, place.stop), partition.start + place.start
        try:
            if len(own):
                pieces.append(partition.recipe.apply(raw if len(own) == raw.shape[0] else raw[own], first))
        except InputError:
            partition.recipe.apply(raw, first)  # only the whole block gives the right row number
            raise
        if place.stop > rows[-1]:
            break
    return Taken(stack_rows(pieces), labels, weights)
