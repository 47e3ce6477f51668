"""Newton's method on a working set: for the SVM, and for a smooth loss.

The SVM is solved by the method of multipliers (Rockafellar, 1976; Yan and Li, 2020). With the hinge smoothed about
multipliers ``anchor``, a row's multiplier is

    alpha = clip(anchor + sharpness * residual, 0, cost)

and the objective is piecewise quadratic, so Newton's method with an exact line search minimises it in a few steps.
So the anchor is the proximal centre, and the sharpness the augmented Lagrangian's penalty parameter.
Moving the anchor to the result and solving again converges to the SVM, however badly the features are scaled.
"""

from time import monotonic
from typing import NamedTuple

import numpy as np
from scipy import linalg
from scipy.sparse import issparse
from scipy.sparse.linalg import LinearOperator, cg

from rpdask.native.jit import Array, Matrix, compiled_sums
from rpdask.native.products import dots, weighted_sum
from rpdask.solvers.linear.losses import SmoothLoss
from rpdask.solvers.linear.working_set.subproblem import Solution, Subproblem

# The method of multipliers:
_MAX_ANCHORS = 40  # with the next: a guard against a cycle of rounding. A problem needs a few.
_MAX_STEPS = 60
_SHARPENING = 5.0  # a sharper hinge needs fewer anchors, but more steps for each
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
_TILE_BYTES = 4 * 2**20  # are centred at a time,
_LEAST_TILE_ROWS = 1024  # but still enough for an efficient product
_ROUGH_STEP = 1e-2  # the residual of conjugate gradients: the line search forgives that much
_N_PRODUCTS = 5, 300  # between them, as many as the deadline allows
_CLOCK_TICK = 1e-6
_RIDGES = 1e-14 * 100.0 ** np.arange(8)  # from rounding up to the size of the diagonal

# A smooth loss:
_MOST_OPERATIONS = 2e9  # of a step, or a twentieth of a second. Beyond that, ADMM is quicker.
_MOST_UNKNOWNS = 1000
_MAX_SMOOTH_STEPS = 200  # separable rows gain a unit of margin a step
_FINE_SHARE = 1e-8  # of the tolerance: each step squares the error, so exact weights cost only one more
_ENOUGH_FALL = 1e-4  # of what the slope promises
_ROUNDING = 1e-14  # of the objective
_INTERCEPT_RIDGE = 1e-10  # of their curvature: adding a constant to all of a softmax's intercepts changes nothing
_TILE_ENTRIES = 2**20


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
        sharpness = min(self.largest_cost, 1 / svm.typical_squared_norm)
        best = solution = start
        least_gap = np.inf
        for _ in range(_MAX_ANCHORS):
            solution, residuals, dual_w, balance, is_reached = self._minimise(solution, sharpness)
            if svm.has_hard_margin and svm.hulls_touch(solution.alpha, dual_w, balance):
                return solution
            gap = svm.gap(solution.alpha, solution.w, residuals, dual_w, balance)
            if gap < least_gap or gap > _NEAR_THE_END:
                best = solution
                least_gap = gap
            if gap <= tol or gap > _MOST_GAP_RISE * least_gap or svm.time_left < 0:
                break
            if is_reached and sharpness * svm.ordinary_squared_norm < _MAX_CONDITION:
                sharpness *= _SHARPENING
        return best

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
            if len(svm.large_columns):  # their damped steps are not exact: go on while that pays
                is_exact = is_exact and error > last_error / _LEAST_ERROR_FALL
            if is_small or is_exact or n_steps == _MAX_STEPS or (n_steps > 1 and svm.time_left < 0):
                break

            step = -self.hessian.solve(pieces == 1, sharpness, damping, gradient)
            if not gradient @ step < 0:
                break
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

    def solve(self, free: Array, sharpness: float, damping: float, target: Array) -> Array:
        """``damping`` is D's entry for the intercept, which comes last in ``target``."""
        svm = self.svm
        width = svm.shape[1]
        diagonal = np.append(np.ones(width), damping)
        diagonal[svm.large_columns] = np.maximum(1, sharpness * svm.large_variances / _STIFFEST_COLUMN)
        rows = np.flatnonzero(free)
        if not len(rows):
            return target / diagonal
        if min(len(rows), width) > MAX_FACTORED:
            return self._by_conjugate_gradients(rows, sharpness, diagonal, target)
        if width > min(2 * len(rows), MAX_FACTORED) and width > _NARROW:
            return self._by_woodbury(rows, sharpness, diagonal, target)
        matrix = sharpness * self._feature_products(free)
        matrix[np.diag_indices(width + 1)] += diagonal
        return _solve_positive(matrix, target)

    def _by_woodbury(self, rows: Array, sharpness: float, diagonal: Array, target: Array) -> Array:
        """Solve a system with one equation for each free row."""
        large = self.svm.large_columns
        matrix = self._row_products(rows) + 1 / diagonal[-1]
        if len(large):
            apart = _dense(self.svm.X[rows][:, large]) - self.svm.centre[large]
            matrix += apart / diagonal[large] @ apart.T
        matrix[np.diag_indices(len(rows))] += 1 / (sharpness * self.weights[rows])
        factors = _solve_positive(matrix, self._times(rows, target / diagonal))
        return (target - self._transposed_times(rows, factors)) / diagonal

    def _by_conjugate_gradients(self, rows: Array, sharpness: float, diagonal: Array, target: Array) -> Array:
        weights = sharpness * self.weights[rows]
        units = np.ones(len(target))
        units[self.svm.large_columns] = np.sqrt(weights.sum() * self.svm.large_variances)

        def product(scaled: Array) -> Array:
            z = scaled / units
            return (diagonal * z + self._transposed_times(rows, weights * self._times(rows, z))) / units

        started = monotonic()
        matrix = LinearOperator((len(target),) * 2, product)  # which tries one product
        affordable = self.svm.time_left / max(monotonic() - started, _CLOCK_TICK)
        return cg(matrix, target / units, rtol=_ROUGH_STEP, maxiter=int(np.clip(affordable, *_N_PRODUCTS)))[0] / units

    def _times(self, rows: Array, z: Array) -> Array:
        return dots(self.svm.X, z[:-1], rows) + (z[-1] - self.svm.centre @ z[:-1])

    def _transposed_times(self, rows: Array, factors: Array) -> Array:
        total = factors.sum()
        return np.append(weighted_sum(self.svm.X, factors, rows) - total * self.svm.centre, total)

    def _centred(self, rows: Array) -> Matrix:
        X = self.svm.X[rows]
        return X.astype(np.float64) if self.svm.very_sparse else _dense(X) - self.svm.centre

    def _feature_products(self, free: Array) -> Array:
        """Return ``A' U A``, corrected for the rows that became free or ceased to be since the last call."""
        width = self.svm.shape[1]
        if self._by_feature is None or np.count_nonzero(free != self._counted) > np.count_nonzero(free):
            self._by_feature = np.zeros((width + 1, width + 1))
            self._counted = np.zeros_like(free)
        products = self._by_feature
        height = len(free) if self.svm.very_sparse else max(_LEAST_TILE_ROWS, _TILE_BYTES // (8 * width))
        for combine, changed in (np.add, free & ~self._counted), (np.subtract, self._counted & ~free):
            rows = np.flatnonzero(changed)
            for start in range(0, len(rows), height):
                roots = np.sqrt(self.weights[rows[start : start + height]])
                tile = self._centred(rows[start : start + height]) * roots[:, None]
                combine(products[:-1, :-1], _dense(tile.T @ tile), out=products[:-1, :-1])
                combine(products[-1], np.append(tile.T @ roots, roots @ roots), out=products[-1])
        products[:, -1] = products[-1]
        self._counted = free
        return products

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
        return _dense(X @ X.T)


def is_cheap(n_rows: int, n_features: int, n_columns: int) -> bool:
    """Return whether `smooth_newton` is quicker than ADMM."""
    n_unknowns = (n_features + 1) * n_columns
    return n_unknowns <= _MOST_UNKNOWNS and n_rows * n_unknowns**2 <= _MOST_OPERATIONS


def smooth_newton(
    loss: SmoothLoss, X: Matrix, y: Array, costs: Array, W: Array, b: Array, tol: float, deadline: float
) -> tuple[Array, Array, Array]:
    """Return the multipliers, weights and intercepts, by Newton's method with backtracking on all rows."""
    Z = np.column_stack([_dense(X), np.ones(len(y))])
    centre = Z[:, :-1].mean(axis=0)
    Z[:, :-1] -= centre
    is_penalised = np.append(np.ones(len(W)), 0)[:, None]

    def objective(V: Array) -> float:
        return np.square(V[:-1]).sum() / 2 + costs @ loss.values(Z @ V, y)

    V = min(np.vstack([W, b + centre @ W]), np.zeros((len(W) + 1, len(b))), key=objective)
    value = objective(V)
    last_error = np.inf
    for n_steps in range(_MAX_SMOOTH_STEPS + 1):
        scores = Z @ V
        beta = loss.multipliers(scores, y, costs[:, None])
        gradient = is_penalised * V - Z.T @ beta
        error = np.square(gradient[:-1]).sum() / 2 + np.abs(gradient[-1]).sum()
        if error <= _FINE_SHARE * tol * value or n_steps == _MAX_SMOOTH_STEPS or (n_steps and monotonic() > deadline):
            break
        hessian = _smooth_hessian(Z, *loss.second_derivatives(scores, y, costs))
        step = -_solve_positive(hessian, gradient.T.ravel()).reshape(len(b), -1).T
        slope = np.vdot(gradient, step)
        if -slope <= _ROUNDING * value and error >= last_error:
            break
        for _ in range(_MAX_BISECTIONS):
            tried = objective(V + step)
            if tried <= value * (1 + _ROUNDING) + _ENOUGH_FALL * slope:
                break
            step = step / 2
            slope = slope / 2
        V = V + step
        value = tried
        last_error = error
    return beta, V[:-1], V[-1] - centre @ V[:-1]


def _smooth_hessian(Z: Array, diagonals: Array, outers: Array) -> Array:
    """The unknowns go column by column, each with its intercept last."""
    width = Z.shape[1]
    size = diagonals.shape[1] * width
    hessian = np.zeros((size, size))
    if outers.any():
        height = max(1, _TILE_ENTRIES // size)
        for start in range(0, len(Z), height):
            products = (outers[start : start + height, :, None] * Z[start : start + height, None]).reshape(-1, size)
            hessian -= products.T @ products
    for column, curvatures in enumerate(diagonals.T):
        weighted = Z * np.sqrt(curvatures[:, None])
        unknowns = slice(column * width, (column + 1) * width)
        hessian[unknowns, unknowns] = weighted.T @ weighted + np.diag(np.append(np.ones(width - 1), 0))
        intercept = unknowns.stop - 1  # it has no curvature if all rows lie far from the boundary
        hessian[intercept, intercept] = (1 + _INTERCEPT_RIDGE) * hessian[intercept, intercept] or 1.0
    return hessian


def _dense(X: Matrix) -> Array:
    return X.toarray() if issparse(X) else X


def _solve_positive(matrix: Array, target: Array) -> Array:
    """Rounding can make the matrix indefinite. A slightly larger diagonal still gives a way downhill."""
    diagonal = np.abs(matrix.diagonal())
    for ridge in _RIDGES:
        try:
            return linalg.cho_solve((np.linalg.cholesky(matrix).T, False), target, check_finite=False)
        except np.linalg.LinAlgError:
            matrix[np.diag_indices(len(matrix))] = diagonal * (1 + ridge)
    return target / diagonal
