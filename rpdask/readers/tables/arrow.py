"""Files of Arrow columns: Parquet, and Arrow's own, which is also called Feather.

A struct's fields are columns of their own, as the keys of nested JSON objects are.
"""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import islice, pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import parquet

from rpdask.errors import InputError, is_failed_transfer
from rpdask.readers.options import Reading
from rpdask.readers.tables.cells import PERIODS, is_spark_vector, period_starts
from rpdask.readers.tables.frames import BATCH_VALUES, HEAD_ROWS, ColumnRequest, Frame, join_frames
from rpdask.store.remote_sources import Source, of_each

BYTES_PER_VALUE = 8  # by which text and lists are counted as values
_PART_BYTES = 32 * 2**20  # of row groups or record batches: about a block for each task
_MIN_BATCH_ROWS = 16  # however wide they are, since each batch has a cost for every column
_PAGE_BUFFER_BYTES = 2**16  # with a buffer, Arrow reads page by page
_IPC_FILE_SIGNATURE = b"ARROW1"  # a stream has none


class Leaves(NamedTuple):
    """A schema's columns, with the fields of each struct in its place."""

    schema: pa.Schema
    fields: list[pa.Field]
    paths: list[tuple[int, ...]]
    """For each: the index of the stored column, and then those of the fields within it."""

    @classmethod
    def of_schema(cls, schema: pa.Schema) -> "Leaves":
        found = [leaf for index, field in enumerate(schema) for leaf in _leaves_of(field, (index,))]
        return cls(schema, [field for field, _ in found], [path for _, path in found])

    def stored_names(self, columns: Sequence[int]) -> list[str]:
        names = self.schema.names
        return list(dict.fromkeys(names[self.paths[index][0]] for index in columns))

    def of(self, rows: Any, columns: Sequence[int]) -> list[pa.Array]:
        """Return these columns of a table or a batch, which has all stored columns or just their `stored_names`."""
        names = None if rows.schema.names == self.schema.names else self.schema.names
        arrays = []
        for index in columns:
            stored, *within = self.paths[index]
            array = rows.column(names[stored] if names else stored)
            arrays.append(_unless_periods(self.fields[index], pc.struct_field(array, within) if within else array))
        return arrays


def _leaves_of(field: pa.Field, path: tuple[int, ...]) -> list[tuple[pa.Field, tuple[int, ...]]]:
    if not pa.types.is_struct(field.type) or is_spark_vector(field.type):
        return [(field, path)]
    return [leaf for index, inner in enumerate(field.flatten()) for leaf in _leaves_of(inner, (*path, index))]


def _unless_periods(field: pa.Field, array: pa.Array) -> pa.Array:
    """Until pandas has registered their type, only the field tells that whole numbers stand for its periods."""
    metadata = field.metadata or {}
    if metadata.get(b"ARROW:extension:name") != PERIODS.encode() or not pa.types.is_integer(array.type):
        return array
    return period_starts(array, json.loads(metadata[b"ARROW:extension:metadata"])["freq"])


def in_batches(rows: Any, fewest: int) -> Iterator[Any]:
    """Yield slices of a table or a record batch, each with about as many values as are converted at a time."""
    n_values = max(rows.num_columns, rows.nbytes // max(1, len(rows)) // BYTES_PER_VALUE, 1)
    height = max(fewest, BATCH_VALUES // n_values)
    return (rows.slice(start, height) for start in range(0, len(rows), height))


def arrow_frame(leaves: Leaves, parts: list[tuple[Source | None, Any]]) -> Frame:
    """Parquet keeps no dictionary of numbers, so only pandas' notes tell that such a column was categorical."""
    schema = leaves.schema
    noted = _metadata(schema, b"pandas").get("columns", [])
    categorical = [field.name for field in leaves.fields if pa.types.is_dictionary(field.type)]
    return Frame(
        names=[field.name for field in leaves.fields],
        parts=parts,
        row_names=_index_columns(schema),
        class_names=_class_names(schema),
        categorical=categorical
        + [column.get("field_name", column["name"]) for column in noted if column["pandas_type"] == "categorical"],
    )


def _metadata(schema: pa.Schema, writer: bytes) -> dict[str, Any]:
    return json.loads((schema.metadata or {}).get(writer, "{}"))


def _index_columns(schema: pa.Schema) -> list[str]:
    return [index for index in _metadata(schema, b"pandas").get("index_columns", []) if index in schema.names]


def _range_index(schema: pa.Schema) -> tuple[str, range]:
    """Return the name and values of a named ``RangeIndex``, which pandas describes and does not store, or none."""
    for index in _metadata(schema, b"pandas").get("index_columns", []):
        if isinstance(index, dict) and index.get("name") is not None and str(index["name"]) not in schema.names:
            return str(index["name"]), range(index["start"], index["stop"], index["step"])
    return "", range(0)


def _class_names(schema: pa.Schema) -> dict[str, list[str]]:
    features = _metadata(schema, b"huggingface").get("info", {}).get("features", {}).items()
    return {
        name: kind["names"] for name, kind in features if isinstance(kind, dict) and kind.get("_type") == "ClassLabel"
    }


@contextmanager
def _refusing_damage(path: Source) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        if is_failed_transfer(error):
            raise
        raise InputError(f"{path} is cut off or damaged ({error}). Copy it again.") from error


@contextmanager
def _open_parquet(path: Source) -> Iterator[parquet.ParquetFile]:
    """Open a file. From a disk, a row group of any size is read page by page; from a server, in a few large ranges."""
    local = isinstance(path, Path)
    with _refusing_damage(path), ExitStack() as stack:
        yield parquet.ParquetFile(
            path if local else stack.enter_context(path.open("rb")),
            page_checksum_verification=True,
            buffer_size=_PAGE_BUFFER_BYTES if local else 0,
            pre_buffer=not local,
            coerce_int96_timestamp_unit="us",  # nanoseconds reach only from 1677 to 2262
        )


class _ParquetPart(NamedTuple):
    path: Source
    row_groups: list[int]
    range_index: range
    """From this part's first row on. It is the column after the last."""

    def batches(self, request: ColumnRequest) -> Iterator[list[pa.Array]]:
        with _open_parquet(self.path) as file:
            leaves = Leaves.of_schema(file.schema_arrow)
            stored = [index for index in request.columns if index < len(leaves.fields)]
            wanted = leaves.stored_names(stored or [0])
            group = file.metadata.row_group(self.row_groups[0])
            n_values = sum(group.column(j).num_values for j in range(group.num_columns))
            n_values = max(1, n_values, group.total_byte_size // BYTES_PER_VALUE)
            height = max(_MIN_BATCH_ROWS, BATCH_VALUES * group.num_rows // n_values)
            if request.head_only:
                found = file.iter_batches(min(height, HEAD_ROWS), self.row_groups[:1], wanted, use_threads=False)
            else:
                found = file.iter_batches(height, self.row_groups, wanted, use_threads=False)
            remaining = self.range_index
            for batch in islice(found, 1 if request.head_only else None):
                numbers, remaining = remaining[: batch.num_rows], remaining[batch.num_rows :]
                row_names = pa.array(np.arange(numbers.start, numbers.stop, numbers.step))
                arrays = dict(zip(stored, leaves.of(batch, stored), strict=True))
                yield [arrays.get(index, row_names) for index in request.columns]


def _parquet_frame(path: Source) -> Frame:
    with _open_parquet(path) as file:
        schema, metadata = file.schema_arrow, file.metadata
    if len(set(schema.names)) < len(schema.names):
        raise InputError(f"{path} has two columns of one name.")
    index_name, remaining = _range_index(schema)
    unstored = [index_name] if index_name and len(remaining) == metadata.num_rows else []
    parts: list[_ParquetPart] = []
    n_bytes = 0
    for number in range(metadata.num_row_groups):
        group = metadata.row_group(number)
        if not group.num_rows:
            continue
        if not parts or n_bytes >= _PART_BYTES:
            parts.append(_ParquetPart(path, [], remaining))
            n_bytes = 0
        parts[-1].row_groups.append(number)
        n_bytes += group.total_byte_size
        remaining = remaining[group.num_rows :]
    frame = arrow_frame(Leaves.of_schema(schema), [(path, part) for part in parts])
    return frame._replace(names=[*frame.names, *unstored], row_names=[*frame.row_names, *unstored])


@contextmanager
def _open_ipc(path: Source) -> Iterator[Any]:
    with _refusing_damage(path), path.open("rb") as file:
        is_stream = file.read(len(_IPC_FILE_SIGNATURE)) != _IPC_FILE_SIGNATURE
        file.seek(0)
        yield pa.ipc.open_stream(file) if is_stream else pa.ipc.open_file(file)


class _IpcPart(NamedTuple):
    path: Source
    numbers: range | None
    """Of its record batches. A stream can only be read whole."""

    def batches(self, request: ColumnRequest) -> Iterator[list[pa.Array]]:
        with _open_ipc(self.path) as reader:
            leaves = Leaves.of_schema(reader.schema)
            for rows in _regrouped(reader if self.numbers is None else map(reader.get_batch, self.numbers)):
                if request.head_only:
                    yield leaves.of(rows.slice(0, HEAD_ROWS), request.columns)
                    return
                yield leaves.of(rows, request.columns)


def _regrouped(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    """Join small record batches, and split large ones."""
    waiting = []
    n_bytes = 0
    for batch in batches:
        batch.validate(full=True)  # Arrow trusts a file's offsets
        waiting.append(batch)
        n_bytes += batch.nbytes
        if 2 * n_bytes >= BATCH_VALUES * BYTES_PER_VALUE:
            yield from in_batches(pa.Table.from_batches(waiting), _MIN_BATCH_ROWS)
            waiting = []
            n_bytes = 0
    if waiting:
        yield pa.Table.from_batches(waiting)


def _ipc_frame(path: Source) -> Frame:
    with _open_ipc(path) as reader:
        leaves = Leaves.of_schema(reader.schema)
        n_batches = getattr(reader, "num_record_batches", None)
    if n_batches is None:
        return arrow_frame(leaves, [(path, _IpcPart(path, None))])
    step = max(1, n_batches * _PART_BYTES // path.stat().st_size)
    edges = [*range(0, n_batches, step), n_batches]
    return arrow_frame(leaves, [(path, _IpcPart(path, range(*ends))) for ends in pairwise(edges)])


def _joined(files: dict[Source, Frame], reading: Reading) -> Frame:
    first_path, first = next(iter(files.items()))
    for path, frame in files.items():
        if frame.class_names != first.class_names:
            raise InputError(
                f"{path} numbers its classes otherwise than {first_path}. Ingest one, and append the other."
            )
    return join_frames(files, reading)


def read_parquet(paths: list[Source], reading: Reading) -> Frame:
    return _joined(of_each(_parquet_frame, paths), reading)


def read_ipc(paths: list[Source], reading: Reading) -> Frame:
    return _joined(of_each(_ipc_frame, paths), reading)
