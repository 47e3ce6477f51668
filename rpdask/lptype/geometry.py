"""Numerical tools for sets of points: well-scaled coordinates, and quadratic programs on the simplex.

`simplex_qp` minimises ``|P' x|^2 / 2 - c' x`` over weights x >= 0 that add up to one in each group of rows. This is
the dual of the smallest enclosing ball, and of the distance between two hulls. It pivots as in Matoušek, Sharir and
Welzl's algorithm: the most violated row enters the basis, and rows leave it until it is optimal again.
"""

import numpy as np

from rpdask.native.jit import Array

TOLERANCE = 1e-9  # relative; ten times what the linear programs are solved to
ROUNDING = 8 * np.finfo(float).eps  # of a value that took a few operations
NEARLY_ZERO = 1e-200  # a divisor whose quotients still cannot overflow
_LARGEST_ROUNDING = 1e-3  # in a column's unit, so that a column that holds nothing else stays small
_SMALLEST_UNIT = 1e-150  # of a column of zeros
_MIN_PIVOT_LIMIT = 1000  # guards against a cycle that rounding causes
_PIVOTS_PER_COLUMN = 100  # added to that limit; a few are usual
_GRADIENT_ROUNDING = 1e-13  # of a sum of products of unit size
_MIN_PIVOT = 1e-12  # a weight that falls more slowly does not limit a step
_SINGULAR = 1e-15  # a few units in the last place


def rounding_at(point: Array) -> float:
    """Return how finely positions near ``point`` can be told apart."""
    return ROUNDING * float(np.linalg.norm(point))


def distances(X: Array, point: Array) -> Array:
    offsets = X - point
    return np.sqrt(np.einsum("ij,ij->i", offsets, offsets))


def normalised(X: Array) -> tuple[Array, Array, float]:
    """Return the points moved and scaled into the unit cube, with the origin and the unit that undo it."""
    origin = (X.min(axis=0) + X.max(axis=0)) / 2
    unit = float(np.abs(X - origin).max()) or 1.0
    return (X - origin) / unit, origin, unit


def column_units(X: Array, precision: float) -> tuple[Array, Array]:
    """Return units in which all columns span about the same, and each column's rounding in them."""
    rounding = precision * np.abs(X).max(axis=0)
    units = np.maximum(np.ptp(X, axis=0), np.maximum(rounding / _LARGEST_ROUNDING, _SMALLEST_UNIT))
    return units, rounding / units


def simplex_qp(P: Array, c: Array, groups: Array) -> tuple[Array, Array]:
    """Return the rows of an optimal basis, and their weights. P should have entries of about unit size."""
    members = np.equal.outer(groups, np.unique(groups)).astype(float)
    basis = members.argmax(axis=0)
    weights = np.ones(len(basis))
    for _ in range(_MIN_PIVOT_LIMIT + _PIVOTS_PER_COLUMN * P.shape[1]):
        gradient = P @ (weights @ P[basis]) - c
        reduced_costs = gradient - members @ ((weights * gradient[basis]) @ members[basis])
        entering = int(reduced_costs.argmin())
        rounding = _GRADIENT_ROUNDING * (np.abs(gradient).max() + _GRADIENT_ROUNDING)
        if entering in basis or reduced_costs[entering] >= -rounding:
            break
        # Weight moves to the new row along the flattest direction, which exists even if the rows are dependent.
        direction = _solve_kkt(P[basis], members[basis], P[basis] @ P[entering], members[entering])
        curvature = max(np.square(P[entering] - direction @ P[basis]).sum(), NEARLY_ZERO)
        max_steps = np.where(direction > _MIN_PIVOT, weights / np.maximum(direction, _MIN_PIVOT), np.inf)
        step = min(-reduced_costs[entering] / curvature, max_steps.min())
        basis = np.append(basis, entering)
        weights = np.append(np.where(max_steps > step, weights - step * direction, 0), step)
        _optimise_weights(P[basis], c[basis], members[basis], weights)
        basis, weights = basis[weights > 0], weights[weights > 0]
    return basis, weights


def _optimise_weights(P: Array, c: Array, members: Array, weights: Array) -> None:
    """Take Newton steps, in place, and drop the rows whose weight reaches zero. This also undoes rounding."""
    while True:
        active = np.flatnonzero(weights > 0)
        rows, groups = P[active], members[active]
        change = _solve_kkt(rows, groups, c[active] - rows @ (weights[active] @ rows), 1 - weights[active] @ groups)
        max_steps = np.where(change < 0, weights[active] / np.maximum(-change, NEARLY_ZERO), np.inf)
        weights[active] += min(1.0, max_steps.min()) * change
        if max_steps.min() >= 1:
            return
        weights[active[max_steps.argmin()]] = 0


def _solve_kkt(P: Array, members: Array, c: Array, totals: Array) -> Array:
    """Return the x, of any sign, that minimises ``|P' x|^2 / 2 - c' x`` and has these totals in the groups."""
    system = np.block([[P @ P.T, members], [members.T, np.zeros((len(totals), len(totals)))]])
    return np.linalg.lstsq(system, np.append(c, totals), rcond=_SINGULAR)[0][: len(P)]
