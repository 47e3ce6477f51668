"""A working set's kernel matrix. Most of its rows were landmarks in earlier scans, so the cache has their values."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from rpdask.algorithms.kernel_svm.cache import Shelf
from rpdask.maps.kernels import Kernel
from rpdask.native.jit import Array, Matrix, row_by_row
from rpdask.native.vectors import LINE_BYTES, prefetch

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
