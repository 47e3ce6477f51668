"""Calibrating the SVM: its scores for rows that it was not trained on, turned into probabilities."""

from collections.abc import Callable

import numpy as np

from rpdask.algorithms.scoring.calibration import FOLD_CAUTION, calibration
from rpdask.algorithms.scoring.tallies import sample_scores, sampled
from rpdask.datasets.counting import labelled_rows
from rpdask.datasets.splits import fold
from rpdask.datasets.subsets import subset
from rpdask.engine.passes import Reduction
from rpdask.engine.rows import Rows
from rpdask.models.heads import Probabilities, class_scores
from rpdask.models.model import Model
from rpdask.native.jit import Array
from rpdask.summaries.lottery import merge_lotteries

_N_FOLDS = 5  # as LIBSVM and scikit-learn
_WANTED_ROWS, _WANTED_OF_A_CLASS = 5000, 200  # held out: a probability is then right to a few per cent
_RARE = 0.1  # the quantile of the classes' sizes that counts as a rare class
_SAMPLED_ROWS, _SAMPLED_SCORES = 50_000, 2**22  # on the driver: far more than a factor and biases need


def folds_needed(counts: Array) -> int:
    """Large data is calibrated well by one fold."""
    share = max(_WANTED_ROWS / counts.sum(), _WANTED_OF_A_CLASS / np.quantile(counts, _RARE, method="lower"))
    return int(np.clip(np.ceil(_N_FOLDS * share), 1, _N_FOLDS))


def calibrate(data: Rows, fit: Callable[[Rows], Model], seed: int) -> Probabilities:
    labels, n_folds = data.labelled, folds_needed(data.labelled.counts)
    size = min(_SAMPLED_ROWS, _SAMPLED_SCORES // len(labels.counts)) // n_folds
    masks, parts = (fold(data, number, _N_FOLDS, seed) for number in range(n_folds)), []
    for mask in (mask for mask in masks if mask.counted[-1]):
        held, rest = (labelled_rows(subset(data, own)) for own in (mask, ~mask))
        scoring = Reduction("calibrate", sample_scores, merge_lotteries)
        found = scoring.over(held.map(*fit(rest).scoring), held.labelled.masses, size)
        scores, y, copies = sampled(found)
        parts.append((class_scores(scores), np.searchsorted(labels.classes, held.labelled.classes)[y], copies))
    if not parts:
        return Probabilities(1.0, np.zeros(len(labels.counts)))
    scores, y, copies = map(np.concatenate, zip(*parts, strict=True))
    factor, biases = calibration(scores, y, copies, labels.counts, labels.masses, FOLD_CAUTION)
    return Probabilities(factor, biases + np.log(labels.masses))
