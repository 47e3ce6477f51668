"""Tables that come as Arrow columns: Parquet files, and pandas, polars and Arrow objects."""

import json
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from rpdask.errors import InputError, is_failed_transfer
from rpdask.readers.options import Reading
from rpdask.readers.tables.frames import BATCH_VALUES, HEAD_ROWS, ColumnRequest, Frame, FramePart, join_frames
from rpdask.readers.tables.jsonl import as_column, records_frame
from rpdask.store.remote_sources import Source, of_each

_PART_BYTES = 32 * 2**20  # of Parquet's row groups: about a block for each task
_MIN_BATCH_ROWS = 16  # however wide they are, since each batch has a cost for every column
_MIN_PART_ROWS = 256  # in memory, so that a wide frame's time is not all spent on its columns' overhead
_PAGE_BUFFER_BYTES = 2**16  # with a buffer, Arrow reads page by page
_BYTES_PER_VALUE = 8  # by which text and lists are counted as values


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
def _open_parquet(path: Source) -> Iterator[parquet.ParquetFile]:
    """Open a file. From a disk, a row group of any size is read page by page; from a server, in a few large ranges."""
    local = isinstance(path, Path)
    with ExitStack() as stack:
        try:
            file = path if local else stack.enter_context(path.open("rb"))
            buffering = {"buffer_size": _PAGE_BUFFER_BYTES if local else 0, "pre_buffer": not local}
            yield parquet.ParquetFile(file, page_checksum_verification=True, **buffering)
        except (pa.ArrowException, OSError) as error:
            if is_failed_transfer(error):
                raise
            raise InputError(f"{path} is cut off or damaged ({error}). Copy it again.") from error


class _ParquetPart(NamedTuple):
    path: Source
    row_groups: list[int]
    range_index: range
    """From this part's first row on. It is the column after the last."""

    def batches(self, request: ColumnRequest) -> Iterator[list[pa.Array]]:
        with _open_parquet(self.path) as file:
            names = file.schema_arrow.names
            wanted = [names[index] for index in request.columns if index < len(names)] or names[:1]
            group = file.metadata.row_group(self.row_groups[0])
            n_values = sum(group.column(j).num_values for j in range(group.num_columns))
            n_values = max(1, n_values, group.total_byte_size // _BYTES_PER_VALUE)
            height = max(_MIN_BATCH_ROWS, BATCH_VALUES * group.num_rows // n_values)
            if request.head_only:
                found = file.iter_batches(min(height, HEAD_ROWS), self.row_groups[:1], wanted, use_threads=False)
            else:
                found = file.iter_batches(height, self.row_groups, wanted, use_threads=False)
            remaining = self.range_index
            for batch in islice(found, 1 if request.head_only else None):
                numbers, remaining = remaining[: batch.num_rows], remaining[batch.num_rows :]
                row_names = pa.array(np.arange(numbers.start, numbers.stop, numbers.step))
                yield [batch.column(names[index]) if index < len(names) else row_names for index in request.columns]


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
    return Frame(
        names=[*schema.names, *unstored],
        parts=[(path, part) for part in parts],
        row_names=[*_index_columns(schema), *unstored],
        class_names=_class_names(schema),
    )


def read_parquet(paths: list[Source], reading: Reading) -> Frame:
    files = of_each(_parquet_frame, paths)
    for path, frame in files.items():
        if frame.class_names != files[paths[0]].class_names:
            raise InputError(f"{path} numbers its classes otherwise than {paths[0]}. Ingest one, and append the other.")
    return join_frames(files, reading)


def _from_pandas(column: Any) -> pa.Array:
    if hasattr(column, "sparse"):
        column = column.sparse.to_dense()
    if "interval" in str(getattr(column.dtype, "categories", column).dtype):  # as `cut` gives
        column = column.astype(str).where(column.notna())
    return as_column(column)


def index_levels(frame: Any) -> dict[str, int]:
    """Return the levels of a pandas index that name the rows. Unnamed whole numbers only tell where rows once were."""
    index = frame.index
    if index.nlevels == 1 and index.name is None and index.dtype.kind in "iu":
        return {}
    names = [f"__index_level_{level}__" if name is None else str(name) for level, name in enumerate(index.names)]
    taken = set(map(str, frame.columns))
    return {name: level for level, name in enumerate(names) if name not in taken}


class PandasRows(NamedTuple):
    frame: Any
    levels: list[int]
    """Of its index, which follow the columns."""

    def batches(self, request: ColumnRequest) -> Iterator[list[pa.Array]]:
        frame = self.frame.iloc[: HEAD_ROWS if request.head_only else None]
        width = frame.shape[1]
        columns = (column for _, column in frame.iloc[:, [j for j in request.columns if j < width]].items())

        def series(j: int) -> Any:
            return next(columns) if j < width else frame.index.get_level_values(self.levels[j - width]).to_series()

        yield [_from_pandas(series(j)) for j in request.columns]


def pandas_frame(frame: Any) -> Frame:
    names = list(map(str, frame.columns))
    levels = index_levels(frame)
    texts = frame.iloc[:HEAD_ROWS].select_dtypes(["object", "string"])
    text_bytes = texts.memory_usage(deep=True).sum() // len(texts) if texts.size else 0
    height = max(_MIN_PART_ROWS, BATCH_VALUES // max(1, len(names) + text_bytes // _BYTES_PER_VALUE))
    slices = (frame.iloc[start : start + height] for start in range(0, len(frame), height))
    return Frame(
        names=[*names, *levels],
        parts=[(None, PandasRows(rows, list(levels.values()))) for rows in slices],
        headless=not any(isinstance(name, str) for name in frame.columns),
        row_names=list(levels),
        sparse=[name for name, dtype in zip(names, frame.dtypes, strict=True) if str(dtype).startswith("Sparse")],
        numeric={index for index, dtype in enumerate(frame.dtypes) if dtype.kind in "biufmM"},
    )


class _ArrowPart(NamedTuple):
    table: pa.Table

    def batches(self, request: ColumnRequest) -> Iterator[list[pa.Array]]:
        yield self.table.slice(0, HEAD_ROWS if request.head_only else None).select(request.columns).columns


class _FragmentPart(NamedTuple):
    """A file of an Arrow data set."""

    fragment: Any
    schema: pa.Schema

    def batches(self, request: ColumnRequest) -> Iterator[list[pa.Array]]:
        names = [self.schema.names[index] for index in request.columns]
        settings = {"batch_size": 8 * HEAD_ROWS, "batch_readahead": 1, "use_threads": False}
        found = self.fragment.to_batches(schema=self.schema, columns=list(dict.fromkeys(names)), **settings)
        for batch in islice(found, 1 if request.head_only else None):
            yield list(map(batch.column, names))


def frame_of(source: Any) -> Frame:
    """Wrap records, a pandas frame, an Arrow data set, or anything that Arrow can make a table of."""
    if isinstance(source, Mapping | list | tuple):
        return records_frame([source] if isinstance(source, Mapping) else source)
    if hasattr(source, "iloc"):
        return pandas_frame(source)
    parts: list[FramePart]
    if hasattr(source, "get_fragments"):
        schema = source.schema
        parts = [_FragmentPart(fragment, schema) for fragment in source.get_fragments()]
    else:
        table = pa.table(source)
        schema = table.schema
        n_values = max(table.num_columns, table.nbytes // max(1, len(table)) // _BYTES_PER_VALUE, 1)
        height = max(_MIN_PART_ROWS, BATCH_VALUES // n_values)
        parts = [_ArrowPart(table.slice(start, height)) for start in range(0, len(table), height)]
    return Frame(
        names=schema.names,
        parts=[(None, part) for part in parts],
        row_names=_index_columns(schema),
        class_names=_class_names(schema),
        numeric={j for j, kind in enumerate(schema.types) if pa.types.is_primitive(kind) or pa.types.is_nested(kind)},
    )
