"""From arrays, sparse matrices and Dask collections to `Rows`."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from importlib import import_module
from itertools import product
from operator import methodcaller
from typing import Any

import numpy as np

from rpdask.datasets.dataset import Dataset, rows_of
from rpdask.encoding.tags import are_tags, as_cells, indicated_cells, places_by_name
from rpdask.encoding.targets import as_labels, as_weights, check_class_count, count_classes, encode
from rpdask.engine.columns import SPLITS_OF_A_CHUNK, Chunked, Column, Constant, Converted, InMemory, Widened
from rpdask.engine.rows import Labels, Rows
from rpdask.errors import InputError
from rpdask.native.jit import Array
from rpdask.native.matrices import by_rows, check_shape, float_type, is_sparse
from rpdask.runtime.graph import compute
from rpdask.runtime.spill import Spilled
from rpdask.runtime.workers import add_task, call, new_name, result_of
from rpdask.store.table import TAGS

_DISK_SHUFFLE = "zpartd"  # the name of its first task. It gives rows in the order in which threads wrote them.


def is_dask(values: Any) -> bool:
    """Dask is imported only for what looks like its own."""
    return hasattr(values, "__dask_graph__") and import_module("dask").is_dask_collection(values)


class Partitions:
    """A Dask frame that is to stay one, in the form of an array whose blocks are pandas frames."""

    ndim = 2

    def __init__(
        self, graph: Any, name: str, chunks: tuple[tuple[Any, ...], ...], meta: Any, frame: Any = None
    ) -> None:
        self.graph, self.name, self.chunks, self._meta, self.frame = graph, name, chunks, meta, frame
        self.shape, self.numblocks = tuple(map(sum, chunks)), tuple(map(len, chunks))

    @classmethod
    def of(cls, frame: Any) -> "Partitions":
        planned, name = frame.optimize(), new_name("frame")
        graph = dict(planned.__dask_graph__())
        for number, key in enumerate(planned.__dask_keys__()):
            add_task(graph, (name, number, 0), _itself, result_of(key))
        return cls(graph, name, ((np.nan,) * planned.npartitions, (len(frame.columns),)), frame._meta, frame)

    def __dask_graph__(self) -> Any:
        return self.graph


def _itself(value: Any) -> Any:
    return value


def steady_arrays(*given: Any) -> list[Any]:
    """Each that is a Dask collection becomes such an array. Row i of one stays with row i of the others."""
    arrays = list(map(_as_array, given))
    given = tuple(own.frame if isinstance(own, Partitions) else own for own in given)
    lazy = [place for place, own in enumerate(arrays) if is_dask(own)]
    if len(shuffled := [place for place in lazy if _tasks_named("shuffle", arrays[place])]) > 1:
        sources, own_arrays = ([each[place] for place in shuffled] for each in (given, arrays))
        if all(hasattr(own, "to_dask_array") and own.npartitions == sources[0].npartitions for own in sources):
            for place, array in zip(shuffled, _from_one_shuffle(sources, own_arrays), strict=True):
                arrays[place] = array
        elif len({frozenset(_tasks_named(_DISK_SHUFFLE, own)) for own in own_arrays}) > 1:
            warnings.warn(
                "X and y, or the weights, are each shuffled on their own, so their rows may not match. Pass the "
                "columns of the Dask frame themselves, or persist the frame first.",
                stacklevel=2,
            )
    if unsteady := [place for place in lazy if _tasks_named(_DISK_SHUFFLE, arrays[place])]:
        for place, array in zip(unsteady, _computed_once([arrays[place] for place in unsteady]), strict=True):
            arrays[place] = array
    for place in lazy:
        arrays[place] = _sized(arrays[place])
    return arrays


def block_keys(array: Any) -> list[tuple[Any, ...]]:
    return [(array.name, *index) for index in product(*map(range, array.numblocks))]


def of_each_block(function: Callable[[Any], Any], array: Any, name: str) -> list[Any]:
    prefix = new_name(name)
    tasks = {(prefix, i): call(function, result_of(key), key=(prefix, i)) for i, key in enumerate(block_keys(array))}
    return compute(dict(array.__dask_graph__()) | tasks, list(tasks), name=name, parts=list(tasks))[0]


def _as_array(values: Any) -> Any:
    return values.to_dask_array() if hasattr(values, "to_dask_array") else values


def _tasks_named(word: str, array: Any) -> set[Any]:
    return {key for key in array.__dask_graph__() if word in (key[0] if isinstance(key, tuple) else str(key))}


def _like(array: Any, graph: dict[Any, Any], name: str, chunks: Any = None) -> Any:
    return type(array)(graph, name, chunks or array.chunks, meta=array._meta)


def _paired(*frames: Any) -> Any:
    """A partition of one cell."""
    import pandas as pd

    return pd.Series([dict(enumerate(frames))])


def _side(pair: Any, place: int, as_frame: bool) -> Any:
    return pair.iloc[0][place] if as_frame else pair.iloc[0][place].to_numpy()


def _from_one_shuffle(frames: list[Any], arrays: list[Any]) -> list[Any]:
    """Dask plans each collection by itself, and would shuffle the features and the labels apart."""
    settings = {"meta": (None, object), "align_dataframes": False, "enforce_metadata": False}
    pairs = frames[0].map_partitions(_paired, *frames[1:], **settings).optimize()
    sides = []
    for place, array in enumerate(arrays):
        name, graph, rest = new_name("columns"), dict(pairs.__dask_graph__()), (0,) * (array.ndim - 1)
        for i, key in enumerate(pairs.__dask_keys__()):
            add_task(graph, (name, i, *rest), _side, result_of(key), place, isinstance(array, Partitions))
        sides.append(_like(array, graph, name, ((np.nan,) * pairs.npartitions, *array.chunks[1:])))
    return sides


def _computed_once(arrays: list[Any]) -> list[Any]:
    """All in one graph, with their blocks kept on disk."""
    graph, names = dict[Any, Any](), [new_name("shuffled") for _ in arrays]
    keys = {(name, *key[1:]): key for name, array in zip(names, arrays, strict=True) for key in block_keys(array)}
    for array in arrays:
        graph |= dict(array.__dask_graph__())
    graph |= {new: call(Spilled, result_of(old), key=new) for new, old in keys.items()}
    held = dict(zip(keys, compute(graph, [], hold=list(keys), name="shuffle", parts=list(keys))[1], strict=True))
    results = []
    for spilled, array in zip(names, arrays, strict=True):
        name, indices = new_name("read"), [key[1:] for key in block_keys(array)]
        reads = {(name, *at): call(methodcaller("load"), held[spilled, *at], key=(name, *at)) for at in indices}
        results.append(_like(array, reads, name))
    return results


def _sized(array: Any) -> Any:
    if not np.isnan(array.shape).any():
        return array
    shapes = np.array(of_each_block(np.shape, array, "sizes")).reshape(*array.numblocks, array.ndim)
    lines = (np.moveaxis(shapes[..., axis], axis, 0).reshape(count, -1) for axis, count in enumerate(array.numblocks))
    return _like(array, array.__dask_graph__(), array.name, tuple(tuple(line[:, 0].tolist()) for line in lines))


def is_lazy(X: Any) -> bool:
    return isinstance(X, Dataset) or is_dask(X)


def as_rows(X: Any, y: Any = None, weights: Any = None, tags: Array | None = None) -> Rows:
    """Nothing is computed here but the classes and, where they are unknown, the sizes of chunks.

    ``tags`` are a model's. They name the columns of an indicator matrix that has no names of its own.
    """
    names = getattr(y, "columns", None)
    X, y, weights = steady_arrays(X, y, weights)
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
    obs, labels = {name: own for name, own in data.obs.items() if name != TAGS}, None
    if y.ndim == 2 and y.shape[1] > 1 if is_dask(y) else are_tags(y):
        obs[TAGS], tags = _tags(y, tags if names is None else np.array(list(names)))
    else:
        labels, tags = _dask_labels(y) if is_dask(y) else _labels(as_labels(y)), None
    if (n_labels := (labels.codes if labels else obs[TAGS]).n_rows) != data.n_rows:
        sizes = f"X has {data.n_rows:,} rows, but y has {n_labels:,} labels"
        raise InputError(f"Found inconsistent numbers of samples: {sizes}.")
    return replace(data, labels=labels, obs=obs, known_tags=tags)


def _tags(y: Any, tags: Array | None) -> tuple[Column, Array | None]:
    """Each row's cell; and of an indicator matrix, the tags that its columns stand for."""
    if isinstance(y, list | tuple) and _is_indicator_matrix(y):
        y = np.array(y)
    if getattr(y, "ndim", len(getattr(y, "shape", ()))) != 2:
        return InMemory(as_cells(y if isinstance(y, list | tuple) else np.asarray(y))), None
    tags = np.arange(y.shape[1]) if tags is None else tags
    if len(tags) != y.shape[1]:
        raise InputError(f"y has {y.shape[1]:,} columns, but the model has {len(tags):,} tags.")
    if len(places_by_name(tags).keys() - {""}) < len(tags):
        raise InputError("Each column of y needs a name of its own.")
    if is_dask(y):
        return Converted(_chunked(y), indicated_cells, tags, object), tags
    return InMemory(indicated_cells(by_rows(y) if is_sparse(y) else np.asarray(y), tags)), tags


def _is_indicator_matrix(rows: Any) -> bool:
    even = len(set(map(len, rows))) == 1 and not isinstance(rows[0], set | frozenset)
    return even and all(cell in (0, 1) for row in rows for cell in row)


def with_last_column(data: Rows, values: Any) -> Rows:
    """The rows in float64, each followed by its entry of a vector, or by a constant."""
    if data.steps:
        data = as_rows(Dataset(data).X)
    last: Column
    if np.isscalar(values):
        last = Constant(data.n_rows, float(np.asarray(values)))
    else:
        values = values.X if isinstance(values, Dataset) else values
        values = steady_arrays(values)[0] if is_dask(values) else np.asarray(values, float)
        if values.shape not in ((data.n_rows,), (data.n_rows, 1)):
            raise InputError(f"There are {data.n_rows:,} rows, but the vector beside them has shape {values.shape}.")
        last = _chunked(values) if is_dask(values) else InMemory(values)
    return Rows(Widened(data.features, last), data.n_features + 1, np.dtype(float), data.source_sparse)


def _chunked(array: Any) -> Chunked:
    others = list(product(*map(range, array.numblocks[1:])))
    grid = [[result_of((array.name, i, *other)) for other in others] for i in range(array.numblocks[0])]
    splits = 1 if is_sparse(array._meta) else SPLITS_OF_A_CHUNK
    return Chunked(array.chunks[0], grid, dict(array.__dask_graph__()), splits=splits)


def _weights(values: Any, n_rows: int) -> Column:
    """A Dask array's are checked when they are first used."""
    values = values if is_dask(values) else as_weights(np.full(n_rows, values) if np.isscalar(values) else values)
    if values.shape != (n_rows,):
        raise InputError(f"X has {n_rows:,} rows, but the weights have the shape {values.shape}.")
    if values.dtype.kind not in "biuf":
        raise InputError(f"Weights must be numbers, but these have type {values.dtype}.")
    return Converted(_chunked(values), np.ascontiguousarray, np.float64) if is_dask(values) else InMemory(values)


def _labels(y: Array) -> Labels:
    classes, counts = count_classes(y)
    return Labels(InMemory(encode(y, classes).astype(np.min_scalar_type(-len(classes)))), classes, counts, counts)


def _dask_labels(y: Any) -> Labels:
    if y.shape[1:] not in ((), (1,)):
        raise InputError(f"y should be a 1d array with one label a row, but its shape is {y.shape}.")
    found = of_each_block(count_classes, y, "labels")
    found = [(classes, counts) for classes, counts in found if len(classes)] or found
    classes, codes = np.unique(np.concatenate([classes for classes, _ in found]), return_inverse=True)
    check_class_count(len(classes))
    counts = np.bincount(codes, np.concatenate([counts for _, counts in found])).astype(np.int64)
    return Labels(Converted(_chunked(y), encode, classes), classes, counts, counts)
