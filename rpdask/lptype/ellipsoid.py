"""The enclosing ellipsoid of least volume."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from rpdask.datasets.inputs import as_rows
from rpdask.errors import InputError
from rpdask.lptype.frames import ROUNDING, column_units
from rpdask.lptype.loop import clarkson
from rpdask.lptype.optimal_design import optimal_design
from rpdask.native.jit import Array

MAX_COLUMNS = 100  # a basis has up to half their square in rows
_TOLERANCE = 1e-7  # Khachiyan's method converges only linearly, so it is looser than the others'
_THINNEST = 1e-7  # a matrix holds the squares of the axes, so it cannot tell a thinner one
_ROUNDINGS = 2  # rows are mostly computed, and so rounded more than once
_SOLVING_SHARE, _TESTING_SHARE = (
    1 / 10,
    1 / 4,
)  # of the tolerance: a solved row must pass the test, and that the promise


@dataclass(frozen=True)
class Ellipsoid:
    center: Array
    matrix: Array
    rank: int
    """The dimension that the rows span. If it is less than their width, the ellipsoid is flat: the part of
    ``(x - center)' matrix (x - center) <= 1`` that lies in their affine hull."""
    basis: Array
    n_rounds: int


class _Shape(NamedTuple):
    center: Array
    to_ball: Array
    units: Array
    axes: Array
    """Of the affine hull, orthonormal in those units."""
    thickness: float

    def off_hull(self, X: Array) -> Array:
        points = (X - self.center) / self.units
        return np.abs(points - points @ self.axes.T @ self.axes).max(axis=1)


@dataclass
class _Problem:
    precision: float
    """Of the rows as they were given. What rounding adds is no dimension."""

    def basis(self, X: Array) -> tuple[_Shape, Array]:
        if X.shape[1] > MAX_COLUMNS:
            raise InputError(f"The ellipsoid takes at most {MAX_COLUMNS} columns; got {X.shape[1]:,}. Project first.")
        origin, (units, rounding) = X[0] + (X - X[0]).mean(axis=0), column_units(X, self.precision)
        _, spreads, axes = np.linalg.svd(points := (X - origin) / units, full_matrices=False)
        extents = np.abs(points @ axes.T).max(axis=0)
        real = extents > np.maximum(_ROUNDINGS * np.abs(axes) @ rounding, _THINNEST * extents.max())
        axes, spreads = axes[real], spreads[real] / len(X) ** 0.5
        center, to_ball, basis = origin, axes.T, np.array([0])
        if real.any():
            points = points @ axes.T / spreads
            weights = optimal_design(points, _SOLVING_SHARE * _TOLERANCE)
            mean, basis = weights @ points, np.flatnonzero(weights)
            root = np.linalg.cholesky((points - mean).T * weights @ (points - mean))
            center = origin + (mean * spreads) @ axes * units
            to_ball = _within(axes * units, axes.T / spreads / units[:, None] @ np.linalg.inv(root).T)
            to_ball /= np.linalg.norm((X - center) @ to_ball, axis=1).max()
        shape = _Shape(center, to_ball, units, axes, 0.0)
        return shape._replace(thickness=2 * shape.off_hull(X).max() + rounding.max() + _THINNEST), basis

    def violates(self, shape: _Shape, X: Array) -> Array:
        rounding = ROUNDING * np.linalg.norm(np.abs(shape.center) @ np.abs(shape.to_ball))
        outside = (
            np.linalg.norm((X - shape.center) @ shape.to_ball, axis=1) > 1 + _TESTING_SHARE * _TOLERANCE + rounding
        )
        return outside if len(shape.axes) == X.shape[1] else outside | (shape.off_hull(X) > shape.thickness)


def _within(directions: Array, to_ball: Array) -> Array:
    """The same on the hull, and zero at right angles to it; unless units differ too much for those to be found."""
    sizes = np.abs(directions).max(axis=0)
    sizes = sizes[np.abs(to_ball).max(axis=1) * sizes > _THINNEST]
    if len(directions) == len(to_ball) or sizes.min() < _THINNEST * sizes.max():
        return to_ball
    basis = np.linalg.qr(directions.T)[0]
    return basis @ (basis.T @ to_ball)


def _as_matrix(shape: _Shape) -> Array:
    """Allowing for its rounding: that would leave rows outside a thin one, and give a flat one negative eigenvalues."""
    matrix, rounding = shape.to_ball @ shape.to_ball.T, len(shape.center) * np.finfo(float).eps
    terms = shape.units * np.sqrt(matrix.diagonal())  # at most, over the rows
    ridge = np.square(np.minimum(terms.max() / shape.units, np.sqrt(matrix.diagonal().max())))
    return (matrix + np.diag(rounding * ridge)) / (1 + rounding * (terms.sum() ** 2 + len(terms) * terms.max() ** 2))


def enclosing_ellipsoid(X: Any) -> Ellipsoid:
    """The ellipsoid ``(x - center)' matrix (x - center) <= 1`` of least volume that holds every row, to 1e-7.

    A direction counts as flat if the rows' rounding explains it, or if it is under 1e-7 of the columns' ranges.
    """
    rows = as_rows(X)
    result = clarkson(_Problem(float(np.finfo(rows.dtype).eps)), [rows])
    shape = result.solution
    return Ellipsoid(shape.center, _as_matrix(shape), len(shape.axes), result.basis, result.n_rounds)
