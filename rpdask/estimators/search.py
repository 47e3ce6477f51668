"""Validating: choose among settings and set decisions on held-out rows, judge the result, and refit to all rows."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from rpdask.datasets.dataset import Dataset, labels_of, rows_of
from rpdask.datasets.subsets import Mask, counted_rows, subset, warn_of_missing_labels
from rpdask.engine.checkpoint import remembered
from rpdask.engine.rows import Rows
from rpdask.engine.targets import Target
from rpdask.errors import InputError, check_choice, check_count, check_positive
from rpdask.estimators.base import adopt, fitted_of, training_rows
from rpdask.estimators.classifier import RULES
from rpdask.estimators.evaluation import (
    METRICS,
    OF_THE_TOP,
    OF_TWO_CLASSES,
    Evaluation,
    covering,
    evaluation_of,
    with_sample,
)
from rpdask.estimators.pipelines import (
    classifier_of,
    estimators_of,
    fit_chain,
    n_foreign,
    on_row_numbers,
    scoring_chain,
    settings_changed,
)
from rpdask.estimators.trials import REFITS_SHARE_OF_TIME, FoldModels, Trials, give_probabilities
from rpdask.models.head import UNASSIGNED
from rpdask.models.model import Model
from rpdask.native.jit import Array
from rpdask.native.random import seed_from
from rpdask.runtime import progress
from rpdask.validation import rejection
from rpdask.validation.calibration import ScoreMap, folds_needed, scores_of, training_sample
from rpdask.validation.cross_fitting import ByPart, Candidates, CrossFitting, by_part, pooled_outcome
from rpdask.validation.intervals import CROSS_VALIDATION_EFFECT, Sampling
from rpdask.validation.metrics import Evaluator, HeadChanges, positive_index, warn_if_no_better
from rpdask.validation.pooled_calibration import PooledCalibration
from rpdask.validation.rejection import HeldScores, Rejecting, rejection_for
from rpdask.validation.splits import Holdout, Splits
from rpdask.validation.thresholds import PROBABILITY, Rule, at_probability

_MOST_CARRIED_FOLDS = 5  # whose scales are compared with the refit's. More would hardly steady the threshold.


@dataclass(frozen=True)
class Decisions:
    threshold: Rule | None = None
    reject: float | None = None

    @classmethod
    def parse(cls, threshold: Any, reject: float | None) -> "Decisions":
        share = None if reject is None else check_positive("`reject`", reject, below=1)
        return cls(None if threshold is None else Rule.parse(threshold), share)

    @property
    def needs_probabilities(self) -> bool:
        return bool(self.threshold and self.threshold.metric == PROBABILITY)

    @property
    def needs_held_out_rows(self) -> bool:
        return bool(self.reject or (self.threshold and not self.needs_probabilities))

    def where_none_is_held_out(self) -> "Decisions":
        return Decisions() if self.needs_held_out_rows else self

    def check(self, model: Any) -> None:
        if self.needs_probabilities and not hasattr(classifier_of(model), "predict_proba"):
            raise InputError(
                "A probability as `threshold` needs probabilities. Add `probability=True`, or use `LogisticRegression`."
            )

    def about(self, labels: Target) -> "Decisions":
        """Checked against the training rows, before anything is fitted."""
        if self.reject and labels.is_multilabel:
            raise InputError("A row may have no tags anyway, so `reject` has no use. Use `threshold`.")
        if self.reject and len(labels.classes) > rejection.MAX_CLASSES:
            raise InputError(f"`reject` takes at most {rejection.MAX_CLASSES:,} classes.")
        if self.reject and UNASSIGNED in labels.classes.tolist():
            raise InputError(
                f"`reject` calls rows {UNASSIGNED!r}, and so is a class. Rename it, or leave its rows out."
            )
        rule = self.threshold and self.threshold.about(labels.classes, labels.masses, labels.is_multilabel)
        return replace(self, threshold=rule)

    def at_probability(self, model: Model) -> Model:
        """Return the model with its threshold, if that is given as a probability."""
        if not (self.threshold and self.needs_probabilities):
            return model
        return model.with_head(thresholds=at_probability(self.threshold, model.required_head))

    def fit(self, model: Any, data: Dataset) -> None:
        """Fit with no rows held out."""
        decisions = self.about(labels_of(Dataset(counted_rows(rows_of(data))))) if self.threshold else self
        train = fit_chain(model, data)
        decisions.give_to(model, {})
        warn_if_no_better(fitted_of(classifier_of(model)).model, train)

    def give_to(self, model: Any, changes: HeadChanges) -> None:
        """Set the decisions of a fitted classifier, or of a Pipeline that ends in one."""
        classifier = classifier_of(model)
        rules = zip(RULES, (self.threshold and str(self.threshold), self.reject), strict=True)
        fitted = fitted_of(classifier).with_facts(**{name: rule for name, rule in rules if rule})
        adopt(classifier, replace(fitted, model=self.at_probability(fitted.model.with_head(**changes))))


def reweights_classes(classifier: Any) -> bool:
    return any(getattr(classifier, name, None) is not None for name in ("class_weight", "priors"))


class SelfValidating:
    """A classifier that makes its own choices on held-out rows, and so must know how those are held out."""

    def _validate(self, data: Rows, validation: "Validation", validates_all_rows: bool) -> Evaluation | None:
        raise NotImplementedError

    def _fit_and_validate(self, data: Rows, validation: "Validation") -> Evaluation:
        held_out = self._validate(data, validation, validates_all_rows=True)
        assert held_out
        return held_out


def fit_and_validate(
    model: Any,
    X: Any,
    y: Any = None,
    *,
    sample_weight: Any = None,
    holdout: float | None = None,
    by: Any = None,
    last: Any = None,
    folds: int | None = None,
    threshold: float | str | None = None,
    reject: float | None = None,
    top: int | None = None,
    random_state: Any = 0,
) -> Evaluation:
    """Score a classifier or a Pipeline on held-out rows, and then fit it to all rows, as the command ``fit`` does.

    The figures are those to expect on new rows: no row judges a threshold or a rejection that it has helped to set.

    Parameters
    ----------
    holdout : float, optional
        The share of the rows to hold out; by default a fifth.
    by : kept column or vector, optional
        Hold out whole groups, such as donors.
    last : kept column or vector, optional
        Hold out the newest rows, up to the share ``holdout``. Without one, the newest value if it has enough rows.
    folds : int, optional
        Hold out each of so many parts in turn, and pool their rows. With ``last``, each of so many periods.
    threshold : float or str, optional
        For two classes or for tags: a probability, a metric to maximise such as "f1", or a condition such as
        "precision>=0.9", which must hold beyond doubt. "f1[fraud]" names the class, which is otherwise 1, True or the
        rarer one.
    reject : float, optional
        Predict "unassigned" for rows that look less like their class than all but this share of held-out rows.
    top : int, optional
        As in `evaluate`.

    Examples
    --------
    >>> from rpdask import CompressiveFLD
    >>> from sklearn.datasets import load_digits
    >>> held_out = fit_and_validate(model := CompressiveFLD(), *load_digits(return_X_y=True), folds=5, reject=0.05)
    >>> round(held_out.unassigned, 2), model.predict([[16] * 64]).tolist()
    (0.05, ['unassigned'])
    """
    validation = Validation(Holdout(holdout, by, last, folds), Decisions.parse(threshold, reject), None, top)
    steps = estimators_of(model)
    if n_foreign(steps) == len(steps) and (threshold is not None or reject):
        raise InputError(f"`threshold` and `reject` cannot be set on a {type(steps[-1]).__name__}. Leave them out.")
    data = None
    if n_foreign(steps):
        model, data = on_row_numbers(steps, X, y, sample_weight)
    validation.check([model])
    data = data or training_rows(steps[0], X, y, sample_weight)
    if isinstance(model, SelfValidating):
        return model._fit_and_validate(data, validation)  # noqa: SLF001
    result = validation.search([model], data, seed_from(random_state))
    result.refit(model, data)
    return result.held_out


class SearchResult(NamedTuple):
    best: int
    """Its index among the models."""
    evaluations: list[Evaluation]
    """Of all, before any row is rejected. There are none if there is only one model."""
    held_out: Evaluation
    """What to expect of the best, as it will decide."""
    decisions: Decisions
    trials: Trials
    thresholds: Array | None
    rejecting: Rejecting | None
    held_scores: list[HeldScores]
    """Of the best, if it is to reject rows."""
    calibration: PooledCalibration | None

    def refit(self, model: Any, data: Rows, seconds: float | None = None) -> None:
        """Fit the best model to all rows, by default in its share of its ``max_time``."""
        if self.trials.refit:
            warn_of_missing_labels(data)
            for step, copy in zip(estimators_of(model), estimators_of(self.trials.refit), strict=True):
                adopt(step, fitted_of(copy))
        else:
            progress.note("fitting to all rows")
            classifier = classifier_of(model)
            seconds = seconds or REFITS_SHARE_OF_TIME * (getattr(classifier, "max_time", None) or 0)
            with settings_changed(classifier, {"max_time": seconds} if seconds else {}):
                fit_chain(model, Dataset(data))
        if self.calibration:
            give_probabilities(model, self.calibration.probabilities(labels_of(Dataset(counted_rows(data)))))
        self.decisions.give_to(model, self._carried_to(model))

    def _carried_to(self, model: Any) -> HeadChanges:
        """Return the threshold and the rejection, on the scale of the refitted model's scores."""
        changes: HeadChanges = {}
        if self.thresholds is None and not self.rejecting:
            return changes
        maps = [self._score_map(trial, model) for trial in self.trials.folds[:_MOST_CARRIED_FOLDS]]
        if self.thresholds is not None:
            changes["thresholds"] = np.mean([to_refit(self.thresholds) for to_refit in maps], axis=0)
        if self.rejecting:
            carried = [
                held._replace(scores=maps[number % len(maps)](held.scores))
                for number, held in enumerate(self.held_scores)
            ]
            changes["rejection"] = rejection_for(self.rejecting, carried)
        return changes

    def _score_map(self, trial: FoldModels, refitted: Any) -> ScoreMap:
        rows = Dataset(training_sample(trial.train, len(classifier_of(refitted).classes_)))
        old, new = (scores_of(*scoring_chain(model, rows)) for model in (trial.pipelines[self.best], refitted))
        return ScoreMap.between(old, new, trial.train.tagged)


@dataclass(frozen=True)
class Validation:
    holdout: Holdout
    decisions: Decisions
    metric: str | None = None
    top: int | None = None
    calibrates: bool = False
    """Whether the held-out rows also give SVMs of many classes their probabilities."""

    def check(self, models: Sequence[Any], chooses: bool = False) -> None:
        """Refuse what is wrong before any data is read. If it ``chooses``, the settings are yet to be listed."""
        self.decisions.check(models[0])
        if self.top is not None:
            check_count("`top`", self.top)
        if self.metric is None:
            return
        check_choice("`metric`", self.metric, METRICS)
        if len(models) < 2 and not chooses:
            raise InputError("`metric` chooses among listed settings, such as `C=0.1,1,10`. Give a list too.")
        if self.metric == "log_loss" and not hasattr(classifier_of(models[0]), "predict_proba"):
            raise InputError("`metric='log_loss'` needs probabilities. Add `probability=True`.")
        if self.metric in OF_THE_TOP and not self.top:
            raise InputError(f"`metric={self.metric!r}` needs `top`.")

    def metric_for(self, model: Any) -> str:
        """Return what chooses among settings. Balanced classes give probabilities that are not meant for these rows."""
        classifier = classifier_of(model)
        reweighted = reweights_classes(classifier)
        calibrated = getattr(classifier, "probability", hasattr(classifier, "predict_proba") and not reweighted)
        return self.metric or ("log_loss" if calibrated else "roc_auc")

    def search(self, models: Sequence[Any], data: Rows, seed: int) -> SearchResult:
        """Fit each model or Pipeline without the held-out rows, make the choices on those, and evaluate them."""
        return Search(self, models, data, seed).judged()


class Search:
    """The trials of some models, and the best of them. Figures that are fair to that choice may take further fits."""

    def __init__(self, validation: Validation, models: Sequence[Any], data: Rows, seed: int) -> None:
        self.validation = validation
        self.models = models
        if data.tagged:
            data = replace(data, known_tags=labels_of(Dataset(data)).classes)
        self._splits = splits = validation.holdout.splits(data, seed, every_class=bool(validation.decisions.reject))
        labels = labels_of(Dataset(splits.data))
        self._decisions = decisions = validation.decisions.about(labels)
        positive = self._positive_class(labels)

        self._pairs = _nested_pairs(splits, labels) if len(models) > 1 and not validation.calibrates else []
        self._share_of_time = (1 - REFITS_SHARE_OF_TIME) / len(models) / (len(splits.splits) + len(self._pairs))
        in_parts = len(models) > 1 or decisions.needs_held_out_rows or splits.grouped
        self._trials = Trials.fit(models, splits.data, [split.train for split in splits.splits], self._share_of_time)
        self._calibrations = [
            trial.calibrate(subset(splits.data, split.held)) if validation.calibrates else {}
            for trial, split in zip(self._trials.folds, splits.splits, strict=True)
        ]
        folds = [
            trial.on(subset(splits.data, split.held), split.parts if in_parts else None, decisions.at_probability)
            for trial, split in zip(self._trials.folds, splits.splits, strict=True)
        ]
        evaluator = Evaluator.of([candidates.alone(0) for candidates in folds], validation.top, positive)
        self._choices = choices = CrossFitting(evaluator, folds, len(models), splits.parts_are_groups)

        self._rule = None if decisions.needs_probabilities else decisions.threshold
        if self._rule:
            choices.set_thresholds(self._rule)
        self.metric = validation.metric_for(models[0])
        self.evaluations = []
        if len(models) > 1:
            self.evaluations = [self._evaluation(choices.outcomes[number], splits) for number in range(len(models))]
            # Trials that resume may end differently, but the later checkpoints are those of the first choice.
            choices.best = remembered(lambda: choices.best_of_all(self.metric))
        self.best = choices.best

    def judged(self) -> SearchResult:
        choices = self._choices
        decisions = self._decisions
        data = self._splits.data
        if len(self.models) > 1:
            nested = _nested_candidates(self.models, data, self._pairs, self._share_of_time, decisions)
            choices.choose_settings(self.metric, nested)
        if self._rule:
            choices.check_thresholds(self._rule)
        rejecting = Rejecting.of(decisions.reject, data) if decisions.reject else None
        held_scores = choices.set_rejection(rejecting) if rejecting else []
        return SearchResult(
            best=self.best,
            evaluations=self.evaluations,
            held_out=with_sample(self._held_out_evaluation(choices, self._splits), data),
            decisions=decisions,
            trials=self._trials,
            thresholds=choices.thresholds.get(self.best),
            rejecting=rejecting,
            held_scores=held_scores,
            calibration=self._calibrations[0].get(self.best),
        )

    def _positive_class(self, labels: Target) -> Any:
        has_two_classes = len(labels.classes) == 2 and not labels.is_multilabel
        if self.validation.metric in OF_TWO_CLASSES and not has_two_classes:
            raise InputError(f"`metric={self.validation.metric!r}` is for two classes.")
        if self._decisions.threshold:
            return self._decisions.threshold.label
        return labels.classes[positive_index(labels.classes, labels.masses)] if has_two_classes else None

    def _held_out_evaluation(self, choices: CrossFitting, splits: Splits) -> Evaluation:
        folds = choices.judged()
        held_out = self._evaluation(folds, splits)
        if choices.thresholds:  # the parts' thresholds may lie elsewhere on the curve than the one that is saved
            held_out = covering(held_out, self._evaluation(choices.at_final_thresholds(), splits))
        if len(folds) > 1:
            each = [self._evaluation([parts], replace(splits, crossed=False)) for parts in folds]
            held_out = replace(held_out, folds=each)
        if self.validation.holdout.last is not None and any(fold.roc_auc is None for fold in held_out.folds):
            warnings.warn("A fold has rows of only one class. The pooled figures hide that.", stacklevel=2)
        return held_out

    def _evaluation(self, folds: list[ByPart], splits: Splits) -> Evaluation:
        whole = pooled_outcome(folds)
        groups = list(by_part(folds).values()) if splits.parts_are_groups else [whole] if splits.grouped else None
        sampling = Sampling(CROSS_VALIDATION_EFFECT if splits.crossed else 1.0, groups)
        return evaluation_of(whole, splits.data, self.validation.top, sampling)


FoldBlock = tuple[range, Mask]


def _nested_pairs(splits: Splits, labels: Target) -> list[tuple[FoldBlock, FoldBlock]]:
    """Return the pairs of blocks of folds to leave out together, if a fold is too small to choose its own setting."""
    if not splits.crossed or len(splits.splits) < 3 or not (splits.grouped or folds_needed(labels) > 1):
        return []
    return list(combinations(splits.blocks(), 2))


def _nested_candidates(
    models: Sequence[Any],
    data: Rows,
    pairs: list[tuple[FoldBlock, FoldBlock]],
    share_of_time: float,
    decisions: Decisions,
) -> Iterator[tuple[range, Candidates]]:
    """Yield for each block of a pair its folds' numbers, and the pair's models on the other block's rows."""
    for (first_folds, first_rows), (second_folds, second_rows) in pairs:
        mask = ~(first_rows | second_rows)
        train = subset(data, mask)
        if train.labels and len(train.labels.classes) < 2:
            continue
        (trial,) = Trials.fit(models, data, [mask], share_of_time).folds
        yield first_folds, trial.on(subset(data, second_rows), None, decisions.at_probability)
        yield second_folds, trial.on(subset(data, first_rows), None, decisions.at_probability)
