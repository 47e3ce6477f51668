"""From a block's scores to what a classifier returns. Two classes have a single score, for the second."""

from collections.abc import Callable

import numpy as np
from scipy.special import softmax

from rpdask.native.jit import Array

Rule = Callable[[Array], Array]


def decision_values(scores: Array) -> Array:
    scores = scores.astype(np.float64, copy=False)
    return scores[:, 0] if scores.shape[1] == 1 else scores


def class_scores(scores: Array) -> Array:
    """One column for every class, also for two."""
    return np.hstack([-scores, scores]) if scores.shape[1] == 1 else scores


def best_codes(scores: Array) -> Array:
    return (scores[:, 0] > 0).astype(np.intp) if scores.shape[1] == 1 else scores.argmax(axis=1)


def most_votes(scores: Array) -> Array:
    """As in LIBSVM, a tie goes to the first class."""
    return np.rint(scores).argmax(axis=1)


def classes_by(rule: Rule, classes: Array, scores: Array) -> Array:
    return classes[rule(scores)]


def probabilities(scores: Array) -> Array:
    """The scores are logarithms of odds."""
    scores = scores.astype(np.float64, copy=False)
    return softmax(np.hstack([np.zeros_like(scores), scores]) if scores.shape[1] == 1 else scores, axis=1)


def calibrated(factor: float, biases: Array, scores: Array) -> Array:
    return softmax(factor * class_scores(scores) + biases, axis=1)
