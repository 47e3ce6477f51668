"""Opening a store."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from rpdask.datasets.dataset import Dataset
from rpdask.datasets.stored_columns import StoredFeatures, StoredVector
from rpdask.engine.columns import Column, recoded
from rpdask.engine.rows import Labels, Provenance, Rows
from rpdask.maps.columns import Fill
from rpdask.maps.encoder import CATEGORY_KINDS, WORDS
from rpdask.maps.step import Step
from rpdask.models.schemas import Schema, columns_of, is_named
from rpdask.presenting import redacted
from rpdask.readers.names import folded
from rpdask.runtime.scratch import TemporaryFolder
from rpdask.store.archive import Archive, open_archive
from rpdask.store.chunks import dtype_of
from rpdask.store.locations import PathLike
from rpdask.store.reading import CLASSES, CODES, WEIGHTS, Gaps, Store, files_of, gaps_of, schema_of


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
