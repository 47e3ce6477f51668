"""``.npy`` files, ``.npz`` files with ``X`` and ``y``, and SciPy's sparse ``.npz``. Nothing is unpickled."""

import shutil
import zipfile
import zlib
from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from math import prod
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from numpy.lib import format as npy

from rpdask.errors import InputError
from rpdask.native.jit import Array, Matrix
from rpdask.native.matrices import by_rows, split_rows
from rpdask.readers.matrices.arrays import MatrixFile, compressed_rows, dense_slices, load_slices, oriented
from rpdask.readers.options import Reading
from rpdask.store.remote_sources import Source
from rpdask.store.table import Role

SIGNATURE = b"\x93NUMPY"
_COPIED_BYTES = 2**23  # at a time


class _NpyHeader(NamedTuple):
    shape: tuple[int, ...]
    fortran_order: bool
    dtype: np.dtype[Any]


def _read_header(file: IO[bytes], name: str, size: int) -> _NpyHeader:
    try:
        read = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
        header = _NpyHeader(*read(file))
        if header.dtype.hasobject or min(header.shape, default=0) < 0:
            raise ValueError(f"its type is {header.dtype}, and its shape {header.shape}")
        if prod(header.shape) * header.dtype.itemsize > size - file.tell():
            raise ValueError("it is cut off")
    except (ValueError, EOFError, OverflowError) as error:
        raise InputError(f"{name} is damaged, or holds pickled objects, which are not read ({error})") from error
    return header


class NpyArray:
    """An array in a file, of which any task can read some rows or columns."""

    def __init__(self, path: Source) -> None:
        self.path = path
        with path.open("rb") as file:
            self.shape, self.fortran_order, self.dtype = _read_header(file, path.name, path.stat().st_size)
            self.offset = file.tell()

    def load(self) -> Array:
        with self.path.open("rb") as file:
            return np.load(file, allow_pickle=False)

    def __getitem__(self, key: slice | tuple[slice, slice]) -> Array:
        """Read ``[rows]`` or ``[:, columns]``. A line is what is contiguous on disk: a row, or else a column."""
        wanted = key if isinstance(key, tuple) else (key, slice(None))
        n_lines, line_length = oriented((*self.shape, 1)[:2], self.fortran_order)
        lines = range(n_lines)[wanted[1 if self.fortran_order else 0]]
        within = range(line_length)[wanted[0 if self.fortran_order else 1]]
        out = np.empty((len(lines), len(within)), self.dtype)
        buffers = [out.reshape(-1)] if len(within) == line_length else out  # whole lines take one read
        with self.path.open("rb") as file:
            for line, buffer in zip(lines, buffers, strict=False):
                file.seek(self.offset + (line * line_length + within.start) * self.dtype.itemsize)
                if file.readinto(buffer.view(np.uint8).data) < buffer.nbytes:
                    raise InputError(f"{self.path} became shorter while it was read. Try again.")
        out = out.T if self.fortran_order else out
        return out.reshape(-1) if len(self.shape) == 1 else out


def _copy(source: IO[bytes], size: int, path: Path) -> NpyArray:
    if size > shutil.disk_usage(path.parent).free:
        raise InputError(
            f"Its array {path.stem} is larger than the free scratch space. Set Dask's `temporary-directory`."
        )
    with path.open("wb") as file:
        shutil.copyfileobj(source, file, _COPIED_BYTES)
    return NpyArray(path)


def _stream_from_copy(path: Source, transpose: bool, scratch: Path) -> Iterator[Matrix]:
    with path.open("rb") as file:
        return load_slices(dense_slices(_copy(file, path.stat().st_size, scratch / "X.npy"), transpose))


def read_npy(path: Source, reading: Reading) -> MatrixFile:
    """Open a file. A remote one in the other order is copied first, or each of its lines would take a request."""
    X = NpyArray(path)
    transpose, schema = reading.orientation(X.shape)
    direct = isinstance(path, Path) or X.fortran_order == transpose
    rows = dense_slices(X, transpose) if direct else partial(_stream_from_copy, path, transpose)
    return MatrixFile(rows, oriented(X.shape, transpose), X.dtype, sparse=False, schema=schema)


class _Npz:
    def __init__(self, archive: zipfile.ZipFile) -> None:
        self.archive = archive
        self.members = {member.filename.removesuffix(".npy").lower(): member for member in archive.infolist()}
        self.sparse = "x" not in self.members

    def header(self, key: str) -> _NpyHeader:
        with self.archive.open(self.members[key]) as file:
            return _read_header(file, f"{key}.npy", self.members[key].file_size)

    def load(self, key: str) -> Array:
        self.header(key)  # refuses pickles
        with self.archive.open(self.members[key]) as file:
            return npy.read_array(file)

    def extract(self, key: str, folder: Path) -> NpyArray:
        with self.archive.open(self.members[key]) as file:
            return _copy(file, self.members[key].file_size, folder / f"{key}.npy")

    def shape(self) -> tuple[int, ...]:
        return tuple(self.load("shape").tolist()) if self.sparse else self.header("x").shape


@contextmanager
def _open_npz(path: Source) -> Iterator[_Npz]:
    try:
        with path.open("rb") as file, zipfile.ZipFile(file) as archive:
            yield _Npz(archive)
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError) as error:
        raise InputError(f"It is cut off or damaged ({error}). Copy it again.") from error


def _stream_npz(path: Source, transpose: bool, scratch: Path) -> Iterable[Matrix]:
    with _open_npz(path) as npz:
        if not npz.sparse:
            return load_slices(dense_slices(npz.extract("x", scratch), transpose))
        form = npz.load("format").astype(str).item()
        if form not in ("csr", "csc"):
            with path.open("rb") as file:
                return split_rows(by_rows(sp.load_npz(file).T if transpose else sp.load_npz(file)))
        arrays = (npz.extract(key, scratch) for key in ("data", "indices", "indptr"))
        rows = compressed_rows(*arrays, shape=oriented(npz.shape(), transpose), by_row=(form == "csr") != transpose)
    return rows(scratch) if callable(rows) else load_slices(rows)


def read_npz(path: Source, reading: Reading) -> MatrixFile:
    with _open_npz(path) as npz:
        if npz.sparse and not {"format", "shape", "data"} <= npz.members.keys():
            raise InputError(f"It holds {', '.join(npz.archive.namelist())}, but no array named X.")
        transpose, schema = reading.orientation(npz.shape())
        dtype = npz.header("data" if npz.sparse else "x").dtype
        labels: dict[Hashable, Array] = {Role.LABELS: npz.load("y")} if "y" in npz.members else {}
        rows = partial(_stream_npz, path, transpose)
        return MatrixFile(rows, oriented(npz.shape(), transpose), dtype, npz.sparse, vectors=labels, schema=schema)
