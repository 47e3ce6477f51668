"""CSR and CSC matrices whose three arrays lie on disk."""

from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from rpdask.errors import InputError
from rpdask.native.jit import Array, Matrix
from rpdask.native.matrices import csr, float_type, sparse_edges
from rpdask.readers.triplets import BIN_ENTRIES, rows_from_entries


def compressed_blocks(*arrays: Any, shape: tuple[int, ...], by_row: bool, scratch: Path) -> Iterator[Matrix]:
    values, indices, starts = arrays[0], arrays[1], np.asarray(arrays[2][:], np.int64)
    n_entries = min(values.shape[0], indices.shape[0])
    if len(starts) != shape[not by_row] + 1 or starts[0] or starts[-1] > n_entries or (np.diff(starts) < 0).any():
        raise InputError("The sparse matrix is damaged: its indptr does not describe its entries.")
    if by_row:
        for first, last in pairwise(sparse_edges(starts, BIN_ENTRIES)):
            own = slice(int(starts[first]), int(starts[last]))
            yield csr(values[own], indices[own].astype(np.int64), starts[first : last + 1] - own.start, shape[1])
        return

    def entries() -> Iterator[tuple[Array, Array, Array]]:
        for start, stop in pairwise([*range(0, starts[-1], BIN_ENTRIES), int(starts[-1])]):
            yield indices[start:stop], np.searchsorted(starts, np.arange(start, stop), "right") - 1, values[start:stop]

    yield from rows_from_entries(entries(), (shape[0], shape[1]), int(starts[-1]), float_type(values.dtype), scratch)
