"""Problems on polytopes: the distance between two convex hulls, and linear programs with very many constraints.

The distance is the least ``|A' u - B' v|`` over distributions u and v, which `simplex_qp` finds for a sample. A point
violates the solution if it lies between the two planes through the nearest points. A sample of a linear program's
constraints is solved by HiGHS's dual simplex method.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from rpdask.datasets.inputs import as_rows, with_last_column
from rpdask.errors import InputError
from rpdask.lptype.clarkson import clarkson
from rpdask.lptype.geometry import ROUNDING, TOLERANCE, column_units, normalised, rounding_at, simplex_qp
from rpdask.native.jit import Array

_DOUBTFUL = 1e-5  # of the points' range: the solver works with squares, so a smaller distance may be its rounding
_TOUCHING = 1e-11  # of a column's range: nearest points that differ by less are one point
_FEASIBILITY = 1e-10  # the finest tolerance that HiGHS takes
_BOUND_QUANTILE = 0.1  # of the bounds' sizes: it sets the unit of length, since HiGHS's tolerances are absolute
_OPTIMAL, _INFEASIBLE = 0, 2  # linprog's status codes


@dataclass(frozen=True)
class Separation:
    distance: float
    point_a: Array
    point_b: Array
    basis: Array
    """Row numbers. Those of B follow those of A."""
    n_rounds: int


class _NearestPair(NamedTuple):
    a: Array
    b: Array
    basis: Array

    @property
    def distance(self) -> float:
        return float(np.linalg.norm(self.a - self.b))


def _nearest_pair(points: Array, coordinates: Array, sides: Array) -> _NearestPair:
    """Return the points of the two hulls that are nearest when measured in other ``coordinates``."""
    basis, weights = simplex_qp(sides[:, None] * coordinates, np.zeros(len(points)), sides)
    origin = points[basis].mean(axis=0)
    a, b = (origin + (weights * (sides[basis] == side)) @ (points[basis] - origin) for side in (1, -1))
    return _NearestPair(a, b, basis)


def _whitened(points: Array) -> Array:
    """Return coordinates that make the points round. Hulls that meet still do, and thin ones would hide it."""
    units, _ = column_units(points, np.finfo(float).eps)
    axes, spreads, _ = np.linalg.svd((points - points.mean(axis=0)) / units, full_matrices=False)
    return normalised(axes * np.minimum(1, spreads / (_DOUBTFUL * spreads[0] or 1)))[0]


def _intrusions(a: Array, b: Array, X: Array) -> Array:
    """Return how far each point lies past the plane through its hull's nearest point, times the distance."""
    heights = (X[:, :-1] - a) @ (b - a)
    return np.where(X[:, -1] > 0, heights, (b - a) @ (b - a) - heights)


class _DistanceProblem:
    """A row is a point, then +1 for A or -1 for B. A solution is the two nearest points and a slack."""

    def basis(self, X: Array) -> tuple[tuple[Array, Array, float], Array]:
        points, sides = X[:, :-1], X[:, -1]
        scaled, origin, unit = normalised(points)
        pairs = [_nearest_pair(points, scaled, sides)]
        if pairs[0].distance <= _DOUBTFUL * unit + rounding_at(origin):
            pairs.append(_nearest_pair(points, _whitened(points), sides))
        rounding = _TOUCHING * np.ptp(points, axis=0) + ROUNDING * np.abs(origin)
        for a, b, basis in pairs:
            if (np.abs(a - b) <= rounding).all():
                return (a, a, 0.0), basis
        best = min(pairs, key=lambda pair: pair.distance)
        slack = max(0.0, 2 * _intrusions(best.a, best.b, X).max()) + TOLERANCE * best.distance**2
        return (best.a, best.b, slack), best.basis

    def violates(self, solution: tuple[Array, Array, float], X: Array) -> Array:
        a, b, slack = solution
        return _intrusions(a, b, X) > slack


def polytope_distance(A: Any, B: Any) -> Separation:
    """Find the nearest points of the hulls of A's rows and of B's. If the hulls meet, both are one shared point.

    >>> round(polytope_distance([[0, -1], [0, 1]], [[3, 0], [5, 0]]).distance, 9)
    3.0
    """
    first, second = as_rows(A), as_rows(B)
    if first.n_features != second.n_features:
        raise InputError(f"A has {first.n_features} columns, but B has {second.n_features}.")
    result = clarkson(_DistanceProblem(), [with_last_column(first, 1.0), with_last_column(second, -1.0)])
    a, b, _ = result.solution
    return Separation(float(np.linalg.norm(a - b)), a, b, result.basis, result.n_rounds)


class InfeasibleError(InputError):
    """No point meets all constraints."""


class UnboundedError(InputError):
    """The objective has no minimum."""


@dataclass(frozen=True)
class Optimum:
    x: Array
    value: float
    basis: Array
    n_rounds: int


class _FeasiblePoint(NamedTuple):
    x: Array
    ray: Array | None
    """A direction in which the objective falls for ever, if the sample leaves it unbounded."""
    units: Array


def highs(c: Array, A: Array, b: Array, bounds: tuple[float | None, float | None] = (None, None)) -> Any:
    """Minimise ``c'x`` with ``A x <= b``, and return SciPy's result."""
    from scipy.optimize import linprog

    tolerances = {"primal_feasibility_tolerance": _FEASIBILITY, "dual_feasibility_tolerance": _FEASIBILITY}
    return linprog(c, A, b, bounds=bounds, method="highs-ds", options={**tolerances, "presolve": False})


def _max_abs(values: Array, axis: int | None = None) -> Array:
    """Return the largest magnitudes, with 1 in place of 0."""
    largest = np.abs(values).max(axis=axis)
    return np.where(largest > 0, largest, 1.0)


@dataclass
class _LinearProgram:
    """A row is a constraint's coefficients, then its bound."""

    c: Array

    def basis(self, X: Array) -> tuple[_FeasiblePoint, Array]:
        # HiGHS's tolerances are absolute, so scale the rows, the columns, the rows again, and the bounds.
        X = X / _max_abs(X[:, :-1], 1)[:, None]
        units = 1 / _max_abs(X[:, :-1], 0)
        row_scales = _max_abs(X[:, :-1] * units, 1)
        A = X[:, :-1] * units / row_scales[:, None]
        b = X[:, -1] / row_scales
        c = self.c * units / _max_abs(self.c * units)
        length = float(np.quantile(np.abs(b[b != 0]), _BOUND_QUANTILE)) if b.any() else 1.0
        b = b / length
        units = units * length
        optimum = highs(c, A, b)
        if optimum.status == _OPTIMAL:
            return _FeasiblePoint(optimum.x * units, None, units), np.flatnonzero(optimum.ineqlin.marginals)
        point = highs(0 * c, A, b)
        ray = highs(c, A, 0 * b, (-1, 1))
        if point.status == _INFEASIBLE:
            raise InfeasibleError("The program is infeasible: no point meets all of its constraints.")
        if point.status != _OPTIMAL or ray.status != _OPTIMAL or ray.fun >= 0:
            raise InputError(f"The program is too badly scaled to solve: {optimum.message}")
        tight = (ray.ineqlin.marginals != 0) | (point.ineqlin.residual < TOLERANCE)
        return _FeasiblePoint(point.x * units, ray.x * units, units), np.flatnonzero(tight)

    def violates(self, solution: _FeasiblePoint, X: Array) -> Array:
        x, ray, units = solution
        A, b = X[:, :-1], X[:, -1]
        magnitudes = np.abs(A)
        outside = A @ x - b > TOLERANCE * (magnitudes @ (np.abs(x) + units))
        return outside if ray is None else outside | (A @ ray > TOLERANCE * (magnitudes @ units))


def linear_program(c: Any, A: Any, b: Any) -> Optimum:
    """Minimise ``c'x`` over free x with ``A x <= b``. Raises `InfeasibleError` or `UnboundedError`.

    >>> linear_program([1, 1], [[-1, 0], [0, -1]], [-2, -3]).value
    5.0
    """
    c = np.asarray(c, float)
    constraints = as_rows(A)
    if c.shape != (constraints.n_features,) or not np.isfinite(c).all():
        raise InputError(f"c must be {constraints.n_features} finite numbers, one for each column of A.")
    result = clarkson(_LinearProgram(c), [with_last_column(constraints, b)])
    x, ray, _ = result.solution
    if ray is not None:
        raise UnboundedError(f"The program is unbounded: the objective falls for ever along {ray / _max_abs(ray)}.")
    return Optimum(x, float(c @ x), result.basis, result.n_rounds)
