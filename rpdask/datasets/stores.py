"""Opening a store, and turning any data set back into a table."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from rpdask.datasets.dataset import Dataset
from rpdask.datasets.stored_columns import StoredFeatures, StoredVector
from rpdask.engine.columns import Column, recoded
from rpdask.engine.outputs import in_order
from rpdask.engine.rows import Labels, Rows
from rpdask.maps.columns import Fill
from rpdask.maps.step import Step
from rpdask.models.schemas import Schema
from rpdask.runtime.scratch import TemporaryFolder
from rpdask.store.archive import Archive, open_archive
from rpdask.store.labels import decode
from rpdask.store.locations import PathLike
from rpdask.store.reading import CLASSES, CODES, WEIGHTS, Gaps, Store, gaps_of, schema_of
from rpdask.store.table import Batch, Table


def open_dataset(path: PathLike) -> Dataset:
    """Open a store. Its rows are read, and verified, when they are used."""
    return Dataset(stored_rows(open_archive(path, "store")))


def temporary_rows(write: Callable[[Path], None]) -> Rows:
    """Of a store that goes when nothing refers to it any more."""
    folder = TemporaryFolder()
    write(folder.path / "rows")
    return stored_rows(open_archive(folder.path / "rows"), folder)


def stored_rows(archive: Archive, keeper: Any = None) -> Rows:
    store, manifest, labels = Store(archive.folder, archive.checksum, keeper), archive.manifest, None
    if manifest["class_counts"]:
        classes, ranks = np.unique(archive.read(CLASSES), return_inverse=True)
        counts = np.bincount(ranks, manifest["class_counts"]).astype(np.int64)
        labels = Labels(recoded(StoredVector(store, CODES), ranks), classes, counts, counts)
    obs: dict[str, Column] = {name: StoredVector(store, f"obs/{key}") for name, key in manifest["obs"].items()}
    features, n_features = StoredFeatures(store), manifest["shape"][1]
    weights, schema = StoredVector(store, WEIGHTS) if WEIGHTS in archive else None, schema_of(archive)
    steps = _filling(gaps_of(archive), schema, n_features)
    return Rows(features, n_features, store.dtype, store.sparse, labels, obs, steps, True, schema, weights)


def _filling(gaps: Gaps, schema: Schema, width: int) -> tuple[Step, ...]:
    if not gaps.features:
        return ()
    means = {column["first"]: column["fill"] for column in schema["columns"] if "fill" in column}
    markers = np.array(gaps.markers) if gaps.markers else None
    return (Fill(width, np.array(gaps.features), np.array([means[feature] for feature in gaps.features]), markers),)


def as_table(data: Rows) -> Table:
    def batches() -> Iterator[Batch]:
        for X, codes, weights, obs in in_order(data, "write"):
            labels = decode(data.labels.classes, codes) if data.labels else None
            yield Batch(X, labels, obs, weights if data.weights else None)

    return Table(data.n_features, data.dtype, data.sparse, batches(), data.schema)
