"""Reading a store: rows, labels and annotations in AnnData's zarr layout.

An open store keeps giving the rows that it was opened with, even after appends. The manifest lists the versions that
the store grew from, and a reader of one of those leaves out the rows and features that came later.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache, partial
from itertools import dropwhile, pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from rpdask.encoding.schema import Schema
from rpdask.errors import InputError
from rpdask.native.jit import Array, Matrix
from rpdask.native.matrices import block_height, csr, float_type, picked_rows, sparse_edges, sparse_row_bytes
from rpdask.store.chunks import TEXT, ArrayLayout, dtype_of
from rpdask.store.manifest import Archive, check_unchanged, open_archive, root_of
from rpdask.store.paths import Location, Result, is_distant
from rpdask.store.provenance import SourceFile

DENSE = "X"
VALUES = "X/data"
INDICES = "X/indices"
INDPTR = "X/indptr"
CODES = "obs/label/codes"
CLASSES = "obs/label/categories"
WEIGHTS = "obs/_weight"  # no kept column's path begins like this
FEATURE_NAMES = "var/_index"
EXTRAS = "uns"  # the schema's other arrays
_CACHED_MANIFESTS = 4  # a job seldom reads more stores at once

_Entries = tuple[Array, Array]
"""Values, and their columns."""


class Gaps(NamedTuple):
    """The features that have missing cells."""

    features: list[int]
    markers: list[float]
    """For each, the value that stands for a missing cell. There are none if that is NaN."""


def _values_layout(archive: Archive) -> ArrayLayout:
    return archive.layout(VALUES if VALUES in archive else DENSE)


def gaps_of(archive: Archive) -> Gaps:
    return Gaps(archive.manifest["gaps"], archive.manifest.get("gap_markers", []))


def has_names(archive: Archive) -> bool:
    return FEATURE_NAMES in archive and archive.layout(FEATURE_NAMES)["dtype"] == TEXT


def schema_of(archive: Archive) -> Schema:
    schema = dict(archive.manifest["schema"])
    if has_names(archive):
        names = archive.read(FEATURE_NAMES)
        schema["feature_names"] = names[archive.order.inverse.table] if archive.order else names
    extras = [name for name in archive.manifest["arrays"] if name.startswith(f"{EXTRAS}/")]
    schema |= {name.removeprefix(f"{EXTRAS}/"): archive.read(name) for name in extras}
    return Schema.from_plain(schema)


def files_of(archive: Archive) -> list[SourceFile]:
    """Return a record of each source file, and of each run of rows that came from none."""
    files = list(map(SourceFile.from_json, archive.manifest["files"]))
    ranges = sorted((file.start, file.start + file.n_rows) for file in files if file.n_rows > 0)
    stops = [0, *(stop for _, stop in ranges)]
    starts = [*(start for start, _ in ranges), archive.manifest["shape"][0]]
    between = zip(stops, starts, strict=True)
    return files + [SourceFile.standing_for(archive.checksum, start, stop) for start, stop in between if start < stop]


def compression_of(archive: Archive) -> str:
    """Return the compression that the store's writer chose, and that an append keeps."""
    return archive.manifest.get("compression") or _values_layout(archive).get("compression", "none")


def lineage_of(archive: Archive) -> list[list[Any]]:
    """Return each earlier version's checksum with the features that the next inserted, the oldest first."""
    return archive.manifest.get("extends", [])


@lru_cache(maxsize=_CACHED_MANIFESTS)
def _reopen(folder: Location, checksum: int) -> Archive:
    """Open the version with this checksum, or one that has grown from it."""
    with suppress(InputError, FileNotFoundError):
        archive = open_archive(root_of(folder), "store")
        if checksum in (archive.checksum, *(earlier for earlier, _ in lineage_of(archive))):
            return archive
    check_unchanged(folder, checksum)
    raise InputError(f"{folder} is incomplete. Restore it, or write it again.")


@dataclass(frozen=True)
class Store:
    """One version of a store. It is small enough to go in every task: workers read the manifest themselves."""

    folder: Location
    checksum: int
    shape: tuple[int, int]
    stored_type: np.dtype[Any]
    n_entries: int | None
    """The number of sparse entries, or None if the store is dense."""
    keeper: Any = field(default=None, compare=False)
    """Whatever must live for as long as the store is used."""

    @classmethod
    def of(cls, archive: Archive, keeper: Any = None) -> "Store":
        values = _values_layout(archive)
        n_entries = values["shape"][0] if VALUES in archive else None
        n_rows, width = archive.manifest["shape"]
        return cls(archive.folder, archive.checksum, (n_rows, width), dtype_of(values), n_entries, keeper)

    @property
    def sparse(self) -> bool:
        return self.n_entries is not None

    @property
    def dtype(self) -> np.dtype[Any]:
        return float_type(self.stored_type)

    @property
    def row_bytes(self) -> float:
        """The mean size of a row in memory."""
        if self.n_entries is None:
            return self.shape[1] * self.dtype.itemsize
        return sparse_row_bytes(self.n_entries, self.shape[0], self.dtype)

    def _from_latest(self, read: Callable[[Archive], Result]) -> Result:
        """Call ``read``, and again if an append has written all chunks anew since this process last looked."""
        archive = _reopen(self.folder, self.checksum)
        while True:
            try:
                return read(archive)
            except InputError:
                _reopen.cache_clear()
                failed_checksum = archive.checksum
                archive = _reopen(self.folder, self.checksum)
                if archive.checksum == failed_checksum:
                    raise

    def read(self, name: str, start: int, stop: int, dtype: DTypeLike) -> Array:
        values = self._from_latest(lambda archive: archive.read(name, start, stop))
        return values if np.dtype(dtype) == object else values.astype(dtype, copy=False)

    def blocks(self, start: int, stop: int, small: bool = False) -> Iterator[Matrix]:
        """Yield the features of these rows, one block at a time. Dense ones may have a narrow type.

        ``small`` sparse blocks stay in the processor's cache. A distant store has none: it needs many reads at once.
        """
        if not self.sparse:
            height = block_height(self.row_bytes)
            for first, last in pairwise([start, *range(start - start % height + height, stop, height), stop]):
                yield self._from_latest(partial(self._dense_block, first, last))
            return
        indptr = self.read(INDPTR, start, stop + 1, np.int64)
        by_chunk = small and not is_distant(self.folder)
        edges, step = self._edges_at_chunks(indptr) if by_chunk else (sparse_edges(indptr), 1)
        ahead = np.empty(0, self.stored_type), np.empty(0, np.int32)
        for first, last in pairwise(edges):
            end = int(min(indptr[last] + -indptr[last] % step, indptr[-1]))
            block, ahead = self._from_latest(partial(self._sparse_block, indptr[first : last + 1], ahead, end))
            yield block
            del block  # so that two blocks are not in memory together

    def _edges_at_chunks(self, indptr: Array) -> tuple[list[int], int]:
        """Return the edges that cut these rows just before chunks end, and the number of entries in a chunk."""
        archive = _reopen(self.folder, self.checksum)
        step = max(archive.layout(name)["chunk_rows"] for name in (VALUES, INDICES))
        # The first block is no stub, since a pass may take typical rows from it.
        ends = np.arange((indptr[0] // step + 2) * step, indptr[-1], step)
        return np.unique([0, *np.searchsorted(indptr, ends, "right") - 1, len(indptr) - 1]).tolist(), step

    def _insertions(self, archive: Archive) -> list[list[int]]:
        """Return the features that each append since this version inserted, the latest first."""
        lineage = lineage_of(archive) if archive.checksum != self.checksum else []
        since = dropwhile(lambda version: version[0] != self.checksum, lineage)
        return [inserted for _, inserted in since if inserted][::-1]

    def _dense_block(self, start: int, stop: int, archive: Archive) -> Array:
        X = archive.read(DENSE, start, stop)
        if archive.panels:
            panels = [archive.read(DENSE, start, stop, panel=1 + number) for number in range(len(archive.panels))]
            columns = archive.order.inverse.table if archive.order else np.arange(archive.manifest["shape"][1])
            X = np.hstack([X, *panels]).take(columns, axis=1)
        for inserted in self._insertions(archive):
            X = np.delete(X, inserted, axis=1)
        return X.astype(self.stored_type, copy=False)

    def _sparse_block(self, indptr: Array, ahead: _Entries, end: int, archive: Archive) -> tuple[Matrix, _Entries]:
        """Return a block whose first entries were read ``ahead``, and those that follow it up to entry ``end``.

        So no chunk is decompressed twice.
        """
        start = int(indptr[0])
        count = int(indptr[-1]) - start
        known_values, known_indices = ahead
        values = archive.read(VALUES, start, end, known_values)
        indices = archive.read(INDICES, start, end, known_indices)
        new = indices[len(known_indices) :]
        if archive.order:
            archive.order.move(new)
        for inserted in self._insertions(archive):
            new -= np.searchsorted(inserted, new)
        block = csr(values[:count].astype(self.dtype, copy=False), indices[:count], indptr - start, self.shape[1])
        return block, (values[count:].copy(), indices[count:].copy())

    def pick(self, rows: Array) -> Iterator[Matrix]:
        """Yield these sorted rows, from only the chunks that hold them."""
        layout = _values_layout(_reopen(self.folder, self.checksum))
        if self.n_entries is None:
            apart = np.diff(rows // layout["chunk_rows"]) > 1
        else:
            apart = np.diff(rows) > layout["chunk_rows"] * self.shape[0] / max(1, self.n_entries)
        for run in np.split(rows, 1 + np.flatnonzero(apart)):
            yield from picked_rows(self.blocks(int(run[0]), int(run[-1]) + 1), run, int(run[0]))
