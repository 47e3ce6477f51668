"""The SVM on a working set: descent in one lane where that is cheaper, and Newton's method where it is not enough."""

import numpy as np
from scipy.sparse import issparse

from rpdask.algorithms.linear.descent import Descent, start_consensus
from rpdask.algorithms.linear.hessian import MAX_FACTORED
from rpdask.algorithms.linear.hinge import Hinge
from rpdask.algorithms.linear.newton import Newton
from rpdask.algorithms.linear.plain import descend_plainly, is_gentle
from rpdask.algorithms.linear.subproblem import Solution, Subproblem
from rpdask.algorithms.linear.survey import Surveying
from rpdask.algorithms.linear.sweep import LENGTH
from rpdask.engine.blocks import Block
from rpdask.engine.sittings import Chunk
from rpdask.native.random import bits

ALWAYS_NEWTON = 256  # up to this rank, a Newton step costs less than the sweeps that it saves
_HARSH = 300  # a cost times squared length, beyond which descent on dense rows rarely ends in its time
_FINE_SHARE, _ROUGH_SHARE = 1e-4, 0.1  # of the tolerance, for Newton's method where it is cheap, and where it is not
# Of the tolerance. The rest is for any rows that are held fixed, and for balancing.
_DESCENT_SHARE, _DESCENT_SHARE_OF_ALL = 0.4, 0.9
_LEAST_EPOCHS, _RANK_AN_EPOCH = 20, 8  # descent gets about the time that Newton's method would take
_SWEEP_OVERHEAD = 300  # in rows, which take as long as the rest of a sweep
_SWEEPS_BETWEEN_LOOKS = 10  # at all rows, which wakes those that rest wrongly


def solve_margin(
    problem: Subproblem, start: Solution, tol: float, complete: bool, key: np.uint64
) -> tuple[Solution, bool]:
    """A ``complete`` working set has all rows. Also tells whether it has proven that there is no hard margin."""
    solution, rank, solved = problem.centred(start), min(problem.shape), False
    cost = problem.costs.mean()
    hopeless = cost * problem.typical_length > _HARSH and rank <= MAX_FACTORED and not problem.very_sparse
    descends = rank > ALWAYS_NEWTON and not len(problem.large) and not hopeless
    if descends:
        epochs = _LEAST_EPOCHS + min(rank, MAX_FACTORED) / _RANK_AN_EPOCH
        method = descend_plainly if is_gentle(cost, problem.typical_length) else descend
        share = _DESCENT_SHARE_OF_ALL if complete else _DESCENT_SHARE
        solution, solved = method(problem, solution, share * tol, epochs, key)
        if solved and np.isfinite(problem.costs).all():
            return problem.uncentred(solution), False
    if not solved and not (descends and problem.time_left < 0):
        solution = Newton(problem).exact(solution, tol * (_FINE_SHARE if rank <= ALWAYS_NEWTON else _ROUGH_SHARE))
    held_balance = problem.total_balance - problem.signs @ problem.alpha
    solution = solution._replace(b=problem.best_intercept(solution.w, solution.b, held_balance))
    hard = bool(np.isinf(problem.costs).any())
    return problem.uncentred(solution), hard and problem.hulls_touch(solution.alpha, *problem.pull(solution.alpha))


def descend(problem: Subproblem, start: Solution, tol: float, epochs: float, key: np.uint64) -> tuple[Solution, bool]:
    """Improve ``start`` with at most ``epochs`` visits a row on average. Also tells whether ``tol`` was reached."""
    X, signs, (n_rows, _) = problem.X, problem.signs, problem.shape
    loss, class_costs, is_open = Hinge(np.array([1])), np.ones((2, 1)), np.ones(1, bool)
    survey = Surveying(problem.shape, issparse(X), key).of(X)
    consensus = start_consensus(survey, n_rows, loss, problem.costs.mean(keepdims=True), 1, tol)
    shift = consensus.metric.centre - problem.centre  # from the problem's centre to the metric's
    consensus.place(start.w[:, None].copy(), np.array([start.b + shift @ start.w]))
    notes = consensus.metric.notes(X, consensus.dtype)
    state = {"beta": (signs * start.alpha)[:, None], "awake": np.ones((n_rows, 1), bool), "notes": notes}
    chunk = Chunk(Block(X, (signs[:, None] > 0).astype(np.int32), 0, np.empty(0), problem.costs), None, state)
    budget, goal, (pulled, balance) = epochs * n_rows, 0.0, problem.pull(start.alpha)
    while True:
        consensus.U, consensus.balances = (pulled - balance * shift)[:, None], np.array([balance])
        for _ in range(_SWEEPS_BETWEEN_LOOKS):
            key = np.uint64(bits(key, 0))
            lane = Descent(consensus.orders(is_open, key), 0, loss, class_costs, consensus.metric, issparse(X))
            lane.visit([chunk])
            progress = lane.end()
            budget -= progress.n_visits + _SWEEP_OVERHEAD
            # It gets no goal to calm down for: the rows that are held fixed feel even a small lag.
            if consensus.combine(progress, is_open, 0.0).item() < goal:
                break
        alpha, w = signs * state["beta"][:, 0], consensus.W[:, 0].copy()
        b, (pulled, balance) = float(consensus.b[0] - shift @ w), problem.pull(alpha)
        residuals, budget = problem.residuals(w, b), budget - n_rows
        gap = problem.gap(alpha, w, residuals, pulled, balance)
        if gap <= tol or budget <= 0 or problem.time_left < 0:
            return Solution(alpha, w, b), gap <= tol
        goal = tol / 2 * max(problem.mass(alpha) - w @ w / 2, problem.mass(alpha) / 2)
        leeway = np.where(alpha <= 0, -residuals, np.where(alpha >= problem.costs, residuals, 0))
        state["awake"][:, 0] = (leeway <= 0) | (leeway**2 < consensus.reaches * notes[:, LENGTH])
