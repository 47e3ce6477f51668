"""Kernel values that later rounds use again: most multipliers that change have changed before."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from rpdask.engine.columns import InMemory
from rpdask.engine.rows import Rows
from rpdask.native.jit import Array
from rpdask.runtime.resources import driver_memory
from rpdask.runtime.scheduling import on_threads

_SHARE_OF_MEMORY, _MOST_BYTES = 0.25, 4 * 2**30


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
    """Only rows that the caller holds in memory get one. A store's fit must not grow with its rows."""

    def __init__(self, data: Rows, dtype: str) -> None:
        at_hand = isinstance(data.features, InMemory) and on_threads() and len(data.spans) > 1
        size = at_hand * min(_SHARE_OF_MEMORY * driver_memory(), _MOST_BYTES)
        self.most_landmarks = size / (data.n_rows * np.dtype(dtype).itemsize)
        self.panels = defaultdict[tuple[int, int], list[Panel]](list)

    def has_room(self, key: tuple[int, int], n_landmarks: int) -> bool:
        return sum(len(panel.rows) for panel in self.panels[key]) + n_landmarks <= self.most_landmarks
