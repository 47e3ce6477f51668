"""The smallest enclosing ball."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from rpdask.lptype.frames import TOLERANCE, distances, normalised, rounding_at
from rpdask.lptype.loop import solve
from rpdask.lptype.simplex_qp import simplex_qp
from rpdask.native.jit import Array


@dataclass(frozen=True)
class Ball:
    center: Array
    radius: float
    basis: Array
    n_rounds: int


class _Problem:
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
    result = solve(_Problem(), X)
    center, radius = result.solution
    return Ball(center, radius, result.basis, result.n_rounds)
