"""From a block's scores to what a classifier returns. Two classes have a single score, for the second."""

import numpy as np
from scipy.special import softmax

from rpdask.native.jit import Array


def decision_values(scores: Array) -> Array:
    scores = scores.astype(np.float64, copy=False)
    return scores[:, 0] if scores.shape[1] == 1 else scores


def best_codes(scores: Array) -> Array:
    return (scores[:, 0] > 0).astype(np.intp) if scores.shape[1] == 1 else scores.argmax(axis=1)


def best_classes(classes: Array, scores: Array) -> Array:
    return classes[best_codes(scores)]


def probabilities(scores: Array) -> Array:
    """The scores are logarithms of odds."""
    scores = scores.astype(np.float64, copy=False)
    return softmax(np.hstack([np.zeros_like(scores), scores]) if scores.shape[1] == 1 else scores, axis=1)
