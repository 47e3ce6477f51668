"""``.npy`` files, ``.npz`` files with ``X`` and ``y``, and SciPy's sparse ``.npz``. Nothing is unpickled."""

import shutil
import zipfile
import zlib
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

import numpy as np
import scipy.sparse as sp

from rpdask.errors import InputError
from rpdask.native.jit import Array
from rpdask.native.matrices import by_rows, split_rows
from rpdask.readers.arrays import dense_blocks, matrix_table
from rpdask.readers.compressed import compressed_blocks
from rpdask.readers.options import Reading
from rpdask.store.table import Table

SIGNATURE = b"\x93NUMPY"


def mapped_npy(file: Path) -> Array:
    try:
        return np.load(file, mmap_mode="r", allow_pickle=False)
    except (ValueError, EOFError, OverflowError) as error:
        raise InputError(f"{file.name} is damaged, or holds pickled objects, which are not read ({error})") from error


class _Npy:
    """An array on disk. Mapping it anew for each slice keeps old blocks out of the process's memory."""

    def __init__(self, file: Path) -> None:
        self.file = file
        self.shape, self.dtype = self.mapped().shape, self.mapped().dtype

    def mapped(self) -> Array:
        return mapped_npy(self.file)

    def __getitem__(self, key: Any) -> Array:
        mapped = self.mapped()
        if mapped.ndim < 2 or mapped.flags.c_contiguous != isinstance(key, tuple):
            return mapped[key]
        # Across the grain, every page of the map would be touched: read each line's stretch instead.
        lines, across = (mapped, key[1]) if mapped.flags.c_contiguous else (mapped.T, key)
        start, stop, _ = across.indices(lines.shape[1])
        out = np.empty((len(lines), stop - start), self.dtype)
        with self.file.open("rb", buffering=0) as file:
            for number, line in enumerate(out):
                file.seek(mapped.offset + (number * lines.shape[1] + start) * self.dtype.itemsize)  # type: ignore[attr-defined]
                file.readinto(line.view(np.uint8).data)
        return out if mapped.flags.c_contiguous else out.T


def read_npy(path: Path, reading: Reading, labels: Array | None = None) -> Table:
    X, transpose = _Npy(path), reading.options.transpose
    return matrix_table(dense_blocks(X, transpose), X.shape[:: -1 if transpose else 1], X.dtype, False, labels)


def read_npz(path: Path, reading: Reading) -> Table:
    folder, transpose = Path(mkdtemp(dir=reading.scratch)), reading.options.transpose
    try:
        with zipfile.ZipFile(path) as archive:
            members = {name.removesuffix(".npy").lower(): name for name in archive.namelist()}

            def unpack(key: str) -> _Npy:
                if archive.getinfo(members[key]).file_size > shutil.disk_usage(folder).free:
                    raise InputError(f"Its array {key} is larger than the free scratch space. Use --scratch.")
                with archive.open(members[key]) as member, (folder / f"{key}.npy").open("wb") as out:
                    shutil.copyfileobj(member, out, 2**20)
                return _Npy(folder / f"{key}.npy")

            labels = unpack("y").mapped() if "y" in members else None
            if "x" in members:
                return read_npy(unpack("x").file, reading, labels)
            if not {"format", "shape", "data"} <= members.keys():
                raise InputError(f"It holds {', '.join(members.values())}, but no array named X.")
            form, shape = (
                unpack("format").mapped().astype(str).item(),
                tuple(unpack("shape").mapped().tolist()[:: -1 if transpose else 1]),
            )
            if form not in ("csr", "csc"):
                X = by_rows(sp.load_npz(path).T if transpose else sp.load_npz(path))
                return matrix_table(split_rows(X), X.shape, X.dtype, True, labels)
            arrays = [unpack(key) for key in ("data", "indices", "indptr")]
            blocks = compressed_blocks(*arrays, shape=shape, by_row=(form == "csr") != transpose, scratch=folder)
            return matrix_table(blocks, shape, arrays[0].dtype, True, labels)
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError) as error:
        raise InputError(f"It is cut off or damaged ({error}). Copy it again.") from error
