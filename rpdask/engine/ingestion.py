"""From files and arrays to stores."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import google_crc32c

from rpdask.data.archive import open_archive
from rpdask.data.atomic import check_output, is_ours, new_folder
from rpdask.data.locations import PathLike, Remote
from rpdask.data.schemas import alignment, joint_width
from rpdask.data.store_writer import write_store
from rpdask.data.table import ColumnName, Options
from rpdask.engine import progress
from rpdask.engine.dataset import Dataset
from rpdask.engine.inputs import as_rows
from rpdask.engine.resources import scratch_folder
from rpdask.engine.rows import Rows
from rpdask.engine.scheduling import map_in_order
from rpdask.engine.sources import local_files, read_into
from rpdask.engine.stores import as_table, open_dataset
from rpdask.errors import InputError

Columns = ColumnName | Sequence[ColumnName]


def ingest(
    source: Any,
    store: PathLike,
    *,
    y: Any = None,
    label: ColumnName | None = None,
    label_file: PathLike | None = None,
    id: ColumnName | None = None,
    keep: Columns = (),
    drop: Columns = (),
    categorical: Columns = (),
    layer: str | None = None,
    transpose: bool = False,
    append: bool = False,
    overwrite: bool = False,
) -> Dataset:
    """Write ``source`` to a store, one block at a time, and open it.

    A column is given by its name, without regard to case, or by its position; -1 is the last.

    Parameters
    ----------
    source : path, list of paths, array, Dataset, or a pair ``(X, y)``
        Files, folders or patterns in any format that rpdask reads, or anything that ``fit`` takes as X.
    store : path
        The folder to write. It appears, or changes, only when the whole has succeeded.
    y : array, optional
        The labels of an array.
    label, id : column, optional
        The labels, and the ids that predictions carry.
    label_file : path, optional
        The labels of a file that has none: an ``.npy`` vector, or text with one label a line.
    keep, drop, categorical : columns
        To store beside the rows, to leave out, and to treat as text although they are numbers.
    layer : str, optional
        Of AnnData: "raw" or a layer's name, instead of X.
    transpose : bool
        The file's columns are the rows.
    append : bool
        Add the rows to an existing store. A file that it holds already is skipped.
    overwrite : bool
        Replace an existing store.
    """
    keep, drop, categorical = (
        [own] if isinstance(own, str | int) else list(own or ()) for own in (keep, drop, categorical)
    )
    options = Options(label, label_file, id, keep, drop, categorical, layer, transpose)
    rows: Rows | None
    sources = source if isinstance(source, list | tuple) and source else [source]
    if not all(isinstance(path, str | os.PathLike | Remote) for path in sources):
        rows = as_rows(*source) if isinstance(source, tuple) and len(source) == 2 and y is None else as_rows(source, y)
    elif y is not None:
        raise InputError("y is for arrays. A file takes its labels from a column, or from label_file.")
    else:
        rows = open_dataset(sources[0])._rows if len(sources) == 1 and is_ours(sources[0]) else None
    if append and overwrite:
        raise InputError("Ask either to append or to overwrite.")
    if rows is None:
        check_output(store, overwrite or append, [*sources, *filter(None, [label_file])])
        with local_files(sources, options) as (paths, options):
            _ingest_files(paths, store, options, append and is_ours(store), overwrite)
        return open_dataset(store)
    if options.given():
        raise InputError(
            f"{options.given()[0]} is for files. An array takes its labels as y, and a store has been read already."
        )
    check_output(store, overwrite or append, [rows.features.store.folder] if rows.features.store else [])
    if append and is_ours(store):
        _append(rows, store, [])
    else:
        with new_folder(store, overwrite) as draft:
            write_store(draft, as_table(rows), [])
    return open_dataset(store)


def _fingerprint(path: Path) -> str:
    checksum = size = 0
    for file in filter(Path.is_file, [path, *sorted(path.rglob("*"))]):
        with file.open("rb") as opened:
            while piece := opened.read(2**20):
                checksum, size = google_crc32c.extend(checksum, piece), size + len(piece)
    return f"{size}-{checksum:08x}"


def _ingest_files(paths: list[Path], store: PathLike, options: Options, append: bool, overwrite: bool) -> None:
    fingerprints = dict(zip(paths, map_in_order(_fingerprint, [(path.absolute(),) for path in paths]), strict=True))
    if not append:
        with new_folder(store, overwrite) as draft:
            read_into(draft, paths, options, {}, list(fingerprints.values()))
        return
    held, new = open_archive(store, "store").manifest["sources"], {}
    for path, fingerprint in fingerprints.items():
        if fingerprint in held:
            progress.note(f"{path} is in the store already, and is skipped")
        else:
            new[path] = fingerprint
    if new:
        with scratch_folder() as folder:
            read_into(folder / "rows", list(new), options, open_dataset(store)._rows.schema | {"appending": True}, [])
            _append(open_dataset(folder / "rows")._rows, store, list(new.values()))


def _append(new: Rows, store: PathLike, fingerprints: list[str]) -> None:
    """The longer store is built beside the old one, sharing its full chunks, and then takes its place."""
    archive = open_archive(store, "store")
    old = open_dataset(archive.folder)._rows
    if new.schema.get("index_base", 1) < old.schema.get("index_base", 0):
        raise InputError(f"The new rows have the index 0, but those of {store} count from 1.")
    width = joint_width(new.schema, new.n_features, old.schema, old.n_features)
    step, _, lossy = alignment(new.schema, new.n_features, old.schema, width, False)
    if lossy:
        raise InputError(
            f"{store} has no place for the column {lossy[0]!r} or for some of its values. Drop it, or ingest "
            f"all files anew."
        )
    new = new.map(step) if step else new
    if new.n_features != width:
        raise InputError(f"The new rows have {new.n_features:,} columns, but {store} has {width:,}.")

    def verify() -> None:
        if open_archive(store).checksum != archive.checksum:
            raise InputError(f"{store} was changed by another job meanwhile. Append again.")

    with new_folder(store, True, verify) as draft:
        table = replace(as_table(new), dtype=max(old.dtype, new.dtype), sparse=old.sparse, schema=old.schema)
        write_store(draft, table, archive.manifest["sources"] + fingerprints, archive)
