"""Dual coordinate descent for the SVM on a working set (Hsieh, Chang, Lin, Keerthi and Sundararajan, 2008).

For each row in random order:   alpha <- clip(alpha + residual / |x|^2, 0, cost),   w <- w + change * sign * x.

The balance is kept near zero by an augmented Lagrangian, whose multiplier is the intercept. Rows that lie at a bound
and far from the margin are dropped until the next check of all rows, which is LIBLINEAR's shrinking.
"""

import itertools
from time import monotonic
from typing import Any, NamedTuple

import numpy as np

from rpdask.native.jit import TINY, Array, Matrix, row_by_row
from rpdask.native.products import add_row, ask_for_row, dot, operand, squared_norms, times
from rpdask.native.random import bits, shuffle
from rpdask.native.vectors import empty_lines, lanes_for, load, maximum, minimum, prefetch, splat, store
from rpdask.solvers.linear.working_set.subproblem import COST_OF_BALANCE, Solution, Subproblem, lowest_among

PENALTY = 0.03  # on the balance, in squared row lengths. A larger one holds the balance, but shortens every step.
_EPOCHS_BETWEEN_CHECKS = 8  # of all rows, and of the clock
_OVERESTIMATE = 4.0  # a sweep sees the gap from before its steps: at first this much too high, and then as checks show
_AIM = 0.7  # of the tolerance


class _SweptRows(NamedTuple):
    X: Any
    signs: Array
    costs: Array
    lengths: Array
    along_centre: Array
    centre: Array


def descend(svm: Subproblem, start: Solution, tol: float, n_epochs: float, key: np.uint64) -> tuple[Solution, bool]:
    """Improve ``start`` with at most ``n_epochs`` visits a row on average. Also return whether ``tol`` was reached."""
    rows = _SweptRows(operand(svm.X), svm.signs, svm.costs, svm.lengths, svm.along_centre, svm.centre)
    n_rows = svm.shape[0]
    alpha = start.alpha.copy()
    b = float(start.b)
    w, balance = svm.dual_weights(alpha)
    uncentred_w = w + balance * svm.centre
    penalty = PENALTY * svm.typical_length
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

        balance = svm.held_balance + svm.signs @ alpha
        w = uncentred_w - balance * svm.centre
        residuals = svm.residuals(w, b)
        gap = svm.gap(alpha, w, residuals, w, balance)
        if gap <= tol or visits_left <= 0 or svm.time_left < 0:
            return Solution(alpha, w, b), gap <= tol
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
    X, signs, costs, lengths, along_centre, centre = rows
    balance, b, dual_objective = sums
    centre_length = centre_score = 0.0
    for j in range(len(centre)):
        centre_length += centre[j] ** 2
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
            score = dot(X, i, uncentred_w) - centre_score + balance * (centre_length - along_centre[i])
            residual = 1 - signs[i] * (score + b + penalty * balance)
            if (alpha[i] == 0 and residual < -typical_violation) or (
                alpha[i] == costs[i] and residual > typical_violation
            ):
                continue
            active[n_kept] = i
            n_kept += 1
            new_alpha = min(max(alpha[i] + residual / (lengths[i] + penalty), 0.0), costs[i])
            step = new_alpha - alpha[i]
            if step != 0:
                gap += abs(residual) * (alpha[i] if residual < 0 else costs[i] - alpha[i])
                dual_objective += step * (residual - step * lengths[i] / 2)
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


BUNDLE = lanes_for(np.float32)
_MOST_EPOCHS = 80  # text takes 10 to 30. A problem that needs more is better off with its own resting rows.
# Rows that are nearly alike but in different classes push each other along in tiny steps, and soon make up most of the
# gap. So the rows with the most slack get sweeps of their own, for which they stay in the cache.
_PLAIN_EPOCHS, _WORST_SHARE, _SWEEPS_OF_THE_WORST = 4, 0.05, 6
_FINEST_TOL = 2e-5  # that single precision reaches
_BUNDLE_AIM = 0.6  # of the tolerance. The gap may be above its estimate, and a second round costs many sweeps.
_NEAR, _FAR = 2, 6  # rows ahead: for their weights, and for their entries, which tell where those are
_BALANCE, _INTERCEPT, _DUAL, _GAP = (BUNDLE * line for line in range(4))
_HUGE = 1e30  # times a signed cost, and cut at 1, it gives the sign


@row_by_row
def _sweep(
    X: Any, order: Array, lengths: Array, rows: Array, W: Array, sums: Array, penalty: float, slacks: Array
) -> None:
    """``rows`` has two lines for each: its signed costs, and its signed multipliers. ``slacks`` get their gaps."""
    values, features, starts = X
    zero, one, half, stiffness = splat(W, 0), splat(W, 1), splat(W, 0.5), splat(W, penalty)
    balance, b, dual, gap = load(sums, _BALANCE), load(sums, _INTERCEPT), load(sums, _DUAL), zero
    for place, i in enumerate(order):
        near, far = order[min(place + _NEAR, len(order) - 1)], order[min(place + _FAR, len(order) - 1)]
        ask_for_row(X, far)
        prefetch(rows, 2 * BUNDLE * far)
        prefetch(rows, 2 * BUNDLE * far + BUNDLE)
        for entry in range(starts[near], starts[near + 1]):
            prefetch(W, BUNDLE * features[entry])
        score = b + stiffness * balance
        for entry in range(starts[i], starts[i + 1]):
            score = score + splat(W, values[entry]) * load(W, BUNDLE * features[entry])
        bound, beta = load(rows, 2 * BUNDLE * i), load(rows, 2 * BUNDLE * i + BUNDLE)
        slope = minimum(maximum(bound * splat(W, _HUGE), zero - one), one) - score
        low, high = minimum(bound, zero), maximum(bound, zero)
        new = minimum(maximum(beta + slope * splat(W, 1 / (lengths[i] + penalty)), low), high)
        step = new - beta
        slack = maximum(slope * (high - beta), slope * (low - beta))
        store(sums, _GAP, slack)
        gap, total = gap + slack, np.float32(0)
        for shard in range(BUNDLE):
            total += sums[_GAP // BUNDLE, shard]
        slacks[i] = total
        dual = dual + step * (slope + stiffness * balance + b - half * step * splat(W, lengths[i]))
        balance = balance + step
        store(rows, 2 * BUNDLE * i + BUNDLE, new)
        for entry in range(starts[i], starts[i + 1]):
            at = BUNDLE * features[entry]
            store(W, at, load(W, at) + splat(W, values[entry]) * step)
    store(sums, _BALANCE, balance)
    store(sums, _DUAL, dual)
    store(sums, _GAP, gap)


def descend_together(
    X: Matrix, signed_costs: Array, tol: float, deadline: float, key: np.uint64
) -> tuple[Array, Array, Array]:
    """From zero, with a column of costs for each problem. Gives the signed multipliers, the weights and intercepts."""
    (n_rows, count), order = signed_costs.shape, np.arange(X.shape[0], dtype=np.int32)
    rows, W, sums = (empty_lines(size, np.float32) for size in (2 * n_rows, X.shape[1], 4))
    rows[:], W[:], sums[:] = 0, 0, 0
    rows[::2, :count] = signed_costs
    lengths, entries = squared_norms(X).astype(np.float32), (X.data.astype(np.float32), *operand(X)[1:])
    penalty = PENALTY * (float(lengths.mean()) or 1.0)
    slacks, draws = np.empty(n_rows, np.float32), itertools.count()

    def sweep(some: Array) -> None:
        shuffle(some, np.uint64(bits(key, next(draws))))
        _sweep(entries, some, lengths, rows, W, sums, penalty, slacks)

    for epoch in range(_MOST_EPOCHS):
        sweep(order)
        balance, b, dual, gap = sums[:, :count]
        b += penalty * balance  # only once all rows have had their say
        if (gap + COST_OF_BALANCE * abs(balance) <= _BUNDLE_AIM * max(tol, _FINEST_TOL) * dual).all():
            break
        if monotonic() > deadline:
            break
        if epoch >= _PLAIN_EPOCHS:
            worst = np.argpartition(slacks, first := int((1 - _WORST_SHARE) * n_rows))[first:].astype(np.int32)
            for _ in range(_SWEEPS_OF_THE_WORST):
                sweep(worst)
    low, high = np.minimum(signed_costs, 0), np.maximum(signed_costs, 0)  # the sweeps had them rounded
    weights = W[:, :count].astype(float)
    intercepts = map(_best_intercept, times(X, weights).T, signed_costs.T, b.tolist())
    return np.clip(rows[1::2, :count], low, high), weights, np.array(list(intercepts))


def _best_intercept(scores: Array, signed_costs: Array, b: float) -> float:
    """It takes out most of the noise of the last steps."""
    return lowest_among(np.sign(signed_costs) - scores, np.abs(signed_costs), -signed_costs.clip(0).sum(), b)
