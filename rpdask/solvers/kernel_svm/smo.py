"""The kernel SVM on a working set, by sequential minimal optimisation (Platt; Fan, Chen and Lin's choice of pairs).

The variables are ``beta = sign * alpha``, each between a ``low`` and a ``high`` bound, with a fixed sum.
The dual objective's ``gradient`` along a row's variable is ``sign - score``. That is also the intercept that would put
the row on the margin, so at the optimum the free rows' gradients agree.
"""

from time import monotonic
from typing import NamedTuple

import numpy as np
from scipy import linalg

from rpdask.native.jit import TINY, Array, compiled, inlined
from rpdask.native.products import weighted_sum
from rpdask.solvers.linear.working_set.newton import HingeNewton
from rpdask.solvers.linear.working_set.subproblem import Solution, Subproblem, effective_costs

_MAX_FACTORED = 3000  # rows, whose kernel matrix is decomposed in some seconds
_LEAST_STEPS, _STEPS_A_ROW = 20_000, 60  # a well-conditioned problem needs a few a row; more mean that pairs crawl
_STEPS_BETWEEN_LOOKS, _COST_OF_A_LOOK = 200, 10  # a look computes the gradients exactly
_TIGHTENING = 0.3  # of the widest disagreement, which the next steps aim for
_AGREED = 1e-13  # gradients that differ by rounding
_FLAT = 1e-12  # of the diagonal: the curvature of a pair of equal rows
_FARTHEST = 1e12  # of an offset, so that no ranking leaves the range of float32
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
def _ranked(value: np.float32, place: int, mask: np.int32) -> np.int32:
    """Orders positive values, and carries ``place`` in the bits of ``mask``. So a search for the largest vectorises."""
    return np.int32(np.float32(value).view(np.int32) & ~mask | np.int32(place))


@compiled
def _steps(K: Array, low: Array, high: Array, beta: Array, offsets: Array, eps: float, budget: int) -> int:
    """Move weight between pairs of rows until their gradients agree within ``eps``.

    Those are given as ``offsets`` from the intercept, in units of ``eps``. So float32 will do at any tolerance.
    """
    n, real, diagonal = len(K), K.dtype.type, np.diag(K)
    mask = np.int32(2 ** int(np.ceil(np.log2(n))) - 1)
    largest = max(np.abs(diagonal).max(), np.finfo(K.dtype).tiny / _FLAT**2)  # so that no move overflows
    flat, unit, zero, barred = real(_FLAT * largest), real(1 / largest), np.float32(0), np.float32(-np.inf)
    barred_up, barred_down = np.where(beta < high, zero, barred), np.where(beta > low, zero, barred)
    floor, change, row_i, row_j = (offsets - barred_down).min(), real(0), K[0], K[0]
    for step in range(budget):
        keenest = best = widest = np.int32(0)
        for t in range(n):
            offsets[t] -= np.float32(change * (row_i[t] - row_j[t]))
            keenest = max(keenest, _ranked(offsets[t] - floor + barred_up[t], t, mask))
        i = keenest & mask
        top, diagonal_i, row_i = offsets[i] + barred_up[i], diagonal[i], K[i]
        for t in range(n):
            rise = top - offsets[t] + barred_down[t]
            curvature = np.float32(unit * max((diagonal_i - row_i[t]) + (diagonal[t] - row_i[t]), flat))
            best = max(best, _ranked(rise * abs(rise) / curvature, t, mask))
            widest = max(widest, _ranked(rise, t, mask))
        j, floor = best & mask, offsets[widest & mask]
        if best <= mask or top - floor <= 1:
            return step
        move = eps * (top - offsets[j]) / max(np.float64(diagonal_i) + diagonal[j] - 2 * row_i[j], flat)
        move = min(move, high[i] - beta[i], beta[j] - low[j])
        beta[i] = high[i] if move == high[i] - beta[i] else beta[i] + move
        beta[j] = low[j] if move == beta[j] - low[j] else beta[j] - move
        for moved in i, j:
            barred_up[moved] = zero if beta[moved] < high[moved] else barred
            barred_down[moved] = zero if beta[moved] > low[moved] else barred
        change, row_j = real(move / eps), K[j]
    return budget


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
        before, offsets = beta.copy(), ((gradient - b) / eps).clip(-_FARTHEST, _FARTHEST).astype(np.float32)
        allowance = min(budget, max(_STEPS_BETWEEN_LOOKS, len(K)))
        budget -= _COST_OF_A_LOOK + _steps(K, low, high, beta, offsets, eps, allowance)
        moved = np.flatnonzero(beta != before)
        gradient -= weighted_sum(K, (beta - before)[moved], moved)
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
    alpha, _, b = problem.uncentred(HingeNewton(problem).solve(Solution(zeros, origin, 0.0), _FINER * tol))
    masses = np.bincount(signs > 0, alpha, 2)
    return KernelSolution(signs * alpha * (masses.min() / np.maximum(masses, TINY))[(signs > 0).astype(int)], b)
