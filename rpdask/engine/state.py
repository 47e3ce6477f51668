"""Numbers that belong to rows, such as multipliers. They stay where their span is computed."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from tempfile import TemporaryFile
from typing import Any
from weakref import finalize

import numpy as np
from dask.task_spec import DataNode, Task

from rpdask.engine.resources import driver_memory, scratch_parent
from rpdask.engine.scheduling import Graph, compute, map_in_order, new_name, on_threads
from rpdask.native.jit import Array

_SHARE_OF_MEMORY, _LIGHT_LINEAGE = 1 / 32, 32 * 2**20


@dataclass
class _OnDisk:
    """With threads nothing spills or dies, so a large state lies in a nameless file and changes in place."""

    descriptor: int
    offset: int
    shape: tuple[int, int]


def read(part: Array | _OnDisk, writable: bool = False) -> Array:
    if isinstance(part, np.ndarray):
        return part.copy() if writable else part
    values = np.zeros(part.shape)
    os.preadv(part.descriptor, [values.data], part.offset)
    return values


def written(part: Array | _OnDisk, values: Array) -> Array | _OnDisk:
    if isinstance(part, np.ndarray):
        return values
    left, offset = np.ascontiguousarray(values).data.cast("B"), part.offset
    while left:
        count = os.pwrite(part.descriptor, left, offset)
        left, offset = left[count:], offset + count
    return part


class RowState:
    """``width`` float64 numbers for each row, zero at first.

    On a cluster each version is the result of a task, so what a dead worker held can be rebuilt.
    """

    def __init__(self, spans: Sequence[tuple[int, int]], width: int) -> None:
        self.spans, self.width, self.starts = spans, width, np.array([start for start, _ in spans])
        self.size, self.lineage, self.file = 8 * width * spans[-1][1], 0, None
        if len(spans) > 1 and on_threads() and self.size > _SHARE_OF_MEMORY * driver_memory():
            self.file = TemporaryFile(dir=scratch_parent())  # noqa: SIM115  # closed with this object
            finalize(self, self.file.close)
        self.parts = [self._blank(start, stop) for start, stop in spans]

    def _blank(self, start: int, stop: int) -> Any:
        shape = stop - start, self.width
        if self.file is None:
            return Task(None, np.zeros, shape)
        return DataNode(None, _OnDisk(self.file.fileno(), 8 * self.width * start, shape))

    def assign(self, rows: Array, columns: Array, values: Array) -> None:
        owners = np.searchsorted(self.starts, rows, "right") - 1
        order = np.argsort(owners, kind="stable")
        touched, firsts = np.unique(owners[order], return_index=True)
        changes = zip(touched.tolist(), np.split(order, firsts[1:]), strict=False)
        self._change({i: ((rows[own] - self.starts[i], columns[own]), values[own]) for i, own in changes})

    def fill(self, parts: Iterable[Array]) -> None:
        """With one array for each span."""
        for index, values in enumerate(parts):
            self.parts[index], self.lineage = self._blank(*self.spans[index]), -values.nbytes
            self._change({index: (slice(None), values)})

    def values(self) -> Iterator[Array]:
        """One array for each span, a few at a time."""
        return map_in_order(read, [(part,) for part in self.parts], "checkpoint")

    def _change(self, changes: dict[int, tuple[Any, Array]]) -> None:
        name = new_name("update")
        graph: Graph = {
            (name, i): Task((name, i), _changed, self.parts[i], DataNode(None, change)) for i, change in changes.items()
        }
        if graph:
            size = sum(values.nbytes for _, values in changes.values())
            self.replace(list(changes), compute(graph, [], hold=list(graph), name="update", parts=[])[1], size)

    def replace(self, indices: Sequence[int], parts: Sequence[Any], input_bytes: int) -> None:
        """A scheduler keeps the inputs of every version. Once they outweigh the state, it starts again from that."""
        for index, part in zip(indices, parts, strict=True):
            self.parts[index] = part
        self.lineage += input_bytes
        if self.lineage > max(self.size, _LIGHT_LINEAGE) and not on_threads():
            self.fill(self.values())


def _changed(part: Array | _OnDisk, change: tuple[Any, Array]) -> Array | _OnDisk:
    values = read(part, writable=True)
    values[change[0]] = change[1]
    return written(part, values)
