"""The enclosing annulus of least ``R^2 - r^2``, which in the plane is the one of least area."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from rpdask.lptype.frames import TOLERANCE, affine_hull, distances, rounding_at
from rpdask.lptype.loop import solve
from rpdask.lptype.programs import highs
from rpdask.native.jit import Array


@dataclass(frozen=True)
class Annulus:
    center: Array
    inner_radius: float
    outer_radius: float
    basis: Array
    n_rounds: int


class _Problem:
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
    result = solve(_Problem(), X)
    center, inner, outer = result.solution
    return Annulus(center, inner, outer, result.basis, result.n_rounds)
