"""The uncompressed discriminant by conjugate gradients. A pass multiplies by the covariance, which is never formed."""

import numpy as np

from rpdask.algorithms.fisher.discriminant import Discriminant, blend
from rpdask.engine.blocks import Block
from rpdask.engine.checkpoints import remembered
from rpdask.engine.passes import Reduction, add_each
from rpdask.engine.rows import Rows
from rpdask.native.jit import Array, Matrix
from rpdask.native.random import signs, stream
from rpdask.native.rows import group_sums, times, transposed_times
from rpdask.runtime import progress
from rpdask.summaries.columns import ColumnMoments

N_PROBES = 4  # each adds a column to every pass; together they estimate a mean over thousands of rows
_SOLVED = 1e-10  # a relative residual below which rounding would steer the steps
_NO_VARIANCE = 1e-20  # of the largest: a column that only rounding moves


def _scatter_times(block: Block, vectors: Array, at_class_means: Array) -> tuple[Array, Array]:
    spread = times(block.X, vectors) - at_class_means[block.y]
    return transposed_times(block.X, spread), group_sums(spread, np.ones(len(spread)), block.y, len(at_class_means))


def covariance_times(data: Rows, class_means: Array, vectors: Array) -> Array:
    """The pooled within-class covariance times each column of ``vectors``."""
    product = Reduction("covariance-product", _scatter_times, add_each, 8 * vectors.shape[1], vectors.nbytes)
    products, sums = product.over(data, vectors, class_means @ vectors)
    return (products - class_means.T @ sums) / data.n_rows  # the sums are zero but for rounding, which this cancels


def _dots(a: Array, b: Array) -> Array:
    return np.einsum("ij,ij->j", a, b)


def _ratio(above: Array, below: Array) -> Array:
    return np.divide(above, below, out=np.zeros_like(above), where=below > 0)


def refine(
    data: Rows, columns: ColumnMoments, start: Array, shrinkage: float, n_passes: int, sample: Matrix, sample_y: Array
) -> tuple[Discriminant, float, Array]:
    """Solve ``A w = m`` for every class in at most ``n_passes``, from the weights ``start``.

    Also returns the relative residual, and an estimate of ``u' A^-1 u`` for the sample's rows, centred by class.
    """
    n, mean = data.n_rows, columns.counts @ columns.means / data.n_rows
    means, within = columns.means - mean, columns.squares.sum() / n
    total = within + columns.counts @ np.square(means).sum(axis=1) / n
    on_covariance, on_identity = blend(within, total, data.n_features, shrinkage)
    diagonal = on_covariance * columns.squares / n + on_identity
    preconditioner = _ratio(np.ones_like(diagonal), np.where(diagonal > _NO_VARIANCE * diagonal.max(), diagonal, 0))[
        :, None
    ]

    def product(vectors: Array) -> Array:
        return (
            on_covariance * remembered(lambda: covariance_times(data, columns.means, vectors)) + on_identity * vectors
        )

    # Hutchinson's estimate: sums of the sample's rows with random signs are solved for beside the class means.
    flips = signs(stream(0, "probes"), np.arange(len(sample_y) * N_PROBES)).reshape(-1, N_PROBES).astype(float)
    flip_sums = group_sums(flips, np.ones(len(flips)), sample_y, len(means))
    probes = transposed_times(sample, flips) - columns.means.T @ flip_sums
    targets = np.hstack([means.T, probes[:, : N_PROBES if len(sample_y) else 0]])
    start = np.hstack([start, preconditioner * targets[:, len(means) :]])

    # Later directions are kept conjugate to the start, so its weight stays the best one as the solution improves.
    pushed_start = product(start)
    energy = _dots(start, pushed_start)
    weight = _ratio(_dots(start, targets), energy)
    solution, residual = weight * start, targets - weight * pushed_start
    direction, size = np.zeros_like(start), np.zeros_like(energy)
    full_size = _dots(targets, preconditioner * targets)
    for number in range(1, n_passes):
        progress.note(f"round {number} of {n_passes} on the uncompressed rows")
        smoothed = preconditioner * residual
        last_size, size = size, _dots(residual, smoothed)
        if not (unsolved := size > _SOLVED**2 * full_size).any():
            break
        direction = smoothed + _ratio(size, last_size) * direction
        direction -= _ratio(_dots(pushed_start, direction), energy) * start
        pushed = product(direction)
        step = unsolved * _ratio(_dots(residual, direction), _dots(direction, pushed))
        solution, residual = solution + step * direction, residual - step * pushed
    weights = solution[:, : len(means)]
    errors = _ratio(_dots(residual, preconditioner * residual), full_size)
    # Centring takes a known share from each row and from each probe. Allowing for both matters when rows are few.
    centred_flips = max(1.0, flips.size - (np.square(flip_sums).sum(axis=1) / columns.counts).sum())
    lengths = _dots(targets, solution)[len(means) :].sum() / centred_flips * (1 - 1 / columns.counts[sample_y])
    return Discriminant(weights, mean @ weights, means), float(errors[: len(means)].max() ** 0.5), lengths
