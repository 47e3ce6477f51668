"""``.npy`` files, ``.npz`` files with ``X`` and ``y``, and SciPy's sparse ``.npz``. Nothing is unpickled."""

import shutil
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import scipy.sparse as sp

from rpdask.data.matrices import BLOCK_BYTES, by_rows, check_shape, csr, float_type, rows_in, split_rows
from rpdask.data.readers.label_files import read_label_file
from rpdask.data.table import Batch, Reading, Table
from rpdask.errors import InputError
from rpdask.native.jit import Array, Matrix


def _mapped(file: Path) -> Array:
    """The array, unread. Mapping it anew for each block keeps old blocks out of the process's memory."""
    try:
        return np.load(file, mmap_mode="r", allow_pickle=False)
    except (ValueError, EOFError, OverflowError) as error:
        raise InputError(f"{file.name} is damaged, or holds pickled objects, which are not read ({error})") from error


def _dense_blocks(file: Path) -> Iterator[Array]:
    n_rows, n_features = _mapped(file).shape
    height = rows_in(BLOCK_BYTES, n_features * 8)
    return (_mapped(file)[start : start + height] for start in range(0, n_rows, height))


def _table(X: Matrix, blocks: Iterator[Matrix], labels: Array | None, reading: Reading) -> Table:
    check_shape(X.shape)
    if reading.label_file:
        labels = read_label_file(reading.label_file)
    if labels is not None and labels.shape[:1] != X.shape[:1]:
        raise InputError(f"There are {X.shape[0]:,} rows but {labels.size:,} labels.")

    def batches() -> Iterator[Batch]:
        stop = 0
        for block in blocks:
            start, stop = stop, stop + block.shape[0]
            yield Batch(block, None if labels is None else labels[start:stop])

    return Table(X.shape[1], float_type(X.dtype), sp.issparse(X), batches())


def read_npy(path: Path, reading: Reading, labels: Array | None = None) -> Table:
    check_shape(_mapped(path).shape)
    return _table(_mapped(path), _dense_blocks(path), labels, reading)


def read_npz(path: Path, reading: Reading) -> Table:
    try:
        with zipfile.ZipFile(path) as archive:
            members = {name.removesuffix(".npy").lower(): name for name in archive.namelist()}

            def unpack(key: str) -> Path:
                with archive.open(members[key]) as member, (reading.scratch / f"{key}.npy").open("wb") as out:
                    shutil.copyfileobj(member, out, 2**20)
                return reading.scratch / f"{key}.npy"

            labels = _mapped(unpack("y")) if "y" in members else None
            if "x" in members:
                return read_npy(unpack("x"), reading, labels)
            if not {"format", "shape", "data"} <= members.keys():
                raise InputError(f"It holds {', '.join(members.values())}, but no array named X.")
            if _mapped(unpack("format")).item() in (b"csr", "csr"):
                values, indices, starts = (_mapped(unpack(key)) for key in ("data", "indices", "indptr"))
                X = by_rows(csr(values, indices, starts, int(_mapped(unpack("shape"))[1])))
            else:
                X = by_rows(sp.load_npz(path))
            return _table(X, split_rows(X), labels, reading)
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError) as error:
        raise InputError(f"It is cut off or damaged ({error}). Copy it again.") from error
