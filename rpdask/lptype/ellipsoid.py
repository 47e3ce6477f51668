"""The enclosing ellipsoid of least volume."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from rpdask.errors import InputError
from rpdask.lptype.frames import affine_hull, distances, rounding_at
from rpdask.lptype.loop import solve
from rpdask.native.jit import Array
from rpdask.solvers.optimal_design import optimal_design

MAX_COLUMNS = 100
_TOLERANCE = 1e-7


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
    axes: Array
    thickness: float


class _Problem:
    def basis(self, X: Array) -> tuple[_Shape, Array]:
        if X.shape[1] > MAX_COLUMNS:
            raise InputError(f"The ellipsoid takes at most {MAX_COLUMNS} columns; got {X.shape[1]:,}. Project first.")
        hull = affine_hull(X)
        if not len(hull.axes):
            return _Shape(hull.origin, hull.axes.T, hull.axes, hull.thickness), np.array([0])
        whiten = hull.axes.T / hull.spreads
        points = (X - hull.origin) @ whiten
        weights = optimal_design(points, _TOLERANCE / 10)
        mean = weights @ points
        to_ball = whiten @ np.linalg.inv(np.linalg.cholesky((points - mean).T * weights @ (points - mean))).T
        center = hull.origin + (mean * hull.spreads) @ hull.axes
        to_ball /= np.linalg.norm((X - center) @ to_ball, axis=1).max()
        return _Shape(center, to_ball, hull.axes, hull.thickness), np.flatnonzero(weights)

    def violates(self, shape: _Shape, X: Array) -> Array:
        offsets = X - shape.center
        limit = 1 + _TOLERANCE + rounding_at(shape.center) * np.linalg.norm(shape.to_ball)
        outside = distances(offsets @ shape.to_ball, np.zeros(len(shape.axes))) > limit
        if len(shape.axes) < X.shape[1]:
            outside |= distances(offsets, offsets @ shape.axes.T @ shape.axes) > shape.thickness
        return outside


def enclosing_ellipsoid(X: Any) -> Ellipsoid:
    """The ellipsoid ``(x - center)' matrix (x - center) <= 1`` of least volume that holds every row, to 1e-7."""
    result = solve(_Problem(), X)
    shape = result.solution
    return Ellipsoid(shape.center, shape.to_ball @ shape.to_ball.T, len(shape.axes), result.basis, result.n_rounds)
