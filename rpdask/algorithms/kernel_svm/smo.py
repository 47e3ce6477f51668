"""The kernel SVM on a working set, by sequential minimal optimisation (Platt; Fan, Chen and Lin's choice of pairs).

The variables are ``beta = sign * alpha``, each between a ``low`` and a ``high`` bound, with a fixed sum.
The dual objective's ``gradient`` along a row's variable is ``sign - score``. That is also the intercept that would put
the row on the margin, so at the optimum the free rows' gradients agree.
"""

from time import monotonic
from typing import NamedTuple

import numpy as np
from scipy import linalg

from rpdask.algorithms.linear.newton import Newton
from rpdask.algorithms.linear.subproblem import Solution, Subproblem, effective_costs
from rpdask.native.jit import TINY, Array, compiled, inlined
from rpdask.native.rows import weighted_sum

_MAX_FACTORED = 3000  # rows, whose kernel matrix is decomposed in some seconds
_PLACES = 2**20 - 1  # more rows than any kernel matrix in memory has
_LEAST_STEPS, _STEPS_A_ROW = 20_000, 60  # a well-conditioned problem needs a few a row; more mean that pairs crawl
_STEPS_BETWEEN_LOOKS, _ROWS_PER_STEP, _COST_OF_A_LOOK = 200, 3, 10  # a look at all rows renews the active ones
_TIGHTENING = 0.3  # of the widest disagreement, which the next steps aim for
_AGREED = 1e-13  # gradients that differ by rounding
_FLAT = 1e-12  # of the diagonal: the curvature of a pair of equal rows
_LEAST_EIGENVALUE = 1e-15  # of the largest; the rest are rounding
_FINER = 0.1  # Newton's tolerance, since making its multipliers feasible loses a little


class KernelProblem(NamedTuple):
    K: Array
    signs: Array
    costs: Array
    scores: Array
    """Without the intercept."""
    dual: float
    """The objective. It and the scores are those of the start, and include the rows that are held fixed."""
    complete: bool
    """No rows are held fixed."""


class KernelSolution(NamedTuple):
    beta: Array
    b: float


@inlined
def _ranked(value: float, place: int) -> np.int64:
    """Orders positive values, and carries ``place`` in its last bits. A search for the largest then vectorises."""
    return np.float64(value).view(np.int64) & ~_PLACES | place


@compiled
def _steps(
    K: Array, active: Array, low: Array, high: Array, beta: Array, gradient: Array, eps: float, budget: int
) -> int:
    """Move weight between pairs of the ``active`` rows until their gradients agree within ``eps``."""
    diagonal, n = np.array([np.float64(K[row, row]) for row in active]), len(active)
    flat = max(_FLAT * np.abs(diagonal).max(), TINY)
    row_i, row_j = np.empty(n, K.dtype), np.empty(n, K.dtype)
    barred_up, barred_down = np.where(beta < high, 0.0, -np.inf), np.where(beta > low, 0.0, -np.inf)
    floor = gradient.min()
    for step in range(budget):
        keenest = np.int64(0)
        for t in range(n):
            keenest = max(keenest, _ranked(gradient[t] - floor + barred_up[t], t))
        i, best, widest = keenest & _PLACES, np.int64(0), np.int64(0)
        top, diagonal_i = gradient[i] + barred_up[i], diagonal[i]
        _gather(K[active[i]], active, row_i)
        for t in range(n):
            rise, curvature = top - gradient[t] + barred_down[t], max(diagonal_i + diagonal[t] - 2 * row_i[t], flat)
            best, widest = max(best, _ranked(rise * abs(rise) / curvature, t)), max(widest, _ranked(rise, t))
        j, floor = best & _PLACES, gradient[widest & _PLACES]
        if best <= _PLACES or top - floor <= eps:
            return step
        move = (top - gradient[j]) / max(diagonal_i + diagonal[j] - 2 * row_i[j], flat)
        move = min(move, high[i] - beta[i], beta[j] - low[j])
        beta[i] = high[i] if move == high[i] - beta[i] else beta[i] + move
        beta[j] = low[j] if move == beta[j] - low[j] else beta[j] - move
        for moved in i, j:
            barred_up[moved] = 0.0 if beta[moved] < high[moved] else -np.inf
            barred_down[moved] = 0.0 if beta[moved] > low[moved] else -np.inf
        _gather(K[active[j]], active, row_j)
        for t in range(n):
            gradient[t] -= move * (np.float64(row_i[t]) - row_j[t])
    return budget


@inlined
def _gather(line: Array, places: Array, out: Array) -> None:
    for t in range(len(places)):
        out[t] = line[places[t]]


def _intercept(gradient: Array, can_rise: Array, can_fall: Array, otherwise: float) -> float:
    if (can_rise & can_fall).any():
        return float(gradient[can_rise & can_fall].mean())
    ends = [pick(gradient[rows]) for rows, pick in ((can_rise, np.max), (can_fall, np.min)) if rows.any()]
    return float(np.mean(ends)) if ends else otherwise


def solve_kernel_svm(problem: KernelProblem, start: KernelSolution, tol: float, deadline: float) -> KernelSolution:
    """Bring these rows' share of the relative gap down to ``tol``."""
    K, signs, costs, scores, dual, complete = problem
    low, high = np.where(signs > 0, 0.0, -costs), np.where(signs > 0, costs, 0.0)
    beta, gradient, b = start.beta.copy(), signs - scores, start.b
    budget = full_budget = _LEAST_STEPS + _STEPS_A_ROW * len(K)
    eps = _TIGHTENING
    while budget > 0 and eps > _AGREED and (budget > full_budget - len(K) or monotonic() < deadline):
        can_rise, can_fall = beta < high, beta > low
        b = _intercept(gradient, can_rise, can_fall, b)
        residuals = signs * (gradient - b)
        gained = dual + (beta - start.beta) @ (gradient + signs - scores) / 2
        if effective_costs(costs, 2 * gained) @ np.maximum(residuals, 0) - np.abs(beta) @ residuals < tol * gained:
            return KernelSolution(beta, b)
        top, bottom = gradient[can_rise].max(initial=-np.inf), gradient[can_fall].min(initial=np.inf)
        if top - bottom <= _AGREED:
            return KernelSolution(beta, b)
        eps = min(eps, _TIGHTENING * (top - bottom))
        active = np.flatnonzero((can_rise & (gradient >= bottom - eps)) | (can_fall & (gradient <= top + eps)))
        moved = beta[active]
        allowance = min(budget, max(_STEPS_BETWEEN_LOOKS, len(active) // _ROWS_PER_STEP))
        budget -= _COST_OF_A_LOOK + _steps(
            K, active.astype(np.uint32), low[active], high[active], moved, gradient[active], eps, allowance
        )
        gradient -= weighted_sum(K, moved - beta[active], active)
        beta[active] = moved
    if complete and len(K) <= _MAX_FACTORED and monotonic() < deadline:
        return _by_newton(K, signs, costs, tol, deadline)
    return KernelSolution(beta, _intercept(gradient, beta < high, beta > low, b))


def _by_newton(K: Array, signs: Array, costs: Array, tol: float, deadline: float) -> KernelSolution:
    """Pairs converge slowly when K is ill conditioned. A square root of K makes it a linear SVM."""
    values, vectors = linalg.eigh(K.astype(np.float64), driver="evd")
    kept = values >= min(values[-1], _LEAST_EIGENVALUE * values[-1])
    X = np.ascontiguousarray(vectors[:, kept] * np.sqrt(np.abs(values[kept])))
    zeros, origin = np.zeros(len(X)), np.zeros(X.shape[1])
    problem = Subproblem(X, signs, costs, zeros, origin, 0.0, 0.0, deadline, has_units=False)
    alpha, _, b = problem.uncentred(Newton(problem).exact(Solution(zeros, origin, 0.0), _FINER * tol))
    masses = np.bincount(signs > 0, alpha, 2)
    return KernelSolution(signs * alpha * (masses.min() / np.maximum(masses, TINY))[(signs > 0).astype(int)], b)
