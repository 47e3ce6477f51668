"""What the compressive FLD loses by estimating its means and covariance (Kabán and Durrant, equations 1 to 4).

The classes are Gaussian with one shared covariance. The means have one row a class.
"""

from math import log, sqrt
from typing import Any

import numpy as np
from scipy import linalg
from scipy.special import ndtr

from rpdask.errors import InputError, check_count, check_positive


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
    true, guessed = (R @ np.asarray(own, float) @ R.T for own in (covariance, estimated_covariance))
    try:
        ratios, whitening = linalg.eigh(guessed, true)
    except linalg.LinAlgError:
        raise InputError("The true covariance must be positive definite, at least after R.") from None
    offsets = np.vstack([estimated[1] - estimated[0], means - estimated])
    apart, first, second = np.linalg.norm(offsets @ R.T @ whitening, axis=1).tolist()
    return apart, _kantorovich(max(0.0, ratios[0]), ratios[-1]), (first, second)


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
    """The second line of equation 1: the sum of ``prior * Phi(E3 - E1 * E2)``, with the `fld_error_terms`.

    It is certain to be at least `fld_error`, and equal to it if the estimates are exact.
    """
    apart, factor, misses = fld_error_terms(means, covariance, estimated_means, estimated_covariance, R)
    return float(np.dot(priors, ndtr(np.array(misses) - apart * factor)))


def fld_estimation_bounds(k: int, counts: Any, delta: float = 0.05) -> tuple[float, tuple[float, float]]:
    """The least E2, and the largest E3 of each class, from these ``counts`` of rows, but for a chance of ``delta``.

    They hold for any fixed R of k rows, and for the pooled sample covariance without shrinkage. The data's width does
    not appear. With ``t = sqrt(2 log(4 / delta))`` and n rows, E3 is at most ``(sqrt(k) + t) / sqrt(count)``, and the
    singular values of the whitened rows lie within ``sqrt(n - 2) +- (sqrt(k) + t)`` (Davidson and Szarek).
    """
    first, second = (check_count("A count", count) for count in counts)
    slack = sqrt(check_count("k", k)) + sqrt(2 * log(4 / check_positive("delta", delta, below=1)))
    middle = sqrt(first + second - 2)
    return _kantorovich(max(0.0, middle - slack) ** 2, (middle + slack) ** 2), (
        slack / sqrt(first),
        slack / sqrt(second),
    )
