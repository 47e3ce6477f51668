"""Making choices on held-out rows, and judging them on the same rows without favour.

The held-out rows are cut into parts. Each part is judged under the setting, the threshold and the rejection that the
other parts would choose, so no row judges a choice that it has helped to make. The model that is kept gets the choices
of all parts. That takes no further fit.

With folds there is a catch: the models of the other folds have learnt from this fold's rows, and that favours the
settings which happen to suit them. So a fold's setting is chosen by its own other parts or, where those are too few,
by nested models that have not seen it.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import NamedTuple

from rpdask.datasets.splits import N_PARTS
from rpdask.errors import InputError
from rpdask.native.jit import Array
from rpdask.stats.priority_sampling import merge_priority_samples
from rpdask.stats.ranking import rescaled
from rpdask.validation.metrics import Evaluator, Fold, HeadChanges, Outcome, metric_of, total, without_each
from rpdask.validation.rejection import HeldScores, Rejecting, cross_fitted, held_scores
from rpdask.validation.thresholds import Rule, check_thresholds, found_for, is_met

ByPart = dict[int, Outcome]
"""Of one fold, by the part's number."""
_LOWER_IS_BETTER = ("log_loss",)


class Candidates(NamedTuple):
    """A model for each setting, all fitted to the same rows, with the rows that judge them."""

    batches: list[tuple[tuple[int, ...], Fold]]
    """The numbers of the settings that share a pass, and their models."""

    def alone(self, setting: int) -> Fold:
        numbers, fold = next(batch for batch in self.batches if setting in batch[0])
        return fold._replace(models=[fold.models[numbers.index(setting)]])

    def outcomes(self, evaluator: Evaluator, changes: Mapping[int, Sequence[HeadChanges]]) -> dict[int, ByPart]:
        """Return the outcomes of the settings that ``changes`` has. Those tell how each decides in each part."""
        found: dict[int, ByPart] = {}
        for numbers, fold in self.batches:
            models = {number: model for number, model in zip(numbers, fold.models, strict=True) if number in changes}
            if models:
                outcomes = evaluator.outcomes(fold._replace(models=list(models.values())), [changes[n] for n in models])
                found.update(zip(models, outcomes, strict=True))
        return found


def by_part(folds: Iterable[ByPart]) -> ByPart:
    """Return each part's outcome over all folds."""
    parts: ByPart = {}
    for fold in folds:
        parts |= {part: parts[part] + outcome if part in parts else outcome for part, outcome in fold.items()}
    return parts


def pooled_outcome(folds: Sequence[ByPart]) -> Outcome:
    """Return the outcome of all rows, with the sample of all parts of the first fold."""
    whole = total(outcome for parts in folds for outcome in parts.values())
    samples = [outcome.tally.sample for outcome in folds[0].values() if outcome.tally.sample]
    if not samples:
        return whole
    size = sum(sample.size for sample in samples)
    sample = reduce(merge_priority_samples, (sample._replace(size=size) for sample in samples))
    return whole._replace(tally=whole.tally._replace(sample=sample))


@dataclass
class CrossFitting:
    """The choices, to be made in the order of the methods."""

    evaluator: Evaluator
    folds: list[Candidates]
    n_settings: int
    parts_are_groups: bool
    outcomes: dict[int, list[ByPart]] = field(init=False)
    """Of each setting on each fold."""
    thresholds: dict[int, Array] = field(default_factory=dict)
    """Of each setting, from all parts."""
    best: int = 0

    def __post_init__(self) -> None:
        self.changes: dict[int, list[HeadChanges]] = {
            setting: [{} for _ in range(N_PARTS)] for setting in range(self.n_settings)
        }
        self.eligible = list(range(self.n_settings))
        self.outcomes = {}
        self._tally(self.changes)
        self.chosen = [dict.fromkeys(parts, 0) for parts in self.outcomes[0]]
        """For each fold and part, the setting that is judged there."""

    def _tally(self, settings: Iterable[int]) -> None:
        changes = {setting: self.changes[setting] for setting in settings}
        found = [candidates.outcomes(self.evaluator, changes) for candidates in self.folds]
        self.outcomes |= {setting: [of_fold[setting] for of_fold in found] for setting in changes}

    def set_thresholds(self, rule: Rule) -> None:
        """Find each setting's thresholds. A setting that cannot meet a condition is out of the running."""
        for setting, folds in self.outcomes.items():
            parts = by_part(folds)
            groups = parts if self.parts_are_groups else {}
            self.thresholds[setting] = found_for(rule, total(parts.values()), list(groups.values()))
            for part, rest in zip(parts, without_each(list(parts.values())) if len(parts) > 1 else (), strict=False):
                other_groups = [outcome for other, outcome in groups.items() if other != part]
                self.changes[setting][part]["thresholds"] = found_for(rule, rest, other_groups)
        self.eligible = [setting for setting, found in self.thresholds.items() if is_met(rule, found)] or [0]
        self._tally(self.changes)

    def check_thresholds(self, rule: Rule) -> None:
        check_thresholds(rule, self.thresholds[self.best], pooled_outcome(self.outcomes[self.best]))

    def best_of_all(self, metric: str) -> int:
        """Return the setting that all held-out rows choose."""
        outcomes = {setting: pooled_outcome(self.outcomes[setting]) for setting in self.eligible}
        if metric_of(outcomes[self.eligible[0]], metric, self.evaluator.top) is None:
            raise InputError(
                f"The held-out rows lack a class, so {metric} is undefined. Hold out more, or other groups."
            )
        return self._best_of(outcomes, metric)

    def _best_of(self, outcomes: Mapping[int, Outcome], metric: str) -> int:
        """A tie goes to the first, as when the metric is undefined."""
        sign = 1 if metric in _LOWER_IS_BETTER else -1
        return min(outcomes, key=lambda setting: sign * (metric_of(outcomes[setting], metric, self.evaluator.top) or 0))

    def choose_settings(self, metric: str, nested: Iterable[tuple[Sequence[int], Candidates]]) -> None:
        """Choose the setting of each part. ``nested`` has models that have not seen the folds of the given numbers."""
        changes = {
            setting: [{"thresholds": self.thresholds[setting]} if self.thresholds else {}] for setting in self.eligible
        }
        unseen: dict[int, list[dict[int, ByPart]]] = {}
        for numbers, candidates in nested:
            found = candidates.outcomes(self.evaluator, changes)
            for number in numbers:
                unseen.setdefault(number, []).append(found)
        for number, chosen in enumerate(self.chosen):
            if number in unseen:
                inner = {setting: total(found[setting][0] for found in unseen[number]) for setting in self.eligible}
                chosen.update(dict.fromkeys(chosen, self._best_of(inner, metric)))
            elif len(chosen) > 1:
                rests = [without_each(list(self.outcomes[setting][number].values())) for setting in self.eligible]
                for part, others in zip(chosen, zip(*rests, strict=True), strict=True):
                    chosen[part] = self._best_of(dict(zip(self.eligible, others, strict=True)), metric)
            else:  # a single group, and nothing else that is sure not to have seen it
                chosen.update(dict.fromkeys(chosen, self._best_without(number, metric)))

    def _best_without(self, number: int, metric: str) -> int:
        if len(self.folds) == 1:
            return self.best
        others = {
            setting: pooled_outcome([*self.outcomes[setting][:number], *self.outcomes[setting][number + 1 :]])
            for setting in self.eligible
        }
        return self._best_of(others, metric)

    def set_rejection(self, rejecting: Rejecting) -> list[HeldScores]:
        """Let the chosen settings reject rows. Return the best one's held-out scores, for each fold."""
        n_classes = len(rejecting.class_sizes)
        settings = {self.best, *(setting for chosen in self.chosen for setting in chosen.values())}
        scores = {
            setting: [held_scores(candidates.alone(setting), len(self.folds), n_classes) for candidates in self.folds]
            for setting in settings
        }
        for setting in settings:
            for changes, rejection in zip(self.changes[setting], cross_fitted(rejecting, scores[setting]), strict=True):
                changes["rejection"] = rejection
        self._tally(settings)
        return scores[self.best]

    def judged(self) -> list[ByPart]:
        """Return each part's outcome under its own choices."""
        return [
            {part: self._beside_the_best(setting, number, part) for part, setting in chosen.items()}
            for number, chosen in enumerate(self.chosen)
        ]

    def at_final_thresholds(self) -> list[ByPart]:
        """Return the best setting's outcomes under the thresholds that all parts set, which flatter it."""
        changes = [of_part | {"thresholds": self.thresholds[self.best]} for of_part in self.changes[self.best]]
        return [candidates.outcomes(self.evaluator, {self.best: changes})[self.best] for candidates in self.folds]

    def _beside_the_best(self, setting: int, number: int, part: int) -> Outcome:
        """Another setting's scores have another scale, so they are put on that of the best before rows are ranked."""
        setting_parts = self.outcomes[setting][number]
        best_parts = self.outcomes[self.best][number]
        if setting == self.best:
            return setting_parts[part]
        tally = setting_parts[part].tally
        scales = (total(parts.values()).tally.rankings for parts in (setting_parts, best_parts))
        sample = best_parts[part].tally.sample
        return best_parts[part]._replace(
            tally=tally._replace(rankings=rescaled(tally.rankings, *scales), sample=sample)
        )
