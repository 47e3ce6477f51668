"""Calibrating the SVM: its scores for rows that it was not trained on, turned into probabilities."""

from collections.abc import Callable

import numpy as np

from rpdask.algorithms.scoring.calibration import FOLD_CAUTION, calibration
from rpdask.algorithms.scoring.tallies import sample_scores, sampled
from rpdask.datasets.counting import judged_rows
from rpdask.datasets.splits import fold
from rpdask.datasets.subsets import subset
from rpdask.engine.blocks import Block
from rpdask.engine.passes import Reduction
from rpdask.engine.rows import Labels, Rows, Tags
from rpdask.models.heads import Probabilities, class_scores
from rpdask.models.model import Model
from rpdask.native.jit import TINY, Array
from rpdask.summaries.lottery import Lottery, merge_lotteries

_N_FOLDS = 5  # as LIBSVM and scikit-learn
_WANTED_ROWS, _WANTED_OF_A_CLASS = 5000, 200  # held out: a probability is then right to a few per cent
_RARE = 0.1  # the quantile of the classes' sizes that counts as a rare class
_SAMPLED_ROWS, _SAMPLED_SCORES = 50_000, 2**22  # on the driver: far more than a factor and biases need


def sample_size(n_classes: int) -> int:
    return min(_SAMPLED_ROWS, _SAMPLED_SCORES // n_classes)


def folds_needed(data: Rows) -> int:
    """Large data is calibrated well by one fold."""
    rare = max(1, np.quantile(data.labelled.counts, _RARE, method="lower"))
    return int(np.clip(np.ceil(_N_FOLDS * max(_WANTED_ROWS / data.n_rows, _WANTED_OF_A_CLASS / rare)), 1, _N_FOLDS))


def _sample_tags(block: Block, n_tags: int, size: int) -> Lottery:
    """Whether a row has each tag follows its scores."""
    both = np.hstack([block.X, np.unpackbits(block.y, axis=1, count=n_tags)])
    return sample_scores(block._replace(X=both, y=np.zeros(len(both), np.intp)), np.ones(1), size)


def _sample(scores: Rows, labels: Labels, size: int) -> tuple[Array, Array, Array]:
    """With the rows' places among ``labels``, or their tags; and their weights."""
    if isinstance(labels, Tags):
        both, _, copies = sampled(
            Reduction("calibrate", _sample_tags, merge_lotteries).over(scores, len(labels.classes), size)
        )
        return both[:, : len(labels.classes)], both[:, len(labels.classes) :].astype(np.intp), copies
    own, y, copies = sampled(
        Reduction("calibrate", sample_scores, merge_lotteries).over(scores, scores.labelled.masses, size)
    )
    return class_scores(own), np.searchsorted(labels.classes, scores.labelled.classes)[y], copies


def calibrate(data: Rows, fit: Callable[[Rows], Model], seed: int) -> Probabilities:
    labels, n_folds, parts = data.labelled, folds_needed(data), []
    masks = (fold(data, number, _N_FOLDS, seed) for number in range(n_folds))
    for mask in (mask for mask in masks if mask.counted[-1]):
        held, rest = (judged_rows(subset(data, own)) for own in (mask, ~mask))
        parts.append(_sample(held.map(*fit(rest).scoring), labels, sample_size(len(labels.counts)) // n_folds))
    if not parts:
        return Probabilities(1.0, np.zeros(len(labels.counts)))
    scores, y, copies = map(np.concatenate, zip(*parts, strict=True))
    if isinstance(labels, Tags):
        return _of_each_tag(scores, y, copies, labels)
    factor, biases = calibration(scores, y, copies, labels.counts, labels.masses, FOLD_CAUTION)
    return Probabilities(factor, biases + np.log(labels.masses))


def _of_each_tag(scores: Array, y: Array, copies: Array, tags: Tags) -> Probabilities:
    """As two classes. A tag that all rows have, or none, has its odds as its score already."""
    factors, biases, n_rows = np.ones(len(tags.classes)), np.zeros(len(tags.classes)), tags.codes.n_rows
    for tag in np.flatnonzero((tags.counts > 0) & (tags.counts < n_rows)):
        counts, masses = np.array([n_rows - tags.counts[tag], tags.counts[tag]]), tags.side_masses[:, tag] + TINY
        factor, own = calibration(class_scores(scores[:, [tag]]), y[:, tag], copies, counts, masses, FOLD_CAUTION)
        factors[tag], biases[tag] = 2 * factor, np.diff(own + np.log(masses))[0]
    return Probabilities(factors, biases)
