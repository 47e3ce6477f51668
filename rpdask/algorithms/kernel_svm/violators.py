"""The kernel SVM's pass: bring each row's scores up to date, and sample the rows that object to them.

Classes are learnt in pairs. A row's state is, against each other class, its ``beta = sign * alpha`` and then its
score without the intercept. In a pair, the earlier class is the positive one.
"""

from typing import NamedTuple

import numpy as np

from rpdask.algorithms.kernel_svm.cache import KernelCache, Panel
from rpdask.algorithms.kernel_svm.sampling import row_weights
from rpdask.algorithms.rounds import VIOLATION
from rpdask.engine.blocks import Block
from rpdask.maps.kernels import Kernel
from rpdask.native.jit import Array, Matrix, compiled_sums
from rpdask.native.matrices import check_squarable
from rpdask.summaries.lottery import Lottery, enter, merge_lotteries

_SUMS = ("alpha_sum", "squared_norm", "hinge_sum", "n_free", "n_violators")
_LEAST = ("least_margin", "least_cost")
_ROWS_OF_A_CLASS = 48  # with fewer in a block, products of each class on its own are too small to be fast


class Changes(NamedTuple):
    """The rows whose multipliers changed, sorted by class. The last two have one line for each opposing class."""

    rows: Array
    y: Array
    landmarks: Matrix
    beta: Array
    change: Array


class Request(NamedTuple):
    kernel: Kernel
    cache: KernelCache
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


@compiled_sums
def _add_scores(K: Array, y: Array, class_edges: Array, change: Array, scores: Array) -> None:
    """A row's score against a class moves with that class's landmarks, and with those of its own."""
    for i in range(len(K)):
        code = np.int64(y[i])
        for other in range(len(change)):
            total = 0.0
            for group, opponent in ((other, code), (code, other)):
                values = K[i, class_edges[group] : class_edges[group + 1]]
                factors = change[opponent, class_edges[group] : class_edges[group + 1]]
                for j in range(len(values) if other != code else 0):
                    total += values[j] * factors[j]
            scores[i, other] += total


def _update_state(block: Block, request: Request, changes: Changes, members: dict[int, Array]) -> None:
    """Store the new multipliers of this block's rows, and add what all the changes do to its scores."""
    n_classes = len(changes.beta)
    here = (changes.rows >= block.start) & (changes.rows < block.start + len(block.y))
    opponent, place = np.nonzero((changes.change != 0) & here)
    block.state[changes.rows[place] - block.start, opponent] = changes.beta[opponent, place]
    if n_classes > 2 and len(block.y) >= _ROWS_OF_A_CLASS * len(members):
        for code, rows in members.items():  # a class needs the kernel only with rows that changed in its own pairs
            needed = np.flatnonzero((changes.change[code] != 0) | (changes.y == code))
            _update_scores(block, rows, code, request, changes, needed)
    else:
        _update_scores(block, np.arange(len(block.y)), None, request, changes, np.arange(len(changes.rows)))


def _update_scores(
    block: Block, rows: Array, code: int | None, request: Request, changes: Changes, needed: Array
) -> None:
    """``rows`` are the block's of one class, or all."""
    n_classes, y = len(changes.beta), block.y[rows].astype(np.int64)
    scores = np.zeros((len(rows), n_classes))

    def compute(wanted: Array) -> Panel:
        landmarks = changes.landmarks if len(wanted) == len(changes.rows) else changes.landmarks[wanted]
        X = block.X if len(rows) == len(block.y) else block.X[rows]
        return Panel(changes.rows[wanted], changes.y[wanted], request.kernel.tiles(X, landmarks))

    shelf = request.cache.shelf_for(block, code, rows)
    for panel, places, served in request.cache.panels_for(shelf, changes.rows, needed, compute):
        change = np.zeros((n_classes, len(panel.rows)))
        np.add.at(change.T, places, changes.change.T[served])
        class_edges = np.searchsorted(panel.y, np.arange(n_classes + 1))
        for tile, K in panel.tiles:
            _add_scores(K, y[tile], class_edges, change, scores[tile])
    block.state[rows, n_classes:] += scores


def find_violators(block: Block, request: Request) -> Findings:
    n_classes = len(request.class_costs)
    members = {int(code): np.flatnonzero(block.y == code) for code in np.unique(block.y)}
    if request.changes:
        _update_state(block, request, request.changes, members)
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
