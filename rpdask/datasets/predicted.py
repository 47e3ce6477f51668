"""From scores to the columns of the table of predictions."""

from dataclasses import dataclass

import numpy as np

from rpdask.datasets.exporting import with_kept
from rpdask.engine.outputs import in_order
from rpdask.engine.rows import Rows
from rpdask.models.heads import Head, class_scores
from rpdask.native.jit import Array
from rpdask.native.matrices import stack_vectors
from rpdask.runtime.scheduling import only_here
from rpdask.store.labels import labels_at
from rpdask.store.table import ID, Batch
from rpdask.store.tags import spelt


@dataclass(frozen=True)
class PredictedColumns:
    head: Head
    probability: bool
    scores: bool
    top: int | None
    kept: list[str]

    def __call__(self, batch: Batch) -> dict[str, Array]:
        columns = {"id": batch.obs[ID]} if ID in batch.obs else {}
        columns["prediction"] = self._predictions(batch.X)
        if self.top:
            columns |= self._likeliest(batch.X, self.top)
        if self.probability:
            columns |= self._by_class("prob", self.head.chances(batch.X))
        if self.scores:
            columns |= self._by_class("score", class_scores(batch.X))
        return with_kept(columns, {name: batch.obs[name] for name in self.kept})

    def gathered(self, scores: Rows) -> dict[str, Array]:
        with only_here(scores.here):
            parts = list(in_order(scores, "predict", self))
        return {name: stack_vectors([part[name] for part in parts]) for name in parts[0]}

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
