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
from numpy.typing import DTypeLike

from rpdask.encoding.schema import NO_SCHEMA, Schema
from rpdask.errors import InputError
from rpdask.native.jit import Array, Matrix
from rpdask.native.matrices import BLOCK_BYTES, check_shape, csr, float_type, rows_in, sparse_edges
from rpdask.store.table import Role

BIN_ENTRIES = 2**20  # of a sparse array, read or sorted in memory at a time
_MAX_CHUNK_BYTES = 4 * 2**30  # HDF5 and zarr can only decompress a chunk whole

Sliceable = Any  # an array in memory or on disk: anything with a shape, a dtype and slicing
Entries = tuple[Array, Array, Array]  # rows, columns and values


class RowSlice(NamedTuple):
    """Rows that a task can read by themselves."""

    n_rows: int
    load: Callable[[], Matrix]
    n_entries: int | None = None


Stream = Callable[[Path], Iterable[Matrix]]
"""Gives all rows in one task, with the help of a scratch folder."""


@dataclass
class MatrixFile:
    """A matrix that has yet to be read."""

    rows: list[RowSlice] | Stream
    shape: tuple[int, ...]
    dtype: DTypeLike
    sparse: bool
    vectors: dict[Hashable, Array] = field(default_factory=dict)
    """Labels, weights, ids and kept columns, as a `Table` names them."""
    schema: Schema = NO_SCHEMA
    steps: tuple[Callable[[Matrix], Matrix], ...] = ()
    """What is done to each block."""

    def __post_init__(self) -> None:
        check_shape(self.shape)
        float_type(self.dtype)  # refuses what is no number
        labels = self.vectors.get(Role.LABELS)
        if labels is not None and labels.shape[:1] != self.shape[:1]:
            raise InputError(f"There are {self.shape[0]:,} rows but {labels.size:,} labels.")


def oriented(shape: tuple[int, ...], transpose: bool) -> tuple[int, ...]:
    return shape[::-1] if transpose else shape


def load_slices(slices: list[RowSlice]) -> Iterator[Matrix]:
    return (rows.load() for rows in slices)


def dense_slices(array: Sliceable, transpose: bool = False) -> list[RowSlice]:
    """Cut an array's rows, or its columns, into blocks. A block grows up to eightfold to be as tall as a chunk."""
    check_shape(array.shape)
    n_rows, width = oriented(array.shape, transpose)
    chunks = oriented(getattr(array, "chunks", None) or (1, 1), transpose)
    if prod(chunks) * array.dtype.itemsize > _MAX_CHUNK_BYTES:
        raise InputError(f"One of its chunks takes more than {_MAX_CHUNK_BYTES >> 30} GB. Write smaller ones.")
    height = max(rows_in(BLOCK_BYTES, 8 * width), min(chunks[0], rows_in(8 * BLOCK_BYTES, 8 * width)))
    return [
        RowSlice(min(height, n_rows - start), partial(_load_dense, array, slice(start, start + height), transpose))
        for start in range(0, n_rows, height)
    ]


def _load_dense(array: Sliceable, rows: slice, transpose: bool) -> Array:
    return array[:, rows].T if transpose else array[rows]


def compressed_rows(
    values: Sliceable, indices: Sliceable, indptr: Sliceable, *, shape: tuple[int, ...], by_row: bool
) -> list[RowSlice] | Stream:
    """Return the rows of a CSR array as slices, or those of a CSC array as a stream, since they need sorting."""
    starts = np.asarray(indptr[:], np.int64)
    n_major = shape[0] if by_row else shape[1]
    n_entries = min(values.shape[0], indices.shape[0])
    if len(starts) != n_major + 1 or starts[0] or starts[-1] > n_entries or (np.diff(starts) < 0).any():
        raise InputError("The sparse matrix is damaged: its indptr does not describe its entries.")
    if not by_row:
        return partial(_stream_csc, values, indices, starts, shape)
    cuts = (starts[first : last + 1] for first, last in pairwise(sparse_edges(starts, BIN_ENTRIES)))
    return [
        RowSlice(len(cut) - 1, partial(_load_csr, values, indices, cut, shape[1]), int(cut[-1] - cut[0]))
        for cut in cuts
    ]


def _load_csr(values: Sliceable, indices: Sliceable, starts: Array, width: int) -> Matrix:
    first, last = int(starts[0]), int(starts[-1])
    floats = values[first:last].astype(float_type(values.dtype), copy=False)
    return csr(floats, indices[first:last], starts - first, width)


def _stream_csc(
    values: Sliceable, indices: Sliceable, starts: Array, shape: tuple[int, ...], scratch: Path
) -> Iterator[Matrix]:
    n_entries = int(starts[-1])
    entries = (
        (indices[start:stop], np.searchsorted(starts, np.arange(start, stop), "right") - 1, values[start:stop])
        for start, stop in pairwise([*range(0, n_entries, BIN_ENTRIES), n_entries])
    )
    return rows_from_entries(entries, shape, n_entries, float_type(values.dtype), scratch)


def rows_from_entries(
    entries: Iterable[Entries], shape: tuple[int, ...], n_entries: int, dtype: DTypeLike, scratch: Path
) -> Iterator[Matrix]:
    """Yield CSR blocks from entries in any order, by a bucket sort on disk. Repeated entries are summed."""
    n_rows, width = shape
    folder = Path(mkdtemp(dir=scratch))
    height = int(np.clip(n_rows * BIN_ENTRIES / max(n_entries, 1), 1, BIN_ENTRIES))
    record = np.dtype([("row", np.int64), ("column", np.int64), ("value", dtype)])
    for rows, columns, values in entries:
        rows = rows.astype(np.int64, copy=False)
        if len(rows) and not (min(rows.min(), columns.min()) >= 0 and rows.max() < n_rows and columns.max() < width):
            raise InputError(f"An entry lies outside the matrix's stated size, {n_rows:,} x {width:,}.")
        order = np.argsort(rows // height, kind="stable")
        records = np.empty(len(rows), record)
        records["row"], records["column"], records["value"] = rows[order], columns[order], values[order]
        bins, firsts = np.unique(records["row"] // height, return_index=True)
        for number, binned in zip(bins, np.split(records, firsts[1:]), strict=False):
            with (folder / str(number)).open("ab") as file:
                file.write(binned.data)
    for number, start in enumerate(range(0, n_rows, height)):
        path = folder / str(number)
        records = np.fromfile(path, record) if path.exists() else np.empty(0, record)
        path.unlink(missing_ok=True)
        coordinates = records["row"] - start, records["column"]
        yield sp.csr_array((records["value"], coordinates), (min(height, n_rows - start), width))
