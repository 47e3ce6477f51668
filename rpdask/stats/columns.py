"""Statistics of single columns, for dense or sparse rows of any width.

For wide sparse rows a table with a line for each column is larger than a block. So a task keeps one, and adds its
blocks to it in place.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import issparse

from rpdask.native.jit import TINY, Array, Matrix, compiled, inlined
from rpdask.native.products import group_means, operand
from rpdask.native.vectors import prefetch, zeros_apart

_AHEAD = 256  # entries, whose lines of the table are on their way. Each takes 1 ns, and a line from memory over 100.
_FLAGS = 2**14  # within the first-level cache, and enough that few columns share a flag with one that is set
_SUMS_ROUNDING = 1e-9
_ROWS_FOR_ORIGIN = 5  # their median is safe from two outliers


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
        mean = means[groups[i]]
        weight = weights[i]
        for j in range(X.shape[1]):
            squares[j] += weight * (X[i, j] - mean[j]) ** 2
    return squares


@compiled
def _sparse_squares(X: Any, groups: Array, weights: Array, means: Array, masses: Array) -> Array:
    """``stored`` is summed in the order of ``masses``, so a full column has exactly no mass of zeros."""
    values, columns, starts = X
    squares = np.zeros(means.shape[1])
    stored = np.zeros(means.shape)
    for i in range(len(groups)):
        for entry in range(starts[i], starts[i + 1]):
            squares[columns[entry]] += weights[i] * (values[entry] - means[groups[i], columns[entry]]) ** 2
            stored[groups[i], columns[entry]] += weights[i]
    for group in range(len(means)):
        for j in range(len(squares)):
            squares[j] += (masses[group] - stored[group, j]) * means[group, j] ** 2
    return squares


def column_moments(X: Matrix, groups: Array, n_groups: int, weights: Array | None = None) -> ColumnMoments:
    groups = groups.astype(np.intp)
    weights = np.ones(len(groups)) if weights is None else np.array(weights)
    masses = np.bincount(groups, weights, n_groups)
    means = group_means(X, groups, weights, masses)
    if issparse(X):
        return ColumnMoments(masses, means, _sparse_squares(operand(X), groups, weights, means, masses))
    return ColumnMoments(masses, means, _dense_squares(X, groups, weights, means))


def merge_column_moments(a: ColumnMoments, b: ColumnMoments) -> ColumnMoments:
    means = np.empty(a.means.shape)
    squares = a.squares + b.squares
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


@inlined
def _ask_ahead(table: Array, width: int, columns: Array, entry: int) -> None:
    ahead: Any = min(np.int64(entry) + _AHEAD, len(columns) - 1)
    prefetch(table, width * np.int64(columns[ahead]))


def raise_largest(X: Matrix, largest: Array) -> None:
    """Raise each column's largest absolute value to that in these rows."""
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
        """Start with the first block."""
        count = min(_ROWS_FOR_ORIGIN, len(weights))
        width = X.shape[1]
        rows = X[np.argpartition(weights, -count)[-count:]]
        used = np.unique(rows.indices) if issparse(X) else np.arange(width)
        typical = np.sort(rows[:, used].toarray() if issparse(X) else rows, axis=0)[count // 2]
        self.origin = zeros_apart(width)
        self.sums = zeros_apart((width, 2))
        self.mass = 0.0
        self.origin[used] = typical
        self.shifted = np.bincount(used[typical != 0] % _FLAGS, minlength=_FLAGS) > 0
        """By a column's last bits, whether its origin may not be zero. To look at each would miss the cache."""
        self.stored = zeros_apart(width)
        """The weight of the rows that have an entry, for the columns whose origin is not zero."""
        self.add(X, weights)

    def add(self, X: Matrix, weights: Array) -> None:
        add = partial(_add_sparse, self.shifted) if issparse(X) else _add_dense
        self.mass = add(operand(X), weights, self.origin, self.sums, self.stored, self.mass)

    def moments(self) -> ColumnMoments:
        """Return those of one group. They overwrite the sums."""
        means = self.origin
        squares = self.stored
        _finish(self.mass, self.sums, means, squares)
        return ColumnMoments(np.array([self.mass]), means[None], squares)


@compiled
def _add_dense(X: Array, weights: Array, origin: Array, sums: Array, stored: Array, mass: float) -> float:
    """``mass`` is summed in the order of ``stored``, so a full column has exactly no mass of zeros."""
    first = np.zeros(len(origin))
    second = np.zeros(len(origin))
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
    values, columns, starts = X
    last_bits = np.uint64(len(shifted) - 1)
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
        first = sums[j, 0] - of_zeros
        second = sums[j, 1] + of_zeros * origin[j]
        origin[j] += first / mass
        stored[j] = np.maximum(second - first * (first / mass), 0.0)


def weighted_quantiles(values: Array, weights: Array, shares: Sequence[float] | Array) -> Array:
    """Return a line for each share: the least value of each column that so much of the weight does not exceed."""
    order = np.argsort(values, axis=0)
    below = np.cumsum(weights[order], axis=0) / weights.sum()
    positions = np.array([(below < share - _SUMS_ROUNDING).sum(axis=0) for share in shares])
    return np.take_along_axis(values, np.take_along_axis(order, positions, axis=0), axis=0)
