"""Opening a store as a `Dataset`."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rpdask.datasets.dataset import Dataset
from rpdask.encoding.columns import Categorical, Number, Words
from rpdask.encoding.names import folded
from rpdask.encoding.schema import Schema
from rpdask.engine.rows import Provenance, Rows
from rpdask.engine.sources import RowSource, recoded
from rpdask.engine.targets import Classes
from rpdask.native.jit import Array, Matrix
from rpdask.presenting import redacted
from rpdask.readers.options import OVERRULING, Options
from rpdask.runtime.graph import call
from rpdask.runtime.spill import TemporaryFolder
from rpdask.store.chunks import dtype_of
from rpdask.store.manifest import Archive, open_archive
from rpdask.store.paths import PathLike
from rpdask.store.reader import CLASSES, CODES, WEIGHTS, Gaps, Store, files_of, gaps_of, schema_of
from rpdask.transforms.step import Fill, Step


class _UnreadChunks(NamedTuple):
    """Stored features, which a task reads one block at a time."""

    store: Store
    start: int
    stop: int
    small: bool

    def blocks(self) -> Iterator[Matrix]:
        return self.store.blocks(self.start, self.stop, self.small)

    def pick(self, rows: Array) -> Iterator[Matrix]:
        return self.store.pick(self.start + rows)


class StoredFeatures(RowSource):
    def __init__(self, store: Store, small: bool = False) -> None:
        self.store = store
        self.folder = store.folder
        self.small = small
        self.n_rows = store.shape[0]
        self.row_bytes = store.row_bytes

    def part(self, start: int, stop: int) -> Any:
        return call(_UnreadChunks, self.store, start, stop, self.small)

    def in_small_blocks(self) -> RowSource:
        return StoredFeatures(self.store, small=True)


class StoredVector(RowSource):
    def __init__(self, store: Store, name: str, dtype: np.dtype[Any]) -> None:
        self.store = store
        self.name = name
        self.n_rows = store.shape[0]
        self.dtype = object if dtype.kind == "O" else dtype

    def part(self, start: int, stop: int) -> Any:
        return call(self.store.read, self.name, start, stop, self.dtype)


def open_dataset(path: PathLike) -> Dataset:
    """Open a store. Its rows are read, and verified, when they are used."""
    return Dataset(replace(stored_rows(open_archive(path, "store")), name=redacted(str(path))))


def temporary_rows(write: Callable[[Path], None]) -> Rows:
    """Return the rows of a store that goes when nothing refers to it any more."""
    folder = TemporaryFolder()
    write(folder.path / "rows")
    return stored_rows(open_archive(folder.path / "rows"), folder)


def stored_rows(archive: Archive, keeper: Any = None) -> Rows:
    store = Store.of(archive, keeper)
    manifest = archive.manifest
    schema = schema_of(archive)

    def vector(name: str) -> RowSource:
        return StoredVector(store, name, dtype_of(archive.layout(name)))

    labels = None
    if manifest["class_counts"]:
        classes, ranks = np.unique(archive.read(CLASSES), return_inverse=True)
        counts = np.bincount(ranks, manifest["class_counts"]).astype(np.int64)
        labels = Classes(recoded(vector(CODES), ranks), classes, counts, counts)
    files = sorted((file for file in files_of(archive) if file.n_rows > 0), key=lambda file: file.start)
    return Rows(
        features=StoredFeatures(store),
        source_width=store.shape[1],
        dtype=store.dtype,
        source_sparse=store.sparse,
        labels=labels,
        obs={name: vector(f"obs/{key}") for name, key in manifest["obs"].items()},
        steps=imputing_steps(gaps_of(archive), schema, store.shape[1]),
        trusted=True,
        schema=schema,
        weights=vector(WEIGHTS) if WEIGHTS in archive else None,
        came_as=store.stored_type,
        provenance=Provenance(files),
    )


def imputing_steps(gaps: Gaps, schema: Schema, width: int) -> tuple[Step, ...]:
    if not gaps.features:
        return ()
    means = {column.first: column.fill for column in schema.of_kind(Number)}
    markers = np.array(gaps.markers) if gaps.markers else None
    return (Fill(width, np.array(gaps.features), np.array([means[feature] for feature in gaps.features]), markers),)


def was_read_with(rows: Rows, key: str, value: Any) -> bool:
    """Return whether a store's rows show that this option of `ingest` had this value."""
    schema = rows.schema
    columns = {folded(column.name): column for column in schema.as_columns(rows.n_features if schema.is_named else 0)}
    header = set(map(folded, schema.header))
    holds: dict[str, Callable[[str], bool]] = {
        "keep": lambda name: name in map(folded, rows.obs),
        "drop": lambda name: name in header and name not in columns,
        "text": lambda name: isinstance(columns.get(name), Words),
        "categorical": lambda name: isinstance(columns.get(name), Categorical),
    }
    if key in holds:
        return all(holds[key](folded(name)) for name in value)
    if key == "multilabel":
        return bool(value == rows.tagged)
    if key in OVERRULING:
        return (schema.overruled or {}).get(key) == Options(**{key: value}).overruled()[key]
    recorded = schema.as_plain().get(key)
    return value is False or (recorded is not None and folded(recorded) == folded(value))
