"""The distance between the convex hulls of two sets of points."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from rpdask.engine.inputs import as_rows, with_last_column
from rpdask.errors import InputError
from rpdask.lptype.frames import TOLERANCE, normalised, rounding_at
from rpdask.lptype.loop import clarkson
from rpdask.native.jit import Array
from rpdask.solvers.simplex_qp import simplex_qp


@dataclass(frozen=True)
class Separation:
    distance: float
    point_a: Array
    point_b: Array
    basis: Array
    """Row numbers. Those of B follow those of A."""
    n_rounds: int


class _Problem:
    """A row is a point, then +1 for A or -1 for B. A solution is the two nearest points and a slack."""

    def basis(self, X: Array) -> tuple[tuple[Array, Array, float], Array]:
        (points, origin, unit), sides = normalised(X[:, :-1]), X[:, -1]
        basis, weights = simplex_qp(sides[:, None] * points, np.zeros(len(X)), sides)
        a, b = (origin + unit * (weights * (sides[basis] == side)) @ points[basis] for side in (1, -1))
        if (distance := np.linalg.norm(a - b)) <= 1e-11 * unit + rounding_at(origin):
            return (a, a, 0.0), basis
        return (a, b, max(0.0, 2 * self._intrusions(a, b, X).max()) + TOLERANCE * distance**2), basis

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
