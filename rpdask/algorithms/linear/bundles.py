"""Plain descent for many SVMs on the same sparse rows, as for tags, classes or a list of C.

Each problem takes one lane of a vector, and each feature one cache line. Waiting for memory is most of a visit, so
sixteen problems take about as long as one. No row rests, since some problem nearly always needs it.
"""

import itertools
from time import monotonic
from typing import Any

import numpy as np

from rpdask.algorithms.linear.plain import PENALTY
from rpdask.algorithms.linear.subproblem import COST_OF_BALANCE, lowest_among
from rpdask.native.jit import Array, Matrix, row_by_row
from rpdask.native.random import bits, shuffle
from rpdask.native.rows import ask_for_row, operand, squared_norms, times
from rpdask.native.vectors import empty_lines, lanes_for, load, maximum, minimum, prefetch, splat, store

BUNDLE = lanes_for(np.float32)
_MOST_EPOCHS = 80  # text takes 10 to 30. A problem that needs more is better off with its own resting rows.
# Rows that are nearly alike but in different classes push each other along in tiny steps, and soon make up most of the
# gap. So the rows with the most slack get sweeps of their own, for which they stay in the cache.
_PLAIN_EPOCHS, _WORST_SHARE, _SWEEPS_OF_THE_WORST = 4, 0.05, 6
_FINEST_TOL = 2e-5  # that single precision reaches
_AIM = 0.6  # of the tolerance. The gap may be above its estimate, and a second round costs many sweeps.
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
        for lane in range(BUNDLE):
            total += sums[_GAP // BUNDLE, lane]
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
        if (gap + COST_OF_BALANCE * abs(balance) <= _AIM * max(tol, _FINEST_TOL) * dual).all():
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
