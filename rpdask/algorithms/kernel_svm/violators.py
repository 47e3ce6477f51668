"""The kernel SVM's pass: bring each row's scores up to date, and sample the rows that object to them."""

from typing import NamedTuple

import numpy as np

from rpdask.algorithms.kernel_svm.cache import Room
from rpdask.algorithms.kernel_svm.sampling import row_weights
from rpdask.algorithms.kernel_svm.scores import Changes, update_state
from rpdask.algorithms.rounds import VIOLATION
from rpdask.engine.blocks import Block
from rpdask.maps.kernels import Kernel
from rpdask.native.jit import Array
from rpdask.native.matrices import check_squarable
from rpdask.summaries.lottery import Lottery, enter, merge_lotteries

_SUMS = ("alpha_sum", "squared_norm", "hinge_sum", "n_free", "n_violators")
_LEAST = ("least_margin", "least_cost")


class Request(NamedTuple):
    kernel: Kernel
    room: Room
    changes: Changes | None
    intercepts: Array
    free_weight: Array
    """With ``intercepts``: symmetric, with one entry for each pair of classes."""
    class_costs: Array
    sample_size: int
    key: np.uint64


class Findings(NamedTuple):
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
    samples: dict[int, Lottery]
    """For each class, with one draw for each opponent."""


def of_pairs(sums: Array) -> Array:
    """Over both classes of each pair."""
    return sums + sums.T


def find_violators(block: Block, request: Request) -> Findings:
    n_classes = len(request.class_costs)
    members = {int(code): np.flatnonzero(block.y == code) for code in np.unique(block.y)}
    if request.changes:
        update_state(block, request.changes, request.kernel, request.room)
    else:
        check_squarable(block.X, block.start)
    shape = n_classes, n_classes
    blank = {name: np.zeros(shape) for name in _SUMS} | {name: np.full(shape, np.inf) for name in _LEAST}
    found = Findings(**blank, samples={})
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
        found.samples[code] = enter(chances, state, block.start + rows, request.sample_size, request.key)
    return found


def merge_findings(a: Findings, b: Findings) -> Findings:
    shared = a.samples.keys() & b.samples.keys()
    samples = a.samples | b.samples | {code: merge_lotteries(a.samples[code], b.samples[code]) for code in shared}
    sums = {name: getattr(a, name) + getattr(b, name) for name in _SUMS}
    least = {name: np.minimum(getattr(a, name), getattr(b, name)) for name in _LEAST}
    return Findings(**sums, **least, samples=samples)
