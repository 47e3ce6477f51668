"""From files, tables and arrays to stores."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rpdask.datasets.aligning import unfilled
from rpdask.datasets.appending import append_files, append_rows, appending_schema
from rpdask.datasets.dataset import Dataset
from rpdask.datasets.formats import labelled_by_file
from rpdask.datasets.given import frame_names, is_table, steady, table_of
from rpdask.datasets.inputs import as_rows, with_vectors
from rpdask.datasets.sources import local_files, read_into
from rpdask.datasets.stores import as_table, open_dataset, temporary_rows
from rpdask.engine.rows import Rows
from rpdask.errors import InputError
from rpdask.readers.annotated import is_anndata
from rpdask.readers.names import ColumnName, folded
from rpdask.readers.options import Options
from rpdask.runtime.scheduling import map_in_order
from rpdask.store.atomic import check_output, new_folder
from rpdask.store.locations import PathLike, Remote, locate
from rpdask.store.ownership import check_marker, is_ours
from rpdask.store.provenance import SourceFile, fingerprint
from rpdask.store.writing import write_store

Columns = ColumnName | Sequence[ColumnName]


def ingest(
    source: Any,
    store: PathLike | None = None,
    *,
    y: Any = None,
    label: ColumnName | None = None,
    label_file: PathLike | None = None,
    id: ColumnName | None = None,
    weight: Any = None,
    keep: Columns = (),
    drop: Columns = (),
    categorical: Columns = (),
    text: Columns = (),
    ngrams: int = 1,
    hash_bits: int | None = None,
    layer: str | None = None,
    var_names: str | None = None,
    transpose: bool = False,
    append: bool = False,
    overwrite: bool = False,
) -> Dataset:
    """Write ``source`` to a store, one block at a time, and open it.

    A column is given by its name, without regard to case, or by its position; -1 is the last.

    Parameters
    ----------
    source : path, list of paths, table, AnnData, array, Dataset, or a pair ``(X, y)``
        Files, folders or patterns in any format that rpdask reads, or anything that ``fit`` takes as X.
    store : path, optional
        The folder to write. It appears, or changes, only when the whole has succeeded. By default it is a temporary
        one, which goes when the `Dataset` does.
    y : array, optional
        The labels of an array or of a table in memory.
    label, id : column, optional
        The labels, and the ids that predictions carry.
    weight : column or array, optional
        For how many rows each row counts, in fits and metrics. A file takes them from a column.
    label_file : path, optional
        The labels of a file that has none: an ``.npy`` vector, or text with one label a line.
    keep, drop, categorical : columns
        To store beside the rows, to leave out, and to treat as text although they are numbers.
    text : columns
        To split into words, which are hashed and counted.
    ngrams : int
        Runs of up to this many words count too.
    hash_bits : int, optional
        Text, and each column with many values, gets ``2 ** hash_bits`` features. By default the width suits the data.
    layer : str, optional
        Of AnnData: "raw", a layer's name or "obsm/NAME", instead of X.
    var_names : str, optional
        The column of ``var`` that names the genes; of 10x data, "gene_ids" or "gene_symbols".
    transpose : bool
        The file's columns are the rows.
    append : bool
        Add the rows to an existing store. A file that it holds already is skipped, or refused if it has changed.
    overwrite : bool
        Replace an existing store.
    """
    keep, drop, categorical, text = (
        [own] if isinstance(own, str | int) else list(own or ()) for own in (keep, drop, categorical, text)
    )
    column, weights = (weight, None) if isinstance(weight, str | int) else (None, weight)
    of_text = text, None if ngrams == 1 else ngrams, hash_bits
    options = Options(label, label_file, id, keep, drop, categorical, layer, transpose, column, *of_text, var_names)
    if append and overwrite:
        raise InputError("Ask either to append or to overwrite.")
    if store is None and append:
        raise InputError("Name the store to append to.")
    if store is None:
        return Dataset(temporary_rows(lambda folder: _ingest(source, y, weights, folder, options, False, False)))
    if append:
        check_marker(locate(store))
    _ingest(source, y, weights, store, options, append, overwrite)
    return open_dataset(store)


def _ingest(
    source: Any, y: Any, weights: Any, store: PathLike, options: Options, append: bool, overwrite: bool
) -> None:
    paths = _as_paths(source)
    if paths and y is not None:
        raise InputError("y is for arrays. A file takes its labels from a column, or from label_file.")
    if len(paths) == 1 and is_ours(paths[0]):
        _ingest_rows(as_rows(open_dataset(paths[0]), None, weights), store, options, append, overwrite)
    elif paths and weights is not None:
        raise InputError("A file takes its weights from a column. Or ingest it, and then its store with these weights.")
    elif paths:
        _ingest_files(paths, store, options, append, overwrite)
    else:
        is_pair = isinstance(source, tuple) and len(source) == 2 and y is None and not is_table(source)
        X, y = source if is_pair else (source, y)
        if is_anndata(X) or (is_table(X) and not _is_matrix(X, options)):
            X, y, weights = steady(X, y, weights)
            _ingest_table(X, y, weights, store, options, append, overwrite)
        else:
            _ingest_rows(as_rows(X, y, weights), store, options, append, overwrite)


def _is_matrix(table: Any, options: Options) -> bool:
    """A frame of plain numbers whose columns have no names."""
    unnamed = not any(isinstance(name, str) for name in frame_names(table) or [""])
    return unnamed and not options.given() and all(str(own)[:3] in ("flo", "int", "uin") for own in table.dtypes)


def _ingest_table(
    X: Any, y: Any, weights: Any, store: PathLike, options: Options, append: bool, overwrite: bool
) -> None:
    if y is not None and (options.label is not None or options.label_file):
        raise InputError("Give the labels either as y, or by their column or file.")
    check_output(
        store, overwrite or append, filter(None, [getattr(X, "filename", None) if is_anndata(X) else None]), folder=True
    )
    appending = append and is_ours(store)
    table = with_vectors(table_of(X, options, appending_schema(store) if appending else {}), y, weights)
    table = labelled_by_file(table, Path(options.label_file)) if options.label_file else table
    if appending:
        append_rows(temporary_rows(lambda folder: write_store(folder, table)), store)
        return
    with new_folder(store, overwrite) as draft:
        write_store(draft, table)


def _as_paths(source: Any) -> Sequence[PathLike]:
    """Empty if it is anything but a path or a list of them."""
    listed = source if isinstance(source, list | tuple) else [source]
    return listed if all(isinstance(path, str | os.PathLike | Remote) for path in listed) else []


def _ingest_files(
    sources: Sequence[PathLike], store: PathLike, options: Options, append: bool, overwrite: bool
) -> None:
    check_output(store, overwrite or append, [*sources, *filter(None, [options.label_file])], folder=True)
    with local_files(sources, options) as (paths, options, root):
        files = _described(paths, options)
        if append and is_ours(store):
            append_files(files, store, options, root)
            return
        with new_folder(store, overwrite) as draft:
            read_into(draft, files, options, {}, root)


def _ingest_rows(rows: Rows, store: PathLike, options: Options, append: bool, overwrite: bool) -> None:
    if given := options.given():
        raise InputError(
            f"{given[0]} is for tables. An array takes its labels as y, and a store has been read already."
        )
    check_output(store, overwrite or append, filter(None, [rows.features.folder]), folder=True)
    if append and is_ours(store):
        append_rows(rows, store)
        return
    with new_folder(store, overwrite) as draft:
        write_store(draft, as_table(unfilled(rows)))


def _described(paths: list[Path], options: Options) -> dict[Path, SourceFile]:
    column = None if options.label is None else folded(options.label)
    labels = fingerprint(options.label_file) if options.label_file else column
    found = map_in_order(fingerprint, [(path.absolute(),) for path in paths])
    return {path: SourceFile(own, labels) for path, own in zip(paths, found, strict=True)}
