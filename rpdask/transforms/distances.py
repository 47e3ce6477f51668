"""Inner products and distances between many rows and a fixed set of points: landmarks, or the centres of clusters.

Squared distances come from one matrix product, ``|x - z|^2 = |x|^2 + |z|^2 - 2 x'z``, whose rounding error grows with
the norms. Where that could matter, as in a column of Unix times, a pair is computed again from its differences.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.sparse as sp
from numpy.typing import DTypeLike

from rpdask.native.jit import Array, Matrix, compiled, compiled_sums, inlined
from rpdask.native.matrices import slice_rows, used_columns
from rpdask.native.products import Operand, operand, squared_norms, times
from rpdask.transforms.step import Step

_MOST_DENSE_COLUMNS = 4096  # up to this width, a dense product can beat a sparse one
_LEAST_DENSITY = 0.02  # from which it does
# Of a kernel value: some ten times the rounding of rows of ordinary length, so that those are left alone.
_KERNEL_TOLERANCE = {"float32": 2e-6, "float64": 1e-11}
_WORST_ROUNDING = 32  # times the typical one, in a long sum
_ENTRIES_AT_ONCE = 2**20  # of sparse differences, to bound their memory
_ROWS_FOR_ORIGIN = 256  # any point near the rows will do
_CACHED_ROWS = 16  # stay in the cache while Z streams by
_TILE_ENTRIES = 2**18  # of centred rows and of their scores, to stay near the cache
_LEAST_TILE_ROWS = 64  # for a fast product
_FLOAT32_SPREADS = 1e-20, 1e25  # the range of the centres' squared spread in which float32 products are safe
_SCORE_ROUNDING = 16  # times the machine's epsilon, of the squared norms: several times a product's typical error
_CENTRE_TOLERANCE = 1e-4  # of a squared distance to another centre than the nearest


class DensePairs:
    """Pairs of rows with dense points Z. If ``centred``, both are first moved near zero, which reduces rounding."""

    def __init__(self, Z: Matrix, dtype: DTypeLike, centred: bool) -> None:
        Z = Z.toarray() if sp.issparse(Z) else Z
        self.dtype = dtype
        self.origin = Z[:_ROWS_FOR_ORIGIN].mean(axis=0, dtype=np.float64).astype(dtype) if centred else None
        self.Z = self.prepare(Z)

    def prepare(self, X: Matrix) -> Array:
        X = X.toarray() if sp.issparse(X) else X
        return np.ascontiguousarray(X if self.origin is None else X - self.origin, self.dtype)

    def products(self, X: Array) -> Array:
        return X @ self.Z.T

    def manhattan(self, X: Array) -> Array:
        return _manhattan(X, self.Z)


class SparsePairs:
    """Pairs of rows with sparse points Z, through an inverted index whose size does not depend on the width."""

    def __init__(self, Z: Matrix) -> None:
        self.Z = Z
        self.columns, compact = used_columns(Z, spare=1)
        self.index = compact.T.tocsr()

    def prepare(self, X: Matrix) -> Matrix:
        return X if sp.issparse(X) else sp.csr_array(X)

    def _over_shared_columns(self, X: Matrix, manhattan: bool) -> Array:
        keys = np.searchsorted(self.columns, X.indices)
        keys[np.append(self.columns, -1)[keys] != X.indices] = len(self.columns)  # the index's empty last row
        out = np.zeros((X.shape[0], self.Z.shape[0]))
        _add_shared_columns(X.data, keys, X.indptr, operand(self.index), manhattan, out)
        return out

    def products(self, X: Matrix) -> Array:
        return self._over_shared_columns(X, manhattan=False)

    def manhattan(self, X: Matrix) -> Array:
        return self._over_shared_columns(X, manhattan=True) + _l1_norms(X)[:, None] + _l1_norms(self.Z)


def pairs_with(Z: Matrix, dtype: DTypeLike, centred: bool) -> DensePairs | SparsePairs:
    if sp.issparse(Z) and (Z.shape[1] > _MOST_DENSE_COLUMNS or Z.nnz < _LEAST_DENSITY * Z.shape[0] * Z.shape[1]):
        return SparsePairs(Z)
    return DensePairs(Z, dtype, centred)


def _l1_norms(X: Matrix) -> Array:
    return abs(X.astype(float, copy=False)).sum(axis=1)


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
def _add_shared_columns(values: Array, keys: Array, indptr: Array, index: Operand, manhattan: bool, out: Array) -> None:
    point_values, points, index_indptr = index
    for i in range(len(out)):
        for entry in range(indptr[i], indptr[i + 1]):
            x, key = np.float64(values[entry]), keys[entry]
            for match in range(index_indptr[key], index_indptr[key + 1]):
                z = np.float64(point_values[match])
                out[i, points[match]] += abs(x - z) - abs(x) - abs(z) if manhattan else x * z


class Exponents:
    """``-gamma`` times the squared or the ``manhattan`` distances between rows and landmarks Z."""

    def __init__(self, Z: Matrix, gamma: float, dtype: DTypeLike, manhattan: bool) -> None:
        self.Z = Z
        self.gamma = gamma
        self.manhattan = manhattan
        self.pairs = pairs_with(Z, dtype, centred=not manhattan)
        self.tolerance = _KERNEL_TOLERANCE[np.dtype(dtype).name]
        self.norms = self._norms(self.pairs.Z)

    def _norms(self, X: Matrix) -> Array:
        """Return the norms that rounding grows with. Dense Manhattan distances come from differences, so have none."""
        if not self.manhattan:
            return squared_norms(X)
        return _l1_norms(X) if sp.issparse(X) else np.zeros(len(X))

    @np.errstate(over="ignore", invalid="ignore")
    def __call__(self, X: Matrix) -> Array:
        prepared = self.pairs.prepare(X)
        norms = self._norms(prepared)
        if self.manhattan:
            out = -self.gamma * self.pairs.manhattan(prepared)
        else:
            out = self.pairs.products(prepared)
            _to_distances(out, norms.astype(out.dtype), self.norms.astype(out.dtype), out.dtype.type(-self.gamma))
        rounding = self.gamma * float(np.finfo(out.dtype).eps)
        rows, columns = _inexact_pairs(out, rounding * norms, rounding * self.norms, self.tolerance)
        if len(rows):
            out[rows, columns] = -self.gamma * self._from_differences(X, rows, columns)
        return out

    def _from_differences(self, X: Matrix, rows: Array, columns: Array) -> Array:
        if not (sp.issparse(X) or sp.issparse(self.Z)):
            return _dense_distances(X, self.Z, rows, columns)
        X, Z = sp.csr_array(X, dtype=float), sp.csr_array(self.Z, dtype=float)
        size = max(1, int(_ENTRIES_AT_ONCE / (1 + X.nnz / X.shape[0] + Z.nnz / Z.shape[0])))
        batches = (slice(start, start + size) for start in range(0, len(rows), size))
        return np.concatenate([self._norms(X[rows[batch]] - Z[columns[batch]]) for batch in batches])


@compiled
def _to_distances(products: Array, left: Array, right: Array, factor: float) -> None:
    """Turn inner products into ``factor`` times squared distances, given each side's squared norms."""
    zero = products.dtype.type(0)
    for i in range(len(left)):
        for j in range(len(right)):
            products[i, j] = factor * max((left[i] - products[i, j]) + (right[j] - products[i, j]), zero)


@compiled
def _inexact_pairs(exponents: Array, left: Array, right: Array, tolerance: float) -> tuple[Array, Array]:
    """Return the pairs whose exponential may be off by the tolerance, given each side's share of the rounding."""
    largest = right.max() if len(right) else 0.0
    suspects = np.flatnonzero(left + largest > tolerance)
    rows, columns = np.empty(len(suspects) * len(right), np.int32), np.empty(len(suspects) * len(right), np.int32)
    count = 0
    for i in suspects:
        negligible = np.log(tolerance / min(left[i] + largest, 1.0))
        for j in range(len(right)):
            error = left[i] + right[j]
            exponent = exponents[i, j]
            rows[count], columns[count] = i, j
            count += error > tolerance and not (-np.inf < exponent < negligible - _WORST_ROUNDING * error)
    return rows[:count], columns[:count]


class Points:
    """Dense points, and their exact squared distances from chosen rows."""

    def __init__(self, Z: Array) -> None:
        self.Z = Z

    @cached_property
    def _norms(self) -> Array:
        return _compensated_norms(self.Z)

    def squares(self, X: Matrix, rows: Array, points: Array) -> Array:
        """Return ``|X[rows[i]] - Z[points[i]]|^2`` for each i."""
        pairs = np.ascontiguousarray(rows), np.ascontiguousarray(points)
        if sp.issparse(X):
            return _sparse_distances(operand(X), self.Z, self._norms, *pairs)
        return _dense_distances(X, self.Z, *pairs)


@compiled_sums
def _dense_distances(X: Array, Z: Array, rows: Array, points: Array) -> Array:
    out = np.empty(len(rows))
    for pair in range(len(rows)):
        x, z = X[rows[pair]], Z[points[pair]]
        total = 0.0
        for j in range(len(x)):
            total += (np.float64(x[j]) - np.float64(z[j])) ** 2
        out[pair] = total
    return out


@inlined
def _two_sum(high: float, low: float, term: float) -> tuple[float, float]:
    """Add a term by Knuth's two-sum: ``low`` gathers what rounding takes from ``high``."""
    total = high + term
    taken = total - high
    return total, low + ((high - (total - taken)) + (term - taken))


@compiled
def _compensated_norms(Z: Array) -> Array:
    norms = np.empty((len(Z), 2))
    for point in range(len(Z)):
        high = low = 0.0
        for value in Z[point]:
            high, low = _two_sum(high, low, value * value)
        norms[point] = high, low
    return norms


@compiled
def _sparse_distances(X: Operand, Z: Array, norms: Array, rows: Array, points: Array) -> Array:
    """Sum over a row's entries, and add what is left of the point's squared norm, which has twice the digits."""
    values, columns, indptr = X
    out = np.empty(len(rows))
    for pair in range(len(rows)):
        (high, low), z = norms[points[pair]], Z[points[pair]]
        total = 0.0
        for entry in range(indptr[rows[pair]], indptr[rows[pair] + 1]):
            value = z[columns[entry]]
            high, low = _two_sum(high, low, -(value * value))
            total += (values[entry] - value) ** 2
        out[pair] = total + max(high + low, 0.0)
    return out


@dataclass
class CentreDistances(Step):
    """The distances to the centres of clusters. A *score* is half a squared distance, less a constant for each row."""

    centres: Array
    inertia: float = 0.0
    """Of the training rows."""
    n_steps = 0
    """Of Lloyd's iteration, in the fit that found them. It is no part of the model."""

    def __post_init__(self) -> None:
        self.width = len(self.centres)
        self.points = Points(self.centres)

    def __call__(self, X: Matrix) -> Array:
        return np.concatenate([self._distances(*tile) for tile in self._scored_tiles(X)])

    def nearest(self, X: Matrix) -> tuple[Array, Array]:
        """Return each row's nearest centre, and its squared distance from that."""
        labels, squares = zip(*(self._nearest(*tile) for tile in self._scored_tiles(X)), strict=True)
        return np.concatenate(labels), np.concatenate(squares)

    @cached_property
    def _columns_and_norms(self) -> tuple[Array, Array]:
        return np.ascontiguousarray(self.centres.T), squared_norms(self.centres)

    def _scorer(self, X: Matrix) -> tuple[Callable[[Matrix], Array], float]:
        """Return a function from rows like X to their scores, and the largest squared norm that enters those."""
        if sp.issparse(X):
            columns, norms = self._columns_and_norms
            return lambda rows: norms / 2 - times(rows, columns), norms.max()
        mean = self.centres.mean(axis=0)
        spread = squared_norms(self.centres - mean).max()
        dtype = X.dtype if _FLOAT32_SPREADS[0] < spread < _FLOAT32_SPREADS[1] else float
        origin = mean.astype(dtype)
        offsets = (origin - self.centres).astype(dtype)
        half_norms = (squared_norms(offsets) / 2).astype(dtype)
        return lambda rows: (rows - origin) @ offsets.T + half_norms, 2 * float(half_norms.max())

    def _scored_tiles(self, X: Matrix) -> Iterator[tuple[Matrix, Array, Array, Array]]:
        """Yield rows, their scores, the exact squared distance for each best score, and how far scores may be off."""
        score, largest_norm = self._scorer(X)
        height = max(_LEAST_TILE_ROWS, _TILE_ENTRIES // max(self.width, 0 if sp.issparse(X) else X.shape[1]))
        for start in range(0, max(1, X.shape[0]), height):
            rows = slice_rows(X, start, start + height)
            scores = score(rows)
            squares = self.points.squares(rows, np.arange(len(scores)), scores.argmin(axis=1))
            yield rows, scores, squares, _SCORE_ROUNDING * np.finfo(scores.dtype).eps * (largest_norm + squares)

    def _nearest(self, X: Matrix, scores: Array, squares: Array, errors: Array) -> tuple[Array, Array]:
        labels = scores.argmin(axis=1)
        best = np.arange(len(scores)), labels
        rivals = scores <= (scores[best] + errors).astype(scores.dtype)[:, None]
        rivals[best] = False
        tied = np.flatnonzero(rivals.any(axis=1))
        if len(tied):
            rows, centres = np.nonzero(rivals[tied])
            exact = np.full((len(tied), self.width), np.inf)
            exact[np.arange(len(tied)), labels[tied]] = squares[tied]
            exact[rows, centres] = self.points.squares(X, tied[rows], centres)
            labels[tied], squares[tied] = exact.argmin(axis=1), exact.min(axis=1)
        return labels, squares

    def _distances(self, X: Matrix, scores: Array, squares: Array, errors: Array) -> Array:
        out = squares[:, None] + 2 * (scores - scores.min(axis=1, keepdims=True))
        inexact = np.nonzero(_CENTRE_TOLERANCE * out < errors[:, None])
        out[inexact] = self.points.squares(X, *inexact)
        return np.sqrt(out).astype(X.dtype)
