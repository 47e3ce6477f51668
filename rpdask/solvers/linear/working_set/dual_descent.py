"""Dual coordinate descent.

Dual coordinate descent with one step size for all features, on a working set.

Where costs are low and rows short, steps of their own save no sweeps. Without them a sweep touches only the stored
entries, and many run in one call. The balance is kept near zero by an augmented Lagrangian, whose multiplier is the
intercept.

Plain descent for many SVMs on the same sparse rows, as for tags, classes or a list of C.

Each problem takes one shard of a vector, and each feature one cache line. Waiting for memory is most of a visit, so
sixteen problems take about as long as one. No row rests, since some problem nearly always needs it.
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
