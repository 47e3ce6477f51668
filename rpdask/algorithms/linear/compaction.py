"""Sparse rows with the same inner products in fewer columns, so that more of w stays in the processor's cache.

Most features of text occur in one row only, and a row's own features act as one. The rest go by frequency.
"""

from typing import Any

import numpy as np
from scipy.sparse import csr_array

from rpdask.native.jit import Array, Matrix, compiled
from rpdask.native.rows import operand

_MANY = 255  # counts stop here, so that each takes one byte


@compiled
def _new_columns(columns: Array, width: int) -> tuple[Array, int]:
    """A number from 0 for each column that several rows share, and their count. Others get -1."""
    counts, firsts = np.zeros(width, np.uint8), np.zeros(_MANY + 2, np.int64)
    for column in columns:
        counts[column] += counts[column] < _MANY
    for count in counts:
        firsts[count + 1] += count > 1
    firsts, targets = np.cumsum(firsts), np.full(width, -1, np.int32)
    for column, count in enumerate(counts):
        if count > 1:
            targets[column] = firsts[count]
            firsts[count] += 1
    return targets, firsts[-1]


@compiled
def _rewrite(X: Any, targets: Array, n_shared: int, w: Array, out: Any, out_w: Array) -> None:
    (values, columns, starts), (new_values, new_columns, new_starts) = X, out
    for column, target in enumerate(targets):
        if target >= 0:
            out_w[target] = w[column]
    filled, any_w = 0, w.any()
    for i in range(len(starts) - 1):
        squares = along_w = 0.0
        for entry in range(starts[i], starts[i + 1]):
            value, target = np.float64(values[entry]), targets[columns[entry]]
            new_values[filled], new_columns[filled] = value, target
            filled, squares = filled + (target >= 0), squares + (target < 0) * value * value
            if any_w and target < 0:
                along_w += value * w[columns[entry]]
        if squares:
            new_values[filled], new_columns[filled] = np.sqrt(squares), n_shared + i
            filled, out_w[n_shared + i] = filled + 1, along_w / np.sqrt(squares)
        new_starts[i + 1] = filled


def compacted(X: Matrix, w: Array) -> tuple[Matrix, Array]:
    """The rows, and a vector that has the same products with them as ``w``."""
    targets, n_shared = _new_columns(operand(X)[1], X.shape[1])
    out = np.empty(X.nnz), np.empty(X.nnz, X.indices.dtype), np.zeros_like(X.indptr)
    _rewrite(operand(X), targets, n_shared, w, out, out_w := np.zeros(n_shared + X.shape[0]))
    return csr_array(out, (X.shape[0], len(out_w))), out_w
