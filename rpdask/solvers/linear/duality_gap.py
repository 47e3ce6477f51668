"""The duality gap."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from rpdask.engine.buffers import Chunk
from rpdask.engine.reduce import add_each
from rpdask.native.jit import TINY, Array, row_by_row
from rpdask.native.products import add_transposed_times, times
from rpdask.native.vectors import zeros_apart
from rpdask.solvers.linear.losses import Loss, judge
from rpdask.solvers.linear.problem import class_of, row_costs, rows_as
from rpdask.solvers.linear.sweep import LENGTH
from rpdask.solvers.rounds import are_tied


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


_ROUNDING = 1e-11  # of the multipliers' total: an imbalance beyond it means that the factors were out of date


def by_problem(values: Array, n_problems: int) -> Array:
    """Sums over each problem's columns."""
    return values.reshape(n_problems, -1).sum(axis=1)


def squares(W: Array, n_problems: int) -> Array:
    return by_problem(np.einsum("jk,jk->k", W, W), n_problems)


@dataclass
class Certificate:
    W: Array
    b: Array
    upper: Array
    lower: Array
    tied: Array
    """For each problem, whether the last scan found many rows of both sides on one margin."""

    @classmethod
    def at_first(cls, W: Array, b: Array, n_problems: int) -> "Certificate":
        return cls(W.copy(), b.copy(), np.full(n_problems, np.inf), np.zeros(n_problems), np.zeros(n_problems, bool))

    @property
    def gaps(self) -> Array:
        return np.maximum(0, 1 - self.lower / np.maximum(self.upper, TINY))

    def take_primal(self, candidate: Candidate, found: Findings) -> None:
        size, penalties = len(self.b) // len(self.upper), squares(candidate.W, len(self.upper)) / 2
        best_stretches, shifts = np.zeros((2, len(self.upper)))  # zero where the candidate is no better
        for p, penalty in enumerate(penalties):
            stretches = np.append(1, candidate.stretches[p])
            objectives = stretches**2 * penalty + found.losses[p]
            objective, stretch, shift = objectives.min(), stretches[objectives.argmin()], 0.0
            room = found.edges[p].sum() / 2
            if 0 < room < np.inf and penalty / room**2 < objective:  # it separates, so stretching removes all loss
                objective, stretch, shift = penalty / room**2, 1 / room, (found.edges[p, 0] - found.edges[p, 1]) / 2
            if objective < self.upper[p]:
                self.upper[p], best_stretches[p], shifts[p] = objective, stretch, shift
        self.tied = are_tied(found.ties[..., 0], found.ties[..., 1])
        factors = best_stretches.repeat(size)
        np.multiply(candidate.W, factors, out=self.W, where=factors > 0)
        np.multiply(candidate.b + shifts.repeat(size), factors, out=self.b, where=factors > 0)

    def take_dual(self, candidate: Candidate, found: Findings, most_stretch: Array) -> None:
        """The balanced multipliers, times at most ``most_stretch`` where their terms are linear, and else times 1."""
        n_problems, n_columns = len(self.upper), len(self.b)
        flows = found.flows * np.repeat(candidate.factors, n_columns // n_problems, axis=1)
        imbalance, mass = (
            by_problem(own, n_problems) for own in (np.abs(flows.sum(axis=0)), np.abs(flows).sum(axis=0))
        )
        balanced = imbalance <= _ROUNDING * mass
        lengths = squares(found.pulls[:, :n_columns] - found.pulls[:, n_columns:], n_problems)
        with np.errstate(over="ignore"):
            stretch = np.where(most_stretch > 0, np.minimum(found.duals / np.maximum(lengths, TINY), most_stretch), 1)
            bounds = stretch * (found.duals - stretch * lengths / 2)
        self.lower = np.where(balanced & (bounds > self.lower), bounds, self.lower)
