"""Tables with a line for each column, to which blocks of rows are added in place.

For wide sparse rows such a table is larger than a block, so one for each block would cost more than the rows do.
"""

from functools import partial
from typing import Any

import numpy as np
from scipy.sparse import issparse

from rpdask.native.jit import Array, Matrix, compiled, inlined
from rpdask.native.rows import operand
from rpdask.native.vectors import prefetch, zeros_apart
from rpdask.summaries.columns import ColumnMoments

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
