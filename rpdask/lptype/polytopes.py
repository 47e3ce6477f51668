"""Problems on polytopes: the distance between two convex hulls, and linear programs with very many constraints."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from rpdask.datasets.inputs import as_rows, with_last_column
from rpdask.errors import InputError
from rpdask.lptype.clarkson import clarkson
from rpdask.lptype.geometry import ROUNDING, TOLERANCE, column_units, normalised, rounding_at, simplex_qp
from rpdask.native.jit import Array

# Shares of the points' range. The solver works with squares, so a small distance may be its rounding.
_DOUBTFUL, _TOUCHING = 1e-5, 1e-11


@dataclass(frozen=True)
class Separation:
    distance: float
    point_a: Array
    point_b: Array
    basis: Array
    """Row numbers. Those of B follow those of A."""
    n_rounds: int


class _Pair(NamedTuple):
    a: Array
    b: Array
    basis: Array

    @property
    def distance(self) -> float:
        return float(np.linalg.norm(self.a - self.b))


def _nearest(points: Array, mapped: Array, sides: Array) -> _Pair:
    """The points of the two hulls that are nearest when ``mapped``."""
    basis, weights = simplex_qp(sides[:, None] * mapped, np.zeros(len(points)), sides)
    origin = points[basis].mean(axis=0)
    a, b = (origin + (weights * (sides[basis] == side)) @ (points[basis] - origin) for side in (1, -1))
    return _Pair(a, b, basis)


def _made_round(points: Array) -> Array:
    """No change of axes alters whether hulls meet, and round ones show it where thin ones do not."""
    units = column_units(points, np.finfo(float).eps)[0]
    axes, spreads, _ = np.linalg.svd((points - points.mean(axis=0)) / units, full_matrices=False)
    return normalised(axes * np.minimum(1, spreads / (_DOUBTFUL * spreads[0] or 1)))[0]


class _DistanceProblem:
    """A row is a point, then +1 for A or -1 for B. A solution is the two nearest points and a slack."""

    def basis(self, X: Array) -> tuple[tuple[Array, Array, float], Array]:
        points, sides = X[:, :-1], X[:, -1]
        scaled, origin, unit = normalised(points)
        found = [_nearest(points, scaled, sides)]
        if found[0].distance <= _DOUBTFUL * unit + rounding_at(origin):
            found.append(_nearest(points, _made_round(points), sides))
        rounding = _TOUCHING * np.ptp(points, axis=0) + ROUNDING * np.abs(origin)
        for a, b, basis in found:
            if (np.abs(a - b) <= rounding).all():
                return (a, a, 0.0), basis
        a, b, basis = best = min(found, key=lambda own: own.distance)
        return (a, b, max(0.0, 2 * self._intrusions(a, b, X).max()) + TOLERANCE * best.distance**2), basis

    def _intrusions(self, a: Array, b: Array, X: Array) -> Array:
        """How far each point lies past the plane through its own set's nearest point, times the distance."""
        heights = (X[:, :-1] - a) @ (b - a)
        return np.where(X[:, -1] > 0, heights, (b - a) @ (b - a) - heights)

    def violates(self, solution: tuple[Array, Array, float], X: Array) -> Array:
        a, b, slack = solution
        return self._intrusions(a, b, X) > slack


def polytope_distance(A: Any, B: Any) -> Separation:
    """The nearest points of the hulls of A's rows and of B's. If the hulls meet, both are one shared point.

    >>> round(polytope_distance([[0, -1], [0, 1]], [[3, 0], [5, 0]]).distance, 9)
    3.0
    """
    first, second = as_rows(A), as_rows(B)
    if first.n_features != second.n_features:
        raise InputError(f"A has {first.n_features} columns, but B has {second.n_features}.")
    result = clarkson(_DistanceProblem(), [with_last_column(first, 1.0), with_last_column(second, -1.0)])
    a, b, _ = result.solution
    return Separation(float(np.linalg.norm(a - b)), a, b, result.basis, result.n_rounds)


_OPTIMAL, _INFEASIBLE = 0, 2
_FEASIBILITY = 1e-10  # the finest that HiGHS takes
_SMALL_BOUND = 0.1  # the quantile of the bounds that sets the unit of length, since tolerances are absolute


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


class _Candidate(NamedTuple):
    """A feasible point. If the sample leaves the objective unbounded, also a ray along which it falls."""

    x: Array
    ray: Array | None
    units: Array


def highs(c: Array, A: Array, b: Array, bounds: tuple[Any, Any] = (None, None)) -> Any:
    from scipy.optimize import linprog

    options = {
        "primal_feasibility_tolerance": _FEASIBILITY,
        "dual_feasibility_tolerance": _FEASIBILITY,
        "presolve": False,
    }
    return linprog(c, A, b, bounds=bounds, method="highs-ds", options=options)


def _sizes(values: Array, axis: int | None = None) -> Any:
    largest = np.abs(values).max(axis=axis)
    return np.where(largest > 0, largest, 1.0)


@dataclass
class _LinearProgram:
    """A row is a constraint's coefficients, then its bound."""

    c: Array

    def basis(self, X: Array) -> tuple[_Candidate, Array]:
        X = X / _sizes(X[:, :-1], 1)[:, None]  # the solver's tolerances are absolute
        units = 1 / _sizes(X[:, :-1], 0)
        rows = _sizes(X[:, :-1] * units, 1)
        A, b, c = X[:, :-1] * units / rows[:, None], X[:, -1] / rows, self.c * units / _sizes(self.c * units)
        length = float(np.quantile(np.abs(b[b != 0]), _SMALL_BOUND)) if b.any() else 1.0
        b, units = b / length, units * length
        if (answer := highs(c, A, b)).status == _OPTIMAL:
            return _Candidate(answer.x * units, None, units), np.flatnonzero(answer.ineqlin.marginals)
        point, ray = highs(0 * c, A, b), highs(c, A, 0 * b, (-1, 1))
        if point.status == _INFEASIBLE:
            raise InfeasibleError("The program is infeasible: no point meets all of its constraints.")
        if point.status != _OPTIMAL or ray.status != _OPTIMAL or ray.fun >= 0:
            raise InputError(f"The program is too badly scaled to solve: {answer.message}")
        tight = (ray.ineqlin.marginals != 0) | (point.ineqlin.residual < TOLERANCE)
        return _Candidate(point.x * units, ray.x * units, units), np.flatnonzero(tight)

    def violates(self, candidate: _Candidate, X: Array) -> Array:
        (x, ray, units), A, sizes = candidate, X[:, :-1], np.abs(X[:, :-1])
        outside = A @ x - X[:, -1] > TOLERANCE * (sizes @ (np.abs(x) + units))
        return outside if ray is None else outside | (A @ ray > TOLERANCE * (sizes @ units))


def linear_program(c: Any, A: Any, b: Any) -> Optimum:
    """Minimise ``c'x`` over free x with ``A x <= b``. Raises `InfeasibleError` or `UnboundedError`.

    >>> linear_program([1, 1], [[-1, 0], [0, -1]], [-2, -3]).value
    5.0
    """
    c, constraints = np.asarray(c, float), as_rows(A)
    if c.shape != (constraints.n_features,) or not np.isfinite(c).all():
        raise InputError(f"c must be {constraints.n_features} finite numbers, one for each column of A.")
    result = clarkson(_LinearProgram(c), [with_last_column(constraints, b)])
    x, ray, _ = result.solution
    if ray is not None:
        raise UnboundedError(f"The program is unbounded: the objective falls for ever along {ray / _sizes(ray)}.")
    return Optimum(x, float(c @ x), result.basis, result.n_rounds)
