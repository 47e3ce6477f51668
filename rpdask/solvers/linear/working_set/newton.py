"""Newton's method.

Newton's linear system for the smoothed SVM.

Its matrix is ``D + sharpness * A' U A``. A holds the centred rows whose multiplier is strictly inside its
bounds (the *band*) with a column of ones, U their weights, and D is the identity but for the intercept
and any columns in very large units.

Newton's method on a smoothed hinge, and the method of multipliers that makes it exact.

With the hinge smoothed about multipliers ``anchor``, a row's multiplier is
``clip(anchor + sharpness * residual, 0, cost)`` and the objective is piecewise quadratic. Moving the anchor
to the result and solving again converges to the SVM, however badly the features are scaled.
"""

from time import monotonic

import numpy as np
from scipy import linalg
from scipy.sparse import issparse
from scipy.sparse.linalg import LinearOperator, cg

from rpdask.native.jit import Array, Matrix, compiled_sums
from rpdask.native.products import dots, weighted_sum
from rpdask.solvers.linear.losses import SmoothLoss
from rpdask.solvers.linear.working_set.subproblem import Solution, Subproblem

MAX_FACTORED = 4096  # a matrix of 128 MB; a larger system is solved by conjugate gradients
_STIFFEST_COLUMN = 1e8  # D grows so that no large column outweighs it by more, which rounding can bear
_TILE_BYTES, _LEAST_TILE_ROWS = 4 * 2**20, 1024  # centred at a time: little memory, but still an efficient product
_NARROW = 64  # columns, whose system is cheap however few rows are in the band
_ROUGH_STEP = 1e-2  # the residual of conjugate gradients: the line search forgives that much
_FEWEST_PRODUCTS, _MOST_PRODUCTS, _CLOCK_TICK = 5, 300, 1e-6  # between them, as many as the deadline allows
_LEAST_RIDGE, _RIDGE_GROWTH, _MOST_RIDGE = 1e-14, 100, 10  # from rounding up to the size of the diagonal


class Hessian:
    def __init__(self, problem: Subproblem, weights: Array) -> None:
        self.problem, self.weights = problem, weights
        self.counted = np.zeros(problem.shape[0], bool)
        self.by_feature: Array | None = None
        self.by_row: Array | None = None

    def solve(self, band: Array, sharpness: float, damping: float, target: Array) -> Array:
        """``damping`` is D's entry for the intercept, which comes last in ``target``."""
        diagonal = np.append(np.ones(self.problem.shape[1]), damping)
        diagonal[self.problem.large] = np.maximum(1, sharpness * self.problem.large_variances / _STIFFEST_COLUMN)
        size, width = int(band.sum()), self.problem.shape[1]
        if not size:
            return target / diagonal
        if min(size, width) > MAX_FACTORED:
            return self._iterate(np.flatnonzero(band), sharpness, diagonal, target)
        if width <= min(2 * size, MAX_FACTORED) or width <= _NARROW:
            matrix = sharpness * self.feature_products(band)
            matrix[np.diag_indices(width + 1)] += diagonal
            return solve_positive(matrix, target)
        chosen = np.flatnonzero(band)  # Woodbury's identity: a system with one equation a row
        matrix = self._row_products(chosen) + 1 / damping
        if len(large := self.problem.large):
            apart = _dense(self.problem.X[chosen][:, large]) - self.problem.centre[large]
            matrix += apart / diagonal[large] @ apart.T
        matrix[np.diag_indices(size)] += 1 / (sharpness * self.weights[chosen])
        factors = solve_positive(matrix, self._times(chosen, target / diagonal))
        return (target - self._transposed_times(chosen, factors)) / diagonal

    def _times(self, chosen: Array, z: Array) -> Array:
        problem = self.problem
        return dots(problem.X, z[:-1], chosen) + (z[-1] - problem.centre @ z[:-1])

    def _transposed_times(self, chosen: Array, factors: Array) -> Array:
        problem, total = self.problem, factors.sum()
        return np.append(weighted_sum(problem.X, factors, chosen) - total * problem.centre, total)

    def _centred(self, chosen: Array) -> Matrix:
        rows = self.problem.X[chosen]
        if self.problem.very_sparse:
            return rows.astype(np.float64)
        return (rows.toarray() if issparse(rows) else rows) - self.problem.centre

    def feature_products(self, band: Array) -> Array:
        """``A' U A``, corrected for the rows that entered or left the band since the last call."""
        width = self.problem.shape[1]
        if self.by_feature is None or np.count_nonzero(band != self.counted) > np.count_nonzero(band):
            self.by_feature, self.counted = np.zeros((width + 1, width + 1)), np.zeros_like(band)
        height = len(band) if self.problem.very_sparse else max(_LEAST_TILE_ROWS, _TILE_BYTES // (8 * width))
        for combine, changed in (np.add, band & ~self.counted), (np.subtract, self.counted & ~band):
            chosen, products = np.flatnonzero(changed), self.by_feature
            for start in range(0, len(chosen), height):
                roots = np.sqrt(self.weights[chosen[start : start + height]])
                rows = self._centred(chosen[start : start + height]) * roots[:, None]
                combine(products[:-1, :-1], _dense(rows.T @ rows), out=products[:-1, :-1])
                combine(products[-1], np.append(rows.T @ roots, roots @ roots), out=products[-1])
        self.by_feature[:, -1], self.counted = self.by_feature[-1], band
        return self.by_feature

    def _row_products(self, chosen: Array) -> Array:
        """Without the large columns."""
        n_rows, width = self.problem.shape
        if n_rows > min(MAX_FACTORED, width):
            return self._ordinary_products(chosen)
        if self.by_row is None:
            self.by_row = self._ordinary_products(np.arange(n_rows))
        return self.by_row[np.ix_(chosen, chosen)]

    def _ordinary_products(self, chosen: Array) -> Array:
        rows = self._centred(chosen)
        if len(self.problem.large):
            rows = rows[:, np.delete(np.arange(rows.shape[1]), self.problem.large)]
        return _dense(rows @ rows.T)

    def _iterate(self, chosen: Array, sharpness: float, diagonal: Array, target: Array) -> Array:
        weights = sharpness * self.weights[chosen]

        def product(z: Array) -> Array:
            return diagonal * z + self._transposed_times(chosen, weights * self._times(chosen, z))

        started, matrix = monotonic(), LinearOperator((len(target),) * 2, product)  # which tries one product
        affordable = self.problem.time_left / max(monotonic() - started, _CLOCK_TICK)
        units = np.ones(len(target))
        units[self.problem.large] = np.sqrt(weights.sum() * self.problem.large_variances)
        scaled = LinearOperator(matrix.shape, lambda z: product(z / units) / units, dtype=float)
        n_products = int(np.clip(affordable, _FEWEST_PRODUCTS, _MOST_PRODUCTS))
        return cg(scaled, target / units, rtol=_ROUGH_STEP, maxiter=n_products)[0] / units


def _dense(products: Matrix) -> Array:
    return products.toarray() if issparse(products) else products


def solve_positive(matrix: Array, target: Array) -> Array:
    """Rounding can make the matrix indefinite. A slightly larger diagonal still gives a way downhill."""
    diagonal, extra = matrix.diagonal().copy(), _LEAST_RIDGE
    while extra < _MOST_RIDGE:
        try:
            return linalg.cho_solve((np.linalg.cholesky(matrix).T, False), target, check_finite=False)
        except np.linalg.LinAlgError:
            matrix[np.diag_indices(len(matrix))] = np.abs(diagonal) * (1 + extra)
            extra *= _RIDGE_GROWTH
    return target / np.abs(diagonal)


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


# A step takes the rows times the square of the unknowns. Beyond a twentieth of a second, descent is quicker.
_MOST_OPERATIONS, _MOST_UNKNOWNS = 2e9, 1000
_MAX_SMOOTH_STEPS, _MAX_HALVINGS = 200, 60  # separable rows gain a unit of margin a step; float64 has no more digits
_FINE_SHARE = 1e-8  # of the tolerance: each step squares the error, so exact weights cost only one more
_ENOUGH_FALL, _ROUNDING = 1e-4, 1e-14  # of what the slope promises; and of the objective
_INTERCEPT_RIDGE = 1e-10  # of their curvature: adding a constant to all of a softmax's intercepts changes nothing
_TILE_ENTRIES = 2**20


def is_cheap(n_rows: int, n_features: int, n_columns: int) -> bool:
    unknowns = (n_features + 1) * n_columns
    return unknowns <= _MOST_UNKNOWNS and n_rows * unknowns**2 <= _MOST_OPERATIONS


def solve_smooth(
    loss: SmoothLoss, X: Matrix, y: Array, costs: Array, W: Array, b: Array, tol: float, deadline: float
) -> tuple[Array, Array, Array]:
    """The multipliers, weights and intercepts, from this start."""
    Z = np.column_stack([X.toarray() if issparse(X) else X, np.ones(len(y))])
    Z[:, :-1] -= (centre := Z[:, :-1].mean(axis=0))
    penalised = np.append(np.ones(len(W)), 0)[:, None]

    def objective(V: Array) -> float:
        return np.square(V[:-1]).sum() / 2 + costs @ loss.values(Z @ V, y)

    V = min(np.vstack([W, b + centre @ W]), np.zeros((len(W) + 1, len(b))), key=objective)
    value, last_error = objective(V), np.inf
    for steps in range(_MAX_SMOOTH_STEPS + 1):
        beta = loss.multipliers(scores := Z @ V, y, costs[:, None])
        gradient = penalised * V - Z.T @ beta
        error = np.square(gradient[:-1]).sum() / 2 + np.abs(gradient[-1]).sum()
        if error <= _FINE_SHARE * tol * value or steps == _MAX_SMOOTH_STEPS or (steps and monotonic() > deadline):
            break
        hessian = _hessian(Z, *loss.curvatures(scores, costs))
        step = -solve_positive(hessian, gradient.T.ravel()).reshape(len(b), -1).T
        slope = np.vdot(gradient, step)
        if -slope <= _ROUNDING * value and error >= last_error:
            break
        for _ in range(_MAX_HALVINGS):
            if (tried := objective(V + step)) <= value * (1 + _ROUNDING) + _ENOUGH_FALL * slope:
                break
            step, slope = step / 2, slope / 2
        V, value, last_error = V + step, tried, error
    return beta, V[:-1], V[-1] - centre @ V[:-1]


def _hessian(Z: Array, diagonals: Array, outers: Array) -> Array:
    """The unknowns go column by column, each with its intercept last."""
    width, n_columns = Z.shape[1], diagonals.shape[1]
    hessian, height = np.zeros((n_columns * width,) * 2), max(1, _TILE_ENTRIES // (n_columns * width))
    for start in range(0, len(Z) if outers.any() else 0, height):
        products = (outers[start : start + height, :, None] * Z[start : start + height, None]).reshape(-1, len(hessian))
        hessian -= products.T @ products
    for c in range(n_columns):
        weighted, own = Z * np.sqrt(diagonals[:, c, None]), slice(c * width, (c + 1) * width)
        hessian[own, own] = weighted.T @ weighted + np.diag(np.append(np.ones(width - 1), 0))
        hessian[own.stop - 1, own.stop - 1] *= 1 + _INTERCEPT_RIDGE
    return hessian
