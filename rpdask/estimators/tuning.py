"""Trying many models on held-out rows, with as much of the work shared as can be."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from sklearn.base import clone

from rpdask.algorithms.scoring.trials import Fold
from rpdask.datasets.dataset import Dataset, labels_of
from rpdask.datasets.holdouts import Holdout
from rpdask.engine.checkpoints import remembered
from rpdask.engine.rows import Rows
from rpdask.errors import InputError, check_choice, check_count
from rpdask.estimators.base import fitted_of, rows_for, training_rows
from rpdask.estimators.chains import classifier_of, estimators_of, settings_changed
from rpdask.estimators.classifier import cheap_setting, fit_together
from rpdask.estimators.decisions import Changes, Decisions
from rpdask.estimators.evaluation import METRICS, OF_THE_TOP, Evaluation, evaluate_together
from rpdask.native.random import seed_from
from rpdask.runtime import progress

Chains = dict[int, list[Any]]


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

    Parameters
    ----------
    holdout : float, optional
        The share of the rows to hold out; by default a fifth.
    by : kept column or vector, optional
        Hold out whole groups, such as donors.
    last : kept column or vector, optional
        Hold out the rows with its greatest value, such as the newest day.
    folds : int, optional
        Hold out each of so many parts in turn, and pool their rows. With ``last``, each of so many values.
    threshold : float or str, optional
        For two classes or for tags: a probability, a metric to maximise such as "f1", or a condition such as
        "precision>=0.9". "f1[fraud]" names the class, which is otherwise 1, True or the rarer one.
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
    validation.check([model])
    data = training_rows(estimators_of(model)[0], X, y, sample_weight)
    tried = validation.tried([model], data, seed_from(random_state))
    tried.refit(model, data)
    return tried.held_out


class Tried(NamedTuple):
    best: int
    """Its place among the models."""
    evaluations: list[Evaluation]
    """Of all, before any row is rejected."""
    held_out: Evaluation
    """Of the best, as it will decide."""
    decisions: Decisions
    changes: Changes

    def refit(self, model: Any, data: Rows) -> None:
        """The best model, to all rows. It gets half of its ``max_time``, as the trials together did."""
        progress.note("fitting to all rows")
        seconds = getattr(classifier := classifier_of(model), "max_time", None)
        with settings_changed(classifier, {"max_time": seconds / 2} if seconds else {}):
            model.fit(Dataset(data))
        self.decisions.give_to(model, self.changes)


@dataclass(frozen=True)
class Validation:
    holdout: Holdout
    decisions: Decisions
    metric: str | None = None
    top: int | None = None

    def check(self, models: Sequence[Any]) -> None:
        """Before any data is read."""
        self.decisions.check(models[0])
        if self.top is not None:
            check_count("--top", self.top)
        if self.metric is None:
            return
        check_choice("--metric", self.metric, METRICS)
        if len(models) < 2:
            raise InputError("--metric chooses among listed settings, such as --C 0.1,1,10. Give a list too.")
        if self.metric == "log_loss" and not hasattr(classifier_of(models[0]), "predict_proba"):
            raise InputError("--metric log_loss needs probabilities. Add --probability.")
        if self.metric in OF_THE_TOP and not self.top:
            raise InputError(f"--metric {self.metric} needs --top.")

    def tried(self, models: Sequence[Any], data: Rows, seed: int, calibrating: bool = False) -> Tried:
        """Each model or Pipeline without the held-out rows. Of several, SVMs are calibrated only where that counts."""
        labels = labels_of(Dataset(data))
        data, decisions = (
            replace(data, known_tags=labels.classes if data.tagged else None),
            self.decisions.about(labels),
        )
        metric = self.metric or ("f1_micro" if data.tagged else "accuracy")
        calibrating |= len(models) == 1 or metric == "log_loss" or decisions.needs_probabilities
        found: dict[int, tuple[list[Fold], Changes, Evaluation]] = {}
        for numbers, folds in self._fitted(models, data, seed, calibrating):
            changes = decisions.thresholds_on(folds)
            folds = [Fold(list(map(decisions.applied, own, changes)), rows) for own, rows in folds]
            for place, (number, evaluation) in enumerate(zip(numbers, evaluate_together(folds, self.top), strict=True)):
                found[number] = [Fold([own[place]], rows) for own, rows in folds], changes[place], evaluation
        evaluations = [found[number][2] for number in range(len(models))]
        best = _best(evaluations, metric)
        folds, rejection = decisions.rejecting_on(found[best][0], labels.classes)
        held_out = evaluate_together(folds, self.top)[0] if rejection else evaluations[best]
        if self.holdout.last is not None and any(own.roc_auc is None for own in held_out.folds):
            warnings.warn("A fold has rows of only one class. The pooled figures hide that.", stacklevel=2)
        return Tried(best, evaluations, held_out, decisions, found[best][1] | rejection)

    def _fitted(
        self, models: Sequence[Any], data: Rows, seed: int, calibrating: bool
    ) -> list[tuple[list[int], list[Fold]]]:
        """For each group of models that share their passes: their numbers, and their folds."""
        groups: dict[tuple[int, ...], list[Fold]] = {}
        n_fits = len(models) * (self.holdout.n_folds or 1)
        for train, test in self.holdout.splits(data, seed, every_class=bool(self.decisions.reject)):
            chains = {number: _for_trial(model, n_fits, calibrating) for number, model in enumerate(models)}
            for numbers, fold in _try(chains, Dataset(train), Dataset(test)):
                groups.setdefault(numbers, []).append(fold)
        return [(list(numbers), folds) for numbers, folds in groups.items()]


def _best(evaluations: list[Evaluation], metric: str) -> int:
    values = [getattr(own, metric) for own in evaluations]
    if None in values:
        raise InputError(f"The held-out rows lack a class, so {metric} is undefined. Hold out more, or other groups.")
    # Trials that resume may end differently, but the last fit's checkpoints are those of the first choice.
    best = remembered(lambda: values.index(min(values) if metric == "log_loss" else max(values)))
    progress.note(f"held-out {metric} {values[best]:.4f}")
    return best


def _for_trial(model: Any, n_fits: int, calibrating: bool) -> list[Any]:
    *_, classifier = chain = estimators_of(clone(model))
    if getattr(classifier, "max_time", None):
        classifier.set_params(max_time=classifier.max_time / 2 / n_fits)
    if not calibrating and getattr(classifier, "probability", False):
        classifier.set_params(probability=False)  # calibrating costs several fits, and changes no prediction
    return chain


def _groups(chains: Chains) -> list[Chains]:
    """Chains whose first steps have the same settings, but for one that is cheap to vary."""
    groups: dict[str, Chains] = {}
    for number, (first, *rest) in chains.items():
        settings = {name: value for name, value in first.get_params().items() if name != cheap_setting(first)}
        groups.setdefault(repr((type(first), settings)), {})[number] = [first, *rest]
    return list(groups.values())


def _try(chains: Chains, train: Dataset, test: Dataset) -> Iterator[tuple[tuple[int, ...], Fold]]:
    for group in _groups(chains):
        first, *rest = next(iter(group.values()))
        if rest:
            tails = {number: chain[1:] for number, chain in group.items()}
            yield from _try(tails, first.fit_transform(train), first.transform(test))
            continue
        classifiers = [chain[0] for chain in group.values()]
        progress.note(f"trying {', '.join(' '.join(repr(own).split()) for own in classifiers)}")
        fit_together(classifiers, train)
        yield tuple(group), Fold.of([fitted_of(own).model for own in classifiers], rows_for(first, test))
