"""Models and the rows that they are judged on. Folds are pooled, as if each row had been scored by one model."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import accumulate
from operator import add
from typing import Any, NamedTuple

import numpy as np

from rpdask.algorithms.scoring.curves import Curve
from rpdask.algorithms.scoring.tallies import Judged, Roster, Tally, light_row_of, pooled, tally
from rpdask.datasets.counting import judged_rows
from rpdask.datasets.splits import N_PARTS, Parts
from rpdask.engine.rows import Rows
from rpdask.errors import InputError, check_count
from rpdask.models.heads import Head
from rpdask.models.model import Model
from rpdask.native.jit import Array


def rows_to_judge(data: Rows, head: Head) -> Rows:
    if head.tagged and data.labels and not data.tagged:
        raise InputError("The model gives tags, but these rows have one class each. Read them with --multilabel.")
    if data.tagged and not head.tagged:
        raise InputError("These rows have tags, but the model gives one class a row.")
    return judged_rows(replace(data, known_tags=head.classes) if head.tagged else data)


class Fold(NamedTuple):
    models: Sequence[Model]
    """They have the same classes, and are judged in one pass."""
    rows: Rows
    parts: Parts | None = None
    """For each row a number below `N_PARTS`, if the rows are tallied in parts."""

    @classmethod
    def of(cls, models: Sequence[Model], data: Rows, parts: Parts | None = None) -> "Fold":
        return cls(models, rows_to_judge(data, models[0].required_head), parts)


class Outcome(NamedTuple):
    """How one model did on some rows, or several models on their own rows."""

    roster: Roster
    judged: Judged
    """The model of the first rows."""
    tally: Tally

    def curves(self) -> dict[int, Curve]:
        """Return the curves by the class's index. A class that all rows have, or none, has no curve."""
        varying = np.flatnonzero(self.tally.varying[: self.judged.n_known])
        return {index: Curve.of(self.tally.rankings, index) for index in varying.tolist()}

    def __add__(self, other: Any) -> "Outcome":
        return self._replace(tally=pooled(self.tally, other.tally))


def total(outcomes: Iterable[Outcome]) -> Outcome:
    return reduce(add, outcomes)


def without_each(outcomes: Sequence[Outcome]) -> Iterator[Outcome]:
    """Yield, for each of two or more outcomes, the total of the others."""
    tails = list(accumulate(reversed(outcomes[1:]), lambda tail, outcome: outcome + tail))
    yield tails.pop()
    for head in accumulate(outcomes[:-1]):
        yield head + tails.pop() if tails else head


def roster_of(folds: Sequence[Fold], positive: Any = None) -> Roster:
    """List the classes of all folds. Of two, ``positive`` names the one that matters; by default these rows tell."""
    heads = [fold.models[0].required_head for fold in folds]
    roster = Roster.of(heads, [fold.rows.labelled for fold in folds])
    if heads[0].tagged or len(roster.known) != 2:
        return roster
    if positive is not None:
        return roster._replace(positive=list(map(str, roster.known.tolist())).index(str(positive)))
    labels = folds[0].rows.labelled
    indices = replace(heads[0], classes=roster.known).places_of(labels.classes)
    masses = np.bincount(indices[indices >= 0], labels.masses[indices >= 0], 2)
    return roster._replace(positive=positive_index(roster.known, masses))


def positive_index(classes: Array, masses: Array) -> int:
    """Return the index of the one of two classes that users look for: 1 or True, or else the rarer."""
    return int(classes.dtype.kind != "U" or masses[1] <= masses[0])


HeadChanges = dict[str, Any]


@dataclass(frozen=True)
class Judge:
    """Tallies folds in such a way that their outcomes can be added."""

    roster: Roster
    light_row: float
    top: int | None

    @classmethod
    def of(cls, folds: Sequence[Fold], top: int | None, positive: Any = None) -> "Judge":
        if top is not None:
            check_count("top", top, most=len(folds[0].models[0].required_head.classes))
        light_row = min(light_row_of(fold.rows.labelled) for fold in folds)
        return cls(roster_of(folds, positive), light_row, top)

    def outcomes(self, fold: Fold, changes: Sequence[Sequence[HeadChanges]] = ()) -> list[dict[int, Outcome]]:
        """Return for each model its outcome on each part that has rows.

        ``changes`` has, for each model and each part, the threshold or rejection with which it decides there.
        """
        n_parts = N_PARTS if fold.parts else 1
        judged = []
        for model, by_part in zip(fold.models, changes or [[{}] * n_parts] * len(fold.models), strict=True):
            plain = Judged.on(fold.rows.labelled, model, self.roster)
            judged.append([plain._replace(head=replace(plain.head, **changed)) for changed in by_part[:n_parts]])
        found: list[dict[int, Outcome]] = [{} for _ in judged]
        tallies = tally(fold.rows, fold.parts, judged, self.light_row, self.top)
        for number, part in sorted(tallies):
            found[number][part] = Outcome(self.roster, judged[number][part], tallies[number, part])
        return found
