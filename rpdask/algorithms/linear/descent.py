"""Dual coordinate descent, whose cost is linear in the stored entries: the solver for wide data.

The balance is kept near zero by an augmented Lagrangian, whose multiplier is the intercept.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from rpdask.algorithms.linear.compaction import compacted
from rpdask.algorithms.linear.subproblem import Solution, Subproblem
from rpdask.native.jit import TINY, Array, compiled
from rpdask.native.random import bits
from rpdask.native.rows import add_row, dot, operand

_CACHED_WIDTH = 2**17  # a w of 1 MB stays in the second-level cache
_WORTH_COMPACTING = 10  # epochs, over which its cost is won back
_PENALTY = 0.1  # on the balance, in squared row lengths. A larger one holds the balance, but shortens every step.
# Epochs between looks at all rows: before the first, with a deadline to watch, and otherwise.
_FIRST_EPOCHS, _WATCHFUL_EPOCHS, _EPOCHS = 3, 6, 30
_NEXT_GAP = 0.03  # of the last, which those epochs aim for
_MOST_ROOM = 1e6  # in goals: it stands in for the infinite cost of a hard margin


@compiled
def _epochs(
    X: Any,
    signs: Array,
    costs: Array,
    lengths: Array,
    along_centre: Array,
    centre: Array,
    penalty: float,
    active: Array,
    alpha: Array,
    total: Array,
    balance: float,
    b: float,
    goal: float,
    budget: int,
    key: np.uint64,
) -> tuple[float, int]:
    """Sweep the ``active`` rows in random order until their gap is below ``goal`` or ``budget`` visits are spent.

    ``total`` is the sum of ``alpha * sign * x`` over uncentred rows, so that sparse rows stay sparse.
    """
    centre_length, centre_total = (centre * centre).sum(), (centre * total).sum()
    visits, size, farthest = 0, len(active), np.inf
    while size and visits < budget:
        for place in range(size - 1):
            other = place + np.int64(bits(key, visits + place) % np.uint64(size - place))
            active[place], active[other] = active[other], active[place]
        gap, kept, worst = 0.0, 0, 0.0
        for i in active[:size]:
            score = dot(X, i, total) - centre_total + balance * (centre_length - along_centre[i])
            residual = 1 - signs[i] * (score + b + penalty * balance)
            if (alpha[i] == 0 and residual < -farthest) or (alpha[i] == costs[i] and residual > farthest):
                continue  # settled at a bound: left out until the caller looks at all rows again
            active[kept], kept = i, kept + 1
            new = min(max(alpha[i] + residual / (lengths[i] + penalty), 0.0), costs[i])
            if new != alpha[i]:
                gap += abs(residual) * (alpha[i] if residual < 0 else min(costs[i] - alpha[i], goal * _MOST_ROOM))
                change, alpha[i], worst = signs[i] * (new - alpha[i]), new, max(worst, abs(residual))
                add_row(X, i, change, total)
                balance, centre_total = balance + change, centre_total + change * along_centre[i]
        b, visits, size, farthest = b + penalty * balance, visits + size, kept, worst
        if gap <= goal:
            break
    return b, visits


def descend(problem: Subproblem, start: Solution, tol: float, epochs: float, key: np.uint64) -> tuple[Solution, bool]:
    """Improve ``start`` with at most ``epochs`` visits a row on average. Also tells whether ``tol`` was reached."""
    if not (problem.very_sparse and problem.shape[1] > _CACHED_WIDTH and epochs > _WORTH_COMPACTING):
        return _descend(problem, start, tol, epochs, key)
    X, total_w = compacted(problem.X, problem.total_w)
    small = replace(problem, X=X, total_w=total_w)
    solution, solved = _descend(small if small.very_sparse else problem, start, tol, epochs, key)  # the same centre
    return solution._replace(w=problem.pull(solution.alpha)[0]), solved


def _descend(problem: Subproblem, start: Solution, tol: float, epochs: float, key: np.uint64) -> tuple[Solution, bool]:
    alpha, b, n_rows = start.alpha.copy(), start.b, problem.shape[0]
    held_balance = problem.total_balance - problem.signs @ problem.alpha
    (w, balance), budget = problem.pull(alpha), int(epochs * n_rows)
    total, penalty = w + balance * problem.centre, _PENALTY * problem.typical_length
    goal, active = 0.0, np.arange(n_rows)
    between_looks = _EPOCHS if np.isinf(problem.deadline) else _WATCHFUL_EPOCHS
    while True:
        allowance = min(budget, (between_looks if goal else _FIRST_EPOCHS) * n_rows)
        b, visits = _epochs(
            operand(problem.X),
            problem.signs,
            problem.costs,
            problem.lengths,
            problem.along_centre,
            problem.centre,
            penalty,
            active,
            alpha,
            total,
            balance,
            b,
            goal or TINY,
            allowance,
            np.uint64(bits(key, budget)),
        )
        balance, budget = held_balance + problem.signs @ alpha, budget - visits - n_rows
        w = total - balance * problem.centre
        residuals = problem.residuals(w, b)
        gap = problem.gap(alpha, w, residuals, w, balance)
        if gap <= tol or budget <= 0 or problem.time_left < 0:
            return Solution(alpha, w, b), gap <= tol
        goal = max(0.5 * tol, _NEXT_GAP * min(gap, 1)) * max(problem.mass(alpha) - w @ w / 2, problem.mass(alpha) / 2)
        settled = np.where(residuals < 0, alpha == 0, alpha == problem.costs)
        active = np.flatnonzero(~settled | (np.abs(residuals) <= np.abs(residuals[~settled]).max(initial=0)))
