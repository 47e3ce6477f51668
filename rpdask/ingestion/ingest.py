"""From files, tables and arrays to stores."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from rpdask.datasets.dataset import Dataset
from rpdask.datasets.inputs import as_rows
from rpdask.datasets.selection import Choice, choices, chosen_rows
from rpdask.datasets.stores import open_dataset, temporary_rows
from rpdask.encoding.names import ColumnName
from rpdask.encoding.tags import are_tags, as_cells, names_in
from rpdask.engine.rows import Rows
from rpdask.errors import InputError, check_choice
from rpdask.ingestion.append import append_files, append_rows, for_appending
from rpdask.ingestion.identity import warn_of_copies, without_copies
from rpdask.ingestion.objects import annotated_rows, frame_names, is_table, is_text_column, sized_inputs, text_table
from rpdask.ingestion.sources import opened_sources
from rpdask.ingestion.write import write_store
from rpdask.readers.matrices.anndata import is_anndata
from rpdask.readers.options import Options
from rpdask.runtime.graph import only_here
from rpdask.store.chunks import COMPRESSIONS
from rpdask.store.manifest import open_archive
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
    char_ngrams: int | None = None,
    hash_bits: int | None = None,
    layer: str | None = None,
    var_names: str | None = None,
    transpose: bool = False,
    multilabel: bool = False,
    separator: str | None = None,
    header: bool | None = None,
    encoding: str | None = None,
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
    char_ngrams : int, optional
        So do runs of up to this many characters within a word. They help with short texts, typos and languages.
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
    separator : str, optional
        Of a CSV file: one character, "tab" or "space". By default it is guessed, as the next two are.
    header : bool, optional
        Whether a CSV file has a line of names.
    encoding : str, optional
        Of a CSV or JSONL file, such as "cp1251".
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
    weight_is_a_column = isinstance(weight, str | int)
    if multilabel and y is not None and not are_tags(y):
        y = list(map(names_in, as_cells(list(y))))
    options = Options(
        label=label,
        label_file=label_file,
        id=id,
        keep=_as_list(keep),
        drop=_as_list(drop),
        categorical=_as_list(categorical),
        layer=layer,
        transpose=transpose,
        weight=weight if weight_is_a_column else None,
        text=_as_list(text),
        ngrams=None if ngrams == 1 else ngrams,
        char_ngrams=char_ngrams,
        hash_bits=hash_bits,
        var_names=var_names,
        multilabel=multilabel and y is None,
        separator=separator,
        header=header,
        encoding=encoding,
    )
    weights = None if weight_is_a_column else weight
    if append and overwrite:
        raise InputError("Ask either to append or to overwrite.")
    if store is None and append:
        raise InputError("Name the store to append to.")
    check_choice("compression", compression, COMPRESSIONS)
    write = partial(_ingest, source, y, weights, options, choices(where, last))
    if store is None:
        return Dataset(
            temporary_rows(lambda folder: write(_Destination(folder, compression=compression, temporary=True)))
        )
    if append:
        check_marker(check_place(store, []))
    write(_Destination(store, append, overwrite, compression))
    return open_dataset(store)


def dataset_at(path: Any, options: Options) -> Dataset:
    """Open a store, or read files into a temporary one."""
    if not isinstance(path, list | tuple) and is_ours(path):
        return open_dataset(path)
    write = partial(_ingest_files, _as_paths(path), options, [])
    return Dataset(temporary_rows(lambda folder: write(_Destination(folder, temporary=True))))


def _as_list(columns: Columns | None) -> list[ColumnName]:
    return [columns] if isinstance(columns, str | int) else list(columns or ())


class _Destination(NamedTuple):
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


def _ingest(
    source: Any, y: Any, weights: Any, options: Options, chosen: Sequence[Choice], output: _Destination
) -> None:
    paths = _as_paths(source)
    if paths and y is not None:
        raise InputError("y is for arrays. A file takes its labels from a column, or from label_file.")
    if len(paths) == 1 and is_ours(paths[0]):
        source = open_dataset(paths[0])
    elif paths and weights is not None:
        raise InputError("A file takes its weights from a column. Or ingest it, and then its store with these weights.")
    elif paths:
        _ingest_files(paths, options, chosen, output)
        return
    is_pair = isinstance(source, tuple) and len(source) == 2 and y is None and not is_table(source)
    X, y = source if is_pair else (source, y)
    if is_text_column(X):
        X = text_table(X)
        options = replace(options, text=[0])
    is_annotated = is_anndata(X) or (is_table(X) and not _is_matrix(X, options))
    rows = (_table_rows if is_annotated else _matrix_rows)(X, y, weights, options, output)
    with only_here(rows.here):
        rows = chosen_rows(rows, chosen)[0]
    if output.grows:
        append_rows(rows, output.store)
    else:
        write_store(output.store, rows, output.overwrite, output.compression, temporary=output.temporary)


def _is_matrix(table: Any, options: Options) -> bool:
    """A frame of plain numbers whose columns have no names."""
    unnamed = not any(isinstance(name, str) for name in frame_names(table) or [""])
    return unnamed and not options.given() and all(str(dtype)[:3] in ("flo", "int", "uin") for dtype in table.dtypes)


def _table_rows(X: Any, y: Any, weights: Any, options: Options, output: _Destination) -> Rows:
    if y is not None and (options.label is not None or options.label_file):
        raise InputError("Give the labels either as y, or by their column or file.")
    output.check([getattr(X, "filename", None)] if is_anndata(X) else [])
    X, y, weights = sized_inputs(X, y, weights)
    if output.grows:
        options = for_appending(options, open_archive(output.store, "store"))
    return as_rows(Dataset(annotated_rows(X, options)), y, weights)


def _matrix_rows(X: Any, y: Any, weights: Any, options: Options, output: _Destination) -> Rows:
    if given := options.given():
        raise InputError(
            f"{given[0]} is for tables. An array takes its labels as y, and a store has been read already."
        )
    rows = as_rows(X, y, weights)
    output.check([rows.features.folder])
    return rows


def _as_paths(source: Any) -> Sequence[PathLike]:
    """Empty if it is anything but a path or a list of them."""
    listed = source if isinstance(source, list | tuple) else [source]
    return listed if all(isinstance(path, str | os.PathLike | Remote) for path in listed) else []


def _ingest_files(paths: Sequence[PathLike], options: Options, chosen: Sequence[Choice], output: _Destination) -> None:
    output.check([*paths, options.label_file])
    with opened_sources(paths, options, chosen) as sources:
        if output.grows:
            append_files(sources, output.store)
            return
        files, marks = sources.described(locate(output.store))
        rows, files = sources.read_described(without_copies(files, sources.options) if output.append else files)
        warn_of_copies(files)
        store, _, overwrite, compression, temporary = output
        write_store(store, rows, overwrite, compression, list(files.values()), marks, temporary)
