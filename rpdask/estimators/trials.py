"""Trials: a copy of each setting's model for each fold. They share the steps and the passes that they can."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from sklearn.base import clone
from sklearn.pipeline import Pipeline, make_pipeline

from rpdask.datasets.dataset import Dataset, labels_of
from rpdask.datasets.subsets import Mask, subset
from rpdask.engine.rows import Rows
from rpdask.engine.sources import RowSource
from rpdask.estimators.base import adopt, fitted_of
from rpdask.estimators.classifier import Variants, cheap_setting, joined_folds
from rpdask.estimators.pipelines import classifier_of, estimators_of, n_foreign, scoring_chain
from rpdask.models.head import Probabilities
from rpdask.models.model import Model
from rpdask.runtime import progress
from rpdask.validation.cross_fitting import Candidates
from rpdask.validation.metrics import Fold
from rpdask.validation.pooled_calibration import PooledCalibration

REFITS_SHARE_OF_TIME = 1 / 2  # of a model's ``max_time``. All trials together get the rest.

Chains = dict[int, list[Any]]
"""By the setting's number."""


class FoldModels(NamedTuple):
    train: Rows
    pipelines: dict[int, Pipeline]
    batches: list[tuple[int, ...]]
    """The numbers of the settings that share all steps but the classifier."""

    def on(self, rows: Rows, parts: RowSource | None, finish: Callable[[Model], Model]) -> Candidates:
        """Return the models, each passed through ``finish``, with these rows to judge them."""
        batches = []
        for numbers in self.batches:
            _, mapped = scoring_chain(self.pipelines[numbers[0]], Dataset(rows))
            models = [finish(fitted_of(self.pipelines[number][-1]).model) for number in numbers]
            batches.append((numbers, Fold.of(models, mapped, parts)))
        return Candidates(batches)

    def calibrate(self, held: Rows) -> dict[int, PooledCalibration]:
        """Give each model probabilities that suit these rows."""
        labels = labels_of(Dataset(self.train))
        calibrations = {}
        for number, pipeline in self.pipelines.items():
            model, mapped = scoring_chain(pipeline, Dataset(held))
            calibrations[number] = PooledCalibration.of(model, labels, mapped)
            give_probabilities(pipeline, calibrations[number].probabilities(labels))
        return calibrations


def give_probabilities(model: Any, probabilities: Probabilities) -> None:
    classifier = classifier_of(model)
    fitted = fitted_of(classifier)
    adopt(classifier, replace(fitted, model=fitted.model.with_head(probabilities=probabilities)))


class Trials(NamedTuple):
    folds: list[FoldModels]
    refit: Pipeline | None
    """A copy of the only model, if its fit to all rows has shared the folds' passes."""

    @classmethod
    def fit(cls, models: Sequence[Any], data: Rows, masks: Sequence[Mask], share_of_time: float) -> "Trials":
        """Fit each model to the rows of each mask."""
        if len(masks) > 1 and any(n_foreign(estimators_of(model)) for model in models):
            # Each fold's mapped rows are in memory until its classifiers are fitted.
            return cls([cls.fit(models, data, [mask], share_of_time).folds[0] for mask in masks], None)
        folds, batches = zip(*(_prepared(models, subset(data, mask), share_of_time) for mask in masks), strict=True)
        refit = None
        for of_folds in zip(*batches, strict=True):
            names = (" ".join(repr(classifier).split()) for classifier in of_folds[0].classifiers)
            progress.note(f"trying {', '.join(names)}")
            joint = joined_folds(data, of_folds) if len(folds) > 1 else None
            if joint and len(models) == 1:
                whole, of_whole = _prepared(models, data, REFITS_SHARE_OF_TIME)
                if with_whole := joined_folds(data, [*of_folds, *of_whole]):
                    joint = with_whole
                    refit = whole.pipelines[0]
            for variants in [joint] if joint else of_folds:
                variants.fit()
        return cls(list(folds), refit)


def _prepared(models: Sequence[Any], train: Rows, share_of_time: float) -> tuple[FoldModels, Sequence[Variants]]:
    """Copy each model, with that share of its ``max_time``. Also return each batch's classifiers, yet to be fitted."""
    chains = {number: _copied(model, share_of_time) for number, model in enumerate(models)}
    batches, variants = zip(*_with_fitted_transformers(chains, Dataset(train)), strict=True)
    pipelines = {number: make_pipeline(*chain) for batch in batches for number, chain in batch.items()}
    return FoldModels(train, pipelines, list(map(tuple, batches))), variants


def _copied(model: Any, share_of_time: float) -> list[Any]:
    chain = estimators_of(clone(model))
    if getattr(chain[-1], "max_time", None):
        chain[-1].set_params(max_time=chain[-1].max_time * share_of_time)
    return chain


def _with_same_first_step(chains: Chains) -> list[Chains]:
    """Group the chains whose first steps have the same settings, but for one that is cheap to vary."""
    groups: dict[str, Chains] = {}
    for number, chain in chains.items():
        first = chain[0]
        settings = {name: value for name, value in first.get_params().items() if name != cheap_setting(first)}
        groups.setdefault(repr((type(first), settings)), {})[number] = chain
    return list(groups.values())


def _with_fitted_transformers(chains: Chains, train: Dataset) -> Iterator[tuple[Chains, Variants]]:
    for group in _with_same_first_step(chains):
        first, *rest = next(iter(group.values()))
        if rest:
            tails = {number: chain[1:] for number, chain in group.items()}
            for batch, variants in _with_fitted_transformers(tails, first.fit_transform(train)):
                yield {number: [first, *tail] for number, tail in batch.items()}, variants
        else:
            yield group, Variants.on([chain[0] for chain in group.values()], train)
