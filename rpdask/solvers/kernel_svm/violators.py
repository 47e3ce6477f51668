"""The kernel SVM's pass: update each row's scores, sample the violators, and bound the duality gap."""

from typing import NamedTuple

import numpy as np

from rpdask.engine.partitions import Block
from rpdask.native.jit import Array
from rpdask.native.matrices import check_squarable
from rpdask.solvers.kernel_svm.cache import Changes, Room, update_state
from rpdask.solvers.rounds import VIOLATION
from rpdask.stats.priority_sampling import PrioritySample, merge_priority_samples, priority_sample_of
from rpdask.transforms.kernels import Kernel

Pair = tuple[int, int]
# A larger working set saves scans, but its kernel matrix grows as the square.
_LEAST_FIRST, _FIRST_SHARE = 768, 1 / 8
_SMALL = 2 * _LEAST_FIRST  # a pair of so few rows is solved whole
_MARGIN, _EXTRA_ROWS = 1.25, 150  # over the free rows and violators, for those that the solve will disturb
_NEW_SHARE_IF_CACHED = 1 / 30  # scans are then cheap, and several small solves beat a large one
_LEAST_OF_A_CLASS = 1 / 8  # a pair can only move if both classes take part
_ROOM_FOR_FREE, _CERTAIN = 0.7, 1e13  # free rows that fill no more of a working set all stay, by this weight
# A row's weight in the sample falls away over this distance from the margin, and a violator's grows by it.
_NEAR, _VIOLATOR_WEIGHT = 0.1, 3
# The worst violators most likely stay support vectors, so fewer kernel values are wasted if their weights grow faster.
_WORST = 2.0  # up to this violation, they grow as the fourth power


class WorkingSetSample(NamedTuple):
    rows: Array
    beta: Array
    scores: Array


def weight_of_free_rows(n_free: Array, largest: int) -> Array:
    return np.where(n_free <= _ROOM_FOR_FREE * largest, _CERTAIN, 1.0)


def row_weights(violations: Array, free: Array, free_weight: Array) -> Array:
    """In the lotteries of one class. Each array has a line for each opponent."""
    distances = violations / _NEAR
    greed = 1 + distances.clip(0, _WORST / _NEAR)
    of_violators = _VIOLATOR_WEIGHT * (1 + distances) * greed * np.square(greed)
    weights = np.where(violations > 0, of_violators, 1 / np.square(1 + np.square(distances)))
    return np.where(free, free_weight[:, None] * np.maximum(weights, _VIOLATOR_WEIGHT), weights)


def sample_size(n_rows: int, n_free: float, n_violators: float, first: bool, cached_landmarks: float) -> float:
    wanted = _FIRST_SHARE * n_rows if first else _MARGIN * (n_free + n_violators) + _EXTRA_ROWS
    if cached_landmarks > 2 * n_free:
        wanted = min(wanted, n_free + max(_SMALL, _NEW_SHARE_IF_CACHED * n_rows))
    wanted = max(wanted, first * _LEAST_FIRST)
    return n_rows if n_rows <= max(wanted, _SMALL) else wanted


def draw(lotteries: dict[int, PrioritySample], n_classes: int, pair: Pair, size: int) -> WorkingSetSample:
    """The rows with the highest tickets in the two classes' lotteries."""
    parts = []
    for code, other in pair, pair[::-1]:
        lottery = lotteries[code]
        tickets = lottery.tickets[other].copy()
        tickets[np.argsort(tickets)[-max(1, int(_LEAST_OF_A_CLASS * size)) :]] = np.inf
        parts.append((tickets, lottery.rows[other], lottery.values[other], lottery.values[n_classes + other]))
    tickets, rows, beta, scores = map(np.concatenate, zip(*parts, strict=True))
    chosen = np.argsort(tickets)[-size:]
    chosen = chosen[np.argsort(rows[chosen])]
    return WorkingSetSample(rows[chosen], beta[chosen], scores[chosen])


_SUMS = ("alpha_sum", "squared_norm", "hinge_sum", "n_free", "n_violators")
_LEAST = ("least_margin", "least_cost")


class ScanRequest(NamedTuple):
    kernel: Kernel
    room: Room
    changes: Changes | None
    intercepts: Array
    free_weight: Array
    """With ``intercepts``: symmetric, with one entry for each pair of classes."""
    class_costs: Array
    sample_size: int
    key: np.uint64


class ViolatorScan(NamedTuple):
    """Each array is indexed by the rows' class, and then by the class that opposes them."""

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


def of_pairs(sums: Array) -> Array:
    """Over both classes of each pair."""
    return sums + sums.T


def find_violators(block: Block, request: ScanRequest) -> ViolatorScan:
    n_classes = len(request.class_costs)
    members = {int(code): np.flatnonzero(block.y == code) for code in np.unique(block.y)}
    if request.changes:
        update_state(block, request.changes, request.kernel, request.room)
    else:
        check_squarable(block.X, block.start)
    shape = n_classes, n_classes
    blank = {name: np.zeros(shape) for name in _SUMS} | {name: np.full(shape, np.inf) for name in _LEAST}
    found = ViolatorScan(**blank, samples={})
    for code, rows in members.items():
        state = np.ascontiguousarray(block.state[rows].T)
        beta, scores = state[:n_classes], state[n_classes:]
        margins = np.sign(np.arange(n_classes) - code)[:, None] * (scores + request.intercepts[code][:, None])
        alpha, residuals, weights = np.abs(beta), 1 - margins, block.row_weights[rows]
        free = (alpha > 0) & (alpha < request.class_costs[code] * weights)
        violations = np.where(free, np.abs(residuals), np.where(alpha > 0, -residuals, residuals))
        found.alpha_sum[code] = alpha.sum(axis=1)
        found.squared_norm[code] = (beta * scores).sum(axis=1)
        found.hinge_sum[code] = (np.maximum(residuals, 0) * weights).sum(axis=1)
        found.n_free[code] = free.sum(axis=1)
        found.n_violators[code] = (violations > VIOLATION).sum(axis=1)
        found.least_margin[code] = margins.min(axis=1)
        found.least_cost[code] = request.class_costs[code] * weights.min()
        chances = row_weights(violations, free, request.free_weight[code])
        found.samples[code] = priority_sample_of(chances, state, block.start + rows, request.sample_size, request.key)
    return found


def merge_findings(a: ViolatorScan, b: ViolatorScan) -> ViolatorScan:
    shared = a.samples.keys() & b.samples.keys()
    samples = (
        a.samples | b.samples | {code: merge_priority_samples(a.samples[code], b.samples[code]) for code in shared}
    )
    sums = {name: getattr(a, name) + getattr(b, name) for name in _SUMS}
    least = {name: np.minimum(getattr(a, name), getattr(b, name)) for name in _LEAST}
    return ViolatorScan(**sums, **least, samples=samples)


_TOUCHING = 1e-7  # of a row's length: classes whose hulls are nearer than this cannot be told from overlapping ones


class PairBounds(NamedTuple):
    """One entry for each pair of classes. ``scale`` and ``shift`` turn the candidate into the model certified."""

    lower: Array
    upper: Array
    scale: Array
    shift: Array

    @property
    def gaps(self) -> Array:
        return np.triu(np.clip(1 - self.lower / self.upper, 0, 1), 1)


@np.errstate(divide="ignore", invalid="ignore")
def certify(found: ViolatorScan, class_costs: Array) -> PairBounds:
    """The multipliers' dual objective lies below the optimum, and the candidate's own above it."""
    alpha_sum, squared_norm = of_pairs(found.alpha_sum), of_pairs(found.squared_norm)
    loss = np.where(found.hinge_sum > 0, class_costs[:, None] * found.hinge_sum, 0)
    upper = squared_norm / 2 + loss + loss.T
    # If it separates, scaling removes all loss. That must keep the multipliers within their costs.
    margin = (found.least_margin + found.least_margin.T) / 2
    if_scaled, least_cost = squared_norm / 2 / margin**2, np.minimum(found.least_cost, found.least_cost.T)
    scaled = (margin > 0) & (if_scaled < upper) & (alpha_sum / 2 / margin <= least_cost)
    return PairBounds(
        lower=alpha_sum - squared_norm / 2,
        upper=np.where(scaled, if_scaled, upper),
        scale=np.where(scaled, 1 / margin, 1.0),
        shift=np.where(scaled, (found.least_margin.T - found.least_margin) / 2, 0.0),
    )


def hulls_of_a_pair_touch(found: ViolatorScan, diagonal: Array) -> bool:
    """``diagonal`` is each pair's typical kernel value of a row with itself."""
    alpha_sum, squared_norm = of_pairs(found.alpha_sum), of_pairs(found.squared_norm)
    return bool(((alpha_sum > 0) & (squared_norm < diagonal * (_TOUCHING * alpha_sum) ** 2)).any())
