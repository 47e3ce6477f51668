"""The global step of `admm`, where each feature has a step size of its own."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from rpdask.native.jit import Array, compiled_sums, inlined
from rpdask.runtime.resources import map_here
from rpdask.solvers.linear.penalties import Penalty, proximal_step

TILE_ROWS = 512  # of W, which stay in the cache while each column has its turn
_WEIGHTS_OF_A_RUN = 2**21  # some milliseconds, which are worth a thread


class ColumnSteps(NamedTuple):
    """A `GlobalStep` after its sweep."""

    penalty: Penalty
    scales: Array
    relaxations: Array
    multiplier_sums: Array
    moving_shares: Array
    """Of the rows: those whose multipliers changed."""


class GlobalStep(NamedTuple):
    """What the driver tells the ranges. The arrays have a value for each column."""

    penalty: Penalty
    scales: Array
    relaxations: Array
    multiplier_sums: Array
    dtype: Any
    """Of V."""
    least_residuals: Array | None
    """If the weights are to be rounded for sending: the dual residual that is too small to matter."""
    rows_if_shrinking: int
    """The number of rows, or zero if all multipliers always change."""

    def after(self, class_sums: Array, n_violators: Array) -> ColumnSteps:
        """Return it with what the sweep added to the sums, and the violators that it met in each problem."""
        shares = np.minimum(n_violators / self.rows_if_shrinking, 1) if self.rows_if_shrinking else np.ones(1)
        return ColumnSteps(
            penalty=self.penalty,
            scales=self.scales,
            relaxations=self.relaxations,
            multiplier_sums=self.multiplier_sums + class_sums.sum(axis=0),
            moving_shares=shares.repeat(len(self.scales) // len(shares)),
        )


@inlined
def sharing_rate(moving_share: float, n_shards: int) -> float:
    return -np.log1p(-moving_share / max(n_shards, 2))


@inlined
def count_sharing(count: Any, rate: float, n_shards: int) -> Any:
    """Return how many shards are expected to change a feature, given that one does.

    Each of its other entries misses a given shard's moving rows with a chance of ``exp(-rate)``.
    """
    x = np.maximum(count - 1.0, 0.0) * rate
    return n_shards - (n_shards - 1) / (1 + x * (1 + x * (1 / 2 + x / 6)))  # unlike `exp`, its series vectorises


@compiled_sums
def separable_step(
    steps: ColumnSteps,
    U: Array,
    W: Array,
    V: Array,
    changes: Array,
    steps_and_centre: Array,
    counts: Array,
    n_shards: int,
) -> tuple[Array, Array]:
    """Take ADMM's global step with a step size t for each feature:  w <- prox(t * penalty)(w + t * X'beta)."""
    penalty, scales, relaxations, multiplier_sums, moving_shares = steps
    primal_residuals = np.zeros(len(scales))
    dual_residuals = np.zeros(len(scales))
    for first in range(0, len(W), TILE_ROWS):
        for c in range(len(scales)):
            scale, multiplier_sum, relaxation = scales[c], multiplier_sums[c], relaxations[c]
            rate = sharing_rate(moving_shares[c], n_shards)
            primal = dual = 0.0
            for j in range(np.uint64(first), np.uint64(min(first + TILE_ROWS, len(W)))):
                weight = W[j, c]
                size = scale * steps_and_centre[j, 0] / count_sharing(counts[j], rate, n_shards)
                U[j, c] += changes[j, c]
                step, gap = proximal_step(penalty, weight, U[j, c] - steps_and_centre[j, 1] * multiplier_sum, size)
                V[j, c] = weight + 2 * step
                W[j, c] = weight + relaxation * step
                primal += gap
                dual += step * step / size
            primal_residuals[c] += primal
            dual_residuals[c] += dual
    return primal_residuals, dual_residuals


def sum_over_features(function: Callable[[slice], Any], W: Array) -> Array:
    """Add up the results for runs of features, on the driver's threads."""
    height = max(1, _WEIGHTS_OF_A_RUN // W.shape[1])
    runs = [slice(first, first + height) for first in range(0, len(W), height)]
    return np.sum(map_here(function, runs, len(runs)), axis=0)


def centre_times(centre: Array, W: Array) -> Array:
    """Return ``centre @ W``, summed in float64 without such a copy of either."""
    return sum_over_features(lambda j: _centre_times(centre[j], W[j]), W)


@compiled_sums
def _centre_times(centre: Array, W: Array) -> Array:
    totals = np.zeros(W.shape[1])
    for first in range(0, len(W), TILE_ROWS):
        for c in range(W.shape[1]):
            total = 0.0
            for j in range(np.uint64(first), np.uint64(min(first + TILE_ROWS, len(W)))):
                total += np.float64(centre[j]) * W[j, c]
            totals[c] += total
    return totals
