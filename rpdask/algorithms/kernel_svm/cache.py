"""Kernel values that later rounds use again: most multipliers that change have changed before."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from rpdask.engine.blocks import Block
from rpdask.engine.keeping import cache_bytes
from rpdask.engine.rows import Rows
from rpdask.native.jit import Array

_MOST_BYTES = 4 * 2**30  # in a process: 17,000 landmarks of 60,000 float32 rows. Each scan reads what it needs of it.
_LEAST_SHARE = 1 / 20  # of the rows. A smaller cache is full after one round, and the fit was faster without it.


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


class Shelf(NamedTuple):
    """The panels of some rows of a block, whose numbers are sorted."""

    rows: Array
    panels: list[Panel]


class KernelCache:
    """How much may be kept. The shelves themselves lie in the memos of the rows' spans."""

    def __init__(self, data: Rows, dtype: str) -> None:
        size = cache_bytes(data, _MOST_BYTES)
        landmarks = size / (data.n_rows * np.dtype(dtype).itemsize)
        self.most_landmarks = landmarks if landmarks >= _LEAST_SHARE * data.n_rows else 0

    def shelf_for(self, block: Block, code: int | None, rows: Array) -> Shelf:
        """For these of the block's rows, which are those of a class or all."""
        empty = Shelf(block.start + rows, [])
        return (
            block.memo.entries.setdefault((block.start, code), empty) if block.memo and self.most_landmarks else empty
        )

    def panels_for(
        self, shelf: Shelf, rows: Array, needed: Array, compute: Callable[[Array], Panel]
    ) -> Iterator[tuple[Panel, Array, Array]]:
        """Panels that together hold the landmarks ``rows[needed]``, for the shelf's rows.

        With each come the places in it of those that it serves, and which of ``needed`` they are. What the cache
        lacks is computed, and kept if there is room.
        """
        for panel in (held := shelf.panels):
            places = panel.places_of(rows[needed])
            if (found := places >= 0).any():
                yield panel, places[found], needed[found]
                needed = needed[~found]
        if len(needed):
            panel = compute(needed)
            if sum(len(kept.rows) for kept in held) + len(needed) <= self.most_landmarks:
                held.append(panel := panel._replace(tiles=list(panel.tiles)))
            yield panel, np.arange(len(needed)), needed
