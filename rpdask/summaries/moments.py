"""Class means and pooled scatter, centred in each block and merged pairwise (Chan, Golub and LeVeque)."""

from typing import Any, NamedTuple

import numpy as np

from rpdask.native.jit import TINY, Array, row_by_row
from rpdask.native.rows import group_means
from rpdask.native.vectors import LINE_BYTES, empty_aligned

_SMALLEST_FLOAT32_SUM = 1e-25  # its terms are then near the subnormal numbers
_FEW_CLASSES = 8  # for more, a matrix product merges faster than one loop
_TILE_ROWS, _TILE_ROWS_A_COLUMN = 2048, 16  # centred rows stay in the cache, but are many beside their product


class Moments(NamedTuple):
    """In all sums, a row counts for its weight."""

    counts: Array
    masses: Array
    """With ``counts``: the rows of each class, and their total weight."""
    means: Array
    scatter: Array
    """The sum of ``(x - class mean) (x - class mean)'``."""
    third: Array
    """The sum of ``|z|^2 z``, where z is a row minus the mean of all rows. Needed to merge ``fourth``."""
    fourth: float
    """The sum of ``|z|^4``."""

    @property
    def n_rows(self) -> int:
        return int(self.counts.sum())

    @property
    def mass(self) -> float:
        return float(self.masses.sum())

    @property
    def evidence(self) -> float:
        """The sample size. Weights that are scaled to a small total do not make the rows fewer."""
        return max(self.mass, self.n_rows)

    @property
    def mean(self) -> Array:
        return self.masses @ self.means / self.mass

    @property
    def total_spread(self) -> float:
        """The sum of ``|z|^2``."""
        return float(np.trace(self.scatter) + self.masses @ np.square(self.means - self.mean).sum(axis=1))

    def about(self, point: Array) -> tuple[Array, float]:
        """``third`` and ``fourth`` with z measured from another point."""
        mean = self.mean
        shift, offsets, spread = mean - point, self.means - mean, self.total_spread
        pulled, length = self.scatter @ shift + (self.masses * (offsets @ shift)) @ offsets, shift @ shift
        third = self.third + 2 * pulled + (spread + self.mass * length) * shift
        return third, self.fourth + 4 * shift @ (self.third + pulled) + length * (2 * spread + self.mass * length)


@row_by_row
def _centre(X: Array, y: Array, roots: Array, means: Any, centred: Array, lengths: Array, third: Array) -> None:
    """``means`` are each class's in two parts, which keep the digits of float64; and its gap to the overall mean."""
    for i in range(len(X)):
        values, own, high, low, gap = X[i], centred[i], means[0][y[i]], means[1][y[i]], means[2][y[i]]
        root, length = own.dtype.type(roots[i]), own.dtype.type(0)
        for j in range(len(own)):
            own[j] = values[j] - high[j]
        for j in range(len(own)):  # a loop of its own, or the two parts might be added first
            offset = own[j] - low[j]
            own[j] = root * offset
            length += (offset + gap[j]) * (offset + gap[j])
        lengths[i], factor = length, roots[i] * length
        for j in range(len(own)):
            third[j] += factor * own[j]


@row_by_row
def _add_to(totals: Array, values: Array) -> None:
    """NumPy would widen them in a buffer first."""
    for i in range(len(totals)):
        for j in range(totals.shape[1]):
            totals[i, j] += values[i, j]


def _products_of(X: Array) -> Array:
    """``X' X``. NumPy mirrors one triangle, at a crawl if the rows lie a power of two apart and so share cache sets.

    So float32 rows, which are copied later anyway, get a spare line.
    """
    width, spare = X.shape[1], LINE_BYTES // X.itemsize if X.dtype == np.float32 else 0
    return np.matmul(X.T, X, out=np.empty((width, width + spare), X.dtype)[:, :width])


def moments_of(
    X: Array, y: Array, n_classes: int, product_type: Any = np.float64, weights: Array | None = None
) -> Moments:
    """The rows are centred and multiplied in ``product_type``; all else is float64."""
    y, weights = y.astype(np.intp), np.ones(len(y)) if weights is None else np.array(weights)
    masses = np.bincount(y, weights, n_classes)
    means = group_means(X, y, weights, masses)
    gaps, lengths, width = means - masses @ means / masses.sum(), np.empty(len(X)), X.shape[1]
    third, scatter, height = np.zeros(width), np.empty(0), max(_TILE_ROWS, _TILE_ROWS_A_COLUMN * width)
    tile = empty_aligned((min(height, len(X)), width), product_type)
    with np.errstate(over="ignore", invalid="ignore"):
        high = means.astype(np.result_type(X, product_type))
        parts = high, (means - high).astype(product_type), gaps.astype(product_type)
        for start in range(0, len(X), height):
            own, centred = slice(start, start + height), tile[: len(X) - start]
            _centre(X[own], y[own], np.sqrt(weights[own]), parts, centred, lengths[own], third)
            products = _products_of(centred)
            if product_type == np.float32 and _out_of_range(products.diagonal(), lengths[own], centred):
                return moments_of(X, y, n_classes, np.float64, weights)
            if start:
                _add_to(scatter, products)
            else:
                scatter = np.ascontiguousarray(products, float)
    third += np.bincount(y, weights * lengths, n_classes) @ gaps
    fourth = float((weights * lengths) @ lengths)
    return Moments(np.bincount(y, minlength=n_classes), masses, means, scatter, third, fourth)


def _out_of_range(squares: Array, lengths: Array, centred: Array) -> bool:
    """Whether the squares of some column or row are too large or too small for float32."""
    finite = np.isfinite(squares).all() and np.isfinite(lengths).all()
    return not finite or bool(centred[:, squares < _SMALLEST_FLOAT32_SUM].any())


@row_by_row
def _add_scatters(a: Array, b: Array, between: Array, out: Array) -> None:
    """Write ``a + b + between' between``, in one pass over memory."""
    for i in range(len(out)):
        line = out[i]
        for j in range(len(line)):
            line[j] = a[i, j] + b[i, j]
        for c in range(len(between)):
            factor, gap = between[c, i], between[c]
            for j in range(len(line)):
                line[j] += factor * gap[j]


def merge_moments(a: Moments, b: Moments) -> Moments:
    masses, gaps = a.masses + b.masses, b.means - a.means
    share = b.masses / np.maximum(masses, TINY)
    means = a.means + share[:, None] * gaps
    between = (np.sqrt(a.masses * share)[:, None] * gaps)[(a.counts > 0) & (b.counts > 0)]
    if len(between) > _FEW_CLASSES:
        scatter = between.T.copy() @ between
        scatter += a.scatter
        scatter += b.scatter
    else:
        _add_scatters(a.scatter, b.scatter, between, scatter := np.empty(a.scatter.shape))
    mean = masses @ means / masses.sum()
    (third_a, fourth_a), (third_b, fourth_b) = a.about(mean), b.about(mean)
    return Moments(a.counts + b.counts, masses, means, scatter, third_a + third_b, fourth_a + fourth_b)
