"""Learning from held-out rows which rows to leave unassigned.

A row of a class that training never saw tends to get a low top score, so most of the share goes to a plain cut of that.
A cut finds less with each further row that it costs, so this part alone finds at least its share of what the whole
would. The rest goes to a second sign, which depends on the rows.

- In dense rows, such as images, a new class has unusual values in the same columns. Its scores then lie far from those
  that are typical of its predicted class.
- In very sparse rows, such as text, it has other columns, whose weights are zero. Its scores shrink towards the middle
  and look no odder than others. So the sign is a top score that is low for a class of that size.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from rpdask.datasets.splits import N_PARTS
from rpdask.datasets.subsets import pieces, take_sample
from rpdask.engine.reduce import Reduction
from rpdask.engine.rows import Rows
from rpdask.errors import InputError
from rpdask.models.head import Rejection, class_scores
from rpdask.native.jit import TINY, Array
from rpdask.stats.priority_sampling import merge_priority_samples
from rpdask.validation.calibration import sample_size
from rpdask.validation.metrics import Fold
from rpdask.validation.tallies import sample_scores, sampled

MAX_CLASSES = 2048  # the model gets two square matrices of this size, and each row a product with one
# Of the score and the distance. On images, speech and cells, this found the most rows of a withheld class.
_SIGNS = np.array([1.0, -0.7])
# Of the share. More loses the second sign's lead on images, and less falls behind a plain cut on embeddings of text.
_FOR_THE_PLAIN_CUT = 0.8
_VERY_SPARSE = 0.02  # of the values are not zero, or fewer. Text has far fewer, and single cells have more.
_SAMPLED_ROWS = 64  # to tell that
_PRIOR_FOR_MEANS = 3  # in rows, with the next: a rare class is taken to be like the others
_PRIOR_FOR_SPREADS = 10
_SIZE_RIDGE = 0.5  # classes within a factor of two of each other tell little of the effect of size
_RIDGE = 1e-3  # of the mean variance, since a softmax's scores have a constant sum


class Rejecting(NamedTuple):
    share: float
    """Of the known classes' rows that are to be left unassigned."""
    class_sizes: Array
    by_pattern: bool
    """Whether the pattern of all scores counts, beside the top one."""

    @classmethod
    def of(cls, share: float, data: Rows) -> "Rejecting":
        X = take_sample(data, _SAMPLED_ROWS).X
        n_values = X.count_nonzero() if sp.issparse(X) else np.count_nonzero(X)
        return cls(share, data.labelled.masses, n_values > _VERY_SPARSE * X.shape[0] * X.shape[1])


class HeldScores(NamedTuple):
    """Of a sample of held-out rows."""

    scores: Array
    predicted: Array
    weights: Array
    parts: Array

    @property
    def top(self) -> Array:
        return self.scores[np.arange(len(self.scores)), self.predicted]

    def among(self, chosen: Array) -> "HeldScores":
        return HeldScores._make(values[chosen] for values in self)


def held_scores(fold: Fold, n_folds: int, n_classes: int) -> HeldScores:
    """Sample the scores of the fold's one model."""
    model = fold.models[0]
    if len(model.required_head.classes) < n_classes:  # one class fewer would shift all scores
        raise InputError("`reject` needs each class among the rows trained on, but one has too few rows.")
    reduction = Reduction("reject", sample_scores, merge_priority_samples)
    size = sample_size(n_classes) // n_folds
    sample = reduction.over(fold.rows.map(*model.scoring), fold.rows.labelled.masses, size)
    scores, _, weights = sampled(sample)
    assert fold.parts
    parts = np.concatenate(list(pieces(fold.parts)))[sample.drawn(0)[0]]
    return HeldScores(scores, model.required_head.decide(scores), weights, parts)


def rejection_for(rejecting: Rejecting, folds: Sequence[HeldScores]) -> Rejection:
    """Return the rejection that all these rows set."""
    held = _joined(rejecting, folds)
    _, likeness = _without_each_part(rejecting, held)
    return _cut(_fitted(rejecting, held.scores, held.predicted), rejecting, held, likeness)


def cross_fitted(rejecting: Rejecting, folds: Sequence[HeldScores]) -> list[Rejection]:
    """Return for each part the rejection that the other parts set."""
    held = _joined(rejecting, folds)
    rejections, likeness = _without_each_part(rejecting, held)
    return [
        _cut(rejection, rejecting, held.among(held.parts != part), likeness[held.parts != part])
        for part, rejection in enumerate(rejections)
    ]


def _joined(rejecting: Rejecting, folds: Sequence[HeldScores]) -> HeldScores:
    held = HeldScores._make(map(np.concatenate, zip(*folds, strict=True)))
    least = max(N_PARTS, int(np.ceil(1 / rejecting.share)))
    if len(held.parts) < least or not np.ptp(held.parts):
        raise InputError(f"`reject={rejecting.share:g}` needs {least} held-out rows or more. Use `folds`.")
    return held._replace(scores=class_scores(held.scores))


def _without_each_part(rejecting: Rejecting, held: HeldScores) -> tuple[list[Rejection], Array]:
    """Return what is typical without each part, and by that each row's likeness, which sets no cut too strictly."""
    rejections = []
    likeness = np.empty(len(held.parts))
    for part in range(N_PARTS):
        inside = held.parts == part
        rejections.append(_fitted(rejecting, held.scores[~inside], held.predicted[~inside]))
        likeness[inside] = rejections[-1].likeness(held.scores[inside], held.predicted[inside])
    return rejections, likeness


def _cut(rejection: Rejection, rejecting: Rejecting, held: HeldScores, likeness: Array) -> Rejection:
    """Set the cuts, so that together they reject the share of these rows."""
    least_score = _quantile(held.top, held.weights, _FOR_THE_PLAIN_CUT * rejecting.share)
    likeness = np.where(held.top < least_score, likeness.min(), likeness)
    least_likeness = _quantile(likeness, held.weights, rejecting.share)
    return replace(rejection, weights=rejection.weights - [0, 0, least_likeness], least_score=least_score)


def _quantile(values: Array, weights: Array, share: float) -> float:
    """A new row falls below the k-th lowest of n with a chance of k / (n + 1)."""
    order = np.argsort(values)
    below = np.cumsum(weights[order]) / (weights.sum() + weights.mean())
    return float(np.interp(share, below, values[order]))


def _class_means(values: Array, predicted: Array, usual: Array, prior: float) -> Array:
    """Drawn towards the ``usual`` ones, which have a line for each class."""
    sums = prior * usual
    np.add.at(sums, predicted, values)
    return sums / (prior + np.bincount(predicted, minlength=len(usual)))[:, None]


def _fitted(rejecting: Rejecting, scores: Array, predicted: Array) -> Rejection:
    """Return a rejection whose cut is still to be set."""
    if rejecting.by_pattern:
        return _by_pattern(scores, predicted)
    n_classes = scores.shape[1]
    top = scores[np.arange(len(scores)), predicted]
    weights = np.zeros((n_classes, 3))
    weights[:, 0] = 1
    weights[:, 2] = -_effect_of_size(top, predicted, rejecting.class_sizes)
    return Rejection(np.zeros((n_classes, n_classes)), np.zeros((n_classes, n_classes)), weights)


def _effect_of_size(top: Array, predicted: Array, class_sizes: Array) -> Array:
    """Return for each class what its size adds to its top scores, by a ridge regression on the size's logarithm."""
    sizes = np.log(class_sizes)
    sizes -= sizes[predicted].mean()
    slope = (sizes[predicted] * top).mean() / (np.square(sizes[predicted]).mean() + _SIZE_RIDGE)
    return max(slope, 0) * sizes


def _by_pattern(scores: Array, predicted: Array) -> Rejection:
    n_rows, n_classes = scores.shape
    diagonal = np.eye(n_classes, dtype=bool)
    usual = np.where(diagonal, scores[diagonal[predicted]].mean(), scores[~diagonal[predicted]].mean())
    centres = _class_means(scores, predicted, usual, _PRIOR_FOR_MEANS)
    residuals = scores - centres[predicted]
    variances, axes = np.linalg.eigh(residuals.T @ residuals / n_rows)
    floor = (_RIDGE + n_classes / n_rows) * variances.mean() + TINY
    whitening = axes / np.sqrt(np.maximum(variances, 0) + floor)
    signs = Rejection(centres, whitening, np.empty(0)).signs(scores, predicted)[:, :2]
    means = _class_means(signs, predicted, np.tile(signs.mean(axis=0), (n_classes, 1)), _PRIOR_FOR_MEANS)
    squares = np.square(signs - means[predicted])
    usual_squares = np.tile(squares.mean(axis=0), (n_classes, 1))
    spreads = np.sqrt(_class_means(squares, predicted, usual_squares, _PRIOR_FOR_SPREADS))
    weights = np.divide(_SIGNS, spreads, out=np.zeros_like(spreads), where=spreads > 0)
    return Rejection(centres, whitening, np.column_stack([weights, -(weights * means).sum(axis=1)]))
