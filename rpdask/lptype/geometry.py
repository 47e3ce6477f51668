"""Numerical tools for sets of points: well-scaled coordinates, and quadratic programs on the simplex.

Minimise ``|P' x|^2 / 2 - c' x`` over weights x that form a distribution within each group of rows.

This is the dual of the smallest enclosing ball and of the distance between two hulls. As in Matoušek, Sharir
and Welzl's algorithm, a violated row enters the basis, and rows leave it until it is optimal again.
"""

from typing import NamedTuple

import numpy as np

from rpdask.native.jit import Array

TOLERANCE = 1e-9  # relative; ten times what the linear programs are solved to
_LARGEST_ROUNDING = 1e-3  # so that a column that holds nothing else stays small beside the others
_SMALLEST_UNIT = 1e-150  # of a column of zeros
ROUNDING = 8 * np.finfo(float).eps  # of a value that took a few operations
_FLAT = 1e-12  # of the widest spread: what a singular value decomposition cannot resolve


def rounding_at(point: Array) -> float:
    """How finely positions near ``point`` can be told apart."""
    return ROUNDING * float(np.linalg.norm(point))


def distances(X: Array, point: Array) -> Array:
    offsets = X - point
    return np.sqrt(np.einsum("ij,ij->i", offsets, offsets))


def normalised(X: Array) -> tuple[Array, Array, float]:
    """The points moved and scaled into the unit cube, with the origin and the unit that undo it."""
    origin = (X.min(axis=0) + X.max(axis=0)) / 2
    unit = float(np.abs(X - origin).max()) or 1.0
    return (X - origin) / unit, origin, unit


def column_units(X: Array, precision: float) -> tuple[Array, Array]:
    """Units in which all columns span about the same, and each column's rounding in them."""
    rounding = precision * np.abs(X).max(axis=0)
    units = np.maximum(np.ptp(X, axis=0), np.maximum(rounding / _LARGEST_ROUNDING, _SMALLEST_UNIT))
    return units, rounding / units


class Hull(NamedTuple):
    """The affine hull of some points: orthonormal ``axes`` (rows), and the points' spread along each."""

    origin: Array
    axes: Array
    spreads: Array


def affine_hull(X: Array) -> Hull:
    origin = X[0] + (X - X[0]).mean(axis=0)
    _, values, axes = np.linalg.svd(X - origin, full_matrices=False)
    spreads = values / len(X) ** 0.5
    real = spreads > _FLAT * spreads[0] + rounding_at(origin)
    return Hull(origin, axes[real], spreads[real])


_LEAST_PIVOTS, _PIVOTS_A_COLUMN = 1000, 100  # a guard against a cycle of rounding; a few a column are usual
_ROUNDING = 1e-13  # of a sum of products of unit size
_NO_WEIGHT = 1e-12  # a row that yields less does not limit a step
_NEARLY_ZERO = 1e-200  # a divisor whose quotients still cannot overflow
_SINGULAR = 1e-15  # a few units in the last place


def simplex_qp(P: Array, c: Array, groups: Array) -> tuple[Array, Array]:
    """The rows of a basis, and their weights. P should have entries of about unit size."""
    members = np.equal.outer(groups, np.unique(groups)).astype(float)
    basis = members.argmax(axis=0)
    weights = np.ones(len(basis))
    for _ in range(_LEAST_PIVOTS + _PIVOTS_A_COLUMN * P.shape[1]):
        gradient = P @ (weights @ P[basis]) - c
        reduced = gradient - members @ ((weights * gradient[basis]) @ members[basis])
        entering = int(reduced.argmin())
        if entering in basis or reduced[entering] >= -_ROUNDING * (np.abs(gradient).max() + _ROUNDING):
            break
        # The basis makes way for the new row along the flattest direction, which exists even if they are dependent.
        yielded = _solve(P[basis], members[basis], P[basis] @ P[entering], members[entering])
        curvature = max(np.square(P[entering] - yielded @ P[basis]).sum(), _NEARLY_ZERO)
        room = np.where(yielded > _NO_WEIGHT, weights / np.maximum(yielded, _NO_WEIGHT), np.inf)
        step = min(-reduced[entering] / curvature, room.min())
        basis, weights = np.append(basis, entering), np.append(np.where(room > step, weights - step * yielded, 0), step)
        weights = _settle(P, c, members, basis, weights)
        basis, weights = basis[weights > 0], weights[weights > 0]
    return basis, weights


def _settle(P: Array, c: Array, members: Array, basis: Array, weights: Array) -> Array:
    """Newton steps to the optimum over the basis, dropping rows that reach zero. This also undoes rounding."""
    weights = weights.copy()
    while True:
        live = np.flatnonzero(weights > 0)
        rows, sums = P[basis[live]], members[basis[live]]
        change = _solve(rows, sums, c[basis[live]] - rows @ (weights[live] @ rows), 1 - weights[live] @ sums)
        room = np.where(change < 0, weights[live] / np.maximum(-change, _NEARLY_ZERO), np.inf)
        weights[live] += min(1.0, room.min()) * change
        if room.min() >= 1:
            return weights
        weights[live[room.argmin()]] = 0


def _solve(rows: Array, sums: Array, products: Array, totals: Array) -> Array:
    """Weights whose combination of ``rows`` best matches ``products``, with these ``totals`` in the groups."""
    system = np.block([[rows @ rows.T, sums], [sums.T, np.zeros((len(totals), len(totals)))]])
    return np.linalg.lstsq(system, np.append(products, totals), rcond=_SINGULAR)[0][: len(rows)]
