"""Writing data sets to stores, and opening them."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from rpdask.data.archive import open_archive
from rpdask.data.atomic import PathLike, check_output, is_ours, new_output
from rpdask.data.readers import read_table
from rpdask.data.store import CLASSES, CODES, Store, write_store
from rpdask.data.table import Batch, Reading, Table
from rpdask.engine.columns import Converted, StoredFeatures, StoredVector
from rpdask.engine.dataset import Dataset
from rpdask.engine.inputs import as_rows
from rpdask.engine.outputs import stream
from rpdask.engine.resources import scratch_folder
from rpdask.engine.rows import Labels, Rows
from rpdask.engine.scheduling import map_in_order
from rpdask.errors import InputError
from rpdask.native.jit import Array


def open_dataset(path: PathLike) -> Dataset:
    """Open a store. Its rows are read, and verified, when they are used."""
    archive = open_archive(path, "store")
    store, manifest, labels = Store(archive.folder, archive.checksum), archive.manifest, None
    if CODES in archive:
        classes, ranks = np.unique(archive.read(CLASSES), return_inverse=True)
        counts = np.bincount(ranks, manifest["class_counts"]).astype(np.int64)
        labels = Labels(Converted(StoredVector(store, CODES), _recode, ranks.astype(np.int32)), classes, counts)
    features, n_features = StoredFeatures(store), manifest["shape"][1]
    return Dataset(
        Rows(features, n_features, store.dtype, store.sparse, labels, trusted=True, schema=manifest["schema"])
    )


def _recode(codes: Array, ranks: Array) -> Array:
    return ranks[codes]


def ingest(
    source: Any, store: PathLike, *, y: Any = None, label_file: PathLike | None = None, overwrite: bool = False
) -> Dataset:
    """Write ``source`` to a new store, one block at a time, and open it.

    Parameters
    ----------
    source : path, array, Dataset, or a pair ``(X, y)``
        An svmlight, ``.npy`` or ``.npz`` file, or anything that ``fit`` takes as X.
    store : path
        The folder to write. It appears only when it is complete.
    y : array, optional
        The labels of an array.
    label_file : path, optional
        The labels of a file that has none: an ``.npy`` vector, or text with one label a line.
    overwrite : bool
        Whether to replace an existing store.
    """
    if isinstance(source, tuple) and len(source) == 2 and y is None:
        source, y = source
    if isinstance(source, str | os.PathLike) and is_ours(source):
        source = open_dataset(source)
    if isinstance(source, str | os.PathLike):
        if y is not None:
            raise InputError("y is for arrays. A file takes its labels from itself, or from label_file.")
        check_output(store, overwrite, [source, *([label_file] if label_file else [])])
        with scratch_folder() as scratch, new_output(store, overwrite) as draft, _naming(source):
            reading = Reading(scratch, map_in_order, Path(label_file) if label_file else None)
            write_store(draft, read_table(Path(source), reading))
    else:
        if label_file:
            raise InputError("label_file is for files. Give an array's labels as y.")
        data = as_rows(source, y)
        check_output(
            store, overwrite, [data.features.store.folder] if isinstance(data.features, StoredFeatures) else []
        )
        with new_output(store, overwrite) as draft:
            write_store(draft, _as_table(data))
    return open_dataset(store)


@contextmanager
def _naming(source: PathLike) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        if str(source) in str(error):
            raise
        raise InputError(f"{source}: {error}") from error


def _as_table(data: Rows) -> Table:
    batches = (Batch(X, data.labels.classes[codes] if data.labels else None) for X, codes in stream(data, "write"))
    return Table(data.n_features, data.dtype, data.sparse, batches, data.schema)


@contextmanager
def as_dataset(path: PathLike, **options: Any) -> Iterator[Dataset]:
    """A store as it is, or a file through a temporary store."""
    if is_ours(path):
        if given := [name for name, value in options.items() if value]:
            raise InputError(f"{path} is a store and has been read already, so {given[0]} would be ignored.")
        yield open_dataset(path)
        return
    with scratch_folder() as folder:
        yield ingest(path, folder / "rows", **options)
