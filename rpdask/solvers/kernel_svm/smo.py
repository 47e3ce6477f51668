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
MAX_FACTORED = 3000  # rows, whose kernel matrix is decomposed in some seconds
_MIN_EIGENVALUE = 1e-15  # of the largest; the rest are rounding
_NEWTON_TOL_SHARE = 0.1  # making Newton's multipliers feasible loses a little


class KernelProblem(NamedTuple):
    """A working set. ``scores`` and ``dual`` are those of the start, and include the rows that are held fixed."""

    signs: Array
    costs: Array
    scores: Array  # without the intercept
    dual: float  # the objective
    complete: bool  # no rows are held fixed


class KernelSolution(NamedTuple):
    beta: Array
    b: float


class Dual:
    """The multipliers of a working set on their way to its optimum, with their gradients."""

    def __init__(self, problem: KernelProblem, start: KernelSolution) -> None:
        self.problem = problem
        self.start = start
        self.low = np.where(problem.signs > 0, 0.0, -problem.costs)
        self.high = np.where(problem.signs > 0, problem.costs, 0.0)
        self.beta = start.beta.copy()
        self.b = start.b
        self.gradient = problem.signs - problem.scores
        self.violation = np.inf

    def is_solved(self, tol: float) -> bool:
        """Return whether these rows' share of the relative duality gap is below ``tol``. It renews the intercept."""
        signs, costs, scores, start_dual, _ = self.problem
        self.b, self.violation = _intercept_and_violation(self.gradient, self.beta, self.low, self.high, self.b)
        residuals = signs * (self.gradient - self.b)
        dual = start_dual + (self.beta - self.start.beta) @ (self.gradient + signs - scores) / 2
        gap = effective_costs(costs, 2 * dual) @ np.maximum(residuals, 0) - np.abs(self.beta) @ residuals
        return bool(gap < tol * dual or self.violation <= _MIN_VIOLATION)

    def descend(self, K: Array, rows: Array, eps: float, max_steps: int) -> tuple[Array, Array, int]:
        """Take steps on the ``rows`` whose kernel matrix this is. The caller must then update the gradients.

        Return which of them moved, by how much, and the number of steps.
        """
        offsets = ((self.gradient[rows] - self.b) / eps).clip(-_MAX_OFFSET, _MAX_OFFSET).astype(np.float32)
        beta = self.beta[rows]
        n_steps = _smo_steps(K, self.low[rows], self.high[rows], beta, offsets, eps, max_steps)
        changes = beta - self.beta[rows]
        self.beta[rows] = beta
        moved = np.flatnonzero(changes)
        return moved, changes[moved], n_steps

    def solution(self) -> KernelSolution:
        b, _ = _intercept_and_violation(self.gradient, self.beta, self.low, self.high, self.b)
        return KernelSolution(self.beta, b)


def solve_kernel_svm(
    K: Array, problem: KernelProblem, start: KernelSolution, tol: float, deadline: float
) -> KernelSolution:
    """Bring these rows' share of the relative duality gap down to ``tol``."""
    dual = Dual(problem, start)
    rows = np.arange(len(K))
    budget = full_budget = _BASE_STEPS + _STEPS_PER_ROW * len(K)
    eps = _TIGHTENING
    while budget > 0 and eps > _MIN_VIOLATION and (budget > full_budget - len(K) or monotonic() < deadline):
        if dual.is_solved(tol):
            return dual.solution()
        eps = min(eps, _TIGHTENING * dual.violation)
        moved, changes, n_steps = dual.descend(K, rows, eps, min(budget, max(_STEPS_BETWEEN_CHECKS, len(K))))
        dual.gradient -= weighted_sum(K, changes, moved)
        budget -= _COST_OF_A_CHECK + n_steps
    if problem.complete and len(K) <= MAX_FACTORED and monotonic() < deadline:
        return _solve_by_newton(K, problem.signs, problem.costs, tol, deadline)
    return dual.solution()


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


@compiled
def _intercept_and_violation(gradient: Array, beta: Array, low: Array, high: Array, b: float) -> tuple[float, float]:
    """The intercept is the free rows' mean gradient, or with none the middle of the range that the others allow."""
    top, bottom = -np.inf, np.inf
    total = n_free = 0.0
    for t in range(len(beta)):
        can_rise, can_fall = beta[t] < high[t], beta[t] > low[t]
        top = max(top, gradient[t] if can_rise else -np.inf)
        bottom = min(bottom, gradient[t] if can_fall else np.inf)
        total += gradient[t] * (can_rise & can_fall)
        n_free += can_rise & can_fall
    if n_free:
        b = total / n_free
    elif top > -np.inf or bottom < np.inf:
        b = bottom if top == -np.inf else top if bottom == np.inf else (top + bottom) / 2
    return b, top - bottom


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
