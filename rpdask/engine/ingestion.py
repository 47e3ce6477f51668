"""From files and arrays to stores."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import google_crc32c

from rpdask.data.archive import open_archive
from rpdask.data.atomic import check_output, is_ours, new_folder
from rpdask.data.locations import Location, PathLike, Remote, locate
from rpdask.data.readers import expand, format_of, read_table
from rpdask.data.readers.label_files import read_label_file
from rpdask.data.schemas import alignment
from rpdask.data.store_writer import write_store
from rpdask.data.table import ColumnName, Options, Reading
from rpdask.engine import progress
from rpdask.engine.columns import StoredFeatures
from rpdask.engine.dataset import Dataset
from rpdask.engine.downloads import downloaded
from rpdask.engine.inputs import as_rows
from rpdask.engine.resources import scratch_folder
from rpdask.engine.rows import Rows
from rpdask.engine.scheduling import active_client, map_in_order, new_name
from rpdask.engine.stores import as_table, open_dataset
from rpdask.engine.workers import check_visible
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
        with _local_files(sources, options) as (paths, options):
            _ingest_files(paths, store, options, append and is_ours(store), overwrite)
        return open_dataset(store)
    if options.given():
        raise InputError(
            f"{options.given()[0]} is for files. An array takes its labels as y, and a store has been read already."
        )
    check_output(
        store, overwrite or append, [rows.features.store.folder] if isinstance(rows.features, StoredFeatures) else []
    )
    if append and is_ours(store):
        _append(rows, store, [])
    else:
        with new_folder(store, overwrite) as draft:
            write_store(draft, as_table(rows), [])
    return open_dataset(store)


def check_workers_see(
    places: Sequence[Location], remedy: str = "Put it where every host has it, under this path."
) -> None:
    if client := active_client():
        check_visible(client, places, remedy)


@contextmanager
def _local_files(sources: Sequence[PathLike], options: Options) -> Iterator[tuple[list[Path], Options]]:
    with downloaded([*sources, *filter(None, [options.label_file])]) as found:
        label_file = found.pop()[0] if options.label_file else None
        check_workers_see(paths := expand(path for own in found for path in own))
        yield paths, replace(options, label_file=label_file)


def _fingerprint(path: Path) -> str:
    checksum = size = 0
    for file in filter(Path.is_file, [path, *sorted(path.rglob("*"))]):
        with file.open("rb") as opened:
            while piece := opened.read(2**20):
                checksum, size = google_crc32c.extend(checksum, piece), size + len(piece)
    return f"{size}-{checksum:08x}"


def _read_into(
    folder: Location, paths: list[Path], options: Options, trained: dict[str, Any], fingerprints: list[str]
) -> None:
    with scratch_folder() as scratch:
        check_workers_see([scratch], "Give --scratch a folder that all hosts share.")
        try:
            table = read_table(
                [path.absolute() for path in paths], Reading(options, trained, scratch, map_in_order, progress.note)
            )
            write_store(folder, table, fingerprints)
        except InputError as error:
            if any(str(path) in str(error) for path in paths):
                raise
            raise InputError(f"{paths[0]}{' and the rest' * (len(paths) > 1)}: {error}") from error


def _ingest_files(paths: list[Path], store: PathLike, options: Options, append: bool, overwrite: bool) -> None:
    fingerprints = dict(zip(paths, map_in_order(_fingerprint, [(path.absolute(),) for path in paths]), strict=True))
    if not append:
        with new_folder(store, overwrite) as draft:
            _read_into(draft, paths, options, {}, list(fingerprints.values()))
        return
    held, new = open_archive(store, "store").manifest["sources"], {}
    for path, fingerprint in fingerprints.items():
        if fingerprint in held:
            progress.note(f"{path} is in the store already, and is skipped")
        else:
            new[path] = fingerprint
    if new:
        with scratch_folder() as folder:
            _read_into(folder / "rows", list(new), options, open_dataset(store)._rows.schema | {"appending": True}, [])
            _append(open_dataset(folder / "rows")._rows, store, list(new.values()))


def _append(new: Rows, store: PathLike, fingerprints: list[str]) -> None:
    """The longer store is built beside the old one, sharing its full chunks, and then takes its place."""
    archive = open_archive(store, "store")
    old = open_dataset(archive.folder)._rows
    width = old.n_features
    if "index_base" in old.schema and "index_base" in new.schema:
        if new.schema["index_base"] < old.schema["index_base"]:
            raise InputError(f"The new rows have the index 0, but those of {store} count from 1.")
        width = max(width, new.n_features + new.schema["index_base"] - old.schema["index_base"])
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


@contextmanager
def as_dataset(source: PathLike, options: Options, trained: dict[str, Any]) -> Iterator[Dataset]:
    """A store or a zarr array as it is; any other source through a temporary store."""
    if is_ours(source):
        if given := options.given():
            raise InputError(
                f"{source} is a store and has been read already, so --{given[0].replace('_', '-')} would be ignored."
            )
        check_workers_see([locate(source)])
        yield open_dataset(source)
        return
    with _local_files([source], options) as (paths, options):
        if (
            len(paths) == 1
            and paths[0].is_dir()
            and format_of(paths[0]) == "zarr array"
            and set(options.given()) <= {"label_file"}
        ):
            yield _in_place(paths[0], options.label_file)
            return
        with scratch_folder() as folder:
            _read_into(folder / "rows", paths, options, trained, [])
            yield open_dataset(folder / "rows")


def _in_place(array: Path, label_file: Path | None) -> Dataset:
    import dask.array as da

    labels = label_file and read_label_file(label_file)[0]
    if label_file and labels is None:
        raise InputError(f"{label_file} gives labels by id, but the rows have no ids.")
    return Dataset(as_rows(da.from_zarr(str(array.absolute()), name=new_name("read")), labels))
