"""Some of a data set's rows, without a copy of any. The driver keeps one bit a row."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from rpdask.engine.columns import Column, placed_blocks, recoded
from rpdask.engine.rows import Labels, Rows
from rpdask.errors import InputError
from rpdask.native.jit import Array, Matrix
from rpdask.runtime.graphs import Graph, call, literal, new_name
from rpdask.runtime.scheduling import compute

# a few MB on the driver at a time; a running count for each 512 bytes of a mask
PIECE_ROWS, _COUNTED_BITS = 2**20, 2**12


class Mask:
    def __init__(self, pieces: Iterable[Array]) -> None:
        """From Booleans. The length of every piece but the last is a multiple of 8."""
        packed, self.length = [], 0
        for piece in pieces:
            packed.append(np.packbits(piece))
            self.length += len(piece)
        self.packed = np.concatenate(packed)
        counts = np.pad(np.bitwise_count(self.packed), (0, -len(self.packed) % (_COUNTED_BITS // 8)))
        self.counted = np.append(0, np.cumsum(counts.reshape(-1, _COUNTED_BITS // 8).sum(axis=1, dtype=np.int64)))

    def __invert__(self) -> "Mask":
        starts = range(0, self.length, PIECE_ROWS)
        return Mask(~self.bits(start, min(start + PIECE_ROWS, self.length)) for start in starts)

    def bits(self, start: int, stop: int) -> Array:
        return np.unpackbits(self.packed[start // 8 : -(-stop // 8)])[start % 8 :][: stop - start].view(bool)

    def chosen_before(self, row: int) -> int:
        return int(self.counted[row // _COUNTED_BITS] + self.bits(row - row % _COUNTED_BITS, row).sum())

    def row_of(self, number: int) -> int:
        """Where the chosen row of this number lies."""
        block = int(np.searchsorted(self.counted, number, "right")) - 1
        start = block * _COUNTED_BITS
        return start + int(np.flatnonzero(self.bits(start, start + _COUNTED_BITS))[number - self.counted[block]])


class _Masked(NamedTuple):
    part: Any
    mask: Array

    def blocks(self) -> Iterator[Matrix]:
        for rows, block in placed_blocks(self.part):
            if self.mask[rows].any():
                yield block[np.flatnonzero(self.mask[rows])]
            del block


def _select(part: Any, packed: Array, count: int) -> Any:
    mask = np.unpackbits(packed, count=count).view(bool)
    return part[mask] if isinstance(part, np.ndarray) and part.ndim == 1 else _Masked(part, mask)


class _Subset(Column):
    def __init__(self, column: Column, mask: Mask) -> None:
        self.column, self.mask, self.n_rows = column, mask, int(mask.counted[-1])
        self.dtype, self.row_bytes, self.folder = column.dtype, column.row_bytes, column.folder

    def graph(self) -> Graph:
        return self.column.graph()

    def edges(self, rows: int) -> list[int]:
        return sorted(set(map(self.mask.chosen_before, self.column.edges(rows))))

    def part(self, start: int, stop: int) -> Any:
        first, last = self.mask.row_of(start), self.mask.row_of(stop - 1) + 1
        packed = literal(np.packbits(self.mask.bits(first, last)))
        return call(_select, self.column.part(first, last), packed, last - first)


def pieces(column: Column, first: int = 0, count: int | None = None) -> Iterator[Array]:
    """A column of one small value a row, on the driver, in pieces that do not depend on how it is chunked."""
    stop = column.n_rows if count is None else first + count
    for start in range(first, stop, PIECE_ROWS):
        key, part = new_name("labels"), column.part(start, min(start + PIECE_ROWS, stop))
        yield compute(column.graph() | {key: call(np.asarray, part, key=key)}, [key], name="labels", parts=[])[0][0]


def subset(data: Rows, mask: Mask) -> Rows:
    """Classes that lose all their rows are gone."""
    if not mask.counted[-1]:
        raise InputError("The selection holds no rows.")
    labels = None
    if data.labels:
        codes, counts = _Subset(data.labels.codes, mask), np.zeros(len(data.labels.classes), np.int64)
        for number, piece in enumerate(pieces(data.labels.codes)):
            own = piece[mask.bits(number * PIECE_ROWS, number * PIECE_ROWS + len(piece))]
            counts += np.bincount(own[own >= 0], minlength=len(counts))
        if (present := counts > 0).any():
            classes, counts = data.labels.classes[present], counts[present]
            labels = Labels(recoded(codes, np.cumsum(present) - 1), classes, counts, counts)
    obs: dict[str, Column] = {name: _Subset(column, mask) for name, column in data.obs.items()}
    weights = data.weights and _Subset(data.weights, mask)
    return replace(data, features=_Subset(data.features, mask), labels=labels, obs=obs, weights=weights, chosen=None)
