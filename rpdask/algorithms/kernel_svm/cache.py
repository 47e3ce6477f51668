"""Kernel values that later rounds use again: most multipliers that change have changed before."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from rpdask.engine.blocks import Block
from rpdask.engine.keeping import cache_bytes
from rpdask.engine.rows import Rows
from rpdask.maps.kernels import Kernel, Values, tile_height
from rpdask.native.jit import Array, Matrix

_MOST_BYTES = 4 * 2**30  # in a process: 17,000 landmarks of 60,000 float32 rows. Each scan reads what it needs of it.
_LEAST_SHARE = 1 / 20  # of the rows. A smaller cache is full after one round, and the fit was faster without it.
_COPIES_OF_PREPARED, _SHARE_FOR_PREPARED = 2, 1 / 4  # rows that are ready for products spare each scan a tenth


class Room(NamedTuple):
    """What each shelf may keep."""

    landmarks: float
    prepared_rows: bool


def room_for(data: Rows, dtype: str) -> Room:
    landmarks = cache_bytes(data, _MOST_BYTES) / (data.n_rows * np.dtype(dtype).itemsize)
    if landmarks < _LEAST_SHARE * data.n_rows:
        return Room(0, False)
    prepared = _COPIES_OF_PREPARED * data.n_features
    fits = not data.sparse and prepared <= _SHARE_FOR_PREPARED * landmarks
    return Room(landmarks - fits * prepared, fits)


class Panel(NamedTuple):
    """A line of kernel values with a shelf's rows, for each of the landmarks with these row numbers."""

    rows: Array
    tile: Array

    def among(self, rows: Array) -> tuple[Array, Array]:
        """The lines whose landmarks are among the sorted ``rows``, and their places there."""
        places = np.searchsorted(rows, self.rows).clip(max=len(rows) - 1)
        lines = np.flatnonzero(rows[places] == self.rows)
        return lines, places[lines]


class Shelf:
    """The panels of some of a block's rows, which are sorted by class. It lies in the memo of their span."""

    def __init__(self, block: Block, own: Array, room: Room) -> None:
        self.own, self.rows, self.room = own, block.start + own, room
        self.classes, firsts = np.unique(block.y[own].astype(np.int64), return_index=True)
        self.class_edges = np.append(firsts, len(own))
        self.panels: list[Panel] = []
        self.values: Values | None = None
        self.prepared_bytes = 0

    def __sizeof__(self) -> int:
        return self.prepared_bytes + sum(panel.tile.nbytes for panel in self.panels)

    def lines_for(
        self, kernel: Kernel, X: Matrix, rows: Array, landmarks: Matrix, needed: Array
    ) -> Iterator[tuple[Array, Array, Array]]:
        """Tiles that together hold the ``needed`` of the landmarks with the sorted numbers ``rows``. X is the block.

        With each come the lines of it that serve, and which landmarks those are. What the shelf lacks is computed, and
        kept while there is room.
        """
        lacking = needed.copy()
        for panel in self.panels:
            lines, places = panel.among(rows)
            serve = lacking[places]
            lacking[places] = False
            yield panel.tile, lines[serve], places[serve]
        if not len(new := np.flatnonzero(lacking)):
            return
        values = self.values or kernel.against(X, self.own)
        if self.room.prepared_rows:
            self.values, self.prepared_bytes = values, _COPIES_OF_PREPARED * len(self.own) * X[0].nbytes
        for places in np.array_split(new, max(1, len(new) // tile_height(len(self.own)))):
            tile = values(landmarks[places])
            if sum(len(panel.rows) for panel in self.panels) + len(places) <= self.room.landmarks:
                self.panels.append(Panel(rows[places], tile))
            yield tile, np.arange(len(places)), places
