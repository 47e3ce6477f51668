"""The error of the compressive FLD (Kabán and Durrant).

Everything here assumes Gaussian classes with one shared covariance, and a Gaussian R. The bounds are on the
*estimated* error of `fld_estimated_error`, which leaves out the error of estimating means and covariance. They are
no guarantee on test error. A ``separation`` is the distance between two class means.
"""

from bisect import bisect_left
from math import exp, log, sqrt
from typing import Any

import numpy as np
from scipy.special import ndtr

from rpdask.bounds.distances import growth_probability, shrink_probability
from rpdask.bounds.spectrum import Bound, bound, effective_rank_eigenvalue_bound, gordon_eigenvalue_bound
from rpdask.errors import InputError, check_count, check_positive

_NEARLY_TRIVIAL, _NEARLY_NONE = 0.9, 1e-6  # as `Bound.vacuous` says


def _direction(difference: Any, covariance: Any, R: Any) -> Any:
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
    w = _direction(estimated[1] - estimated[0], estimated_covariance, R)
    margins = np.array([-1, 1]) * ((means - estimated.mean(axis=0)) @ w)
    return float(np.dot(priors, ndtr(-margins / sqrt(w @ np.asarray(covariance) @ w)))) if w.any() else 0.5


def fld_estimated_error(mean_difference: Any, covariance: Any, R: Any = None) -> float:
    """Equation 5: ``Phi(-M / 2)`` for the Mahalanobis distance M of the means, in the data space or after R.

    With the true means and equal priors this is the Bayes error. With estimates it is too hopeful.
    """
    return float(ndtr(-sqrt(max(0.0, np.dot(mean_difference, _direction(mean_difference, covariance, R)))) / 2))


def _upper(squared_distance: float, failure: float) -> Bound:
    error = ndtr(-sqrt(squared_distance) / 2)
    return bound(error, failure, error >= _NEARLY_TRIVIAL / 2)


def _lower(signal: float, noise: float, failure: float) -> Bound:
    error = ndtr(-sqrt(signal / noise) / 2) if noise else 0.0
    return bound(error, failure, error < _NEARLY_NONE)


def subspace_error_bound(k: int, rank: int, separation: float, top_eigenvalue: float, eps: float = 0.5) -> Bound:
    """Theorem 1, for data in a subspace of dimension ``rank``, at least k, that holds the means' difference.

    It is ``Phi(-sqrt((1 - eps) k / (rank top_eigenvalue)) separation / 2)``, with confidence ``1 - exp(-k eps^2 / 4)``.
    """
    failure, share = shrink_probability(k, eps), k / check_count("rank", rank, least=k)
    return _upper((1 - eps) * share * separation**2 / check_positive("top_eigenvalue", top_eigenvalue), failure)


def full_rank_error_bounds(
    k: int, d: int, separation: float, least_eigenvalue: float, top_eigenvalue: float, eps: float = 0.5
) -> tuple[Bound, Bound]:
    """Equations 6 and 7: a lower and an upper bound for data that fills its d dimensions. Both worsen with d.

    The lower one holds with confidence ``1 - exp(-k (eps^2 / 4 - eps^3 / 6))``; the upper one is Theorem 1's.
    """
    upper = subspace_error_bound(k, d, separation, top_eigenvalue, eps)
    return _lower((1 + eps) * k * separation**2, d * least_eigenvalue, growth_probability(k, eps)), upper


def noisy_subspace_error_bounds(
    k: int, d: int, eigenvalues: Any, noise_variance: float, separation: float, eps: float = 0.5, nu: float = 3.0
) -> tuple[Bound, Bound]:
    """Section 2.3: a lower and an upper bound for a subspace with these ``eigenvalues``, plus noise in all d axes.

    They rest on an n x k Gaussian matrix having singular values within ``sqrt(n) +- (sqrt(k) + nu)``. Each fails
    with probability at most ``2 exp(-nu^2 / 2)``, plus that of the means' distance changing by more than ``eps``.
    """
    values, slack, failure = np.asarray(eigenvalues, float), sqrt(k) + check_positive("nu", nu), 2 * exp(-(nu**2) / 2)
    least = values.min() * max(0, sqrt(len(values)) - slack) ** 2 + noise_variance * max(0, sqrt(d) - slack) ** 2
    most = values.max() * (sqrt(len(values)) + slack) ** 2 + noise_variance * (sqrt(d) + slack) ** 2
    lower = _lower((1 + eps) * k * separation**2, least, failure + growth_probability(k, eps))
    return lower, _upper((1 - eps) * k * separation**2 / most, failure + shrink_probability(k, eps))


def _failure(n_classes: int, k: int, eps: float, eigenvalue: Bound) -> float:
    """That the distance of some pair of means shrinks too much, or that the eigenvalue passes its bound."""
    return n_classes * (n_classes - 1) / 2 * shrink_probability(k, eps) + 1 - eigenvalue.confidence


def _over_classes(k: int, separation: Any, eigenvalue: Bound, eps: float, priors: Any) -> Bound:
    distances = np.asarray(separation, float) if np.ndim(separation) else separation * (1 - np.eye(2))
    m = len(distances)
    priors = np.full(m, 1 / m) if priors is None else np.asarray(priors, float)
    if distances.shape != (m, m) or priors.shape != (m,):
        raise InputError("separation must be a number or a square matrix, with one prior for each of its rows.")
    confusions = ndtr(-distances * sqrt((1 - eps) * k / eigenvalue.value) / 2) * (1 - np.eye(m))
    error = min(1.0, priors @ confusions.sum(axis=1))
    return bound(error, _failure(m, k, eps, eigenvalue), error >= _NEARLY_TRIVIAL * (1 - priors.max()))


def fld_error_bound(
    k: int, separation: Any, trace: float, top_eigenvalue: float, eps: float = 0.5, priors: Any = None
) -> Bound:
    """Theorem 2, in which the data's width does not appear: for two classes (a), or given a matrix of separations (b).

    Each pair adds ``Phi(-sqrt((1 - eps) k / E) separation / 2)``, where E is `effective_rank_eigenvalue_bound`. The
    confidence is E's, less ``exp(-k eps^2 / 4)`` for each pair.
    """
    return _over_classes(k, separation, effective_rank_eigenvalue_bound(k, trace, top_eigenvalue), eps, priors)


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
    return _over_classes(k, separation, gordon_eigenvalue_bound(k, trace, top_eigenvalue, delta), eps, priors)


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
        return signal * k >= needed * eigenvalue.value and _failure(n_classes, k, eps, eigenvalue) <= delta

    return 1 + bisect_left(range(1, 2**50), True, key=enough) if enough(2**50) else None
