"""The smallest ball, annulus or ellipsoid that encloses a set of points. Each is solved on a sample in its own way.

The ball's dual is a quadratic program on the simplex, and the annulus is a linear program.

The ellipsoid's dual is D-optimal design. With q = (point, 1) in n dimensions, find the weights u on the simplex that
maximise ``log det M``, where ``M = sum(u q q')``. At the optimum no *leverage* ``q' M^-1 q`` exceeds n. Khachiyan's
method moves weight towards the point of greatest leverage, and Todd and Yildirim's away steps move it from the
weighted point of least. Both take the step ``u <- (1 - t) u + t e``, with ``t = (leverage - n) / (n (leverage - 1))``.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from rpdask.datasets.inputs import as_rows
from rpdask.errors import InputError
from rpdask.lptype.clarkson import clarkson, solve
from rpdask.lptype.geometry import (
    NEARLY_ZERO,
    ROUNDING,
    TOLERANCE,
    column_units,
    distances,
    normalised,
    rounding_at,
    simplex_qp,
)
from rpdask.lptype.polytopes import highs
from rpdask.native.jit import Array, compiled_sums
from rpdask.native.products import dot

_FLAT = 1e-12  # of an annulus's widest spread: what a singular value decomposition cannot resolve
# The ellipsoid's:
_MAX_COLUMNS = 100  # a basis has up to half their square in rows
_ELLIPSOID_TOLERANCE = 1e-7  # Khachiyan's method converges only linearly, so it is looser than the others'
_SOLVING_SHARE = 1 / 10  # of that tolerance, so that a row of the sample passes the violation test
_TESTING_SHARE = 1 / 4  # of that tolerance, so that a row that passes is within it
_THINNEST = 1e-7  # a matrix holds the squares of the axes, so it cannot tell a thinner one
_ROUNDINGS = 2  # rows are mostly computed, and so rounded more than once
_MAX_RESTARTS = 3000  # guards against a cycle
_STEPS_PER_RESTART = 2000  # then the inverse is formed anew
_ERROR_REDUCTION = 0.01  # what the steps on the active points aim for, before all points are tested again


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
    """Find the smallest ball that holds every row, to a relative 1e-9.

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
        """Solve a linear program in the centre c and two levels: ``low <= |x|^2 - 2 x'c <= high``."""
        origin = X[0] + (X - X[0]).mean(axis=0)
        _, singular_values, axes = np.linalg.svd(X - origin, full_matrices=False)
        spreads = singular_values / len(X) ** 0.5
        spanned = spreads > _FLAT * spreads[0] + rounding_at(origin)  # the centre is sought in the affine hull
        axes, spreads = axes[spanned], spreads[spanned]
        unit = spreads.max(initial=0) or 1.0
        points = (X - origin) @ axes.T
        squares = np.square(points / unit).sum(axis=1)
        ones = np.ones((len(X), 1))
        A = np.block([[2 * points / spreads, ones, 0 * ones], [-2 * points / spreads, 0 * ones, -ones]])
        answer = highs(np.append(np.zeros(len(axes)), [-1, 1]), A, np.append(squares, -squares))
        center = origin + (answer.x[:-2] * unit**2 / spreads) @ axes
        radii = distances(X, center)
        return (center, float(radii.min()), float(radii.max())), np.flatnonzero(answer.ineqlin.marginals) % len(X)

    def violates(self, solution: tuple[Array, float, float], X: Array) -> Array:
        center, inner, outer = solution
        radii = distances(X, center)
        slack = TOLERANCE * outer + rounding_at(center)
        return (radii < inner - slack) | (radii > outer + slack)


def enclosing_annulus(X: Any) -> Annulus:
    """Find the two concentric spheres with every row between them and the least difference of squared radii."""
    result = solve(_AnnulusProblem(), X)
    center, inner, outer = result.solution
    return Annulus(center, inner, outer, result.basis, result.n_rounds)


@compiled_sums
def _khachiyan_steps(Q: Array, inverse: Array, leverages: Array, weights: Array, tol: float) -> None:
    """Improve the weights in place. The inverse of M and the leverages follow by rank-one updates."""
    m, n = Q.shape
    direction = np.empty(n)
    for _ in range(_STEPS_PER_RESTART):
        far, near = 0, -1
        for j in range(m):
            far = j if leverages[j] > leverages[far] else far
            near = j if weights[j] > 0 and (near < 0 or leverages[j] < leverages[near]) else near
        if max(leverages[far] - n, n - leverages[near]) <= tol * n:
            return
        i = far if leverages[far] - n > n - leverages[near] else near
        drop_step = -weights[i] / (1 - weights[i])  # takes all of the point's weight
        step = max((leverages[i] - n) / (n * max(leverages[i] - 1, NEARLY_ZERO)), drop_step)
        factor = step / (1 - step + step * leverages[i])
        weight = 0.0 if step == drop_step else (1 - step) * weights[i] + step
        for a in range(n):
            direction[a] = dot(inverse, a, Q[i])
        for a in range(n):
            for b in range(n):
                inverse[a, b] = (inverse[a, b] - factor * direction[a] * direction[b]) / (1 - step)
        for j in range(m):
            leverages[j] = (leverages[j] - factor * dot(Q, j, direction) ** 2) / (1 - step)
            weights[j] = (1 - step) * weights[j]
        weights[i] = weight


def optimal_design(points: Array, tol: float) -> Array:
    """Return weights under which no leverage exceeds ``n (1 + tol)``. The points must span their space."""
    Q = np.column_stack([points, np.ones(len(points))])
    n = Q.shape[1]
    weights = np.zeros(len(Q))
    residual = points.copy()
    for _ in range(n - 1):  # Kumar and Yildirim's start: the extremes along directions that span the space
        along = residual @ residual[np.square(residual).sum(axis=1).argmax()]
        weights[[along.argmin(), along.argmax()]] = 1
        axis = residual[along.argmax()] - residual[along.argmin()]
        residual -= np.outer(residual @ axis, axis) / (axis @ axis)
    weights /= weights.sum()
    for _ in range(_MAX_RESTARTS):
        inverse = np.linalg.inv(Q.T @ (weights[:, None] * Q))
        leverages = np.einsum("ij,ij->i", Q @ inverse, Q)
        error = leverages.max() / n - 1
        if error <= tol:
            break
        active = np.union1d(np.flatnonzero(weights), np.argsort(leverages)[-n * n :])
        active_weights = weights[active]
        _khachiyan_steps(Q[active], inverse, leverages[active], active_weights, max(tol / 2, _ERROR_REDUCTION * error))
        weights[active] = active_weights / active_weights.sum()
    return weights


@dataclass(frozen=True)
class Ellipsoid:
    center: Array
    matrix: Array
    rank: int
    """The dimension that the rows span. If it is less than their width, the ellipsoid is flat: the part of
    ``(x - center)' matrix (x - center) <= 1`` that lies in their affine hull."""
    basis: Array
    n_rounds: int


class _FactoredEllipsoid(NamedTuple):
    """The points x with ``|(x - center) to_ball| <= 1`` that lie within ``thickness`` of an affine hull."""

    center: Array
    to_ball: Array
    units: Array
    axes: Array
    """Of the hull, orthonormal in those units."""
    thickness: float = 0.0

    def off_hull(self, X: Array) -> Array:
        points = (X - self.center) / self.units
        return np.abs(points - points @ self.axes.T @ self.axes).max(axis=1)

    def matrix(self) -> Array:
        """Return the matrix, padded: its rounding would cut rows off a thin one, and make a flat one indefinite."""
        matrix = self.to_ball @ self.to_ball.T
        rounding = len(self.center) * np.finfo(float).eps
        terms = self.units * np.sqrt(matrix.diagonal())  # at most, over the rows
        ridge = np.square(np.minimum(terms.max() / self.units, np.sqrt(matrix.diagonal().max())))
        inflation = 1 + rounding * (terms.sum() ** 2 + len(terms) * terms.max() ** 2)
        return (matrix + np.diag(rounding * ridge)) / inflation


@dataclass
class _EllipsoidProblem:
    precision: float
    """Of the rows as they were given. What rounding adds is no dimension."""

    def basis(self, X: Array) -> tuple[_FactoredEllipsoid, Array]:
        if X.shape[1] > _MAX_COLUMNS:
            raise InputError(f"The ellipsoid takes at most {_MAX_COLUMNS} columns; got {X.shape[1]:,}. Project first.")
        origin = X[0] + (X - X[0]).mean(axis=0)
        units, rounding = column_units(X, self.precision)
        points = (X - origin) / units
        _, singular_values, axes = np.linalg.svd(points, full_matrices=False)
        extents = np.abs(points @ axes.T).max(axis=0)
        spanned = extents > np.maximum(_ROUNDINGS * np.abs(axes) @ rounding, _THINNEST * extents.max())
        axes = axes[spanned]
        if spanned.any():
            spreads = singular_values[spanned] / len(X) ** 0.5
            points = points @ axes.T / spreads
            weights = optimal_design(points, _SOLVING_SHARE * _ELLIPSOID_TOLERANCE)
            basis = np.flatnonzero(weights)
            mean = weights @ points
            root = np.linalg.cholesky((points - mean).T * weights @ (points - mean))
            center = origin + (mean * spreads) @ axes * units
            to_ball = _restricted(axes.T / spreads / units[:, None] @ np.linalg.inv(root).T, axes * units)
            to_ball /= np.linalg.norm((X - center) @ to_ball, axis=1).max()
            ellipsoid = _FactoredEllipsoid(center, to_ball, units, axes)
        else:  # all rows are one point
            basis = np.array([0])
            ellipsoid = _FactoredEllipsoid(origin, axes.T, units, axes)
        return ellipsoid._replace(thickness=2 * ellipsoid.off_hull(X).max() + rounding.max() + _THINNEST), basis

    def violates(self, solution: _FactoredEllipsoid, X: Array) -> Array:
        rounding = ROUNDING * np.linalg.norm(np.abs(solution.center) @ np.abs(solution.to_ball))
        radii = np.linalg.norm((X - solution.center) @ solution.to_ball, axis=1)
        outside = radii > 1 + _TESTING_SHARE * _ELLIPSOID_TOLERANCE + rounding
        return outside if len(solution.axes) == X.shape[1] else outside | (solution.off_hull(X) > solution.thickness)


def _restricted(to_ball: Array, directions: Array) -> Array:
    """Make the map zero at right angles to ``directions``, unless units differ too much for those to be found."""
    sizes = np.abs(directions).max(axis=0)
    sizes = sizes[np.abs(to_ball).max(axis=1) * sizes > _THINNEST]
    if len(directions) == len(to_ball) or sizes.min() < _THINNEST * sizes.max():
        return to_ball
    orthonormal = np.linalg.qr(directions.T)[0]
    return orthonormal @ (orthonormal.T @ to_ball)


def enclosing_ellipsoid(X: Any) -> Ellipsoid:
    """Find the ellipsoid ``(x - center)' matrix (x - center) <= 1`` of least volume that holds every row, to 1e-7.

    A direction counts as flat if the rows' rounding explains it, or if it is under 1e-7 of the columns' ranges.
    """
    rows = as_rows(X)
    result = clarkson(_EllipsoidProblem(float(np.finfo(rows.dtype).eps)), [rows])
    factored = result.solution
    return Ellipsoid(factored.center, factored.matrix(), len(factored.axes), result.basis, result.n_rounds)
