"""Columns whose rows tasks read piece by piece: from a file, or from a worker's spool."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from rpdask.engine.columns import Column
from rpdask.engine.partitions import Partition, Partitioning
from rpdask.engine.rows import Rows
from rpdask.errors import InputError
from rpdask.native.jit import Array, Matrix
from rpdask.native.matrices import sparse_row_bytes, split_rows, stack_vectors
from rpdask.runtime.graph import TaskGraph, call
from rpdask.runtime.spill import SpillFile, spooled
from rpdask.store.table import Piece, Role, from_batch

Check = Callable[[Callable[[], Matrix], int], Matrix]
"""Gets a function that reads some rows, and the number of the first."""
Sizes = list[tuple[int, int | None]]
"""The rows of each block, and its entries if it is sparse."""


class _Cut(NamedTuple):
    """Some rows of a piece."""

    read: Callable[[Any, Hashable, slice], Any]
    spool: Any
    place: int
    column: Hashable
    first_row: int
    start: int
    stop: int

    def values(self) -> Any:
        return self.read(
            None if self.spool is None else self.spool[self.place], self.column, slice(self.start, self.stop)
        )


class _UnreadPieces:
    def __init__(self, check: Check | None, *cuts: _Cut) -> None:
        self.check, self.cuts = check, cuts

    def blocks(self) -> Iterator[Matrix]:
        for cut in self.cuts:
            yield from split_rows(self.check(cut.values, cut.first_row + cut.start) if self.check else cut.values())


def _vector(*cuts: _Cut) -> Array:
    return stack_vectors([cut.values() for cut in cuts])


class PiecedVector(Column):
    def __init__(self, pieces: Sequence[Piece], column: Hashable, dtype: Any = None) -> None:
        self.pieces, self.column, self.dtype = [piece for piece in pieces if piece.n_rows], column, dtype
        self.starts = np.cumsum([0, *(piece.n_rows for piece in self.pieces)])
        self.n_rows = int(self.starts[-1])

    def edges(self, rows: int) -> list[int]:
        """No part needs two spools, which might lie on two workers."""
        edges, starts = [0], self.starts.tolist()
        for start, (before, piece) in zip(starts[1:-1], pairwise(self.pieces), strict=True):
            if start - edges[-1] >= rows or piece.spool is not before.spool:
                edges.append(start)
        return [*edges, self.n_rows]

    def _between(self, start: int, stop: int) -> range:
        return range(np.searchsorted(self.starts, start, "right") - 1, np.searchsorted(self.starts, stop))

    def _cuts(self, start: int, stop: int) -> Iterator[Any]:
        for number in self._between(start, stop):
            piece, first = self.pieces[number], int(self.starts[number])
            rows = max(0, start - first), min(stop - first, piece.n_rows)
            yield call(_Cut, piece.read, piece.spool, piece.place, self.column, first, *rows)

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


def spool_features(spool: Any, blocks: Iterable[Matrix]) -> Sizes:
    sizes: Sizes = []
    for X in blocks:
        spool.add({Role.FEATURES: X})
        sizes.append((X.shape[0], X.nnz if sp.issparse(X) else None))
    return sizes


def spooled_pieces(sizes: Sizes | InputError, places: list[tuple[Any, int]]) -> list[Piece]:
    """From a job that ended with `spool_features`."""
    if isinstance(sizes, InputError):
        raise sizes
    sized = zip(sizes, places, strict=True)
    return [Piece(n_rows, from_batch, *place, n_entries) for (n_rows, n_entries), place in sized]


def _stage(spool: SpillFile, partition: Partition) -> Sizes:
    return spool_features(spool, sparse_blocks(partition))


def staged(data: Rows) -> Rows:
    """The same rows, mapped once and then spooled as sparse ones, so that the number of their entries is known."""
    tasks = TaskGraph("encode")
    nodes = Partitioning(data.features_only()).nodes(tasks)
    pieces = [piece for job in spooled(_stage, zip(nodes), tasks.name, tasks.graph) for piece in spooled_pieces(*job)]
    features = PiecedFeatures(pieces, data.dtype)
    return replace(data, features=features, source_width=data.n_features, source_sparse=True, steps=(), trusted=True)
