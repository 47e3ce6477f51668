"""Matrix Market files."""

import io
import re
import warnings
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import scipy

from rpdask.errors import InputError
from rpdask.native.jit import Array, Matrix
from rpdask.readers.matrices.arrays import MatrixFile, blocks_of, dense_slices, rows_from_entries
from rpdask.readers.options import Reading
from rpdask.readers.text import head_of, whole
from rpdask.store.remote_sources import Source
from rpdask.store.table import ID

_MAX_ROWS = 2**36  # more in a header is damage


def _numbers(path: Source, n_columns: int, skipped: int) -> Iterator[Array]:
    n_lines = 0
    for piece in whole(path).pieces():
        lines = piece.decode(errors="replace").split("\n")[skipped:]
        try:
            with warnings.catch_warnings(action="ignore"):  # about a piece without entries
                numbers = np.loadtxt(lines, comments="%", ndmin=2)
            if numbers.size and (numbers.shape[1] != n_columns or (numbers[:, :2] % 1).any()):
                raise ValueError
        except ValueError:
            entry = re.compile(rf"\s*(\d+\s+\d+(\s+[-+.\deE]+){{{n_columns - 2}}})?\s*(%.*)?")
            line = n_lines + skipped + 1 + next((i for i, line in enumerate(lines) if not entry.fullmatch(line)), 0)
            raise InputError(
                f"{path}, line {line}: an entry is not a row, a column{' and a value' * (n_columns - 2)}."
            ) from None
        yield numbers.reshape(-1, n_columns)
        n_lines, skipped = n_lines + piece.count(b"\n"), 0


class _Entries(NamedTuple):
    path: Source
    skipped: int
    number: int
    field: str
    symmetry: str
    transpose: bool

    def read(self) -> Iterator[tuple[Array, Array, Array]]:
        count = 0
        for numbers in _numbers(self.path, 2 if self.field == "pattern" else 3, self.skipped):
            rows, columns = (numbers[:, :2].astype(np.int64) - 1).T[:: -1 if self.transpose else 1]
            values, count = np.ones(len(rows)) if self.field == "pattern" else numbers[:, 2], count + len(rows)
            yield rows, columns, values
            if self.symmetry != "general":
                off = rows != columns
                yield columns[off], rows[off], values[off] * (-1 if "skew" in self.symmetry else 1)
        if count != self.number:
            raise InputError(f"It has {count:,} entries, but its header says {self.number:,}. It may be cut off.")


def _sparse_rows(entries: _Entries, shape: tuple[int, int], scratch: Path) -> Iterator[Matrix]:
    return rows_from_entries(entries.read(), shape, entries.number, np.float64, scratch)


def _dense_rows(path: Source, transpose: bool, _scratch: Path) -> Iterator[Matrix]:
    return blocks_of(dense_slices(scipy.io.mmread(io.BytesIO(b"".join(whole(path).pieces()))), transpose))


def read_matrix_market(
    path: Source, reading: Reading, ids: Array | None = None, names: Array | None = None
) -> MatrixFile:
    lines, transpose = head_of(path).split("\n"), reading.options.transpose or reading.trained.get("transpose", False)
    try:
        skipped = next(
            number for number, line in enumerate(lines, 1) if line.strip() and not line.lstrip().startswith("%")
        )
        n_rows, n_columns, n_entries, form, field, symmetry = scipy.io.mminfo(
            io.StringIO("\n".join([*lines[:skipped], ""]))
        )
    except (ValueError, StopIteration, OverflowError) as error:
        raise InputError(f"Its Matrix Market header is damaged ({error}).") from error
    shape = (n_columns, n_rows) if transpose else (n_rows, n_columns)
    if field == "complex" or shape[0] > _MAX_ROWS:
        raise InputError(f"It holds complex numbers, or claims more than {_MAX_ROWS:,} rows.")
    if ids is not None and names is not None and (len(ids), len(names)) != shape:
        raise InputError(
            f"There are {len(ids):,} barcodes and {len(names):,} features, but the matrix is {shape[1]:,} x "
            f"{shape[0]:,}."
        )
    if form == "array":
        return MatrixFile(partial(_dense_rows, path, transpose), shape, np.float64, False, {}, {"transpose": transpose})
    rows = partial(_sparse_rows, _Entries(path, skipped, n_entries, field, symmetry, transpose), shape)
    schema = {"transpose": transpose} if names is None else {"feature_names": names}
    return MatrixFile(rows, shape, np.float64, True, {} if ids is None else {ID: ids}, schema)


def first_values(path: Source) -> Array:
    lines = [line.split() for line in head_of(path).split("\n") if line.strip() and line[0] != "%"]
    with suppress(ValueError):  # reading them all tells the line
        return np.array([cells[2] for cells in lines[1:] if len(cells) == 3], float)
    return np.empty(0)
