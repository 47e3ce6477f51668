"""The kernel SVM on a working set, by sequential minimal optimisation (SMO). With ``beta = sign * alpha``, it solves

    maximise  signs' beta - beta' K beta / 2   with  low <= beta <= high  and  sum(beta) fixed.

The gradient is ``g = sign - score``. That is also the intercept that would put a row on the margin, so at the optimum
the free rows' gradients agree. A step takes the row i with the largest g among those that can rise, and among those
that can fall the row j with the largest ``(g_i - g_j)^2 / a``, where ``a = K_ii + K_jj - 2 K_ij``. It moves
``(g_i - g_j) / a`` from j to i, as far as the bounds allow. Between runs of steps, the duality gap is checked.

Platt (1998), "Sequential minimal optimization: a fast algorithm for training support vector machines".
Fan, Chen and Lin (2005), "Working set selection using second order information for training support vector machines".
"""

from time import monotonic
from typing import NamedTuple

import numpy as np
from scipy import linalg

from rpdask.native.jit import TINY, Array, compiled, inlined
from rpdask.native.products import weighted_sum
from rpdask.solvers.linear.working_set.hinge_newton import HingeNewton
from rpdask.solvers.linear.working_set.subproblem import Solution, Subproblem, effective_costs
from rpdask.solvers.rounds import Budget

_BASE_STEPS = 20_000  # the budget, with the next
_STEPS_PER_ROW = 60  # a well-conditioned problem needs a few; more mean that SMO has stalled
_STEPS_BETWEEN_CHECKS = 200  # a check computes the gradients exactly
_COST_OF_A_CHECK = 10  # in steps
_TIGHTENING = 0.3  # of the largest violation, which the next steps aim for
_MIN_VIOLATION = 1e-13  # gradients that differ by rounding
_MIN_CURVATURE = 1e-12  # of the diagonal: that of a pair of equal rows
_MAX_OFFSET = 1e12  # so that no key leaves the range of float32
_MAX_FACTORED = 3000  # rows, whose kernel matrix is decomposed in some seconds
_MIN_EIGENVALUE = 1e-15  # of the largest; the rest are rounding
_NEWTON_TOL_SHARE = 0.1  # making Newton's multipliers feasible loses a little


class KernelProblem(NamedTuple):
    """A working set. ``scores`` and ``dual`` are those of the start, and include the rows that are held fixed."""

    K: Array
    signs: Array
    costs: Array
    scores: Array  # without the intercept
    dual: float  # the objective
    complete: bool  # no rows are held fixed


class KernelSolution(NamedTuple):
    beta: Array
    b: float


def solve_kernel_svm(problem: KernelProblem, start: KernelSolution, tol: float, deadline: float) -> KernelSolution:
    """Bring these rows' share of the relative duality gap down to ``tol``."""
    K, signs, costs, scores, start_dual, complete = problem
    low, high = np.where(signs > 0, 0.0, -costs), np.where(signs > 0, costs, 0.0)
    beta, b = start.beta.copy(), start.b
    gradient = signs - scores
    budget = full_budget = _BASE_STEPS + _STEPS_PER_ROW * len(K)
    eps = _TIGHTENING
    while budget > 0 and eps > _MIN_VIOLATION and (budget > full_budget - len(K) or monotonic() < deadline):
        can_rise, can_fall = beta < high, beta > low
        b = _intercept(gradient, can_rise, can_fall, b)
        residuals = signs * (gradient - b)
        dual = start_dual + (beta - start.beta) @ (gradient + signs - scores) / 2
        gap = effective_costs(costs, 2 * dual) @ np.maximum(residuals, 0) - np.abs(beta) @ residuals
        violation = gradient[can_rise].max(initial=-np.inf) - gradient[can_fall].min(initial=np.inf)
        if gap < tol * dual or violation <= _MIN_VIOLATION:
            return KernelSolution(beta, b)

        eps = min(eps, _TIGHTENING * violation)
        offsets = ((gradient - b) / eps).clip(-_MAX_OFFSET, _MAX_OFFSET).astype(np.float32)
        max_steps = min(budget, max(_STEPS_BETWEEN_CHECKS, len(K)))
        before = beta.copy()
        budget -= _COST_OF_A_CHECK + _smo_steps(K, low, high, beta, offsets, eps, max_steps)
        moved = np.flatnonzero(beta != before)
        gradient -= weighted_sum(K, (beta - before)[moved], moved)
    if complete and len(K) <= _MAX_FACTORED and monotonic() < deadline:
        return _solve_by_newton(K, signs, costs, tol, deadline)
    return KernelSolution(beta, _intercept(gradient, beta < high, beta > low, b))


@compiled
def _smo_steps(K: Array, low: Array, high: Array, beta: Array, offsets: Array, eps: float, max_steps: int) -> int:
    """Take steps until the gradients agree within ``eps``, and return their number.

    The gradients come as ``offsets`` from the intercept, in units of ``eps``. So float32 will do at any tolerance.
    """
    n, real = len(K), K.dtype.type
    diagonal = np.diag(K)
    mask = np.int32(2 ** int(np.ceil(np.log2(n))) - 1)
    largest = max(np.abs(diagonal).max(), np.finfo(K.dtype).tiny / _MIN_CURVATURE**2)  # so that no move overflows
    min_curvature = real(_MIN_CURVATURE * largest)
    unit = real(1 / largest)
    free, barred = np.float32(0), np.float32(-np.inf)  # added to keys, in place of a branch
    barred_up, barred_down = np.where(beta < high, free, barred), np.where(beta > low, free, barred)
    bottom = (offsets - barred_down).min()
    change = real(0)
    row_i, row_j = K[0], K[0]
    for step in range(max_steps):
        key_i = key_j = key_bottom = np.int32(0)
        for t in range(n):  # apply the last step to the gradients, and choose i
            offsets[t] -= np.float32(change * (row_i[t] - row_j[t]))
            key_i = max(key_i, _argmax_key(offsets[t] - bottom + barred_up[t], t, mask))
        i = key_i & mask
        top = offsets[i] + barred_up[i]
        diagonal_i, row_i = diagonal[i], K[i]
        for t in range(n):  # choose j
            slope = top - offsets[t] + barred_down[t]
            curvature = np.float32(unit * max((diagonal_i - row_i[t]) + (diagonal[t] - row_i[t]), min_curvature))
            key_j = max(key_j, _argmax_key(slope * abs(slope) / curvature, t, mask))
            key_bottom = max(key_bottom, _argmax_key(slope, t, mask))
        j = key_j & mask
        bottom = offsets[key_bottom & mask]
        if key_j <= mask or top - bottom <= 1:
            return step
        move = eps * (top - offsets[j]) / max(np.float64(diagonal_i) + diagonal[j] - 2 * row_i[j], min_curvature)
        move = min(move, high[i] - beta[i], beta[j] - low[j])
        beta[i] = high[i] if move == high[i] - beta[i] else beta[i] + move
        beta[j] = low[j] if move == beta[j] - low[j] else beta[j] - move
        for moved in i, j:
            barred_up[moved] = free if beta[moved] < high[moved] else barred
            barred_down[moved] = free if beta[moved] > low[moved] else barred
        change = real(move / eps)
        row_j = K[j]
    return max_steps


@inlined
def _argmax_key(value: np.float32, index: int, mask: np.int32) -> np.int32:
    """Pack ``index`` into the low bits of a positive value, so that an argmax is a max of integers, and vectorises."""
    return np.int32(np.float32(value).view(np.int32) & ~mask | np.int32(index))


def _intercept(gradient: Array, can_rise: Array, can_fall: Array, default: float) -> float:
    """Return the free rows' mean gradient, or with none the middle of the range that the others allow."""
    if (can_rise & can_fall).any():
        return float(gradient[can_rise & can_fall].mean())
    ends = [pick(gradient[rows]) for rows, pick in ((can_rise, np.max), (can_fall, np.min)) if rows.any()]
    return float(np.mean(ends)) if ends else default


def _solve_by_newton(K: Array, signs: Array, costs: Array, tol: float, deadline: float) -> KernelSolution:
    """Solve the linear SVM on a square root of K, for when K is so ill conditioned that SMO stalls."""
    values, vectors = linalg.eigh(K.astype(np.float64), driver="evd")
    kept = values >= min(values[-1], _MIN_EIGENVALUE * values[-1])
    X = np.ascontiguousarray(vectors[:, kept] * np.sqrt(np.abs(values[kept])))
    zeros, origin = np.zeros(len(X)), np.zeros(X.shape[1])
    problem = Subproblem(X, signs, costs, zeros, origin, 0.0, 0.0, Budget(deadline), has_units=False)
    alpha, _, b = problem.uncentred(HingeNewton(problem).solve(Solution(zeros, origin, 0.0), _NEWTON_TOL_SHARE * tol))
    masses = np.bincount(signs > 0, alpha, 2)  # the heavier class is scaled down, so that beta sums to zero
    return KernelSolution(signs * alpha * (masses.min() / np.maximum(masses, TINY))[(signs > 0).astype(int)], b)
