"""Where rows come from. A column is anything with one entry a row: features, labels or ids."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from rpdask.errors import InputError
from rpdask.native.jit import Array, Matrix
from rpdask.native.matrices import (
    as_block,
    by_rows,
    float_type,
    picked_rows,
    size_of,
    slice_rows,
    split_rows,
    stack_columns,
    stack_rows,
)
from rpdask.runtime.graph import Graph, call, literal

SPLITS_OF_A_CHUNK = 4  # a few large chunks still fill the cores, and no chunk is sent to many workers


class RowSource(ABC):
    n_rows: int
    row_bytes: float | None = None
    """The mean size of a row, where that is known without computing."""
    dtype: Any = None
    """Of a kept column."""
    folder: Any = None
    """Of its store, if it has one. A part of stored features holds one block at a time, however long it is."""
    largest_part: int | None = None
    """In bytes, where a part is copied together from smaller ones."""

    @abstractmethod
    def part(self, start: int, stop: int) -> Any:
        """A graph node that gives these rows, or something with their ``blocks()``."""

    def graph(self) -> Graph:
        """Return the tasks that parts refer to."""
        return {}

    def edges(self, rows: int) -> list[int]:
        """Row numbers that cut the column into parts of about ``rows`` rows."""
        return [*range(0, self.n_rows, rows), self.n_rows]

    def n_entries(self, start: int, stop: int) -> int | None:
        """Return those of these sparse rows, if known without reading them. Repeated ones may count twice."""
        return None

    def in_small_blocks(self) -> "RowSource":
        """For a pass to which a block costs nothing of itself: rows that must be read are used while in the cache."""
        return self


class InMemory(RowSource):
    def __init__(self, values: Matrix) -> None:
        self.values = values
        self.n_rows = values.shape[0]
        self.row_bytes = size_of(values) / max(self.n_rows, 1)
        self.dtype = object if values.dtype.kind in "UO" else values.dtype

    def part(self, start: int, stop: int) -> Any:
        return literal(slice_rows(self.values, start, stop))

    def n_entries(self, start: int, stop: int) -> int | None:
        return int(self.values.indptr[stop] - self.values.indptr[start]) if sp.issparse(self.values) else None


def _blocks(part: Any) -> Iterator[Matrix]:
    """A part is a matrix, or reads its blocks one at a time."""
    return part.blocks() if hasattr(part, "blocks") else split_rows(part)


def blocks_with_rows(part: Any) -> Iterator[tuple[slice, Matrix]]:
    """Yield each block of a part, after its rows in it."""
    stop = 0
    for block in _blocks(part):
        start = stop
        stop = stop + block.shape[0]
        yield slice(start, stop), block
        del block  # as in every loop over blocks: or two would be in memory while the next is read


def picked(part: Any, rows: Array) -> Iterator[Matrix]:
    """Yield these sorted rows of a part. A store reads only the chunks that hold them."""
    return part.pick(rows) if hasattr(part, "pick") else picked_rows(_blocks(part), rows)


@dataclass
class Converted(RowSource):
    """Another column, passed through ``convert(rows, argument)``."""

    column: RowSource
    convert: Any
    argument: Any
    dtype: Any = None
    row_bytes: float | None = None

    def __post_init__(self) -> None:
        self.n_rows = self.column.n_rows

    def part(self, start: int, stop: int) -> Any:
        return call(self.convert, self.column.part(start, stop), literal(self.argument))

    def graph(self) -> Graph:
        return self.column.graph()

    def edges(self, rows: int) -> list[int]:
        return self.column.edges(rows)


def _recode(codes: Array, new_codes: Array) -> Array:
    return new_codes[codes]


def recoded(codes: RowSource, new_codes: Array) -> RowSource:
    """Class codes, where -1 stays -1."""
    return Converted(codes, _recode, np.append(new_codes, -1).astype(np.int32))


class Chunked(RowSource):
    """Rows that other tasks give, in a grid of chunks: a Dask array, or rows that were kept."""

    def __init__(self, heights: Sequence[int], grid: Sequence[Sequence[Any]], graph: Graph, *, splits: int = 1) -> None:
        self.starts = np.cumsum([0, *heights])
        self.grid = grid
        self._graph = graph
        self.n_rows = int(self.starts[-1])
        # Joining a row of chunks makes a larger block than any that exists, so it may be cut as many times.
        self.splits = max(splits, len(grid[0]))

    def graph(self) -> Graph:
        return self._graph

    def edges(self, rows: int) -> list[int]:
        edges = [0]
        for start, stop in pairwise(np.unique(self.starts).tolist()):
            if stop - edges[-1] > rows and start > edges[-1]:
                edges.append(start)
            pieces = min(self.splits, (stop - start) // rows)
            edges += [start + (stop - start) * piece // pieces for piece in range(1, pieces)]
        return [*edges, self.n_rows]

    def part(self, start: int, stop: int) -> Any:
        first = np.searchsorted(self.starts, start, "right") - 1
        last = np.searchsorted(self.starts, stop)
        pieces = [
            call(_join, max(0, start - low), min(stop, high) - low, high - low, *self.grid[index])
            for index, (low, high) in enumerate(pairwise(self.starts[first : last + 1].tolist()), int(first))
            if high > low
        ]
        return call(_stacked, *pieces)


def _stacked(*pieces: Matrix) -> Matrix:
    return stack_rows(pieces)


def _join(start: int, stop: int, height: int, *chunks: Any) -> Matrix:
    matrices = [by_rows(chunk) for chunk in chunks]
    if any(matrix.shape[0] != height for matrix in matrices):
        raise InputError(f"A block of the Dask array has {matrices[0].shape[0]} rows, but its chunks say {height}.")
    return stack_columns([slice_rows(matrix, start, stop) for matrix in matrices])


class _Widened(NamedTuple):
    part: Any
    last: Array
    as_columns: Callable[[Array], Matrix]

    def blocks(self) -> Iterator[Matrix]:
        for rows, block in blocks_with_rows(self.part):
            block = as_block(block, float_type(block.dtype), summed=False)
            yield stack_columns([block, self.as_columns(self.last[rows])])


def _as_one_column(values: Array) -> Array:
    return values.reshape(-1, 1)


class Widened(RowSource):
    """Features with more columns, which are made from a vector."""

    def __init__(
        self, features: RowSource, last: RowSource, as_columns: Callable[[Array], Matrix] = _as_one_column
    ) -> None:
        self.features = features
        self.last = last
        self.n_rows = features.n_rows
        self.row_bytes = features.row_bytes
        self.as_columns = as_columns

    def graph(self) -> Graph:
        return self.features.graph() | self.last.graph()

    def edges(self, rows: int) -> list[int]:
        return self.features.edges(rows)

    def part(self, start: int, stop: int) -> Any:
        return call(_Widened, self.features.part(start, stop), self.last.part(start, stop), self.as_columns)


@dataclass
class Constant(RowSource):
    n_rows: int
    value: float

    def part(self, start: int, stop: int) -> Any:
        return call(np.full, stop - start, self.value)
