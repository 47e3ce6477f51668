"""The cache of kernel values, and its two uses: updating the rows' scores, and a working set's Gram matrix.

Bringing a block's state up to date with the multipliers that changed.

Classes are learnt in pairs. A row's state is, against each other class, its ``beta = sign * alpha`` and then its
score without the intercept. In a pair, the earlier class is the positive one.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from rpdask.engine.partitions import Block
from rpdask.engine.persist import cache_bytes
from rpdask.engine.rows import Rows
from rpdask.native.jit import Array, Matrix, row_by_row
from rpdask.native.matrices import stack_rows
from rpdask.native.products import group_sums
from rpdask.native.vectors import LINE_BYTES, prefetch
from rpdask.transforms.kernels import Kernel, Values, tile_height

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
    """The panels of some of a block's rows, which are sorted by class. It lies in the memo of their partition."""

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


_ROWS_OF_A_CLASS = 48  # with fewer in a block, products of each class on its own are too small to be fast
_ROWS_OF_A_SHELF = 4096  # their scores stay in the first-level cache, and their tiles are small


class Changes(NamedTuple):
    """The sorted rows whose multipliers changed. The last two have a column for each opposing class."""

    rows: Array
    y: Array
    landmarks: Matrix
    beta: Array
    change: Array


def joined(parts: list[Changes]) -> Changes:
    """Of different pairs. So a row that is in several meets other opponents in each."""
    if len(parts) == 1:
        return parts[0]
    rows, y, landmarks, beta, change = map(stack_rows, zip(*parts, strict=True))
    rows, firsts, places = np.unique(rows, return_index=True, return_inverse=True)
    beta, change = (group_sums(own, np.ones(len(own)), places, len(rows)) for own in (beta, change))
    return Changes(rows, y[firsts], landmarks[firsts], beta, change)


def update_state(block: Block, changes: Changes, kernel: Kernel, room: Room) -> None:
    """Store the new multipliers of this block's rows, and add what all the changes do to its scores."""
    if not len(changes.rows):
        return
    n_classes = changes.beta.shape[1]
    first, last = np.searchsorted(changes.rows, [block.start, block.start + len(block.y)])
    place, opponent = np.nonzero(changes.change[first:last])
    block.state[changes.rows[first + place] - block.start, opponent] = changes.beta[first + place, opponent]
    y = changes.y.astype(np.int64)
    for shelf in _shelves(block, n_classes, room):
        # A class needs the kernel only with rows that changed in its own pairs.
        needed = changes.change[:, shelf.classes].any(axis=1) | np.isin(y, shelf.classes)
        scores = np.zeros((n_classes, len(shelf.own)))
        for tile, lines, places in shelf.lines_for(kernel, block.X, changes.rows, changes.landmarks, needed):
            _add_scores(tile, lines, places, y, changes.change, shelf.classes, shelf.class_edges, scores)
        block.state[shelf.own, n_classes:] += scores.T


def _shelves(block: Block, n_classes: int, room: Room) -> list[Shelf]:
    entries = block.memo.entries if block.memo and room.landmarks else {}
    if block.start not in entries:
        order = np.argsort(block.y, kind="stable")
        classes = np.split(order, np.flatnonzero(np.diff(block.y[order])) + 1)
        groups = classes if n_classes > 2 and len(order) >= _ROWS_OF_A_CLASS * len(classes) else [order]
        parts = (part for own in groups for part in np.array_split(own, -(-len(own) // _ROWS_OF_A_SHELF)))
        entries[block.start] = [Shelf(block, part, room) for part in parts]
    return entries[block.start]


@row_by_row
def _add_scores(
    K: Array, lines: Array, places: Array, y: Array, change: Array, classes: Array, class_edges: Array, scores: Array
) -> None:
    """A row's score against a class moves with that class's landmarks, and with those of its own."""
    for number, place in enumerate(places):
        for group, code in enumerate(classes):
            first, last = class_edges[group], class_edges[group + 1]
            values = K[lines[number], first:last]
            if code != y[place]:
                _add(change[place, code], values, scores[y[place], first:last])
                continue
            for opponent in range(len(scores)):
                _add(change[place, opponent], values, scores[opponent, first:last])


@row_by_row
def _add(factor: float, values: Array, scores: Array) -> None:
    for i in range(len(values) if factor else 0):
        scores[i] += factor * values[i]


_LEAST_ROWS = 2000  # for fewer, searching the cache takes as long as computing the values
_LEAST_COLUMNS = 64  # with fewer, copying a value takes as long as computing it
_SIDE = 32  # rows that are transposed at a time, within the first-level cache
_LINES_A_PART = 256  # few enough to share the work evenly among threads


def gram_of(
    kernel: Kernel, shelves: list[Shelf], rows: Array, X: Matrix, numbers: Array, each: Callable[..., Iterable[Any]]
) -> Array:
    """For the sorted ``rows``, which X holds and the user knows by these ``numbers``.

    ``each`` maps a function over parts of the work.
    """
    if not shelves or len(rows) < _LEAST_ROWS or X.shape[1] < _LEAST_COLUMNS:
        return kernel.gram(X, kernel.landmarks(X, numbers), each)
    K = np.empty((len(rows), len(rows)), kernel.dtype)
    known = sum(each(lambda shelf: _copy_lines(shelf, rows, K), shelves)) == len(rows)
    if len(new := np.flatnonzero(~known)):
        own, old = X[new], np.flatnonzero(known)
        among_new = kernel.gram(own, kernel.landmarks(own, numbers[new]), each)
        parts = [slice(start, start + _LINES_A_PART) for start in range(0, len(new), _LINES_A_PART)]
        list(each(lambda part: _fill_lines(new[part], among_new[part], new, old, K), parts))
    return K


def _copy_lines(shelf: Shelf, rows: Array, K: Array) -> Array:
    """A landmark's values go to its line of K. Returns how many each line got."""
    _, on_shelf, columns = np.intersect1d(shelf.rows, rows, assume_unique=True, return_indices=True)
    on_shelf, columns = on_shelf.astype(np.uint32), columns.astype(np.uint32)  # so that indexing tests for no sign
    counts = np.zeros(len(rows), np.int64)
    for panel in shelf.panels if len(columns) else ():
        in_panel, lines = panel.among(rows)
        counts[lines] = len(columns)
        _copy(panel.tile, in_panel, on_shelf, K, lines, columns)
    return counts


@row_by_row
def _copy(source: Array, rows: Array, places: Array, target: Array, lines: Array, columns: Array) -> None:
    """``target[lines[i], columns[j]] = source[rows[i], places[j]]``."""
    for i in range(len(rows)):
        values, line = source[rows[i]], target[lines[i]]
        for at in range(0, len(values), LINE_BYTES // source.itemsize):
            prefetch(source, rows[min(i + 1, len(rows) - 1)] * len(values) + at)
        for j in range(len(places)):
            line[columns[j]] = values[places[j]]


@row_by_row
def _fill_lines(lines: Array, values: Array, new: Array, old: Array, K: Array) -> None:
    """Some of the ``new`` lines, from their ``values`` among those and from the ``old`` lines."""
    for first in range(0, len(old), _SIDE):
        for line in lines:
            for row in old[first : first + _SIDE]:
                K[np.uint64(line), np.uint64(row)] = K[np.uint64(row), np.uint64(line)]
    for i, line in enumerate(lines):
        for j, column in enumerate(new):
            K[line, column] = values[i, j]
