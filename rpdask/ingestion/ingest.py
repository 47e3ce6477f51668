"""From files, tables and arrays to stores."""

import os
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

from rpdask.datasets.dataset import Dataset
from rpdask.datasets.inputs import as_rows
from rpdask.datasets.selection import Choice, choices, chosen_rows
from rpdask.datasets.stores import open_dataset, temporary_rows
from rpdask.encoding.names import ColumnName
from rpdask.encoding.tags import are_tags, tags_in
from rpdask.engine.rows import Rows
from rpdask.errors import InputError, check_choice
from rpdask.ingestion.append import append_files, append_rows, appending_schema
from rpdask.ingestion.objects import annotated_rows, frame_names, is_table, sized_inputs
from rpdask.ingestion.repeats import warn_of_copies, without_copies
from rpdask.ingestion.sources import opened_sources
from rpdask.ingestion.write import write_store
from rpdask.readers.matrices.anndata import is_anndata
from rpdask.readers.options import Options
from rpdask.runtime.graph import only_here
from rpdask.store.chunks import COMPRESSIONS
from rpdask.store.ownership import check_marker, is_ours
from rpdask.store.paths import PathLike, Remote, locate
from rpdask.store.staging import check_output, check_place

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
    multilabel: bool = False,
    where: str | Sequence[str] = (),
    last: str | None = None,
    compression: str = "auto",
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
        The labels of an array or of a table in memory. An indicator matrix, or a list for each row, gives tags.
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
    multilabel : bool
        A row's label is any number of tags: a list, or text with commas, semicolons or bars between them.
    where, last : str, optional
        Take only the rows that meet conditions such as ``"day>=2026-12-01"``; or, with ``"day:7"``, those with the 7
        greatest values. The column is a kept one, or the key of ``key=value`` folders.
    compression : {"auto", "zstd", "none"}
        Of a new store. "auto" compresses the chunks where that makes reading faster; "zstd" is smaller and slower.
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
    if multilabel and y is not None:
        y, multilabel = y if are_tags(y) else list(map(tags_in, y)), False
    of_columns = label, label_file, id, keep, drop, categorical, layer, transpose, column
    options = Options(*of_columns, *of_text, var_names, multilabel)
    if append and overwrite:
        raise InputError("Ask either to append or to overwrite.")
    if store is None and append:
        raise InputError("Name the store to append to.")
    check_choice("compression", compression, COMPRESSIONS)
    write = partial(_ingest, source, y, weights, options, choices(where, last))
    if store is None:
        return Dataset(temporary_rows(lambda folder: write(_Target(folder, compression=compression, temporary=True))))
    if append:
        check_marker(check_place(store, []))
    write(_Target(store, append, overwrite, compression))
    return open_dataset(store)


class _Target(NamedTuple):
    store: PathLike
    append: bool = False
    overwrite: bool = False
    compression: str = "auto"
    temporary: bool = False

    def check(self, inputs: Iterable[Any]) -> None:
        check_output(self.store, self.overwrite or self.append, filter(None, inputs), folder=True)

    @property
    def grows(self) -> bool:
        return self.append and is_ours(self.store)


def _ingest(source: Any, y: Any, weights: Any, options: Options, chosen: Sequence[Choice], target: _Target) -> None:
    paths = _as_paths(source)
    if paths and y is not None:
        raise InputError("y is for arrays. A file takes its labels from a column, or from label_file.")
    if len(paths) == 1 and is_ours(paths[0]):
        source = open_dataset(paths[0])
    elif paths and weights is not None:
        raise InputError("A file takes its weights from a column. Or ingest it, and then its store with these weights.")
    elif paths:
        _ingest_files(paths, options, chosen, target)
        return
    is_pair = isinstance(source, tuple) and len(source) == 2 and y is None and not is_table(source)
    X, y = source if is_pair else (source, y)
    is_annotated = is_anndata(X) or (is_table(X) and not _is_matrix(X, options))
    rows = (_table_rows if is_annotated else _matrix_rows)(X, y, weights, options, target)
    with only_here(rows.here):
        rows = chosen_rows(rows, chosen)[0]
    if target.grows:
        append_rows(rows, target.store)
    else:
        write_store(target.store, rows, target.overwrite, target.compression, temporary=target.temporary)


def _is_matrix(table: Any, options: Options) -> bool:
    """A frame of plain numbers whose columns have no names."""
    unnamed = not any(isinstance(name, str) for name in frame_names(table) or [""])
    return unnamed and not options.given() and all(str(own)[:3] in ("flo", "int", "uin") for own in table.dtypes)


def _table_rows(X: Any, y: Any, weights: Any, options: Options, target: _Target) -> Rows:
    if y is not None and (options.label is not None or options.label_file):
        raise InputError("Give the labels either as y, or by their column or file.")
    target.check([getattr(X, "filename", None)] if is_anndata(X) else [])
    X, y, weights = sized_inputs(X, y, weights)
    rows = annotated_rows(X, options, appending_schema(target.store) if target.grows else {})
    return as_rows(Dataset(rows), y, weights)


def _matrix_rows(X: Any, y: Any, weights: Any, options: Options, target: _Target) -> Rows:
    if given := options.given():
        raise InputError(
            f"{given[0]} is for tables. An array takes its labels as y, and a store has been read already."
        )
    target.check([(rows := as_rows(X, y, weights)).features.folder])
    return rows


def _as_paths(source: Any) -> Sequence[PathLike]:
    """Empty if it is anything but a path or a list of them."""
    listed = source if isinstance(source, list | tuple) else [source]
    return listed if all(isinstance(path, str | os.PathLike | Remote) for path in listed) else []


def _ingest_files(paths: Sequence[PathLike], options: Options, chosen: Sequence[Choice], target: _Target) -> None:
    target.check([*paths, options.label_file])
    with opened_sources(paths, options, chosen) as sources:
        if target.grows:
            append_files(sources, target.store)
            return
        files, marks = sources.described(locate(target.store))
        rows, files = sources.read_described(without_copies(files, sources.options) if target.append else files, {})
        warn_of_copies(files)
        write_store(
            target.store, rows, target.overwrite, target.compression, list(files.values()), marks, target.temporary
        )
