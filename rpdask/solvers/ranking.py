"""ROC and precision-recall curves from sorted summaries of scores, which merge.

Neighbouring scores are pooled, in bins that hold a small share of the rows between them and the nearer end. So
both tails stay exact, whatever the scores' scale and however rare a class is.
"""

from typing import NamedTuple

import numpy as np

from rpdask.native.jit import Array


class Ranking(NamedTuple):
    scores: Array
    """Rising, and all different."""
    counts: Array


def _pooled(scores: Array, counts: Array, coarseness: float) -> Ranking:
    """From sorted scores. A bin takes its middle row's score, so that large ties stay ties."""
    firsts = np.flatnonzero(np.diff(scores, prepend=-np.inf))
    scores, edges = scores[firsts], np.append(0, np.cumsum(counts))[np.append(firsts, len(scores))]
    if len(scores) * coarseness <= 8:
        return Ranking(scores, np.diff(edges))
    reach = np.log1p(coarseness * edges[-1])
    odds = np.exp(np.arange(-reach, reach, coarseness))
    marks = (odds * (edges[-1] + 1 / coarseness) - 1 / coarseness) / (1 + odds)
    bins = edges[np.unique([0, *np.searchsorted(edges, marks[1:]).clip(max=len(scores)), len(scores)])]
    return Ranking(scores[np.searchsorted(edges, (bins[:-1] + bins[1:]) / 2, "right") - 1], np.diff(bins))


def ranking_of(scores: Array, coarseness: float) -> Ranking:
    return _pooled(np.sort(scores), np.ones(len(scores), np.int64), coarseness)


def merge_rankings(a: Ranking, b: Ranking, coarseness: float) -> Ranking:
    scores, counts = map(np.concatenate, zip(a, b, strict=True))
    order = np.argsort(scores, kind="stable")
    return _pooled(scores[order], counts[order], coarseness)


class Curve(NamedTuple):
    """The rows that are called positive, rightly and wrongly, as the threshold falls."""

    hits: Array
    alarms: Array

    @classmethod
    def of(cls, positives: Ranking, negatives: Ranking) -> "Curve":
        thresholds = np.union1d(positives.scores, negatives.scores)[::-1]
        hits, alarms = (
            own.counts.sum() - np.append(0, np.cumsum(own.counts))[np.searchsorted(own.scores, thresholds)]
            for own in (positives, negatives)
        )
        return cls(hits.astype(float), alarms.astype(float))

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
    def roc_auc(self) -> float:
        return float(np.trapezoid(np.append(0, self.recall), np.append(0, self.false_positive_rate)))

    @property
    def average_precision(self) -> float:
        return float(np.diff(self.recall, prepend=0) @ self.precision)

    def thinned(self, n_points: int) -> "Curve":
        """For drawing."""
        way = self.recall + self.false_positive_rate
        kept = np.unique(np.searchsorted(way, np.linspace(0, 2, n_points)).clip(max=len(way) - 1))
        return Curve(self.hits[kept], self.alarms[kept])
