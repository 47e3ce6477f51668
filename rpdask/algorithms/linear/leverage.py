"""How unusual a row is. A step that barely moves most rows can move an outlier or a rare feature far."""

import numpy as np
from scipy import linalg

from rpdask.algorithms.linear.hessian import Hessian
from rpdask.algorithms.linear.subproblem import Subproblem
from rpdask.native.jit import Array, Matrix
from rpdask.native.random import normals
from rpdask.native.rows import times

_DIRECTIONS = 8  # each is a column of one scan; together they tell a length to about a quarter
_RIDGE = 1e-10  # keeps the matrix positive after rounding
_ORDINARY, _MOST_UNUSUAL = 1.3, 1e3  # the first allows for that error; the second keeps one row from filling a sample


def leverage_probes(sample: Subproblem, key: np.uint64) -> Array:
    """Random steps, whitened by the sample, as columns whose last entry is the intercept."""
    width = sample.shape[1]
    matrix = Hessian(sample, sample.copies * sample.costs).feature_products(np.ones(sample.shape[0], bool))[:-1, :-1]
    matrix[np.diag_indices(width)] += 1 + _RIDGE * matrix.diagonal()
    draws = normals(key, np.arange(width), _DIRECTIONS).astype(np.float64)
    steps = linalg.solve_triangular(linalg.cholesky(matrix), draws)
    probes = np.vstack([steps, -sample.centre @ steps])
    return probes / (np.median(_movement(sample.X, probes)) or 1.0)


def _movement(X: Matrix, probes: Array) -> Array:
    moves = times(X, probes[:-1]) + probes[-1]
    return np.sqrt(np.einsum("ij,ij->i", moves, moves))


def mobility(X: Matrix, probes: Array) -> Array:
    """How far each row moves compared with a typical one; at least 1."""
    return np.clip(_movement(X, probes) / _ORDINARY, 1.0, _MOST_UNUSUAL)
