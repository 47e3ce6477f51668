"""The scores that a discriminant would give its training rows had each been left out, for calibrating it."""

import numpy as np

from rpdask.algorithms.fisher.discriminant import Discriminant
from rpdask.native.jit import Array

_LEAST_REMAINDER = 1e-3  # a row that alone spans a direction would leave nothing to invert


def left_out_scores(
    model: Discriminant, scores: Array, lengths: Array, y: Array, counts: Array, shrinkage: float
) -> Array:
    """The log-likelihoods that training rows would get had each been left out, by Sherman and Morrison's formula.

    ``scores`` are the rows times the weights. ``lengths`` are ``u' A^-1 u``, where u is a row minus its class mean.
    """
    rows, own = np.arange(len(y)), model.separations
    classes, places = np.unique(y, return_inverse=True)
    forth = (model.means[classes] @ model.weights)[places]
    back = (model.means @ model.weights[:, classes]).T[places]
    spread = scores - model.at_mean - forth
    towards = spread[rows, y][:, None] - spread
    between = own[y][:, None] - forth - back + own
    growth = counts[y] / np.maximum(counts[y] - 1, 1)
    removed = (1 - shrinkage) * growth / counts.sum()
    remainder = np.maximum(1 - removed * lengths, _LEAST_REMAINDER)
    distances = (
        lengths[:, None] + 2 * towards + between + (removed / remainder)[:, None] * (lengths[:, None] + towards) ** 2
    )
    distances[rows, y] = growth**2 * lengths / remainder
    return -distances / 2
