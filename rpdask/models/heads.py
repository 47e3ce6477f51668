"""The end of a classifier: from rows to scores, and from scores to classes and probabilities.

Two classes have a single score, which is positive for the second.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from rpdask.maps.kernels import KernelCombinations
from rpdask.maps.scores import LinearScores
from rpdask.maps.votes import PairVotes
from rpdask.native.jit import Array
from rpdask.store.labels import labels_at, places_among


def class_scores(scores: Array) -> Array:
    """One column for every class, also for two."""
    return np.hstack([-scores, scores]) if scores.shape[1] == 1 else scores


def decision_values(scores: Array) -> Array:
    """As scikit-learn's ``decision_function`` gives them."""
    scores = scores.astype(np.float64, copy=False)
    return scores[:, 0] if scores.shape[1] == 1 else scores


@dataclass(frozen=True)
class Probabilities:
    factor: float
    biases: Array

    @classmethod
    def of_log_odds(cls, n_classes: int) -> "Probabilities":
        """For scores that need no calibration. Two classes share theirs, so each gets half."""
        return cls(0.5 if n_classes == 2 else 1.0, np.zeros(n_classes))

    def __call__(self, scores: Array) -> Array:
        return softmax(self.factor * class_scores(scores) + self.biases, axis=1)


@dataclass(frozen=True)
class Head:
    classes: Array
    scores: LinearScores | KernelCombinations | PairVotes
    probabilities: Probabilities | None = None
    coordinates: LinearScores | None = None
    """From the scores to Fisher's discriminant coordinates."""

    def decide(self, scores: Array) -> Array:
        """Each row's place among the classes. As in LIBSVM, a tie in votes goes to the first class."""
        if scores.shape[1] == 1:
            return (scores[:, 0] > 0).astype(np.intp)
        return (np.rint(scores) if isinstance(self.scores, PairVotes) else scores).argmax(axis=1)

    def places_of(self, classes: Array) -> Array:
        return places_among(classes, self.classes)

    def predict(self, scores: Array) -> Array:
        return labels_at(self.classes, self.decide(scores))
