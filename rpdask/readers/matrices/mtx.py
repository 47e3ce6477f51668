"""Matrix Market files. Coordinates are streamed, and a dense array is left to SciPy."""

import io
import re
import warnings
from collections.abc import Hashable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import scipy

from rpdask.encoding.schema import Schema
from rpdask.errors import InputError
from rpdask.native.jit import Array, Matrix
from rpdask.readers.matrices.arrays import Entries, MatrixFile, dense_slices, load_slices, oriented, rows_from_entries
from rpdask.readers.options import Reading
from rpdask.readers.text import head_of, read_all, whole_file
from rpdask.store.remote_sources import Source
from rpdask.store.table import ID

_MAX_ROWS = 2**36  # more in a header is damage


class _CoordinateFile(NamedTuple):
    path: Source
    n_header_lines: int
    n_entries: int
    has_values: bool
    symmetry: str
    transpose: bool

    def rows(self, shape: tuple[int, ...], scratch: Path) -> Iterator[Matrix]:
        return rows_from_entries(self._entries(), shape, self.n_entries, np.float64, scratch)

    def _entries(self) -> Iterator[Entries]:
        n_read = 0
        for numbers in self._parse():
            rows, columns = (numbers[:, :2].astype(np.int64) - 1).T
            if self.transpose:
                rows, columns = columns, rows
            values = numbers[:, 2] if self.has_values else np.ones(len(rows))
            n_read += len(rows)
            yield rows, columns, values
            if self.symmetry != "general":
                mirrored = rows != columns
                yield columns[mirrored], rows[mirrored], values[mirrored] * (-1 if "skew" in self.symmetry else 1)
        if n_read != self.n_entries:
            raise InputError(f"It has {n_read:,} entries, but its header says {self.n_entries:,}. It may be cut off.")

    def _parse(self) -> Iterator[Array]:
        width = 3 if self.has_values else 2
        n_lines = 0
        for piece in whole_file(self.path).pieces():
            n_skipped = 0 if n_lines else self.n_header_lines
            lines = piece.decode(errors="replace").split("\n")[n_skipped:]
            try:
                with warnings.catch_warnings(action="ignore"):  # about a piece without entries
                    numbers = np.loadtxt(lines, comments="%", ndmin=2)
                if numbers.size and (numbers.shape[1] != width or (numbers[:, :2] % 1).any()):
                    raise ValueError
            except ValueError:
                entry = re.compile(rf"\s*(\d+\s+\d+(\s+[-+.\deE]+){{{width - 2}}})?\s*(%.*)?")
                index = next((index for index, line in enumerate(lines) if not entry.fullmatch(line)), 0)
                form = "a row, a column and a value" if self.has_values else "a row, a column"
                number = n_lines + n_skipped + index + 1
                raise InputError(f"{self.path}, line {number}: an entry is not {form}.") from None
            yield numbers.reshape(-1, width)
            n_lines += piece.count(b"\n")


def _dense_rows(path: Source, transpose: bool, _scratch: Path) -> Iterator[Matrix]:
    return load_slices(dense_slices(scipy.io.mmread(io.BytesIO(read_all(path))), transpose))


def read_matrix_market(
    path: Source, reading: Reading, ids: Array | None = None, names: Array | None = None
) -> MatrixFile:
    """Open a file. ``ids`` and ``names`` are the barcodes and features of a 10x folder."""
    lines = head_of(path).split("\n")
    try:
        n_header_lines = next(number for number, line in enumerate(lines, 1) if line.strip()[:1] not in ("", "%"))
        header = "\n".join(lines[:n_header_lines]) + "\n"
        n_rows, n_columns, n_entries, form, field, symmetry = scipy.io.mminfo(io.StringIO(header))
    except (ValueError, StopIteration, OverflowError) as error:
        raise InputError(f"Its Matrix Market header is damaged ({error}).") from error
    transpose = reading.options.transpose or reading.trained.transpose
    shape = oriented((n_rows, n_columns), transpose)
    if field == "complex" or shape[0] > _MAX_ROWS:
        raise InputError(f"It holds complex numbers, or claims more than {_MAX_ROWS:,} rows.")
    if ids is not None and names is not None and (len(ids), len(names)) != shape:
        raise InputError(
            f"There are {len(ids):,} barcodes and {len(names):,} features, but the matrix is {shape[1]:,} x "
            f"{shape[0]:,}."
        )
    if form == "array":
        rows = partial(_dense_rows, path, transpose)
        return MatrixFile(rows, shape, np.float64, sparse=False, schema=Schema(transpose=transpose))
    file = _CoordinateFile(path, n_header_lines, n_entries, field != "pattern", symmetry, transpose)
    vectors: dict[Hashable, Array] = {} if ids is None else {ID: ids}
    schema = Schema(transpose=transpose) if names is None else Schema(feature_names=names)
    return MatrixFile(partial(file.rows, shape), shape, np.float64, sparse=True, vectors=vectors, schema=schema)


def first_values(path: Source) -> Array:
    """Return the values in the file's first lines, or none if a line is damaged: the full read reports that."""
    lines = [line.split() for line in head_of(path).split("\n") if line.strip() and line[0] != "%"]
    with suppress(ValueError):
        return np.array([cells[2] for cells in lines[1:] if len(cells) == 3], float)
    return np.empty(0)
