"""Fisher's linear discriminant, from moments."""

import numpy as np
from scipy import linalg

from rpdask.native.jit import Array
from rpdask.solvers.moments import Moments

SHRINKAGE_FLOOR = 1e-4


def ledoit_wolf(moments: Moments) -> float:
    """Ledoit and Wolf's (2004) weight for the identity, but at least `SHRINKAGE_FLOOR`.

    It needs the mean fourth power of the distances to the class means, which one pass cannot give. That is
    taken from their mean square and the kurtosis of the distances to the overall mean.
    """
    n, k = moments.n_rows, len(moments.scatter)
    trace, squared_norm = np.trace(moments.scatter) / n, np.vdot(moments.scatter, moments.scatter) / n**2
    distance_to_target = squared_norm - trace**2 / k
    if distance_to_target <= 0:
        return 1.0
    kurtosis = n * moments.fourth / moments.total_spread**2
    sampling_error = (kurtosis * trace**2 - squared_norm) / n
    return float(np.clip(sampling_error / distance_to_target, SHRINKAGE_FLOOR, 1))


def shrunk_covariance(moments: Moments, shrinkage: float) -> Array:
    """``(1 - shrinkage) S + shrinkage (trace(S) / k) I``, for the pooled covariance S with divisor n."""
    n, k = moments.n_rows, len(moments.scatter)
    trace, total = np.trace(moments.scatter) / n, moments.total_spread / n
    if trace <= 1e-24 * total:  # no class varies: the nearest mean decides, with all but certainty
        return np.eye(k) * (1e-6 * total / k or 1.0)
    covariance = moments.scatter * ((1 - shrinkage) / n)
    covariance[np.diag_indices(k)] += shrinkage * trace / k
    return covariance


def discriminant(moments: Moments, shrinkage: float) -> tuple[Array, Array]:
    """Weights (one column a class) and offsets that give log-likelihoods, up to a constant for each row."""
    covariance, mean = shrunk_covariance(moments, shrinkage), moments.mean
    centred_means = (moments.means - mean).T
    if shrinkage > 1e-10:
        weights = linalg.cho_solve(linalg.cho_factor(covariance.T, overwrite_a=True), centred_means)
    else:
        values, vectors = linalg.eigh(covariance, driver="evd")
        real = values > values[-1] * len(values) * np.finfo(float).eps
        weights = vectors[:, real] / values[real] @ (vectors[:, real].T @ centred_means)
    return weights, -0.5 * (centred_means * weights).sum(axis=0) - mean @ weights
