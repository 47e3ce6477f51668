"""Inside a task: from a span of rows to checked, mapped blocks."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from rpdask.engine.columns import placed_blocks
from rpdask.errors import InputError
from rpdask.maps.step import Step, applied
from rpdask.native.jit import Array, Matrix
from rpdask.native.matrices import as_block, check_finite, float_type, is_finite, slice_rows, stack_rows

NO_WEIGHTS = _NO_ROOM = _NO_STATE = np.empty(0)


class Memo:
    """What a span's task may find again in the next pass. It is dropped rather than moved or written to disk."""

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
    """Its span's, in a pass with a `RowState`."""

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


class Span(NamedTuple):
    """The consecutive rows that one task handles. It holds one block of them in memory at a time."""

    recipe: Recipe
    start: int
    n_rows: int
    features: Any
    labels: Array
    weights: Array = NO_WEIGHTS

    def raw_blocks(self) -> Iterator[tuple[slice, Matrix]]:
        """Each block before the recipe, with its place in the span."""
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
