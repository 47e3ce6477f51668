"""Fisher's linear discriminant, from moments.

With the shrunk covariance A and the class means m (measured from the overall mean), the weights are ``A^-1 m``.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg

from rpdask.errors import InputError
from rpdask.models.head import Head, Probabilities
from rpdask.native.jit import Array
from rpdask.stats.moments import Moments
from rpdask.transforms.step import LinearScores

_LEAST_SHRINKAGE = 1e-4  # it hides the rounding of float32 products
_NO_SHRINKAGE = 1e-10  # below it, a singular covariance stays singular after rounding
_ROUNDING = 1e-13  # a spread below this share of a column's values is none
_WIDEST_UNITS = 1e3  # a pseudo-inverse would take the variance of columns that are much smaller for rounding
_NO_SPREAD = 1e-24  # of the total variance: the square of rounding
_SPREAD_IF_NONE = 1e-6  # of the total variance: the nearest mean then decides, with all but certainty
_NO_SEPARATION = 1e-12  # of the best one: the class means span fewer dimensions than their number


class Discriminant(NamedTuple):
    weights: Array
    """One column a class."""
    at_mean: Array
    """The overall mean times the weights."""
    means: Array
    """One row a class."""

    @property
    def separations(self) -> Array:
        """Each class's mean times its own weights."""
        return np.einsum("ij,ji->i", self.means, self.weights)

    @property
    def offsets(self) -> Array:
        """With the weights they give log-likelihoods, up to a constant for each row."""
        return -self.separations / 2 - self.at_mean

    def times(self, factor: float) -> "Discriminant":
        return Discriminant(factor * self.weights, factor * self.at_mean, self.means)


def ledoit_wolf(moments: Moments) -> float:
    """Ledoit and Wolf's (2004) weight for the identity.

    It needs the mean fourth power of the distances to the class means, which one pass cannot give. That is
    taken from their mean square and the kurtosis of the distances to the overall mean.
    """
    n, k = moments.mass, len(moments.scatter)
    trace, squared_norm = np.trace(moments.scatter) / n, np.vdot(moments.scatter, moments.scatter) / n**2
    distance_to_target = squared_norm - trace**2 / k
    if distance_to_target <= 0:
        return 1.0
    kurtosis = n * moments.fourth / moments.total_spread**2
    return float(np.clip((kurtosis * trace**2 - squared_norm) / moments.evidence / distance_to_target, 0, 1))


def automatic_shrinkage(moments: Moments, width: int | None = None) -> float:
    """For these moments, or for rows of another ``width`` of which they are a projection.

    Ledoit and Wolf estimate the covariance well, but a classifier inverts it and needs more shrinkage. The floor
    adds ``trace / n`` to every eigenvalue, as if one more row lay along each axis. It fades out below one row a
    dimension, where their estimate is large by itself and more would drown the small eigenvalues.
    """
    n, k = moments.evidence, len(moments.scatter)
    pseudo_rows = (width or k) * min(1.0, n / k) ** 2
    return max(ledoit_wolf(moments), pseudo_rows / (n + pseudo_rows), _LEAST_SHRINKAGE)


def blend(within: float, total: float, width: int, shrinkage: float) -> tuple[float, float]:
    """The factors on the pooled covariance and on the identity, given its trace and that of the total one."""
    if within <= _NO_SPREAD * total:
        return 0.0, _SPREAD_IF_NONE * total / width or 1.0
    return 1 - shrinkage, shrinkage * within / width


def discriminant(moments: Moments, shrinkage: float, probes: Array | None = None) -> tuple[Discriminant, Array]:
    """Also gives ``u' A^-1 u`` for each row u of ``probes``."""
    n, k, mean = moments.mass, len(moments.scatter), moments.mean
    on_covariance, on_identity = blend(np.trace(moments.scatter) / n, moments.total_spread / n, k, shrinkage)
    covariance, means = moments.scatter * (on_covariance / n), moments.means - mean
    covariance[np.diag_indices(k)] += on_identity
    targets = (means if probes is None else np.vstack([means, probes])).T
    if shrinkage > _NO_SHRINKAGE:
        factor = linalg.cholesky(covariance.T, overwrite_a=True, check_finite=False)
        whitened = linalg.solve_triangular(factor, targets, trans="T", check_finite=False)
        weights = linalg.solve_triangular(factor, whitened[:, : len(means)], check_finite=False)
    else:
        root = inverse_root(covariance)
        whitened = root.T @ targets
        weights = root @ whitened[:, : len(means)]
    return Discriminant(weights, mean @ weights, means), np.square(whitened[:, len(means) :]).sum(axis=0)


def discriminant_of_columns(moments: Moments, shrinkage: float | None) -> tuple[Discriminant, float]:
    """Of rows that were not projected, and its shrinkage. The automatic one does not depend on the columns' units.

    Each column is measured in its spread within the classes, so that the covariance shrinks towards its diagonal.
    """
    if shrinkage is not None and shrinkage > _NO_SHRINKAGE:
        return discriminant(moments, shrinkage)[0], shrinkage
    n, means = moments.mass, moments.means - moments.mean
    within, between = np.sqrt(moments.scatter.diagonal() / n), np.sqrt(moments.masses @ np.square(means) / n)
    rounding = _ROUNDING * np.abs(moments.means).max(axis=0)
    if not (varies := np.maximum(within, between) > rounding).any():
        return Discriminant(0 * means.T, np.zeros(len(means)), means), 1.0 if shrinkage is None else shrinkage
    # A column that is constant in each class gets the spread that it would have if one row strayed.
    units = np.where(within > rounding, within, between / np.sqrt(moments.evidence))[varies]
    if shrinkage is not None:
        units = np.minimum(1, _WIDEST_UNITS * units / units.max())
    scaled = _in_units(moments, varies, units)
    shrinkage = automatic_shrinkage(scaled) if shrinkage is None else shrinkage
    weights = np.zeros_like(means.T)
    weights[varies] = discriminant(scaled, shrinkage)[0].weights / units[:, None]
    return Discriminant(weights, moments.mean @ weights, means), shrinkage


def _in_units(moments: Moments, columns: Array, units: Array) -> Moments:
    """One pass cannot give the fourth moment in units that it has yet to find. That of normal rows is taken."""
    scatter = moments.scatter[np.ix_(columns, columns)]
    scatter /= units
    scatter /= units[:, None]
    scaled = moments._replace(means=moments.means[:, columns] / units, scatter=scatter, third=np.empty(0))
    kurtosis = 1 + 2 * np.vdot(scatter, scatter) / (np.trace(scatter) or 1.0) ** 2
    return scaled._replace(fourth=kurtosis * scaled.total_spread**2 / moments.mass)


def inverse_root(matrix: Array, tolerance: float = 0.0) -> Array:
    """B such that ``B B'`` is the pseudo-inverse, leaving out eigenvalues below ``tolerance`` times the largest."""
    values, vectors = linalg.eigh(matrix, driver="evd")
    real = values > max(values[-1], 0) * max(tolerance, len(values) * np.finfo(float).eps)
    return vectors[:, real] / np.sqrt(values[real]) if real.any() else 0 * vectors[:, :1]


def average(members: Sequence[Discriminant]) -> Discriminant:
    """For the members' features side by side."""
    weights, at_mean, means = zip(*members, strict=True)
    return Discriminant(np.vstack(weights), np.sum(at_mean, axis=0), np.hstack(means)).times(1 / len(members))


def coordinates(model: Discriminant, masses: Array, n_coordinates: int) -> Array:
    """From centred scores, one a class, to Fisher's coordinates, with the best separation first."""
    roots = np.sqrt(masses / masses.sum())
    means, weights = roots[:, None] * model.means, model.weights * roots
    basis = None
    if len(means) > len(weights):  # more classes than dimensions: work in the span of their means
        basis, means = linalg.qr(means, mode="economic")
        weights = weights @ basis
    axes = inverse_root(((gram := means @ weights) + gram.T) / 2, _NO_SEPARATION)[:, ::-1][:, :n_coordinates]
    axes = axes if basis is None else basis @ axes
    axes = axes * np.where(axes[-1] < 0, -1, 1)  # the last class lies on the positive side
    return np.pad(roots[:, None] * axes, ((0, 0), (0, n_coordinates - axes.shape[1])))


def class_priors(given: Any, masses: Array) -> Array:
    """``given`` is None, "balanced" or a number for each class. A class without rows gets zero."""
    if isinstance(given, str) and given == "balanced":
        given = np.ones(len(masses))
    priors = np.asarray(masses if given is None else given)
    if priors.shape != masses.shape or not (np.isfinite(priors).all() and priors.min() >= 0 and priors.sum() > 0):
        raise InputError(
            f"priors must be 'balanced' or {len(masses)} numbers, one a class, none negative; got {given!r}."
        )
    if not priors[masses > 0].any():
        raise InputError(f"The priors {given!r} are zero for every class that has rows.")
    return priors * (masses > 0) / priors[masses > 0].sum()


def head_of(model: Discriminant, classes: Array, masses: Array, priors: Array, biases: Array | float = 0.0) -> Head:
    """Its scores are linear in the rows whose moments gave the discriminant."""
    weights = model.weights
    intercepts = model.offsets + biases + np.log(np.maximum(priors, np.finfo(float).tiny))
    axes = coordinates(model, masses, min(len(masses) - 1, len(weights)))
    at_mean = model.at_mean + intercepts
    if len(masses) == 2:  # each class's weights are a multiple of their difference
        weights, intercepts, at_mean = map(np.diff, (weights, intercepts, at_mean))
        axes = np.array([[-masses[1], masses[0]]]) / masses.sum() @ axes
    probabilities = Probabilities.of_log_odds(len(masses))
    return Head(classes, LinearScores(weights, intercepts), probabilities, LinearScores(axes, -at_mean @ axes))
