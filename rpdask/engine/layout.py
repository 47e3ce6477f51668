"""How rows are cut for a pass: into spans, one a task, and each span into blocks.

The cuts do not depend on the cluster, so neither does the order of any sum.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from rpdask.engine.blocks import NO_WEIGHTS, Recipe, Span
from rpdask.engine.rows import Rows
from rpdask.native.matrices import BLOCK_BYTES, block_height, rows_in
from rpdask.runtime.graphs import Graph, call, literal, new_name, result_of

_WANTED_SPANS = 32  # enough to keep the cores of one machine evenly busy
_SMALLEST_SPAN = 8 * 2**20  # below this, a task costs more to schedule than to run
LARGEST_SPAN = 128 * 2**20  # the chunk size of a Dask array, of which a task holds a whole span
_MOST_SPANS = 8192  # a scheduler gets through some hundreds of tasks a second, so a huge store's spans grow instead
# Bytes of rows for each of a summary, which is then the smaller cost. More is cheap where blocks need not grow too.
_ROWS_PER_SUMMARY, _ROWS_PER_SPANS_SUMMARY = 2, 6
# With so many more, summaries hardly count. That is worth having fewer spans for, down to this number.
_AMPLE_ROWS_PER_SUMMARY, _FEWEST_AMPLE_SPANS = 32, 12
_AMPLE_BLOCKS_A_SPAN = 2  # on workers, the summary of a span is also sent, and its merge takes a task
_FINER_FOR_LANES, _CHUNKS_A_SPARSE_SPAN = 8, 4  # rows that are sorted by class still reach every lane
NO_LABELS = np.empty(0, np.int32)


@dataclass(frozen=True)
class Layout:
    data: Rows
    working_bytes: int = 0
    summary_bytes: int = 0
    by_span: bool = False
    """With the last two: as a `Reduction` gives them."""
    largest_span: int | None = None
    """For tasks that hold all their rows at once."""
    least_spans: int = 0
    """For lanes. They mix many spans in one task, so theirs are smaller and do depend on the cluster."""
    wanted_spans: int | None = None
    """Before their rows are rounded down. It may depend on the cluster where no sum does."""

    @property
    def _made_bytes(self) -> int:
        return max(self.data.made_bytes, self.working_bytes)

    @property
    def _worth_a_summary(self) -> int:
        if self.by_span:
            return _ROWS_PER_SPANS_SUMMARY * self.summary_bytes
        return min(_ROWS_PER_SUMMARY * self.summary_bytes, BLOCK_BYTES)

    @property
    def _ample(self) -> float:
        return min(_AMPLE_ROWS_PER_SUMMARY * self.summary_bytes, BLOCK_BYTES / 2)

    @property
    def _smallest_for_lanes(self) -> float:
        """A store is read in whole chunks, and sparse rows do not end where those do."""
        if not self.data.features.folder:
            return _SMALLEST_SPAN / _FINER_FOR_LANES
        return _SMALLEST_SPAN * (_CHUNKS_A_SPARSE_SPAN if self.data.source_sparse else 1)

    def _span_bytes(self, row_bytes: float) -> float:
        data = self.data
        total = data.n_rows * row_bytes
        shrinkage = row_bytes / data.row_bytes if data.row_bytes else 1
        worth_a_summary, ample = shrinkage * self._worth_a_summary, shrinkage * self._ample * _AMPLE_BLOCKS_A_SPAN
        size = max(total / (self.wanted_spans or _WANTED_SPANS), _SMALLEST_SPAN, worth_a_summary)
        size = max(size, min(ample, total / _FEWEST_AMPLE_SPANS))
        if self.least_spans:
            size = max(min(size / _FINER_FOR_LANES, total / self.least_spans), self._smallest_for_lanes)
        size = min(size, LARGEST_SPAN, self.largest_span or size, data.features.largest_part or size)
        if data.features.folder and not self.largest_span:
            # Twice, since a span's rows are rounded down to a power of two.
            size = max(size, 2 * total / _MOST_SPANS, self.by_span * worth_a_summary)
        return size

    @cached_property
    def spans(self) -> list[tuple[int, int]]:
        label_bytes = (self.data.labels and self.data.labels.codes.row_bytes) or 0
        row_bytes = max(self.data.source_row_bytes, self._made_bytes, label_bytes)
        size = self._span_bytes(row_bytes)
        most = rows_in(size, self._made_bytes)
        parts = pairwise(self.data.features.edges(rows_in(size, row_bytes)))
        return [(start, min(start + most, stop)) for first, stop in parts for start in range(first, stop, most)]

    @property
    def recipe(self) -> Recipe:
        data = self.data
        for_a_summary = 0 if self.by_span else rows_in(max(self._worth_a_summary, self._ample), self._made_bytes)
        most_rows = max(block_height(self._made_bytes), for_a_summary)
        return Recipe(data.source_width, data.dtype, data.steps, data.trusted, most_rows)

    def tasks(self) -> tuple[Graph, list[Any]]:
        """For each span a node that gives its `Span`, to be nested in the task that uses it; and their graph."""
        features, labels, weights, recipe = self.data.features, self.data.labels, self.data.weights, new_name("maps")
        features = features.in_small_blocks() if self.by_span else features
        graph = {**features.graph(), recipe: literal(self.recipe, recipe)}
        graph |= (labels.codes.graph() if labels else {}) | (weights.graph() if weights else {})
        nodes = []
        for span in self.spans:
            beside = labels.codes.part(*span) if labels else NO_LABELS, weights.part(*span) if weights else NO_WEIGHTS
            nodes.append(call(Span, result_of(recipe), span[0], span[1] - span[0], features.part(*span), *beside))
        return graph, nodes
