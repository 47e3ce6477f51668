"""The training rows of several folds as one data set, so that their models share each pass.

A row then has a label for each model, which is missing for those that must not learn from it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rpdask.datasets.subsets import Mask, Subset
from rpdask.engine.rows import Rows
from rpdask.engine.sources import RowSource
from rpdask.engine.targets import Classes, Sides
from rpdask.native.jit import Array
from rpdask.runtime.graph import Graph, call, literal


@dataclass(frozen=True)
class FoldClasses(Classes):
    """A row's codes have a column for each model."""

    training_rows: Sequence[Rows]
    """Of each model by itself."""

    def sides(self, scored: Array, costs: Array, models: Array) -> Sides:
        masses = np.column_stack([self.training_rows[model].labelled.masses for model in models])
        return super().sides(scored, costs, models)._replace(masses=masses, label_columns=models)


class _FoldCodes(RowSource):
    def __init__(self, labels: Classes, masks: Sequence[Mask | None]) -> None:
        self.codes = labels.codes
        self.masks = masks
        self.n_rows = labels.codes.n_rows
        self.dtype = np.min_scalar_type(-len(labels.classes))
        self.row_bytes = len(masks) * self.dtype.itemsize

    def graph(self) -> Graph:
        return self.codes.graph()

    def part(self, start: int, stop: int) -> Any:
        every_row = np.ones(stop - start, bool)
        packed = np.packbits([mask.bits(start, stop) if mask else every_row for mask in self.masks], axis=1)
        return call(_codes_of_each, self.codes.part(start, stop), literal(packed), self.dtype)


def _codes_of_each(codes: Array, packed: Array, dtype: Any) -> Array:
    is_trained_on = np.unpackbits(packed, axis=1, count=len(codes)).T
    return np.where(is_trained_on, codes.astype(dtype)[:, None], -1)


def joined(data: Rows, folds: Sequence[Rows]) -> Rows | None:
    """Return the rows of which each of ``folds`` is a subset, or all.

    There are none if the folds differ in their classes or in how their rows are mapped, as fitted scalers do.
    """
    from dask.tokenize import tokenize

    labels = data.labels
    if not isinstance(labels, Classes) or data.tagged:
        return None
    masks: list[Mask | None] = []
    for fold in folds:
        features = fold.features
        if features is data.features:
            masks.append(None)
        elif isinstance(features, Subset) and features.column is data.features:
            masks.append(features.mask)
        else:
            return None
    if not all(np.array_equal(fold.labelled.classes, labels.classes) for fold in folds):
        return None
    if len({tokenize(fold.steps) for fold in folds}) > 1:
        return None
    target = FoldClasses(_FoldCodes(labels, masks), labels.classes, labels.counts, labels.masses, folds)
    return replace(data, steps=folds[0].steps, schema=folds[0].schema, labels=target)


def rows_of_each_model(data: Rows, n_models: int) -> Sequence[Rows]:
    return data.labels.training_rows if isinstance(data.labels, FoldClasses) else [data] * n_models
