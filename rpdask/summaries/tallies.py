"""How often each column holds each value, for sparse rows whose values are nearly all 1, such as hashed categories.

That tells all that a scaler needs, and takes one byte a column to count where sums take 16. For millions of columns
the first stays in the processor's cache, and the second does not.
"""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from rpdask.native.jit import Array, Matrix, compiled
from rpdask.native.rows import operand
from rpdask.native.vectors import zeros_apart
from rpdask.summaries.columns import ColumnMoments

_BYTE = 256
_ROWS_FOR_A_REPEAT = 16  # 100 categories that are hashed to 2**17 columns meet in one row of 26
_LARGEST_REPEAT = 15  # it bounds a tally's size, however many rows there are
_AT_A_GLANCE = 512  # values that are compared as vectors, before any is looked at alone


class Tally(NamedTuple):
    n_rows: int
    entries: Array
    """For each column, how many rows have one."""
    repeats: Matrix
    """At ``[value, column]``, how many of them have that value in the place of 1."""

    def largest(self) -> Array:
        largest, (values, columns) = (self.entries > 0).astype(np.float32), self.repeats.nonzero()
        np.maximum.at(largest, columns, values)
        return largest

    def moments(self) -> ColumnMoments:
        """Of one group. A value is 1 and an excess, and no term below is negative, so no digits are lost."""
        n_rows, (means, squares) = self.n_rows, np.empty((2, len(self.entries)))
        _write_moments_of_ones(n_rows, self.entries, means, squares)
        columns, excess = np.unique(self.repeats.indices), np.arange(self.repeats.shape[0]) - 1.0
        repeats = self.repeats[:, columns]
        first, second = excess @ repeats, excess**2 @ repeats
        share_of_zeros = (n_rows - self.entries[columns].astype(float)) / n_rows
        squares[columns] += 2 * first * share_of_zeros + (second - first**2 / n_rows)
        means[columns] += first / n_rows
        return ColumnMoments(np.array([float(n_rows)]), means[None], squares)


@compiled
def _write_moments_of_ones(n_rows: int, entries: Array, means: Array, squares: Array) -> None:
    for j in range(len(entries)):
        means[j] = entries[j] / n_rows
        squares[j] = means[j] * (n_rows - np.float64(entries[j]))


def merge_tallies(a: Tally, b: Tally) -> Tally:
    return Tally(a.n_rows + b.n_rows, a.entries + b.entries, a.repeats + b.repeats)


class Tallier:
    """Counts some of the blocks of a data set that has ``most_rows`` in all."""

    def __init__(self, most_rows: int) -> None:
        self.count_type, self.n_rows = np.min_scalar_type(max(most_rows, _BYTE)), 0
        self.repeats = list[tuple[Array, Array]]()

    def took(self, X: Matrix) -> bool:
        """It takes sparse rows in which all values are 1, but for a few that are small whole numbers."""
        if not sp.issparse(X):
            return False
        places = np.empty(X.shape[0] // _ROWS_FOR_A_REPEAT, np.intp)
        if (n_repeats := _find_repeats(X.data[: X.nnz], places)) < 0:
            return False
        if not self.n_rows:  # no tables are made for rows that it never takes
            self.last_bytes, self.carried = zeros_apart(X.shape[1], np.uint8), zeros_apart(X.shape[1], self.count_type)
        _count(operand(X)[1][: X.nnz], self.last_bytes, self.carried)
        self.repeats.append((X.data[places[:n_repeats]].astype(np.uint8), X.indices[places[:n_repeats]]))
        self.n_rows += X.shape[0]
        return True

    def tally(self) -> Tally | None:
        """None if it took no rows. It uses up the counts."""
        if not self.n_rows:
            return None
        values, columns = map(np.concatenate, zip(*self.repeats, strict=True))
        shape = _LARGEST_REPEAT + 1, len(self.carried)
        repeats = sp.csr_array((np.ones(len(values), self.count_type), (values, columns)), shape)
        return Tally(self.n_rows, np.add(self.carried, self.last_bytes, out=self.carried), repeats)


@compiled
def _find_repeats(values: Array, places: Array) -> int:
    """Writes where they are, and gives their number: -1 if there are too many, or any other values."""
    n_found = 0
    for start in range(0, len(values), _AT_A_GLANCE):
        own, differs = values[start : start + _AT_A_GLANCE], False
        for i in range(len(own)):
            differs |= own[i] != 1
        for i in range(len(own) if differs else 0):
            if own[i] != 1:
                if n_found == len(places) or not 1 < own[i] <= _LARGEST_REPEAT or own[i] % 1:
                    return -1
                places[n_found] = start + i
                n_found += 1
    return n_found


@compiled
def _count(columns: Array, last_bytes: Array, carried: Array) -> None:
    for j in columns:
        last_bytes[j] = count = np.uint8(last_bytes[j] + 1)
        if count == 0:
            carried[j] += _BYTE
