"""What the readers of matrices share: row slices of dense, CSR, CSC and coordinate arrays."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise
from math import prod
from pathlib import Path
from tempfile import mkdtemp
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from rpdask.errors import InputError
from rpdask.native.jit import Array, Matrix
from rpdask.native.matrices import BLOCK_BYTES, check_shape, csr, float_type, rows_in, sparse_edges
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


BIN_ENTRIES = 2**20  # sorted in memory at a time


def rows_from_entries(
    entries: Iterable[tuple[Array, Array, Array]], shape: tuple[int, int], n_entries: int, dtype: Any, scratch: Path
) -> Iterator[Matrix]:
    """Each of ``entries`` is rows, columns and values. Yields CSR blocks, with repeated entries summed."""
    folder, height = (
        Path(mkdtemp(dir=scratch)),
        int(np.clip(shape[0] * BIN_ENTRIES / max(n_entries, 1), 1, BIN_ENTRIES)),
    )
    record = np.dtype([("row", np.int64), ("column", np.int64), ("value", dtype)])
    for narrow_rows, columns, values in entries:
        rows = narrow_rows.astype(np.int64, copy=False)
        if len(rows) and not (
            min(rows.min(), columns.min()) >= 0 and rows.max() < shape[0] and columns.max() < shape[1]
        ):
            raise InputError(f"An entry lies outside the matrix's stated size, {shape[0]:,} x {shape[1]:,}.")
        order = np.argsort(rows // height, kind="stable")
        records = np.empty(len(rows), record)
        records["row"], records["column"], records["value"] = rows[order], columns[order], values[order]
        bins, firsts = np.unique(records["row"] // height, return_index=True)
        for number, own in zip(bins, np.split(records, firsts[1:]), strict=False):
            with (folder / str(number)).open("ab") as file:
                file.write(own.data)
    for number, start in enumerate(range(0, shape[0], height)):
        own = np.fromfile(folder / str(number), record) if (folder / str(number)).exists() else np.empty(0, record)
        (folder / str(number)).unlink(missing_ok=True)
        yield sp.csr_array(
            (own["value"], (own["row"] - start, own["column"])), (min(height, shape[0] - start), shape[1])
        )


def compressed_rows(values: Any, indices: Any, indptr: Any, *, shape: tuple[int, ...], by_row: bool) -> Slices | Stream:
    starts, n_entries = np.asarray(indptr[:], np.int64), min(values.shape[0], indices.shape[0])
    if len(starts) != shape[not by_row] + 1 or starts[0] or starts[-1] > n_entries or (np.diff(starts) < 0).any():
        raise InputError("The sparse matrix is damaged: its indptr does not describe its entries.")
    if not by_row:
        return partial(_from_columns, values, indices, starts, (shape[0], shape[1]))
    cuts = (starts[first : last + 1] for first, last in pairwise(sparse_edges(starts, BIN_ENTRIES)))
    return [Slice(len(own) - 1, partial(_rows, values, indices, own, shape[1]), int(own[-1] - own[0])) for own in cuts]


def _rows(values: Any, indices: Any, starts: Array, width: int) -> Matrix:
    own = slice(int(starts[0]), int(starts[-1]))
    return csr(values[own].astype(float_type(values.dtype), copy=False), indices[own], starts - own.start, width)


def _from_columns(values: Any, indices: Any, starts: Array, shape: tuple[int, int], scratch: Path) -> Iterator[Matrix]:
    def entries() -> Iterator[tuple[Array, Array, Array]]:
        for start, stop in pairwise([*range(0, starts[-1], BIN_ENTRIES), int(starts[-1])]):
            yield indices[start:stop], np.searchsorted(starts, np.arange(start, stop), "right") - 1, values[start:stop]

    return rows_from_entries(entries(), shape, int(starts[-1]), float_type(values.dtype), scratch)
