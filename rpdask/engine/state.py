"""Numbers that belong to rows, such as multipliers. They stay where their span is computed."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from rpdask.engine.layout import Layout
from rpdask.native.jit import Array
from rpdask.runtime.graphs import Graph, add_task, call, literal, new_name
from rpdask.runtime.memory import task_memory
from rpdask.runtime.scheduling import compute, map_in_order, on_threads
from rpdask.runtime.scratch import Spilled

_SHARE_OF_MEMORY = 1 / 32  # above it the state lies on disk: two versions are alive at once, beside everything else
_LIGHT_LINEAGE = 32 * 2**20  # of earlier inputs, which a scheduler may as well keep


class _Zeros(NamedTuple):
    shape: tuple[int, int]
    spills: bool


Part = Array | Spilled | _Zeros


def spills(size: float) -> bool:
    """Whether a state of so many bytes lies on disk."""
    return size > _SHARE_OF_MEMORY * task_memory()


def read(part: Part, writable: bool = False) -> Array:
    if isinstance(part, np.ndarray):
        return part.copy() if writable else part
    return part.load() if isinstance(part, Spilled) else np.zeros(part.shape)


def written(part: Part, values: Array) -> Part:
    """The next version of ``part``."""
    return Spilled(values) if isinstance(part, Spilled) or (isinstance(part, _Zeros) and part.spills) else values


class RowState:
    """``width`` float64 numbers for each row, zero at first.

    On a cluster each version is the result of a task, so what a dead worker held can be rebuilt. A large
    state lies on disk, since Dask would let it fill most of a worker's memory before spilling any.
    """

    def __init__(self, layout: Layout, width: int) -> None:
        self.layout, self.width = layout, width
        self.spans = spans = layout.spans
        self.starts = np.array([start for start, _ in spans])
        self.size = 8 * width * layout.data.n_rows
        self.lineage = 0
        self.spills = len(spans) > 1 and spills(self.size)
        self.parts = [self._blank(start, stop) for start, stop in spans]

    def _blank(self, start: int, stop: int) -> Any:
        return call(_Zeros, (stop - start, self.width), self.spills)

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
        graph: Graph = {}
        for i, change in changes.items():
            add_task(graph, (name, i), _changed, self.parts[i], literal(change))
        if graph:
            held = compute(graph, [], hold=list(graph), name="update", parts=[])[1]
            self.replace(list(changes), held, [values for _, values in changes.values()])

    def replace(self, indices: Sequence[int], parts: Sequence[Any], inputs: Any) -> None:
        """A scheduler keeps the inputs of every version. Once they outweigh the state, it starts again from that."""
        from dask.sizeof import sizeof

        for index, part in zip(indices, parts, strict=True):
            self.parts[index] = part
        self.lineage += sizeof(inputs)
        if self.lineage > max(self.size, _LIGHT_LINEAGE) and not on_threads():
            self.fill(self.values())


def _changed(part: Part, change: tuple[Any, Array]) -> Part:
    values = read(part, writable=True)
    values[change[0]] = change[1]
    return written(part, values)
