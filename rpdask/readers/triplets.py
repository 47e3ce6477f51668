"""Sparse entries in any order, sorted into rows through scratch files."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

import numpy as np
import scipy.sparse as sp

from rpdask.errors import InputError
from rpdask.native.jit import Array, Matrix

BIN_ENTRIES = 2**20  # sorted in memory at a time


def rows_from_entries(
    entries: Iterable[tuple[Array, Array, Array]], shape: tuple[int, int], n_entries: int, dtype: Any, scratch: Path
) -> Iterator[Matrix]:
    """Each of ``entries`` is rows, columns and values. Yields CSR blocks, with repeated entries summed."""
    folder, height = (
        Path(mkdtemp(dir=scratch)),
        int(np.clip(shape[0] * BIN_ENTRIES / max(n_entries, 1), 1, BIN_ENTRIES)),
    )
    record = np.dtype([("row", np.int64), ("column", np.int64), ("value", dtype)])
    for narrow_rows, columns, values in entries:
        rows = narrow_rows.astype(np.int64, copy=False)
        if len(rows) and not (
            min(rows.min(), columns.min()) >= 0 and rows.max() < shape[0] and columns.max() < shape[1]
        ):
            raise InputError(f"An entry lies outside the matrix's stated size, {shape[0]:,} x {shape[1]:,}.")
        order = np.argsort(rows // height, kind="stable")
        records = np.empty(len(rows), record)
        records["row"], records["column"], records["value"] = rows[order], columns[order], values[order]
        bins, firsts = np.unique(records["row"] // height, return_index=True)
        for number, own in zip(bins, np.split(records, firsts[1:]), strict=False):
            with (folder / str(number)).open("ab") as file:
                file.write(own.data)
    for number, start in enumerate(range(0, shape[0], height)):
        own = np.fromfile(folder / str(number), record) if (folder / str(number)).exists() else np.empty(0, record)
        (folder / str(number)).unlink(missing_ok=True)
        yield sp.csr_array(
            (own["value"], (own["row"] - start, own["column"])), (min(height, shape[0] - start), shape[1])
        )
