"""The file formats. They are told apart by content, since names say little."""

import json
import re
import warnings
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from importlib import import_module
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rpdask.errors import InputError, extra
from rpdask.maps.step import Step
from rpdask.models.schemas import alignment
from rpdask.readers.annotated import OPTIONS, read_anndata_zarr, read_hdf5, read_zarr_array
from rpdask.readers.label_files import with_label_file
from rpdask.readers.matrix_market import read_matrix_market
from rpdask.readers.numpy_files import SIGNATURE, read_npy, read_npz
from rpdask.readers.options import Reading
from rpdask.readers.svmlight import looks_like_svmlight, read_svmlight
from rpdask.readers.tenx import is_10x, read_10x
from rpdask.readers.text import head_of
from rpdask.store.ownership import check_marker
from rpdask.store.table import Batch, Table

Reader = Callable[[list[Path], Reading], Table]


class Format(NamedTuple):
    recognises: Callable[[Path], bool]
    read: Reader
    options: tuple[str, ...]


def _starts(signature: bytes) -> Callable[[Path], bool]:
    def recognises(path: Path) -> bool:
        if path.is_dir():
            return False
        with path.open("rb") as file:
            return file.read(len(signature)) == signature

    return recognises


def _zarr_node(path: Path) -> str | None:
    check_marker(path)
    if (path / "zarr.json").is_file():
        return json.loads((path / "zarr.json").read_bytes()).get("node_type")
    return "array" if (path / ".zarray").is_file() else "group" if (path / ".zgroup").is_file() else None


def _is_matrix_market(path: Path) -> bool:
    return path.is_file() and head_of(path, 20).lower().startswith("%%matrixmarket")


def _is_jsonl(path: Path) -> bool:
    return path.is_file() and bool(re.match(r'\s*(\[\s*)?\{\s*("([^"\\]|\\.)*"\s*:|\}\s*\n)', head_of(path, 2**12)))


def _one_by_one(read: Callable[[Path, Reading], Table]) -> Reader:
    return lambda paths, reading: _joined([(path, read(path, reading)) for path in paths])


def _read_10x(paths: list[Path], reading: Reading) -> Table:
    return _joined([(path, table) for path in paths for table in read_10x(path, reading)])


def _as_frame(module: str, function: str) -> Reader:
    """These readers need pyarrow, so they are imported only for their own files."""

    def read(paths: list[Path], reading: Reading) -> Table:
        extra("pyarrow", "tables")
        from rpdask.datasets.frames.fitting import frame_table

        frame = getattr(import_module(f"rpdask.readers.{module}"), function)(paths, reading)
        return frame_table(frame, reading, reading.scratch)

    return read


def _refuse_arrow(*_: object) -> Table:
    raise InputError("It is an Arrow or Feather file. Write Parquet, or pass rpdask.ingest the table itself.")


_MATRIX = "label_file", "transpose"
FRAME_OPTIONS = "label", "label_file", "id", "keep", "drop", "categorical", "weight", "text", "ngrams", "hash_bits"
# The first that recognises a path reads it. CSV has no signature and comes last.
FORMATS = {
    "zarr array": Format(lambda path: _zarr_node(path) == "array", _one_by_one(read_zarr_array), _MATRIX),
    "AnnData zarr": Format(lambda path: _zarr_node(path) == "group", _one_by_one(read_anndata_zarr), OPTIONS),
    "10x": Format(is_10x, _read_10x, (*_MATRIX, "var_names")),
    "npy": Format(_starts(SIGNATURE), _one_by_one(read_npy), _MATRIX),
    "npz": Format(_starts(b"PK\x03\x04"), _one_by_one(read_npz), _MATRIX),
    "h5ad": Format(_starts(b"\x89HDF"), _one_by_one(read_hdf5), OPTIONS),
    "Parquet": Format(_starts(b"PAR1"), _as_frame("parquet", "read_parquet"), FRAME_OPTIONS),
    "Arrow": Format(lambda path: _starts(b"ARROW1")(path) or _starts(b"\xff" * 4)(path), _refuse_arrow, FRAME_OPTIONS),
    "Matrix Market": Format(_is_matrix_market, _one_by_one(read_matrix_market), _MATRIX),
    "JSONL": Format(_is_jsonl, _as_frame("records", "read_jsonl"), FRAME_OPTIONS),
    "svmlight": Format(lambda path: path.is_file() and looks_like_svmlight(head_of(path)), read_svmlight, ()),
    "CSV": Format(Path.is_file, _as_frame("csv_files", "read_csv"), FRAME_OPTIONS),
}


def format_of(path: Path) -> str | None:
    return next((name for name, form in FORMATS.items() if form.recognises(path)), None)


def read_table(paths: list[Path], reading: Reading) -> Table:
    if not (paths := [path for path in paths if not path.is_file() or path.stat().st_size]):
        raise InputError("It is empty: there are no rows.")
    name, *others = map(format_of, paths)
    if name is None:
        raise InputError(f"{paths[0]} is not a regular file. Save it to one first.")
    if odd := [(path, other) for path, other in zip(paths[1:], others, strict=True) if other != name]:
        raise InputError(f"{odd[0][0]} is {odd[0][1]}, but {paths[0]} is {name}, so they are not one data set.")
    if ignored := [option for option in reading.options.given() if option not in FORMATS[name].options]:
        raise InputError(f"{paths[0]} is {name}, which has no use for --{ignored[0].replace('_', '-')}. Leave it out.")
    table, label_file = FORMATS[name].read(paths, reading), reading.options.label_file
    return labelled_by_file(table, label_file) if label_file else table


def labelled_by_file(table: Table, label_file: Path) -> Table:
    ids_are_cells = "counts" in table.schema and not table.schema.get("id")
    return replace(table, batches=with_label_file(table.batches, label_file, ids_are_cells))


def _mapped(step: Step, batch: Batch) -> Batch:
    return batch._replace(X=step(batch.X))


def _joined(tables: list[tuple[Path, Table]]) -> Table:
    """Several files as one. Named features may come in any order."""
    (first_path, first), parts, n_rows = tables[0], [], Counter[Path]()
    for path, table in tables:
        if table.n_features != first.n_features:
            raise InputError(f"{path} has {table.n_features:,} columns, but {first_path} has {first.n_features:,}.")
        step, remark, *_ = alignment(table.schema, table.n_features, first.schema, first.n_features)
        if remark:
            warnings.warn(f"{path}: {remark}", stacklevel=2)
        parts.append(map(partial(_mapped, step), table.batches) if step else table.batches)
        n_rows[path] += table.n_rows[None]
    dtype, sparse = np.result_type(*(table.dtype for _, table in tables)), any(table.sparse for _, table in tables)
    return Table(first.n_features, dtype, sparse, chain(*parts), first.schema, n_rows)
