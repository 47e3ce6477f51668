"""Newton's method on a smoothed hinge, and the method of multipliers that makes it exact.

With the hinge smoothed about multipliers ``anchor``, a row's multiplier is
``clip(anchor + sharpness * residual, 0, cost)`` and the objective is piecewise quadratic. Moving the anchor
to the result and solving again converges to the SVM, however badly the features are scaled.
"""

import numpy as np

from rpdask.algorithms.linear.hessian import Hessian
from rpdask.algorithms.linear.subproblem import Solution, Subproblem
from rpdask.native.jit import Array, compiled_sums

_MAX_STEPS, _MAX_ANCHORS = 60, 40  # guards against a cycle of rounding; a problem needs a few of each
_SHARPENING = 5.0  # a sharper hinge needs fewer anchors, but more steps for each
_MAX_CONDITION = 1e13  # beyond it, a Cholesky factor in float64 gives no useful step
_SLOPPINESS = 0.1  # the error that an anchor's solution may keep, as a share of its progress
_MAX_BISECTIONS, _FLAT = 60, 1e-6  # of the line search: more than float64 has digits; a slope that counts as zero
_WHOLE_STEP = 1e-3  # so near to length 1, a step that changes no row's piece has solved the problem
_DAMPING = 1e-4  # a slight pull towards the old intercept keeps it finite when no row is in the band
_NEAR_THE_END, _RELAPSE = (
    1e-3,
    100,
)  # below this gap the best solution is kept; this much worse, rounding has taken over
_PAYS = 4  # the fall in the error for which another damped step is taken
_SAMPLED_VALUES, _MEDIAN_TO_DEVIATION = 1000, 1.5  # enough for a median, and the ratio for normal values


@compiled_sums
def _line_search(raw: Array, slopes: Array, costs: Array, pulls: Array, descent: float, curvature: float) -> float:
    """The root of the derivative along a step, which is piecewise linear and rises from ``descent``."""
    low, high, length = 0.0, np.inf, 1.0
    for _ in range(_MAX_BISECTIONS):
        derivative, second = descent + length * curvature, curvature
        for i in range(len(raw)):
            moved = raw[i] + length * slopes[i]
            derivative += pulls[i] * (min(max(moved, 0.0), costs[i]) - min(max(raw[i], 0.0), costs[i]))
            second += pulls[i] * slopes[i] * ((moved > 0) & (moved < costs[i]))
        if abs(derivative) <= -_FLAT * descent:
            break
        low, high = (length, high) if derivative < 0 else (low, length)
        length -= derivative / second
        if not low < length < high:
            length = (low + high) / 2 if high < np.inf else 2 * low
    return length


def typical_size(values: Array) -> float:
    """The standard deviation if they were normal, unmoved by a few huge ones."""
    return _MEDIAN_TO_DEVIATION * float(np.median(np.abs(values[:: 1 + len(values) // _SAMPLED_VALUES])))


class Newton:
    """Solutions here are about the problem's centre."""

    def __init__(self, problem: Subproblem) -> None:
        self.problem, hard = problem, np.isinf(problem.costs).any()
        self.unit_cost = np.inf if hard else problem.costs.max()
        # Rows of any cost get the same width of smoothing.
        self.stiffness = np.ones(problem.shape[0]) if hard else problem.costs / self.unit_cost
        self.hessian = Hessian(problem, self.stiffness)

    def exact(self, start: Solution, tol: float) -> Solution:
        problem, solution = self.problem, start
        sharpness = min(self.unit_cost, 1 / problem.typical_length)
        best, least = start, np.inf
        for _ in range(_MAX_ANCHORS):
            solution, residuals, pulled, balance, finished = self._minimise(solution, sharpness)
            gap = problem.gap(solution.alpha, solution.w, residuals, pulled, balance)
            if np.isinf(self.unit_cost) and problem.hulls_touch(solution.alpha, pulled, balance):
                return solution
            if gap < least or gap > _NEAR_THE_END:
                best, least = solution, gap
            if gap <= tol or gap > _RELAPSE * least or problem.time_left < 0:
                break
            if finished and sharpness * problem.ordinary_length < _MAX_CONDITION:
                sharpness *= _SHARPENING
        return best

    def _minimise(self, start: Solution, sharpness: float) -> tuple[Solution, Array, Array, float, bool]:
        problem, (anchor, w, b) = self.problem, start
        costs, slopes = problem.costs, sharpness * self.stiffness
        damping = _DAMPING * min(sharpness, 1 / problem.ordinary_length)
        residuals, last_pieces, length = problem.residuals(w, b), None, 0.0
        last_error = np.inf
        for steps in range(_MAX_STEPS + 1):
            raw = anchor + slopes * residuals
            alpha, pieces = np.clip(raw, 0, costs), (raw > 0).astype(np.int8) + (raw >= costs)
            pulled, balance = problem.pull(alpha)
            gradient = np.append(w - pulled, damping * (b - start.b) - balance)
            error = gradient[:-1] @ gradient[:-1] + problem.typical_length * gradient[-1] ** 2
            progress = (np.square(alpha - anchor) / slopes).sum()
            on_last_piece = abs(length - 1) < _WHOLE_STEP and np.array_equal(pieces, last_pieces)  # type: ignore[arg-type]
            if on_last_piece and len(problem.large):  # their damped steps are not exact: go on while that pays
                on_last_piece = error > last_error / _PAYS
            last_error = error
            spent = steps == _MAX_STEPS or (steps > 1 and problem.time_left < 0)
            if error <= _SLOPPINESS * progress or on_last_piece or spent:
                break
            step = -self.hessian.solve(pieces == 1, sharpness, damping, gradient)
            if not gradient @ step < 0:
                break
            change = -problem.signs * problem.scores(step[:-1], step[-1])
            curvature = step[:-1] @ step[:-1] + damping * step[-1] ** 2
            length = _line_search(raw, slopes * change, costs, change, gradient @ step, curvature)
            w, b, last_pieces = w + length * step[:-1], b + length * step[-1], pieces
            residuals = residuals + length * change
        return Solution(alpha, w, b), residuals, pulled, balance, steps < _MAX_STEPS
