"""The file formats. They are told apart by content, since names say little."""

import json
from collections.abc import Callable, Iterable
from dataclasses import replace
from glob import glob
from pathlib import Path
from typing import NamedTuple

from rpdask.data.ownership import check_marker
from rpdask.data.readers.annotated import read_anndata_zarr, read_h5ad, read_zarr_array
from rpdask.data.readers.arrays import joined
from rpdask.data.readers.label_files import with_label_file
from rpdask.data.readers.matrix_market import read_10x, read_matrix_market, tenx_file
from rpdask.data.readers.numpy_files import SIGNATURE, read_npy, read_npz
from rpdask.data.readers.svmlight import looks_like_svmlight, read_svmlight
from rpdask.data.readers.text import head_of
from rpdask.data.table import Reading, Table
from rpdask.errors import InputError, extra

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
    return lambda paths, reading: joined({path: read(path, reading) for path in paths})


def _with_pyarrow(module: str, function: str) -> Reader:
    return lambda paths, reading: (
        extra("pyarrow", "tables") and getattr(extra(f"{__name__}.{module}", "tables"), function)(paths, reading)
    )


_MATRIX, _ANNOTATED = ("label_file", "transpose"), ("label", "label_file", "id", "keep", "layer")
_FRAME = ("label", "label_file", "id", "keep", "drop", "categorical")
# The first that recognises a path reads it. CSV has no signature and comes last.
FORMATS = {
    "zarr array": Format(lambda path: _zarr_node(path) == "array", _one_by_one(read_zarr_array), _MATRIX),
    "AnnData zarr": Format(lambda path: _zarr_node(path) == "group", _one_by_one(read_anndata_zarr), _ANNOTATED),
    "10x": Format(lambda path: path.is_dir() and bool(tenx_file(path, "barcodes.tsv")), _one_by_one(read_10x), _MATRIX),
    "npy": Format(_starts(SIGNATURE), _one_by_one(read_npy), _MATRIX),
    "npz": Format(_starts(b"PK\x03\x04"), _one_by_one(read_npz), _MATRIX),
    "h5ad": Format(_starts(b"\x89HDF"), _one_by_one(read_h5ad), _ANNOTATED),
    "Parquet": Format(_starts(b"PAR1"), _with_pyarrow("parquet", "read_parquet"), _FRAME),
    "Matrix Market": Format(_is_matrix_market, _one_by_one(read_matrix_market), _MATRIX),
    "svmlight": Format(lambda path: path.is_file() and looks_like_svmlight(head_of(path)), read_svmlight, ()),
    "CSV": Format(Path.is_file, _with_pyarrow("csv_files", "read_csv"), _FRAME),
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
