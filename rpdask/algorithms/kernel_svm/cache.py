"""Kernel values that later rounds use again: most multipliers that change have changed before."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from rpdask.engine.keeping import cache_bytes
from rpdask.engine.rows import Rows
from rpdask.native.jit import Array

_MOST_BYTES = 4 * 2**30  # room for 17,000 landmarks of 60,000 float32 rows. Each scan reads what it needs of it.


class Panel(NamedTuple):
    """The kernel between some of a block's rows and the landmarks with these row numbers, sorted by class."""

    rows: Array
    y: Array
    tiles: Iterable[tuple[slice, Array]]

    def places_of(self, rows: Array) -> Array:
        """-1 for those that it lacks."""
        order = np.argsort(self.rows)
        places = order[np.searchsorted(self.rows, rows, sorter=order).clip(max=len(order) - 1)]
        return np.where(self.rows[places] == rows, places, -1)


class KernelCache:
    def __init__(self, data: Rows, dtype: str) -> None:
        size = cache_bytes(data, _MOST_BYTES)
        self.most_landmarks = size / (data.n_rows * np.dtype(dtype).itemsize)
        self.panels = defaultdict[tuple[int, int], list[Panel]](list)

    def has_room(self, key: tuple[int, int], n_landmarks: int) -> bool:
        return sum(len(panel.rows) for panel in self.panels[key]) + n_landmarks <= self.most_landmarks
