"""The uncompressed discriminant, by conjugate gradients with a diagonal preconditioner (Hestenes and Stiefel, 1952).

It solves ``A w_c = m_c`` for all classes at once, starting from the compressed solution. A pass multiplies by the
covariance, which is never formed. The same passes solve for a few random sums z of centred rows, since ``z' A^-1 z``
estimates the rows' mean squared Mahalanobis distance (Hutchinson's trace estimator), which calibration needs.
"""

from collections.abc import Callable

import numpy as np

from rpdask.engine.checkpoint import remembered
from rpdask.engine.partitions import Block
from rpdask.engine.reduce import Reduction, add_each
from rpdask.engine.rows import Rows
from rpdask.native.jit import Array
from rpdask.native.products import group_sums, times, transposed_times
from rpdask.native.random import signs, stream
from rpdask.runtime import progress
from rpdask.solvers.fisher.discriminant import Discriminant, shrinkage_terms
from rpdask.solvers.fisher.statistics import CalibrationSample
from rpdask.stats.columns import ColumnMoments

N_PROBES = 4  # each adds a column to every pass; together they estimate a mean over thousands of rows
_MIN_RESIDUAL = 1e-10  # relative; below it, rounding would steer the steps
_ZERO_VARIANCE = 1e-20  # of the largest: a column that only rounding moves


def refine(
    data: Rows, columns: ColumnMoments, start: Array, shrinkage: float, n_passes: int, sample: CalibrationSample
) -> tuple[Discriminant, float, Array]:
    """Improve the weights ``start`` in at most ``n_passes``.

    Also return the relative residual, and each sampled row's estimated squared distance from its class mean.
    """
    n, n_classes = columns.masses.sum(), len(columns.masses)
    mean = columns.masses @ columns.means / n
    means = columns.means - mean
    within = columns.squares.sum() / n
    total = within + columns.masses @ np.square(means).sum(axis=1) / n
    on_covariance, on_identity = shrinkage_terms(within, total, data.n_features, shrinkage)
    diagonal = on_covariance * columns.squares / n + on_identity
    diagonal[diagonal <= _ZERO_VARIANCE * diagonal.max()] = 0
    preconditioner = _ratio(np.ones_like(diagonal), diagonal)[:, None]

    def product(vectors: Array) -> Array:
        by_covariance = remembered(lambda: covariance_times(data, columns.means, vectors))
        return on_covariance * by_covariance + on_identity * vectors

    probes, n_terms = _probes(sample, columns.means, data.labelled.counts)
    targets = np.hstack([means.T, probes])
    start = np.hstack([start, preconditioner * probes])
    solutions, residuals = _conjugate_gradients(product, targets, start, preconditioner, n_passes)
    weights = solutions[:, :n_classes]
    mean_distance = _dots(targets, solutions)[n_classes:].sum() / n_terms
    mahalanobis = _row_distances(mean_distance, on_covariance * sample.weights / n)
    mahalanobis *= 1 - sample.weights / columns.masses[sample.y]
    return Discriminant(weights, mean @ weights, means), float(residuals[:n_classes].max()), mahalanobis


def _conjugate_gradients(
    product: Callable[[Array], Array], targets: Array, start: Array, preconditioner: Array, n_products: int
) -> tuple[Array, Array]:
    """Solve ``A x = b`` for each column b of ``targets``. Also return each one's relative residual.

    The start is the first direction, and later ones are kept conjugate to it. So its multiple stays the best one.
    """
    A_start = product(start)
    start_energy = _dots(start, A_start)
    multiple = _ratio(_dots(start, targets), start_energy)
    x = multiple * start
    residual = targets - multiple * A_start
    direction, rz = np.zeros_like(start), np.zeros_like(start_energy)
    first_rz = _dots(targets, preconditioner * targets)
    for iteration in range(1, n_products):
        progress.note(f"round {iteration} of {n_products} on the uncompressed rows")
        z = preconditioner * residual
        last_rz, rz = rz, _dots(residual, z)
        unsolved = rz > _MIN_RESIDUAL**2 * first_rz
        if not unsolved.any():
            break
        direction = z + _ratio(rz, last_rz) * direction
        direction -= _ratio(_dots(A_start, direction), start_energy) * start
        A_direction = product(direction)
        step = unsolved * _ratio(_dots(residual, direction), _dots(direction, A_direction))
        x = x + step * direction
        residual = residual - step * A_direction
    return x, _ratio(_dots(residual, preconditioner * residual), first_rz) ** 0.5


def covariance_times(data: Rows, class_means: Array, vectors: Array) -> Array:
    """Multiply each column of ``vectors`` by the pooled within-class covariance, in one pass."""
    product = Reduction("covariance-product", _scatter_times, add_each, 8 * vectors.shape[1], vectors.nbytes)
    products, sums = product.over(data, vectors, class_means @ vectors)
    # The sums are zero but for rounding, which this cancels.
    return (products - class_means.T @ sums) / data.labelled.masses.sum()


def _scatter_times(block: Block, vectors: Array, at_class_means: Array) -> tuple[Array, Array]:
    centred = (times(block.X, vectors) - at_class_means[block.y]) * block.row_weights[:, None]
    return transposed_times(block.X, centred), group_sums(centred, np.ones(len(centred)), block.y, len(at_class_means))


def _probes(sample: CalibrationSample, means: Array, counts: Array) -> tuple[Array, float]:
    """Return sums of the centred rows with random signs, and their number of terms, less what centring takes."""
    y = sample.y
    flips = signs(stream(0, "probes"), np.arange(len(y) * N_PROBES)).reshape(-1, N_PROBES).astype(float)
    flip_sums = group_sums(flips, np.ones(len(flips)), y, len(counts))
    probes = transposed_times(sample.X, flips) - means.T @ flip_sums
    n_terms = max(1.0, flips.size - (np.square(flip_sums).sum(axis=1) / counts).sum())
    return probes[:, : N_PROBES if len(y) else 0], n_terms


def _row_distances(mean_distance: float, shares: Array) -> Array:
    """Return squared distances that would be equal once left out, for rows with these ``shares`` in A."""
    if not len(shares) or mean_distance <= 0:
        return np.zeros(len(shares))
    distances = 1 / (max(1 / mean_distance - shares.mean(), 0) + shares)
    return distances * (mean_distance / distances.mean())


def _dots(a: Array, b: Array) -> Array:
    return np.einsum("ij,ij->j", a, b)


def _ratio(numerator: Array, denominator: Array) -> Array:
    return np.divide(numerator, denominator, out=np.zeros_like(numerator), where=denominator > 0)
