"""Newton's method for a smooth loss, on rows that one task holds.

    until the gradient is small:   solve  Hessian * step = -gradient,   and search along the step

A Hessian with few unknowns is formed and factored. Otherwise the step is from conjugate gradients, with one block of
`newton_system`'s preconditioner for each class.
"""

from functools import cached_property

import numpy as np
from scipy.sparse import issparse

from rpdask.native.jit import Array, Matrix
from rpdask.solvers.linear.losses import SmoothLoss
from rpdask.solvers.linear.problem import Problem
from rpdask.solvers.linear.working_set.newton_system import (
    THIN,
    HeadPreconditioner,
    add_products,
    column_loads,
    conjugate_gradients,
    curvature_times,
    dense,
    factored,
    heaviest,
    less_offsets,
    offsets,
    solve_factored,
    sparse_if_thin,
)
from rpdask.solvers.rounds import Budget

_MOST_OPERATIONS = 2e9  # of a step that forms the Hessian, or a twentieth of a second
_OPERATIONS_OF_A_ROUGH_STEP = 1000  # for each entry, in the time of those. It puts the limit where ADMM draws level.
_MOST_UNKNOWNS = 1000
_MAX_STEPS = 200  # a guard against a cycle of rounding
_FINEST_SHARE = 1e-8  # of the tolerance. Each exact step squares the error, so its cube costs only one or two more.
_ROUGH_SHARE = 0.1  # of the tolerance, if the steps are not exact
_SHORTER = 0.8  # a start is too long if this much of it is better
_ENOUGH_FALL = 1e-4  # of what the slope promises
_LARGE_FALL = 0.55  # a quadratic falls by a half. Separable rows give more, and then a longer step is better still.
_MOST_HALVINGS = 60  # more than float64 has digits
_ROUNDING = 1e-14  # of the objective
_INTERCEPT_RIDGE = 1e-10  # of their curvature: adding a constant to all of a softmax's intercepts changes nothing
_TILE_ENTRIES = 2**20
_ACCURACY = 0.05  # of conjugate gradients
_NEGLIGIBLE = 0.01  # of a class's mean curvature: rows with less are left out of its preconditioner
_HEAD_PER_CUBE_ROOT = 3  # of the entries: factoring then takes about as long as some products
_MOST_DENSE_HEAD = 12  # times the root of the width: so does forming the block of dense rows


def beats_admm(problem: Problem, n_features: int, entries_per_row: float) -> bool:
    """Return whether its steps are exact and cheap, or the rows so few that ADMM's rounds would be mostly overhead."""
    n_columns = problem.loss.columns_per_problem
    n_entries = problem.count * problem.n_rows * entries_per_row
    is_small = n_columns == 1 and n_entries * _OPERATIONS_OF_A_ROUGH_STEP <= _MOST_OPERATIONS
    return is_small or _is_cheap(problem.n_rows, n_features, n_columns, entries_per_row)


def _is_cheap(n_rows: int, n_features: int, n_columns: int, entries_per_row: float) -> bool:
    """Return whether the whole Hessian is quick to form and to factor. That of a softmax is formed from dense rows."""
    n_unknowns = (n_features + 1) * n_columns
    width = min(n_unknowns, (entries_per_row + 1) / THIN) if n_columns == 1 else n_unknowns
    return n_unknowns <= _MOST_UNKNOWNS and n_rows * width**2 <= _MOST_OPERATIONS


class SmoothNewton:
    """The unknowns V have a column for each score: its weights, and last its intercept for the centred rows."""

    def __init__(self, loss: SmoothLoss, X: Matrix, y: Array, costs: Array, budget: Budget) -> None:
        self.loss = loss
        self.y = y
        self.costs = costs
        self.budget = budget
        n_rows, width = X.shape
        self.is_exact = _is_cheap(n_rows, width, loss.columns_per_problem, X.size / n_rows)
        if self.is_exact:
            X = sparse_if_thin(X) if loss.columns_per_problem == 1 else dense(X)
        if issparse(X):
            self.centre = offsets(X)
            self.X = less_offsets(X, self.centre)
        else:
            self.centre = np.asarray(X.mean(axis=0, dtype=float))
            self.X = X - self.centre

    def solve(self, W: Array, b: Array, tol: float, *, may_restart: bool) -> tuple[Array, Array, Array]:
        """Return the multipliers, weights and intercepts.

        If it may restart, it drops a start that is too long for zero, since long weights leave no curvature.
        """
        V = np.vstack([W, b + self.centre @ W])
        scores = self._scores(V)
        value = self._objective(V, scores)
        if may_restart and self._objective(_SHORTER * V, _SHORTER * scores) < value:
            V = np.zeros_like(V)
            scores = np.zeros_like(scores)
            value = self._objective(V, scores)
        goal = tol * (max(tol**2, _FINEST_SHARE) if self.is_exact else _ROUGH_SHARE)
        last_error = np.inf
        for n_steps in range(_MAX_STEPS + 1):
            beta = self.loss.multipliers(scores, self.y, self.costs[:, None])
            gradient = _penalised(V) - self._transposed_times(beta)
            error = np.square(gradient[:-1]).sum() / 2 + np.abs(gradient[-1]).sum()
            if n_steps == _MAX_STEPS or (n_steps and (error <= goal * value or self.budget.is_spent)):
                break
            solve = self._solve_exactly if self.is_exact else self._solve_roughly
            step = -solve(*self.loss.second_derivatives(scores, self.y, self.costs), gradient)
            slope = np.vdot(gradient, step)
            if -slope <= _ROUNDING * value and error >= last_error:
                break
            changes = self._scores(step)
            length, value = self._line_search(V, scores, value, step, changes, slope)
            V = V + length * step
            scores = scores + length * changes
            last_error = error
        return beta, V[:-1], V[-1] - self.centre @ V[:-1]

    def _scores(self, V: Array) -> Array:
        scores = self.X @ V[:-1]
        scores += V[-1]
        return scores

    def _transposed_times(self, factors: Array) -> Array:
        return np.vstack([self.X.T @ factors, np.einsum("ik->k", factors)])

    def _objective(self, V: Array, scores: Array) -> float:
        return np.square(V[:-1]).sum() / 2 + self.costs @ self.loss.values(scores, self.y)

    def _line_search(
        self, V: Array, scores: Array, value: float, step: Array, changes: Array, slope: float
    ) -> tuple[float, float]:
        """Return a length of the step, and the objective there."""

        def objective_at(length: float) -> float:
            return self._objective(V + length * step, scores + length * changes)

        length = 1.0
        reached = objective_at(length)
        if reached < value * (1 - _ROUNDING) + _LARGE_FALL * slope:
            while (further := objective_at(2 * length)) < reached:
                length *= 2
                reached = further
        for _ in range(_MOST_HALVINGS):
            if reached <= value * (1 + _ROUNDING) + _ENOUGH_FALL * length * slope:
                break
            length /= 2
            reached = objective_at(length)
        return length, reached

    def _solve_exactly(self, diagonals: Array, outers: Array, target: Array) -> Array:
        """In the Hessian the unknowns go column by column."""
        width, n_columns = target.shape
        hessian = np.zeros((target.size, target.size))
        if outers.size:
            height = max(1, _TILE_ENTRIES // target.size)
            for start in range(0, len(outers), height):
                rows = self.X[start : start + height]
                rows = np.column_stack([rows, np.ones(len(rows))])
                spread = np.einsum("ik,ij->ikj", outers[start : start + height], rows).reshape(len(rows), -1)
                hessian -= spread.T @ spread
        for column, block in enumerate(self._blocks(self.X, diagonals)):
            unknowns = slice(column * width, (column + 1) * width)
            hessian[unknowns, unknowns] = block
        return solve_factored(factored(hessian), target.T.ravel()).reshape(n_columns, width).T

    def _solve_roughly(self, diagonals: Array, outers: Array, target: Array) -> Array:
        is_softmax = outers.size > 0
        curvatures = diagonals + np.square(outers) if is_softmax else diagonals

        def product(V: Array) -> Array:
            self.budget.spend(2 * self.X.size * V.shape[1] ** 0.5)  # the classes share the loads of a row
            return _penalised(V) + curvature_times(self.X, curvatures, outers, V)

        def precondition(residual: Array) -> Array:
            solution = preconditioner.solve(residual)
            if is_softmax:  # what all classes share changes no probability, and is zero at the optimum
                solution -= solution.mean(axis=1, keepdims=True)
            return solution

        head, X_head = self._head
        preconditioner = HeadPreconditioner(
            head=np.append(head, len(target) - 1),
            blocks=self._blocks(X_head, diagonals, _NEGLIGIBLE),
            diagonals=1 + np.pad(column_loads(self.X, diagonals), [(0, 1), (0, 0)]),
        )
        return conjugate_gradients(product, precondition, target, _ACCURACY, self.budget)[0]

    @cached_property
    def _head(self) -> tuple[Array, Matrix]:
        X = self.X
        size = _HEAD_PER_CUBE_ROOT * X.size ** (1 / 3)
        if not issparse(X):
            size = min(size, _MOST_DENSE_HEAD * X.shape[1] ** 0.5)
        head = np.sort(heaviest(column_loads(X, self.costs), int(size)))
        return head, X if len(head) == X.shape[1] else X[:, head]

    def _blocks(self, X: Matrix, diagonals: Array, least_share: float = 0.0) -> Array:
        """Return the Hessian's block of each score, for some columns, from the rows above a share of its mean."""
        width = X.shape[1]
        blocks = np.zeros((diagonals.shape[1], width + 1, width + 1))
        for block, curvatures in zip(blocks, diagonals.T, strict=True):
            rows = np.flatnonzero(curvatures > least_share * curvatures.mean())
            add_products(X, np.zeros(width), rows, curvatures[rows], block)
        weights = np.arange(width)
        blocks[:, weights, weights] += 1
        of_intercepts = blocks[:, -1, -1]  # they have no curvature if all rows lie far from the boundary
        blocks[:, -1, -1] = np.where(of_intercepts > 0, (1 + _INTERCEPT_RIDGE) * of_intercepts, 1.0)
        return blocks


def _penalised(V: Array) -> Array:
    """Return the penalty's gradient."""
    gradient = V.copy()
    gradient[-1] = 0
    return gradient
