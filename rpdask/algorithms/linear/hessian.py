"""Newton's linear system for the smoothed SVM.

Its matrix is ``D + sharpness * A' U A``. A holds the centred rows whose multiplier is strictly inside its
bounds (the *band*) with a column of ones, U their weights, and D is the identity but for the intercept
and any columns in very large units.
"""

from time import monotonic

import numpy as np
from scipy import linalg
from scipy.sparse import issparse
from scipy.sparse.linalg import LinearOperator, cg

from rpdask.algorithms.linear.subproblem import Subproblem
from rpdask.native.jit import Array, Matrix
from rpdask.native.rows import dots, weighted_sum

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
