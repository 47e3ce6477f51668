"""How rows are cut for a pass: into partitions, one for each task, and each of those into blocks.

The cuts of a reduction do not depend on the cluster, so neither does the order of any sum.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from operator import getitem
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from rpdask.engine.rows import Rows
from rpdask.engine.sources import blocks_with_rows
from rpdask.engine.transfers import shared
from rpdask.errors import InputError
from rpdask.native.jit import Array, Matrix
from rpdask.native.matrices import (
    BLOCK_BYTES,
    as_block,
    block_height,
    check_finite,
    float_type,
    is_finite,
    rows_in,
    slice_rows,
    stack_rows,
)
from rpdask.runtime.graph import Node, TaskGraph, call
from rpdask.transforms.step import Step, applied

NO_LABELS = np.empty(0, np.int32)
NO_WEIGHTS = _NO_OUT = np.empty(0)
LARGEST_PARTITION = 128 * 2**20  # the chunk size of a Dask array, of which a task holds a whole partition
_SMALLEST_PARTITION = 8 * 2**20  # below this, a task costs more to schedule than to run
_WANTED_PARTITIONS = 32  # enough to keep the cores of one machine evenly busy
_WANTED_COSTLY_PARTITIONS = 8  # fewer, since a kernel skips more of rows that are sorted together
_FEWEST_COSTLY_ROWS = 2048
_MOST_PARTITIONS = 8192  # a scheduler gets through some hundreds of tasks a second, so a huge store's grow instead
_ROWS_PER_SUMMARY = 2  # bytes of rows for each of a summary, which is then the smaller cost
_ROWS_PER_PARTITIONS_SUMMARY = 6  # more is cheap where blocks need not grow too
_AMPLE_ROWS_PER_SUMMARY = 32  # with so many, summaries hardly count
_FEWEST_AMPLE_PARTITIONS = 12  # that is worth having fewer partitions for, down to this number
_AMPLE_BLOCKS_PER_PARTITION = 2  # on workers, the summary of a partition is also sent, and its merge takes a task
_FINER_FOR_SHARDS = 8  # so that rows that are sorted by class still reach every shard
_CHUNKS_PER_SPARSE_PARTITION = 4  # a store is read in whole chunks, and sparse rows do not end where those do


class Block(NamedTuple):
    X: Matrix
    y: Array
    """Each row's position in the data set's ``classes``, or its line of `Tags`; empty if there are no labels."""
    start: int
    """The number of the first row in the whole data set."""
    weights: Array = NO_WEIGHTS
    """For how many rows each counts; empty if each counts once."""

    @property
    def row_weights(self) -> Array:
        """A weight for every row, even if each counts once."""
        return self.weights if len(self.weights) else np.ones(len(self.y) or self.X.shape[0])


class Recipe(NamedTuple):
    """What is done to every block before an algorithm sees it."""

    n_features: int
    dtype: np.dtype[Any]
    steps: tuple[Step, ...]
    trusted: bool
    """The rows are known to be finite, with no repeated entries."""
    most_rows: int

    def out_for(self, height: int, n_left: int) -> Array:
        """Return an array in which the next mapped blocks can be joined, if they are all of this height."""
        n_rows = min(n_left, self.most_rows - self.most_rows % height)
        if n_rows == height or not (self.steps and self.steps[-1].uses_room):
            return _NO_OUT
        return np.empty((n_rows, self.steps[-1].width), self.dtype)

    def apply(self, raw: Matrix, start: int, out: Array = _NO_OUT) -> Matrix:
        """Check and map a block. The last step writes straight to ``out``, if it can and that has as many rows."""
        if raw.shape[1] != self.n_features:
            raise InputError(f"A block has {raw.shape[1]} columns, where the data set has {self.n_features}.")
        linear = bool(self.steps) and all(step.linear for step in self.steps)
        dtype = float_type(raw.dtype) if self.trusted else self.dtype  # persisted rows may be more precise
        source = as_block(raw, dtype, summed=not (self.trusted or linear))
        check_output = linear and not sp.issparse(source) and self.steps[-1].width < self.n_features
        if not (self.trusted or check_output):
            check_finite(source, start)
        with np.errstate(invalid="ignore", over="ignore"):
            if self.steps and len(out) == source.shape[0] > 0:
                X = self.steps[-1].placed(applied(self.steps[:-1], source), out)
            else:
                X = applied(self.steps, source)
        if check_output and not is_finite(X):
            check_finite(source, start)
            raise InputError(f"Values from row {start} on are too large for {self.dtype}. Scale them down.")
        return X


class Partition(NamedTuple):
    """The consecutive rows that one task handles. It holds one block of them in memory at a time."""

    recipe: Recipe
    start: int
    n_rows: int
    features: Any
    labels: Array
    weights: Array = NO_WEIGHTS

    def raw_blocks(self) -> Iterator[tuple[slice, Matrix]]:
        """Yield each block before the recipe, with its rows in the partition."""
        for rows, whole in blocks_with_rows(self.features):
            for first in range(0, whole.shape[0], self.recipe.most_rows):
                last = min(first + self.recipe.most_rows, whole.shape[0])
                yield slice(rows.start + first, rows.start + last), slice_rows(whole, first, last)
            del whole

    def blocks(self) -> Iterator[Block]:
        """Yield the mapped blocks. Narrow dense ones are joined, since a summary has a cost of its own."""
        first = 0
        parts: list[Matrix] = []
        out = _NO_OUT

        def joined(stop: int) -> Block:
            nonlocal out
            in_place = len(out) == stop - first and all(part.base is out for part in parts)
            X = out if in_place else stack_rows(parts)
            parts.clear()
            out = _NO_OUT
            return Block(X, self.labels[first:stop], self.start + first, self.weights[first:stop])

        for rows, raw in self.raw_blocks():
            if parts and rows.stop - first > self.recipe.most_rows:
                yield joined(rows.start)
            if not parts:
                first = rows.start
                out = self.recipe.out_for(raw.shape[0], self.n_rows - rows.start)
            parts.append(self.recipe.apply(raw, self.start + rows.start, out[rows.start - first : rows.stop - first]))
            del raw
            if not self.recipe.steps or sp.issparse(parts[-1]) or rows.stop - first == self.recipe.most_rows:
                yield joined(rows.stop)
        if parts:
            yield joined(rows.stop)


@dataclass(frozen=True)
class Partitioning:
    data: Rows
    working_bytes: int = 0
    summary_bytes: int = 0
    by_partition: bool = False
    """With the last two: as a `Reduction` gives them."""
    largest_partition: int | None = None
    """For tasks that hold all their rows at once."""
    least_partitions: int = 0
    """For shards that mix many partitions in one task. Theirs are smaller, and do depend on the cluster."""
    wanted_partitions: int | None = None
    """Before their rows are rounded down. It may depend on the cluster where no sum does."""
    is_costly: bool = False
    """Whether a row takes so long that even few are worth several tasks. A step may say so too."""

    @cached_property
    def partitions(self) -> list[tuple[int, int]]:
        """The start and the stop of each."""
        label_bytes = (self.data.labels and self.data.labels.codes.row_bytes) or 0
        row_bytes = max(self.data.source_row_bytes, self._made_bytes, label_bytes)
        size = self._partition_bytes(row_bytes)
        most = rows_in(size, self._made_bytes)
        parts = pairwise(self.data.features.edges(rows_in(size, row_bytes)))
        return [(start, min(start + most, stop)) for first, stop in parts for start in range(first, stop, most)]

    @property
    def recipe(self) -> Recipe:
        data = self.data
        for_a_summary = 0 if self.by_partition else rows_in(max(self._worth_a_summary, self._ample), self._made_bytes)
        most_rows = max(block_height(self._made_bytes), for_a_summary)
        return Recipe(data.source_width, data.dtype, data.steps, data.trusted, most_rows)

    def nodes(self, tasks: TaskGraph, recipe: Node = None) -> list[Node]:
        """Return a node that gives each `Partition` inside the task that takes it.

        ``tasks`` gets what they need, except for a ``recipe`` that it has already.
        """
        features = self.data.features.in_small_blocks() if self.by_partition else self.data.features
        codes = self.data.labels.codes if self.data.labels else None
        weights = self.data.weights
        for column in filter(None, [features, codes, weights]):
            tasks.graph |= column.graph()
        recipe = recipe or shared(tasks, self.recipe)
        nodes = []
        for start, stop in self.partitions:
            y = codes.part(start, stop) if codes else NO_LABELS
            row_weights = weights.part(start, stop) if weights else NO_WEIGHTS
            nodes.append(call(Partition, recipe, start, stop - start, features.part(start, stop), y, row_weights))
        return nodes

    def nodes_beside(self, tasks: TaskGraph, value: Any) -> tuple[list[Node], Node]:
        """Return also a node for ``value``. It is sent with the recipe, since both may refer to one model."""
        both = shared(tasks, (self.recipe, value))
        return self.nodes(tasks, recipe=call(getitem, both, 0)), call(getitem, both, 1)

    @property
    def _made_bytes(self) -> int:
        return max(self.data.made_bytes, self.working_bytes)

    @property
    def _worth_a_summary(self) -> int:
        if self.by_partition:
            return _ROWS_PER_PARTITIONS_SUMMARY * self.summary_bytes
        return min(_ROWS_PER_SUMMARY * self.summary_bytes, BLOCK_BYTES)

    @property
    def _ample(self) -> float:
        return min(_AMPLE_ROWS_PER_SUMMARY * self.summary_bytes, BLOCK_BYTES / 2)

    @property
    def _smallest_for_shards(self) -> float:
        if not self.data.features.folder:
            return _SMALLEST_PARTITION / _FINER_FOR_SHARDS
        return _SMALLEST_PARTITION * (_CHUNKS_PER_SPARSE_PARTITION if self.data.source_sparse else 1)

    def _partition_bytes(self, row_bytes: float) -> float:
        data = self.data
        total = data.n_rows * row_bytes
        shrinkage = row_bytes / data.row_bytes if data.row_bytes else 1
        worth_a_summary = shrinkage * self._worth_a_summary
        ample = shrinkage * self._ample * _AMPLE_BLOCKS_PER_PARTITION
        size = max(total / (self.wanted_partitions or _WANTED_PARTITIONS), _SMALLEST_PARTITION, worth_a_summary)
        if self.is_costly or any(step.is_costly for step in data.steps):
            evenly = total / (self.wanted_partitions or _WANTED_COSTLY_PARTITIONS)
            size = min(size, max(evenly, _FEWEST_COSTLY_ROWS * row_bytes, worth_a_summary))
        size = max(size, min(ample, total / _FEWEST_AMPLE_PARTITIONS))
        if self.least_partitions:
            size = max(min(size / _FINER_FOR_SHARDS, total / self.least_partitions), self._smallest_for_shards)
        size = min(size, LARGEST_PARTITION, self.largest_partition or size, data.features.largest_part or size)
        if data.features.folder and not self.largest_partition:
            size = max(size, 2 * total / _MOST_PARTITIONS)  # twice, since rows are rounded down to a power of two
            if self.by_partition:
                size = max(size, worth_a_summary)
        return size
