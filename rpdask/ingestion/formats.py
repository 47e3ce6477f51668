"""Listing source files, and telling their formats apart by content, since names say little.

A format that rpdask does not read is named, or it would be misread or get a puzzling message.
"""

import json
import re
import warnings
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from glob import glob, has_magic
from importlib import import_module
from itertools import takewhile
from operator import methodcaller
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import BadZipFile, ZipFile

from rpdask.encoding.alignment import alignment
from rpdask.encoding.names import natural_order
from rpdask.engine.pieces import Sizes, spill_features, spilled_pieces
from rpdask.errors import InputError, extra, not_found
from rpdask.native.jit import Matrix
from rpdask.native.matrices import as_block, float_type, joint_type, slice_rows, stack_vectors
from rpdask.readers.matrices.anndata import OPTIONS, is_10x, read_10x, read_anndata_zarr, read_hdf5, read_zarr_array
from rpdask.readers.matrices.arrays import MatrixFile, Stream
from rpdask.readers.matrices.mtx import read_matrix_market
from rpdask.readers.matrices.numpy import SIGNATURE, read_npy, read_npz
from rpdask.readers.matrices.svmlight import looks_like_svmlight, read_svmlight
from rpdask.readers.options import OVERRULING, BatchSink, Reading
from rpdask.readers.text import head_of
from rpdask.store.ownership import check_marker, committed_parts
from rpdask.store.paths import Location, Remote, is_distant, is_litter, locate, matches, names_in, overlapped, spelt
from rpdask.store.remote_sources import Listed, Source, of_each
from rpdask.store.table import Piece, Table

Steps = tuple[Callable[[Matrix], Matrix], ...]

_MATRIX = "label_file", "multilabel", "transpose"
_OF_LABELS = "label", "label_file", "multilabel"
_OF_TEXT = "categorical", "text", "ngrams", "char_ngrams", "hash_bits"
FRAME_OPTIONS = *_OF_LABELS, *_OF_TEXT, "id", "keep", "drop", "weight"

# What Spark, Dask, Hadoop and Hugging Face leave beside their parts.
_BESIDE_PARTS = re.compile(
    r"_(SUCCESS|metadata|common_metadata|temporary|(committed|started)_\d+)|.*\.crc|(dataset_info|state)\.json"
)
# An object, also after comments or Markdown's fence, which the reader then names as the fault.
_JSON_START = re.compile(r'(\s*(#|//|\x60{3}).*\n)*\s*(\[\s*)?\{\s*("([^"\\]|\\.)*"\s*:|\}\s*\n)')
# Tables that keep overwritten and deleted rows in their files, and only a log says which count.
_LOGS = {"_delta_log": "Delta", ".hoodie": "Hudi"}

_WORKBOOK = "a spreadsheet's workbook, as Excel writes. Save its sheet as CSV"
_SIGNATURES = {
    b"\xd0\xcf\x11\xe0": _WORKBOOK,
    b"FEA1": "Feather of version 1. Write it anew with today's Feather, or as Parquet",
    b"Obj\x01": "Avro. Write it as Parquet",
    b"SQLite format 3": "a SQLite database. Export its table as CSV or Parquet",
}
_SHEETS = "xl/workbook.xml", "xl/workbook.bin", "content.xml"  # in the zip files of Excel and of OpenDocument
_ARFF = re.compile(r"(\s*%.*\n)*\s*@relation\s", re.IGNORECASE)
_FASTTEXT = re.compile(r"__label__[^\s,;]+ ")
# A label, perhaps with a weight and a tag, and then a bar before a namespace, several words or a feature's value.
_VOWPAL_WABBIT = re.compile(
    r"(-?[\d.][\d.:,]*)?( [\d.]+){0,2}( ?'[^\s|]*| [^\s|]*)" r"\|(\w\S* +\S| +[^\s|]+(:[-\d.]| [^\s|]))"
)
_HEAD_BYTES = 2**14


def _mapped(steps: Steps, X: Matrix) -> Matrix:
    for step in steps:
        X = step(as_block(X, float_type(X.dtype)))
    return X


def _loaded(load: Callable[[], Matrix], steps: Steps, _batch: None, _column: Hashable, rows: slice) -> Matrix:
    return _mapped(steps, slice_rows(load(), rows.start, rows.stop))


def _spill_stream(spill: BatchSink, stream: Stream, steps: Steps) -> Sizes:
    return spill_features(spill, map(partial(_mapped, steps), stream(spill.folder)))


def _pieces(matrices: list[tuple[MatrixFile, Steps]], reading: Reading) -> Iterator[Piece]:
    streams = [(matrix.rows, steps) for matrix, steps in matrices if callable(matrix.rows)]
    spills = iter(reading.spill(_spill_stream, streams))
    for matrix, steps in matrices:
        if callable(matrix.rows):
            yield from spilled_pieces(*next(spills))
        else:
            for rows in matrix.rows:
                yield Piece(
                    rows.n_rows, partial(_loaded, rows.load, steps), n_entries=None if steps else rows.n_entries
                )


def joined_matrices(files: list[tuple[Any, MatrixFile]], reading: Reading) -> Table:
    """Each comes with its path. Named features may come in any order."""
    first_path, first = files[0]
    matrices: list[tuple[MatrixFile, Steps]] = []
    n_rows = Counter[Any]()
    for path, matrix in files:
        width = matrix.shape[1]
        if width != first.shape[1]:
            raise InputError(f"{path} has {width:,} columns, but {first_path} has {first.shape[1]:,}.")
        if matrix.vectors.keys() != first.vectors.keys():
            raise InputError(
                f"Of {first_path} and {path}, one has labels, weights, ids or kept columns that the other lacks."
            )
        found = alignment(matrix.schema, width, first.schema, width)
        if found.remarks:
            warnings.warn(f"{path}: {' '.join(found.remarks)}", stacklevel=2)
        matrices.append((matrix, (*matrix.steps, found.step) if found.step else matrix.steps))
        n_rows[path] += matrix.shape[0]
    vectors: dict[Hashable, Any] = {
        name: stack_vectors([matrix.vectors[name] for _, matrix in files]) for name in first.vectors
    }
    dtype = joint_type(*(matrix.dtype for _, matrix in files))
    sparse = any(matrix.sparse for _, matrix in files)
    return Table(first.shape[1], dtype, sparse, list(_pieces(matrices, reading)), vectors, first.schema, n_rows)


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
    return path.is_file() and bool(_JSON_START.match(head_of(path, 2**12)))


def _one_by_one(read: Callable[[Source, Reading], MatrixFile]) -> Reader:
    return lambda paths, reading: joined_matrices([(path, read(path, reading)) for path in paths], reading)


def _read_10x(paths: list[Source], reading: Reading) -> Table:
    return joined_matrices([(path, matrix) for path in paths for matrix in read_10x(path, reading)], reading)


def _as_frame(module: str, function: str) -> Reader:
    """These readers need pyarrow, so they are imported only for their own files."""

    def read(paths: list[Source], reading: Reading) -> Table:
        extra("pyarrow", "tables")
        from rpdask.ingestion.encode import frame_table

        frame = getattr(import_module(f"rpdask.readers.tables.{module}"), function)(paths, reading)
        return frame_table(frame, reading)

    return read


def _is_arrow(path: Source) -> bool:
    return _starts(b"ARROW1")(path) or _starts(b"\xff" * 4)(path)


# The first that recognises a path reads it. CSV has no signature and comes last.
FORMATS = {
    "zarr array": Format(lambda path: _zarr_node(path) == "array", _one_by_one(read_zarr_array), _MATRIX),
    "AnnData zarr": Format(lambda path: _zarr_node(path) == "group", _one_by_one(read_anndata_zarr), OPTIONS),
    "10x": Format(is_10x, _read_10x, (*_MATRIX, "var_names")),
    "npy": Format(_starts(SIGNATURE), _one_by_one(read_npy), _MATRIX),
    "npz": Format(_starts(b"PK\x03\x04"), _one_by_one(read_npz), _MATRIX),
    "h5ad": Format(_starts(b"\x89HDF"), _one_by_one(read_hdf5), OPTIONS),
    "Parquet": Format(_starts(b"PAR1"), _as_frame("arrow", "read_parquet"), FRAME_OPTIONS),
    "Arrow": Format(_is_arrow, _as_frame("arrow", "read_ipc"), FRAME_OPTIONS),
    "Matrix Market": Format(_is_matrix_market, _one_by_one(read_matrix_market), _MATRIX),
    "JSONL": Format(_is_jsonl, _as_frame("jsonl", "read_jsonl"), (*FRAME_OPTIONS, "encoding")),
    "svmlight": Format(
        lambda path: path.is_file() and looks_like_svmlight(head_of(path)), read_svmlight, ("multilabel",)
    ),
    "CSV": Format(methodcaller("is_file"), _as_frame("csv", "read_csv"), (*FRAME_OPTIONS, *OVERRULING)),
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
    if name in ("npz", "CSV"):
        refuse_foreign_binary(paths[0])
    if name in ("svmlight", "CSV") and not reading.options.separator:
        refuse_foreign_text(paths[0])
    reading.options.check_used(FORMATS[name].options, f"{paths[0]} is {name}, which")
    return FORMATS[name].read(paths, reading)


def listed(location: Location) -> Sequence[Source]:
    """Return what a URL or a pattern of URLs stands for. A local pattern is left as it is."""
    if isinstance(location, Path):
        return [location]
    if not (found := matches(location)):
        raise not_found(location)
    return overlapped(
        Listed.of, [Remote(match.url) for match in found if isinstance(match, Remote)], is_distant(location)
    )


def expand(sources: Iterable[Source]) -> list[Source]:
    """Return the files in these sources, in natural order. Hidden files in folders are left out."""
    sources = list(sources)
    inside = of_each(_inside, sources)
    if empty := [source for source, paths in inside.items() if not paths]:
        raise InputError(f"{empty[0]} is a folder with no data in it.")
    found = {spelt(path): path for paths in inside.values() for path in paths}.values()
    files = sorted([path for path in found if not _BESIDE_PARTS.fullmatch(path.name)] or found, key=natural_order)
    if files != sources[:1]:
        _check_no_log({path.absolute().parent for path in files})
    return files


def _expanded(sources: Sequence[Source]) -> list[Source]:
    return [path for paths in of_each(_inside, sources).values() for path in paths]


def _inside(source: Source) -> list[Source]:
    if source.is_dir() and not format_of(source):
        if parts := committed_parts(source if isinstance(source, Path) else Remote(source.url)):
            return [found for part in parts for found in listed(part)]
        inside = [child for child in source.iterdir() if child.name[0] != "_" or "=" in child.name]
        return _expanded([child for child in inside if child.name[0] != "." and not is_litter(child.name)])
    if source.exists() or not (found := glob(str(source), recursive=True)):
        source.stat()
        return [source]
    return _expanded([path for path in map(Path, found) if path.name != "_temporary"])


def _kind_of_log(root: Location) -> str | None:
    with suppress(OSError):  # a folder above the source may not be the user's to list
        names = names_in(root)
        if "metadata" in names and any(name.endswith(".metadata.json") for name in names_in(root / "metadata")):
            return "Iceberg"
        return next((kind for name, kind in _LOGS.items() if name in names), None)
    return None


def _check_no_log(folders: set[Location]) -> None:
    """The log lies beside the files, or above their ``key=value`` folders."""
    roots = {next((up for up in (folder, *folder.parents) if "=" not in up.name), folder) for folder in folders}
    for root in roots | {root.parent for root in roots if root.name == "data"}:
        if not (isinstance(root, Remote) and root.on_the_web) and (kind := _kind_of_log(root)):
            raise InputError(
                f"{root} is a {kind} table, whose files may hold rows that were deleted since. Open it with its own "
                "library and pass rpdask.ingest the Arrow data set, as DeltaTable(path).to_pyarrow_dataset() gives."
            )


def _fixed_part(source: Source) -> Location:
    if isinstance(source, Path) and not source.exists():
        return Path(*takewhile(lambda name: not has_magic(name), source.absolute().parts))
    return source.absolute()


def common_root(sources: Sequence[Source]) -> Location:
    """Return the folder that holds all that was given, or the one source itself."""
    levels = zip(*(spelt(_fixed_part(source)).split("/") for source in sources), strict=False)
    return locate("/".join(names[0] for names in takewhile(lambda names: len(set(names)) == 1, levels)) or "/")


def refuse_foreign_binary(path: Source) -> None:
    with path.open("rb") as file:
        start = file.read(max(map(len, _SIGNATURES)))
        if start.startswith(b"PK"):
            with suppress(BadZipFile):
                if not set(ZipFile(file).namelist()).isdisjoint(_SHEETS):
                    raise InputError(f"It is {_WORKBOOK}.")
    for signature, what in _SIGNATURES.items():
        if start.startswith(signature):
            raise InputError(f"It is {what}.")


def refuse_foreign_text(path: Source) -> None:
    head = head_of(path, _HEAD_BYTES)
    lines = [line for line in head.split("\n") if line.strip()] or [""]
    if _ARFF.match(head):
        raise InputError("It is ARFF, the format of Weka. Save it as CSV.")
    if all(map(_FASTTEXT.match, lines)):
        raise InputError("It is in fastText's format. Write a CSV or JSONL file with the labels and the text apart.")
    if all(map(_VOWPAL_WABBIT.match, lines)):
        raise InputError("It is in Vowpal Wabbit's format. Write svmlight or CSV. If it is a table, give `separator`.")
