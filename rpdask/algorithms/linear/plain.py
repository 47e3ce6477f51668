"""Dual coordinate descent with one step size for all features, on a working set.

Where costs are low and rows short, steps of their own save no sweeps. Without them a sweep touches only the stored
entries, and many run in one call. The balance is kept near zero by an augmented Lagrangian, whose multiplier is the
intercept.
"""

from typing import Any, NamedTuple

import numpy as np

from rpdask.algorithms.linear.subproblem import Solution, Subproblem
from rpdask.native.jit import TINY, Array, row_by_row
from rpdask.native.random import bits, shuffle
from rpdask.native.rows import add_row, ask_for_row, dot, operand

_GENTLE = 2.0  # a typical cost times squared length. Rows of unit length at C = 1 have 1.
PENALTY = 0.03  # on the balance, in squared row lengths. A larger one holds the balance, but shortens every step.
_EPOCHS_BETWEEN_LOOKS = 8  # at all rows and at the clock
# A sweep estimates the gap from before its steps, and so too high: at first by this factor, and then as looks show.
_FIRST_EXCESS, _AIM = 4.0, 0.7


def is_gentle(cost: float, squared_length: float) -> bool:
    return cost * squared_length <= _GENTLE


class _Rows(NamedTuple):
    X: Any
    signs: Array
    costs: Array
    lengths: Array
    along_centre: Array
    centre: Array


@row_by_row
def _sweeps(
    rows: _Rows,
    active: Array,
    alpha: Array,
    total: Array,
    sums: tuple[float, float, float],
    penalty: float,
    tol: float,
    budget: int,
    key: np.uint64,
) -> tuple[float, int, float]:
    """Until the ``active`` rows' gap seems within ``tol``, or ``budget`` visits are spent.

    Gives b, the visits and the last estimate of the gap. ``total`` is ``sum(alpha * sign * x)`` over rows that are not
    centred, so that sparse ones stay sparse. ``sums`` are the balance, the intercept and the dual objective.
    """
    X, signs, costs, lengths, along_centre, centre = rows
    balance, b, dual = sums
    centre_length = centre_total = 0.0
    for j in range(len(centre)):
        centre_length, centre_total = centre_length + centre[j] ** 2, centre_total + centre[j] * total[j]
    visits, size, reach, gap = 0, len(active), np.inf, 0.0
    while size and visits < budget:
        shuffle(active[:size], bits(key, visits))
        gap, n_kept, n_moved, motion = 0.0, 0, 0, 0.0
        for place in range(size):
            i = active[place]
            ask_for_row(X, active[min(place + 1, size - 1)])
            score = dot(X, i, total) - centre_total + balance * (centre_length - along_centre[i])
            residual = 1 - signs[i] * (score + b + penalty * balance)
            if (alpha[i] == 0 and residual < -reach) or (alpha[i] == costs[i] and residual > reach):
                continue  # further from the margin than a typical violator, so it rests until the next look
            active[n_kept], n_kept = i, n_kept + 1
            new = min(max(alpha[i] + residual / (lengths[i] + penalty), 0.0), costs[i])
            step = new - alpha[i]
            if step != 0:
                gap += abs(residual) * (alpha[i] if residual < 0 else costs[i] - alpha[i])
                dual += step * (residual - step * lengths[i] / 2)
                alpha[i], n_moved, motion = new, n_moved + 1, motion + residual * residual
                add_row(X, i, signs[i] * step, total)
                balance, centre_total = balance + signs[i] * step, centre_total + signs[i] * step * along_centre[i]
        b, visits, size = b + penalty * balance, visits + size, n_kept
        reach = np.sqrt(motion / max(n_moved, 1))
        if gap <= tol * dual:
            break
    return b, visits, gap / max(dual, TINY)


def descend_plainly(
    problem: Subproblem, start: Solution, tol: float, epochs: float, key: np.uint64
) -> tuple[Solution, bool]:
    """Improve ``start`` with at most ``epochs`` visits a row on average. Also tells whether ``tol`` was reached."""
    rows = _Rows(
        operand(problem.X), problem.signs, problem.costs, problem.lengths, problem.along_centre, problem.centre
    )
    alpha, b, n_rows = start.alpha.copy(), float(start.b), problem.shape[0]
    held_balance = problem.total_balance - problem.signs @ problem.alpha
    (w, balance), budget, active = problem.pull(alpha), int(epochs * n_rows), np.arange(n_rows)
    total, penalty, excess = w + balance * problem.centre, PENALTY * problem.typical_length, _FIRST_EXCESS
    while True:
        sums, key = (float(balance), b, problem.mass(alpha) - w @ w / 2), np.uint64(bits(key, 0))
        allowance = min(budget, _EPOCHS_BETWEEN_LOOKS * n_rows)
        b, visits, estimate = _sweeps(rows, active, alpha, total, sums, penalty, _AIM * excess * tol, allowance, key)
        balance, budget = held_balance + problem.signs @ alpha, budget - visits - n_rows
        residuals = problem.residuals(w := total - balance * problem.centre, b)
        gap = problem.gap(alpha, w, residuals, w, balance)
        if gap <= tol or budget <= 0 or problem.time_left < 0:
            return Solution(alpha, w, b), gap <= tol
        excess = min(estimate / gap, _FIRST_EXCESS)
        settled = np.where(residuals < 0, alpha == 0, alpha == problem.costs)
        active = np.flatnonzero(~settled | (np.abs(residuals) <= np.abs(residuals[~settled]).max(initial=0)))
