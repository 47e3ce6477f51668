"""One class's SVM on its working set, by dual coordinate descent, and again on only the features that matter.

Dropping a weight w costs about ``w^2 / 2`` if the others may make up for it, and far more if they stay as they are. So
the smallest go, as far as the tolerance allows, and the rest are solved for anew. The lower bound is from all features.
"""

from typing import Any, NamedTuple

import numpy as np

from rpdask.native.jit import TINY, Array, compiled_sums, row_by_row
from rpdask.native.products import add_row, ask_for_row, dot
from rpdask.native.random import bits, shuffle

_PENALTY = 0.03  # on the balance of the two sides, in squared row norms
_MOST_EPOCHS = 300  # Text takes a few dozen. Rows that need more are better off with a preconditioner.
_EPOCHS_BETWEEN_CHECKS = 6
_WORTH_A_SOLVE = 0.2  # of the weights, if they can be dropped
_N_OCTAVES = 40  # with the next: of the weights' squares, among which a threshold is sought
_STEPS_PER_OCTAVE = 2


class WorkingSet(NamedTuple):
    """Its rows have only the features that they use."""

    X: Any
    signs: Array
    costs: Array


class ClassSolution(NamedTuple):
    features: Array
    weights: Array
    intercept: float
    lower_bound: float
    is_solved: bool
    is_needed: Array
    """For each row, whether it has a multiplier in either solve."""


@compiled_sums
def solve_class(
    X: Any,
    rows: Array,
    signed_costs: Array,
    alpha: Array,
    intercept: float,
    tol: float,
    share_to_drop: float,
    slots: Array,
    key: np.uint64,
) -> ClassSolution:
    """Improve ``alpha`` in place. The dropped weights' penalty is at most ``share_to_drop`` of the objective.

    ``slots`` has a zero for each feature, as it will have again.
    """
    features, local = _with_own_features(X, rows, slots)
    working_set = WorkingSet(local, np.sign(signed_costs), np.abs(signed_costs))
    w, intercept, is_solved = _descend(working_set, len(features), alpha, intercept, tol, key)
    lower_bound = _lower_bound(working_set, len(features), alpha)
    is_needed = alpha > 0
    is_kept = np.abs(w) > _largest_to_drop(w, 2 * share_to_drop * lower_bound)
    if is_solved and is_kept.sum() < (1 - _WORTH_A_SOLVE) * (np.abs(w) > 0).sum():
        _drop_entries(local, is_kept)
        other_alpha = alpha.copy()
        w, intercept, _ = _descend(working_set, len(features), other_alpha, intercept, tol, key)
        is_needed |= other_alpha > 0
    weights = w.astype(np.float32)
    return ClassSolution(features[weights != 0], weights[weights != 0], intercept, lower_bound, is_solved, is_needed)


@compiled_sums
def _with_own_features(X: Any, rows: Array, slots: Array) -> tuple[Array, Any]:
    """Return the features that these rows use, and a copy of the rows with only those."""
    values, columns, indptr = X
    starts = np.zeros(len(rows) + 1, np.uint64)
    for number, row in enumerate(rows):
        starts[number + 1] = starts[number] + np.uint64(indptr[row + 1] - indptr[row])
    new_values = np.empty(starts[-1], values.dtype)
    new_columns = np.empty(starts[-1], np.uint32)
    features = np.empty(len(new_columns) + 1, np.int32)
    n_features = 0
    for number, row in enumerate(rows):
        ask_for_row(X, rows[min(number + 2, len(rows) - 1)])
        position = starts[number]
        for entry in range(indptr[row], indptr[row + 1]):  # with no branch, since none could be predicted
            slot = slots[columns[entry]]
            features[n_features] = columns[entry]
            n_features += slot == 0
            slot = n_features if slot == 0 else slot
            slots[columns[entry]] = slot
            new_values[position] = values[entry]
            new_columns[position] = slot - 1
            position += np.uint64(1)
    for feature in features[:n_features]:
        slots[feature] = 0
    return features[:n_features], (new_values, new_columns, starts)


@row_by_row
def _drop_entries(X: Any, is_kept: Array) -> None:
    values, columns, starts = X
    filled = start = np.uint64(0)
    for row in range(len(starts) - 1):
        for entry in range(start, starts[row + 1]):
            values[filled] = values[entry]
            columns[filled] = columns[entry]
            filled += np.uint64(is_kept[columns[entry]])
        start = starts[row + 1]
        starts[row + 1] = filled


@compiled_sums
def _largest_to_drop(w: Array, most_squares: float) -> float:
    """Return about the size up to which the weights' squares add up to ``most_squares``."""
    totals = np.zeros(_N_OCTAVES * _STEPS_PER_OCTAVE)
    for weight in w:
        if 0 < weight * weight < most_squares:
            step = _STEPS_PER_OCTAVE * np.log2(most_squares / (weight * weight))
            totals[int(min(step, len(totals) - 1))] += weight * weight
    total = 0.0
    for step in range(len(totals) - 1, -1, -1):
        total += totals[step]
        if total > most_squares:
            return np.sqrt(most_squares * 2 ** (-(step + 1) / _STEPS_PER_OCTAVE))
    return np.sqrt(max(most_squares, 0.0))


@compiled_sums
def _lower_bound(working_set: WorkingSet, n_features: int, alpha: Array) -> float:
    """Return the dual objective, with the heavier side's multipliers scaled down to balance the other's."""
    X, signs, _ = working_set
    of_sides = np.zeros(2)
    for row in range(len(alpha)):
        of_sides[int(signs[row] > 0)] += alpha[row]
    factors = of_sides.min() / np.maximum(of_sides, TINY)
    w = np.zeros(n_features)
    for row in range(len(alpha)):
        if alpha[row]:
            add_row(X, row, signs[row] * alpha[row] * factors[int(signs[row] > 0)], w)
    return 2 * of_sides.min() - (w * w).sum() / 2


@compiled_sums
def _descend(
    working_set: WorkingSet, n_features: int, alpha: Array, intercept: float, tol: float, key: np.uint64
) -> tuple[Array, float, bool]:
    """Return the weights, the intercept, and whether the working set's gap seems within ``tol``."""
    X, signs, costs = working_set
    values, _, starts = X
    n_rows = len(alpha)
    w = np.zeros(n_features)
    squares = np.zeros(n_rows)
    for row in range(n_rows):
        for entry in range(starts[row], starts[row + 1]):
            squares[row] += np.float64(values[entry]) ** 2
        if alpha[row]:
            add_row(X, row, signs[row] * alpha[row], w)
    penalty = _PENALTY * squares.mean() + TINY
    active = np.arange(n_rows)
    n_active = n_rows
    n_visits = 0
    goal = tol * max(alpha.sum() - (w * w).sum() / 2, 0.0)
    while n_visits < _MOST_EPOCHS * n_rows:
        most_visits = _EPOCHS_BETWEEN_CHECKS * n_rows
        state = w, alpha, active[:n_active]
        intercept, visits = _sweeps(working_set, squares, state, intercept, penalty, goal, most_visits, key)
        n_visits += visits + n_rows
        key = bits(key, n_visits)
        residuals = np.empty(n_rows)
        gap = largest_wrong = 0.0
        for row in range(n_rows):
            residual = residuals[row] = 1 - signs[row] * (dot(X, row, w) + intercept)
            of_row = residual * ((costs[row] if residual > 0 else 0.0) - alpha[row])
            gap += of_row
            largest_wrong = max(largest_wrong, abs(residual) * (of_row > 0))
        goal = tol * (alpha.sum() - (w * w).sum() / 2)
        if gap + 2 * abs((signs * alpha).sum()) <= goal:
            return w, intercept, True
        n_active = 0
        for row in range(n_rows):
            active[n_active] = row
            n_active += abs(residuals[row]) <= largest_wrong
    return w, intercept, False


@row_by_row
def _sweeps(
    working_set: WorkingSet,
    squares: Array,
    state: Any,
    intercept: float,
    penalty: float,
    goal: float,
    most_visits: int,
    key: np.uint64,
) -> tuple[float, int]:
    """Sweep until the active rows' gap seems below the ``goal``. The intercept is the multiplier of the balance."""
    X, signs, costs = working_set
    w, alpha, active = state
    balance = 0.0
    for row in range(len(alpha)):
        balance += signs[row] * alpha[row]
    n_active = len(active)
    n_visits = 0
    typical_violation = np.inf
    while n_active and n_visits < most_visits:
        shuffle(active[:n_active], bits(key, n_visits))
        n_kept = n_moved = 0
        gap = squared_violations = 0.0
        for visit in range(n_active):
            row = active[visit]
            ask_for_row(X, active[min(visit + 1, n_active - 1)])
            residual = 1 - signs[row] * (dot(X, row, w) + intercept + penalty * balance)
            change = min(max(alpha[row] + residual / (squares[row] + penalty), 0.0), costs[row]) - alpha[row]
            active[n_kept] = row
            n_kept += change != 0 or abs(residual) <= typical_violation
            if change:
                gap += abs(residual) * (alpha[row] if residual < 0 else costs[row] - alpha[row])
                squared_violations += residual * residual
                n_moved += 1
                alpha[row] = min(max(alpha[row] + change, 0.0), costs[row])
                add_row(X, row, signs[row] * change, w)
                balance += signs[row] * change
        intercept += penalty * balance
        n_visits += n_active
        n_active = n_kept
        typical_violation = np.sqrt(squared_violations / max(n_moved, 1))
        if gap / 2 + abs(balance) <= goal:
            break
    return intercept, n_visits
