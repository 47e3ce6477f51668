"""ADMM's step sizes T, one for each feature.

Frequent and large features get small steps: ``T_j = (1 + n * cost * variance_j) ^ -whitening``. Dense rows also get
smaller steps along their top principal directions. All of it is for centred rows, which a free intercept allows.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg

from rpdask.engine.transfers import Parcel
from rpdask.native.jit import TINY, Array, Matrix, row_by_row
from rpdask.native.products import operand
from rpdask.native.random import normals
from rpdask.native.vectors import empty_aligned, half_lanes_of, lanes_for, load_half, prefetch, store, zeros_apart
from rpdask.runtime.resources import map_here
from rpdask.solvers.linear.feature_statistics import FeatureStatistics
from rpdask.solvers.linear.global_step import (
    ColumnSteps,
    count_sharing,
    separable_step,
    sharing_rate,
    sum_over_features,
)
from rpdask.solvers.linear.problem import Problem
from rpdask.solvers.linear.rounding import round_changes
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
_INTERCEPT_FALL = 0.75  # the power of the shards, from two on, by which the latter falls
_MOST_OF_THE_INTERCEPT = 0.2  # of a row's norm
_LEAST_NORM = 0.03  # times the cost: rows near zero still need an intercept

_SAFE_RANGE = 1e12  # of costs and squares, for single precision
_MOST_CANCELLED = 10  # the centre's norm over a row's, likewise. A date among a million rows diverged at 800.
_TILE_ENTRIES = 2**17  # centred at a time, within the second-level cache
_COMMON = 1e30  # entries of a feature, so that all shards have some
_FEATURES_AT_ONCE = 2**15  # whose step sizes are worked out within the cache
_AHEAD = 64  # entries, whose loads from memory overlap


@dataclass(frozen=True)
class StepSizes:
    """What the driver knows of them."""

    n_shards: int
    intercept_step: float = 0.0
    """In the global step."""
    typical_norm: float = 0.0
    """A row's ``x' T x``."""
    needs_double: bool = False
    centre_norm: float = 0.0
    """The same of the centre, if the rows are sparse."""

    @property
    def local_intercept_step(self) -> float:
        return self.n_shards * self.intercept_step + self.centre_norm


@dataclass
class DensePreconditioner:
    """``T = roots (1 - directions directions') roots``."""

    sizes: StepSizes
    centre: Array
    roots: Array
    directions: Array

    def for_shards(self) -> "DensePreconditioner":
        return self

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
        norms[:, SQUARED_NORM] = np.maximum(norms[:, SQUARED_NORM] - within, 0) + self.sizes.local_intercept_step
        return norms

    def local_weights(self, W: Array, row_type: Any) -> DenseWeights:
        """Return a shard's copy, in the type of W."""
        width = len(W) + self.directions.shape[1]
        roots = self.roots.astype(W.dtype)
        lines = zeros_apart((W.shape[1], width + -width % lanes_for(W.dtype)), W.dtype)
        lines[:, : len(W)] = W.T / roots
        return DenseWeights(lines, self.centre.astype(row_type), roots, *zeros_apart((2, lines.shape[1]), W.dtype))

    def dual_changes(self, weights: DenseWeights, V: Array, scales: Array, resolutions: Array) -> Array:
        """Return a shard's change in U, from what it added to V. That of sparse rows is rounded to ``resolutions``."""
        changes = (weights.lines[:, : len(V)] - V.T / weights.roots).T
        return (changes / self.roots[:, None] * _inverses(scales)).astype(V.dtype)

    def centred(self, U: Array, multiplier_sums: Array) -> Array:
        return U

    def global_step(self, step: ColumnSteps, U: Array, W: Array, V: Array, changes: Array) -> tuple[Array, Array]:
        """Update U, W and V of `admm` in place, and return each column's primal and dual residual."""
        n_shards = self.sizes.n_shards
        scales = step.scales
        roots = self.roots[:, None]
        if not step.penalty.is_quadratic:  # then there are no directions, and the rows were centred
            table = np.column_stack([self.roots**2, np.zeros(len(W))])
            return separable_step(step, U, W, V, changes, table, np.full(len(W), _COMMON), n_shards)
        U += changes
        diagonal_steps = roots**2 / n_shards
        B = self.directions * (roots / n_shards**0.5)
        residual = U - W
        remainder = np.empty_like(W)  # (1 + t)^-1 times the residual, by Woodbury's identity
        for scale in np.unique(scales):
            columns = scales == scale
            diagonal = 1 + scale * diagonal_steps
            scaled = B / diagonal
            inner = np.eye(B.shape[1]) / scale - B.T @ scaled
            low_rank = scaled @ np.linalg.solve(inner, scaled.T @ residual[:, columns])
            remainder[:, columns] = residual[:, columns] / diagonal + low_rank
        move = scales * (diagonal_steps * remainder - B @ (B.T @ remainder))
        V[:] = W + 2 * move
        W += step.relaxations * move
        return np.einsum("jk,jk->k", residual, residual) / 2, np.einsum("jk,jk->k", move, remainder)


@dataclass
class SparsePreconditioner:
    """Its methods are those of the dense one. Rows stay sparse: what centring adds is kept in two numbers a column."""

    sizes: StepSizes
    steps_and_centre: Array
    """So that one load from memory brings both."""
    counts: Array
    """Of each feature's entries. Only the global step needs them."""

    @property
    def centre(self) -> Array:
        return self.steps_and_centre[:, 1]

    @property
    def nbytes(self) -> int:
        return self.steps_and_centre.nbytes

    def __sizeof__(self) -> int:
        return self.nbytes

    def for_shards(self) -> "SparsePreconditioner":
        return replace(self, counts=np.empty(0))

    def row_norms(self, X: Matrix, dtype: Any) -> Array:
        norms = np.empty((X.shape[0], COORDINATES), dtype)
        of_intercept = self.sizes.n_shards * self.sizes.intercept_step
        _sparse_norms(operand(X), self.steps_and_centre, self.sizes.centre_norm, of_intercept, norms)
        return norms

    def local_weights(self, W: Array, row_type: Any) -> SparseWeights:
        lines = empty_aligned((len(W), line_width(W.shape[1], W.dtype)), W.dtype)
        _interleave(np.ascontiguousarray(W), self.steps_and_centre, lines)
        return SparseWeights(lines, zeros_apart(lines.shape[1], W.dtype))

    def dual_changes(self, weights: SparseWeights, V: Array, scales: Array, resolutions: Array) -> Array:
        changes = weights.lines.reshape(-1)[: V.size].reshape(V.shape)  # new memory would cost as much as the work
        _dual_changes(weights.lines, V, _inverses(scales).astype(V.dtype), changes)
        if resolutions.any():
            round_changes(changes, resolutions)
        return changes

    def centred(self, U: Array, multiplier_sums: Array) -> Array:
        return U - np.outer(self.centre, multiplier_sums)

    def global_step(self, step: ColumnSteps, U: Array, W: Array, V: Array, changes: Array) -> tuple[Array, Array]:
        def of_run(j: slice) -> tuple[Array, Array]:
            arrays = U[j], W[j], V[j], changes[j], self.steps_and_centre[j], self.counts[j]
            return separable_step(step, *arrays, self.sizes.n_shards)

        primal_residuals, dual_residuals = sum_over_features(of_run, W)
        return primal_residuals, dual_residuals


Preconditioner = DensePreconditioner | SparsePreconditioner


def joined_preconditioner(of_ranges: list[Parcel]) -> Preconditioner:
    """Only the weights of sparse rows lie in several ranges."""
    parts = [parcel.open() for parcel in of_ranges]
    if len(parts) == 1:
        return parts[0]
    return replace(parts[0], steps_and_centre=np.concatenate([part.steps_and_centre for part in parts]))


def _inverses(scales: Array) -> Array:
    """A column whose scale is zero has not changed."""
    return np.divide(1, scales, out=np.zeros(len(scales)), where=scales > 0)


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
def _interleave(W: Array, steps_and_centre: Array, lines: Array) -> None:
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
        lines[j, width - 1] = steps_and_centre[j, 0]


@row_by_row
def _dual_changes(lines: Array, V: Array, inverse_scales: Array, out: Array) -> None:
    for j in range(len(V)):
        inverse_step = V.dtype.type(1) / lines[j, lines.shape[1] - 1]
        for c in range(V.shape[1]):
            out[j, c] = (lines[j, c] - V[j, c]) * inverse_step * inverse_scales[c]


class SparseTotals(NamedTuple):
    """Sums over features: of the variance and of the squared mean, each times the global or the local step size."""

    global_norm: float
    global_centre_norm: float
    local_norm: float
    local_centre_norm: float
    n_out_of_range: float
    """Counts runs of features for which single precision will not do."""

    def step_sizes(self, n_rows: int, cost: float, n_shards: int) -> StepSizes:
        intercept_step = _intercept_step(self.global_norm, n_rows, cost, _SPARSE_INTERCEPT)
        intercept_step *= min(1, 2 / n_shards) ** _INTERCEPT_FALL
        return StepSizes(
            n_shards=n_shards,
            intercept_step=intercept_step,
            typical_norm=self.local_norm + n_shards * intercept_step,
            needs_double=self.n_out_of_range > 0 or self.global_centre_norm > _MOST_CANCELLED * self.global_norm,
            centre_norm=self.local_centre_norm,
        )


def for_sparse_rows(
    statistics: FeatureStatistics, n_rows: int, cost: float, n_shards: int, dtype: Any
) -> tuple[SparsePreconditioner, SparseTotals]:
    """Return that of a range of features. ``cost`` is a typical row's, times the loss's curvature."""
    width = len(statistics.counts)
    rate = sharing_rate(1.0, n_shards)
    steps_and_centre = np.empty((width, 2), dtype)

    def fill(j: slice) -> SparseTotals:
        variances = np.square(statistics.deviations[j], dtype=float)
        global_steps = _feature_steps(variances, n_rows, cost, _SPARSE_WHITENING)
        n_sharing = count_sharing(statistics.counts[j], rate, n_shards)
        with np.errstate(over="ignore"):  # then it is done again in double precision
            steps_and_centre[j, 0] = n_sharing * global_steps
            steps_and_centre[j, 1] = statistics.means[j]
        steps, centre = steps_and_centre[j].T.astype(float, order="C")
        squares = np.array([variances, centre * centre])
        totals = np.einsum("ij,kj->ik", np.array([global_steps, steps]), squares).ravel()
        return SparseTotals._make([*totals, _out_of_range(variances, cost)])

    runs = [slice(first, first + _FEATURES_AT_ONCE) for first in range(0, width, _FEATURES_AT_ONCE)]
    totals = SparseTotals(*np.sum(map_here(fill, runs), axis=0))
    return SparsePreconditioner(StepSizes(n_shards), steps_and_centre, statistics.counts), totals


def centre_of(sample: Array) -> Array:
    """Of dense rows. It has their precision, so that the shards subtract exactly this."""
    return sample.mean(axis=0, dtype=float).astype(sample.dtype)


def for_dense_rows(sample: Array, problem: Problem, cost: float, n_shards: int) -> DensePreconditioner:
    n_rows = problem.n_rows
    centre = centre_of(sample)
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
        sizes=StepSizes(n_shards, intercept_step, n_shards * (norm + intercept_step), _out_of_range(variances, cost)),
        centre=centre,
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
