"""A data set as the engine sees it: columns, the maps to apply, and the spans that tasks take."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from dask.task_spec import DataNode, Task, TaskRef

from rpdask.engine.blocks import Recipe, Span
from rpdask.engine.columns import Column
from rpdask.errors import InputError
from rpdask.maps.step import Step
from rpdask.native.jit import Array
from rpdask.native.matrices import BLOCK_BYTES, block_height, rows_in
from rpdask.runtime.scheduling import Graph, new_name

# Spans do not depend on the cluster, so neither does the order of any sum.
_WANTED_SPANS, _SMALLEST_SPAN, _LARGEST_SPAN = 32, 8 * 2**20, 128 * 2**20
_MOST_SPANS = 8192
"""A scheduler gets through some hundreds of tasks a second, so the spans of a huge store grow instead."""
MAX_VECTOR_WIDTH = 2**27
NO_LABELS = np.empty(0, np.int32)


@dataclass(frozen=True)
class Labels:
    codes: Column
    """-1 for a row without a label."""
    classes: Array
    counts: Array


@dataclass(frozen=True)
class Rows:
    features: Column
    source_width: int
    dtype: np.dtype[Any]
    source_sparse: bool
    labels: Labels | None = None
    obs: dict[str, Column] = field(default_factory=dict)
    """Kept columns, and the ids."""
    steps: tuple[Step, ...] = ()
    trusted: bool = False
    schema: dict[str, Any] = field(default_factory=dict)
    working_bytes: int = 0
    """What a pass makes of each row. Blocks shrink so that this, too, stays within a block's size."""
    summary_bytes: int = 0
    """The size of a pass's summary. Spans grow so that making and merging summaries stays the smaller cost."""
    largest_span: int = _LARGEST_SPAN

    @property
    def n_rows(self) -> int:
        return self.features.n_rows

    @property
    def n_features(self) -> int:
        return self.steps[-1].width if self.steps else self.source_width

    @property
    def sparse(self) -> bool:
        return self.source_sparse and all(step.keeps_sparse for step in self.steps)

    @property
    def source_row_bytes(self) -> float:
        if self.source_sparse and self.features.row_bytes:
            return self.features.row_bytes
        return self.source_width * self.dtype.itemsize

    @property
    def row_bytes(self) -> float:
        """The size of a mapped row; for a sparse Dask array, its size if it were dense."""
        return self.source_row_bytes if self.sparse else self.n_features * self.dtype.itemsize

    @property
    def labelled(self) -> Labels:
        if self.labels is None:
            raise InputError("This requires y to be passed, but the target y is None and the data has no labels.")
        return self.labels

    def check_width(self, what: str) -> None:
        """For work that needs one number a column."""
        if self.n_features > MAX_VECTOR_WIDTH:
            raise InputError(
                f"{what} takes at most {MAX_VECTOR_WIDTH:,} features. Project first: n_components, or --k."
            )

    def map(self, *steps: Step) -> "Rows":
        return replace(self, steps=(*self.steps, *steps))

    @cached_property
    def made_bytes(self) -> int:
        """The most that the steps or a pass make of one row."""
        made, sparse = self.working_bytes, self.source_sparse
        for step in self.steps:
            sparse = sparse and step.keeps_sparse
            made = max(made, 0 if sparse else step.width * self.dtype.itemsize)
        return made

    @property
    def _worth_a_summary(self) -> int:
        return min(2 * self.summary_bytes, BLOCK_BYTES)

    @cached_property
    def spans(self) -> list[tuple[int, int]]:
        row_bytes = max(self.source_row_bytes, self.made_bytes)
        worth_a_summary = self._worth_a_summary * (row_bytes / self.row_bytes if self.row_bytes else 1)
        size = min(max(self.n_rows * row_bytes / _WANTED_SPANS, _SMALLEST_SPAN, worth_a_summary), self.largest_span)
        if self.features.store and self.largest_span == _LARGEST_SPAN:
            size = max(size, 2 * self.n_rows * row_bytes / _MOST_SPANS)
        most = rows_in(size, self.made_bytes)
        parts = pairwise(self.features.edges(rows_in(size, row_bytes)))
        return [(start, min(start + most, stop)) for first, stop in parts for start in range(first, stop, most)]

    @property
    def recipe(self) -> Recipe:
        most_rows = max(block_height(self.made_bytes), rows_in(self._worth_a_summary, self.made_bytes))
        return Recipe(self.source_width, self.dtype, self.steps, self.trusted, most_rows)

    def tasks(self) -> tuple[Graph, list[Task]]:
        """For each span a node that gives its `Span`, to be nested in the task that uses it; and their graph."""
        recipe, codes = new_name("maps"), self.labels.codes if self.labels else None
        graph = {**self.features.graph(), **(codes.graph() if codes else {}), recipe: DataNode(recipe, self.recipe)}
        return graph, [
            Task(
                None,
                Span,
                TaskRef(recipe),
                start,
                self.features.part(start, stop),
                codes.part(start, stop) if codes else NO_LABELS,
            )
            for start, stop in self.spans
        ]
