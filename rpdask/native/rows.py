"""Products with the rows of a dense or CSR matrix, summed in float64 without a float64 copy of it."""

from typing import Any

import numpy as np
from numba import types
from numba.extending import overload
from scipy.sparse import issparse

from rpdask.native.jit import REORDERED_SUMS, Array, Matrix, compiled, compiled_sums

_TILE_BYTES = 2**20  # widened to float64 at a time, within the second-level cache
_LEAST_ROWS, _LEAST_SUMMED_ROWS = 64, 256  # of a tile, for an efficient product; and for one that is then added up


def operand(X: Matrix) -> Any:
    """X as compiled code takes it. Unsigned indices spare the test for negative ones."""
    if not issparse(X):
        return X
    return X.data, X.indices.view(f"u{X.indices.itemsize}"), X.indptr.view(f"u{X.indptr.itemsize}")


def dot(X: Any, i: int, w: Array) -> float:
    """Row i of an operand times w."""
    raise TypeError("for compiled code only")


def add_row(X: Any, i: int, factor: float, w: Array) -> None:
    """Add a multiple of row i of an operand to w."""
    raise TypeError("for compiled code only")


def entries(X: Any, i: int) -> Array:
    """The stored values in row i of an operand."""
    raise TypeError("for compiled code only")


@overload(dot, jit_options={"fastmath": REORDERED_SUMS})
def _dot(X: Any, i: Any, w: Any) -> Any:
    def dense(X: Any, i: Any, w: Any) -> float:
        total = 0.0
        for j in range(X.shape[1]):
            total += X[i, j] * w[j]
        return total

    def sparse(X: Any, i: Any, w: Any) -> float:
        values, columns, starts = X
        total = 0.0
        for entry in range(starts[i], starts[i + 1]):
            total += values[entry] * w[columns[entry]]
        return total

    return dense if isinstance(X, types.Array) else sparse


@overload(add_row, jit_options={"fastmath": REORDERED_SUMS})
def _add_row(X: Any, i: Any, factor: Any, w: Any) -> Any:
    def dense(X: Any, i: Any, factor: Any, w: Any) -> None:
        for j in range(X.shape[1]):
            w[j] += factor * X[i, j]

    def sparse(X: Any, i: Any, factor: Any, w: Any) -> None:
        values, columns, starts = X
        for entry in range(starts[i], starts[i + 1]):
            w[columns[entry]] += factor * values[entry]

    return dense if isinstance(X, types.Array) else sparse


@overload(entries)
def _entries(X: Any, i: Any) -> Any:
    def dense(X: Any, i: Any) -> Any:
        return X[i]

    def sparse(X: Any, i: Any) -> Any:
        return X[0][X[2][i] : X[2][i + 1]]

    return dense if isinstance(X, types.Array) else sparse


@compiled
def _dots(X: Any, rows: Array, w: Array) -> Array:
    out = np.empty(len(rows))
    for position, i in enumerate(rows):
        out[position] = dot(X, i, w)
    return out


@compiled
def _few_dots(X: Any, n_rows: int, vectors: Array) -> Array:
    out = np.empty((n_rows, len(vectors)))
    for i in range(n_rows):
        for c in range(len(vectors)):
            out[i, c] = dot(X, i, vectors[c])
    return out


@compiled
def _add_rows(X: Any, rows: Array, factors: Array, targets: Array, out: Array) -> None:
    for position, i in enumerate(rows):
        if factors[position] != 0:
            add_row(X, i, factors[position], out[targets[position]])


@compiled_sums
def _squared_norms(X: Any, n_rows: int) -> Array:
    out = np.empty(n_rows)
    for i in range(n_rows):
        values, total = entries(X, i), 0.0
        for j in range(len(values)):
            total += np.float64(values[j]) * np.float64(values[j])
        out[i] = total
    return out


def _chosen(X: Matrix, rows: Array | None) -> Array:
    return np.arange(X.shape[0]) if rows is None else rows


def dots(X: Matrix, w: Array, rows: Array | None = None) -> Array:
    """``X[rows] @ w``."""
    return _dots(operand(X), _chosen(X, rows), np.ascontiguousarray(w, np.float64))


def squared_norms(X: Matrix) -> Array:
    return _squared_norms(operand(X), X.shape[0])


def group_sums(X: Matrix, factors: Array, groups: Array, n_groups: int, rows: Array | None = None) -> Array:
    """For each group, the sum of its rows times their factors."""
    out = np.zeros((n_groups, X.shape[1]))
    factors = np.ascontiguousarray(factors, np.float64)
    _add_rows(operand(X), _chosen(X, rows), factors, groups.astype(np.intp, copy=False), out)
    return out


@compiled
def _add_offsets(X: Array, groups: Array, out: Array) -> None:
    for i in range(len(X)):
        sums = out[groups[i]]
        for j in range(X.shape[1]):
            sums[j] += np.float64(X[i, j]) - X[0, j]


def group_means(X: Matrix, groups: Array, counts: Array) -> Array:
    """Zero for an empty group. Dense rows are summed as offsets from the first, so a constant column stays exact."""
    if issparse(X):
        return group_sums(X, np.ones(len(groups)), groups, len(counts)) / np.maximum(counts, 1)[:, None]
    _add_offsets(X, groups, sums := np.zeros((len(counts), X.shape[1])))
    return np.where(counts[:, None] > 0, X[:1] + sums / np.maximum(counts, 1)[:, None], 0)


def weighted_sum(X: Matrix, factors: Array, rows: Array | None = None) -> Array:
    """``factors @ X[rows]``."""
    return group_sums(X, factors, np.zeros(len(factors), np.intp), 1, rows)[0]


def times(X: Matrix, W: Array) -> Array:
    """``X @ W`` in float64, for a float64 matrix W."""
    if W.shape[1] <= 2:
        return _few_dots(operand(X), X.shape[0], np.ascontiguousarray(W.T))
    if issparse(X) or X.dtype == np.float64:
        return X @ W
    out = np.empty((len(X), W.shape[1]))
    height = max(_LEAST_ROWS, _TILE_BYTES // (8 * X.shape[1]))
    for start in range(0, len(X), height):
        np.matmul(X[start : start + height].astype(np.float64), W, out=out[start : start + height])
    return out


def transposed_times(X: Matrix, T: Array) -> Array:
    """``X.T @ T`` in float64, for a float64 matrix T."""
    if issparse(X) or X.dtype == np.float64:
        return X.T @ T
    out, height = np.zeros((X.shape[1], T.shape[1])), max(_LEAST_SUMMED_ROWS, _TILE_BYTES // (8 * X.shape[1]))
    for start in range(0, len(X), height):
        out += X[start : start + height].astype(np.float64).T @ T[start : start + height]
    return out
