"""The duality gap, from one pass over all rows in double precision.

For any model and any feasible multipliers, ``D(beta) <= the least objective <= P(W, b)``. Multipliers are made feasible
by scaling each class's, so that they sum to zero. The pass also finds which rows are active, so it brings back any that
shrinking dropped wrongly.

The SVM gets tighter bounds. Its dual term is linear, so the best multiple of beta is known. And with a large cost, a
slightly longer W is cheaper than its violations, so some multiples of W are tried too.

Under an L1 penalty, a multiple of beta has no conjugate to pay. The dual terms are concave, so they keep at least that
share of their value.
"""

from typing import Any, NamedTuple

import numpy as np

from rpdask.engine.buffers import RowState
from rpdask.engine.partitions import Block
from rpdask.engine.reduce import add_each
from rpdask.native.jit import TINY, Array, row_by_row
from rpdask.native.products import add_transposed_times, times
from rpdask.native.vectors import zeros_apart
from rpdask.solvers.linear.admm import typical_violations
from rpdask.solvers.linear.losses import objective_terms
from rpdask.solvers.linear.problem import LEFT_OUT, Problem, class_of, rows_as
from rpdask.solvers.linear.state import SolverState
from rpdask.solvers.linear.sweep import SQUARED_NORM
from rpdask.solvers.linear.weights import Weights
from rpdask.solvers.rounds import VIOLATION, are_tied, tie_width

_LENGTHENINGS = np.array([0.5, 1.5, 4.0])  # of an SVM's weights, in typical violations
_CONSTANTS_GAP = 0.5  # of the tolerance. The rest is for breaking its ties.
_ROUNDING = 1e-11  # of the multipliers' total: an imbalance beyond it means that the factors were out of date


class Candidate(NamedTuple):
    """What a pass needs beside the weights that it is to certify."""

    intercepts: Array
    centre: Array
    balancing_factors: Array
    shrinking_thresholds: Array
    """Negative for a problem that is solved, so that none of its rows stays active."""
    keeps_active: Array
    """For each problem, whether its active rows stay so, however far off they are."""
    multiples: Array
    """For each SVM, other lengths of the weights to try."""
    guesses_multipliers: bool
    """Rows that have none get those that fit the model."""
    tie_width: float


class GapSums(NamedTuple):
    """Sums over rows, for each problem."""

    losses: Array
    """Of the candidate, and then of each of its multiples."""
    dual_terms: Array
    """At the balanced multipliers."""
    class_sums: Array
    n_active: Array
    n_violators: Array
    ties: Array
    """For each side of an SVM: its rows, and those of them that lie on the other side's margin."""
    least_margins: Array
    """For each side of an SVM. This one is a minimum."""

    @classmethod
    def zeros(cls, candidate: Candidate) -> "GapSums":
        n_columns = len(candidate.intercepts)
        n_classes, n_problems = candidate.balancing_factors.shape
        least_margins = zeros_apart((n_problems, 2))
        least_margins.fill(np.inf)
        return cls(
            losses=zeros_apart((n_problems, 1 + candidate.multiples.shape[1])),
            dual_terms=zeros_apart(n_problems),
            class_sums=zeros_apart((n_classes, n_columns)),
            n_active=zeros_apart(n_problems, np.int64),
            n_violators=zeros_apart(n_problems, np.int64),
            ties=zeros_apart((n_problems, 2, 2), np.int64),
            least_margins=least_margins,
        )

    def merged(self, other: "GapSums") -> "GapSums":
        sums = add_each(self[:-1], other[:-1])
        return GapSums._make([*sums, np.minimum(self.least_margins, other.least_margins)])


def candidate_of(state: SolverState, keeps_active: Array, guesses_multipliers: bool) -> Candidate:
    problem = state.problem
    multiples = np.empty((problem.count, 0))
    if state.admm and problem.is_hinge_svm:
        multiples = 1 + np.outer(np.minimum(typical_violations(state.admm), 1), _LENGTHENINGS)
    return Candidate(
        intercepts=state.intercepts,
        centre=state.centre,
        balancing_factors=problem.loss.balancing_factors(state.class_sums),
        shrinking_thresholds=np.where(state.unsolved, state.shrinking_thresholds, -1.0),
        keeps_active=keeps_active,
        multiples=multiples,
        guesses_multipliers=guesses_multipliers,
        tie_width=tie_width(state.tol),
    )


class GapScan:
    """One shard's part of the pass."""

    def __init__(self, candidate: Candidate, problem: Problem, weights: Array) -> None:
        self.candidate = candidate
        self.problem = problem
        self.weights = weights
        self.sums = GapSums.zeros(candidate)
        self.exact = np.zeros((len(weights), 2 * problem.n_columns), order="F" if len(candidate.centre) else "C")
        """``X' beta``, and beside it the part of that which balancing takes away."""

    def add_block(self, block: Block, state: RowState, was_blank: bool) -> Array:
        """Add a block's rows to the sums, and update which of them are active. Return their scores."""
        candidate = self.candidate
        problem = self.problem
        sums = self.sums
        X = rows_as(block.X, sparse=not len(candidate.centre))
        y = np.array(block.y)  # as with the other copies: compiled code would be built again for read-only arrays
        costs = problem.row_costs(block)
        scores = times(X, self.weights) + candidate.intercepts
        beta = state["beta"]
        if was_blank and candidate.guesses_multipliers:
            beta[:] = problem.loss.multipliers(scores, y, costs)
        norms = state["norms"][:, SQUARED_NORM].astype(float) if "norms" in state else np.ones(len(y))
        beta_and_excess = np.zeros((len(y), 2 * beta.shape[1]))
        _add_rows(
            problem.loss,
            (scores, y, costs, norms, beta, state["active"]),
            tuple(map(np.array, (candidate.balancing_factors, candidate.shrinking_thresholds, candidate.keeps_active))),
            (sums.losses, sums.dual_terms, sums.class_sums, sums.n_active, sums.n_violators),
            beta_and_excess,
        )
        if problem.is_hinge_svm:
            of_margins = sums.losses, sums.least_margins, sums.ties
            multiples = np.array(candidate.multiples)
            _add_margins(problem.loss.positives, scores, y, costs, multiples, candidate.tie_width, of_margins)
        add_transposed_times(X, candidate.centre, beta_and_excess, self.exact)
        return scores


@row_by_row
def _add_rows(loss: Any, rows: Any, settings: Any, sums: Any, beta_and_excess: Array) -> None:
    scores, y, costs, norms, beta, active = rows
    factors, thresholds, keeps_active = settings
    losses, dual_terms, class_sums, n_active, n_violators = sums
    n_columns = beta.shape[1]
    size = n_columns // active.shape[1]
    for i in range(len(y)):
        for problem in range(active.shape[1]):
            label = class_of(y, i, problem)
            if label == LEFT_OUT:
                active[i, problem] = False
                continue
            factor = factors[label, problem]
            value, dual, violation = objective_terms(
                loss, problem, label, costs[i, problem], scores[i], beta[i], factor
            )
            is_near = violation >= 0 or violation * violation < thresholds[problem] * norms[i]
            stays = keeps_active[problem] and active[i, problem]
            active[i, problem] = thresholds[problem] >= 0 and (is_near or stays)
            losses[problem, 0] += value
            dual_terms[problem] += dual
            n_active[problem] += active[i, problem]
            n_violators[problem] += violation > VIOLATION
            for c in range(problem * size, (problem + 1) * size):
                beta_and_excess[i, c] = beta[i, c]
                beta_and_excess[i, n_columns + c] = (1 - factor) * beta[i, c]
                class_sums[label, c] += beta[i, c]


@row_by_row
def _add_margins(
    positives: Array, scores: Array, y: Array, costs: Array, multiples: Array, tie_width: float, sums: Any
) -> None:
    losses, least_margins, ties = sums
    for i in range(len(y)):
        for problem in range(len(positives)):
            label = class_of(y, i, problem)
            if label == LEFT_OUT:
                continue
            side = np.int64(label == positives[problem])
            margin = (2 * side - 1) * scores[i, problem]
            least_margins[problem, side] = min(least_margins[problem, side], margin)
            ties[problem, side, 0] += 1
            if margin < 1:
                ties[problem, side, 1] += abs(margin + 1) < tie_width
                for k in range(multiples.shape[1]):
                    residual = 1 - multiples[problem, k] * margin
                    losses[problem, 1 + k] += costs[i, problem] * residual if residual > 0 else 0.0


def certify(state: SolverState, candidate: Candidate, sums: GapSums, of_ranges: list[Array]) -> tuple[Array, Array]:
    """Tighten the certificate with the sums of all rows, and what `Weights.take_exact_sums` gave.

    Return each problem's objective, and the drift of its U.
    """
    problem = state.problem
    penalties, conjugates, drifts = map(problem.sum_columns, np.sum(of_ranges, axis=0)[:-1])
    largest = np.max(of_ranges, axis=0)[-1].reshape(problem.count, -1).max(axis=1)
    multiples = _lower_the_upper_bounds(state, candidate, sums, penalties)
    _raise_the_lower_bounds(state, candidate, sums, conjugates, largest)
    is_constant = _take_optimal_constants(state)
    is_better = problem.for_columns((multiples > 0) | is_constant)
    if is_better.any():
        state.ranges.run(Weights.keep_best, problem.for_columns(multiples * ~is_constant), is_better)
    state.class_sums = sums.class_sums
    state.n_active = sums.n_active
    state.n_violators = sums.n_violators
    return penalties + sums.losses[:, 0], drifts


def _lower_the_upper_bounds(state: SolverState, candidate: Candidate, sums: GapSums, penalties: Array) -> Array:
    """Return the multiple of each problem's weights that is now its best model, or else zero."""
    problem = state.problem
    certificate = state.certificate
    best_multiples = np.zeros(problem.count)
    shifts = np.zeros(problem.count)
    for index, penalty in enumerate(penalties):
        multiples = np.append(1, candidate.multiples[index])
        objectives = multiples**2 * penalty + sums.losses[index]
        objective = objectives.min()
        multiple = multiples[objectives.argmin()]
        shift = 0.0
        of_negatives, of_positives = sums.least_margins[index]
        margin = (of_negatives + of_positives) / 2
        if 0 < margin < np.inf and penalty / margin**2 < objective:  # it separates, so a multiple has no loss
            objective = penalty / margin**2
            multiple = 1 / margin
            shift = (of_negatives - of_positives) / 2
        if objective < certificate.upper[index]:
            certificate.upper[index] = objective
            best_multiples[index] = multiple
            shifts[index] = shift
    certificate.tied = np.where(best_multiples > 0, are_tied(sums.ties[..., 0], sums.ties[..., 1]), certificate.tied)
    factors = problem.for_columns(best_multiples)
    intercepts = candidate.intercepts + problem.for_columns(shifts)
    np.multiply(intercepts, factors, out=certificate.intercepts, where=factors > 0)
    return best_multiples


def _take_optimal_constants(state: SolverState) -> Array:
    """Return the SVMs whose optimum is a constant. An iterate only creeps there, but the lower bound soon proves it."""
    certificate = state.certificate
    objectives = state.problem.constant_objectives
    are_optimal = (objectives <= certificate.upper) & (
        certificate.lower >= (1 - _CONSTANTS_GAP * state.tol) * objectives
    )
    if are_optimal.any():
        of_negatives, of_positives = state.problem.side_costs[:, are_optimal]
        certificate.intercepts[are_optimal] = np.where(of_positives > of_negatives, 1, -1)
        certificate.upper[are_optimal] = objectives[are_optimal]
        certificate.tied = certificate.tied | are_optimal
    return are_optimal


def _raise_the_lower_bounds(
    state: SolverState, candidate: Candidate, sums: GapSums, conjugates: Array, largest: Array
) -> None:
    problem = state.problem
    class_sums = sums.class_sums * problem.for_columns(candidate.balancing_factors)
    imbalances = problem.sum_columns(np.abs(class_sums.sum(axis=0)))
    is_feasible = imbalances <= _ROUNDING * problem.sum_columns(np.abs(class_sums).sum(axis=0))
    multiples = np.ones(problem.count)
    with np.errstate(over="ignore"):
        if problem.is_hinge_svm:
            most = np.where(problem.has_hard_margin, np.inf, 1)
            multiples = np.minimum(sums.dual_terms / np.maximum(2 * conjugates, TINY), most)
        bounds = multiples * (sums.dual_terms - multiples * conjugates)
    if free := problem.penalty.free_dual_weight:
        bounds = np.maximum(bounds, sums.dual_terms * free / np.maximum(largest, free))
    lower = state.certificate.lower
    state.certificate.lower = np.where(is_feasible & (bounds > lower), bounds, lower)
