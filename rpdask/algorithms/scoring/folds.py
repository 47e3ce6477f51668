"""Calibrating the SVM: its scores for rows that it was not trained on, turned into probabilities."""

from collections.abc import Callable

import numpy as np

from rpdask.algorithms.scoring.calibration import calibration
from rpdask.algorithms.scoring.tallies import sample_scores, sampled
from rpdask.datasets.splits import fold
from rpdask.datasets.subsets import subset
from rpdask.engine.passes import run_pass
from rpdask.engine.rows import Rows
from rpdask.maps.step import Step
from rpdask.models.heads import class_scores
from rpdask.native.jit import Array
from rpdask.summaries.lottery import merge_lotteries

_N_FOLDS = 5
_WANTED_ROWS, _WANTED_OF_A_CLASS = 5000, 200
_SAMPLED_ROWS, _SAMPLED_SCORES = 50_000, 2**22


def folds_needed(counts: Array) -> int:
    """Large data is calibrated well by one fold."""
    share = max(_WANTED_ROWS / counts.sum(), _WANTED_OF_A_CLASS / np.quantile(counts, 0.1, method="lower"))
    return int(np.clip(np.ceil(_N_FOLDS * share), 1, _N_FOLDS))


def calibrate(data: Rows, fit: Callable[[Rows], list[Step]], seed: int) -> tuple[float, Array]:
    """The factor on the class scores, and each class's bias. ``fit`` gives the steps that score rows."""
    labels, parts = data.labelled, []
    n_folds = folds_needed(labels.counts)
    size = min(_SAMPLED_ROWS, _SAMPLED_SCORES // len(labels.counts)) // n_folds
    for mask in (own for number in range(n_folds) if (own := fold(data, number, _N_FOLDS, seed)).counted[-1]):
        held = subset(data, mask).map(*fit(subset(data, ~mask)))
        found = run_pass(held, sample_scores, merge_lotteries, held.labelled.counts, size, name="calibrate")
        scores, y, copies = sampled(found)
        parts.append((class_scores(scores), np.searchsorted(labels.classes, held.labelled.classes)[y], copies))
    if not parts:
        return 1.0, np.zeros(len(labels.counts))
    scores, y, copies = map(np.concatenate, zip(*parts, strict=True))
    factor, biases = calibration(scores, y, labels.counts, copies, caution=0.1)
    return factor, biases + np.log(labels.counts)
