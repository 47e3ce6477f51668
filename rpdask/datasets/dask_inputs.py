"""Dask frames and arrays as arrays of known sizes, whose rows come in the same order in every pass."""

import warnings
from collections.abc import Callable
from importlib import import_module
from itertools import product
from operator import methodcaller
from typing import Any

import numpy as np

from rpdask.runtime.graphs import add_task, call, new_name, result_of
from rpdask.runtime.scheduling import compute
from rpdask.runtime.scratch import Spilled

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
