"""From the matrices, tables and AnnData objects that a program passes to `Rows`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from rpdask.datasets.dataset import Dataset
from rpdask.datasets.inputs import FrameBlocks, as_rows, is_dask, sized_arrays
from rpdask.datasets.stores import temporary_rows
from rpdask.encoding.encoder import laid_out, number_column
from rpdask.encoding.names import find_column, match
from rpdask.encoding.schema import Schema, is_named, table_schema
from rpdask.engine.rows import Rows
from rpdask.errors import InputError, extra
from rpdask.ingestion.formats import joined_matrices, listed
from rpdask.ingestion.row_ids import NAMED_LIKE_AN_ID, possible_ids
from rpdask.ingestion.tables import rows_from_table
from rpdask.ingestion.write import write_store
from rpdask.models.model import Model
from rpdask.readers.matrices.anndata import annotated_matrix, chosen_matrix, is_anndata, is_on_disk, of_object
from rpdask.readers.options import Options, Reading
from rpdask.runtime import progress
from rpdask.runtime.graph import map_in_order, only_here
from rpdask.runtime.spill import spooled
from rpdask.store.paths import locate


def is_table(X: Any) -> bool:
    if isinstance(X, np.ndarray):
        return False
    if isinstance(X, list | tuple):
        return bool(X) and isinstance(X[0], Mapping)
    if type(X).__name__ == "LazyFrame":
        raise InputError("A lazy frame is not read. Pass its collect(), or ingest its files.")
    is_record = isinstance(X, Mapping) and not hasattr(X, "shape")  # one of SciPy's sparse forms is a dict too
    return is_record or any(hasattr(type(X), name) for name in ("columns", "get_fragments", "read_next_batch"))


def frame_names(X: Any) -> list[Any] | None:
    """Of a pandas, polars or Dask frame."""
    return list(X.columns) if hasattr(type(X), "columns") and hasattr(X, "dtypes") else None


def _frames() -> Any:
    """That part of the package needs pyarrow."""
    extra("pyarrow", "tables")
    from rpdask.ingestion import frames

    return frames


def annotated_rows(X: Any, options: Options, trained: Schema) -> Rows:
    """Of a table or an AnnData, with all that a store keeps. A Dask frame has been through `sized_inputs`."""
    label_file = options.label_file and listed(locate(options.label_file))[0]
    as_read = partial(rows_from_table, label_file=label_file, tagged=options.tagged_with(trained))
    with only_here(not is_dask(X)):
        if not is_anndata(X):
            return replace(as_read(_frames().table_of(X, options, trained)), here=not is_dask(X))
        reading = Reading(options, trained, spooled, map_in_order, progress.note)
        table = joined_matrices([(None, annotated_matrix(of_object(X), reading))], reading)
        rows = replace(as_read(table), here=True)
    if is_on_disk(matrix := chosen_matrix(of_object(X), options, trained)[0]):
        return rows
    return replace(as_rows(matrix), labels=rows.labels, obs=rows.obs, weights=rows.weights, schema=rows.schema)


def sized_inputs(X: Any, y: Any, weights: Any) -> list[Any]:
    return sized_arrays(FrameBlocks.of(X) if is_dask(X) and is_table(X) else X, y, weights)


def given_rows(X: Any, y: Any = None, weights: Any = None, model: Model | None = None) -> Rows:
    """With a ``model``, a table is read by its encoder. Other rows still have to be aligned to it."""
    tags = model.head.classes if model and model.head and model.head.tagged else None
    if is_anndata(X):
        return as_rows(Dataset(_matrix_rows(X, model.schema if model else {})), y, weights, tags)
    if not is_table(X):
        return as_rows(X, y, weights, tags)
    X, y, weights = sized_inputs(X, y, weights)
    return as_rows(Dataset(_plain_rows(X, model) or _frames().rows_of_table(X, model)), y, weights, tags)


def carried_columns(X: Any, trained: Schema, keep: Sequence[str]) -> tuple[Any, dict[str, Any], dict[str, Any]]:
    """Of a table or an AnnData: its pandas index if it has one, its ids under the name "id", and these columns."""
    if not (is_table(X) or is_anndata(X)):
        return None, {}, {}
    table = X.obs if is_anndata(X) else X
    names = list(map(str, table.columns)) if hasattr(table, "iloc") else _frames().frame_of(table).names
    places = [*match(filter(None, [trained.get("id")]), names).values(), *(find_column(name, names) for name in keep)]
    if hasattr(table, "iloc"):
        table = table.iloc[:, places].compute() if is_dask(table) else table.iloc[:, places]
        index, columns = table.index, [column.array for _, column in table.items()]
    else:
        index, columns = None, _frames().columns_of(table, places)
    n_ids = len(places) - len(keep)
    return (
        index,
        {"id": columns[0]} if n_ids else {},
        dict(zip((names[own] for own in places[n_ids:]), columns[n_ids:], strict=True)),
    )


def _plain_rows(X: Any, model: Model | None) -> Rows | None:
    """A pandas frame of numbers with none missing is its own encoding, and need not be copied."""
    if (
        not hasattr(X, "iloc")
        or not X.size
        or not all(isinstance(own, np.dtype) and own.kind in "biuf" for own in X.dtypes)
    ):
        return None
    names = list(map(str, X.columns))
    if model and is_named(model.schema):
        columns = model.encoder.columns
        if names != [column["name"] for column in columns] or any(own["kind"] != "number" for own in columns):
            return None
    rows = as_rows(values := X.to_numpy(np.result_type(*X.dtypes)))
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
    columns = laid_out(list(map(number_column, names, means)))
    return replace(rows, schema=table_schema(columns, {"counted_rows": len(values)}))


def _matrix_rows(X: Any, trained: Schema) -> Rows:
    """Of its matrix alone. One that lies in a file is copied to a temporary store."""
    trained = {key: trained[key] for key in trained.keys() & {"layer", "feature_names"}}
    matrix, schema = chosen_matrix(of_object(X), Options(), trained)
    if is_on_disk(matrix):
        return temporary_rows(lambda folder: write_store(folder, annotated_rows(X, Options(), trained), temporary=True))
    return replace(as_rows(matrix), schema=schema)
