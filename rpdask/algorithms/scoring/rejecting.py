"""Learning from held-out rows which scores are typical of each class.

A class that training never saw tends to get a low best score, or scores in a pattern that no known class has. Both
signs are measured against the rows that are given the same class.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from rpdask.algorithms.scoring.folds import sample_size
from rpdask.algorithms.scoring.tallies import sample_scores, sampled
from rpdask.algorithms.scoring.trials import Fold
from rpdask.engine.passes import Reduction
from rpdask.errors import InputError
from rpdask.models.heads import Rejection, class_scores
from rpdask.native.jit import TINY, Array
from rpdask.summaries.lottery import merge_lotteries

MAX_CLASSES = 2048  # the model gets two square matrices of this size, and each row a product with one
# Of the score and the distance. On images, text and cells, this found the most rows of a withheld class.
_SIGNS = np.array([1.0, -0.7])
_PRIOR_FOR_MEANS, _PRIOR_FOR_SPREADS = 3, 10  # in rows: a rare class is taken to be like the others
_RIDGE = 1e-3  # of the mean variance, since a softmax's scores have a constant sum
_PARTS = 5  # the cut is set on rows that the centres have not seen, or few rows would give too strict a one


def rejection_for(share: float, folds: Sequence[Fold], classes: Array) -> Rejection:
    """From folds of one model each, for a model with these ``classes``."""
    scores, places, copies = map(
        np.concatenate, zip(*(_held_out(own, len(folds), classes) for own in folds), strict=True)
    )
    if len(places) < max(_PARTS, 1 / share):
        raise InputError(f"--reject {share:g} needs {np.ceil(1 / share):.0f} held-out rows or more. Use --folds.")
    likeness = np.empty(len(places))
    for part in range(_PARTS):
        held = np.arange(len(places)) % _PARTS == part
        likeness[held] = _fitted(scores[~held], places[~held]).likeness(scores[held], places[held])
    whole, cut = _fitted(scores, places), np.quantile(likeness, share, weights=copies, method="inverted_cdf")
    return replace(whole, weights=whole.weights - [0, 0, cut])


def _held_out(fold: Fold, n_folds: int, classes: Array) -> tuple[Array, Array, Array]:
    """Some rows' scores, decisions and weights."""
    labels, model = fold.rows.labelled, fold.models[0]
    if len(model.required_head.classes) < len(classes):  # one class fewer would shift all scores
        raise InputError("--reject needs each class among the rows trained on, but one has only weights of 0 there.")
    reduction = Reduction("reject", sample_scores, merge_lotteries)
    found = reduction.over(fold.rows.map(*model.scoring), labels.masses, sample_size(len(classes)) // n_folds)
    scores, _, copies = sampled(found)
    return class_scores(scores), model.required_head.decide(scores), copies


def _class_means(values: Array, places: Array, usual: Array, prior: float) -> Array:
    """Drawn towards the ``usual`` ones, which have a line for each class."""
    sums = prior * usual
    np.add.at(sums, places, values)
    return sums / (prior + np.bincount(places, minlength=len(usual)))[:, None]


def _fitted(scores: Array, places: Array) -> Rejection:
    (n_rows, n_classes), own = scores.shape, np.eye(scores.shape[1], dtype=bool)
    usual = np.where(own, scores[own[places]].mean(), scores[~own[places]].mean())
    centres = _class_means(scores, places, usual, _PRIOR_FOR_MEANS)
    residuals = scores - centres[places]
    variances, axes = np.linalg.eigh(residuals.T @ residuals / n_rows)
    floor = (_RIDGE + n_classes / n_rows) * variances.mean() + TINY
    whitening = axes / np.sqrt(np.maximum(variances, 0) + floor)
    signs = Rejection(centres, whitening, np.empty(0)).signs(scores, places)[:, :2]
    means = _class_means(signs, places, np.tile(signs.mean(axis=0), (n_classes, 1)), _PRIOR_FOR_MEANS)
    squares = np.square(signs - means[places])
    spreads = np.sqrt(_class_means(squares, places, np.tile(squares.mean(axis=0), (n_classes, 1)), _PRIOR_FOR_SPREADS))
    weights = np.divide(_SIGNS, spreads, out=np.zeros_like(spreads), where=spreads > 0)
    return Rejection(centres, whitening, np.column_stack([weights, -(weights * means).sum(axis=1)]))
