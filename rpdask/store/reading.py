"""Reading a store: rows, labels and annotations in AnnData's zarr layout."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from rpdask.errors import InputError
from rpdask.native.jit import Array, Matrix
from rpdask.native.matrices import block_height, csr, rows_in, sparse_edges
from rpdask.store.archive import CHUNK_BYTES, Archive, check_unchanged, open_archive
from rpdask.store.locations import Location
from rpdask.store.provenance import SourceFile

CODES, CLASSES, FEATURE_NAMES = "obs/label/codes", "obs/label/categories", "var/_index"
WEIGHTS = "obs/_weight"  # no kept column's path begins like this
EXTRAS = "uns"  # the schema's other arrays
_MARKER_SHIFT, _MARKER_OF_ZERO = 13, 1e-30


class Gaps(NamedTuple):
    """The features that have missing cells."""

    features: list[int]
    markers: list[float]
    """Version 1 has no NaN there, but for each a value that is a few bits from its mean."""


def gaps_of(archive: Archive) -> Gaps:
    if "gaps" in archive.manifest:
        return Gaps(archive.manifest["gaps"], [])
    columns = [column for column in archive.manifest["schema"].get("columns", ()) if column.get("n_missing")]
    return Gaps([column["first"] for column in columns], [column["fill"] for column in columns])


def schema_of(archive: Archive) -> dict[str, Any]:
    schema = dict(archive.manifest["schema"])
    schema |= {"feature_names": archive.read(FEATURE_NAMES)} if FEATURE_NAMES in archive else {}
    extras = [name for name in archive.manifest["arrays"] if name.startswith(f"{EXTRAS}/")]
    schema |= {name.removeprefix(f"{EXTRAS}/"): archive.read(name) for name in extras}
    if "columns" in schema and "gaps" not in archive.manifest:
        dtype = archive.layout("X" if "X" in archive else "X/data")["dtype"]
        schema["columns"] = [_with_true_mean(column, np.dtype(dtype)) for column in schema["columns"]]
    return schema


def _with_true_mean(column: dict[str, Any], dtype: np.dtype[Any]) -> dict[str, Any]:
    if "fill" not in column:
        return column
    mean = dtype.type(column["fill"] / (1 + _MARKER_SHIFT * float(np.finfo(dtype).eps)))
    return column | {"fill": 0.0 if column["fill"] == float(dtype.type(_MARKER_OF_ZERO)) else float(mean)}


def files_of(archive: Archive) -> list[SourceFile]:
    return [SourceFile(**own | {"sample": tuple(own["sample"])}) for own in archive.manifest.get("files", [])]


@lru_cache(maxsize=4)
def _reopen(folder: Location, checksum: int) -> Archive:
    with suppress(InputError, FileNotFoundError):
        if (archive := open_archive(folder, "store")).checksum == checksum:
            return archive
    check_unchanged(folder, checksum)
    raise InputError(f"{folder} is incomplete. Restore it, or write it again.")


@dataclass(frozen=True)
class Store:
    """One version of a store. It is small enough to go in every task: workers read the manifest themselves."""

    folder: Location
    checksum: int
    keeper: Any = field(default=None, compare=False)
    """Whatever must live for as long as the store is used."""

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
            for edges in pairwise([*range(start, stop, block_height(self.row_bytes)), stop]):
                yield self.read("X", *edges)
            return
        indptr = self.read("X/indptr", start, stop + 1)
        for first, last in pairwise(sparse_edges(indptr)):
            entries = int(indptr[first]), int(indptr[last])
            values, indices = self.read("X/data", *entries), self.read("X/indices", *entries)
            yield csr(values, indices, indptr[first : last + 1] - entries[0], self.archive.manifest["shape"][1])

    def pick(self, rows: Array) -> Iterator[Matrix]:
        """These sorted rows, from only the chunks that hold them."""
        height = rows_in(CHUNK_BYTES, self.row_bytes) if self.sparse else self.archive.layout("X")["chunk_rows"]
        for own in np.split(rows, 1 + np.flatnonzero(np.diff(rows // height))):
            start = int(own[0])
            for block in self.blocks(start, int(own[-1]) + 1):
                yield block[own[(own >= start) & (own < start + block.shape[0])] - start]
                start += block.shape[0]
