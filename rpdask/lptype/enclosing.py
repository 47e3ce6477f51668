"""The smallest ball, annulus or ellipsoid that encloses a set of points.

The dual of the smallest enclosing ellipsoid: weights on points that maximise ``log det(Q' diag(u) Q)``.

Khachiyan's steps towards the farthest point, with Todd and Yildirim's steps away from the nearest one.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from rpdask.datasets.inputs import as_rows
from rpdask.errors import InputError
from rpdask.lptype.clarkson import clarkson, solve
from rpdask.lptype.geometry import (
    ROUNDING,
    TOLERANCE,
    affine_hull,
    column_units,
    distances,
    normalised,
    rounding_at,
    simplex_qp,
)
from rpdask.lptype.polytopes import highs
from rpdask.native.jit import Array, compiled_sums
from rpdask.native.products import dot


@dataclass(frozen=True)
class Ball:
    center: Array
    radius: float
    basis: Array
    n_rounds: int


class _BallProblem:
    def basis(self, X: Array) -> tuple[tuple[Array, float], Array]:
        points, origin, unit = normalised(X)
        basis, weights = simplex_qp(points, np.square(points).sum(axis=1) / 2, np.zeros(len(X)))
        center = origin + unit * weights @ points[basis]
        return (center, float(distances(X, center).max())), basis

    def violates(self, solution: tuple[Array, float], X: Array) -> Array:
        center, radius = solution
        return distances(X, center) > radius * (1 + TOLERANCE) + rounding_at(center)


def enclosing_ball(X: Any) -> Ball:
    """The smallest ball that holds every row, to a relative 1e-9.

    >>> round(enclosing_ball([[0, 0], [6, 8], [3, 3]]).radius, 9)
    5.0
    """
    result = solve(_BallProblem(), X)
    center, radius = result.solution
    return Ball(center, radius, result.basis, result.n_rounds)


@dataclass(frozen=True)
class Annulus:
    center: Array
    inner_radius: float
    outer_radius: float
    basis: Array
    n_rounds: int


class _AnnulusProblem:
    def basis(self, X: Array) -> tuple[tuple[Array, float, float], Array]:
        """A linear program in the centre c and two levels: ``low <= |x|^2 - 2 x'c <= high``."""
        hull = affine_hull(X)
        unit = hull.spreads.max(initial=0) or 1.0
        points = (X - hull.origin) @ hull.axes.T
        squares, ones = np.square(points / unit).sum(axis=1), np.ones((len(X), 1))
        A = np.block([[2 * points / hull.spreads, ones, 0 * ones], [-2 * points / hull.spreads, 0 * ones, -ones]])
        answer = highs(np.append(np.zeros(len(hull.axes)), [-1, 1]), A, np.append(squares, -squares))
        center = hull.origin + (answer.x[:-2] * unit**2 / hull.spreads) @ hull.axes
        radii = distances(X, center)
        return (center, float(radii.min()), float(radii.max())), np.flatnonzero(answer.ineqlin.marginals) % len(X)

    def violates(self, solution: tuple[Array, float, float], X: Array) -> Array:
        center, inner, outer = solution
        radii, slack = distances(X, center), TOLERANCE * outer + rounding_at(center)
        return (radii < inner - slack) | (radii > outer + slack)


def enclosing_annulus(X: Any) -> Annulus:
    """The two concentric spheres with every row between them and the least difference of squared radii."""
    result = solve(_AnnulusProblem(), X)
    center, inner, outer = result.solution
    return Annulus(center, inner, outer, result.basis, result.n_rounds)


_MAX_PASSES, _STEPS = 3000, 2000  # the first guards against a cycle; after the second, the inverse is formed anew
_NEXT_EXCESS = 0.01  # of the last, which the steps on the active points aim for
_NEARLY_ZERO = 1e-200  # a divisor whose quotients still cannot overflow


@compiled_sums
def _steps(Q: Array, inverse: Array, lengths: Array, weights: Array, tol: float) -> None:
    (m, n), direction = Q.shape, np.empty(Q.shape[1])
    for _ in range(_STEPS):
        far, near = 0, -1
        for j in range(m):
            far = j if lengths[j] > lengths[far] else far
            near = j if weights[j] > 0 and (near < 0 or lengths[j] < lengths[near]) else near
        if max(lengths[far] - n, n - lengths[near]) <= tol * n:
            return
        i = far if lengths[far] - n > n - lengths[near] else near
        limit = -weights[i] / (1 - weights[i])
        step = max((lengths[i] - n) / (n * max(lengths[i] - 1, _NEARLY_ZERO)), limit)
        factor, weight = step / (1 - step + step * lengths[i]), 0.0 if step == limit else (1 - step) * weights[i] + step
        for a in range(n):
            direction[a] = dot(inverse, a, Q[i])
        for a in range(n):
            for b in range(n):
                inverse[a, b] = (inverse[a, b] - factor * direction[a] * direction[b]) / (1 - step)
        for j in range(m):
            lengths[j], weights[j] = (
                (lengths[j] - factor * dot(Q, j, direction) ** 2) / (1 - step),
                (1 - step) * weights[j],
            )
        weights[i] = weight


def optimal_design(points: Array, tol: float) -> Array:
    """The weights, for points that span their space."""
    Q = np.column_stack([points, np.ones(len(points))])
    n, weights = Q.shape[1], np.zeros(len(Q))
    residual = points.copy()
    for _ in range(n - 1):  # Kumar and Yildirim's start: the extremes along directions that span the space
        along = residual @ residual[np.square(residual).sum(axis=1).argmax()]
        weights[[along.argmin(), along.argmax()]] = 1
        axis = residual[along.argmax()] - residual[along.argmin()]
        residual -= np.outer(residual @ axis, axis) / (axis @ axis)
    weights /= weights.sum()
    for _ in range(_MAX_PASSES):
        inverse = np.linalg.inv(Q.T @ (weights[:, None] * Q))
        lengths = np.einsum("ij,ij->i", Q @ inverse, Q)
        excess = lengths.max() / n - 1
        if excess <= tol:
            break
        active = np.union1d(np.flatnonzero(weights), np.argsort(lengths)[-n * n :])
        own = weights[active]
        _steps(Q[active], inverse, lengths[active], own, max(tol / 2, _NEXT_EXCESS * excess))
        weights[active] = own / own.sum()
    return weights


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
class _EllipsoidProblem:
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
    result = clarkson(_EllipsoidProblem(float(np.finfo(rows.dtype).eps)), [rows])
    shape = result.solution
    return Ellipsoid(shape.center, _as_matrix(shape), len(shape.axes), result.basis, result.n_rounds)
