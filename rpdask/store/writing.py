"""Writing a store, anew or as the continuation of another."""

import re
from collections.abc import Sequence
from itertools import accumulate, islice
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from rpdask.errors import InputError
from rpdask.native.jit import Matrix
from rpdask.native.matrices import as_block, check_finite, is_finite
from rpdask.store.archive import Archive, ArchiveWriter
from rpdask.store.chunks import ArrayWriter
from rpdask.store.labels import LabelCoder
from rpdask.store.locations import Location
from rpdask.store.provenance import SourceFile, row_hashes
from rpdask.store.reading import CLASSES, CODES, EXTRAS, FEATURE_NAMES, WEIGHTS, gaps_of
from rpdask.store.table import HASHES, ID, Batch, Table
from rpdask.store.weights import as_weights

# Small chunks for what is cut at arbitrary places, so that little is read twice.
_PER_ROW_CHUNK, _PER_ENTRY_CHUNK = 2**18, 2**21
_PLAIN_NAME = re.compile(r"(?!label$|zarr\.json$)[^\W_][\w .()-]{0,99}")


def _encoding(kind: str, version: str = "0.2.0", **more: Any) -> dict[str, Any]:
    return {"encoding-type": kind, "encoding-version": version, **more}


def _array_encoding(dtype: Any) -> dict[str, Any]:
    return _encoding("string-array" if np.dtype(dtype).kind in "UO" else "array")


class Earlier(NamedTuple):
    """A store that a new one goes on from."""

    archive: Archive
    files: Sequence[SourceFile]
    rewritten: bool
    """Its rows come first in the new table. Else its chunks are taken over."""


class _Writer:
    def __init__(self, folder: Location, table: Table, files: Sequence[SourceFile], earlier: Earlier | None) -> None:
        self.archive, self.table, self.earlier = ArchiveWriter(folder), table, earlier
        self.old = old = earlier.archive if earlier and not earlier.rewritten else None
        self.n_rows = old.manifest["shape"][0] if old else 0
        self.coder = (
            LabelCoder(old.read(CLASSES), old.manifest["class_counts"]) if old and CODES in old else LabelCoder()
        )
        self.obs: dict[str, str] = old.manifest["obs"] if old else {}
        self.labelled, self.weighted = (bool(old and name in old) for name in (CODES, WEIGHTS))
        self.fillable = {column["first"] for column in table.schema.get("columns", ()) if "fill" in column}
        self.gaps = set(gaps_of(old).features if old else ())
        first = earlier.archive.manifest["shape"][0] if earlier else 0
        starts = accumulate((file.n_rows for file in files), initial=first)
        self.new_files = [file._replace(start=start) for file, start in zip(files, starts, strict=False)]
        self.files = [*(earlier.files if earlier and earlier.rewritten else ()), *self.new_files]
        """Those whose rows pass through here."""
        self.sampled = np.concatenate([np.empty(0, int), *(file.sampled_rows for file in self.files)])
        self.hashes: list[int] = []

    def array(self, name: str, dtype: Any, row_shape: tuple[int, ...] = (), **settings: Any) -> ArrayWriter:
        if name not in self.archive.arrays:
            writer = self.archive.array(name, dtype, row_shape, attributes=_array_encoding(dtype), **settings)
            if self.old:
                writer.continue_from(self.old.folder / name, self.old.layout(name))
        return self.archive.arrays[name][0]

    def _check(self, X: Matrix) -> None:
        """Only a table's number columns may have NaN."""
        if self.fillable and not is_finite(X):
            found = X.indices[np.isnan(X.data)] if sp.issparse(X) else np.flatnonzero(np.isnan(X).any(axis=0))
            self.gaps |= (gaps := self.fillable.intersection(np.unique(found).tolist()))
            X = X.copy()
            values, columns = (X.data, X.indices) if sp.issparse(X) else (X, np.arange(X.shape[1]))
            values[np.isnan(values) & np.isin(columns, list(gaps))] = 0
        check_finite(X, self.n_rows)

    def add(self, batch: Batch) -> None:
        table, X = self.table, as_block(batch.X, self.table.dtype)
        self._check(X)
        if not self.n_rows:  # a column's name is the user's text, so only a plain one becomes a path
            plain = {name: name == ID or _PLAIN_NAME.fullmatch(name) for name in batch.obs}
            self.obs = {
                name: name if plain[name] else f"_{'hashes' if name.startswith(HASHES) else 'kept'}-{i}"
                for i, name in enumerate(plain)
            }
            self.labelled, self.weighted = batch.labels is not None, batch.weights is not None
        if (batch.weights is not None) != self.weighted:
            raise InputError("Some rows have weights, and the others have none. Give weights to all, or to none.")
        if batch.obs.keys() != self.obs.keys() or (batch.labels is not None) != self.labelled:
            raise InputError("Some rows have labels, ids or kept columns that the others lack. Give all the same.")
        if table.sparse:
            X = X if sp.issparse(X) else sp.csr_array(X)
            values = self.array("X/data", table.dtype, chunk_bytes=_PER_ENTRY_CHUNK)
            starts = self.array("X/indptr", np.int64, chunk_bytes=_PER_ROW_CHUNK)
            starts.append(X.indptr[bool(self.n_rows) :].astype(np.int64) + values.n_rows)
            values.append(X.data[: X.nnz])
            self.array(
                "X/indices", np.int32 if table.n_features < 2**31 else np.int64, chunk_bytes=_PER_ENTRY_CHUNK
            ).append(X.indices[: X.nnz])
        else:
            self.array("X", table.dtype, (table.n_features,)).append(X.toarray() if sp.issparse(X) else X)
        for name, column in {ID: np.arange(self.n_rows, self.n_rows + X.shape[0]), **batch.obs}.items():
            self.array(f"obs/{self.obs.get(name, ID)}", column.dtype, chunk_bytes=_PER_ROW_CHUNK).append(column)
        if batch.labels is not None:
            self.array(CODES, np.int32, chunk_bytes=_PER_ROW_CHUNK).append(self.coder(batch.labels))
        if batch.weights is not None:
            self.array(WEIGHTS, np.float64, chunk_bytes=_PER_ROW_CHUNK).append(as_weights(batch.weights, self.n_rows))
        rows = self.sampled[len(self.hashes) : np.searchsorted(self.sampled, self.n_rows + X.shape[0])] - self.n_rows
        if len(rows):
            self.hashes += row_hashes(X[rows], {name: column[rows] for name, column in batch.obs.items()}).tolist()
        self.n_rows += X.shape[0]

    def close(self) -> None:
        archive, schema, shape = self.archive, dict(self.table.schema), [self.n_rows, self.table.n_features]
        if self.table.sparse:
            archive.group("X", _encoding("csr_matrix", "0.1.0", shape=shape))
        if self.labelled:
            archive.put(CLASSES, classes := self.coder.classes(), _array_encoding(classes.dtype))
            archive.group("obs/label", _encoding("categorical", ordered=False))
        order = ["label"] * self.labelled + [key for key in self.obs.values() if key != ID]
        order += [WEIGHTS.removeprefix("obs/")] * self.weighted
        archive.group("obs", _encoding("dataframe", "0.2.0", _index=ID, **{"column-order": order}))
        if (names := schema.pop("feature_names", None)) is not None:
            archive.put(FEATURE_NAMES, names, _array_encoding(names.dtype))
            archive.group("var", _encoding("dataframe", "0.2.0", _index=ID, **{"column-order": []}))
        if extras := [name for name, value in schema.items() if isinstance(value, np.ndarray)]:
            for name in extras:
                archive.put(f"{EXTRAS}/{name}", schema.pop(name), _encoding("array"))
            archive.group(EXTRAS, _encoding("dict", "0.1.0"))
        hashes, earlier = iter(self.hashes), self.earlier
        files = [file._replace(sample=tuple(islice(hashes, len(file.sampled_rows)))) for file in self.files]
        content = {
            "shape": shape,
            "class_counts": self.coder.counts,
            "schema": schema,
            "obs": self.obs,
            "gaps": sorted(self.gaps),
            "sources": (earlier.archive.manifest["sources"] if earlier else [])
            + [file.fingerprint for file in self.new_files],
            "files": [file._asdict() for file in (*(earlier.files if earlier and self.old else ()), *files)],
        }
        archive.close("store", content, _encoding("anndata", "0.1.0"))


def write_store(
    folder: Location, table: Table, files: Sequence[SourceFile] = (), earlier: Earlier | None = None
) -> None:
    """The new rows came from ``files``, in their order."""
    writer = _Writer(folder, table, files, earlier)
    for batch in table.batches:
        if batch.X.shape[0]:
            writer.add(batch)
    if not writer.n_rows:
        raise InputError("There are no rows.")
    writer.close()
