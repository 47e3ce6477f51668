"""ADMM's step sizes T, one for each feature.

Frequent and large features get small steps: ``T_j = (1 + n * cost * variance_j) ^ -whitening``. Dense rows also get
smaller steps along their top principal directions. All of it is for centred rows, which a free intercept allows.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import linalg

from rpdask.native.jit import TINY, Array, Matrix, compiled_sums, row_by_row
from rpdask.native.products import operand
from rpdask.native.random import normals
from rpdask.native.vectors import empty_aligned, half_lanes_of, lanes_for, load_half, prefetch, store, zeros_apart
from rpdask.runtime.resources import map_here
from rpdask.solvers.linear.penalties import Penalty, proximal_step
from rpdask.solvers.linear.problem import Problem
from rpdask.solvers.linear.profile import FeatureProfile
from rpdask.solvers.linear.sweep import ALONG_CENTRE, COORDINATES, SQUARED_NORM, DenseWeights, SparseWeights, line_width

# 0 gives all one step, and 1 whitens. These took the fewest rounds on images and embeddings, and on text and clicks.
_DENSE_WHITENING = 0.5
_WHITENING_OF_DIRECTIONS = 0.3
_SPARSE_WHITENING = 0.625
_MOST_OF_A_FEATURE = 0.05  # what it may add to a row's norm, times the cost. More would cut every step short.

MOST_DIRECTIONS = 32  # of dense rows. Each is a number in each row's state, and more saved no rounds.
_SPARE_DIRECTIONS = 8  # in the randomised search for them
_POWER_STEPS = 2
_WORTH_A_DIRECTION = 0.6  # its step, beside the others'
_FLATTEST = 1e-6  # of the top variance: single precision could not subtract more

# With a smaller step for the intercept, the classes are slow to balance; with a larger one, shards are slow to agree.
_DENSE_INTERCEPT = 40
_SPARSE_INTERCEPT = 1.5
_MOST_OF_THE_INTERCEPT = 0.2  # of a row's norm
_LEAST_NORM = 0.03  # times the cost: rows near zero still need an intercept

_SAFE_RANGE = 1e12  # of costs and squares, for single precision
_MOST_CANCELLED = 10  # the centre's norm over a row's, likewise. A date among a million rows diverged at 800.
_TILE_ENTRIES = 2**17  # centred at a time, within the second-level cache
_TILE_ROWS = 512  # of W, which stay in the cache while each column has its turn
_WEIGHTS_OF_A_RUN = 2**21  # some milliseconds, which are worth a thread
_AHEAD = 64  # entries, whose loads from memory overlap


@dataclass
class _Steps:
    centre: Array
    intercept_step: float
    """In the global step."""
    typical_norm: float
    """A row's ``x' T x``."""
    n_shards: int
    needs_double: bool


@dataclass
class DensePreconditioner(_Steps):
    """``T = roots (1 - directions directions') roots``."""

    roots: Array
    directions: Array

    @property
    def local_intercept_step(self) -> float:
        return self.n_shards * self.intercept_step

    def row_norms(self, X: Array, dtype: Any) -> Array:
        """Return each row's ``x' T x``, and its coordinates along the directions."""
        norms = np.zeros((len(X), COORDINATES + self.directions.shape[1]), dtype)
        height = max(1, _TILE_ENTRIES // X.shape[1])
        tile = np.empty((height, X.shape[1]), dtype)
        centre = self.centre.astype(X.dtype)
        roots = self.roots.astype(dtype)
        directions = self.directions.astype(dtype)
        for start in range(0, len(X), height):
            of_tile = norms[start : start + height]
            _centre_and_scale(X[start : start + height], centre, roots, tile, of_tile)
            of_tile[:, COORDINATES:] = tile[: len(of_tile)] @ directions
        within = np.einsum("ij,ij->i", norms[:, COORDINATES:], norms[:, COORDINATES:])
        norms[:, SQUARED_NORM] = np.maximum(norms[:, SQUARED_NORM] - within, 0) + self.local_intercept_step
        return norms

    def local_weights(self, W: Array, row_type: Any) -> DenseWeights:
        """Return a shard's copy, in the type of W."""
        width = len(W) + self.directions.shape[1]
        roots = self.roots.astype(W.dtype)
        lines = zeros_apart((W.shape[1], width + -width % lanes_for(W.dtype)), W.dtype)
        lines[:, : len(W)] = W.T / roots
        return DenseWeights(lines, self.centre.astype(row_type), roots, *zeros_apart((2, lines.shape[1]), W.dtype))

    def local_intercepts(self, W: Array, intercepts: Array) -> Array:
        """Return what a shard adds to its products."""
        return intercepts

    def local_change(self, weights: DenseWeights, W: Array) -> Array:
        """Return what a shard added to W, in the form that `global_step` takes."""
        return (weights.lines[:, : len(W)] - W.T / weights.roots).T

    def global_step(
        self, penalty: Penalty, U: Array, W: Array, V: Array, change: Array, sums: Array, scales: Array, relax: Array
    ) -> tuple[Array, Array]:
        """Update U, W and V of `admm` in place, from the shards' ``change`` in the weights and in the ``sums`` of beta.

        Return each column's primal and dual residual.
        """
        roots = self.roots[:, None]
        if not penalty.is_quadratic:  # then there are no directions, and the rows were centred
            steps = self.roots**2, np.full(len(W), self.n_shards), np.zeros(len(W))
            return _separable_step(penalty, U, W, V, change * roots, sums, scales, relax, *steps)
        U += change / (roots * scales)
        diagonal_steps = roots**2 / self.n_shards
        B = self.directions * (roots / self.n_shards**0.5)
        residual = U - W
        remainder = np.empty_like(W)  # (1 + t)^-1 times the residual, by Woodbury's identity
        for scale in np.unique(scales):
            columns = scales == scale
            diagonal = 1 + scale * diagonal_steps
            scaled = B / diagonal
            inner = np.eye(B.shape[1]) / scale - B.T @ scaled
            low_rank = scaled @ np.linalg.solve(inner, scaled.T @ residual[:, columns])
            remainder[:, columns] = residual[:, columns] / diagonal + low_rank
        step = scales * (diagonal_steps * remainder - B @ (B.T @ remainder))
        V[:] = W + 2 * step
        W += relax * step
        return np.einsum("jk,jk->k", residual, residual) / 2, np.einsum("jk,jk->k", step, remainder)


@dataclass
class SparsePreconditioner(_Steps):
    """Its methods are those of the dense one. Rows stay sparse: what centring adds is kept in two numbers a column."""

    steps: Array
    n_sharing: Array
    """For each feature, the shards that are expected to hold it."""
    centre_norm: float

    @property
    def local_intercept_step(self) -> float:
        return self.n_shards * self.intercept_step + self.centre_norm

    @cached_property
    def _steps_and_centre(self) -> Array:
        """So that one load from memory brings both."""
        return np.column_stack([self.steps, self.centre])

    def row_norms(self, X: Matrix, dtype: Any) -> Array:
        norms = np.empty((X.shape[0], COORDINATES), dtype)
        of_intercept = self.n_shards * self.intercept_step
        _sparse_norms(operand(X), self._steps_and_centre, self.centre_norm, of_intercept, norms)
        return norms

    def local_weights(self, W: Array, row_type: Any) -> SparseWeights:
        lines = empty_aligned((len(W), line_width(W.shape[1], W.dtype)), W.dtype)
        _interleave(np.ascontiguousarray(W), self.steps, lines)
        return SparseWeights(lines, zeros_apart(lines.shape[1], W.dtype))

    def local_intercepts(self, W: Array, intercepts: Array) -> Array:
        return intercepts - centre_times(self.centre, W)

    def local_change(self, weights: SparseWeights, W: Array) -> Array:
        change = weights.lines.reshape(-1)[: W.size].reshape(W.shape)  # new memory would cost as much as the work
        _subtract(weights.lines, W, change)
        return change

    def global_step(
        self, penalty: Penalty, U: Array, W: Array, V: Array, change: Array, sums: Array, scales: Array, relax: Array
    ) -> tuple[Array, Array]:
        def step(j: slice) -> tuple[Array, Array]:
            of_features = self.steps[j], self.n_sharing[j], self.centre[j]
            return _separable_step(penalty, U[j], W[j], V[j], change[j], sums, scales, relax, *of_features)

        primal_residuals, dual_residuals = _sum_over_features(step, W)
        return primal_residuals, dual_residuals


Preconditioner = DensePreconditioner | SparsePreconditioner


@compiled_sums
def _separable_step(
    penalty: Any,
    U: Array,
    W: Array,
    V: Array,
    change: Array,
    multiplier_sums: Array,
    scales: Array,
    relaxations: Array,
    steps: Array,
    n_sharing: Array,
    centre: Array,
) -> tuple[Array, Array]:
    """Take ADMM's global step with a step size t for each feature:  w <- prox(t * penalty)(w + t * X'beta)."""
    primal_residuals = np.zeros(len(scales))
    dual_residuals = np.zeros(len(scales))
    for first in range(0, len(W), _TILE_ROWS):
        for c in range(len(scales)):
            scale, multiplier_sum, relaxation = scales[c], multiplier_sums[c], relaxations[c]
            primal = dual = 0.0
            for j in range(np.uint64(first), np.uint64(min(first + _TILE_ROWS, len(W)))):
                weight = W[j, c]
                local_size = scale * steps[j]
                inverse_size = 1 / local_size
                dual_weight = U[j, c] + change[j, c] * inverse_size - centre[j] * multiplier_sum
                step, gap = proximal_step(penalty, weight, dual_weight, local_size / n_sharing[j])
                U[j, c] = dual_weight
                V[j, c] = weight + 2 * step
                W[j, c] = weight + relaxation * step
                primal += gap
                dual += step * step * n_sharing[j] * inverse_size
            primal_residuals[c] += primal
            dual_residuals[c] += dual
    return primal_residuals, dual_residuals


def _sum_over_features(function: Callable[[slice], Any], W: Array) -> Array:
    """Add up the results for runs of features, on the driver's threads."""
    height = max(1, _WEIGHTS_OF_A_RUN // W.shape[1])
    runs = [slice(first, first + height) for first in range(0, len(W), height)]
    return np.sum(map_here(function, runs, len(runs)), axis=0)


def centre_times(centre: Array, W: Array) -> Array:
    """Return ``centre @ W``, summed in float64 without such a copy of either."""
    return _sum_over_features(lambda j: _centre_times(centre[j], W[j]), W)


@compiled_sums
def _centre_times(centre: Array, W: Array) -> Array:
    totals = np.zeros(W.shape[1])
    for first in range(0, len(W), _TILE_ROWS):
        for c in range(W.shape[1]):
            total = 0.0
            for j in range(np.uint64(first), np.uint64(min(first + _TILE_ROWS, len(W)))):
                total += np.float64(centre[j]) * W[j, c]
            totals[c] += total
    return totals


@row_by_row
def _centre_and_scale(X: Array, centre: Array, roots: Array, out: Array, norms: Array) -> None:
    for i in range(len(X)):
        values = X[i]
        scaled = out[i]
        total = out.dtype.type(0)
        for j in range(len(values)):
            scaled[j] = (values[j] - centre[j]) * roots[j]
            total += scaled[j] * scaled[j]
        norms[i, SQUARED_NORM] = total


@row_by_row
def _sparse_norms(X: Any, steps_and_centre: Array, centre_norm: float, of_intercept: float, norms: Array) -> None:
    values, features, starts = X
    for i in range(len(norms)):
        norm = along_centre = 0.0
        for entry in range(starts[i], starts[i + 1]):
            prefetch(steps_and_centre, 2 * features[min(np.int64(entry) + _AHEAD, len(features) - 1)])
            scaled = np.float64(values[entry]) * steps_and_centre[features[entry], 0]
            norm += scaled * values[entry]
            along_centre += scaled * steps_and_centre[features[entry], 1]
        norms[i, SQUARED_NORM] = max(norm - 2 * along_centre + centre_norm, 0.0) + of_intercept
        norms[i, ALONG_CENTRE] = along_centre


@row_by_row
def _interleave(W: Array, steps: Array, lines: Array) -> None:
    """Vectors reach past the end of a line, so its padding gets the next one's weights. They only have to be finite."""
    n_columns = W.shape[1]
    width = lines.shape[1]
    lanes = half_lanes_of(lines)
    for j in range(len(W)):
        if j + 2 * lanes < len(W):
            for first in range(0, width, lanes):
                store(lines, j * width + first, load_half(W, j * n_columns + first))
        else:
            for c in range(width):
                lines[j, c] = W[j, c] if c < n_columns else 0
        lines[j, width - 1] = steps[j]


@row_by_row
def _subtract(lines: Array, W: Array, out: Array) -> None:
    for j in range(len(W)):
        for c in range(W.shape[1]):
            out[j, c] = lines[j, c] - W[j, c]


def choose_preconditioner(profile: FeatureProfile, problem: Problem, cost: float, n_shards: int) -> Preconditioner:
    """``cost`` is a typical row's, times the loss's curvature."""
    if profile.is_sparse:
        return _for_sparse_rows(profile.sums, problem.n_rows, cost, n_shards)
    return _for_dense_rows(profile.sample, problem, cost, n_shards)


def _for_sparse_rows(feature_sums: Array, n_rows: int, cost: float, n_shards: int) -> SparsePreconditioner:
    counts, sums, squares = feature_sums.T
    centre = sums / n_rows
    variances = np.maximum(squares / n_rows - centre * centre, 0)
    by_count = np.maximum(1, n_shards * (1 - (1 - 1 / n_shards) ** np.arange(8 * n_shards)))  # it levels off by then
    n_sharing = by_count.astype(np.float32)[np.minimum(counts, len(by_count) - 1).astype(np.intp)]
    global_steps = _feature_steps(variances, n_rows, cost, _SPARSE_WHITENING)
    norm = float(global_steps @ variances)
    needs_double = _out_of_range(variances, cost) or (global_steps * centre) @ centre > _MOST_CANCELLED * norm
    dtype = np.float64 if needs_double else np.float32
    steps = (n_sharing * global_steps).astype(dtype)
    centre = centre.astype(dtype)
    intercept_step = _intercept_step(norm, n_rows, cost, _SPARSE_INTERCEPT)
    return SparsePreconditioner(
        centre=centre,
        intercept_step=intercept_step,
        typical_norm=float(steps @ variances) + n_shards * intercept_step,
        n_shards=n_shards,
        needs_double=needs_double,
        steps=steps,
        n_sharing=n_sharing,
        centre_norm=float(np.multiply(steps, centre, dtype=float) @ centre),
    )


def _for_dense_rows(sample: Array, problem: Problem, cost: float, n_shards: int) -> DensePreconditioner:
    n_rows = problem.n_rows
    centre = sample.mean(axis=0, dtype=float).astype(sample.dtype)
    sample = (sample - centre).astype(float, copy=False)
    variances = np.einsum("ij,ij->j", sample, sample) / len(sample)
    steps = _feature_steps(variances, n_rows, cost, _DENSE_WHITENING)
    roots = np.sqrt(steps)

    spreads, directions = _top_directions((sample * (roots * (cost / len(sample)) ** 0.5)).astype(np.float32))
    ridges = steps @ directions**2 / n_rows
    floor = max(spreads[-1], _FLATTEST * spreads[0])
    shares = ((floor + ridges) / (spreads + ridges)) ** _WHITENING_OF_DIRECTIONS
    shares = np.maximum(np.minimum(shares, _MOST_OF_A_FEATURE / (spreads + TINY)), _FLATTEST**0.5)
    chosen = (shares < _WORTH_A_DIRECTION) & problem.penalty.is_quadratic

    norm = max(0.0, float(steps @ variances - (1 - shares[chosen]) @ spreads[chosen] / cost))
    intercept_step = _intercept_step(norm, n_rows, cost, _DENSE_INTERCEPT)
    return DensePreconditioner(
        centre=centre,
        intercept_step=intercept_step,
        typical_norm=n_shards * (norm + intercept_step),
        n_shards=n_shards,
        needs_double=_out_of_range(variances, cost),
        roots=roots * n_shards**0.5,
        directions=directions[:, chosen] * np.sqrt(1 - shares[chosen]),
    )


def _feature_steps(variances: Array, n_rows: int, cost: float, whitening: float) -> Array:
    loads = cost * variances
    return np.minimum((1 + n_rows * loads) ** -whitening, _MOST_OF_A_FEATURE / np.maximum(loads, TINY))


def _intercept_step(norm: float, n_rows: int, cost: float, factor: float) -> float:
    return min(factor / n_rows**0.5, _MOST_OF_THE_INTERCEPT) * max(norm, _LEAST_NORM / cost)


def _out_of_range(variances: Array, cost: float) -> bool:
    return not (1 / _SAFE_RANGE < cost < _SAFE_RANGE and variances.max() < _SAFE_RANGE**2)


def _top_directions(sample: Array) -> tuple[Array, Array]:
    """Return the largest squared singular values, and their right vectors as columns."""
    count = min(MOST_DIRECTIONS, *sample.shape)
    basis = normals(np.uint64(0), np.arange(sample.shape[1]), min(count + _SPARE_DIRECTIONS, sample.shape[1]))
    for _ in range(_POWER_STEPS):
        basis = linalg.qr((sample.T @ (sample @ basis.astype(np.float32))).astype(float), mode="economic")[0]
    within = (sample @ basis.astype(np.float32)).astype(float)
    spreads, rotation = np.linalg.eigh(within.T @ within)
    return np.maximum(spreads[::-1][:count], 0), basis @ rotation[:, ::-1][:, :count]
