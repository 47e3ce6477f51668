"""``.npy`` files, ``.npz`` files with ``X`` and ``y``, and SciPy's sparse ``.npz``. Nothing is unpickled."""

import shutil
import zipfile
import zlib
from collections.abc import Iterator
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
from rpdask.readers.matrices.arrays import MatrixFile, blocks_of, compressed_rows, dense_slices
from rpdask.readers.options import Reading
from rpdask.store.remote_sources import Source
from rpdask.store.table import Role

SIGNATURE = b"\x93NUMPY"
_COPIED_BYTES = 2**23  # at a time


class _Header(NamedTuple):
    shape: tuple[int, ...]
    by_column: bool
    dtype: np.dtype[Any]


def _header(file: IO[bytes], name: str, size: int) -> _Header:
    try:
        read = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
        header = _Header(*read(file))
        if header.dtype.hasobject or min(header.shape, default=0) < 0:
            raise ValueError(f"its type is {header.dtype}, and its shape {header.shape}")
        if prod(header.shape) * header.dtype.itemsize > size - file.tell():
            raise ValueError("it is cut off")
    except (ValueError, EOFError, OverflowError) as error:
        raise InputError(f"{name} is damaged, or holds pickled objects, which are not read ({error})") from error
    return header


class Npy:
    """An array in a file, of which any task can read some rows or columns."""

    def __init__(self, file: Source) -> None:
        with file.open("rb") as opened:
            self.shape, self.by_column, self.dtype = _header(opened, file.name, file.stat().st_size)
            self.file, self.offset = file, opened.tell()

    def whole(self) -> Array:
        with self.file.open("rb") as opened:
            return np.load(opened, allow_pickle=False)

    def __getitem__(self, key: Any) -> Array:
        """``[rows]`` or ``[:, columns]``."""
        order = -1 if self.by_column else 1
        wanted, sizes = key if isinstance(key, tuple) else (key, slice(None)), (*self.shape, 1)[:2]
        lines, along = (range(size)[own] for size, own in zip(sizes[::order], wanted[::order], strict=True))
        out, length = np.empty((len(lines), len(along)), self.dtype), sizes[::order][1]
        with self.file.open("rb") as opened:
            for line, values in zip(lines, [out.reshape(-1)] if len(along) == length else out, strict=False):
                opened.seek(self.offset + (line * length + along.start) * self.dtype.itemsize)
                if opened.readinto(values.view(np.uint8).data) < values.nbytes:
                    raise InputError(f"{self.file} became shorter while it was read. Try again.")
        out = out.T if self.by_column else out
        return out.reshape(-1) if len(self.shape) == 1 else out


def _copied(source: IO[bytes], size: int, file: Path) -> Npy:
    if size > shutil.disk_usage(file.parent).free:
        raise InputError(
            f"Its array {file.stem} is larger than the free scratch space. Set Dask's `temporary-directory`."
        )
    with file.open("wb") as out:
        shutil.copyfileobj(source, out, _COPIED_BYTES)
    return Npy(file)


def _from_a_copy(path: Source, transpose: bool, scratch: Path) -> Iterator[Matrix]:
    with path.open("rb") as opened:
        return blocks_of(dense_slices(_copied(opened, path.stat().st_size, scratch / "X.npy"), transpose))


def read_npy(path: Source, reading: Reading) -> MatrixFile:
    """A remote file that is stored in the other order is copied first, or each of its lines would take a request."""
    transpose, schema = reading.orientation((X := Npy(path)).shape)
    in_place = isinstance(path, Path) or X.by_column == transpose
    rows = dense_slices(X, transpose) if in_place else partial(_from_a_copy, path, transpose)
    return MatrixFile(rows, X.shape[:: -1 if transpose else 1], X.dtype, False, {}, schema)


class _Npz:
    def __init__(self, archive: zipfile.ZipFile) -> None:
        self.archive = archive
        self.members = {own.filename.removesuffix(".npy").lower(): own for own in archive.infolist()}

    def header(self, key: str) -> _Header:
        with self.archive.open(self.members[key]) as member:
            return _header(member, f"{key}.npy", self.members[key].file_size)

    def small(self, key: str) -> Array:
        self.header(key)  # refuses pickles
        with self.archive.open(self.members[key]) as member:
            return npy.read_array(member)

    def unpacked(self, key: str, folder: Path) -> Npy:
        with self.archive.open(self.members[key]) as member:
            return _copied(member, self.members[key].file_size, folder / f"{key}.npy")

    def shape(self, transpose: bool) -> tuple[int, ...]:
        shape = self.header("x").shape if "x" in self.members else tuple(self.small("shape").tolist())
        return shape[:: -1 if transpose else 1]


@contextmanager
def _opened_npz(path: Source) -> Iterator[_Npz]:
    try:
        with path.open("rb") as file, zipfile.ZipFile(file) as archive:
            yield _Npz(archive)
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError) as error:
        raise InputError(f"It is cut off or damaged ({error}). Copy it again.") from error


def _unpacked_rows(path: Source, transpose: bool, scratch: Path) -> Any:
    with _opened_npz(path) as npz:
        if "x" in npz.members:
            return blocks_of(dense_slices(npz.unpacked("x", scratch), transpose))
        if (form := npz.small("format").astype(str).item()) not in ("csr", "csc"):
            with path.open("rb") as file:
                return split_rows(by_rows(sp.load_npz(file).T if transpose else sp.load_npz(file)))
        arrays = (npz.unpacked(key, scratch) for key in ("data", "indices", "indptr"))
        rows = compressed_rows(*arrays, shape=npz.shape(transpose), by_row=(form == "csr") != transpose)
    return rows(scratch) if callable(rows) else blocks_of(rows)


def read_npz(path: Source, reading: Reading) -> MatrixFile:
    with _opened_npz(path) as npz:
        if (sparse := "x" not in npz.members) and not {"format", "shape", "data"} <= npz.members.keys():
            raise InputError(f"It holds {', '.join(npz.archive.namelist())}, but no array named X.")
        transpose, schema = reading.orientation(npz.shape(False))
        rows, dtype = partial(_unpacked_rows, path, transpose), npz.header("data" if sparse else "x").dtype
        labels: dict[Any, Array] = {Role.LABELS: npz.small("y")} if "y" in npz.members else {}
        return MatrixFile(rows, npz.shape(transpose), dtype, sparse, labels, schema)
