"""Writing mapped rows for other programs: as a CSV, Parquet or ``.npy`` file, or as a folder of Parquet parts.

Tasks write the parts, and their rows of an ``.npy`` file. The size of a stretch of CSV or Parquet is not known
beforehand, so the driver puts those into their one file.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain
from pathlib import Path, PurePath
from typing import Any

import numpy as np
from numpy.lib import format as npy

from rpdask.engine.layout import Layout
from rpdask.engine.outputs import AnnotatedSpan, annotated_tasks, in_order
from rpdask.engine.refusals import returning_refusals, unless_refused
from rpdask.engine.rows import Rows
from rpdask.errors import extra
from rpdask.maps.columns import Densify
from rpdask.native.jit import Array
from rpdask.runtime.graphs import add_task, new_name
from rpdask.runtime.scheduling import compute, workers_can_write
from rpdask.store.commit import new_file, new_parts
from rpdask.store.disk import fsync
from rpdask.store.labels import decode
from rpdask.store.locations import Location
from rpdask.store.parts import PartWriter
from rpdask.store.spreadsheets import csv_lines
from rpdask.store.table import ID, TAGS, Batch, kept_names
from rpdask.store.tags import names_in

Columns = Callable[[Batch], dict[str, Any]]
_PART_BYTES = 64 * 2**20  # of Arrow's arrays, which a task holds until it writes them


def write_table(rows: Rows, columns: Columns, out: str, overwrite: bool, in_parts: bool, name: str) -> None:
    """``name`` is for the dashboard."""
    if in_parts:
        with new_parts(out, overwrite) as writer:
            _by_tasks(rows, partial(_write_parts, writer, columns), writer.folder, name)
        return
    _write_file(in_order(rows, name, partial(_as_csv if _is_csv(out) else _as_arrow, columns)), out, overwrite)


def write_pieces(pieces: Iterable[dict[str, Any]], out: str, overwrite: bool) -> None:
    """A CSV or Parquet file, from columns that the driver makes a piece at a time."""
    as_csv = (csv_lines(piece, header=not number) for number, piece in enumerate(pieces))
    _write_file(as_csv if _is_csv(out) else map(extra("pyarrow", "tables").table, pieces), out, overwrite)


def _is_csv(out: str) -> bool:
    return PurePath(out).suffix.lower() == ".csv"


def _write_file(pieces: Iterator[Any], out: str, overwrite: bool) -> None:
    """Of lines of CSV, or of Arrow's tables."""
    with new_file(out, overwrite) as file:
        if _is_csv(out):
            with file.open("wb") as opened:
                opened.writelines(pieces)
            return
        with extra("pyarrow.parquet", "tables").ParquetWriter(file, (first := next(pieces)).schema) as writer:
            for table in chain([first], pieces):
                writer.write_table(table)


def write_features(rows: Rows, out: str, overwrite: bool, in_parts: bool) -> None:
    """Parquet gets the other columns too."""
    rows = rows.map(Densify(rows.n_features))
    if PurePath(out).suffix.lower() != ".npy":
        columns = partial(_all_columns, rows.labels.classes if rows.labels else None)
        write_table(rows, columns, out, overwrite, in_parts, "project")
        return
    with new_file(out, overwrite) as file:
        with file.open("wb") as opened:
            header = {"descr": rows.dtype.str, "fortran_order": False, "shape": (rows.n_rows, rows.n_features)}
            npy.write_array_header_1_0(opened, header)
        _by_tasks(rows, partial(_write_in_place, file, file.stat().st_size, rows.dtype), file.parent, "project")


def _by_tasks(rows: Rows, write: Callable[[Iterable[Batch]], None], folder: Location, name: str) -> None:
    if not workers_can_write(folder):
        write(in_order(rows, name))
        return
    (graph, nodes), prefix = annotated_tasks(rows, Layout(rows)), new_name(name)
    keys = [(prefix, i) for i in range(len(nodes))]
    for key, node in zip(keys, nodes, strict=True):
        add_task(graph, key, _write_span, write, node)
    for result in compute(graph, keys, name=name, parts=keys)[0]:
        unless_refused(result)


@returning_refusals
def _write_span(write: Callable[[Iterable[Batch]], None], rows: AnnotatedSpan) -> None:
    write(rows.blocks())


def _as_csv(columns: Columns, batch: Batch) -> bytes:
    return csv_lines(columns(batch), header=not batch.start)


def _as_arrow(columns: Columns, batch: Batch) -> Any:
    return extra("pyarrow", "tables").table(columns(batch))


def _gathered(columns: Columns, batches: Iterable[Batch]) -> Iterator[tuple[int, list[Any]]]:
    """The tables of each part, after the number of its first row."""
    start, tables = 0, list[Any]()
    for batch in batches:
        start = start if tables else batch.start
        tables.append(_as_arrow(columns, batch))
        if sum(table.nbytes for table in tables) >= _PART_BYTES:
            yield start, tables
            tables = []
    yield from [(start, tables)] if tables else []


def _write_parts(writer: PartWriter, columns: Columns, batches: Iterable[Batch]) -> None:
    pa, parquet = (extra(module, "tables") for module in ("pyarrow", "pyarrow.parquet"))
    for start, tables in _gathered(columns, batches):
        parquet.write_table(pa.concat_tables(tables), content := pa.BufferOutputStream())
        writer.write(start, content.getvalue())


def _write_in_place(file: Path, offset: int, dtype: Any, batches: Iterable[Batch]) -> None:
    with file.open("r+b") as opened:
        for batch in batches:
            X = np.ascontiguousarray(batch.X, dtype)
            opened.seek(offset + batch.start * X[0].nbytes)
            opened.write(X.data)
    fsync(file)  # on a shared file system, only this host can


def _all_columns(classes: Array | None, batch: Batch) -> dict[str, Any]:
    pa, X = extra("pyarrow", "tables"), batch.X
    columns = {"id": batch.obs[ID]} if ID in batch.obs else {}
    columns |= {} if classes is None or not len(classes) else {"label": decode(classes, batch.codes)}
    columns |= (
        {"label": pa.array(list(map(names_in, batch.obs[TAGS])), pa.list_(pa.string()))} if TAGS in batch.obs else {}
    )
    columns |= {"weight": batch.weights} if len(batch.weights) else {}
    columns["features"] = pa.FixedSizeListArray.from_arrays(pa.array(X.ravel()), X.shape[1])
    return with_kept(columns, {name: batch.obs[name] for name in kept_names(batch.obs)})


def with_kept(columns: dict[str, Any], kept: dict[str, Array]) -> dict[str, Any]:
    for name, values in kept.items():
        free = name
        while free in columns or (free != name and free in kept):
            free = f"kept_{free}"
        columns[free] = values
    return columns
