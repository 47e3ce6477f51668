"""A working set's kernel matrix. Most of its rows were landmarks in earlier scans, so the cache has their values."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from rpdask.algorithms.kernel_svm.cache import Shelf
from rpdask.maps.kernels import Kernel
from rpdask.native.jit import Array, Matrix, row_by_row

_LEAST_ROWS = 2000  # for fewer, searching the cache takes as long as computing the values
_LEAST_COLUMNS = 64  # with fewer, copying a value takes as long as computing it
_SIDE = 32  # rows that are transposed at a time, within the first-level cache
_LINES_A_PART = 256  # few enough to share the work evenly among threads


def gram_of(
    kernel: Kernel, shelves: list[Shelf], rows: Array, X: Matrix, landmarks: Matrix, each: Callable[..., Iterable[Any]]
) -> Array:
    """For the sorted ``rows``, which X holds. ``each`` maps a function over parts of the work."""
    if not shelves or len(rows) < _LEAST_ROWS or X.shape[1] < _LEAST_COLUMNS:
        return kernel.gram(X, landmarks, each)
    K = np.empty((len(rows), len(rows)), kernel.dtype)
    known = sum(each(lambda shelf: _copy_lines(shelf, rows, K), shelves)) == len(rows)
    if len(new := np.flatnonzero(~known)):
        among_new, old = kernel.gram(X[new], landmarks[new], each), np.flatnonzero(known)
        parts = [slice(start, start + _LINES_A_PART) for start in range(0, len(new), _LINES_A_PART)]
        list(each(lambda part: _fill_lines(new[part], among_new[part], new, old, K), parts))
    return K


def _copy_lines(shelf: Shelf, rows: Array, K: Array) -> Array:
    """A landmark's values go to its line of K. Returns how many each line got."""
    _, on_shelf, columns = np.intersect1d(shelf.rows, rows, assume_unique=True, return_indices=True)
    counts = np.zeros(len(rows), np.int64)
    for panel in shelf.panels if len(columns) else ():
        places = panel.places_of(rows)
        lines = np.flatnonzero(places >= 0)
        counts[lines] = len(columns)
        for own, tile in panel.tiles:
            part = slice(*np.searchsorted(on_shelf, [own.start, own.stop]))
            _copy_transposed(tile, on_shelf[part] - own.start, places[lines], K, lines, columns[part])
    return counts


@row_by_row
def _copy_transposed(source: Array, rows: Array, places: Array, target: Array, lines: Array, columns: Array) -> None:
    """``target[lines[j], columns[i]] = source[rows[i], places[j]]``."""
    for first in range(0, len(rows), _SIDE):
        for j in range(len(lines)):
            line, place = target[lines[j]], np.uint64(places[j])
            for i in range(np.uint64(first), np.uint64(min(first + _SIDE, len(rows)))):
                line[np.uint64(columns[i])] = source[np.uint64(rows[i]), place]


@row_by_row
def _fill_lines(lines: Array, values: Array, new: Array, old: Array, K: Array) -> None:
    """Some of the ``new`` lines, from their ``values`` among those and from the ``old`` lines."""
    _copy_transposed(K, old, lines, K, lines, old)
    for i, line in enumerate(lines):
        for j, column in enumerate(new):
            K[line, column] = values[i, j]
