"""Results with one entry a row: in memory, as a lazy Dask array or as a stream; and chosen rows on the driver."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from rpdask.engine.partitions import NO_LABELS, Partition, Partitioning
from rpdask.engine.rows import Rows
from rpdask.engine.sources import InMemory, RowSource
from rpdask.errors import InputError
from rpdask.native.jit import Array, Matrix
from rpdask.native.matrices import BLOCK_BYTES, is_sparse, rows_between, size_of, slice_rows, stack_rows
from rpdask.native.random import distinct, stream
from rpdask.runtime.graph import Graph, Node, TaskGraph, call, map_in_order, new_name
from rpdask.runtime.resources import map_here
from rpdask.store.table import Batch
from rpdask.transforms.step import NoColumns

Finish = Callable[[Matrix], Matrix]
_MEASURED_ROWS = 1000  # enough for a mean, and mostly in the first chunk


def unchanged(X: Matrix) -> Matrix:
    return X


def mapped(partition: Partition, finish: Finish = unchanged) -> Matrix:
    return stack_rows([finish(block.X) for block in partition.blocks()])


def in_memory(data: Rows, finish: Finish = unchanged) -> Matrix:
    """Return the mapped rows. Those that this process holds are mapped on its own threads, with no graph."""
    if not isinstance(data.features, InMemory):
        return stack_rows([finish(batch.X) for batch in in_order(data.features_only(), "map")])
    partitioning = Partitioning(data)
    X = data.features.values
    recipe = partitioning.recipe
    partitions = [
        Partition(recipe, start, stop - start, slice_rows(X, start, stop), NO_LABELS)
        for start, stop in partitioning.partitions
    ]
    if len(partitions) == 1 or finish is not unchanged or data.sparse or not data.steps:
        return stack_rows(map_here(lambda partition: mapped(partition, finish), partitions))
    out = np.empty((data.n_rows, data.n_features), recipe.apply(slice_rows(X, 0, 1), 0).dtype)
    map_here(lambda partition: fill(partition, out), partitions)
    return out


def fill(partition: Partition, out: Array) -> None:
    """Write the partition's mapped rows to their position among all rows."""
    for rows, raw in partition.raw_blocks():
        target = out[partition.start :][rows]
        X = partition.recipe.apply(raw, partition.start + rows.start, target)
        if X is not target:
            target[:] = X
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


def _dask_array(partitioning: Partitioning, graph: Graph, name: str, calls: list[Any], meta: Any) -> Any:
    import dask.array as da

    name = new_name(name)
    other_axes = meta.shape[1:]
    for number, (function, *arguments) in enumerate(calls):
        key = (name, number, *(0 for _ in other_axes))
        graph[key] = call(function, *arguments, key=key)
    heights = tuple(stop - start for start, stop in partitioning.partitions)
    return da.Array(graph, name, (heights, *((size,) for size in other_axes)), meta=meta)


def lazy(data: Rows, name: str, finish: Finish = unchanged) -> Any:
    """Return ``finish`` of each mapped block, as a Dask array."""
    partitioning = _by_blocks(data.features_only())
    tasks = TaskGraph(name)
    empty = (sp.csr_array if data.sparse else np.empty)((0, data.n_features), dtype=data.dtype)
    meta = _to_pydata(finish(empty))
    partitions = partitioning.nodes(tasks, recipe=tasks.share(partitioning.recipe))  # it may outlive any cluster
    calls = [(_lazy_block, partition, finish, meta.dtype) for partition in partitions]
    return _dask_array(partitioning, tasks.graph, name, calls, meta)


def lazy_column(data: Rows, column: RowSource, name: str, finish: Finish, meta: Array) -> Any:
    """Return a column beside the features, with the same chunks as `lazy` gives."""
    partitioning = _by_blocks(data)
    calls = [(finish, column.part(start, stop)) for start, stop in partitioning.partitions]
    return _dask_array(partitioning, dict(column.graph()), name, calls, meta)


class AnnotatedPartition:
    """A partition with its ids and kept columns."""

    def __init__(self, partition: Partition, names: list[str], *columns: Array) -> None:
        self.partition = partition
        self.obs = dict(zip(names, columns, strict=True))

    def with_features(self, X: Matrix, start: int) -> Batch:
        first = start - self.partition.start
        rows = slice(first, first + X.shape[0])
        obs = {name: column[rows] for name, column in self.obs.items()}
        return Batch(X, self.partition.labels[rows], self.partition.weights[rows], obs, start)

    def blocks(self) -> Iterator[Batch]:
        return (self.with_features(block.X, block.start) for block in self.partition.blocks())


def _finished(finish: Callable[[Batch], Any], rows: AnnotatedPartition) -> Any:
    return finish(rows.with_features(mapped(rows.partition), rows.partition.start))


def annotated_jobs(partitioning: Partitioning, tasks: TaskGraph, value: Any) -> list[tuple[Node, Node]]:
    """Return for each partition a node for ``value``, and one that gives its `AnnotatedPartition`."""
    obs = partitioning.data.obs
    nodes, shared = partitioning.nodes_beside(tasks, value)
    return [
        (shared, call(AnnotatedPartition, node, list(obs), *(column.part(*rows) for column in obs.values())))
        for node, rows in zip(nodes, partitioning.partitions, strict=True)
    ]


def in_order(data: Rows, name: str, finish: Callable[[Batch], Any] = unchanged) -> Iterator[Any]:
    """Yield ``finish`` of the mapped rows with all that is known of them, in order, a few partitions at a time."""
    tasks = TaskGraph(name)
    jobs = annotated_jobs(_by_blocks(data), tasks, finish)
    return map_in_order(_finished, jobs, name, tasks.graph)


class Taken(NamedTuple):
    X: Matrix
    y: Array
    weights: Array
    """One for every row."""


def take(data: Rows, rows: Array, name: str = "working-set") -> Taken:
    """Fetch the rows of these sorted numbers. Only they are mapped."""
    features = data.features
    codes = data.labels and data.labels.codes
    whole = len(rows) == data.n_rows and not (data.steps or data.weights)
    if whole and isinstance(features, InMemory) and isinstance(codes, InMemory):
        return Taken(Partitioning(data).recipe.apply(features.values, 0), codes.values, np.ones(len(rows)))
    return PendingTake(data, rows, name).result()


def _drawn(data: Rows, count: int, seed: int, name: str) -> Array:
    return distinct(stream(seed, name), min(count, data.n_rows), data.n_rows).astype(np.int64)


def random_numbers(data: Rows, count: int, seed: int) -> Array:
    """Return the numbers of up to ``count`` different rows, sorted."""
    return np.sort(_drawn(data, count, seed, "sample"))


def random_rows(data: Rows, count: int, seed: int, name: str) -> tuple[Matrix, Array]:
    """Return up to ``count`` different rows in random order, and their numbers."""
    numbers = _drawn(data, count, seed, name)
    ordered = np.sort(numbers)
    return take(data, ordered, name).X[np.searchsorted(ordered, numbers)], numbers


def measured_row_bytes(data: Rows) -> float:
    """Return the mean size of a mapped row. A Dask array does not say how sparse it is, so some rows are measured."""
    if data.features.row_bytes is not None or not data.sparse:
        return data.row_bytes
    head = take(data, np.arange(min(_MEASURED_ROWS, Partitioning(data).partitions[0][1]))).X
    return size_of(head) / head.shape[0]


class PendingTake:
    """A `take` that may run beside a pass, so that the blocks of a Dask array are still computed only once."""

    def __init__(self, data: Rows, rows: Array, name: str) -> None:
        self.partitioning = Partitioning(data)
        self.rows = rows
        self.name = name
        self.parts: list[Taken] = []

    def add_to(self, tasks: TaskGraph) -> list[Node]:
        """Add the tasks whose results are its ``parts``."""
        wanted = (rows_between(self.rows, start, stop) for start, stop in self.partitioning.partitions)
        jobs = zip(self.partitioning.nodes(tasks), wanted, strict=True)
        return [tasks.add(self.name, take_from, partition, rows) for partition, rows in jobs if len(rows)]

    def result(self) -> Taken:
        tasks = TaskGraph(self.name)
        parts = self.parts or tasks.compute(self.add_to(tasks))
        return Taken(*map(stack_rows, zip(*parts, strict=True)))


def take_from(partition: Partition, rows: Array) -> Taken:
    recipe = partition.recipe
    labels = partition.labels[rows] if len(partition.labels) else partition.labels
    weights = partition.weights[rows] if len(partition.weights) else np.ones(len(rows))
    if hasattr(partition.features, "pick") and recipe.trusted and not recipe.steps:  # there is no fault to report
        return Taken(recipe.apply(stack_rows(list(partition.features.pick(rows))), partition.start), labels, weights)
    parts = []
    for block_rows, raw in partition.raw_blocks():
        chosen = rows_between(rows, block_rows.start, block_rows.stop)
        first = partition.start + block_rows.start
        try:
            if len(chosen):
                parts.append(recipe.apply(raw if len(chosen) == raw.shape[0] else raw[chosen], first))
        except InputError:
            recipe.apply(raw, first)  # only the whole block gives the right row number
            raise
        if block_rows.stop > rows[-1]:
            break
    return Taken(stack_rows(parts), labels, weights)
