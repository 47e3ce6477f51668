"""From the matrices, tables and AnnData objects that a program passes to `Rows`."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from rpdask.datasets.dataset import Dataset
from rpdask.datasets.inputs import FrameBlocks, as_rows, is_dask, sized_arrays
from rpdask.datasets.stores import temporary_rows
from rpdask.encoding.columns import Number
from rpdask.encoding.names import find_column, match
from rpdask.encoding.schema import NO_SCHEMA, Schema
from rpdask.engine.rows import Rows
from rpdask.errors import InputError, extra
from rpdask.ingestion.formats import joined_matrices, listed
from rpdask.ingestion.row_ids import NAMED_LIKE_AN_ID, possible_ids
from rpdask.ingestion.tables import rows_from_table
from rpdask.ingestion.write import write_store
from rpdask.models.model import Model
from rpdask.readers.matrices.anndata import (
    annotated_matrix,
    chosen_matrix,
    in_memory,
    is_anndata,
    is_on_disk,
    of_object,
)
from rpdask.readers.options import Options, Reading
from rpdask.runtime import progress
from rpdask.runtime.graph import map_in_order, only_here
from rpdask.runtime.spill import map_spilling
from rpdask.store.paths import locate

_FIRST_TEXTS = 100  # of which some may be missing


def is_table(X: Any) -> bool:
    if isinstance(X, np.ndarray):
        return False
    if isinstance(X, list | tuple):
        return bool(X) and isinstance(X[0], Mapping)
    if type(X).__name__ == "LazyFrame":
        raise InputError("A lazy frame is not read. Pass its collect(), or ingest its files.")
    is_record = isinstance(X, Mapping) and not hasattr(X, "shape")  # one of SciPy's sparse forms is a dict too
    return is_record or any(hasattr(type(X), name) for name in ("columns", "get_fragments", "read_next_batch"))


def is_path(X: Any) -> bool:
    """Return whether it is a path, or a list of those of local files."""
    if isinstance(X, list | tuple):
        return bool(X) and all(isinstance(path, str | os.PathLike) and os.path.isfile(path) for path in X)
    return isinstance(X, str | os.PathLike)


def is_text_column(X: Any) -> bool:
    """Return whether it is a Series, a list or a vector of text."""
    if is_dask(X):
        return hasattr(X, "to_frame") and X.dtype.kind in "OU"
    if isinstance(X, list | tuple) or len(getattr(X, "shape", ())) == 1:
        return any(isinstance(cell, str) for cell in islice(X, _FIRST_TEXTS))
    return False


def text_table(X: Any, trained: Schema = NO_SCHEMA) -> Any:
    """Return a table of this one column of text. It stands for the ``trained`` one, whatever its name."""
    name = trained.columns[0].name if len(trained.columns) == 1 else str(getattr(X, "name", None) or "text")
    return X.to_frame(name) if hasattr(X, "to_frame") else extra("pandas", "tables").DataFrame({name: X})


def frame_names(X: Any) -> list[Any] | None:
    """Return the columns of a pandas, polars or Dask frame."""
    return list(X.columns) if hasattr(type(X), "columns") and hasattr(X, "dtypes") else None


def _frames() -> Any:
    """That part of the package needs pyarrow."""
    extra("pyarrow", "tables")
    from rpdask.ingestion import frames

    return frames


def annotated_rows(X: Any, options: Options) -> Rows:
    """Read a table or an AnnData, with all that a store keeps. A Dask frame has been through `sized_inputs`."""
    label_file = options.label_file and listed(locate(options.label_file))[0]
    as_read = partial(rows_from_table, options=replace(options, label_file=label_file))
    with only_here(not is_dask(X)):
        if not is_anndata(X):
            return replace(as_read(_frames().table_of(X, options)), here=not is_dask(X))
        reading = Reading(options, map_spilling, map_in_order, progress.note)
        table = joined_matrices([(None, annotated_matrix(of_object(X), reading))], reading)
        rows = replace(as_read(table), here=True)
    matrix, _ = chosen_matrix(of_object(X), options)
    if is_on_disk(matrix):
        return rows
    return replace(as_rows(matrix), labels=rows.labels, obs=rows.obs, weights=rows.weights, schema=rows.schema)


def sized_inputs(X: Any, y: Any, weights: Any) -> list[Any]:
    return sized_arrays(FrameBlocks.of(X) if is_dask(X) and is_table(X) else X, y, weights)


def rows_with_texts(X: Any, y: Any) -> Rows:
    """Return the rows of a table or a column of text, each with its text beside it."""
    options = Options(text=[0] * is_text_column(X), keeps_texts=True)
    X, y, _ = sized_inputs(text_table(X) if options.text else X, y, None)
    return as_rows(Dataset(annotated_rows(X, options)), y, None, None)


def given_rows(X: Any, y: Any = None, weights: Any = None, model: Model | None = None, **terms: Any) -> Rows:
    """With a ``model``, a table is read by its encoder. Other rows still have to be aligned to it.

    ``terms`` are options for a new encoder's columns of words.
    """
    tags = model.head.classes if model and model.head and model.head.tagged else None
    if is_anndata(X):
        return as_rows(Dataset(_matrix_rows(X, model.schema if model else NO_SCHEMA)), y, weights, tags)
    options = Options(**terms)
    if is_text_column(X):
        X = text_table(X, model.schema if model else NO_SCHEMA)
        options = Options(text=[0], **terms)
    if not is_table(X):
        return as_rows(X, y, weights, tags)
    X, y, weights = sized_inputs(X, y, weights)
    return as_rows(Dataset(_plain_rows(X, model) or _frames().rows_of_table(X, model, options)), y, weights, tags)


def carried_columns(X: Any, trained: Schema, keep: Sequence[str]) -> tuple[Any, dict[str, Any], dict[str, Any]]:
    """Return a table's or an AnnData's pandas index if it has one, its ids under the name "id", and these columns."""
    X = text_table(X, trained) if is_text_column(X) else X
    if not (is_table(X) or is_anndata(X)):
        return None, {}, {}
    table = in_memory(X.obs) if is_anndata(X) else X
    is_pandas_like = hasattr(table, "iloc")
    names = list(map(str, table.columns)) if is_pandas_like else _frames().frame_of(table).names
    id_indices = list(match(filter(None, [trained.id]), names).values())
    kept_indices = [find_column(name, names) for name in keep]
    if is_pandas_like:
        table = table.iloc[:, id_indices + kept_indices]
        table = table.compute() if is_dask(table) else table
        columns = [column.array for _, column in table.items()]
    else:
        columns = _frames().columns_of(table, id_indices + kept_indices)
    ids = {"id": columns.pop(0)} if id_indices else {}
    kept = {names[index]: column for index, column in zip(kept_indices, columns, strict=True)}
    return table.index if is_pandas_like else None, ids, kept


def _plain_rows(X: Any, model: Model | None) -> Rows | None:
    """A pandas frame of numbers with none missing is its own encoding, and need not be copied."""
    if not (hasattr(X, "iloc") and X.size):
        return None
    if not all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in X.dtypes):
        return None
    names = list(map(str, X.columns))
    if model and model.schema.is_named:
        columns = model.encoder.columns
        if names != [column.name for column in columns] or any(type(column) is not Number for column in columns):
            return None
    values = X.to_numpy(np.result_type(*X.dtypes))
    rows = as_rows(values)
    with np.errstate(invalid="ignore", over="ignore"):
        means = values.mean(axis=0, dtype=np.float64)
    if not np.isfinite(means).all():
        return None
    if model or not any(isinstance(name, str) for name in X.columns):
        return rows
    if any(map(NAMED_LIKE_AN_ID.search, names)):  # the reader of tables says what becomes of it
        return None
    if any(numbers.are_ids(names[index], len(values)) for index, numbers in possible_ids(values).items()):
        return None
    columns = [Number(name=name, first=index, fill=float(means[index])) for index, name in enumerate(names)]
    return replace(rows, schema=Schema(counted_rows=len(values)).with_columns(columns))


def _matrix_rows(X: Any, trained: Schema) -> Rows:
    """Read an AnnData's matrix alone. One that lies in a file is copied to a temporary store."""
    options = Options(trained=Schema(feature_names=trained.feature_names, layer=trained.layer))
    matrix, schema = chosen_matrix(of_object(X), options)
    if is_on_disk(matrix):
        return temporary_rows(lambda folder: write_store(folder, annotated_rows(X, options), temporary=True))
    return replace(as_rows(matrix), schema=schema)
