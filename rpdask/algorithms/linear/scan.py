"""A look at all rows, in double precision: both objectives of the current candidate, and which rows are awake."""

from typing import Any, NamedTuple

import numpy as np

from rpdask.algorithms.linear.losses import Loss, judge
from rpdask.algorithms.linear.state import row_costs, rows_as
from rpdask.algorithms.linear.sweep import LENGTH
from rpdask.algorithms.linear.targets import class_of
from rpdask.engine.passes import add_each
from rpdask.engine.sittings import Chunk
from rpdask.native.jit import Array, row_by_row
from rpdask.native.rows import add_transposed_times, times
from rpdask.native.vectors import zeros_apart


class Candidate(NamedTuple):
    W: Array
    b: Array
    centre: Array
    """Dense rows are summed about it, so that a large offset costs no digits. It is empty for sparse rows."""
    factors: Array
    """For each class and problem: what balances the multipliers, if they still are as the driver knows them."""
    reaches: Array
    keeps: Array
    """For each problem, whether its awake rows stay awake, however far off they are."""
    stretches: Array
    """For each problem of a margin, other lengths of the candidate to try."""
    guesses: bool
    """Rows that have no multipliers get those that fit the candidate."""
    tie_width: float
    """How near the other side's margin a row lies, if only noise tells it from that side's rows."""


class Findings(NamedTuple):
    losses: Array
    """For each problem: of the candidate, and then of each of its stretches."""
    duals: Array
    """The rows' terms of the dual objective, for the balanced multipliers."""
    pulls: Array
    """``X' beta``, and beside it the part of that which balancing takes away."""
    flows: Array
    n_awake: Array
    n_violators: Array
    ties: Array
    """For each problem of a margin and each side: its rows, and those of them that lie on the other side's margin."""
    edges: Array
    """For each problem of a margin, the smallest signed score of the negative and of the positive rows."""


def merge_findings(a: Findings, b: Findings) -> Findings:
    return Findings._make([*add_each(a[:-1], b[:-1]), np.minimum(a.edges, b.edges)])


def no_findings(candidate: Candidate) -> Findings:
    (width, n_columns), (n_classes, n_problems) = candidate.W.shape, candidate.factors.shape
    (edges := zeros_apart((n_problems, 2))).fill(np.inf)
    return Findings(
        zeros_apart((n_problems, 1 + candidate.stretches.shape[1])),
        zeros_apart(n_problems),
        np.zeros((width, 2 * n_columns), order="F" if len(candidate.centre) else "C"),
        zeros_apart((n_classes, n_columns)),
        zeros_apart(n_problems, np.int64),
        zeros_apart(n_problems, np.int64),
        zeros_apart((n_problems, 2, 2), np.int64),
        edges,
    )


@row_by_row
def _judge_rows(
    loss: Any,
    scores: Array,
    y: Array,
    costs: Array,
    lengths: Array,
    factors: Array,
    reaches: Array,
    keeps: Array,
    least_violation: float,
    beta: Array,
    awake: Array,
    pulled: Array,
    sums: Any,
) -> None:
    losses, duals, flows, n_awake, n_violators = sums
    n_columns = beta.shape[1]
    size = n_columns // awake.shape[1]
    for i in range(len(y)):
        for p in range(awake.shape[1]):
            own = class_of(y, i, p)
            factor = factors[own, p]
            value, dual, leeway = judge(loss, p, own, costs[i, p], scores[i], beta[i], factor)
            near = leeway <= 0 or leeway * leeway < reaches[p] * lengths[i]
            awake[i, p] = reaches[p] >= 0 and (near or (keeps[p] and awake[i, p]))
            losses[p, 0] += value
            duals[p] += dual
            n_awake[p] += awake[i, p]
            n_violators[p] += leeway < -least_violation
            for c in range(p * size, (p + 1) * size):
                pulled[i, c], pulled[i, n_columns + c] = beta[i, c], (1 - factor) * beta[i, c]
                flows[own, c] += beta[i, c]


@row_by_row
def _judge_margins(
    positives: Array, scores: Array, y: Array, costs: Array, stretches: Array, tie_width: float, sums: Any
) -> None:
    losses, edges, ties = sums
    for i in range(len(y)):
        for p in range(len(positives)):
            side = np.int64(class_of(y, i, p) == positives[p])
            margin = (2 * side - 1) * scores[i, p]
            edges[p, side] = min(edges[p, side], margin)
            ties[p, side, 0] += 1
            if margin < 1:
                ties[p, side, 1] += abs(margin + 1) < tie_width
                for k in range(stretches.shape[1]):
                    residual = 1 - stretches[p, k] * margin
                    losses[p, 1 + k] += costs[i, p] * residual if residual > 0 else 0.0


def scan(
    chunk: Chunk, blank: bool, candidate: Candidate, loss: Loss, class_costs: Array, least: float, found: Findings
) -> None:
    """Adds to ``found``. Violations below ``least`` are not counted."""
    (block, _, state), sparse = chunk, not len(candidate.centre)
    X, y, costs = rows_as(block.X, sparse), np.array(block.y), row_costs(block, class_costs)
    scores, beta = times(X, candidate.W) + candidate.b, state["beta"]
    if blank and candidate.guesses:
        beta[:] = loss.multipliers(scores, y, costs)
    lengths = state["notes"][:, LENGTH].astype(float) if "notes" in state else np.ones(len(y))
    pulled = np.empty((len(y), 2 * beta.shape[1]))
    sums = found.losses, found.duals, found.flows, found.n_awake, found.n_violators
    factors, reaches, keeps = map(np.array, (candidate.factors, candidate.reaches, candidate.keeps))
    _judge_rows(loss, scores, y, costs, lengths, factors, reaches, keeps, least, beta, state["awake"], pulled, sums)
    if loss.has_margin:
        of_margins = found.losses, found.edges, found.ties
        _judge_margins(loss.positives, scores, y, costs, np.array(candidate.stretches), candidate.tie_width, of_margins)
    add_transposed_times(X, candidate.centre, pulled, found.pulls)
