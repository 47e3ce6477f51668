"""Reading a store: rows, labels and annotations in AnnData's zarr layout."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache, partial
from itertools import dropwhile, pairwise
from typing import Any, NamedTuple, TypeVar

import numpy as np

from rpdask.errors import InputError
from rpdask.native.jit import Array, Matrix
from rpdask.native.matrices import block_height, csr, float_type, picked_rows, sparse_edges, sparse_row_bytes
from rpdask.store.chunks import TEXT, ArrayLayout, dtype_of
from rpdask.store.manifest import Archive, check_unchanged, open_archive, root_of
from rpdask.store.paths import Location, is_distant
from rpdask.store.provenance import SourceFile

Found = TypeVar("Found")
DENSE, VALUES, INDICES, STARTS = "X", "X/data", "X/indices", "X/indptr"
CODES, CLASSES, FEATURE_NAMES = "obs/label/codes", "obs/label/categories", "var/_index"
WEIGHTS = "obs/_weight"  # no kept column's path begins like this
EXTRAS = "uns"  # the schema's other arrays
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


def schema_of(archive: Archive) -> dict[str, Any]:
    schema = dict(archive.manifest["schema"])
    if has_names(archive):
        names = archive.read(FEATURE_NAMES)
        schema["feature_names"] = names[archive.order.inverse.table] if archive.order else names
    extras = [name for name in archive.manifest["arrays"] if name.startswith(f"{EXTRAS}/")]
    schema |= {name.removeprefix(f"{EXTRAS}/"): archive.read(name) for name in extras}
    return schema


def files_of(archive: Archive) -> list[SourceFile]:
    """Return a record of each source file, and of each run of rows that came from none."""
    files = list(map(SourceFile.from_json, archive.manifest["files"]))
    ranges = sorted((file.start, file.start + file.n_rows) for file in files if file.n_rows > 0)
    stops = [0, *(stop for _, stop in ranges)]
    starts = [*(start for start, _ in ranges), archive.manifest["shape"][0]]
    gaps = (gap for gap in zip(stops, starts, strict=True) if gap[0] < gap[1])
    return files + [SourceFile.standing_for(archive.checksum, *gap) for gap in gaps]


def compression_of(archive: Archive) -> str:
    """Return the compression that the store's writer chose, and that an append keeps."""
    return archive.manifest.get("compression") or _values_layout(archive).get("compression", "none")


def lineage_of(archive: Archive) -> list[list[Any]]:
    """For each version that it grew from, the oldest first: its checksum, and the features that the next inserted."""
    return archive.manifest.get("extends", [])


@lru_cache(maxsize=4)
def _reopen(folder: Location, checksum: int) -> Archive:
    """That version, or one that has grown from it."""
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
    """If it is sparse."""
    keeper: Any = field(default=None, compare=False)
    """Whatever must live for as long as the store is used."""

    @classmethod
    def of(cls, archive: Archive, keeper: Any = None) -> "Store":
        values = _values_layout(archive)
        n_entries, (n_rows, width) = values["shape"][0] if VALUES in archive else None, archive.manifest["shape"]
        return cls(archive.folder, archive.checksum, (n_rows, width), dtype_of(values), n_entries, keeper)

    @property
    def sparse(self) -> bool:
        return self.n_entries is not None

    @property
    def dtype(self) -> np.dtype[Any]:
        return float_type(self.stored_type)

    @property
    def row_bytes(self) -> float:
        """In memory."""
        if self.n_entries is None:
            return self.shape[1] * self.dtype.itemsize
        return sparse_row_bytes(self.n_entries, self.shape[0], self.dtype)

    def _from_latest(self, read: Callable[[Archive], Found]) -> Found:
        """An append may have written all chunks anew since this process last looked."""
        archive = _reopen(self.folder, self.checksum)
        while True:
            try:
                return read(archive)
            except InputError:
                _reopen.cache_clear()
                failed, archive = archive, _reopen(self.folder, self.checksum)
                if archive.checksum == failed.checksum:
                    raise

    def read(self, name: str, start: int, stop: int, dtype: Any) -> Array:
        values = self._from_latest(lambda archive: archive.read(name, start, stop))
        return values if np.dtype(dtype) == object else values.astype(dtype, copy=False)

    def blocks(self, start: int, stop: int, small: bool = False) -> Iterator[Matrix]:
        """The features of these rows, one block at a time. Dense ones may have a narrow type.

        ``small`` sparse blocks stay in the processor's cache. A distant store has none: it needs many reads at once.
        """
        if not self.sparse:
            height = block_height(self.row_bytes)
            for first, last in pairwise([start, *range(start - start % height + height, stop, height), stop]):
                yield self._from_latest(partial(self._dense_block, first, last))
            return
        indptr = self.read(STARTS, start, stop + 1, np.int64)
        edges, step = self._at_chunks(indptr) if small and not is_distant(self.folder) else (sparse_edges(indptr), 1)
        ahead = np.empty(0, self.stored_type), np.empty(0, np.int32)
        for first, last in pairwise(edges):
            own = indptr[first : last + 1]
            end = int(min(own[-1] + -own[-1] % step, indptr[-1]))
            block, ahead = self._from_latest(partial(self._sparse_block, own, ahead, end))
            yield block
            del block

    def _at_chunks(self, indptr: Array) -> tuple[list[int], int]:
        """Row numbers that cut these rows just before chunks end, and the entries from one such end to the next."""
        archive = _reopen(self.folder, self.checksum)
        step = max(archive.layout(name)["chunk_rows"] for name in (VALUES, INDICES))
        # The first block is no stub, since a pass may take typical rows from it.
        ends = np.arange((indptr[0] // step + 2) * step, indptr[-1], step)
        return np.unique([0, *np.searchsorted(indptr, ends, "right") - 1, len(indptr) - 1]).tolist(), step

    def _insertions(self, archive: Archive) -> list[list[int]]:
        """Since this version, the latest first."""
        lineage = lineage_of(archive) if archive.checksum != self.checksum else []
        since = dropwhile(lambda version: version[0] != self.checksum, lineage)
        return [inserted for _, inserted in since if inserted][::-1]

    def _dense_block(self, start: int, stop: int, archive: Archive) -> Array:
        X = archive.read(DENSE, start, stop)
        if archive.panels:
            panels = [archive.read(DENSE, start, stop, panel=1 + number) for number in range(len(archive.panels))]
            places = archive.order.inverse.table if archive.order else np.arange(archive.manifest["shape"][1])
            X = np.hstack([X, *panels]).take(places, axis=1)
        for inserted in self._insertions(archive):
            X = np.delete(X, inserted, axis=1)
        return X.astype(self.stored_type, copy=False)

    def _sparse_block(self, indptr: Array, ahead: _Entries, end: int, archive: Archive) -> tuple[Matrix, _Entries]:
        """Its first entries were read ``ahead``. So are those up to ``end``, and no chunk need be unpacked twice."""
        start, count = int(indptr[0]), int(indptr[-1] - indptr[0])
        values, indices = archive.read(VALUES, start, end, ahead[0]), archive.read(INDICES, start, end, ahead[1])
        new = indices[len(ahead[1]) :]
        if archive.order:
            archive.order.move(new)
        for inserted in self._insertions(archive):
            new -= np.searchsorted(inserted, new)
        block = csr(values[:count].astype(self.dtype, copy=False), indices[:count], indptr - start, self.shape[1])
        return block, (values[count:].copy(), indices[count:].copy())

    def pick(self, rows: Array) -> Iterator[Matrix]:
        """These sorted rows, from only the chunks that hold them."""
        layout = _values_layout(_reopen(self.folder, self.checksum))
        if self.n_entries is None:
            apart = np.diff(rows // layout["chunk_rows"]) > 1
        else:
            apart = np.diff(rows) > layout["chunk_rows"] * self.shape[0] / max(1, self.n_entries)
        for run in np.split(rows, 1 + np.flatnonzero(apart)):
            yield from picked_rows(self.blocks(int(run[0]), int(run[-1]) + 1), run, int(run[0]))
