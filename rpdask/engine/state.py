"""Numbers that belong to rows, such as multipliers. They stay where their span is computed."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from dask.task_spec import DataNode, Task

from rpdask.engine.scheduling import Graph, compute, new_name
from rpdask.native.jit import Array


class RowState:
    """``width`` float64 numbers for each row, zero at first.

    Each version is the result of a task, never changed in place, so a cluster can rebuild what a dead worker held.
    """

    def __init__(self, spans: Sequence[tuple[int, int]], width: int) -> None:
        self.starts = np.array([start for start, _ in spans])
        self.parts: list[Any] = [Task(None, np.zeros, (stop - start, width)) for start, stop in spans]

    def assign(self, rows: Array, columns: Array, values: Array) -> None:
        name, owners = new_name("update"), np.searchsorted(self.starts, rows, "right") - 1
        order = np.argsort(owners, kind="stable")
        touched, firsts = np.unique(owners[order], return_index=True)
        graph: Graph = {}
        for index, own in zip(touched.tolist(), np.split(order, firsts[1:]), strict=False):
            change = DataNode(None, (rows[own] - self.starts[index], columns[own], values[own]))
            graph[name, index] = Task((name, index), _assigned, self.parts[index], change)
        if graph:
            self.replace(touched.tolist(), compute(graph, [], hold=list(graph), name="update", parts=[])[1])

    def replace(self, indices: Sequence[int], parts: Sequence[Any]) -> None:
        for index, part in zip(indices, parts, strict=True):
            self.parts[index] = part


def _assigned(part: Array, change: tuple[Array, Array, Array]) -> Array:
    rows, columns, values = change
    part = part.copy()
    part[rows, columns] = values
    return part
