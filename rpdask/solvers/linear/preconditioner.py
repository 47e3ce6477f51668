"""The step size of each feature, by which descent in shards is consensus ADMM with a preconditioner.

A shard adds ``gain * T x`` to its weights for each unit that a row's multiplier changes. The driver moves the common
weights by ``G (1 + G)^-1`` times their distance from ``X' beta``, where G is ``gain * T`` over the shards that share a
feature. Frequent and large features get small steps. All of it sees centred rows, as a free intercept allows.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg

from rpdask.native.jit import TINY, Array, Matrix, compiled_sums, row_by_row
from rpdask.native.products import operand
from rpdask.native.random import normals
from rpdask.native.vectors import lanes_for, prefetch, zeros_apart
from rpdask.solvers.linear.profile import Survey
from rpdask.solvers.linear.sweep import ALONG_CENTRE, COORDINATES, LENGTH, DenseWeights, SparseWeights

MOST_DIRECTIONS = 32  # of dense rows that get steps of their own. Each is a note; more saved no rounds.
_SPARE_DIRECTIONS, _POWER_STEPS = 8, 2  # of the randomised search for them
_WORTH_A_NOTE = 0.6  # a direction's step, beside the others'
_FLATTEST = 1e-6  # of the top variance: single precision could not subtract more
# The most that one feature may add to a row's length, times the cost. With more, every step would be cut short for it.
_MOST_OF_A_FEATURE = 0.05
# 0 gives all one step, and 1 whitens. These took the fewest rounds on images and embeddings, and on text and clicks.
_DENSE_WHITENING, _OF_DIRECTIONS, _SPARSE_WHITENING = 0.5, 0.3, 0.625
# With a smaller step for the intercept, the classes are slow to balance; with a larger one, shards are slow to agree.
_DENSE_INTERCEPT, _SPARSE_INTERCEPT = 40, 1.5
_MOST_OF_THE_INTERCEPT = 0.2  # of a row's length
_LEAST_LENGTH = 0.03  # times the cost: rows near zero still need an intercept
_SAFE_RANGE, _MOST_CANCELLED = 1e12, 1e3  # of costs and squares; and of the centre's length, for single precision
_TILE_ENTRIES = 2**17  # centred at a time, within the second-level cache
_TILE_ROWS = 512  # of W, which stay in the cache while each column has its turn
_AHEAD = 64  # entries, whose loads from memory overlap


class Move(NamedTuple):
    """For each column: half of ``|X' beta - w|^2``, and the squared length of the step that this caused."""

    lag: Array
    stride: Array


@dataclass
class _Metric:
    centre: Array
    intercept_step: float
    """The driver's."""
    typical_length: float
    n_shards: int
    needs_double: bool


@dataclass
class DenseMetric(_Metric):
    roots: Array
    """Of the steps, before ``directions`` take their part away: ``T = roots (1 - directions directions') roots``."""
    directions: Array

    def shard_intercept_step(self) -> float:
        return self.n_shards * self.intercept_step

    def notes(self, X: Array, dtype: Any) -> Array:
        notes = np.zeros((len(X), COORDINATES + self.directions.shape[1]), dtype)
        height, directions = max(1, _TILE_ENTRIES // X.shape[1]), self.directions.astype(dtype)
        tile, centre, roots = (
            np.empty((height, X.shape[1]), dtype),
            self.centre.astype(X.dtype),
            self.roots.astype(dtype),
        )
        for start in range(0, len(X), height):
            own = notes[start : start + height]
            _scale(X[start : start + height], centre, roots, tile, own)
            own[:, COORDINATES:] = tile[: len(own)] @ directions
        within = np.einsum("ij,ij->i", notes[:, COORDINATES:], notes[:, COORDINATES:])
        notes[:, LENGTH] = np.maximum(notes[:, LENGTH] - within, 0) + self.shard_intercept_step()
        return notes

    def weights(self, W: Array, row_type: Any) -> DenseWeights:
        """A shard's own, in the type of W."""
        width = len(W) + self.directions.shape[1]
        lines = zeros_apart((W.shape[1], width + -width % lanes_for(W.dtype)), W.dtype)
        lines[:, : len(W)] = W.T / (roots := self.roots.astype(W.dtype))
        return DenseWeights(lines, self.centre.astype(row_type), roots, *zeros_apart((2, lines.shape[1]), W.dtype))

    def intercepts(self, W: Array, b: Array) -> Array:
        """As a shard adds them to its products."""
        return b

    def progress(self, weights: DenseWeights, W: Array) -> Array:
        """What the shard added to W, in the form that `advance` takes."""
        return (weights.lines[:, : len(W)] - W.T / weights.roots).T

    def advance(
        self, U: Array, W: Array, ahead: Array, progress: Array, balances: Array, gains: Array, further: Array
    ) -> Move:
        """Add the shards' progress to ``U = X' beta``, move W by ``further`` steps, and write the shards' start."""
        U += progress / (self.roots[:, None] * gains)
        squares, B = self.roots**2 / self.n_shards, self.directions * (self.roots / self.n_shards**0.5)[:, None]
        lag, rest = U - W, np.empty_like(W)
        for gain in np.unique(gains):  # Woodbury's identity
            columns, diagonal = gains == gain, 1 + gain * squares[:, None]
            scaled = B / diagonal
            inner = np.eye(B.shape[1]) / gain - B.T @ scaled
            rest[:, columns] = lag[:, columns] / diagonal + scaled @ np.linalg.solve(inner, scaled.T @ lag[:, columns])
        step = gains * (squares[:, None] * rest - B @ (B.T @ rest))
        ahead[:] = W + 2 * step
        W += further * step
        return Move(np.einsum("jk,jk->k", lag, lag) / 2, np.einsum("jk,jk->k", step, rest))


@row_by_row
def _scale(X: Array, centre: Array, roots: Array, out: Array, notes: Array) -> None:
    for i in range(len(X)):
        values, scaled, total = X[i], out[i], out.dtype.type(0)
        for j in range(len(values)):
            scaled[j] = (values[j] - centre[j]) * roots[j]
            total += scaled[j] * scaled[j]
        notes[i, LENGTH] = total


@dataclass
class SparseMetric(_Metric):
    """Rows stay sparse: what centring adds to each product is kept in two numbers a column."""

    steps: Array
    sharing: Array
    """For each feature, the shards that are expected to hold it."""
    centre_length: float

    def shard_intercept_step(self) -> float:
        return self.n_shards * self.intercept_step + self.centre_length

    @cached_property
    def _steps_and_centre(self) -> Array:
        """So that one load from memory brings both."""
        return np.column_stack([self.steps, self.centre])

    def notes(self, X: Matrix, dtype: Any) -> Array:
        notes = np.empty((X.shape[0], COORDINATES), dtype)
        least = self.n_shards * self.intercept_step
        _sparse_notes(operand(X), self._steps_and_centre, self.centre_length, least, notes)
        return notes

    def weights(self, W: Array, row_type: Any) -> SparseWeights:
        _interleave(W, self.steps, lines := np.empty((len(W), W.shape[1] + 1), W.dtype))
        return SparseWeights(lines, zeros_apart(W.shape[1], W.dtype))

    def intercepts(self, W: Array, b: Array) -> Array:
        return b - along(self.centre, W)

    def progress(self, weights: SparseWeights, W: Array) -> Array:
        _subtract(weights.lines, W, progress := np.empty_like(W))
        return progress

    def advance(
        self, U: Array, W: Array, ahead: Array, progress: Array, balances: Array, gains: Array, further: Array
    ) -> Move:
        return Move(*_advance(U, W, ahead, progress, balances, gains, further, self.steps, self.sharing, self.centre))


@row_by_row
def _sparse_notes(X: Any, table: Array, centre_length: float, least: float, notes: Array) -> None:
    values, features, starts = X
    for i in range(len(notes)):
        length = along = 0.0
        for entry in range(starts[i], starts[i + 1]):
            prefetch(table, 2 * features[min(np.int64(entry) + _AHEAD, len(features) - 1)])
            pushed = np.float64(values[entry]) * table[features[entry], 0]
            length += pushed * values[entry]
            along += pushed * table[features[entry], 1]
        notes[i, LENGTH], notes[i, ALONG_CENTRE] = max(length - 2 * along + centre_length, 0.0) + least, along


@row_by_row
def _interleave(W: Array, steps: Array, lines: Array) -> None:
    for j in range(len(W)):
        for c in range(W.shape[1]):
            lines[j, c] = W[j, c]
        lines[j, W.shape[1]] = steps[j]


@row_by_row
def _subtract(lines: Array, W: Array, out: Array) -> None:
    for j in range(len(W)):
        for c in range(W.shape[1]):
            out[j, c] = lines[j, c] - W[j, c]


@compiled_sums
def along(centre: Array, W: Array) -> Array:
    totals = np.zeros(W.shape[1])
    for first in range(0, len(W), _TILE_ROWS):
        for c in range(W.shape[1]):
            total = 0.0
            for j in range(np.uint64(first), np.uint64(min(first + _TILE_ROWS, len(W)))):
                total += np.float64(centre[j]) * W[j, c]
            totals[c] += total
    return totals


@compiled_sums
def _advance(
    U: Array,
    W: Array,
    ahead: Array,
    progress: Array,
    balances: Array,
    gains: Array,
    further: Array,
    steps: Array,
    sharing: Array,
    centre: Array,
) -> tuple[Array, Array]:
    lags, strides = np.zeros(len(gains)), np.zeros(len(gains))
    for first in range(0, len(W), _TILE_ROWS):
        for c in range(len(gains)):
            gain, balance, factor, squares, stride = gains[c], balances[c], further[c], 0.0, 0.0
            for j in range(np.uint64(first), np.uint64(min(first + _TILE_ROWS, len(W)))):
                size = gain * steps[j]
                pull = U[j, c] + progress[j, c] / size - centre[j] * balance
                lag = pull - W[j, c]
                step = lag * size / (sharing[j] + size)
                U[j, c], W[j, c], ahead[j, c] = pull, W[j, c] + factor * step, W[j, c] + 2 * step
                squares, stride = squares + lag * lag, stride + step * (lag - step)
            lags[c] += squares / 2
            strides[c] += stride
    return lags, strides


Metric = DenseMetric | SparseMetric


def _steps(variances: Array, n_rows: int, cost: float, whitening: float) -> Array:
    load = cost * variances
    return np.minimum((1 + n_rows * load) ** -whitening, _MOST_OF_A_FEATURE / np.maximum(load, TINY))


def _intercept_step(length: float, n_rows: int, cost: float, factor: float) -> float:
    return min(factor / n_rows**0.5, _MOST_OF_THE_INTERCEPT) * max(length, _LEAST_LENGTH / cost)


def _out_of_range(variances: Array, cost: float) -> bool:
    return not (1 / _SAFE_RANGE < cost < _SAFE_RANGE and variances.max() < _SAFE_RANGE**2)


def mean_square(survey: Survey, n_rows: int) -> float:
    """Of a row's distance from the centre, or for sparse rows from zero."""
    return float(survey.sums[:, 2].sum() / n_rows if len(survey.sums) else survey.sample.var(axis=0, dtype=float).sum())


def choose_metric(survey: Survey, n_rows: int, cost: float, n_shards: int) -> Metric:
    """``cost`` is a typical row's, times the loss's curvature."""
    return (_sparse_metric if len(survey.sums) else _dense_metric)(survey, n_rows, cost, n_shards)


def _sparse_metric(survey: Survey, n_rows: int, cost: float, n_shards: int) -> SparseMetric:
    counts, sums, squares = survey.sums.T
    centre = sums / n_rows
    variances = np.maximum(squares / n_rows - centre * centre, 0)
    shared = np.maximum(1, n_shards * (1 - (1 - 1 / n_shards) ** np.arange(8 * n_shards)))  # it levels off by then
    sharing = shared.astype(np.float32)[np.minimum(counts, len(shared) - 1).astype(np.intp)]
    own = _steps(variances, n_rows, cost, _SPARSE_WHITENING)
    length = float(own @ variances)
    double = _out_of_range(variances, cost) or (own * centre) @ centre > _MOST_CANCELLED * length
    steps, centre = (values.astype(float if double else np.float32) for values in (sharing * own, centre))
    intercept_step = _intercept_step(length, n_rows, cost, _SPARSE_INTERCEPT)
    typical = float(steps @ variances) + n_shards * intercept_step
    centre_length = float(np.multiply(steps, centre, dtype=float) @ centre)
    return SparseMetric(centre, intercept_step, typical, n_shards, double, steps, sharing, centre_length)


def _dense_metric(survey: Survey, n_rows: int, cost: float, n_shards: int) -> DenseMetric:
    centre = survey.sample.mean(axis=0, dtype=float).astype(survey.sample.dtype)
    sample = (survey.sample - centre).astype(float, copy=False)
    variances = np.einsum("ij,ij->j", sample, sample) / len(sample)
    roots = np.sqrt(steps := _steps(variances, n_rows, cost, _DENSE_WHITENING))
    spreads, directions = _top_directions((sample * (roots * (cost / len(sample)) ** 0.5)).astype(np.float32))
    penalties, floor = steps @ directions**2 / n_rows, max(spreads[-1], _FLATTEST * spreads[0])
    shares = ((floor + penalties) / (spreads + penalties)) ** _OF_DIRECTIONS
    shares = np.maximum(np.minimum(shares, _MOST_OF_A_FEATURE / (spreads + TINY)), _FLATTEST**0.5)
    own = shares < _WORTH_A_NOTE
    length = max(0.0, float(steps @ variances - (1 - shares[own]) @ spreads[own] / cost))
    intercept_step = _intercept_step(length, n_rows, cost, _DENSE_INTERCEPT)
    return DenseMetric(
        centre,
        intercept_step,
        n_shards * (length + intercept_step),
        n_shards,
        _out_of_range(variances, cost),
        roots * n_shards**0.5,
        directions[:, own] * np.sqrt(1 - shares[own]),
    )


def _top_directions(sample: Array) -> tuple[Array, Array]:
    """The largest squared singular values, and their right vectors as columns."""
    count = min(MOST_DIRECTIONS, *sample.shape)
    basis = normals(np.uint64(0), np.arange(sample.shape[1]), min(count + _SPARE_DIRECTIONS, sample.shape[1]))
    for _ in range(_POWER_STEPS):
        basis = linalg.qr((sample.T @ (sample @ basis.astype(np.float32))).astype(float), mode="economic")[0]
    within = (sample @ basis.astype(np.float32)).astype(float)
    spreads, turned = np.linalg.eigh(within.T @ within)
    return np.maximum(spreads[::-1][:count], 0), basis @ turned[:, ::-1][:, :count]
