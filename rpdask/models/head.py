"""The end of a classifier: from rows to scores, and from scores to decisions and probabilities.

Two classes have a single score, which is positive for the second. Tags have one each.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy  # which imports its parts on first use

from rpdask.encoding.targets import labels_at
from rpdask.native.jit import Array
from rpdask.stats.ranking import largest_columns
from rpdask.transforms.cells import CellVotes
from rpdask.transforms.kernels import KernelCombinations, PairVotes
from rpdask.transforms.sparse_scores import Linear
from rpdask.transforms.step import LinearScores

UNASSIGNED = "unassigned"


def class_scores(scores: Array) -> Array:
    """Return one column for every class, also for two."""
    return np.hstack([-scores, scores]) if scores.shape[1] == 1 else scores


def decision_values(scores: Array) -> Array:
    """Return the scores as scikit-learn's ``decision_function`` gives them."""
    scores = scores.astype(np.float64, copy=False)
    return scores[:, 0] if scores.shape[1] == 1 else scores


@dataclass(frozen=True)
class Probabilities:
    factor: float | Array
    """Tags have one each."""
    biases: Array

    @classmethod
    def of_log_odds(cls, n_classes: int, tagged: bool = False) -> "Probabilities":
        """For scores that need no calibration. Two classes share theirs, so each gets half."""
        return cls(0.5 if n_classes == 2 and not tagged else 1.0, np.zeros(n_classes))

    def log_odds(self, scores: Array) -> Array:
        return self.factor * class_scores(scores) + self.biases


@dataclass(frozen=True)
class Rejection:
    """How much a row looks like the class that it is given: by that class's score, and by all its scores together."""

    centres: Array
    """For each class, the typical scores of its rows."""
    whitening: Array
    weights: Array
    """For each class: of its score, of the distance from its centre, and of 1."""
    least_score: float | None = None
    """A row whose class scores less is unassigned, however usual its scores are for that class."""

    def signs(self, scores: Array, predicted: Array) -> Array:
        """Return what the weights apply to."""
        distances = np.linalg.norm((scores - self.centres[predicted]) @ self.whitening, axis=1)
        return np.column_stack([scores[np.arange(len(scores)), predicted], distances, np.ones(len(scores))])

    def likeness(self, scores: Array, predicted: Array) -> Array:
        """A row is unassigned where this is negative."""
        return (self.signs(scores, predicted) * self.weights[predicted]).sum(axis=1)

    def rejects(self, scores: Array, predicted: Array) -> Array:
        unlike = self.likeness(scores, predicted) < 0
        if self.least_score is None:
            return unlike
        return unlike | (scores[np.arange(len(scores)), predicted] < self.least_score)


@dataclass(frozen=True)
class Head:
    classes: Array
    scores: Linear | KernelCombinations | PairVotes | CellVotes
    probabilities: Probabilities | None = None
    coordinates: LinearScores | None = None
    """From the scores to Fisher's discriminant coordinates."""
    tagged: bool = False
    """A row may have any number of the classes."""
    thresholds: Array | None = None
    """What each score must exceed, of tags or of two classes, if not zero."""
    rejection: Rejection | None = None

    def decide(self, scores: Array) -> Array:
        """Return the index of each row's class, or -1 if it is unassigned; or whether it has each tag.

        As in LIBSVM, a tie in votes goes to the first class.
        """
        if self.tagged or scores.shape[1] == 1:
            above = scores > (0 if self.thresholds is None else self.thresholds)
            predicted = above if self.tagged else above[:, 0].astype(np.intp)
        else:
            predicted = (np.rint(scores) if self.has_votes else scores).argmax(axis=1)
        if self.rejection:
            predicted[self.rejection.rejects(class_scores(scores), predicted)] = -1
        return predicted

    @property
    def has_votes(self) -> bool:
        return isinstance(self.scores, PairVotes | CellVotes)

    @cached_property
    def answers(self) -> Array:
        """What `decide` points to. Numbers stay numbers beside the word for the unassigned."""
        if not self.rejection:
            return self.classes
        return np.append(self.classes if self.classes.dtype.kind == "U" else self.classes.astype(object), UNASSIGNED)

    def predict(self, scores: Array) -> Array:
        return self.decide(scores).astype(np.int64) if self.tagged else labels_at(self.answers, self.decide(scores))

    def chances(self, scores: Array) -> Array:
        """Return the probability of each class or tag."""
        assert self.probabilities
        log_odds = self.probabilities.log_odds(scores)
        return scipy.special.expit(log_odds) if self.tagged else scipy.special.softmax(log_odds, axis=1)

    def log_chances(self, scores: Array) -> Array:
        assert self.probabilities
        log_odds = self.probabilities.log_odds(scores)
        return scipy.special.log_expit(log_odds) if self.tagged else scipy.special.log_softmax(log_odds, axis=1)

    def best(self, scores: Array, count: int) -> Array:
        """Return the indices of each row's likeliest classes or tags, in order."""
        ranked = self.probabilities.log_odds(scores) if self.probabilities else class_scores(scores)
        return largest_columns(ranked, count)
