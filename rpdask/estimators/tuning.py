"""Trying many models on held-out rows, with as much of the work shared as can be."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from sklearn.base import clone

from rpdask.datasets.dataset import Dataset
from rpdask.engine.checkpoints import remembered
from rpdask.errors import InputError, check_choice
from rpdask.estimators.base import fitted_of, rows_for
from rpdask.estimators.chains import classifier_of, estimators_of, settings_changed
from rpdask.estimators.classifier import cheap_setting, fit_together
from rpdask.estimators.evaluation import METRICS, Evaluation, evaluate_together
from rpdask.runtime import progress

_DEFAULT_HOLDOUT = 0.2  # one fold of five
Chains = dict[int, list[Any]]


class Tuned(NamedTuple):
    best: int
    """Its place among the models. It is now fitted to all rows."""
    evaluations: list[Evaluation]


def check_metric(metric: str, models: Sequence[Any]) -> None:
    check_choice("--metric", metric, METRICS)
    if len(models) < 2:
        raise InputError("--metric chooses among listed settings, such as --C 0.1,1,10. Give a list too.")
    if metric == "log_loss" and not hasattr(classifier_of(models[0]), "predict_proba"):
        raise InputError("--metric log_loss needs probabilities. Add --probability.")


def tune(
    models: Sequence[Any], data: Dataset, *, holdout: float | None, by: str | None, metric: str | None, seed: int
) -> Tuned:
    """Try each model or Pipeline without the held-out rows, and fit the best to all of ``data``.

    The trials together, and the last fit, each get half of an SVM's ``max_time``.
    """
    train, test = data.split(holdout or _DEFAULT_HOLDOUT, by=by, random_state=seed)
    metric = metric or "accuracy"
    chains = {number: _for_trial(model, len(models), metric) for number, model in enumerate(models)}
    found = _try(chains, train, test)
    values = [getattr(found[number], metric) for number in chains]
    if None in values:
        raise InputError(f"The held-out rows lack a class, so {metric} is undefined. Hold out more, or other groups.")
    # Trials that resume may end differently, but the last fit's checkpoints are those of the first choice.
    best = remembered(lambda: values.index(min(values) if metric == "log_loss" else max(values)))
    progress.note(f"held-out {metric} {values[best]:.4f}; fitting to all rows")
    classifier = classifier_of(models[best])
    seconds = getattr(classifier, "max_time", None)
    with settings_changed(classifier, {"max_time": seconds / 2} if seconds else {}):
        models[best].fit(data)
    return Tuned(best, [found[number] for number in chains])


def _for_trial(model: Any, n_models: int, metric: str) -> list[Any]:
    *_, classifier = chain = estimators_of(clone(model))
    if getattr(classifier, "max_time", None):
        classifier.set_params(max_time=classifier.max_time / 2 / n_models)
    if n_models > 1 and metric != "log_loss" and getattr(classifier, "probability", False):
        classifier.set_params(probability=False)  # calibrating costs several fits, and changes no prediction
    return chain


def _groups(chains: Chains) -> list[Chains]:
    """Chains whose first steps have the same settings, but for one that is cheap to vary."""
    groups: dict[str, Chains] = {}
    for number, (first, *rest) in chains.items():
        settings = {name: value for name, value in first.get_params().items() if name != cheap_setting(first)}
        groups.setdefault(repr((type(first), settings)), {})[number] = [first, *rest]
    return list(groups.values())


def _try(chains: Chains, train: Dataset, test: Dataset) -> dict[int, Evaluation]:
    found: dict[int, Evaluation] = {}
    for group in _groups(chains):
        first, *rest = next(iter(group.values()))
        if rest:
            tails = {number: chain[1:] for number, chain in group.items()}
            found |= _try(tails, first.fit_transform(train), first.transform(test))
            continue
        classifiers = [chain[0] for chain in group.values()]
        progress.note(f"trying {', '.join(' '.join(repr(own).split()) for own in classifiers)}")
        fit_together(classifiers, train)
        models = [fitted_of(own).model for own in classifiers]
        found |= zip(group, evaluate_together(models, rows_for(first, test)), strict=True)
    return found
