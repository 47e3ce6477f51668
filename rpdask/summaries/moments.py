"""Class means and pooled scatter, centred in each block and merged pairwise (Chan, Golub and LeVeque)."""

from typing import Any, NamedTuple

import numpy as np

from rpdask.native.jit import TINY, Array, compiled_sums
from rpdask.native.rows import group_means, weighted_sum

_SMALLEST_FLOAT32_SUM = 1e-25  # its terms are then near the subnormal numbers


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


@compiled_sums
def _centre(X: Array, y: Array, roots: Array, means: Array, mean: Array, centred: Array, lengths: Array) -> None:
    for i in range(len(X)):
        own, root, length = means[y[i]], roots[i], 0.0
        for j in range(X.shape[1]):
            centred[i, j] = root * (X[i, j] - own[j])
            length += (X[i, j] - mean[j]) ** 2
        lengths[i] = length


def moments_of(
    X: Array, y: Array, n_classes: int, product_type: Any = np.float64, weights: Array | None = None
) -> Moments:
    """The centred rows are multiplied in ``product_type``; all else is float64."""
    y, weights = y.astype(np.intp), np.ones(len(y)) if weights is None else np.array(weights)
    masses, roots = np.bincount(y, weights, n_classes), np.sqrt(weights)
    means = group_means(X, y, weights, masses)
    mean = masses @ means / masses.sum()
    centred, lengths = np.empty(X.shape, product_type), np.empty(len(X))
    _centre(X, y, roots, means, mean, centred, lengths)
    third = weighted_sum(centred, roots * lengths) + np.bincount(y, weights * lengths, n_classes) @ (means - mean)
    with np.errstate(over="ignore", invalid="ignore"):
        scatter = centred.T @ centred
    if product_type == np.float32 and _out_of_range(scatter.diagonal(), centred):
        return moments_of(X, y, n_classes, np.float64, weights)
    scatter, fourth = scatter.astype(np.float64, copy=False), float((weights * lengths) @ lengths)
    return Moments(np.bincount(y, minlength=n_classes), masses, means, scatter, third, fourth)


def _out_of_range(squares: Array, centred: Array) -> bool:
    """Whether the squares of some column are too large or too small for float32."""
    return not np.isfinite(squares).all() or bool(centred[:, squares < _SMALLEST_FLOAT32_SUM].any())


def merge_moments(a: Moments, b: Moments) -> Moments:
    masses, gaps = a.masses + b.masses, b.means - a.means
    share = b.masses / np.maximum(masses, TINY)
    means = a.means + share[:, None] * gaps
    between = (np.sqrt(a.masses * share)[:, None] * gaps)[(a.counts > 0) & (b.counts > 0)]
    scatter = between.T.copy() @ between
    scatter += a.scatter
    scatter += b.scatter
    mean = masses @ means / masses.sum()
    (third_a, fourth_a), (third_b, fourth_b) = a.about(mean), b.about(mean)
    return Moments(a.counts + b.counts, masses, means, scatter, third_a + third_b, fourth_a + fourth_b)
