"""The file formats. They are told apart by content, since names say little."""

import json
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from glob import glob
from importlib import import_module
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rpdask.errors import InputError, extra
from rpdask.maps.step import Step
from rpdask.models.schemas import alignment
from rpdask.readers.annotated import read_anndata_zarr, read_h5ad, read_zarr_array
from rpdask.readers.label_files import with_label_file
from rpdask.readers.matrix_market import read_10x, read_matrix_market, tenx_file
from rpdask.readers.numpy_files import SIGNATURE, read_npy, read_npz
from rpdask.readers.options import Reading
from rpdask.readers.svmlight import looks_like_svmlight, read_svmlight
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


def _one_by_one(read: Callable[[Path, Reading], Table]) -> Reader:
    return lambda paths, reading: _joined({path: read(path, reading) for path in paths})


def _as_frame(module: str, function: str) -> Reader:
    """These readers need pyarrow, so they are imported only for their own files."""

    def read(paths: list[Path], reading: Reading) -> Table:
        extra("pyarrow", "tables")
        from rpdask.datasets.frames.encoding import encode_frame

        return encode_frame(getattr(import_module(f"rpdask.readers.{module}"), function)(paths, reading), reading)

    return read


_MATRIX, _ANNOTATED = ("label_file", "transpose"), ("label", "label_file", "id", "keep", "layer", "weight")
_FRAME = ("label", "label_file", "id", "keep", "drop", "categorical", "weight")
# The first that recognises a path reads it. CSV has no signature and comes last.
FORMATS = {
    "zarr array": Format(lambda path: _zarr_node(path) == "array", _one_by_one(read_zarr_array), _MATRIX),
    "AnnData zarr": Format(lambda path: _zarr_node(path) == "group", _one_by_one(read_anndata_zarr), _ANNOTATED),
    "10x": Format(lambda path: path.is_dir() and bool(tenx_file(path, "barcodes.tsv")), _one_by_one(read_10x), _MATRIX),
    "npy": Format(_starts(SIGNATURE), _one_by_one(read_npy), _MATRIX),
    "npz": Format(_starts(b"PK\x03\x04"), _one_by_one(read_npz), _MATRIX),
    "h5ad": Format(_starts(b"\x89HDF"), _one_by_one(read_h5ad), _ANNOTATED),
    "Parquet": Format(_starts(b"PAR1"), _as_frame("parquet", "read_parquet"), _FRAME),
    "Matrix Market": Format(_is_matrix_market, _one_by_one(read_matrix_market), _MATRIX),
    "svmlight": Format(lambda path: path.is_file() and looks_like_svmlight(head_of(path)), read_svmlight, ()),
    "CSV": Format(Path.is_file, _as_frame("csv_files", "read_csv"), _FRAME),
}


def format_of(path: Path) -> str | None:
    return next((name for name, form in FORMATS.items() if form.recognises(path)), None)


def expand(sources: Iterable[str | Path]) -> list[Path]:
    """The files that paths, folders and patterns stand for, sorted. Hidden ones and ``_SUCCESS`` are left out."""
    found: set[Path] = set()
    for source in map(Path, sources):
        if source.is_dir() and not format_of(source):
            inside = [child for child in source.iterdir() if child.name[0] not in "._"]
            if not inside:
                raise InputError(f"{source} is a folder with no data in it.")
            found |= set(expand(inside))
        elif source.exists() or not (matches := glob(str(source), recursive=True)):
            source.stat()
            found.add(source)
        else:
            found |= set(expand(matches))
    return sorted(found)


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
    return replace(table, batches=with_label_file(table.batches, label_file)) if label_file else table


def _mapped(step: Step, batch: Batch) -> Batch:
    return batch._replace(X=step(batch.X))


def _joined(tables: dict[Path, Table]) -> Table:
    """Several files as one. Named features may come in any order."""
    (first_path, first), parts = next(iter(tables.items())), []
    for path, table in tables.items():
        if table.n_features != first.n_features:
            raise InputError(f"{path} has {table.n_features:,} columns, but {first_path} has {first.n_features:,}.")
        step = alignment(table.schema, table.n_features, first.schema, first.n_features).step
        parts.append(map(partial(_mapped, step), table.batches) if step else table.batches)
    dtype = np.result_type(*(table.dtype for table in tables.values()))
    sparse = any(table.sparse for table in tables.values())
    n_rows = {path: table.n_rows[None] for path, table in tables.items()}
    return Table(first.n_features, dtype, sparse, chain(*parts), first.schema, n_rows)
