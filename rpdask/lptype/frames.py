"""Coordinates in which a set of points is well scaled, and the allowance for rounding outside them."""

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
