"""How rows are cut for a pass: into partitions, one for each task, and each of those into blocks.

Bad input that a task finds comes back as a value.

So the first fault in row order is the one that is reported, and no worker logs a crash.

How rows are cut for a pass: into partitions, one a task, and each partition into blocks.

The cuts do not depend on the cluster, so neither does the order of any sum.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, wraps
from itertools import pairwise
from typing import Any, NamedTuple, ParamSpec, TypeVar

import numpy as np
import scipy.sparse as sp

from rpdask.engine.columns import placed_blocks
from rpdask.engine.rows import Rows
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
from rpdask.runtime.workers import Graph, call, literal, new_name, result_of
from rpdask.transforms.step import Step, applied

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def returning_refusals(function: Callable[Arguments, Any]) -> Callable[Arguments, Any]:
    @wraps(function)
    def guarded(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Any:
        try:
            return function(*args, **kwargs)
        except InputError as refusal:
            return InputError(str(refusal))

    return guarded


def unless_refused(result: Result | InputError) -> Result:
    if isinstance(result, InputError):
        raise result
    return result


NO_WEIGHTS = _NO_ROOM = _NO_STATE = np.empty(0)


class Memo:
    """What a partition's task may find again in the next pass. It is dropped rather than moved or written to disk."""

    def __init__(self) -> None:
        self.entries: dict[Any, Any] = {}

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Memo, ()

    def __sizeof__(self) -> int:
        from dask.sizeof import sizeof

        return sizeof(self.entries)


class Block(NamedTuple):
    X: Matrix
    y: Array
    """Each row's position in the data set's ``classes``, or its line of `Tags`; empty if there are no labels."""
    start: int
    """The number of the first row in the whole data set."""
    state: Array
    """This block's rows of the pass's `RowState`, to read and to write."""
    weights: Array = NO_WEIGHTS
    """For how many rows each counts; empty if each counts once."""
    memo: Memo | None = None
    """Its partition's, in a pass with a `RowState`."""

    @property
    def row_weights(self) -> Array:
        """One for every row, even if each counts once."""
        return self.weights if len(self.weights) else np.ones(len(self.y) or self.X.shape[0])


class Recipe(NamedTuple):
    """What is done to every block before an algorithm sees it."""

    n_features: int
    dtype: np.dtype[Any]
    steps: tuple[Step, ...]
    trusted: bool
    """The rows are known to be finite, with no repeated entries."""
    most_rows: int

    def room_to_join(self, height: int, n_left: int) -> Array:
        """For the next mapped blocks, if they are all of this height."""
        n_rows = min(n_left, self.most_rows - self.most_rows % height)
        if n_rows == height or not (self.steps and self.steps[-1].uses_room):
            return _NO_ROOM
        return np.empty((n_rows, self.steps[-1].width), self.dtype)

    def apply(self, raw: Matrix, start: int, room: Array = _NO_ROOM) -> Matrix:
        """The last step writes straight to ``room``, if it can and that has as many rows."""
        if raw.shape[1] != self.n_features:
            raise InputError(f"A block has {raw.shape[1]} columns, where the data set has {self.n_features}.")
        linear = bool(self.steps) and all(step.linear for step in self.steps)
        dtype = float_type(raw.dtype) if self.trusted else self.dtype  # kept rows may be more precise than their source
        X = source = as_block(raw, dtype, summed=not (self.trusted or linear))
        check_output = linear and not sp.issparse(X) and self.steps[-1].width < self.n_features
        if not (self.trusted or check_output):
            check_finite(X, start)
        with np.errstate(invalid="ignore", over="ignore"):
            if self.steps and len(room) == X.shape[0] > 0:
                X = self.steps[-1].placed(applied(self.steps[:-1], X), room)
            else:
                X = applied(self.steps, X)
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
        """Each block before the recipe, with its place in the partition."""
        for rows, whole in placed_blocks(self.features):
            for first in range(0, whole.shape[0], self.recipe.most_rows):
                last = min(first + self.recipe.most_rows, whole.shape[0])
                yield slice(rows.start + first, rows.start + last), slice_rows(whole, first, last)
            del whole

    def blocks(self, state: Array = _NO_STATE, memo: Memo | None = None) -> Iterator[Block]:
        """Blocks that the maps made narrow and dense are joined, since a summary has a cost of its own."""
        first, parts, room = 0, list[Matrix](), _NO_ROOM

        def joined(stop: int) -> Block:
            nonlocal room
            in_place = len(room) == stop - first and all(part.base is room for part in parts)
            X, parts[:], room = room if in_place else stack_rows(parts), [], _NO_ROOM
            own = slice(first, stop)
            return Block(X, self.labels[own], self.start + first, state[own], self.weights[own], memo)

        for rows, raw in self.raw_blocks():
            if parts and rows.stop - first > self.recipe.most_rows:
                yield joined(rows.start)
            if not parts:
                first, room = rows.start, self.recipe.room_to_join(raw.shape[0], self.n_rows - rows.start)
            parts.append(self.recipe.apply(raw, self.start + rows.start, room[rows.start - first : rows.stop - first]))
            del raw
            if not self.recipe.steps or sp.issparse(parts[-1]) or rows.stop - first == self.recipe.most_rows:
                yield joined(rows.stop)
        if parts:
            yield joined(rows.stop)


_WANTED_PARTITIONS = 32  # enough to keep the cores of one machine evenly busy
_SMALLEST_PARTITION = 8 * 2**20  # below this, a task costs more to schedule than to run
LARGEST_PARTITION = 128 * 2**20  # the chunk size of a Dask array, of which a task holds a whole partition
_MOST_PARTITIONS = (
    8192  # a scheduler gets through some hundreds of tasks a second, so a huge store's partitions grow instead
)
# Bytes of rows for each of a summary, which is then the smaller cost. More is cheap where blocks need not grow too.
_ROWS_PER_SUMMARY, _ROWS_PER_PARTITIONS_SUMMARY = 2, 6
# With so many more, summaries hardly count. That is worth having fewer partitions for, down to this number.
_AMPLE_ROWS_PER_SUMMARY, _FEWEST_AMPLE_PARTITIONS = 32, 12
_AMPLE_BLOCKS_A_PARTITION = 2  # on workers, the summary of a partition is also sent, and its merge takes a task
_FINER_FOR_SHARDS, _CHUNKS_A_SPARSE_PARTITION = 8, 4  # rows that are sorted by class still reach every shard
NO_LABELS = np.empty(0, np.int32)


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
    """For shards. They mix many partitions in one task, so theirs are smaller and do depend on the cluster."""
    wanted_partitions: int | None = None
    """Before their rows are rounded down. It may depend on the cluster where no sum does."""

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
        """A store is read in whole chunks, and sparse rows do not end where those do."""
        if not self.data.features.folder:
            return _SMALLEST_PARTITION / _FINER_FOR_SHARDS
        return _SMALLEST_PARTITION * (_CHUNKS_A_SPARSE_PARTITION if self.data.source_sparse else 1)

    def _partition_bytes(self, row_bytes: float) -> float:
        data = self.data
        total = data.n_rows * row_bytes
        shrinkage = row_bytes / data.row_bytes if data.row_bytes else 1
        worth_a_summary, ample = shrinkage * self._worth_a_summary, shrinkage * self._ample * _AMPLE_BLOCKS_A_PARTITION
        size = max(total / (self.wanted_partitions or _WANTED_PARTITIONS), _SMALLEST_PARTITION, worth_a_summary)
        size = max(size, min(ample, total / _FEWEST_AMPLE_PARTITIONS))
        if self.least_partitions:
            size = max(min(size / _FINER_FOR_SHARDS, total / self.least_partitions), self._smallest_for_shards)
        size = min(size, LARGEST_PARTITION, self.largest_partition or size, data.features.largest_part or size)
        if data.features.folder and not self.largest_partition:
            # Twice, since a partition's rows are rounded down to a power of two.
            size = max(size, 2 * total / _MOST_PARTITIONS, self.by_partition * worth_a_summary)
        return size

    @cached_property
    def partitions(self) -> list[tuple[int, int]]:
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

    def tasks(self) -> tuple[Graph, list[Any]]:
        """For each partition a node that gives its `Partition`, to be nested in the task that uses it; and their graph."""
        features, labels, weights, recipe = self.data.features, self.data.labels, self.data.weights, new_name("maps")
        features = features.in_small_blocks() if self.by_partition else features
        graph = {**features.graph(), recipe: literal(self.recipe, recipe)}
        graph |= (labels.codes.graph() if labels else {}) | (weights.graph() if weights else {})
        nodes = []
        for partition in self.partitions:
            beside = (
                labels.codes.part(*partition) if labels else NO_LABELS,
                weights.part(*partition) if weights else NO_WEIGHTS,
            )
            nodes.append(
                call(
                    Partition,
                    result_of(recipe),
                    partition[0],
                    partition[1] - partition[0],
                    features.part(*partition),
                    *beside,
                )
            )
        return graph, nodes
