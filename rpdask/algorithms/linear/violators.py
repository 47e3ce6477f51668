"""The linear SVM's pass: the loss of each candidate, and a random sample of the rows that object to it."""

from typing import NamedTuple

import numpy as np

from rpdask.algorithms.linear.leverage import mobility
from rpdask.algorithms.rounds import VIOLATION
from rpdask.engine.blocks import Block
from rpdask.native.jit import Array, compiled, inlined
from rpdask.native.matrices import check_squarable
from rpdask.native.rows import group_sums, times
from rpdask.summaries.lottery import Lottery, enter, merge_lotteries

AT_ZERO, AT_COST, FREE, N_KINDS = 0, 2, 4, 5
"""Kinds of row, by where the multiplier is. The first two come once for each side: add 1 for the positive."""
_SATISFIED = 0.2  # the most that a row weighs which does not object, beside 1 for one that just does
_WORST = 10.0  # beyond so many reaches a violation adds no weight, so that outliers do not fill the sample


class Candidates(NamedTuple):
    """What a scan is told. Arrays have one entry a problem. W has one column."""

    W: Array
    b: Array
    positive_class: Array
    state_column: Array
    smoothing: Array
    """For each problem, the width of its smoothing now and in the next round; zero in exact rounds."""
    reach: Array
    emphasis: Array
    """For each problem and kind of row, a factor on its weight in the sample."""
    class_costs: Array
    sample_size: int
    shared_sample: bool
    key: np.uint64
    probes: Array | None
    """Given once: they measure each row's mobility, which is then kept in the state's last column."""
    first: bool


class Findings(NamedTuple):
    losses: Array
    """For each problem, the hinge loss and the two smoothed ones."""
    edges: Array
    """For each problem and side, the smallest signed score."""
    n_violators: Array
    weights: Array
    """For each problem and kind of row, the total weight before emphasis."""
    pulls: Array
    masses: Array
    """With ``pulls``: for each smoothed problem and side, the change in the sums of ``alpha * x`` and of ``alpha``."""
    sample: Lottery


@inlined
def _smoothed_hinge(residual: float, width: float) -> float:
    inside = min(max(residual + width / 2, 0.0), width)
    return inside * inside / (2 * width) + max(residual - width / 2, 0.0)


@compiled
def _judge(
    scores: Array,
    mobilities: Array,
    y: Array,
    class_costs: Array,
    positive: int,
    widths: Array,
    reach: float,
    emphasis: Array,
    alpha: Array,
    weights: Array,
    edges: Array,
    totals: Array,
    losses: Array,
) -> int:
    smoothing, n_violators = widths[0], 0
    loss = smoothed_loss = next_smoothed_loss = 0.0
    for i in range(len(y)):
        side, cost = np.int64(y[i] == positive), class_costs[y[i]]
        margin = (2 * side - 1) * scores[i]
        residual, edges[side] = 1 - margin, min(edges[side], margin)
        loss += cost * residual if residual > 0 else 0.0
        mobility = max(1.0, mobilities[i])
        own_reach = reach * mobility * mobility
        if smoothing:
            alpha[i] = cost * min(max(0.5 + residual / smoothing, 0.0), 1.0)
            distance = max(abs(residual) - smoothing / 2, 0.0) / own_reach
            weight = 1 / (1 + distance * distance)
            smoothed_loss += cost * _smoothed_hinge(residual, smoothing)
            next_smoothed_loss += cost * _smoothed_hinge(residual, widths[1])
            n_violators += distance == 0
        else:
            at_zero, at_cost = alpha[i] <= 0, alpha[i] >= cost
            violation = (residual if at_zero else -residual if at_cost else abs(residual)) / own_reach
            weight = 1 + min(violation, _WORST) if violation >= 0 else _SATISFIED / (1 + violation * violation)
            n_violators += violation * own_reach > VIOLATION
        kind = AT_ZERO + side if alpha[i] <= 0 else AT_COST + side if alpha[i] >= cost else FREE
        totals[kind] += mobility * weight
        weights[i] += emphasis[kind] * mobility * weight
    losses[0], losses[1], losses[2] = loss, smoothed_loss, next_smoothed_loss
    return n_violators


def find_violators(block: Block, candidates: Candidates) -> Findings:
    n_problems, n_rows = len(candidates.positive_class), block.X.shape[0]
    if candidates.first:
        check_squarable(block.X, block.start)
    products = times(block.X, candidates.W) if candidates.W.any() else np.zeros((n_rows, n_problems))
    y, scores = block.y.astype(np.int32, copy=False), np.add(products.T, candidates.b[:, None], order="C")
    if candidates.probes is not None:
        block.state[:, -1] = mobility(block.X, candidates.probes)
    mobilities = block.state[:, -1].copy()
    alpha = np.ascontiguousarray(block.state.T[candidates.state_column])
    weights = np.zeros((1 if candidates.shared_sample else n_problems, n_rows))
    losses, n_violators = np.empty((n_problems, 3)), np.empty(n_problems, np.int64)
    edges, totals, pulls, masses = np.full((n_problems, 2), np.inf), np.zeros((n_problems, N_KINDS)), [], []
    for p, (positive, widths) in enumerate(zip(candidates.positive_class, candidates.smoothing, strict=True)):
        n_violators[p] = _judge(
            scores[p],
            mobilities,
            y,
            candidates.class_costs[p],
            positive,
            widths,
            candidates.reach[p],
            candidates.emphasis[p],
            alpha[p],
            weights[p % len(weights)],
            edges[p],
            totals[p],
            losses[p],
        )
        if widths[0]:
            stored = block.state[:, candidates.state_column[p]]
            changed = np.flatnonzero(alpha[p] != stored)
            change, sides = alpha[p, changed] - stored[changed], y[changed] == positive
            pulls.append(group_sums(block.X, change, sides, 2, changed))
            masses.append(np.bincount(sides, change, 2))
            stored[changed] = alpha[p, changed]
    sample = enter(weights, alpha, block.start, candidates.sample_size, candidates.key)
    return Findings(losses, edges, n_violators, totals, np.array(pulls), np.array(masses), sample)


def merge_findings(a: Findings, b: Findings) -> Findings:
    return Findings(
        a.losses + b.losses,
        np.minimum(a.edges, b.edges),
        a.n_violators + b.n_violators,
        a.weights + b.weights,
        a.pulls + b.pulls,
        a.masses + b.masses,
        merge_lotteries(a.sample, b.sample),
    )
