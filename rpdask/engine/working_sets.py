"""How many rows the driver may hold, and which problems share them."""

from collections.abc import Iterator
from typing import TypeVar

import numpy as np

from rpdask.engine.passes import take
from rpdask.engine.rows import Rows
from rpdask.native.jit import Array
from rpdask.native.matrices import size_of
from rpdask.runtime.resources import working_set_memory

Name = TypeVar("Name")


def measured_row_bytes(data: Rows) -> float:
    if data.features.row_bytes is not None:
        return data.row_bytes
    head = take(data, np.arange(min(1000, data.spans[0][1])))[0]  # a Dask array does not say how sparse it is
    return size_of(head) / head.shape[0]


def rows_held(data: Rows) -> int:
    return max(64, int(working_set_memory() / (measured_row_bytes(data) + 64)))


def _union(a: Array, b: Array) -> Array:
    """Of sorted rows. A stable sort merges the two runs, where ``union1d`` would hash them."""
    both = np.sort(np.concatenate([a, b]), kind="stable")
    return both[np.append(True, both[1:] != both[:-1])]


def held_together(samples: dict[Name, Array], most_rows: int) -> Iterator[tuple[list[Name], Array]]:
    """Groups of problems whose working sets fit on the driver together, and the rows that each group needs."""
    group: list[Name] = []
    rows = np.empty(0, np.int64)
    for name, own in samples.items():
        joined = rows if np.array_equal(rows, own) else _union(rows, own)
        if group and len(joined) > most_rows:
            yield group, rows
            group, joined = [], own
        group, rows = [*group, name], joined
    yield group, rows
