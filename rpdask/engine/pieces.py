"""Columns whose rows tasks read piece by piece: from a file, or from a worker's spill file."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from rpdask.engine.partitions import Partition, Partitioning
from rpdask.engine.rows import Rows
from rpdask.engine.sources import RowSource
from rpdask.errors import InputError
from rpdask.native.jit import Array, Matrix
from rpdask.native.matrices import sparse_row_bytes, split_rows, stack_vectors
from rpdask.runtime.graph import TaskGraph, call
from rpdask.runtime.spill import SpillFile, map_spilling
from rpdask.store.table import Piece, Role, from_batch

Check = Callable[[Callable[[], Matrix], int], Matrix]
"""Gets a function that reads some rows, and the number of the first."""
Sizes = list[tuple[int, int | None]]
"""The rows of each block, and its entries if it is sparse."""


class _Cut(NamedTuple):
    """Some rows of a piece."""

    read: Callable[[Any, Hashable, slice], Any]
    spill: Any
    batch_index: int
    column: Hashable
    first_row: int
    start: int
    stop: int

    def values(self) -> Any:
        return self.read(
            None if self.spill is None else self.spill[self.batch_index], self.column, slice(self.start, self.stop)
        )


class _UnreadPieces:
    def __init__(self, check: Check | None, *cuts: _Cut) -> None:
        self.check = check
        self.cuts = cuts

    def blocks(self) -> Iterator[Matrix]:
        for cut in self.cuts:
            yield from split_rows(self.check(cut.values, cut.first_row + cut.start) if self.check else cut.values())


def _vector(*cuts: _Cut) -> Array:
    return stack_vectors([cut.values() for cut in cuts])


class PiecedVector(RowSource):
    def __init__(self, pieces: Sequence[Piece], column: Hashable, dtype: Any = None) -> None:
        self.pieces = [piece for piece in pieces if piece.n_rows]
        self.column = column
        self.dtype = dtype
        self.starts = np.cumsum([0, *(piece.n_rows for piece in self.pieces)])
        self.n_rows = int(self.starts[-1])

    def edges(self, rows: int) -> list[int]:
        """No part needs two spills, which might lie on two workers."""
        edges = [0]
        starts = self.starts.tolist()
        for start, (before, piece) in zip(starts[1:-1], pairwise(self.pieces), strict=True):
            if start - edges[-1] >= rows or piece.spill is not before.spill:
                edges.append(start)
        return [*edges, self.n_rows]

    def _between(self, start: int, stop: int) -> range:
        return range(np.searchsorted(self.starts, start, "right") - 1, np.searchsorted(self.starts, stop))

    def _cuts(self, start: int, stop: int) -> Iterator[Any]:
        for number in self._between(start, stop):
            piece = self.pieces[number]
            first = int(self.starts[number])
            rows = max(0, start - first), min(stop - first, piece.n_rows)
            yield call(_Cut, piece.read, piece.spill, piece.batch_index, self.column, first, *rows)

    def part(self, start: int, stop: int) -> Any:
        return call(_vector, *self._cuts(start, stop))


class PiecedFeatures(PiecedVector):
    def __init__(self, pieces: Sequence[Piece], dtype: np.dtype[Any], check: Check | None = None) -> None:
        super().__init__(pieces, Role.FEATURES)
        self.check = check
        if self.n_rows and (n_entries := self.n_entries(0, self.n_rows)) is not None:
            self.row_bytes = sparse_row_bytes(n_entries, self.n_rows, dtype)

    def n_entries(self, start: int, stop: int) -> int | None:
        numbers = self._between(start, stop)
        counts = [count for number in numbers if (count := self.pieces[number].n_entries) is not None]
        whole = (self.starts[numbers.start], self.starts[numbers.stop]) == (start, stop)
        return sum(counts) if whole and len(counts) == len(numbers) else None

    def part(self, start: int, stop: int) -> Any:
        return call(_UnreadPieces, self.check, *self._cuts(start, stop))


def sparse_blocks(partition: Partition) -> Iterator[Matrix]:
    return (block.X if sp.issparse(block.X) else sp.csr_array(block.X) for block in partition.blocks())


def spill_features(spill: Any, blocks: Iterable[Matrix]) -> Sizes:
    sizes: Sizes = []
    for X in blocks:
        spill.add({Role.FEATURES: X})
        sizes.append((X.shape[0], X.nnz if sp.issparse(X) else None))
    return sizes


def spilled_pieces(sizes: Sizes | InputError, locations: list[tuple[Any, int]]) -> list[Piece]:
    """Return the pieces of a job that ended with `spill_features`."""
    if isinstance(sizes, InputError):
        raise sizes
    sized = zip(sizes, locations, strict=True)
    return [Piece(n_rows, from_batch, *location, n_entries) for (n_rows, n_entries), location in sized]


def _stage(spill: SpillFile, partition: Partition) -> Sizes:
    return spill_features(spill, sparse_blocks(partition))


def spilled_rows(data: Rows) -> Rows:
    """Map the rows once and spill them as sparse ones, so that the number of their entries is known."""
    tasks = TaskGraph("encode")
    nodes = Partitioning(data.features_only()).nodes(tasks)
    pieces = [
        piece for job in map_spilling(_stage, zip(nodes), tasks.name, tasks.graph) for piece in spilled_pieces(*job)
    ]
    features = PiecedFeatures(pieces, data.dtype)
    return replace(data, features=features, source_width=data.n_features, source_sparse=True, steps=(), trusted=True)
