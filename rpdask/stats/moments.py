"""Class means and pooled scatter, by Welford's update within a block and merged pairwise (Chan, Golub and LeVeque).

Two parts of a class, with total weights a and b and means that differ by g, have the scatter
``S_a + S_b + a b / (a + b) g g'``. Welford's update is the case in which the second part is one row.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from rpdask.native.jit import TINY, Array, compiled, row_by_row
from rpdask.native.products import add_products, group_means, mirror, zero_scatter, zero_tile
from rpdask.native.vectors import LINE_BYTES, prefetch, zeros_apart

_SMALLEST_FLOAT32_SUM = 1e-25  # its terms are then near the subnormal numbers
_PREFETCH_ENTRIES = 2048  # since a block has mostly left the cache by the time that it is whole
_ROWS_FOR_ORIGIN = 32  # their mean is off by a sixth of the spread
_FEW_CLASSES = 8  # for more, a matrix product merges faster than one loop
_TILE_ROWS = 256  # so that the centred rows stay in the cache
_COLUMNS_PER_TILE_ROW = 4  # wide rows get a taller tile, since each tile takes a pass over the scatter


class Moments(NamedTuple):
    """The moments of weighted rows."""

    counts: Array
    masses: Array
    """The total weight of each class, whose number of rows is in ``counts``."""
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
        """The effective sample size. Weights that are scaled to a small total do not make the rows fewer."""
        return max(self.mass, self.n_rows)

    @property
    def mean(self) -> Array:
        return self.masses @ self.means / self.mass

    @property
    def total_spread(self) -> float:
        """The sum of ``|z|^2``."""
        return float(np.trace(self.scatter) + self.masses @ np.square(self.means - self.mean).sum(axis=1))

    def about(self, point: Array) -> tuple[Array, float]:
        """Return ``third`` and ``fourth`` with z measured from another point."""
        mean = self.mean
        shift = mean - point
        offsets = self.means - mean
        spread = self.total_spread
        scattered = self.scatter @ shift + (self.masses * (offsets @ shift)) @ offsets  # total scatter times shift
        square = shift @ shift
        third = self.third + 2 * scattered + (spread + self.mass * square) * shift
        fourth = self.fourth + 4 * shift @ (self.third + scattered) + square * (2 * spread + self.mass * square)
        return third, fourth


class _RunningSums(NamedTuple):
    """Sums over the rows so far, all measured from ``origin``."""

    origin: Array
    masses: Array
    means: Array
    third: Array
    z: Array
    """A buffer for one row."""


def moments_of(
    X: Array, y: Array, n_classes: int, product_type: DTypeLike = np.float64, weights: Array | None = None
) -> Moments:
    """Return the moments of a block. The centred rows are multiplied in ``product_type``; all else is float64."""
    y = y.astype(np.intp)
    weights = np.ones(len(y)) if weights is None else np.array(weights)
    width = X.shape[1]
    masses, means = zeros_apart(n_classes), zeros_apart((n_classes, width))
    sums = _RunningSums(_origin_for(X, weights), masses, means, third=zeros_apart(width), z=zeros_apart(width))
    height = min(max(_TILE_ROWS, width // _COLUMNS_PER_TILE_ROW), max(1, len(X)))
    scatter = zero_scatter(width)
    fourth, in_range = _add_rows(X, y, weights, sums, zero_tile(height, width, product_type), scatter)
    if not in_range:
        return moments_of(X, y, n_classes, np.float64, weights)
    with np.errstate(over="ignore", invalid="ignore"):
        return _about_the_mean(sums, np.bincount(y, minlength=n_classes), scatter, fourth)


def _origin_for(X: Array, weights: Array) -> Array:
    """Return a point near the mean, so that rows far from zero keep their digits."""
    rows = np.arange(0, len(X), max(1, len(X) // _ROWS_FOR_ORIGIN))
    return group_means(X[rows], np.zeros_like(rows), weights[rows], weights[rows].sum(keepdims=True))[0]


@compiled
def _add_rows(
    X: Array, y: Array, weights: Array, sums: _RunningSums, tile: Array, scatter: Array
) -> tuple[float, bool]:
    """Add rows to the sums. Return their part of ``fourth``, and whether the tile's type could hold their products."""
    fourth = 0.0
    for start in range(0, len(X), len(tile)):
        stop = start + len(tile)
        centred = tile[: len(X) - start]
        fourth += _welford(X[start:stop], y[start:stop], weights[start:stop], sums, centred)
        add_products(centred, scatter)
        if tile.itemsize < scatter.itemsize and _out_of_range(scatter, centred):
            return fourth, False
    mirror(scatter)
    return fourth, True


@row_by_row
def _welford(X: Array, y: Array, weights: Array, sums: _RunningSums, centred: Array) -> float:
    """Update the sums, and return the rows' part of ``fourth``. ``centred' centred`` is their part of the scatter."""
    origin, masses, means, third, z = sums
    width = X.shape[1]
    fourth = 0.0
    for i in range(len(X)):
        for position in range(i * width, (i + 1) * width, LINE_BYTES // X.itemsize):
            prefetch(X, position + _PREFETCH_ENTRIES)
        row, centred_row = X[i], centred[i]
        mean, old_mass = means[y[i]], masses[y[i]]
        square = 0.0
        for j in range(width):  # a separate loop, or the origin might be added to the mean first
            z[j] = row[j] - origin[j]
            square += z[j] * z[j]
        masses[y[i]] += weights[i]
        share = weights[i] / max(masses[y[i]], TINY)
        root = np.sqrt(old_mass * share)
        weighted_square = weights[i] * square
        for j in range(width):
            offset = z[j] - mean[j]
            third[j] += weighted_square * z[j]
            mean[j] += share * offset
            centred_row[j] = root * offset
        fourth += weighted_square * square
    return fourth


@row_by_row
def _out_of_range(scatter: Array, centred: Array) -> bool:
    """Return whether the squares of some column are too large or too small for float32."""
    for j in range(len(scatter)):
        if not np.isfinite(scatter[j, j]):
            return True
        if scatter[j, j] < _SMALLEST_FLOAT32_SUM:
            for i in range(len(centred)):
                if centred[i, j]:
                    return True
    return False


def _about_the_mean(sums: _RunningSums, counts: Array, scatter: Array, fourth: float) -> Moments:
    """Turn sums about their origin into moments, by taking away what `Moments.about` adds for that origin."""
    zeros = np.zeros(len(scatter))
    lower = Moments(counts, sums.masses, sums.means, scatter, third=zeros, fourth=0.0)
    added_third, added_fourth = lower.about(zeros)
    third = sums.third - added_third
    means = np.where(sums.masses[:, None] > 0, sums.origin + sums.means, 0)
    return lower._replace(means=means, third=third, fourth=float(fourth - added_fourth - 4 * lower.mean @ third))


def merge_moments(a: Moments, b: Moments) -> Moments:
    masses = a.masses + b.masses
    gaps = b.means - a.means
    share = b.masses / np.maximum(masses, TINY)
    means = a.means + share[:, None] * gaps
    between = (np.sqrt(a.masses * share)[:, None] * gaps)[(a.counts > 0) & (b.counts > 0)]
    if len(between) > _FEW_CLASSES:
        scatter = between.T.copy() @ between
        scatter += a.scatter
        scatter += b.scatter
    else:
        scatter = np.empty(a.scatter.shape)
        _add_scatters(a.scatter, b.scatter, between, scatter)
    mean = masses @ means / masses.sum()
    third_a, fourth_a = a.about(mean)
    third_b, fourth_b = b.about(mean)
    return Moments(a.counts + b.counts, masses, means, scatter, third=third_a + third_b, fourth=fourth_a + fourth_b)


@row_by_row
def _add_scatters(a: Array, b: Array, between: Array, out: Array) -> None:
    """Write ``a + b + between' between``, in one pass over memory."""
    for i in range(len(out)):
        row = out[i]
        for j in range(len(row)):
            row[j] = a[i, j] + b[i, j]
        for c in range(len(between)):
            factor, gap = between[c, i], between[c]
            for j in range(len(row)):
                row[j] += factor * gap[j]
