"""Fitting many settings to the same rows, with as much of the work shared as can be."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from sklearn.base import clone
from sklearn.pipeline import Pipeline, make_pipeline

from rpdask.algorithms.scoring.cross_fitting import Candidates
from rpdask.algorithms.scoring.trials import Fold
from rpdask.datasets.dataset import Dataset
from rpdask.engine.columns import Column
from rpdask.engine.rows import Rows
from rpdask.estimators.base import fitted_of
from rpdask.estimators.chains import estimators_of, scoring_chain
from rpdask.estimators.classifier import cheap_setting, fit_together
from rpdask.models.model import Model
from rpdask.runtime import progress

Chains = dict[int, list[Any]]
"""By the setting's number."""


class Trial(NamedTuple):
    train: Rows
    pipelines: dict[int, Pipeline]
    batches: list[tuple[int, ...]]
    """The numbers of the settings that share all steps but the classifier."""

    @classmethod
    def fit(cls, models: Sequence[Any], train: Rows, share_of_time: float) -> "Trial":
        """Fit a copy of each model, within that share of its ``max_time``."""
        chains = {number: _copied(model, share_of_time) for number, model in enumerate(models)}
        batches = list(_fitted_batches(chains, Dataset(train)))
        pipelines = {number: make_pipeline(*chain) for batch in batches for number, chain in batch.items()}
        return cls(train, pipelines, list(map(tuple, batches)))

    def on(self, rows: Rows, parts: Column | None, finish: Callable[[Model], Model]) -> Candidates:
        """Return the models, each passed through ``finish``, with these rows to judge them."""
        batches = []
        for numbers in self.batches:
            _, mapped = scoring_chain(self.pipelines[numbers[0]], Dataset(rows))
            models = [finish(fitted_of(self.pipelines[number][-1]).model) for number in numbers]
            batches.append((numbers, Fold.of(models, mapped, parts)))
        return Candidates(batches)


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


def _fitted_batches(chains: Chains, train: Dataset) -> Iterator[Chains]:
    for group in _with_same_first_step(chains):
        first, *rest = next(iter(group.values()))
        if rest:
            tails = {number: chain[1:] for number, chain in group.items()}
            for batch in _fitted_batches(tails, first.fit_transform(train)):
                yield {number: [first, *tail] for number, tail in batch.items()}
        else:
            classifiers = [chain[0] for chain in group.values()]
            progress.note(f"trying {', '.join(' '.join(repr(classifier).split()) for classifier in classifiers)}")
            fit_together(classifiers, train)
            yield group
