"""Inner products and distances between many rows and a fixed set of points.

The distances from rows to the centres of clusters.

They come from one matrix product. Where its rounding could matter, as in a column of Unix times, they come from the
differences.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.sparse import issparse

from rpdask.native.jit import Array, Matrix, compiled, compiled_sums, inlined
from rpdask.native.matrices import slice_rows, used_columns
from rpdask.native.products import operand, squared_norms, times
from rpdask.transforms.step import Step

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


_TILE_ENTRIES, _LEAST_TILE_ROWS = 2**18, 64  # of centred rows and of their scores: near the cache, yet a fast product
_SINGLE_RANGE = 1e-20, 1e25  # of the centres' squared spread, within which float32 products are safe
_ROUNDING = 16  # times the machine's epsilon, of the squared lengths: several times the typical error of a product
_CENTRE_TOLERANCE = 1e-4  # of a squared distance to another centre than the nearest


@dataclass
class CentreDistances(Step):
    centres: Array
    inertia: float = 0.0
    """Of the training rows."""

    def __post_init__(self) -> None:
        self.width, self.points = len(self.centres), Points(self.centres)

    @cached_property
    def _columns(self) -> tuple[Array, Array]:
        """With their squared lengths."""
        return np.ascontiguousarray(self.centres.T), squared_norms(self.centres)

    def _scorer(self, X: Matrix) -> tuple[Callable[[Matrix], Array], float]:
        """What gives half the squared distances, less a number for each row; and the largest square in that."""
        if issparse(X):
            columns, lengths = self._columns
            return lambda rows: lengths / 2 - times(rows, columns), lengths.max()
        spread = squared_norms(self.centres - (mean := self.centres.mean(axis=0))).max()
        dtype: Any = X.dtype if _SINGLE_RANGE[0] < spread < _SINGLE_RANGE[1] else float
        offsets = ((origin := mean.astype(dtype)) - self.centres).astype(dtype)
        halves = (squared_norms(offsets) / 2).astype(dtype)
        return lambda rows: (rows - origin) @ offsets.T + halves, 2 * float(halves.max())

    def _by_tiles(self, X: Matrix, finish: Callable[[Matrix, Array, Array, Array], Any]) -> list[Any]:
        """``finish`` gets some rows, their scores, their squares for the best scores, and how far scores may be off."""
        (score, longest), found = self._scorer(X), []
        height = max(_LEAST_TILE_ROWS, _TILE_ENTRIES // max(self.width, 0 if issparse(X) else X.shape[1]))
        for start in range(0, max(1, X.shape[0]), height):
            scores = score(rows := slice_rows(X, start, start + height))
            squares = self.points.squares(rows, np.arange(len(scores)), scores.argmin(axis=1))
            found.append(finish(rows, scores, squares, _ROUNDING * np.finfo(scores.dtype).eps * (longest + squares)))
        return found

    def nearest(self, X: Matrix) -> tuple[Array, Array]:
        """Each row's centre, and its squared distance from that."""
        places, squares = zip(*self._by_tiles(X, self._nearest), strict=True)
        return np.concatenate(places), np.concatenate(squares)

    def _nearest(self, X: Matrix, scores: Array, squares: Array, errors: Array) -> tuple[Array, Array]:
        best = np.arange(len(scores)), scores.argmin(axis=1)
        rivals = scores <= (scores[best] + errors).astype(scores.dtype)[:, None]
        rivals[best] = False
        if len(close := np.flatnonzero(rivals.any(axis=1))):
            exact, (rows, places) = np.full((len(close), self.width), np.inf), np.nonzero(rivals[close])
            exact[np.arange(len(close)), best[1][close]] = squares[close]
            exact[rows, places] = self.points.squares(X, close[rows], places)
            best[1][close], squares[close] = exact.argmin(axis=1), exact.min(axis=1)
        return best[1], squares

    def __call__(self, X: Matrix) -> Array:
        return np.concatenate(self._by_tiles(X, self._distances))

    def _distances(self, X: Matrix, scores: Array, squares: Array, errors: Array) -> Array:
        out = squares[:, None] + 2 * (scores - scores.min(axis=1, keepdims=True))
        doubtful = np.nonzero(_CENTRE_TOLERANCE * out < errors[:, None])
        out[doubtful] = self.points.squares(X, *doubtful)
        return np.sqrt(out).astype(X.dtype)
