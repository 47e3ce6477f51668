"""Dual coordinate descent for the SVM on a working set (Hsieh, Chang, Lin, Keerthi and Sundararajan, 2008).

For each row in random order:   alpha <- clip(alpha + residual / |x|^2, 0, cost),   w <- w + change * sign * x.

The balance is kept near zero by an augmented Lagrangian, whose multiplier is the intercept. Rows that lie at a bound
and far from the margin are dropped until the next check of all rows, which is LIBLINEAR's shrinking.
"""

from typing import Any, NamedTuple

import numpy as np

from rpdask.native.jit import TINY, Array, row_by_row
from rpdask.native.products import add_row, ask_for_row, dot, operand
from rpdask.native.random import bits, shuffle
from rpdask.solvers.linear.working_set.subproblem import Solution, Subproblem

_PENALTY = 0.03  # on the balance, in squared row norms. A larger one holds the balance, but shortens every step.
_EPOCHS_BETWEEN_CHECKS = 8  # of all rows, and of the clock
_OVERESTIMATE = 4.0  # a sweep sees the gap from before its steps: at first this much too high, and then as checks show
_AIM = 0.7  # of the tolerance


class _SweptRows(NamedTuple):
    X: Any
    signs: Array
    costs: Array
    row_squares: Array
    along_centre: Array
    centre: Array


def descend(svm: Subproblem, start: Solution, tol: float, n_epochs: float, key: np.uint64) -> tuple[Solution, bool]:
    """Improve ``start`` with at most ``n_epochs`` visits a row on average. Also return whether ``tol`` was reached."""
    rows = _SweptRows(operand(svm.X), svm.signs, svm.costs, svm.row_squares, svm.along_centre, svm.centre)
    n_rows = svm.shape[0]
    alpha = start.alpha.copy()
    b = float(start.b)
    w, balance = svm.dual_weights(alpha)
    uncentred_w = w + balance * svm.centre
    penalty = _PENALTY * svm.typical_squared_norm
    active = np.arange(n_rows)
    visits_left = int(n_epochs * n_rows)
    overestimate = _OVERESTIMATE
    while True:
        key = np.uint64(bits(key, 0))
        sums = float(balance), b, svm.mass(alpha) - w @ w / 2
        goal = _AIM * overestimate * tol
        most_visits = min(visits_left, _EPOCHS_BETWEEN_CHECKS * n_rows)
        b, n_visits, estimate = _sweeps(rows, active, alpha, uncentred_w, sums, penalty, goal, most_visits, key)
        visits_left -= n_visits + n_rows
        svm.budget.spend((2 * n_visits + n_rows) * svm.X.size / n_rows)

        balance = svm.held_balance + svm.signs @ alpha
        w = uncentred_w - balance * svm.centre
        residuals = svm.residuals(w, b)
        solution = Solution(alpha, w, b)
        gap, multiple = svm.least_gap(solution, residuals, w, balance, tol)
        if gap <= tol or visits_left <= 0 or svm.budget.is_spent:
            return solution.times(multiple), gap <= tol
        overestimate = min(estimate / gap, _OVERESTIMATE)
        is_optimal = np.where(residuals < 0, alpha == 0, alpha == svm.costs)
        active = np.flatnonzero(~is_optimal | (np.abs(residuals) <= np.abs(residuals[~is_optimal]).max(initial=0)))


@row_by_row
def _sweeps(
    rows: _SweptRows,
    active: Array,
    alpha: Array,
    uncentred_w: Array,
    sums: tuple[float, float, float],
    penalty: float,
    tol: float,
    most_visits: int,
    key: np.uint64,
) -> tuple[float, int, float]:
    """Sweep until the ``active`` rows' gap seems within ``tol``. Return b, the visits and that estimate.

    ``uncentred_w`` is ``X' beta`` of the rows as they are, so that sparse ones stay sparse.
    """
    X, signs, costs, row_squares, along_centre, centre = rows
    balance, b, dual_objective = sums
    centre_squared_norm = centre_score = 0.0
    for j in range(len(centre)):
        centre_squared_norm += centre[j] ** 2
        centre_score += centre[j] * uncentred_w[j]
    n_visits = 0
    n_active = len(active)
    typical_violation = np.inf
    gap = 0.0
    while n_active and n_visits < most_visits:
        shuffle(active[:n_active], bits(key, n_visits))
        n_kept = n_moved = 0
        gap = squared_violations = 0.0
        for visit in range(n_active):
            i = active[visit]
            ask_for_row(X, active[min(visit + 1, n_active - 1)])
            score = dot(X, i, uncentred_w) - centre_score + balance * (centre_squared_norm - along_centre[i])
            residual = 1 - signs[i] * (score + b + penalty * balance)
            if (alpha[i] == 0 and residual < -typical_violation) or (
                alpha[i] == costs[i] and residual > typical_violation
            ):
                continue
            active[n_kept] = i
            n_kept += 1
            new_alpha = min(max(alpha[i] + residual / (row_squares[i] + penalty), 0.0), costs[i])
            step = new_alpha - alpha[i]
            if step != 0:
                gap += abs(residual) * (alpha[i] if residual < 0 else costs[i] - alpha[i])
                dual_objective += step * (residual - step * row_squares[i] / 2)
                alpha[i] = new_alpha
                n_moved += 1
                squared_violations += residual * residual
                add_row(X, i, signs[i] * step, uncentred_w)
                balance += signs[i] * step
                centre_score += signs[i] * step * along_centre[i]
        b += penalty * balance
        n_visits += n_active
        n_active = n_kept
        typical_violation = np.sqrt(squared_violations / max(n_moved, 1))
        if gap <= tol * dual_objective:
            break
    return b, n_visits, gap / max(dual_objective, TINY)
