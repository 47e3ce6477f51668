"""Models and the rows that they are judged on. Folds are pooled, as if each row had been scored by one model."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

import numpy as np

from rpdask.algorithms.scoring.curves import Curve
from rpdask.algorithms.scoring.tallies import Judged, Roster, Tally, light_row_of, pooled, tally
from rpdask.datasets.counting import judged_rows
from rpdask.engine.rows import Rows
from rpdask.errors import InputError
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

    @classmethod
    def of(cls, models: Sequence[Model], data: Rows) -> "Fold":
        return cls(models, rows_to_judge(data, models[0].required_head))


class Outcome(NamedTuple):
    """Of one model, on one fold or on all."""

    roster: Roster
    judged: Judged
    """Of the first fold."""
    counts: Array
    """The rows of each class."""
    n_rows: int
    tally: Tally

    def curves(self) -> dict[int, Curve]:
        """By the class's place. One that all rows have, or none, has no curve."""
        places = (place for place in range(self.judged.n_known) if 0 < self.counts[place] < self.n_rows)
        return {place: Curve.of(self.tally.rankings, place) for place in places}


def roster_of(folds: Sequence[Fold]) -> Roster:
    return Roster.of([models[0].required_head for models, _ in folds], [rows.labelled for _, rows in folds])


def outcomes(folds: Sequence[Fold], top: int | None = None) -> list[list[Outcome]]:
    """For each model, one for each fold."""
    roster, light_row, found = roster_of(folds), min(light_row_of(rows.labelled) for _, rows in folds), []
    for models, rows in folds:
        judged = [Judged.on(rows.labelled, model, roster) for model in models]
        counts = np.bincount(judged[0].places, rows.labelled.counts, judged[0].n_classes).astype(np.int64)
        tallies = zip(judged, tally(rows, judged, light_row, top), strict=True)
        found.append([Outcome(roster, own, counts, rows.n_rows, tallied) for own, tallied in tallies])
    return list(map(list, zip(*found, strict=True)))


def of_all_folds(parts: Sequence[Outcome]) -> Outcome:
    counts, n_rows = np.sum([own.counts for own in parts], axis=0), sum(own.n_rows for own in parts)
    return parts[0]._replace(counts=counts, n_rows=n_rows, tally=reduce(pooled, (own.tally for own in parts)))
