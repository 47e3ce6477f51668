"""Class means and pooled scatter: row by row within a block, and merged pairwise (Chan, Golub and LeVeque)."""

from typing import Any, NamedTuple

import numpy as np

from rpdask.native.jit import TINY, Array, compiled, row_by_row
from rpdask.native.products import add_products, group_means, mirror, zero_scatter, zero_tile
from rpdask.native.vectors import LINE_BYTES, prefetch, zeros_apart

_SMALLEST_FLOAT32_SUM = 1e-25  # its terms are then near the subnormal numbers
_ENTRIES_AHEAD = 2048  # are asked for, since a block has mostly left the cache by the time that it is whole
_ROWS_FOR_ORIGIN = 32  # their mean is off by a sixth of the spread
_FEW_CLASSES = 8  # for more, a matrix product merges faster than one loop
# Centred rows stay in the cache. Wide ones get a taller tile, since each tile takes a pass over the scatter.
_TILE_ROWS, _COLUMNS_A_TILE_ROW = 256, 4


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


class _Running(NamedTuple):
    """Sums over the rows so far, all measured from ``origin``."""

    origin: Array
    masses: Array
    means: Array
    third: Array
    z: Array
    """Room for one row."""


@row_by_row
def _centre(X: Array, y: Array, weights: Array, sums: _Running, centred: Array) -> float:
    """Welford's update, which reads each row once: ``centred' centred`` is what these rows add to the scatter.

    Returns what they add to ``fourth``.
    """
    fourth, width, (origin, masses, means, third, z) = 0.0, X.shape[1], sums
    for i in range(len(X)):
        for place in range(i * width, (i + 1) * width, LINE_BYTES // X.itemsize):
            prefetch(X, place + _ENTRIES_AHEAD)
        values, own, mean, before, length = X[i], centred[i], means[y[i]], masses[y[i]], 0.0
        for j in range(width):  # a loop of its own, or the origin might be added to the mean first
            z[j] = values[j] - origin[j]
            length += z[j] * z[j]
        masses[y[i]] += weights[i]
        share = weights[i] / max(masses[y[i]], TINY)
        root, factor = np.sqrt(before * share), weights[i] * length
        for j in range(width):
            offset = z[j] - mean[j]
            third[j] += factor * z[j]
            mean[j] += share * offset
            own[j] = root * offset
        fourth += factor * length
    return fourth


@row_by_row
def _out_of_range(scatter: Array, centred: Array) -> bool:
    """Whether the squares of some column are too large or too small for float32."""
    for j in range(len(scatter)):
        if not np.isfinite(scatter[j, j]):
            return True
        if scatter[j, j] < _SMALLEST_FLOAT32_SUM:
            for i in range(len(centred)):
                if centred[i, j]:
                    return True
    return False


@compiled
def _add_rows(X: Array, y: Array, weights: Array, sums: _Running, tile: Array, scatter: Array) -> tuple[float, bool]:
    """Returns what they add to ``fourth``, and whether the tile's type could hold their products."""
    fourth = 0.0
    for start in range(0, len(X), len(tile)):
        stop, centred = start + len(tile), tile[: len(X) - start]
        fourth += _centre(X[start:stop], y[start:stop], weights[start:stop], sums, centred)
        add_products(centred, scatter)
        if tile.itemsize < scatter.itemsize and _out_of_range(scatter, centred):
            return fourth, False
    mirror(scatter)
    return fourth, True


def _origin_for(X: Array, weights: Array) -> Array:
    """A point near the mean, so that rows far from zero keep their digits."""
    some = np.arange(0, len(X), max(1, len(X) // _ROWS_FOR_ORIGIN))
    return group_means(X[some], np.zeros_like(some), weights[some], weights[some].sum(keepdims=True))[0]


def moments_of(
    X: Array, y: Array, n_classes: int, product_type: Any = np.float64, weights: Array | None = None
) -> Moments:
    """The centred rows are multiplied in ``product_type``; all else is float64."""
    y, weights, width = y.astype(np.intp), np.ones(len(y)) if weights is None else np.array(weights), X.shape[1]
    masses, means = zeros_apart(n_classes), zeros_apart((n_classes, width))
    sums = _Running(_origin_for(X, weights), masses, means, zeros_apart(width), zeros_apart(width))
    height = min(max(_TILE_ROWS, width // _COLUMNS_A_TILE_ROW), max(1, len(X)))
    tile, scatter = zero_tile(height, width, product_type), zero_scatter(width)
    fourth, in_range = _add_rows(X, y, weights, sums, tile, scatter)
    if not in_range:
        return moments_of(X, y, n_classes, np.float64, weights)
    with np.errstate(over="ignore", invalid="ignore"):
        return _finished(sums, np.bincount(y, minlength=n_classes), scatter, fourth)


def _finished(sums: _Running, counts: Array, scatter: Array, fourth: float) -> Moments:
    """Takes away what `Moments.about` adds to the higher moments for the origin."""
    lower = Moments(counts, sums.masses, sums.means, scatter, zeros := np.zeros(len(scatter)), 0.0)
    added_third, added_fourth = lower.about(zeros)
    third, means = sums.third - added_third, np.where(sums.masses[:, None] > 0, sums.origin + sums.means, 0)
    return lower._replace(means=means, third=third, fourth=float(fourth - added_fourth - 4 * lower.mean @ third))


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
