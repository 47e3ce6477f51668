"""Calibrating an SVM on held-out rows, and carrying what was set on one model's scores over to a refit.

The refit ranks rows much as the first model does, but its scores have another scale: a small C lets them grow with the
rows. So a score is mapped to the one that has the same rank among the refit's scores. Both models score rows that both
were trained on, since held-out rows would be new to only one.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from rpdask.datasets.splits import fold
from rpdask.datasets.subsets import rows_with_targets, sample_in_runs, subset
from rpdask.engine.outputs import in_memory
from rpdask.engine.partitions import Block
from rpdask.engine.reduce import Reduction
from rpdask.engine.rows import Rows
from rpdask.engine.targets import Tags, Target
from rpdask.models.head import Probabilities, class_scores
from rpdask.models.model import Fitted, Model
from rpdask.native.jit import TINY, Array
from rpdask.runtime import progress
from rpdask.solvers.calibration import FOLD_CAUTION, calibration
from rpdask.solvers.rounds import Limits
from rpdask.solvers.training import ROUGH_TOL, SVMTraining
from rpdask.stats.priority_sampling import PrioritySample, merge_priority_samples
from rpdask.validation.pooled_calibration import MANY_CLASSES, PooledCalibration
from rpdask.validation.tallies import sample_scores, sampled

_MOST_ROWS = 20_000  # a threshold that one row in a thousand passes still has twenty above it
_MOST_SCORES = 2**22  # on the driver
_N_FOLDS = 5  # as LIBSVM and scikit-learn
_WANTED_ROWS = 5000  # held out, with the next: a probability is then right to a few per cent
_WANTED_OF_A_CLASS = 200
_FAR_OUT = 0.001  # the share of scores that may lie beyond the range of the rest
_RARE = 0.1  # the quantile of the classes' sizes that counts as a rare class
_SAMPLED_ROWS = 50_000  # far more than a factor and biases need


def training_sample(train: Rows, n_scores: int) -> Rows:
    return sample_in_runs(train, min(_MOST_ROWS, _MOST_SCORES // n_scores))


def scores_of(model: Model, rows: Rows) -> Array:
    return in_memory(rows.features_only().map(*model.scoring))


def matched(values: Array, old: Array, new: Array) -> Array:
    """Map values from one sorted sample's scale to another's. Beyond the ends, the spreads' ratio holds."""
    knots, starts, sizes = np.unique(old, return_index=True, return_counts=True)
    images = np.add.reduceat(new, starts) / sizes
    slope = np.ptp(images) / np.ptp(knots) if len(knots) > 1 and np.ptp(images) else 1.0
    inside = np.clip(values, knots[0], knots[-1])
    return np.interp(inside, knots, images) + slope * (values - inside)


class ScoreMap(NamedTuple):
    """From one model's scores to another's."""

    old: Array
    new: Array
    """Sorted scores of the same rows: a line for each tag, or one for all classes."""

    @classmethod
    def between(cls, old: Array, new: Array, tagged: bool) -> "ScoreMap":
        """Make the map from both models' scores of the same rows."""
        lines = (scores.T if tagged else scores.reshape(1, -1) for scores in (old, new))
        return cls(*map(np.sort, lines))

    def __call__(self, scores: Array) -> Array:
        if len(self.old) == 1:
            return matched(scores, self.old[0], self.new[0])
        return np.stack(list(map(matched, np.moveaxis(scores, -1, 0), self.old, self.new)), axis=-1)


def sample_size(n_classes: int) -> int:
    return min(_SAMPLED_ROWS, _MOST_SCORES // n_classes)


def folds_needed(labels: Target) -> int:
    """Return how many fifths of the rows it takes to make a choice well. Of large data it is one."""
    rare = max(1, np.quantile(labels.counts, _RARE, method="lower"))
    share = max(_WANTED_ROWS / labels.codes.n_rows, _WANTED_OF_A_CLASS / rare)
    return int(np.clip(np.ceil(_N_FOLDS * share), 1, _N_FOLDS))


def _sample_tags(block: Block, n_tags: int, size: int) -> PrioritySample:
    """Sample rows with their scores, and then whether they have each tag."""
    both = np.hstack([block.X, Tags.indicators(block.y, np.arange(n_tags))])
    return sample_scores(block._replace(X=both, y=np.zeros(len(both), np.intp)), np.ones(1), size)


def _sample(scores: Rows, labels: Target, size: int) -> tuple[Array, Array, Array]:
    """Return some rows' scores, their indices among ``labels`` or their tags, and their weights."""
    n_classes = len(labels.classes)
    if isinstance(labels, Tags):
        sample = Reduction("calibrate", _sample_tags, merge_priority_samples).over(scores, n_classes, size)
        both, _, copies = sampled(sample)
        return both[:, :n_classes], both[:, n_classes:].astype(np.intp), copies
    sample = Reduction("calibrate", sample_scores, merge_priority_samples).over(scores, scores.labelled.masses, size)
    values, y, copies = sampled(sample)
    return values, np.searchsorted(labels.classes, scores.labelled.classes)[y], copies


def train_and_calibrate(
    training: SVMTraining, data: Rows, costs: Array, limits: Limits, last: Fitted | None, seed: int
) -> list[Fitted]:
    """Train an SVM for each line of ``costs``. Half of the time goes to fits without some rows, for probabilities."""
    results = training.train(data, costs, replace(limits, seconds=limits.seconds / 2), last)
    n_folds = folds_needed(data.labelled) if len(data.labelled.classes) < MANY_CLASSES else 1
    seconds = limits.seconds / 2 / n_folds / len(costs)

    def fit_fold(class_costs: Array, rows: Rows) -> Model:
        progress.note("fitting without a fifth of the rows, to calibrate on those")
        rough = Limits(max(limits.tol, ROUGH_TOL), limits.max_rounds, seconds)
        start = None  # any would have seen the held-out rows
        return training.train(rows, class_costs[None], rough, start)[0].model

    calibrated = []
    for fitted, class_costs in zip(results, costs, strict=True):
        probabilities = calibrate(data, fitted.model, partial(fit_fold, class_costs), seed)
        calibrated.append(replace(fitted, model=fitted.model.with_head(probabilities=probabilities)))
    return calibrated


def calibrate(data: Rows, final: Model, fit: Callable[[Rows], Model], seed: int) -> Probabilities:
    """Return the probabilities of the ``final`` model, from models that ``fit`` makes without some rows."""
    labels = data.labelled
    if len(labels.classes) >= MANY_CLASSES and (mask := fold(data, 0, _N_FOLDS, seed)).n_chosen:
        rest = rows_with_targets(subset(data, ~mask))
        return PooledCalibration.of(fit(rest), rest.labelled, subset(data, mask)).probabilities(labels)
    n_folds = folds_needed(labels)
    samples = []
    for number in range(n_folds):
        mask = fold(data, number, _N_FOLDS, seed)
        if not mask.n_chosen:
            continue
        held = rows_with_targets(subset(data, mask))
        rest = rows_with_targets(subset(data, ~mask))
        model = fit(rest)
        scores, y, copies = _sample(held.map(*model.scoring), labels, sample_size(len(labels.counts)) // n_folds)
        seen = training_sample(rest, len(labels.classes))
        to_final = ScoreMap.between(scores_of(model, seen), scores_of(final, seen), data.tagged)
        samples.append((to_final(scores), y, copies))
    if not samples:
        return Probabilities(1.0, np.zeros(len(labels.counts)))
    scores, y, copies = map(np.concatenate, zip(*samples, strict=True))
    if isinstance(labels, Tags):
        return _of_each_tag(scores, y, copies, labels)
    return _calibrated(scores, y, copies, labels.counts, labels.masses)


def _calibrated(scores: Array, y: Array, copies: Array, counts: Array, masses: Array) -> Probabilities:
    """The biases' prior is about a score of zero. If two classes' scores never reach that, their nearest serves."""
    origin = np.zeros((1, scores.shape[1]))
    if scores.shape[1] == 1:
        origin += np.clip(0, *np.quantile(scores, [_FAR_OUT, 1 - _FAR_OUT]))
    factor, biases = calibration(class_scores(scores - origin), y, copies, counts, masses, FOLD_CAUTION)
    return Probabilities(factor, biases + np.log(masses) - factor * class_scores(origin)[0])


def _of_each_tag(scores: Array, y: Array, copies: Array, tags: Tags) -> Probabilities:
    """Calibrate each as two classes. A tag that all rows have, or none, has its odds as its score already."""
    factors = np.ones(len(tags.classes))
    biases = np.zeros(len(tags.classes))
    n_rows = tags.codes.n_rows
    for tag in np.flatnonzero((tags.counts > 0) & (tags.counts < n_rows)):
        counts = np.array([n_rows - tags.counts[tag], tags.counts[tag]])
        of_two = _calibrated(scores[:, [tag]], y[:, tag], copies, counts, tags.cost_masses[:, tag] + TINY)
        factors[tag] = 2 * of_two.factor
        biases[tag] = of_two.biases[1] - of_two.biases[0]
    return Probabilities(factors, biases)
