"""Fisher's linear discriminant, solved from class moments.

Classes are Gaussians with one covariance S in k dimensions. With class means m_c measured from the overall mean m,

    A = (1 - shrinkage) S + shrinkage (trace(S) / k) I
    w_c = A^-1 m_c
    score_c(x) = (x - m)' w_c - m_c' w_c / 2 + log prior_c

Fisher (1936), "The use of multiple measurements in taxonomic problems".
Ledoit and Wolf (2004), "A well-conditioned estimator for large-dimensional covariance matrices".
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg

from rpdask.errors import InputError
from rpdask.models.head import Head, Probabilities
from rpdask.native.jit import Array
from rpdask.stats.moments import Moments
from rpdask.transforms.step import LinearScores

_MIN_SHRINKAGE = 1e-4  # hides the rounding of float32 products
_ZERO_SHRINKAGE = 1e-10  # below it, a singular covariance stays singular after rounding
_ZERO_DEVIATION = 1e-13  # of a column's values: a smaller standard deviation is rounding
_MAX_SCALE_RATIO = 1e3  # a pseudo-inverse would take the variance of much smaller columns for rounding
_ZERO_VARIANCE = 1e-24  # of the total variance: the square of rounding
_FALLBACK_VARIANCE = 1e-6  # of the total, if no class varies: the nearest mean then decides, with all but certainty
_ZERO_SEPARATION = 1e-12  # of the best one: the class means span fewer dimensions than their number


class Discriminant(NamedTuple):
    weights: Array  # w_c, one column a class
    at_mean: Array  # m' w_c
    means: Array  # m_c, one row a class

    @property
    def separations(self) -> Array:
        """``m_c' w_c`` for each class."""
        return np.einsum("ij,ji->i", self.means, self.weights)

    @property
    def offsets(self) -> Array:
        """The intercepts that make the scores log-likelihoods, up to a constant for each row."""
        return -self.separations / 2 - self.at_mean

    def scaled(self, factor: float) -> "Discriminant":
        return Discriminant(factor * self.weights, factor * self.at_mean, self.means)


def solve_discriminant(moments: Moments, shrinkage: float, probes: Array | None = None) -> tuple[Discriminant, Array]:
    """Solve ``A w_c = m_c``. Also return the squared Mahalanobis length ``u' A^-1 u`` of each row u of ``probes``."""
    n, k = moments.mass, len(moments.scatter)
    on_covariance, on_identity = shrinkage_terms(np.trace(moments.scatter) / n, moments.total_spread / n, k, shrinkage)
    covariance = moments.scatter * (on_covariance / n)
    covariance[np.diag_indices(k)] += on_identity
    means = moments.means - moments.mean
    targets = (means if probes is None else np.vstack([means, probes])).T
    if shrinkage > _ZERO_SHRINKAGE:
        factor = linalg.cholesky(covariance.T, overwrite_a=True, check_finite=False)
        whitened = linalg.solve_triangular(factor, targets, trans="T", check_finite=False)
        weights = linalg.solve_triangular(factor, whitened[:, : len(means)], check_finite=False)
    else:
        root = inverse_root(covariance)
        whitened = root.T @ targets
        weights = root @ whitened[:, : len(means)]
    return Discriminant(weights, moments.mean @ weights, means), np.square(whitened[:, len(means) :]).sum(axis=0)


def solve_unprojected(moments: Moments, shrinkage: float | None) -> tuple[Discriminant, float]:
    """Return the discriminant of rows that were not projected, and the shrinkage that it took.

    Automatic shrinkage standardises the columns first. So S shrinks towards its diagonal, and units do not matter.
    """
    if shrinkage is not None and shrinkage > _ZERO_SHRINKAGE:
        return solve_discriminant(moments, shrinkage)[0], shrinkage
    means = moments.means - moments.mean
    within = np.sqrt(moments.scatter.diagonal() / moments.mass)
    between = np.sqrt(moments.masses @ np.square(means) / moments.mass)
    rounding = _ZERO_DEVIATION * np.abs(moments.means).max(axis=0)
    varies = np.maximum(within, between) > rounding
    if not varies.any():
        return Discriminant(0 * means.T, np.zeros(len(means)), means), 1.0 if shrinkage is None else shrinkage
    # A column that is constant in each class gets the deviation that it would have if one row strayed.
    scales = np.where(within > rounding, within, between / np.sqrt(moments.evidence))[varies]
    if shrinkage is not None:
        scales = np.minimum(1, _MAX_SCALE_RATIO * scales / scales.max())
    scaled = _rescaled(moments, varies, scales)
    shrinkage = automatic_shrinkage(scaled) if shrinkage is None else shrinkage
    weights = np.zeros_like(means.T)
    weights[varies] = solve_discriminant(scaled, shrinkage)[0].weights / scales[:, None]
    return Discriminant(weights, moments.mean @ weights, means), shrinkage


def _rescaled(moments: Moments, columns: Array, scales: Array) -> Moments:
    """Divide the columns by ``scales``. The pass did not know those, so the fourth moment is that of normal rows."""
    scatter = moments.scatter[np.ix_(columns, columns)]
    scatter /= scales
    scatter /= scales[:, None]
    scaled = moments._replace(means=moments.means[:, columns] / scales, scatter=scatter, third=np.empty(0))
    kurtosis = 1 + 2 * np.vdot(scatter, scatter) / (np.trace(scatter) or 1.0) ** 2
    return scaled._replace(fourth=kurtosis * scaled.total_spread**2 / moments.mass)


def shrinkage_terms(within: float, total: float, width: int, shrinkage: float) -> tuple[float, float]:
    """Return A's factors on S and on I, given the traces of the within-class and the total covariance."""
    if within <= _ZERO_VARIANCE * total:
        return 0.0, _FALLBACK_VARIANCE * total / width or 1.0
    return 1 - shrinkage, shrinkage * within / width


def automatic_shrinkage(moments: Moments, width: int | None = None) -> float:
    """Choose the shrinkage for these moments, or for rows of another ``width`` of which they are a projection.

    Ledoit and Wolf estimate the covariance well, but a classifier inverts it and needs more shrinkage. The floor
    adds ``trace / n`` to every eigenvalue, as if one more row lay along each axis. It fades out below one row a
    dimension, where their estimate is large by itself and more would drown the small eigenvalues.
    """
    n, k = moments.evidence, len(moments.scatter)
    pseudo_rows = (width or k) * min(1.0, n / k) ** 2
    return max(ledoit_wolf(moments), pseudo_rows / (n + pseudo_rows), _MIN_SHRINKAGE)


def ledoit_wolf(moments: Moments) -> float:
    """Return Ledoit and Wolf's shrinkage.

    It needs the mean fourth power of the distances to the class means, which one pass cannot give. That is
    taken from their mean square and the kurtosis of the distances to the overall mean.
    """
    trace = np.trace(moments.scatter) / moments.mass
    squared_norm = np.vdot(moments.scatter, moments.scatter) / moments.mass**2
    distance_to_target = squared_norm - trace**2 / len(moments.scatter)
    if distance_to_target <= 0:
        return 1.0
    kurtosis = moments.mass * moments.fourth / moments.total_spread**2
    return float(np.clip((kurtosis * trace**2 - squared_norm) / moments.evidence / distance_to_target, 0, 1))


def inverse_root(matrix: Array, tolerance: float = 0.0) -> Array:
    """Return B such that ``B B'`` is the pseudo-inverse, without eigenvalues below ``tolerance`` times the largest."""
    values, vectors = linalg.eigh(matrix, driver="evd")
    kept = values > max(values[-1], 0) * max(tolerance, len(values) * np.finfo(float).eps)
    return vectors[:, kept] / np.sqrt(values[kept]) if kept.any() else 0 * vectors[:, :1]


def average(members: Sequence[Discriminant]) -> Discriminant:
    """Return the discriminant that gives the members' mean score, from their features side by side."""
    weights, at_mean, means = zip(*members, strict=True)
    return Discriminant(np.vstack(weights), np.sum(at_mean, axis=0), np.hstack(means)).scaled(1 / len(members))


def coordinates(model: Discriminant, masses: Array, n_coordinates: int) -> Array:
    """Return the map from centred class scores to Fisher's coordinates, with the best separation first."""
    roots = np.sqrt(masses / masses.sum())
    means = roots[:, None] * model.means
    weights = model.weights * roots
    basis = None
    if len(means) > len(weights):  # more classes than dimensions: work in the span of their means
        basis, means = linalg.qr(means, mode="economic")
        weights = weights @ basis
    gram = means @ weights
    axes = inverse_root((gram + gram.T) / 2, _ZERO_SEPARATION)[:, ::-1][:, :n_coordinates]
    axes = axes if basis is None else basis @ axes
    axes = axes * np.where(axes[-1] < 0, -1, 1)  # the last class lies on the positive side
    return np.pad(roots[:, None] * axes, ((0, 0), (0, n_coordinates - axes.shape[1])))


def class_priors(given: ArrayLike | None, masses: Array) -> Array:
    """Check and normalise None, "balanced" or a number for each class. A class without rows gets zero."""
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
    """Build the head that scores the features whose moments gave the discriminant."""
    weights = model.weights
    intercepts = model.offsets + biases + np.log(np.maximum(priors, np.finfo(float).tiny))
    axes = coordinates(model, masses, min(len(masses) - 1, len(weights)))
    at_mean = model.at_mean + intercepts
    if len(masses) == 2:  # each class's weights are a multiple of their difference
        weights, intercepts, at_mean = map(np.diff, (weights, intercepts, at_mean))
        axes = np.array([[-masses[1], masses[0]]]) / masses.sum() @ axes
    probabilities = Probabilities.of_log_odds(len(masses))
    return Head(classes, LinearScores(weights, intercepts), probabilities, LinearScores(axes, -at_mean @ axes))
