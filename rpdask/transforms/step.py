"""The interface of a step, and the plain ones: those that rearrange a block, fill its gaps or multiply it."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp
from numpy.typing import DTypeLike

from rpdask.native.jit import Array, Matrix, compiled
from rpdask.native.matrices import csr, stored_values
from rpdask.native.products import times


class Step(ABC):
    """A picklable map that treats each row on its own."""

    width: int
    """The number of columns that it gives."""
    keeps_sparse = False
    """Whether sparse rows come out sparse."""
    makes_sparse = False
    """Whether dense rows do."""
    added_entries = 0
    """How many it may add to a sparse row."""
    linear = False
    """Whether each input reaches the output linearly. Then repeated CSR entries need no summing first, and
    a NaN can be looked for in the output, which is often much smaller."""
    uses_room = False
    """Whether `placed` usually writes to the caller's array, which spares a copy."""
    is_costly = False
    """Whether a row takes far longer than reading it, as with a kernel."""

    @abstractmethod
    def __call__(self, X: Matrix) -> Matrix: ...

    def placed(self, X: Matrix, out: Array) -> Matrix:
        """Return the result, which is ``out`` itself if the step could write it there."""
        return self(X)


def applied(steps: Iterable[Step], X: Matrix) -> Matrix:
    for step in steps:
        X = step(X)
    return X


class DenseStep(Step):
    """A map to dense rows of the input's float type, which can write them to its caller's array."""

    uses_room = True

    @abstractmethod
    def into(self, X: Matrix, out: Array) -> None: ...

    def __call__(self, X: Matrix) -> Array:
        out = np.empty((X.shape[0], self.width), X.dtype)
        self.into(X, out)
        return out

    def placed(self, X: Matrix, out: Array) -> Array:
        if X.dtype != out.dtype:
            return self(X)
        self.into(X, out)
        return out


@dataclass
class Densify(Step):
    width: int

    def __call__(self, X: Matrix) -> Array:
        return X.toarray() if sp.issparse(X) else X


class NoColumns(Step):
    width = 0

    def __call__(self, X: Matrix) -> Array:
        return np.empty((X.shape[0], 0), X.dtype)


@dataclass
class Fill(Step):
    """Imputes ``values`` for the missing cells of these ``columns``. Those hold NaN, or the column's ``marker``."""

    width: int
    columns: Array
    values: Array
    markers: Array | None = None
    keeps_sparse = True

    def __call__(self, X: Matrix) -> Matrix:
        cells = stored_values(X).copy()
        columns = X.indices if sp.issparse(X) else np.broadcast_to(np.arange(self.width), X.shape)
        missing = np.isnan(cells)
        if self.markers is not None:
            missing |= cells == self._by_column(self.markers, X.dtype)[columns]
        cells[missing] = self._by_column(self.values, X.dtype)[columns[missing]]
        return csr(cells, X.indices, X.indptr, self.width) if sp.issparse(X) else cells

    def _by_column(self, values: Array, dtype: DTypeLike) -> Array:
        spread = np.full(self.width, np.nan, dtype)
        spread[self.columns] = values
        return spread


@dataclass
class Rearrange(Step):
    """Moves runs of columns. Those from ``starts[i]`` on go to ``targets[i]`` and on, or nowhere if that is negative.

    A run that is longer than its ``sizes[i]`` wraps around, and what meets is added.
    """

    width: int
    starts: Array
    targets: Array
    sizes: Array
    makes_sparse: bool = False
    keeps_sparse = True

    def __call__(self, X: Matrix) -> Matrix:
        if not (sp.issparse(X) or self.makes_sparse):
            moved = np.zeros((len(X), self.width), X.dtype)
            _move_columns(X, self.starts, self.targets, self.sizes, moved)
            return moved
        X = X if sp.issparse(X) else sp.csr_array(X)
        values, columns, indptr = _moved_entries(X.data, X.indices, X.indptr, self.starts, self.targets, self.sizes)
        moved = csr(values, columns, indptr, self.width)
        moved.sum_duplicates()
        return moved


@compiled
def _move_columns(X: Array, starts: Array, targets: Array, sizes: Array, moved: Array) -> None:
    for row in range(len(X)):
        for run in range(len(starts) - 1):  # the last one marks the end
            if targets[run] >= 0:
                for first in range(starts[run], starts[run + 1], sizes[run]):
                    source = X[row, first : min(first + sizes[run], starts[run + 1])]
                    target = moved[row, targets[run] :]
                    for j in range(len(source)):
                        target[j] += source[j]


@compiled
def _moved_entries(
    values: Array, columns: Array, indptr: Array, starts: Array, targets: Array, sizes: Array
) -> tuple[Array, Array, Array]:
    new_values = np.empty(len(values), values.dtype)
    new_columns = np.empty(len(values), np.int32)
    new_indptr = np.zeros(len(indptr), np.int64)
    count = run = 0
    for row in range(len(indptr) - 1):
        for entry in range(indptr[row], indptr[row + 1]):
            column = columns[entry]
            if column < starts[run] or (run + 1 < len(starts) and column >= starts[run + 1]):
                run = np.searchsorted(starts, column, side="right") - 1
            if targets[run] >= 0:
                offset = column - starts[run]
                new_columns[count] = targets[run] + (offset if offset < sizes[run] else offset % sizes[run])
                new_values[count] = values[entry]
                count += 1
        new_indptr[row + 1] = count
    return new_values[:count], new_columns[:count], new_indptr


@dataclass
class Renumber(Step):
    """Adds ``shift`` to the column numbers of sparse rows, and drops those that fall outside ``width``."""

    width: int
    shift: int
    keeps_sparse = True

    def __call__(self, X: Matrix) -> Matrix:
        entries = sp.coo_array(X)
        rows = entries.row
        columns = entries.col.astype("int64") + self.shift
        known = (columns >= 0) & (columns < self.width)
        return sp.csr_array((entries.data[known], (rows[known], columns[known])), shape=(X.shape[0], self.width))


@dataclass
class LinearScores(Step):
    """``X @ weights + intercepts``, in float64 so that float32 rows far from the origin lose nothing."""

    weights: Array
    intercepts: Array
    linear = True

    def __post_init__(self) -> None:
        self.width = len(self.intercepts)

    def __call__(self, X: Matrix) -> Array:
        scores = times(X, self.weights)
        scores += self.intercepts
        return scores
