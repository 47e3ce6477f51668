"""CSR and CSC matrices whose three arrays lie on disk."""

from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from rpdask.errors import InputError
from rpdask.native.jit import Array, Matrix
from rpdask.native.matrices import csr, float_type, sparse_edges
from rpdask.readers.arrays import Slice, Slices, Stream
from rpdask.readers.triplets import BIN_ENTRIES, rows_from_entries


def compressed_rows(values: Any, indices: Any, indptr: Any, *, shape: tuple[int, ...], by_row: bool) -> Slices | Stream:
    starts, n_entries = np.asarray(indptr[:], np.int64), min(values.shape[0], indices.shape[0])
    if len(starts) != shape[not by_row] + 1 or starts[0] or starts[-1] > n_entries or (np.diff(starts) < 0).any():
        raise InputError("The sparse matrix is damaged: its indptr does not describe its entries.")
    if not by_row:
        return partial(_from_columns, values, indices, starts, (shape[0], shape[1]))
    cuts = (starts[first : last + 1] for first, last in pairwise(sparse_edges(starts, BIN_ENTRIES)))
    return [Slice(len(own) - 1, partial(_rows, values, indices, own, shape[1]), int(own[-1] - own[0])) for own in cuts]


def _rows(values: Any, indices: Any, starts: Array, width: int) -> Matrix:
    own = slice(int(starts[0]), int(starts[-1]))
    return csr(values[own].astype(float_type(values.dtype), copy=False), indices[own], starts - own.start, width)


def _from_columns(values: Any, indices: Any, starts: Array, shape: tuple[int, int], scratch: Path) -> Iterator[Matrix]:
    def entries() -> Iterator[tuple[Array, Array, Array]]:
        for start, stop in pairwise([*range(0, starts[-1], BIN_ENTRIES), int(starts[-1])]):
            yield indices[start:stop], np.searchsorted(starts, np.arange(start, stop), "right") - 1, values[start:stop]

    return rows_from_entries(entries(), shape, int(starts[-1]), float_type(values.dtype), scratch)
