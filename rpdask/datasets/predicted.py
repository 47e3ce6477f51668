"""From a model and rows to the table of predictions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from rpdask.datasets.aligning import warn_of_lacking
from rpdask.datasets.exporting import Columns, with_kept
from rpdask.engine.outputs import in_order
from rpdask.engine.rows import Rows
from rpdask.errors import InputError, check_count
from rpdask.maps.centres import CentreDistances
from rpdask.maps.step import Step
from rpdask.models.heads import Head, class_scores
from rpdask.models.model import Model, not_a_classifier
from rpdask.native.jit import Array, Matrix
from rpdask.native.matrices import stack_vectors
from rpdask.readers.names import match
from rpdask.runtime.scheduling import only_here
from rpdask.store.labels import labels_at
from rpdask.store.table import ID, Batch, kept_names
from rpdask.store.tags import spelt


class Asked(NamedTuple):
    """What the table is to have, besides ids and predictions."""

    probability: bool = False
    scores: bool = False
    top: int | None = None
    keep: Sequence[str] = ()

    def table(self, model: Model, rows: Rows, name: str) -> tuple[Rows, Columns]:
        """Lazy rows, and what makes the table's columns of each batch of them. ``name`` is the last estimator's."""
        answers: Callable[[Matrix], dict[str, Array]]
        if head := model.head:
            warn_of_lacking(rows, head)
            if self.probability and not head.probabilities:
                raise InputError("This model gives no probabilities. Use --scores, or fit it with --probability.")
            if self.top is not None:
                check_count("top", self.top, most=len(head.classes))
            steps, answers = model.scoring, _Classes(head, self)
        elif isinstance(last := model.steps[-1], CentreDistances) and not (self.probability or self.scores or self.top):
            steps, answers = [*model.steps[:-1], _NearestCentre(last)], _clusters
        else:
            raise not_a_classifier(name)
        kept = self._kept(rows)
        rows = replace(rows, obs={name: own for name, own in rows.obs.items() if name in (ID, *kept)})
        return rows.features_only().map(*steps), partial(_columns, answers, kept)

    def _kept(self, rows: Rows) -> list[str]:
        """As the rows spell them."""
        stored = kept_names(rows.obs)
        if len(found := match(self.keep, stored)) < len(set(self.keep)):
            raise InputError(f"Of {list(self.keep)}, not all are kept columns; those are {stored}. Ingest with --keep.")
        return [stored[place] for place in found.values()]


def gathered(rows: Rows, columns: Columns) -> dict[str, Array]:
    with only_here(rows.here):
        parts = list(in_order(rows, "predict", columns))
    return {name: stack_vectors([part[name] for part in parts]) for name in parts[0]}


def _columns(answers: Callable[[Matrix], dict[str, Array]], kept: list[str], batch: Batch) -> dict[str, Array]:
    ids = {"id": batch.obs[ID]} if ID in batch.obs else {}
    return with_kept(ids | answers(batch.X), {name: batch.obs[name] for name in kept})


@dataclass
class _NearestCentre(Step):
    """A step, so that a task holds only a block of the wide rows at a time."""

    centres: CentreDistances
    width = 2

    def __call__(self, X: Matrix) -> Array:
        return np.column_stack(self.centres.nearest(X))


def _clusters(nearest: Array) -> dict[str, Array]:
    return {"cluster": nearest[:, 0].astype(np.int64), "distance": np.sqrt(nearest[:, 1])}


@dataclass(frozen=True)
class _Classes:
    head: Head
    asked: Asked

    def __call__(self, scores: Array) -> dict[str, Array]:
        columns = {"prediction": self._predictions(scores)}
        if self.asked.top:
            columns |= self._likeliest(scores, self.asked.top)
        if self.asked.probability:
            columns |= self._by_class("prob", self.head.chances(scores))
        if self.asked.scores:
            columns |= self._by_class("score", class_scores(scores))
        return columns

    def _predictions(self, scores: Array) -> Array:
        """A column has one type, so beside the unassigned all classes are text."""
        head = self.head
        if head.tagged:
            return spelt(head.decide(scores), head.classes)
        return labels_at(head.answers.astype(str), head.decide(scores)) if head.rejection else head.predict(scores)

    def _likeliest(self, scores: Array, count: int) -> dict[str, Array]:
        head, columns = self.head, {}
        word, values = ("prob", head.chances(scores)) if head.probabilities else ("score", class_scores(scores))
        for rank, places in enumerate(head.best(scores, count).T, 1):
            columns[f"top_{rank}"] = labels_at(head.classes, places)
            columns[f"top_{rank}_{word}"] = values[np.arange(len(places)), places]
        return columns

    def _by_class(self, prefix: str, values: Array) -> dict[str, Array]:
        return {f"{prefix}_{name}": column for name, column in zip(self.head.classes, values.T, strict=True)}
