"""What the readers of plain matrices share."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from math import prod
from pathlib import Path
from typing import Any, NamedTuple

from rpdask.errors import InputError
from rpdask.native.jit import Array, Matrix
from rpdask.native.matrices import BLOCK_BYTES, check_shape, float_type, rows_in
from rpdask.readers.options import MAX_DECOMPRESSED_BYTES
from rpdask.store.table import Role


class Slice(NamedTuple):
    """Rows that a task can read by themselves."""

    n_rows: int
    load: Callable[[], Matrix]
    n_entries: int | None = None


Slices = list[Slice]
Stream = Callable[[Path], Iterable[Matrix]]
"""Gives all rows in one task, with the help of a scratch folder."""


@dataclass
class MatrixFile:
    rows: Slices | Stream
    shape: tuple[int, ...]
    dtype: Any
    sparse: bool
    vectors: dict[Hashable, Array] = field(default_factory=dict)
    """As a `Table` names them."""
    schema: dict[str, Any] = field(default_factory=dict)
    steps: tuple[Callable[[Matrix], Matrix], ...] = ()
    """What is done to each block."""

    def __post_init__(self) -> None:
        check_shape(self.shape)
        float_type(self.dtype)  # refuses what is no number
        if (labels := self.vectors.get(Role.LABELS)) is not None and labels.shape[:1] != self.shape[:1]:
            raise InputError(f"There are {self.shape[0]:,} rows but {labels.size:,} labels.")


def _sliced(array: Any, rows: slice, transpose: bool) -> Array:
    return array[:, rows].T if transpose else array[rows]


def dense_slices(array: Any, transpose: bool = False) -> Slices:
    """The rows of anything that can be sliced, or its columns."""
    check_shape(array.shape)
    chunks, (n_rows, width) = getattr(array, "chunks", None) or (1, 1), array.shape[:: -1 if transpose else 1]
    if prod(chunks) * array.dtype.itemsize > MAX_DECOMPRESSED_BYTES:
        raise InputError(f"One of its chunks takes more than {MAX_DECOMPRESSED_BYTES >> 30} GB. Write smaller ones.")
    height = max(rows_in(BLOCK_BYTES, 8 * width), min(chunks[transpose], rows_in(8 * BLOCK_BYTES, 8 * width)))
    return [
        Slice(min(height, n_rows - start), partial(_sliced, array, slice(start, start + height), transpose))
        for start in range(0, n_rows, height)
    ]


def blocks_of(slices: Slices) -> Iterator[Matrix]:
    return (own.load() for own in slices)
