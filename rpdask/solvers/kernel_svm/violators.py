"""The kernel SVM's pass: update each row's scores, sample the violators, and bound the duality gap.

A row's state is, against each other class, its ``beta = sign * alpha`` and then its score without the intercept.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from rpdask.engine.buffers import ShardBlock
from rpdask.engine.partitions import Block
from rpdask.engine.stateful import ShardPass
from rpdask.native.jit import Array
from rpdask.native.matrices import check_squarable
from rpdask.solvers.kernel_svm.cache import CacheLimits, Changes, apply_changes
from rpdask.solvers.rounds import VIOLATION
from rpdask.stats.priority_sampling import PrioritySample, merge_priority_samples, priority_sample_of
from rpdask.transforms.kernels import Kernel

Pair = tuple[int, int]

# A row's weight in the sample:
_NEAR = 0.1  # it falls away over this distance from the margin, and a violator's grows by it
_VIOLATOR_WEIGHT = 3
_WORST = 2.0  # up to this violation it grows as the fourth power, since the worst most likely stay support vectors
_ROOM_FOR_FREE = 0.7  # free rows that fill no more of a working set all stay,
_CERTAIN = 1e13  # by this weight
_LEAST_OF_A_CLASS = 1 / 8  # of a working set: a pair can only move if both classes take part
_TOUCHING = 1e-7  # of a row's length: classes whose hulls are nearer than this cannot be told from overlapping ones

_SUMS = ("alpha_sum", "squared_norm", "hinge_sum", "n_free", "n_violators")
_MINIMA = ("least_margin", "least_cost")


class WorkingSetSample(NamedTuple):
    rows: Array
    beta: Array
    scores: Array


class PairBounds(NamedTuple):
    """One entry for each pair of classes. ``scale`` and ``shift`` turn the iterate into the model certified."""

    lower: Array
    upper: Array
    scale: Array
    shift: Array

    @property
    def gaps(self) -> Array:
        return np.triu(np.clip(1 - self.lower / self.upper, 0, 1), 1)


def of_pairs(sums: Array) -> Array:
    """Add up the sums of both classes of each pair."""
    return sums + sums.T


class ViolatorScan(NamedTuple):
    """What the pass finds. Each array is indexed by the rows' class, and then by the class that opposes them."""

    alpha_sum: Array
    squared_norm: Array
    """These rows' share of ``|w|^2``."""
    hinge_sum: Array
    """With the rows' weights, but without their class's cost."""
    n_free: Array
    """Rows whose multiplier lies strictly between its bounds."""
    n_violators: Array
    least_margin: Array
    least_cost: Array
    samples: dict[int, PrioritySample]
    """For each class, with one draw for each opponent."""

    @classmethod
    def empty(cls, n_classes: int) -> "ViolatorScan":
        sums = {name: np.zeros((n_classes, n_classes)) for name in _SUMS}
        minima = {name: np.full((n_classes, n_classes), np.inf) for name in _MINIMA}
        return cls(**sums, **minima, samples={})

    def merged(self, other: "ViolatorScan") -> "ViolatorScan":
        samples = self.samples | other.samples
        for code in self.samples.keys() & other.samples.keys():
            samples[code] = merge_priority_samples(self.samples[code], other.samples[code])
        sums = {name: getattr(self, name) + getattr(other, name) for name in _SUMS}
        minima = {name: np.minimum(getattr(self, name), getattr(other, name)) for name in _MINIMA}
        return ViolatorScan(**sums, **minima, samples=samples)

    @np.errstate(divide="ignore", invalid="ignore")
    def bounds(self, class_costs: Array) -> PairBounds:
        """Return the dual and the primal objective, between which the optimum lies."""
        alpha_sum = of_pairs(self.alpha_sum)
        squared_norm = of_pairs(self.squared_norm)
        loss = np.where(self.hinge_sum > 0, class_costs[:, None] * self.hinge_sum, 0)
        upper = squared_norm / 2 + loss + loss.T
        # If it separates, scaling removes all loss. That must keep the multipliers within their costs.
        margin = of_pairs(self.least_margin) / 2
        if_scaled = squared_norm / 2 / margin**2
        is_feasible = alpha_sum / 2 / margin <= np.minimum(self.least_cost, self.least_cost.T)
        is_scaled = (margin > 0) & (if_scaled < upper) & is_feasible
        return PairBounds(
            lower=alpha_sum - squared_norm / 2,
            upper=np.where(is_scaled, if_scaled, upper),
            scale=np.where(is_scaled, 1 / margin, 1.0),
            shift=np.where(is_scaled, (self.least_margin.T - self.least_margin) / 2, 0.0),
        )

    def hulls_touch(self, diagonals: Array) -> bool:
        """Return whether any pair has no hard margin. ``diagonals`` are their rows' kernel values with themselves."""
        alpha_sum = of_pairs(self.alpha_sum)
        return bool(((alpha_sum > 0) & (of_pairs(self.squared_norm) < diagonals * (_TOUCHING * alpha_sum) ** 2)).any())

    def working_set(self, pair: Pair, size: int) -> WorkingSetSample:
        """Return the rows with the highest priorities in the two classes' samples."""
        n_classes = len(self.alpha_sum)
        parts = []
        for code, other in pair, pair[::-1]:
            sample = self.samples[code]
            priorities = sample.tickets[other].copy()
            priorities[np.argsort(priorities)[-max(1, int(_LEAST_OF_A_CLASS * size)) :]] = np.inf
            parts.append((priorities, sample.rows[other], sample.values[other], sample.values[n_classes + other]))
        priorities, rows, beta, scores = map(np.concatenate, zip(*parts, strict=True))
        chosen = np.argsort(priorities)[-size:]
        chosen = chosen[np.argsort(rows[chosen])]
        return WorkingSetSample(rows[chosen], beta[chosen], scores[chosen])


@dataclass
class _ShardWork:
    changes: Changes | None
    scan: ViolatorScan


@dataclass
class ViolatorPass(ShardPass[_ShardWork]):
    """The landmarks of the changes come to each shard beside it."""

    kernel: Kernel
    cache_limits: CacheLimits
    changes: Changes | None
    class_costs: Array
    intercepts: Array
    n_free: Array
    """With ``intercepts``: symmetric, with one entry for each pair of classes."""
    sample_size: int
    key: np.uint64
    name = "violators"

    def begin(self, shard: int, *shared: Any) -> _ShardWork:
        changes = self.changes and self.changes._replace(landmarks=shared[0])
        return _ShardWork(changes, ViolatorScan.empty(len(self.class_costs)))

    def visit(self, work: _ShardWork, blocks: list[ShardBlock]) -> None:
        for shard_block in blocks:
            work.scan = work.scan.merged(self._scan(shard_block.block, self._updated_state(shard_block, work.changes)))

    def end(self, work: _ShardWork) -> ViolatorScan:
        return work.scan

    def _updated_state(self, shard_block: ShardBlock, changes: Changes | None) -> Array:
        block, _, state, caches = shard_block
        if "values" not in state:
            check_squarable(block.X, block.start)
            state["values"] = np.zeros((len(block.y), 2 * len(self.class_costs)))
        if changes and state.get("key") != self.key:  # Dask may run a task twice
            values = state["values"].copy()
            beta, scores = np.hsplit(values, 2)
            apply_changes(block, beta, scores, caches, changes, self.kernel, self.cache_limits)
            state.update(values=values, key=np.array(self.key))
        return state["values"]

    def _scan(self, block: Block, values: Array) -> ViolatorScan:
        n_classes = len(self.class_costs)
        scan = ViolatorScan.empty(n_classes)
        for code in np.unique(block.y).tolist():
            rows = np.flatnonzero(block.y == code)
            weights = block.row_weights[rows]
            state = np.ascontiguousarray(values[rows].T)
            beta, scores = np.vsplit(state, 2)
            signs = np.sign(np.arange(n_classes) - code)[:, None]
            margins = signs * (scores + self.intercepts[code][:, None])
            residuals = 1 - margins
            alpha = np.abs(beta)
            is_free = (alpha > 0) & (alpha < self.class_costs[code] * weights)
            violations = np.where(is_free, np.abs(residuals), np.where(alpha > 0, -residuals, residuals))

            scan.alpha_sum[code] = alpha.sum(axis=1)
            scan.squared_norm[code] = (beta * scores).sum(axis=1)
            scan.hinge_sum[code] = (np.maximum(residuals, 0) * weights).sum(axis=1)
            scan.n_free[code] = is_free.sum(axis=1)
            scan.n_violators[code] = (violations > VIOLATION).sum(axis=1)
            scan.least_margin[code] = margins.min(axis=1)
            scan.least_cost[code] = self.class_costs[code] * weights.min()
            free_weights = np.where(self.n_free[code] <= _ROOM_FOR_FREE * self.sample_size, _CERTAIN, 1.0)
            chances = _sampling_weights(violations, is_free, free_weights)
            scan.samples[code] = priority_sample_of(chances, state, block.start + rows, self.sample_size, self.key)
        return scan


def _sampling_weights(violations: Array, is_free: Array, free_weights: Array) -> Array:
    """Return those of one class's rows. Each array has a line for each opponent."""
    distances = violations / _NEAR
    greed = 1 + distances.clip(0, _WORST / _NEAR)
    of_violators = _VIOLATOR_WEIGHT * (1 + distances) * greed * np.square(greed)
    weights = np.where(violations > 0, of_violators, 1 / np.square(1 + np.square(distances)))
    return np.where(is_free, free_weights[:, None] * np.maximum(weights, _VIOLATOR_WEIGHT), weights)
