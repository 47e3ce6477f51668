"""Newton's method for the SVM on a working set.

The SVM is solved by the method of multipliers (Rockafellar, 1976; Yan and Li, 2020). With the hinge smoothed about
multipliers ``anchor``, a row's multiplier is

    alpha = clip(anchor + sharpness * residual, 0, cost)

and the objective is piecewise quadratic, so Newton's method with an exact line search minimises it in a few steps.
So the anchor is the proximal centre, and the sharpness the augmented Lagrangian's penalty parameter.
Moving the anchor to the result and solving again converges to the SVM, however badly the features are scaled.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from rpdask.native.jit import Array, Matrix, compiled_sums
from rpdask.native.products import dots, weighted_sum
from rpdask.solvers.linear.working_set.newton_system import (
    NO_OUTERS,
    HeadPreconditioner,
    add_products,
    column_loads,
    conjugate_gradients,
    curvature_times,
    dense,
    factored,
    heaviest,
    less_offsets,
    solve_factored,
)
from rpdask.solvers.linear.working_set.subproblem import Solution, Subproblem
from rpdask.solvers.rounds import OPERATIONS_PER_ENTRY

# The method of multipliers:
_MAX_ANCHORS = 40  # with the next: a guard against a cycle of rounding. A problem needs a few.
_MAX_STEPS = 60
_SHARPENING = 5.0  # a sharper hinge needs fewer anchors, but more steps for each
_KEPT_SHARE = 0.3  # of a free multiplier, by which a typical violation of the start may first change it
_MOST_HEAD_START = 1e3  # a start may be exact on the wrong free rows, and a very sharp hinge is slow to leave those
_MAX_CONDITION = 1e13  # beyond it, a Cholesky factor in float64 gives no useful step
_INNER_TOLERANCE = 0.1  # the error that an anchor's solution may keep, as a share of its progress
_WHOLE_STEP = 1e-3  # so near to length 1, a step that changes no row's piece has solved the problem
_DAMPING = 1e-4  # a slight pull towards the old intercept keeps it finite when no row is free
_LEAST_ERROR_FALL = 4  # the fall in the error for which another damped step is taken
_NEAR_THE_END = 1e-3  # below this gap, the best solution is kept
_MOST_GAP_RISE = 100  # times that: rounding has taken over
_MAX_BISECTIONS = 60  # of a line search: more than float64 has digits
_FLAT = 1e-6  # of its first slope, which counts as zero

# Its linear system:
MAX_FACTORED = 4096  # a matrix of 128 MB; a larger system is solved by conjugate gradients
_NARROW = 64  # columns, whose system is cheap however few rows are free
_STIFFEST_COLUMN = 1e8  # D grows so that no large column outweighs it by more, which rounding can bear
_MOST_FACTORED_IF_SPARSE = 512  # beyond it, conjugate gradients are quicker
_HEAD_SIZES = 128, 1024
_COST_OF_A_BLOCK = 0.1  # in entries read, over its size cubed
_ACCURACY = 0.05  # of conjugate gradients: the line search forgives that much


class _Minimum(NamedTuple):
    """Of the objective that is smoothed about one anchor."""

    solution: Solution
    residuals: Array
    dual_w: Array
    balance: float
    is_reached: bool


class HingeNewton:
    """Its solutions are about the problem's centre."""

    def __init__(self, svm: Subproblem) -> None:
        self.svm = svm
        self.largest_cost = svm.costs.max()
        # Rows of any cost get the same width of smoothing.
        self.stiffness = np.ones(svm.shape[0]) if svm.has_hard_margin else svm.costs / self.largest_cost
        self.hessian = HingeHessian(svm, self.stiffness)

    def solve(self, start: Solution, tol: float) -> Solution:
        svm = self.svm
        sharpness = max(self._first_sharpness(), self._sharpness_to_keep(start))
        best = solution = start
        least_gap = np.inf
        for _ in range(_MAX_ANCHORS):
            solution, residuals, dual_w, balance, is_reached = self._minimise(solution, sharpness)
            if svm.has_hard_margin and svm.hulls_touch(solution.alpha, dual_w, balance):
                return solution
            slack = 0.0 if self.hessian.was_exact else tol  # exact steps put the free rows on the margin
            gap, multiple = svm.least_gap(solution, residuals, dual_w, balance, slack)
            if gap < least_gap or least_gap > _NEAR_THE_END:
                best = solution.times(multiple)
                least_gap = gap
            if gap <= tol or gap > _MOST_GAP_RISE * least_gap or svm.budget.is_spent:
                break
            if is_reached and sharpness * svm.ordinary_squared_norm < _MAX_CONDITION:
                sharpness *= _SHARPENING
        return best

    def _first_sharpness(self) -> float:
        """Return about one over a row's squared length. Newton's method is blind to a few columns' large units."""
        svm = self.svm
        if svm.has_hard_margin or not svm.has_units:
            return min(self.largest_cost, 1 / svm.typical_squared_norm)
        return self.largest_cost / max(1.0, np.minimum(self.largest_cost * svm.variances, 1).sum())

    def _sharpness_to_keep(self, start: Solution) -> float:
        """Return one at which the start's violations change its free multipliers by a share of their size."""
        svm = self.svm
        free = (start.alpha > 0) & (start.alpha < svm.costs)
        residuals = svm.residuals(start.w, start.b)
        violated = free | np.where(start.alpha > 0, residuals < 0, residuals > 0)
        if not (free.any() and residuals[violated].any()):
            return 0.0
        sharpness = _KEPT_SHARE * np.median(start.alpha[free]) / np.abs(residuals[violated]).mean()
        return min(float(sharpness), _MOST_HEAD_START * self._first_sharpness())

    def _minimise(self, start: Solution, sharpness: float) -> _Minimum:
        svm = self.svm
        anchor, w, b = start
        slopes = sharpness * self.stiffness
        damping = _DAMPING * min(sharpness, 1 / svm.ordinary_squared_norm)
        residuals = svm.residuals(w, b)
        last_pieces = np.empty(0, np.int8)
        last_error = np.inf
        length = 0.0
        for n_steps in range(_MAX_STEPS + 1):
            unclipped = anchor + slopes * residuals
            alpha = np.clip(unclipped, 0, svm.costs)
            pieces = (unclipped > 0).astype(np.int8) + (unclipped >= svm.costs)
            dual_w, balance = svm.dual_weights(alpha)
            gradient = np.append(w - dual_w, damping * (b - start.b) - balance)

            error = gradient[:-1] @ gradient[:-1] + svm.typical_squared_norm * gradient[-1] ** 2
            is_small = error <= _INNER_TOLERANCE * (np.square(alpha - anchor) / slopes).sum()
            is_exact = abs(length - 1) < _WHOLE_STEP and np.array_equal(pieces, last_pieces)
            if not self.hessian.was_exact:  # go on while that pays
                is_exact = is_exact and error > last_error / _LEAST_ERROR_FALL
            if is_small or is_exact or n_steps == _MAX_STEPS or (n_steps > 1 and svm.budget.is_spent):
                break

            step = -self.hessian.solve(pieces == 1, sharpness, damping, gradient)
            if not gradient @ step < 0:
                break
            svm.budget.spend(2 * svm.X.size)
            changes = -svm.signs * svm.scores(step[:-1], step[-1])
            curvature = step[:-1] @ step[:-1] + damping * step[-1] ** 2
            length = _line_search(unclipped, slopes * changes, svm.costs, changes, gradient @ step, curvature)
            w = w + length * step[:-1]
            b = b + length * step[-1]
            residuals = residuals + length * changes
            last_pieces = pieces
            last_error = error
        return _Minimum(Solution(alpha, w, b), residuals, dual_w, balance, n_steps < _MAX_STEPS)


@compiled_sums
def _line_search(
    unclipped: Array, slopes: Array, costs: Array, changes: Array, first_derivative: float, curvature: float
) -> float:
    """Return the root of the derivative along a step, which is piecewise linear and rises."""
    low = 0.0
    high = np.inf
    length = 1.0
    for _ in range(_MAX_BISECTIONS):
        derivative = first_derivative + length * curvature
        second = curvature
        for i in range(len(unclipped)):
            moved = unclipped[i] + length * slopes[i]
            derivative += changes[i] * (min(max(moved, 0.0), costs[i]) - min(max(unclipped[i], 0.0), costs[i]))
            second += changes[i] * slopes[i] * ((moved > 0) & (moved < costs[i]))
        if abs(derivative) <= -_FLAT * first_derivative:
            break
        if derivative < 0:
            low = length
        else:
            high = length
        length -= derivative / second
        if not low < length < high:
            length = (low + high) / 2 if high < np.inf else 2 * low
    return length


class _Head(NamedTuple):
    """The columns whose products are kept, with the rows in those. They are all columns if all can be factored."""

    columns: Array
    X: Matrix
    centre: Array


class HingeHessian:
    """``D + sharpness * A' U A``.

    A holds the centred *free* rows, whose multiplier is strictly inside its bounds, with a column of ones. U has their
    weights. D is the identity but for the intercept and any large columns.
    """

    def __init__(self, svm: Subproblem, weights: Array) -> None:
        self.svm = svm
        self.weights = weights
        self._counted = np.zeros(svm.shape[0], bool)
        self._by_feature: Array | None = None
        self._by_row: Array | None = None
        self._most_factored = _MOST_FACTORED_IF_SPARSE if svm.very_sparse else MAX_FACTORED
        self._block_size = _HEAD_SIZES[0]
        """Of the preconditioner. It is moved towards the size that takes as long to factor as the iterations took."""
        self.was_exact = True
        """Whether the last solution was. Those of conjugate gradients, and with damped large columns, are not."""

    def solve(self, free: Array, sharpness: float, damping: float, target: Array) -> Array:
        """``damping`` is D's entry for the intercept, which comes last in ``target``."""
        svm = self.svm
        width = svm.shape[1]
        diagonal = np.append(np.ones(width), damping)
        diagonal[svm.large_columns] = np.maximum(1, sharpness * svm.large_variances / _STIFFEST_COLUMN)
        rows = np.flatnonzero(free)
        is_by_row = width > min(2 * len(rows), self._most_factored) and width > _NARROW
        if len(svm.large_columns) and (svm.very_sparse or width <= _MOST_FACTORED_IF_SPARSE):
            is_by_row = False  # where another form is cheap: this one loses the digits of large columns
        n_equations = len(rows) if is_by_row else width
        self.was_exact = n_equations <= self._most_factored and not len(svm.large_columns)
        if not len(rows):
            return target / diagonal
        if n_equations > self._most_factored:
            return self._by_conjugate_gradients(free, sharpness, diagonal, target)
        svm.budget.spend(n_equations**3 / OPERATIONS_PER_ENTRY)
        if is_by_row:
            return self._by_woodbury(rows, sharpness, diagonal, target)
        matrix = sharpness * self._head_products(free)
        matrix[np.diag_indices(width + 1)] += diagonal
        return solve_factored(factored(matrix), target)

    def _by_woodbury(self, rows: Array, sharpness: float, diagonal: Array, target: Array) -> Array:
        """Solve a system with one equation for each free row."""
        large = self.svm.large_columns
        matrix = self._row_products(rows) + 1 / diagonal[-1]
        if len(large):
            apart = dense(self.svm.X[rows][:, large]) - self.svm.centre[large]
            matrix += apart / diagonal[large] @ apart.T
        matrix[np.diag_indices(len(rows))] += 1 / (sharpness * self.weights[rows])
        factors = solve_factored(factored(matrix), self._times(rows, target / diagonal))
        return (target - self._transposed_times(rows, factors)) / diagonal

    def _by_conjugate_gradients(self, free: Array, sharpness: float, diagonal: Array, target: Array) -> Array:
        """Only the head, and the columns that the free rows have, take part."""
        budget = self.svm.budget
        weights = sharpness * self.weights[free, None]
        X = self._centred_rows[np.flatnonzero(free)]
        diagonals = diagonal[:, None] + np.vstack([column_loads(X, weights), weights.sum()])
        in_block = np.append(np.arange(len(self._head.columns))[: self._block_size], -1)
        head = np.append(self._head.columns, X.shape[1])[in_block]
        unknowns = np.union1d(head, np.flatnonzero(diagonals[:, 0] > diagonal))
        X = X[:, unknowns[:-1]]
        own_diagonal = diagonal[unknowns, None]

        def product(z: Array) -> Array:
            budget.spend(2 * X.size + len(head) ** 2)
            return own_diagonal * z + curvature_times(X, weights, NO_OUTERS, z)

        block = sharpness * self._head_products(free)[in_block][:, in_block]
        block[np.diag_indices(len(head))] += diagonal[head]
        preconditioner = HeadPreconditioner(np.searchsorted(unknowns, head), block[None], diagonals[unknowns])
        spent_before = budget.n_spent
        found, residual = conjugate_gradients(product, preconditioner.solve, target[unknowns, None], _ACCURACY, budget)
        found[preconditioner.head] += preconditioner.solve_head(residual)  # its errors weigh most in the duality gap

        balanced = ((budget.n_spent - spent_before) / _COST_OF_A_BLOCK) ** (1 / 3)
        self._block_size = int(np.clip(np.sqrt(self._block_size * balanced), *_HEAD_SIZES))
        step = target / diagonal
        step[unknowns] = found[:, 0]
        return step

    def _times(self, rows: Array, z: Array) -> Array:
        return dots(self.svm.X, z[:-1], rows) + (z[-1] - self.svm.centre @ z[:-1])

    def _transposed_times(self, rows: Array, factors: Array) -> Array:
        total = factors.sum()
        return np.append(weighted_sum(self.svm.X, factors, rows) - total * self.svm.centre, total)

    def _centred(self, rows: Array | slice) -> Matrix:
        X = self.svm.X[rows]
        return less_offsets(X, self.svm.centre) if self.svm.very_sparse else dense(X) - self.svm.centre

    @cached_property
    def _centred_rows(self) -> Matrix:
        return self._centred(slice(None))

    @cached_property
    def _head(self) -> _Head:
        svm = self.svm
        X, centre = (self._centred_rows, 0 * svm.centre) if svm.very_sparse else (svm.X, svm.centre)
        if svm.shape[1] <= self._most_factored:
            return _Head(np.arange(svm.shape[1]), X, centre)
        columns = heaviest(svm.variances, _HEAD_SIZES[1])
        return _Head(columns, X[:, columns], centre[columns])

    def _head_products(self, free: Array) -> Array:
        """Return ``A' U A`` in the head, corrected for the rows that became free or ceased to be since last time."""
        head, X, centre = self._head
        if self._by_feature is None or np.count_nonzero(free != self._counted) > np.count_nonzero(free):
            self._by_feature = np.zeros((len(head) + 1, len(head) + 1))
            self._counted = np.zeros_like(free)
        changed = np.flatnonzero(free != self._counted)
        signed_weights = np.where(free[changed], self.weights[changed], -self.weights[changed])
        add_products(X, centre, changed, signed_weights, self._by_feature)
        self._counted = free
        return self._by_feature

    def _row_products(self, rows: Array) -> Array:
        """Return ``A A'`` without the large columns. Those of a few wide rows are computed only once."""
        n_rows, width = self.svm.shape
        if n_rows > min(MAX_FACTORED, width):
            return self._ordinary_products(rows)
        if self._by_row is None:
            self._by_row = self._ordinary_products(np.arange(n_rows))
        return self._by_row[np.ix_(rows, rows)]

    def _ordinary_products(self, rows: Array) -> Array:
        X = self._centred(rows)
        if len(self.svm.large_columns):
            X = X[:, np.delete(np.arange(X.shape[1]), self.svm.large_columns)]
        return dense(X @ X.T)
