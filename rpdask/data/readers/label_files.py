"""Labels that come in a file of their own."""

from pathlib import Path

import numpy as np

from rpdask.data.readers.text import pieces
from rpdask.errors import InputError
from rpdask.native.jit import Array


def read_label_file(path: Path) -> Array:
    """An ``.npy`` vector, or text with one label a line. Plain whole numbers become numbers."""
    with path.open("rb") as file:
        is_npy = file.read(6) == b"\x93NUMPY"
    if is_npy:
        try:
            return np.load(path, mmap_mode="r", allow_pickle=False)
        except ValueError as error:
            raise InputError(f"{path} is damaged, or holds pickled objects, which are not read.") from error
    lines = (line.strip() for piece in pieces(path) for line in piece.decode().split("\n"))
    labels = np.array([line for line in lines if line])
    try:
        numbers = labels.astype(np.float64)
    except ValueError:
        return labels
    return numbers.astype(np.int64) if (np.abs(numbers) < 2**53).all() and (numbers % 1 == 0).all() else numbers
