"""The file formats. They are told apart by content, since names say little."""

import json
import re
from collections.abc import Callable
from importlib import import_module
from operator import methodcaller
from typing import NamedTuple

from rpdask.datasets.matrix_files import joined_matrices
from rpdask.errors import InputError, extra
from rpdask.readers.annotated import OPTIONS, read_anndata_zarr, read_hdf5, read_zarr_array
from rpdask.readers.arrays import MatrixFile
from rpdask.readers.matrix_market import read_matrix_market
from rpdask.readers.numpy_files import SIGNATURE, read_npy, read_npz
from rpdask.readers.options import Reading
from rpdask.readers.svmlight import looks_like_svmlight, read_svmlight
from rpdask.readers.tenx import is_10x, read_10x
from rpdask.readers.text import head_of
from rpdask.store.listed import Source, of_each
from rpdask.store.ownership import check_marker
from rpdask.store.table import Table

Reader = Callable[[list[Source], Reading], Table]


class Format(NamedTuple):
    recognises: Callable[[Source], bool]
    read: Reader
    options: tuple[str, ...]


def _starts(signature: bytes) -> Callable[[Source], bool]:
    def recognises(path: Source) -> bool:
        if path.is_dir():
            return False
        with path.open("rb") as file:
            return file.read(len(signature)) == signature

    return recognises


def _zarr_node(path: Source) -> str | None:
    check_marker(path)
    if (path / "zarr.json").is_file():
        return json.loads((path / "zarr.json").read_bytes()).get("node_type")
    return "array" if (path / ".zarray").is_file() else "group" if (path / ".zgroup").is_file() else None


def _is_matrix_market(path: Source) -> bool:
    return path.is_file() and head_of(path, 20).lower().startswith("%%matrixmarket")


def _is_jsonl(path: Source) -> bool:
    return path.is_file() and bool(re.match(r'\s*(\[\s*)?\{\s*("([^"\\]|\\.)*"\s*:|\}\s*\n)', head_of(path, 2**12)))


def _one_by_one(read: Callable[[Source, Reading], MatrixFile]) -> Reader:
    return lambda paths, reading: joined_matrices([(path, read(path, reading)) for path in paths], reading)


def _read_10x(paths: list[Source], reading: Reading) -> Table:
    return joined_matrices([(path, matrix) for path in paths for matrix in read_10x(path, reading)], reading)


def _as_frame(module: str, function: str) -> Reader:
    """These readers need pyarrow, so they are imported only for their own files."""

    def read(paths: list[Source], reading: Reading) -> Table:
        extra("pyarrow", "tables")
        from rpdask.datasets.frames.fitting import frame_table

        frame = getattr(import_module(f"rpdask.readers.{module}"), function)(paths, reading)
        return frame_table(frame, reading)

    return read


def _refuse_arrow(*_: object) -> Table:
    raise InputError("It is an Arrow or Feather file. Write Parquet, or pass rpdask.ingest the table itself.")


_MATRIX = "label_file", "multilabel", "transpose"
_OF_LABELS, _OF_TEXT = ("label", "label_file", "multilabel"), ("categorical", "text", "ngrams", "hash_bits")
FRAME_OPTIONS = *_OF_LABELS, *_OF_TEXT, "id", "keep", "drop", "weight"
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
    "svmlight": Format(
        lambda path: path.is_file() and looks_like_svmlight(head_of(path)), read_svmlight, ("multilabel",)
    ),
    "CSV": Format(methodcaller("is_file"), _as_frame("csv_files", "read_csv"), FRAME_OPTIONS),
}


def format_of(path: Source) -> str | None:
    return next((name for name, form in FORMATS.items() if form.recognises(path)), None)


def read_table(paths: list[Source], reading: Reading) -> Table:
    empty = [path for path in paths if path.is_file() and not path.stat().st_size]
    if len(empty) == len(paths):
        raise InputError("It is empty: there are no rows.")
    if empty:
        raise InputError(f"{empty[0]} is empty, as a failed write or a power cut leaves a file. Restore or remove it.")
    name, *others = of_each(format_of, paths).values()
    if name is None:
        raise InputError(f"{paths[0]} is not a regular file. Save it to one first.")
    if odd := [(path, other) for path, other in zip(paths[1:], others, strict=True) if other != name]:
        raise InputError(f"{odd[0][0]} is {odd[0][1]}, but {paths[0]} is {name}, so they are not one data set.")
    reading.options.check_used(FORMATS[name].options, f"{paths[0]} is {name}, which")
    return FORMATS[name].read(paths, reading)
