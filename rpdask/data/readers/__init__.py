"""The file formats. A reader turns a path into a `Table`."""

from collections.abc import Callable
from pathlib import Path

from rpdask.data.readers.numpy_files import read_npy, read_npz
from rpdask.data.readers.svmlight import read_svmlight
from rpdask.data.table import Reading, Table
from rpdask.errors import InputError

# By the file's first bytes, since names say little. svmlight has no signature and comes last.
READERS: dict[bytes, Callable[[Path, Reading], Table]] = {
    b"\x93NUMPY": read_npy,
    b"PK": read_npz,
    b"": read_svmlight,
}


def read_table(path: Path, reading: Reading) -> Table:
    if path.is_dir():
        raise InputError(f"{path} is a folder, but not a complete store. Give a store or a data file.")
    with path.open("rb") as file:
        head = file.read(8)
    return next(reader for signature, reader in READERS.items() if head.startswith(signature))(path, reading)
