"""The store: rows and labels in AnnData's zarr layout."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp

from rpdask.data.archive import Archive, ArchiveWriter, open_archive
from rpdask.data.labels import LabelCoder
from rpdask.data.matrices import BLOCK_BYTES, as_block, check_finite, csr, rows_in, sparse_edges
from rpdask.data.table import Table
from rpdask.errors import InputError
from rpdask.native.jit import Array, Matrix

CODES, CLASSES = "obs/label/codes", "obs/label/categories"
# Small chunks for what is cut at arbitrary places, so that little is read twice.
_PER_ROW_CHUNK, _PER_ENTRY_CHUNK = 2**18, 2**21


def _encoding(kind: str, version: str = "0.2.0", **more: Any) -> dict[str, Any]:
    return {"encoding-type": kind, "encoding-version": version, **more}


class _DenseWriter:
    def __init__(self, archive: ArchiveWriter, table: Table) -> None:
        self.values = archive.array("X", table.dtype, (table.n_features,), attributes=_encoding("array"))

    def append(self, X: Matrix) -> None:
        self.values.append(X.toarray() if sp.issparse(X) else X)


class _SparseWriter:
    def __init__(self, archive: ArchiveWriter, table: Table) -> None:
        index_type = np.int32 if table.n_features < 2**31 else np.int64
        self.values = archive.array("X/data", table.dtype, chunk_bytes=_PER_ENTRY_CHUNK)
        self.indices = archive.array("X/indices", index_type, chunk_bytes=_PER_ENTRY_CHUNK)
        self.starts = archive.array("X/indptr", np.int64, chunk_bytes=_PER_ROW_CHUNK)
        self.starts.append(np.zeros(1, np.int64))

    def append(self, X: Matrix) -> None:
        X = X if sp.issparse(X) else sp.csr_array(X)
        self.starts.append(X.indptr[1:].astype(np.int64) + self.values.n_rows)
        self.values.append(X.data[: X.nnz])
        self.indices.append(X.indices[: X.nnz])


def write_store(folder: Path, table: Table) -> None:
    archive, coder, n_rows, codes = ArchiveWriter(folder), LabelCoder(), 0, None
    features = (_SparseWriter if table.sparse else _DenseWriter)(archive, table)
    index = archive.array("obs/_index", np.int64, chunk_bytes=_PER_ROW_CHUNK, attributes=_encoding("array"))
    for batch in table.batches:
        X = as_block(batch.X, table.dtype)
        check_finite(X, n_rows)
        features.append(X)
        index.append(np.arange(n_rows, n_rows + X.shape[0]))
        if batch.labels is not None:
            codes = codes or archive.array(CODES, np.int32, chunk_bytes=_PER_ROW_CHUNK, attributes=_encoding("array"))
            codes.append(coder(batch.labels))
        n_rows += X.shape[0]
    if not n_rows:
        raise InputError("There are no rows.")
    shape = [n_rows, table.n_features]
    if table.sparse:
        archive.group("X", _encoding("csr_matrix", "0.1.0", shape=shape))
    if codes:
        classes = np.array(list(coder.codes))
        archive.put(CLASSES, classes, _encoding("string-array" if classes.dtype.kind == "U" else "array"))
        archive.group("obs/label", _encoding("categorical", ordered=False))
    archive.group(
        "obs", _encoding("dataframe", "0.2.0", _index="_index", **{"column-order": ["label"] if codes else []})
    )
    content = {"shape": shape, "class_counts": coder.counts, "schema": table.schema}
    archive.close("store", content, _encoding("anndata", "0.1.0"))


@lru_cache(maxsize=4)
def _reopen(folder: Path, checksum: int) -> Archive:
    if not folder.exists():
        raise InputError(f"{folder} is gone, or a worker cannot see it. Put it where every worker can.")
    archive = open_archive(folder, "store")
    if archive.checksum != checksum:
        raise InputError(f"{folder} was rewritten after it was opened. Open it again.")
    return archive


@dataclass(frozen=True)
class Store:
    """One version of a store. It is small enough to go in every task: workers read the manifest themselves."""

    folder: Path
    checksum: int

    @property
    def archive(self) -> Archive:
        return _reopen(self.folder, self.checksum)

    @property
    def sparse(self) -> bool:
        return "X/data" in self.archive

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(self.archive.layout("X/data" if self.sparse else "X")["dtype"])

    @property
    def row_bytes(self) -> float:
        n_rows, n_features = self.archive.manifest["shape"]
        if not self.sparse:
            return n_features * self.dtype.itemsize
        return 4 + self.archive.layout("X/data")["shape"][0] * (self.dtype.itemsize + 4) / n_rows

    def read(self, name: str, start: int, stop: int) -> Array:
        return self.archive.read(name, start, stop)

    def blocks(self, start: int, stop: int) -> Iterator[Matrix]:
        """The features of these rows, one block at a time."""
        if not self.sparse:
            for edges in pairwise([*range(start, stop, rows_in(BLOCK_BYTES, self.row_bytes)), stop]):
                yield self.read("X", *edges)
            return
        indptr = self.read("X/indptr", start, stop + 1)
        for first, last in pairwise(sparse_edges(indptr)):
            entries = int(indptr[first]), int(indptr[last])
            values, indices = self.read("X/data", *entries), self.read("X/indices", *entries)
            yield csr(values, indices, indptr[first : last + 1] - entries[0], self.archive.manifest["shape"][1])
