"""From arrays, sparse matrices and Dask collections to `Rows`."""

from collections import defaultdict
from collections.abc import Callable, Sized
from dataclasses import replace
from importlib import import_module
from itertools import product
from typing import Any

import numpy as np

from rpdask.datasets.dataset import Dataset, rows_of
from rpdask.encoding.tags import are_named_apart, are_tags, as_cells, indicated_cells
from rpdask.encoding.targets import as_labels, as_weights, check_class_count, count_classes, encode, merged_classes
from rpdask.engine.outputs import unchanged
from rpdask.engine.rows import Rows
from rpdask.engine.sources import SPLITS_OF_A_CHUNK, Chunked, Constant, Converted, InMemory, RowSource, Widened, recoded
from rpdask.engine.targets import Classes
from rpdask.errors import InputError
from rpdask.native.jit import Array
from rpdask.native.matrices import by_rows, check_shape, float_type, is_sparse
from rpdask.runtime.graph import Graph, call, map_tasks, new_name, result_of
from rpdask.store.table import TAGS


def is_dask(values: Any) -> bool:
    """Dask is imported only for what looks like its own."""
    return hasattr(values, "__dask_graph__") and import_module("dask").is_dask_collection(values)


class FrameBlocks:
    """A Dask frame that is to stay one, in the form of an array whose blocks are pandas frames."""

    ndim = 2

    def __init__(self, graph: Graph, name: str, chunks: tuple[tuple[Any, ...], ...], meta: Any) -> None:
        self.graph = graph
        self.name = name
        self.chunks = chunks
        self._meta = meta
        self.shape = tuple(map(sum, chunks))
        self.numblocks = tuple(map(len, chunks))

    @classmethod
    def of(cls, frame: Any) -> "FrameBlocks":
        planned = frame.optimize()
        name = new_name("frame")
        graph = dict(planned.__dask_graph__())
        for number, key in enumerate(planned.__dask_keys__()):
            graph[name, number, 0] = call(unchanged, result_of(key), key=(name, number, 0))
        return cls(graph, name, ((np.nan,) * planned.npartitions, (len(frame.columns),)), frame._meta)

    def __dask_graph__(self) -> Graph:
        return self.graph


def sized_arrays(*given: Any) -> list[Any]:
    """Turn each Dask collection into an array of known chunks, whose rows come in the same order in every pass."""
    arrays = [values.to_dask_array() if hasattr(values, "to_dask_array") else values for values in given]
    if any(_is_shuffled(array) for array in arrays if is_dask(array)):
        raise InputError(
            "The Dask frame is shuffled, sorted or merged, so its rows may come in another order each time, and miss "
            "their labels. Call .persist() on the frame before you take its columns, or write it to Parquet."
        )
    return [_sized(array) if is_dask(array) else array for array in arrays]


def _is_shuffled(array: Any) -> bool:
    """Return whether some tasks get a frame's rows outside the graph, as a shuffle's do, in order of arrival.

    Such tasks all have the same inputs, one of which waits for several others. Any that look so are run, to see whether
    they make rows of inputs that hold none.
    """
    from dask.core import get_deps

    graph = dict(array.__dask_graph__())
    dependencies, _ = get_deps(graph)
    by_inputs = defaultdict(list)
    for key, inputs in dependencies.items():
        if any(len(dependencies[needed]) > 1 for needed in inputs):
            by_inputs[frozenset(inputs)].append(key)
    suspects = [key for keys in by_inputs.values() if len(keys) > 1 for key in keys]
    jobs = [list(map(result_of, [key, *dependencies[key]])) for key in suspects]
    return bool(jobs) and any(map_tasks(_has_rows_from_nowhere, jobs, "order", graph))


def _has_rows_from_nowhere(result: Any, *inputs: Any) -> bool:
    return hasattr(result, "iloc") and not any(isinstance(given, Sized) for given in inputs)


def block_keys(array: Any) -> list[tuple[Any, ...]]:
    return [(array.name, *index) for index in product(*map(range, array.numblocks))]


def _of_each_block(function: Callable[[Any], Any], array: Any, name: str) -> list[Any]:
    return map_tasks(function, [(result_of(key),) for key in block_keys(array)], name, array.__dask_graph__())


def _sized(array: Any) -> Any:
    if not np.isnan(array.shape).any():
        return array
    shapes = np.array(_of_each_block(np.shape, array, "sizes")).reshape(*array.numblocks, array.ndim)
    sizes = (np.moveaxis(shapes[..., axis], axis, 0).reshape(count, -1) for axis, count in enumerate(array.numblocks))
    chunks = tuple(tuple(along_axis[:, 0].tolist()) for along_axis in sizes)
    return type(array)(array.__dask_graph__(), array.name, chunks, meta=array._meta)


def is_lazy(X: Any) -> bool:
    return isinstance(X, Dataset) or is_dask(X)


def as_rows(X: Any, y: Any = None, weights: Any = None, tags: Array | None = None) -> Rows:
    """Nothing is computed here but the classes and, where they are unknown, the sizes of chunks.

    ``tags`` are a model's. They name the columns of an indicator matrix that has no names of its own.
    """
    names = getattr(y, "columns", None)
    X, y, weights = sized_arrays(X, y, weights)
    if isinstance(X, Dataset):
        data = rows_of(X)
    elif is_dask(X):
        check_shape(X.shape)
        data = Rows(_chunked(X), X.shape[1], float_type(X.dtype), is_sparse(X._meta), came_as=X.dtype)
    else:
        X = X if is_sparse(X) else by_rows(X)
        check_shape(X.shape)
        data = Rows(InMemory(by_rows(X)), X.shape[1], float_type(X.dtype), is_sparse(X), came_as=X.dtype, here=True)
    if is_dask(y) or is_dask(weights):
        data = replace(data, here=False)
    if weights is not None:
        data = replace(data, weights=_weights(weights, data.n_rows))
    if y is None:
        return data
    obs = {name: source for name, source in data.obs.items() if name != TAGS}
    labels = None
    if y.ndim == 2 and y.shape[1] > 1 if is_dask(y) else are_tags(y):
        obs[TAGS], tags = _tags(y, tags if names is None else np.array(list(names)))
    else:
        labels = _dask_labels(y) if is_dask(y) else _labels(as_labels(y))
        tags = None
    if (n_labels := (labels.codes if labels else obs[TAGS]).n_rows) != data.n_rows:
        sizes = f"X has {data.n_rows:,} rows, but y has {n_labels:,} labels"
        raise InputError(f"Found inconsistent numbers of samples: {sizes}.")
    return replace(data, labels=labels, obs=obs, known_tags=tags)


def _tags(y: Any, tags: Array | None) -> tuple[RowSource, Array | None]:
    """Return each row's cell; and of an indicator matrix, the tags that its columns stand for."""
    if len(getattr(y, "shape", ())) != 2:
        rows = list(y if isinstance(y, list | tuple) else np.asarray(y))
        if not _is_indicator_matrix(rows):
            return InMemory(as_cells(rows)), None
        y = np.array(rows)
    tags = np.arange(y.shape[1]) if tags is None else tags
    if len(tags) != y.shape[1]:
        raise InputError(f"y has {y.shape[1]:,} columns, but the model has {len(tags):,} tags.")
    if not are_named_apart(tags):
        raise InputError("Each column of y needs a name of its own.")
    if is_dask(y):
        return Converted(_chunked(y), indicated_cells, tags, object), tags
    return InMemory(indicated_cells(by_rows(y) if is_sparse(y) else np.asarray(y), tags)), tags


def _is_indicator_matrix(rows: Any) -> bool:
    are_lists = all(isinstance(row, list | tuple | np.ndarray) for row in rows)
    return are_lists and len(set(map(len, rows))) == 1 and all(cell in (0, 1) for row in rows for cell in row)


def with_last_column(data: Rows, values: Any) -> Rows:
    """Return the rows in float64, each followed by its entry of a vector, or by a constant."""
    if data.steps:
        data = as_rows(Dataset(data).X)
    last: RowSource
    if np.isscalar(values):
        last = Constant(data.n_rows, float(np.asarray(values)))
    else:
        values = values.X if isinstance(values, Dataset) else values
        values = sized_arrays(values)[0] if is_dask(values) else np.asarray(values, float)
        if values.shape not in ((data.n_rows,), (data.n_rows, 1)):
            raise InputError(f"There are {data.n_rows:,} rows, but the vector beside them has shape {values.shape}.")
        last = _chunked(values) if is_dask(values) else InMemory(values)
    return Rows(Widened(data.features, last), data.n_features + 1, np.dtype(float), data.source_sparse)


def _chunked(array: Any) -> Chunked:
    others = list(product(*map(range, array.numblocks[1:])))
    grid = [[result_of((array.name, i, *other)) for other in others] for i in range(array.numblocks[0])]
    splits = 1 if is_sparse(array._meta) else SPLITS_OF_A_CHUNK
    return Chunked(array.chunks[0], grid, dict(array.__dask_graph__()), splits=splits)


def _weights(values: Any, n_rows: int) -> RowSource:
    """A Dask array's are checked when they are first used."""
    values = values if is_dask(values) else as_weights(np.full(n_rows, values) if np.isscalar(values) else values)
    if values.shape != (n_rows,):
        raise InputError(f"X has {n_rows:,} rows, but the weights have the shape {values.shape}.")
    if values.dtype.kind not in "biuf":
        raise InputError(f"Weights must be numbers, but these have type {values.dtype}.")
    return Converted(_chunked(values), np.ascontiguousarray, np.float64) if is_dask(values) else InMemory(values)


def _labels(y: Array) -> Classes:
    classes, counts = count_classes(y)
    return _with_merged_classes(InMemory(encode(y, classes).astype(np.min_scalar_type(-len(classes)))), classes, counts)


def _with_merged_classes(codes: RowSource, classes: Array, counts: Array) -> Classes:
    merged, counts, indices = merged_classes(classes, counts)
    return Classes(codes if len(merged) == len(classes) else recoded(codes, indices), merged, counts, counts)


def _dask_labels(y: Any) -> Classes:
    if y.shape[1:] not in ((), (1,)):
        raise InputError(f"y should be a 1d array with one label a row, but its shape is {y.shape}.")
    found = _of_each_block(count_classes, y, "labels")
    found = [(classes, counts) for classes, counts in found if len(classes)] or found
    classes, codes = np.unique(np.concatenate([classes for classes, _ in found]), return_inverse=True)
    check_class_count(len(classes))
    counts = np.bincount(codes, np.concatenate([counts for _, counts in found])).astype(np.int64)
    return _with_merged_classes(Converted(_chunked(y), encode, classes), classes, counts)
