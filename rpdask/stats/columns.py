"""Statistics of single columns, for dense or sparse rows of any width.

Tables with a line for each column, to which blocks of rows are added in place.

For wide sparse rows such a table is larger than a block, so one for each block would cost more than the rows do.

How often each column holds each value, for sparse rows whose values are nearly all 1, such as hashed categories.

That tells all that a scaler needs, and takes one byte a column to count where sums take 16. For millions of columns
the first stays in the processor's cache, and the second does not.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.sparse import issparse

from rpdask.native.jit import TINY, Array, Matrix, compiled, inlined
from rpdask.native.products import group_means, operand
from rpdask.native.vectors import prefetch, zeros_apart


class ColumnMoments(NamedTuple):
    masses: Array
    """The total weight of each group of rows."""
    means: Array
    """One line for each group."""
    squares: Array
    """For each column, the sum of squared distances to the group means."""


@compiled
def _dense_squares(X: Array, groups: Array, weights: Array, means: Array) -> Array:
    squares = np.zeros(X.shape[1])
    for i in range(len(X)):
        own, weight = means[groups[i]], weights[i]
        for j in range(X.shape[1]):
            squares[j] += weight * (X[i, j] - own[j]) ** 2
    return squares


@compiled
def _sparse_squares(X: Any, groups: Array, weights: Array, means: Array, masses: Array) -> Array:
    """``stored`` is summed in the order of ``masses``, so a full column has exactly no mass of zeros."""
    values, columns, starts = X
    squares, stored = np.zeros(means.shape[1]), np.zeros(means.shape)
    for i in range(len(groups)):
        for entry in range(starts[i], starts[i + 1]):
            squares[columns[entry]] += weights[i] * (values[entry] - means[groups[i], columns[entry]]) ** 2
            stored[groups[i], columns[entry]] += weights[i]
    for group in range(len(means)):
        for j in range(len(squares)):
            squares[j] += (masses[group] - stored[group, j]) * means[group, j] ** 2
    return squares


def column_moments(X: Matrix, groups: Array, n_groups: int, weights: Array | None = None) -> ColumnMoments:
    groups, weights = groups.astype(np.intp), np.ones(len(groups)) if weights is None else np.array(weights)
    masses = np.bincount(groups, weights, n_groups)
    means = group_means(X, groups, weights, masses)
    if issparse(X):
        return ColumnMoments(masses, means, _sparse_squares(operand(X), groups, weights, means, masses))
    return ColumnMoments(masses, means, _dense_squares(X, groups, weights, means))


def merge_column_moments(a: ColumnMoments, b: ColumnMoments) -> ColumnMoments:
    means, squares = np.empty(a.means.shape), a.squares + b.squares
    _merge(a.masses, b.masses, a.means, b.means, means, squares)
    return ColumnMoments(a.masses + b.masses, means, squares)


@compiled
def _merge(a_masses: Array, b_masses: Array, a_means: Array, b_means: Array, means: Array, squares: Array) -> None:
    for group in range(len(means)):
        share = b_masses[group] / max(a_masses[group] + b_masses[group], TINY)
        for j in range(len(squares)):
            gap = b_means[group, j] - a_means[group, j]
            means[group, j] = a_means[group, j] + share * gap
            squares[j] += a_masses[group] * share * gap * gap


_AHEAD = 256  # entries, whose lines of the table are on their way. Each takes 1 ns, and a line from memory over 100.
_FLAGS = 2**14  # within the first-level cache, and enough that few columns share a flag with one that is set
_ROWS_FOR_ORIGIN = 5  # their median is safe from two outliers


@inlined
def _ask_ahead(table: Array, width: int, columns: Array, entry: int) -> None:
    ahead: Any = min(np.int64(entry) + _AHEAD, len(columns) - 1)
    prefetch(table, width * np.int64(columns[ahead]))


def raise_largest(X: Matrix, largest: Array) -> None:
    """Each column's largest absolute value."""
    if issparse(X):
        _raise_largest(operand(X), largest)
    else:
        np.maximum(largest, np.maximum(X.max(axis=0), -X.min(axis=0)), out=largest)


@compiled
def _raise_largest(X: Any, largest: Array) -> None:
    values, columns, starts = X
    for entry in range(starts[-1]):
        _ask_ahead(largest, 1, columns, entry)
        largest[columns[entry]] = max(largest[columns[entry]], abs(values[entry]))


def add_present(X: Matrix, weights: Array, present: Array) -> None:
    """The weight of the rows that have each column."""
    if issparse(X):
        _add_present(operand(X), weights, present)
    else:
        present += np.einsum("i,ij->j", weights, X != 0)


@compiled
def _add_present(X: Any, weights: Array, present: Array) -> None:
    values, columns, starts = X
    for i, weight in enumerate(weights):
        for entry in range(starts[i], starts[i + 1]):
            _ask_ahead(present, 1, columns, entry)
            present[columns[entry]] += weight * (values[entry] != 0)


class ColumnSums:
    """Sums and sums of squares about a typical row, so that columns far from zero keep their digits."""

    def __init__(self, X: Matrix, weights: Array) -> None:
        """From the first block, which is still to be added."""
        count, width = min(_ROWS_FOR_ORIGIN, len(weights)), X.shape[1]
        rows = X[np.argpartition(weights, -count)[-count:]]
        used = np.unique(rows.indices) if issparse(X) else np.arange(width)
        typical = np.sort(rows[:, used].toarray() if issparse(X) else rows, axis=0)[count // 2]
        self.origin, self.sums, self.mass = zeros_apart(width), zeros_apart((width, 2)), 0.0
        self.origin[used] = typical
        self.shifted = np.bincount(used[typical != 0] % _FLAGS, minlength=_FLAGS) > 0
        """By a column's last bits, whether its origin may not be zero. To look at each would miss the cache."""
        self.stored = zeros_apart(width)
        """The weight of the rows that have an entry, for the columns whose origin is not zero."""

    def add(self, X: Matrix, weights: Array) -> None:
        add = partial(_add_sparse, self.shifted) if issparse(X) else _add_dense
        self.mass = add(operand(X), weights, self.origin, self.sums, self.stored, self.mass)

    def moments(self) -> ColumnMoments:
        """Of one group. It uses up the sums."""
        _finish(self.mass, self.sums, means := self.origin, squares := self.stored)
        return ColumnMoments(np.array([self.mass]), means[None], squares)


@compiled
def _add_dense(X: Array, weights: Array, origin: Array, sums: Array, stored: Array, mass: float) -> float:
    """``mass`` is summed in the order of ``stored``, so a full column has exactly no mass of zeros."""
    first, second = np.zeros(len(origin)), np.zeros(len(origin))
    for i, weight in enumerate(weights):
        mass += weight
        for j in range(len(origin)):
            offset = X[i, j] - origin[j]
            first[j] += weight * offset
            second[j] += weight * offset * offset
            stored[j] += weight
    sums[:, 0] += first
    sums[:, 1] += second
    return mass


@compiled
def _add_sparse(
    shifted: Array, X: Any, weights: Array, origin: Array, sums: Array, stored: Array, mass: float
) -> float:
    (values, columns, starts), last_bits = X, np.uint64(len(shifted) - 1)
    for i, weight in enumerate(weights):
        mass += weight
        for entry in range(starts[i], starts[i + 1]):
            _ask_ahead(sums, 2, columns, entry)
            j = np.uint64(columns[entry])
            offset = np.float64(values[entry])
            if shifted[j & last_bits]:
                offset -= origin[j]
                stored[j] += weight
            sums[j, 0] += weight * offset
            sums[j, 1] += weight * offset * offset
    return mass


@compiled
def _finish(mass: float, sums: Array, origin: Array, stored: Array) -> None:
    """The origin becomes the means, and ``stored`` the squares."""
    for j in range(len(origin)):
        of_zeros = (mass - stored[j]) * origin[j]
        first, second = sums[j, 0] - of_zeros, sums[j, 1] + of_zeros * origin[j]
        origin[j] += first / mass
        stored[j] = np.maximum(second - first * (first / mass), 0.0)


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
