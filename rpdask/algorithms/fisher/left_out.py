"""The scores that a discriminant would give its training rows had each been left out, for calibrating it."""

import numpy as np

from rpdask.algorithms.fisher.discriminant import Discriminant
from rpdask.algorithms.fisher.statistics import Sample
from rpdask.native.jit import Array

_LEAST_REMAINDER = 1e-3  # a row that alone spans a direction would leave nothing to invert


def left_out_scores(
    model: Discriminant, scores: Array, mahalanobis: Array, sample: Sample, masses: Array, shrinkage: float
) -> Array:
    """The log-likelihoods that training rows would get had each been left out.

    Let u be a row minus its class mean, v that mean minus another class's, and write ``uv`` for ``u' A^-1 v``.
    ``mahalanobis`` is ``uu``, and ``scores`` are the rows times the weights. Without a row of weight w, u grows by
    the factor ``g = n_class / (n_class - w)`` and A loses ``r u u'``, where ``r = (1 - shrinkage) w g / n``. By Sherman
    and Morrison's formula, the row's squared distance is then

        to another class:  uu + 2 uv + vv + r (uu + uv)^2 / (1 - r uu)
        to its own:        g^2 uu / (1 - r uu)
    """
    y, weights = sample.y, sample.weights
    rows, separations = np.arange(len(y)), model.separations
    classes, places = np.unique(y, return_inverse=True)
    mean_by_weights = (model.means[classes] @ model.weights)[places]
    weights_by_mean = (model.means @ model.weights[:, classes]).T[places]  # the same, unless refining stopped early
    u_by_weights = scores - model.at_mean - mean_by_weights
    uu = mahalanobis[:, None]
    uv = u_by_weights[rows, y][:, None] - u_by_weights
    vv = separations[y][:, None] - mean_by_weights - weights_by_mean + separations
    g = masses[y] / np.where(masses[y] > weights, masses[y] - weights, weights)
    r = (1 - shrinkage) * weights * g / masses.sum()
    remainder = np.maximum(1 - r * mahalanobis, _LEAST_REMAINDER)
    distances = uu + 2 * uv + vv + (r / remainder)[:, None] * (uu + uv) ** 2
    distances[rows, y] = g**2 * mahalanobis / remainder
    return -distances / 2
