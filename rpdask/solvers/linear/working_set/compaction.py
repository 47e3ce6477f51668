"""Sparse rows in fewer columns, so that their weights stay in the cache.

Columns that no row has are left out. Those that only one row has become one column of that row, with their length.
That is an orthonormal change of basis, so the solution under a ridge penalty is the same.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import issparse

from rpdask.native.jit import Array, Matrix, compiled, row_by_row
from rpdask.native.matrices import csr, stack_rows
from rpdask.native.products import operand
from rpdask.native.vectors import prefetch

CACHED_WIDTH = 2**16  # weights of half a MB stay in the second-level cache as they are
_FEW_USED = 0.2
_MOST_COUNTED = 255  # one byte a column
_AHEAD = 32  # entries, whose loads from memory overlap


class Basis(NamedTuple):
    width: int
    matrix: Matrix | None = None
    """For each old column, its share in its new one. None if nothing changed."""

    @property
    def is_mostly_empty(self) -> bool:
        """Whether the rows have so few of the old columns that weights for those are quicker to make sparse."""
        return self.matrix is not None and self.matrix.nnz < _FEW_USED * self.matrix.shape[0]

    def into(self, W: Matrix) -> Matrix:
        if self.matrix is None:
            return W
        if not issparse(W) and not W.any():
            return np.zeros((self.width, W.shape[1]))
        return self.matrix.T @ W

    def out_of(self, new: Matrix) -> Matrix:
        return new if self.matrix is None else self.matrix @ new

    def replacing(self, W: Array, new: Array) -> Array:
        """Return W, with the part that lies in this basis replaced."""
        return new if self.matrix is None else W + self.out_of(new - self.into(W))


def compacted(parts: Sequence[Matrix]) -> tuple[Matrix, Basis]:
    """Return the parts as one matrix, and its basis."""
    old_width = parts[0].shape[1]
    n_entries = sum(part.size for part in parts)
    if not issparse(parts[0]) or old_width <= min(CACHED_WIDTH, n_entries):
        return stack_rows(parts), Basis(old_width)
    counts = np.zeros(old_width, np.uint8)
    for part in parts:
        _count(operand(part)[1], counts)
    if counts[-1] and (counts[:-1] >= counts[1:]).all():  # as rows are that have been compacted before
        return stack_rows(parts), Basis(old_width)

    targets, width = _number_shared(counts)
    shares = (counts > 1).astype(float)
    values = np.empty(n_entries)
    columns = np.empty(n_entries, np.int32)
    starts = np.zeros(1 + sum(part.shape[0] for part in parts), np.int32)
    singles = np.empty(max(part.nnz for part in parts), np.uint32)
    row = 0
    for part in parts:
        width = _append(operand(part), targets, shares, (values, columns, starts), row, width, singles)
        row += part.shape[0]
    used = targets >= 0
    width = max(width, 1)
    basis = Basis(width, csr(shares[used], targets[used], np.append(0, np.cumsum(used)).astype(np.int32), width))
    return csr(values[: starts[-1]], columns[: starts[-1]], starts, width), basis


@row_by_row
def _count(columns: Array, counts: Array) -> None:
    for column in columns:
        counts[column] += counts[column] < _MOST_COUNTED


@compiled
def _number_shared(counts: Array) -> tuple[Array, int]:
    """The commonest columns come first, so that they share cache lines. Those of one row or none get -1."""
    firsts = np.zeros(_MOST_COUNTED + 2, np.int32)
    targets = np.full(len(counts), -1, np.int32)
    for count in counts:
        firsts[count - 1] += count > 1
    for count in range(_MOST_COUNTED - 1, 0, -1):
        firsts[count] += firsts[count + 1]
    for j, count in enumerate(counts):
        if count > 1:
            targets[j] = firsts[count]
            firsts[count] += 1
    return targets, firsts[1]


@row_by_row
def _append(X: Any, targets: Array, shares: Array, out: Any, row: int, width: int, singles: Array) -> int:
    """Write the rows to ``out``, from ``row`` on. Return the width, which grows by each row's own column."""
    values, columns, starts = X
    new_values, new_columns, new_starts = out
    filled = np.uint64(new_starts[row])
    for i in range(len(starts) - 1):
        n_singles = np.uint64(0)
        for entry in range(starts[i], starts[i + 1]):  # with no branch, since none could be predicted
            prefetch(targets, columns[min(np.int64(entry) + _AHEAD, len(columns) - 1)])
            target = targets[columns[entry]]
            new_values[filled] = values[entry]
            new_columns[filled] = target
            singles[n_singles] = entry
            filled += np.uint64(target >= 0)
            n_singles += np.uint64(target < 0)
        squares = 0.0
        for entry in singles[:n_singles]:
            squares += np.float64(values[entry]) ** 2
        if squares > 0:
            new_values[filled] = np.sqrt(squares)
            new_columns[filled] = width
            for entry in singles[:n_singles]:
                targets[columns[entry]] = width
                shares[columns[entry]] = values[entry] / np.sqrt(squares)
            filled += np.uint64(1)
            width += 1
        new_starts[row + i + 1] = filled
    return width
