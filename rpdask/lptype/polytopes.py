"""The distance between the convex hulls of two sets of points."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from rpdask.datasets.inputs import as_rows, with_last_column
from rpdask.errors import InputError
from rpdask.lptype.frames import ROUNDING, TOLERANCE, column_units, normalised, rounding_at
from rpdask.lptype.loop import clarkson
from rpdask.lptype.simplex_qp import simplex_qp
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


class _Problem:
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
    result = clarkson(_Problem(), [with_last_column(first, 1.0), with_last_column(second, -1.0)])
    a, b, _ = result.solution
    return Separation(float(np.linalg.norm(a - b)), a, b, result.basis, result.n_rounds)
