"""One class against the rest at every threshold: ROC, precision-recall and reliability curves."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit

from rpdask.models.head import Head
from rpdask.native.jit import Array
from rpdask.stats.ranking import Rankings

_MOST_BINS = 12  # of a reliability curve
_HITS_PER_BIN = 20  # fewer would draw noise


class Curve(NamedTuple):
    """The rows that are called positive, rightly and wrongly, as the threshold falls."""

    hits: Array
    alarms: Array
    scores: Array

    @classmethod
    def of(cls, rankings: Rankings, index: int, thresholds: Array | None = None) -> "Curve":
        """Return the curve of the class at this index: at each of its own scores, or at falling ``thresholds``."""
        sides = rankings.line(index), rankings.line(len(rankings.starts) // 2 + index)
        if thresholds is None:
            thresholds = np.union1d(sides[0][0], sides[1][0])[::-1]
        hits, alarms = (
            np.append(np.cumsum(counts[::-1])[::-1], 0)[np.searchsorted(scores, thresholds)] for scores, counts in sides
        )
        return cls(hits, alarms, thresholds)

    def cut_after(self, point: int) -> float:
        """Return a threshold between this point's score and the next. After -1, no row is called positive."""
        if point < 0 or point + 1 == len(self.scores):
            return np.inf if point < 0 else float(self.scores[-1] - 1)
        return float(self.scores[point : point + 2].mean())

    @property
    def recall(self) -> Array:
        return self.hits / self.hits[-1]

    @property
    def false_positive_rate(self) -> Array:
        return self.alarms / self.alarms[-1]

    @property
    def precision(self) -> Array:
        return self.hits / (self.hits + self.alarms)

    @property
    def f1(self) -> Array:
        return 2 * self.hits / (self.hits + self.alarms + self.hits[-1])

    @property
    def roc_auc(self) -> float:
        return float(np.trapezoid(np.append(0, self.recall), np.append(0, self.false_positive_rate)))

    @property
    def average_precision(self) -> float:
        return float((np.diff(self.recall, prepend=0) * self.precision).sum())  # BLAS would leave threads spinning

    def influences(self, area: str) -> tuple[Array, Array]:
        """Return the derivative of an area by the weight of a positive and of a negative row at each score."""
        n_positive = self.hits[-1]
        n_negative = self.alarms[-1]
        new_hits = np.diff(self.hits, prepend=0)
        if area == "roc_auc":  # DeLong's placements
            negatives_below = 1 - (self.alarms - np.diff(self.alarms, prepend=0) / 2) / n_negative
            positives_above = (self.hits - new_hits / 2) / n_positive
            roc_auc = self.roc_auc
            return (negatives_below - roc_auc) / n_positive, (positives_above - roc_auc) / n_negative
        # A row also changes the precision of every positive row at or below it.
        leverage = new_hits / (self.hits + self.alarms) ** 2
        gain = np.cumsum((leverage * self.alarms)[::-1])[::-1]
        loss = np.cumsum((leverage * self.hits)[::-1])[::-1]
        return (self.precision - self.average_precision + gain) / n_positive, -loss / n_positive

    def thinned(self, n_points: int) -> "Curve":
        """Return fewer points, for drawing. The point of the best F1 stays."""
        way = self.recall + self.false_positive_rate
        kept = np.union1d(np.searchsorted(way, np.linspace(0, 2, n_points)).clip(max=len(way) - 1), self.f1.argmax())
        return Curve._make(values[kept] for values in self)


def chances_at(head: Head, n_known: int, index: int, ranked: Array) -> Array:
    """Return a class's probabilities, from the values by which a tally ranks it."""
    assert head.probabilities
    if head.tagged:
        factor = np.broadcast_to(head.probabilities.factor, n_known)[index]
        return expit(factor * ranked + head.probabilities.biases[index])
    return head.chances((ranked if index else -ranked)[:, None])[:, index] if n_known == 2 else ranked


class Reliability(NamedTuple):
    """For some bins of rows, in rising order. Each expects as many hits, so that rare classes get bins too."""

    predicted: Array
    observed: Array


def reliability_of(head: Head, n_known: int, curves: dict[int, Curve], n_hits: int) -> Reliability:
    """Return the reliability curve of all these classes together."""
    chances = np.concatenate([chances_at(head, n_known, index, curve.scores) for index, curve in curves.items()])
    hits, alarms = (np.concatenate([np.diff(curve[side], prepend=0) for curve in curves.values()]) for side in (0, 1))
    order = np.argsort(chances)
    n_bins = int(np.clip(n_hits // _HITS_PER_BIN, 2, _MOST_BINS))
    rows = (hits + alarms)[order]
    chances = chances[order]
    hits = hits[order]
    expected = np.cumsum(chances * rows)
    bins = np.searchsorted(np.linspace(0, expected[-1], n_bins + 1)[1:-1], expected - chances * rows / 2)
    sizes = np.bincount(bins, rows)
    return Reliability(*(np.bincount(bins, values)[sizes > 0] / sizes[sizes > 0] for values in (chances * rows, hits)))
