"""Trying many models on held-out rows, with as much of the work shared as can be."""

from collections.abc import Callable, Sequence
from typing import Any

from sklearn.base import clone

from rpdask.datasets.dataset import Dataset, estimators_of
from rpdask.engine.checkpoints import remembered
from rpdask.errors import InputError
from rpdask.estimators.evaluation import Evaluation, evaluate_together
from rpdask.runtime import progress


def tune(
    models: Sequence[Any], data: Dataset, train: Dataset, test: Dataset, metric: str
) -> tuple[int, list[Evaluation]]:
    """Try each model or Pipeline, and fit the best to all of ``data``. Gives its place, and the evaluations.

    The trials together, and the last fit, each get half of an SVM's ``max_time``.
    """
    chains = {number: estimators_of(clone(model)) for number, model in enumerate(models)}
    seconds = getattr(chains[0][-1], "max_time", None)
    for *_, classifier in chains.values():
        if seconds:
            classifier.max_time = seconds / 2 / len(models)
        if len(models) > 1 and metric != "log_loss" and getattr(classifier, "probability", False):
            classifier.probability = False  # calibrating costs several fits, and changes no prediction
    found = _try(chains, train, test)
    values = [getattr(found[number], metric) for number in chains]
    if None in values:
        raise InputError(f"The held-out rows lack a class, so {metric} is undefined. Hold out more, or other groups.")
    # Trials that resume may end differently, but the last fit's checkpoints are those of the first choice.
    best = remembered(lambda: values.index(min(values) if metric == "log_loss" else max(values)))
    progress.note(f"held-out {metric} {values[best]:.4f}; fitting to all rows")
    classifier, limit = estimators_of(models[best])[-1], lambda value: {"max_time": value} if seconds else {}
    classifier.set_params(**limit(seconds and seconds / 2))
    models[best].fit(data)
    classifier.set_params(**limit(seconds))
    return best, [found[number] for number in chains]


def _groups(chains: dict[int, list[Any]], ignored: Callable[[Any], str | None]) -> list[dict[int, list[Any]]]:
    """Chains whose first steps have the same settings, but for one."""
    groups: dict[str, dict[int, list[Any]]] = {}
    for number, chain in chains.items():
        settings = {name: value for name, value in chain[0].get_params().items() if name != ignored(chain[0])}
        groups.setdefault(repr((type(chain[0]), settings)), {})[number] = chain
    return list(groups.values())


def _try(chains: dict[int, list[Any]], train: Dataset, test: Dataset) -> dict[int, Evaluation]:
    found: dict[int, Evaluation] = {}
    for group in _groups(chains, lambda step: getattr(step, "_cheap_to_vary", None)):
        first, *rest = next(iter(group.values()))
        if rest:
            tails = {number: chain[1:] for number, chain in group.items()}
            found |= _try(tails, first.fit_transform(train), first.transform(test))
            continue
        classifiers = [chain[0] for chain in group.values()]
        progress.note(f"trying {', '.join(' '.join(repr(own).split()) for own in classifiers)}")
        first._fit_together(classifiers, train)
        found |= zip(group, evaluate_together(classifiers, first._rows(test)), strict=True)
    return found
