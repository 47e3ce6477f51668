"""Opening a store as a `Dataset`."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rpdask.datasets.dataset import Dataset
from rpdask.encoding.encoder import CATEGORY_KINDS, WORDS
from rpdask.encoding.names import folded
from rpdask.encoding.schema import Schema, columns_of, is_named
from rpdask.engine.columns import Column, recoded
from rpdask.engine.rows import Provenance, Rows
from rpdask.engine.targets import Labels
from rpdask.native.jit import Array, Matrix
from rpdask.presenting import redacted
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


class StoredFeatures(Column):
    def __init__(self, store: Store, small: bool = False) -> None:
        self.store, self.folder, self.small = store, store.folder, small
        self.n_rows, self.row_bytes = store.shape[0], store.row_bytes

    def part(self, start: int, stop: int) -> Any:
        return call(_UnreadChunks, self.store, start, stop, self.small)

    def in_small_blocks(self) -> Column:
        return StoredFeatures(self.store, small=True)


class StoredVector(Column):
    def __init__(self, store: Store, name: str, dtype: np.dtype[Any]) -> None:
        self.store, self.name, self.n_rows = store, name, store.shape[0]
        self.dtype = object if dtype.kind == "O" else dtype

    def part(self, start: int, stop: int) -> Any:
        return call(self.store.read, self.name, start, stop, self.dtype)


def open_dataset(path: PathLike) -> Dataset:
    """Open a store. Its rows are read, and verified, when they are used."""
    return Dataset(replace(stored_rows(open_archive(path, "store")), name=redacted(str(path))))


def temporary_rows(write: Callable[[Path], None]) -> Rows:
    """Of a store that goes when nothing refers to it any more."""
    folder = TemporaryFolder()
    write(folder.path / "rows")
    return stored_rows(open_archive(folder.path / "rows"), folder)


def stored_rows(archive: Archive, keeper: Any = None) -> Rows:
    store, manifest, labels = Store.of(archive, keeper), archive.manifest, None

    def vector(name: str) -> Column:
        return StoredVector(store, name, dtype_of(archive.layout(name)))

    if manifest["class_counts"]:
        classes, ranks = np.unique(archive.read(CLASSES), return_inverse=True)
        counts = np.bincount(ranks, manifest["class_counts"]).astype(np.int64)
        labels = Labels(recoded(vector(CODES), ranks), classes, counts, counts)
    obs, schema = {name: vector(f"obs/{key}") for name, key in manifest["obs"].items()}, schema_of(archive)
    steps, weights = filling(gaps_of(archive), schema, store.shape[1]), vector(WEIGHTS) if WEIGHTS in archive else None
    rows = Rows(
        StoredFeatures(store), store.shape[1], store.dtype, store.sparse, labels, obs, steps, True, schema, weights
    )
    files = sorted((file for file in files_of(archive) if file.n_rows > 0), key=lambda file: file.start)
    return replace(rows, came_as=store.stored_type, provenance=Provenance(files))


def filling(gaps: Gaps, schema: Schema, width: int) -> tuple[Step, ...]:
    if not gaps.features:
        return ()
    means = {column["first"]: column["fill"] for column in schema["columns"] if "fill" in column}
    markers = np.array(gaps.markers) if gaps.markers else None
    return (Fill(width, np.array(gaps.features), np.array([means[feature] for feature in gaps.features]), markers),)


def was_read_with(rows: Rows, key: str, value: Any) -> bool:
    """Return whether a store's rows show that this option of `ingest` had this value."""
    schema = rows.schema
    columns = columns_of(schema, rows.n_features) if is_named(schema) else []
    kinds = {folded(column["name"]): column["kind"] for column in columns}
    header = set(map(folded, schema.get("header", ())))
    holds: dict[str, Callable[[str], bool]] = {
        "keep": lambda name: name in map(folded, rows.obs),
        "drop": lambda name: name in header and name not in kinds,
        "text": lambda name: kinds.get(name) == WORDS,
        "categorical": lambda name: kinds.get(name) in CATEGORY_KINDS,
    }
    if key in holds:
        return all(holds[key](folded(name)) for name in value)
    if key == "multilabel":
        return bool(value == rows.tagged)
    return value is False or (schema.get(key) is not None and folded(schema[key]) == folded(value))
