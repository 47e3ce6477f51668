"""The error of the compressive FLD and the eigenvalue bounds that it rests on, numbered as in Kabán and Durrant.

The classes are Gaussian with one shared covariance S. Means have one row a class, and a ``separation`` is the distance
between two of them. R has standard normal entries. The eigenvalue bounds are on the largest one of ``R S R'``: divide
them by k for the scale of `RandomProjection`.

The bounds on the error are on the *estimated* error of `fld_estimated_error`, and are no guarantee on test error. They
leave out what the FLD loses by estimating its means and covariance, which `fld_error_terms` describes.
"""

from bisect import bisect_left
from math import exp, log, sqrt
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg
from scipy.special import ndtr

from rpdask.bounds.distances import growth_probability, shrink_probability
from rpdask.errors import InputError, check_count, check_positive

_NEARLY_TRIVIAL = 0.9  # of the trivial error, from which an upper bound is vacuous
_NEARLY_NONE = 1e-6  # the error below which a lower bound is


class Bound(NamedTuple):
    value: float
    confidence: float
    """The least probability, over the draw of R, with which it holds."""
    vacuous: bool
    """It says next to nothing: its confidence is at most a half, or an error is within a tenth of the trivial one.

    For a lower bound, the error is below one in a million.
    """


def _bound(value: float, failure: float, trivial: bool = False) -> Bound:
    return Bound(float(value), max(0.0, 1 - failure), bool(trivial or failure >= 0.5))


def effective_rank(trace: float, top_eigenvalue: float) -> float:
    """Return ``trace / top_eigenvalue``: from 1 to the rank, and small when a few directions hold most variance."""
    if check_positive("top_eigenvalue", top_eigenvalue) > check_positive("trace", trace) * (1 + 1e-9):
        raise InputError("The top eigenvalue of a covariance cannot exceed its trace.")
    return trace / top_eigenvalue


def covering_eigenvalue_bound(k: int, trace: float, top_eigenvalue: float, eta: float = 0.2) -> Bound:
    """Theorem 3: ``trace (1 + 2 sqrt(k L / r))^2 / (1 - eta)^2``, with confidence ``1 - exp(-k L)``.

    Here r is the effective rank, ``L = log(1 + 2 / eta)``, and ``eta`` is the mesh of a net on the sphere.
    """
    covering = check_count("k", k) * log(1 + 2 / check_positive("eta", eta, below=1))
    rank = effective_rank(trace, top_eigenvalue)
    return _bound(trace * ((1 + 2 * sqrt(covering / rank)) / (1 - eta)) ** 2, exp(-covering))


def effective_rank_eigenvalue_bound(k: int, trace: float, top_eigenvalue: float) -> Bound:
    """Corollary 2: ``trace (1 + 4 sqrt(C L))^2``, with confidence ``1 - exp(-k L)``.

    It takes the best constants allowed: ``C = k / r`` and ``eta = sqrt(C) / (1 + 2 sqrt(C log 5))``.
    """
    ratio = check_count("k", k) / effective_rank(trace, top_eigenvalue)
    covering = log(1 + 2 * (1 + 2 * sqrt(ratio * log(5))) / sqrt(ratio))
    return _bound(trace * (1 + 4 * sqrt(ratio * covering)) ** 2, exp(-k * covering))


def gordon_eigenvalue_bound(k: int, trace: float, top_eigenvalue: float, delta: float = 0.025) -> Bound:
    """``(sqrt(trace) + sqrt(top_eigenvalue) (sqrt(k) + t))^2``, with confidence ``1 - delta = 1 - exp(-t^2 / 2)``.

    This follows from Gordon's inequality. It has no logarithm, and is nearly sharp.
    """
    t = sqrt(-2 * log(check_positive("delta", delta, below=1)))
    rank = effective_rank(trace, top_eigenvalue)
    return _bound(top_eigenvalue * (sqrt(rank) + sqrt(check_count("k", k)) + t) ** 2, delta)


def _fld_direction(difference: Any, covariance: Any, R: Any) -> Any:
    difference, covariance = np.asarray(difference, float), np.asarray(covariance, float)
    R = np.eye(len(difference)) if R is None else np.asarray(R, float)
    return R.T @ np.linalg.lstsq(R @ covariance @ R.T, R @ difference)[0]


def fld_error(
    means: Any,
    covariance: Any,
    estimated_means: Any,
    estimated_covariance: Any,
    R: Any = None,
    priors: Any = (0.5, 0.5),
) -> float:
    """Equation 1: the exact error of the two-class FLD built from these estimates, in the data space or after R.

    The means have one row a class. The FLD puts its threshold midway between the estimated means.
    """
    means, estimated = np.asarray(means, float), np.asarray(estimated_means, float)
    w = _fld_direction(estimated[1] - estimated[0], estimated_covariance, R)
    margins = np.array([-1, 1]) * ((means - estimated.mean(axis=0)) @ w)
    return float(np.dot(priors, ndtr(-margins / sqrt(w @ np.asarray(covariance) @ w)))) if w.any() else 0.5


def fld_estimated_error(mean_difference: Any, covariance: Any, R: Any = None) -> float:
    """Equation 5: ``Phi(-M / 2)`` for the Mahalanobis distance M of the means, in the data space or after R.

    With the true means and equal priors this is the Bayes error. With estimates it is too hopeful.
    """
    return float(ndtr(-sqrt(max(0.0, np.dot(mean_difference, _fld_direction(mean_difference, covariance, R)))) / 2))


def _upper_bound(squared_distance: float, failure: float) -> Bound:
    error = ndtr(-sqrt(squared_distance) / 2)
    return _bound(error, failure, error >= _NEARLY_TRIVIAL / 2)


def _lower_bound(signal: float, noise: float, failure: float) -> Bound:
    error = ndtr(-sqrt(signal / noise) / 2) if noise else 0.0
    return _bound(error, failure, error < _NEARLY_NONE)


def subspace_error_bound(k: int, rank: int, separation: float, top_eigenvalue: float, eps: float = 0.5) -> Bound:
    """Theorem 1, for data in a subspace of dimension ``rank``, at least k, that holds the means' difference.

    It is ``Phi(-sqrt((1 - eps) k / (rank top_eigenvalue)) separation / 2)``, with confidence ``1 - exp(-k eps^2 / 4)``.
    """
    failure = shrink_probability(k, eps)
    share = k / check_count("rank", rank, least=k)
    return _upper_bound((1 - eps) * share * separation**2 / check_positive("top_eigenvalue", top_eigenvalue), failure)


def full_rank_error_bounds(
    k: int, d: int, separation: float, least_eigenvalue: float, top_eigenvalue: float, eps: float = 0.5
) -> tuple[Bound, Bound]:
    """Equations 6 and 7: a lower and an upper bound for data that fills its d dimensions. Both worsen with d.

    The lower one holds with confidence ``1 - exp(-k (eps^2 / 4 - eps^3 / 6))``; the upper one is Theorem 1's.
    """
    upper = subspace_error_bound(k, d, separation, top_eigenvalue, eps)
    return _lower_bound((1 + eps) * k * separation**2, d * least_eigenvalue, growth_probability(k, eps)), upper


def noisy_subspace_error_bounds(
    k: int, d: int, eigenvalues: Any, noise_variance: float, separation: float, eps: float = 0.5, nu: float = 3.0
) -> tuple[Bound, Bound]:
    """Section 2.3: a lower and an upper bound for a subspace with these ``eigenvalues``, plus noise in all d axes.

    They rest on an n x k Gaussian matrix having singular values within ``sqrt(n) +- (sqrt(k) + nu)``. Each fails
    with probability at most ``2 exp(-nu^2 / 2)``, plus that of the means' distance changing by more than ``eps``.
    """
    values = np.asarray(eigenvalues, float)
    slack = sqrt(k) + check_positive("nu", nu)
    failure = 2 * exp(-(nu**2) / 2)
    least = values.min() * max(0, sqrt(len(values)) - slack) ** 2 + noise_variance * max(0, sqrt(d) - slack) ** 2
    most = values.max() * (sqrt(len(values)) + slack) ** 2 + noise_variance * (sqrt(d) + slack) ** 2
    lower = _lower_bound((1 + eps) * k * separation**2, least, failure + growth_probability(k, eps))
    return lower, _upper_bound((1 - eps) * k * separation**2 / most, failure + shrink_probability(k, eps))


def _failure_probability(n_classes: int, k: int, eps: float, eigenvalue: Bound) -> float:
    """Return the chance that some pair of means comes too close, or that the eigenvalue passes its bound."""
    return n_classes * (n_classes - 1) / 2 * shrink_probability(k, eps) + 1 - eigenvalue.confidence


def _union_bound(k: int, separation: Any, eigenvalue: Bound, eps: float, priors: Any) -> Bound:
    distances = np.asarray(separation, float) if np.ndim(separation) else separation * (1 - np.eye(2))
    m = len(distances)
    priors = np.full(m, 1 / m) if priors is None else np.asarray(priors, float)
    if distances.shape != (m, m) or priors.shape != (m,):
        raise InputError("separation must be a number or a square matrix, with one prior for each of its rows.")
    confusions = ndtr(-distances * sqrt((1 - eps) * k / eigenvalue.value) / 2) * (1 - np.eye(m))
    error = min(1.0, priors @ confusions.sum(axis=1))
    return _bound(error, _failure_probability(m, k, eps, eigenvalue), error >= _NEARLY_TRIVIAL * (1 - priors.max()))


def fld_error_bound(
    k: int, separation: Any, trace: float, top_eigenvalue: float, eps: float = 0.5, priors: Any = None
) -> Bound:
    """Theorem 2, in which the data's width does not appear: for two classes (a), or given a matrix of separations (b).

    Each pair adds ``Phi(-sqrt((1 - eps) k / E) separation / 2)``, where E is `effective_rank_eigenvalue_bound`. The
    confidence is E's, less ``exp(-k eps^2 / 4)`` for each pair.
    """
    return _union_bound(k, separation, effective_rank_eigenvalue_bound(k, trace, top_eigenvalue), eps, priors)


def gordon_error_bound(
    k: int,
    separation: Any,
    trace: float,
    top_eigenvalue: float,
    eps: float = 0.5,
    priors: Any = None,
    delta: float = 0.025,
) -> Bound:
    """`fld_error_bound` with `gordon_eigenvalue_bound` for E, which is much tighter."""
    return _union_bound(k, separation, gordon_eigenvalue_bound(k, trace, top_eigenvalue, delta), eps, priors)


def fld_dimension(
    n_classes: int,
    separation: float,
    trace: float,
    top_eigenvalue: float,
    error: float,
    eps: float = 0.5,
    delta: float = 0.05,
) -> int | None:
    """Corollary 1: the least k at which Theorem 2 gives this ``error`` with confidence ``1 - delta``, or None if no k
    does, as is common.

    ``separation`` is the smallest between two classes. The constants depend on k, so equation 15,
    ``(1 - eps) k separation^2 >= 8 E log((n_classes - 1) / (2 error))``, is solved numerically. E is
    `effective_rank_eigenvalue_bound`.
    """
    needed = 8 * log((check_count("n_classes", n_classes, 2) - 1) / (2 * check_positive("error", error, below=1)))
    signal = (1 - check_positive("eps", eps, below=1)) * separation**2
    check_positive("delta", delta, below=1)

    def enough(k: int) -> bool:
        eigenvalue = effective_rank_eigenvalue_bound(k, trace, top_eigenvalue)
        return signal * k >= needed * eigenvalue.value and _failure_probability(n_classes, k, eps, eigenvalue) <= delta

    return 1 + bisect_left(range(1, 2**50), True, key=enough) if enough(2**50) else None


def fld_error_terms(
    means: Any, covariance: Any, estimated_means: Any, estimated_covariance: Any, R: Any = None
) -> tuple[float, float, tuple[float, float]]:
    """Equations 2 to 4: E1, E2, and E3 for each of two classes, in the data space or after R.

    E1 is the Mahalanobis distance of the estimated means, and E3 that of a mean from its estimate. E2 is
    ``sqrt(c) / (1 + c)``, where c is the condition number of one covariance against the other: 1/2 if they are
    proportional, and 0 if the estimate is singular.
    """
    means, estimated = np.asarray(means, float), np.asarray(estimated_means, float)
    R = np.eye(means.shape[1]) if R is None else np.asarray(R, float)
    projected = R @ np.asarray(covariance, float) @ R.T
    projected_estimate = R @ np.asarray(estimated_covariance, float) @ R.T
    try:
        ratios, whitening = linalg.eigh(projected_estimate, projected)
    except linalg.LinAlgError:
        raise InputError("The true covariance must be positive definite, at least after R.") from None
    offsets = np.vstack([estimated[1] - estimated[0], means - estimated])
    e1, first, second = np.linalg.norm(offsets @ R.T @ whitening, axis=1).tolist()
    return e1, _kantorovich(max(0.0, ratios[0]), ratios[-1]), (first, second)


def _kantorovich(least: float, most: float) -> float:
    return sqrt(least * most) / (least + most) if least else 0.0


def fld_error_upper_bound(
    means: Any,
    covariance: Any,
    estimated_means: Any,
    estimated_covariance: Any,
    R: Any = None,
    priors: Any = (0.5, 0.5),
) -> float:
    """Return the second line of equation 1: the sum of ``prior * Phi(E3 - E1 * E2)``, with the `fld_error_terms`.

    It is certain to be at least `fld_error`, and equal to it if the estimates are exact.
    """
    e1, e2, e3 = fld_error_terms(means, covariance, estimated_means, estimated_covariance, R)
    return float(np.dot(priors, ndtr(np.array(e3) - e1 * e2)))


def fld_estimation_bounds(k: int, counts: Any, delta: float = 0.05) -> tuple[float, tuple[float, float]]:
    """Return the least E2 and each class's largest E3 for these ``counts`` of rows, but for a chance of ``delta``.

    They hold for any fixed R of k rows, and for the pooled sample covariance without shrinkage. The data's width does
    not appear. With ``t = sqrt(2 log(4 / delta))`` and n rows, E3 is at most ``(sqrt(k) + t) / sqrt(count)``, and the
    singular values of the whitened rows lie within ``sqrt(n - 2) +- (sqrt(k) + t)`` (Davidson and Szarek).
    """
    first, second = (check_count("A count", count) for count in counts)
    slack = sqrt(check_count("k", k)) + sqrt(2 * log(4 / check_positive("delta", delta, below=1)))
    middle = sqrt(first + second - 2)
    least_e2 = _kantorovich(max(0.0, middle - slack) ** 2, (middle + slack) ** 2)
    return least_e2, (slack / sqrt(first), slack / sqrt(second))
