"""Newton's method for a smooth loss, on rows that are all here and few. It does not mind the columns' units."""

from time import monotonic

import numpy as np
from scipy.sparse import issparse

from rpdask.algorithms.linear.hessian import solve_positive
from rpdask.algorithms.linear.losses import SmoothLoss
from rpdask.native.jit import Array, Matrix

# A step takes the rows times the square of the unknowns. Beyond a twentieth of a second, descent is quicker.
_MOST_OPERATIONS, _MOST_UNKNOWNS = 2e9, 1000
_MAX_STEPS, _MAX_HALVINGS = 200, 60  # separable rows gain a unit of margin a step; float64 has no more digits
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
    for steps in range(_MAX_STEPS + 1):
        beta = loss.multipliers(scores := Z @ V, y, costs[:, None])
        gradient = penalised * V - Z.T @ beta
        error = np.square(gradient[:-1]).sum() / 2 + np.abs(gradient[-1]).sum()
        if error <= _FINE_SHARE * tol * value or steps == _MAX_STEPS or (steps and monotonic() > deadline):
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
