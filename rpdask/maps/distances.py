"""Inner products and distances between many rows and a fixed set of them."""

from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp

from rpdask.native.jit import Array, Matrix, compiled, compiled_sums, inlined
from rpdask.native.matrices import used_columns
from rpdask.native.rows import operand, squared_norms

_NARROW, _DENSE_ENOUGH = 4096, 0.02  # up to this width, and from this share of entries, a dense product wins
# Of a kernel value: some ten times the rounding of rows of ordinary length, so that those are left alone.
_TOLERANCE = {"float32": 2e-6, "float64": 1e-11}
_WORST_ROUNDING = 32  # times the typical one, in a long sum
_ENTRIES_AT_ONCE = 2**20  # of sparse differences, to bound their memory
_ROWS_FOR_ORIGIN = 256  # any point near the rows will do
_CACHED_ROWS = 16  # stay in the cache while Z streams by


class DensePairs:
    """With ``centred``, both sides are first moved near zero: distances stay, and rounding shrinks."""

    def __init__(self, Z: Matrix, dtype: Any, centred: bool) -> None:
        Z = Z.toarray() if sp.issparse(Z) else Z
        self.dtype, self.origin = (
            dtype,
            Z[:_ROWS_FOR_ORIGIN].mean(axis=0, dtype=np.float64).astype(dtype) if centred else None,
        )
        self.Z = self.prepare(Z)

    def prepare(self, X: Matrix) -> Array:
        X = X.toarray() if sp.issparse(X) else X
        return np.ascontiguousarray(X if self.origin is None else X - self.origin, self.dtype)

    def products(self, X: Array) -> Array:
        return X @ self.Z.T

    def manhattan(self, X: Array) -> Array:
        return _manhattan(X, self.Z)


class SparsePairs:
    """An index from each column to the rows that have it. Its size does not depend on the width."""

    def __init__(self, Z: Matrix) -> None:
        self.Z = Z
        self.columns, compact = used_columns(Z, spare=1)
        self.index = compact.T.tocsr()

    def prepare(self, X: Matrix) -> Matrix:
        return X if sp.issparse(X) else sp.csr_array(X)

    def _over_shared_columns(self, X: Matrix, manhattan: bool) -> Array:
        places = np.searchsorted(self.columns, X.indices)
        places[np.append(self.columns, -1)[places] != X.indices] = len(self.columns)  # the index's empty last line
        out = np.zeros((X.shape[0], self.Z.shape[0]))
        _shared(X.data, places, X.indptr, operand(self.index), manhattan, out)
        return out

    def products(self, X: Matrix) -> Array:
        return self._over_shared_columns(X, False)

    def manhattan(self, X: Matrix) -> Array:
        return self._over_shared_columns(X, True) + _absolute_sums(X)[:, None] + _absolute_sums(self.Z)


def _absolute_sums(X: Matrix) -> Array:
    return abs(X.astype(float, copy=False)).sum(axis=1)


def pairs_with(Z: Matrix, dtype: Any, centred: bool) -> DensePairs | SparsePairs:
    if sp.issparse(Z) and (Z.shape[1] > _NARROW or Z.nnz < _DENSE_ENOUGH * Z.shape[0] * Z.shape[1]):
        return SparsePairs(Z)
    return DensePairs(Z, dtype, centred)


class Exponents:
    """``-gamma`` times the squared or the ``manhattan`` distances between rows and landmarks.

    They mostly come from the rows' lengths and what the rows share, so their rounding grows with those lengths. For
    near pairs of long rows, as a sentinel or a column in large units makes them, they come from the differences.
    """

    def __init__(self, Z: Matrix, gamma: float, dtype: Any, manhattan: bool) -> None:
        self.Z, self.gamma, self.manhattan = Z, gamma, manhattan
        self.pairs, self.tolerance = pairs_with(Z, dtype, centred=not manhattan), _TOLERANCE[np.dtype(dtype).name]
        self.lengths = self._lengths(self.pairs.Z)

    def _lengths(self, X: Matrix) -> Array:
        """Dense Manhattan distances come from differences anyway."""
        if not self.manhattan:
            return squared_norms(X)
        return _absolute_sums(X) if sp.issparse(X) else np.zeros(len(X))

    @np.errstate(over="ignore", invalid="ignore")
    def __call__(self, X: Matrix) -> Array:
        lengths = self._lengths(prepared := self.pairs.prepare(X))
        if self.manhattan:
            out = -self.gamma * self.pairs.manhattan(prepared)
        else:
            real = (out := self.pairs.products(prepared)).dtype.type
            _to_distances(out, lengths.astype(real), self.lengths.astype(real), real(-self.gamma))
        rounding = self.gamma * float(np.finfo(out.dtype).eps)
        rows, columns = _doubtful(out, rounding * lengths, rounding * self.lengths, self.tolerance)
        if len(rows):
            out[rows, columns] = -self.gamma * self._from_differences(X, rows, columns)
        return out

    def _from_differences(self, X: Matrix, rows: Array, columns: Array) -> Array:
        if not (sp.issparse(X) or sp.issparse(self.Z)):
            return dense_distances(X, self.Z, rows, columns)
        X, Z = sp.csr_array(X, dtype=float), sp.csr_array(self.Z, dtype=float)
        size = max(1, int(_ENTRIES_AT_ONCE / (1 + X.nnz / X.shape[0] + Z.nnz / Z.shape[0])))
        parts = (slice(start, start + size) for start in range(0, len(rows), size))
        return np.concatenate([self._lengths(X[rows[part]] - Z[columns[part]]) for part in parts])


class Points:
    """Dense points, and their exact squared distances from chosen rows."""

    def __init__(self, Z: Array) -> None:
        self.Z = Z

    @cached_property
    def _lengths(self) -> Array:
        return _long_lengths(self.Z)

    def squares(self, X: Matrix, rows: Array, points: Array) -> Array:
        pairs = np.ascontiguousarray(rows), np.ascontiguousarray(points)
        if sp.issparse(X):
            return _sparse_distances(operand(X), self.Z, self._lengths, *pairs)
        return dense_distances(X, self.Z, *pairs)


@inlined
def _long_sum(high: float, low: float, term: float) -> tuple[float, float]:
    """Knuth's two-sum: ``low`` gathers what rounding takes from ``high``."""
    total = high + term
    taken = total - high
    return total, low + ((high - (total - taken)) + (term - taken))


@compiled
def _long_lengths(Z: Array) -> Array:
    lengths = np.empty((len(Z), 2))
    for point in range(len(Z)):
        high = low = 0.0
        for value in Z[point]:
            high, low = _long_sum(high, low, value * value)
        lengths[point] = high, low
    return lengths


@compiled
def _sparse_distances(X: Any, Z: Array, lengths: Array, rows: Array, points: Array) -> Array:
    """The columns that a row lacks add what is left of a point's length. That is kept to twice the digits."""
    (values, columns, starts), out = X, np.empty(len(rows))
    for pair in range(len(rows)):
        (high, low), z, total = lengths[points[pair]], Z[points[pair]], 0.0
        for entry in range(starts[rows[pair]], starts[rows[pair] + 1]):
            value = z[columns[entry]]
            high, low = _long_sum(high, low, -(value * value))
            total += (values[entry] - value) ** 2
        out[pair] = total + max(high + low, 0.0)
    return out


@compiled
def _to_distances(products: Array, left: Array, right: Array, factor: float) -> None:
    zero = products.dtype.type(0)
    for i in range(len(left)):
        for j in range(len(right)):
            products[i, j] = factor * max((left[i] - products[i, j]) + (right[j] - products[i, j]), zero)


@compiled
def _doubtful(exponents: Array, left: Array, right: Array, tolerance: float) -> tuple[Array, Array]:
    """The pairs whose exponential may be off by the tolerance, given each side's share of the rounding."""
    count, largest = 0, right.max() if len(right) else 0.0
    suspects = np.flatnonzero(left + largest > tolerance)
    rows, columns = np.empty(len(suspects) * len(right), np.int32), np.empty(len(suspects) * len(right), np.int32)
    for i in suspects:
        negligible = np.log(tolerance / min(left[i] + largest, 1.0))
        for j in range(len(right)):
            error, value = left[i] + right[j], exponents[i, j]
            rows[count], columns[count] = i, j
            count += error > tolerance and not (-np.inf < value < negligible - _WORST_ROUNDING * error)
    return rows[:count], columns[:count]


@compiled_sums
def dense_distances(X: Array, Z: Array, rows: Array, columns: Array) -> Array:
    out = np.empty(len(rows))
    for pair in range(len(rows)):
        x, z, total = X[rows[pair]], Z[columns[pair]], 0.0
        for j in range(len(x)):
            total += (np.float64(x[j]) - np.float64(z[j])) ** 2
        out[pair] = total
    return out


@compiled_sums
def _manhattan(X: Array, Z: Array) -> Array:
    out = np.empty((len(X), len(Z)), X.dtype)
    for first in range(0, len(X), _CACHED_ROWS):
        for j in range(len(Z)):
            for i in range(first, min(first + _CACHED_ROWS, len(X))):
                total = X.dtype.type(0)
                for column in range(X.shape[1]):
                    total += abs(X[i, column] - Z[j, column])
                out[i, j] = total
    return out


@compiled
def _shared(values: Array, places: Array, starts: Array, index: Any, manhattan: bool, out: Array) -> None:
    others, owners, firsts = index
    for i in range(len(out)):
        for entry in range(starts[i], starts[i + 1]):
            x, place = np.float64(values[entry]), places[entry]
            for other in range(firsts[place], firsts[place + 1]):
                z = np.float64(others[other])
                out[i, owners[other]] += abs(x - z) - abs(x) - abs(z) if manhattan else x * z
