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
from rpdask.readers.tables.frames import BATCH_VALUES, HEAD_ROWS, ColumnRequest, Frame, joined_frames
from rpdask.readers.tables.jsonl import as_column, records_frame
from rpdask.store.remote_sources import Source, of_each


def _noted(schema: Any, key: bytes) -> dict[str, Any]:
    return json.loads((schema.metadata or {}).get(key, "{}"))


def index_columns(schema: Any) -> list[str]:
    return [own for own in _noted(schema, b"pandas").get("index_columns", []) if own in schema.names]


def counted_index(schema: Any) -> tuple[str, range] | None:
    """A named index that only counts is described, and not stored."""
    for own in _noted(schema, b"pandas").get("index_columns", []):
        if isinstance(own, dict) and own.get("name") is not None and str(own["name"]) not in schema.names:
            return str(own["name"]), range(own["start"], own["stop"], own["step"])
    return None


def class_names(schema: Any) -> dict[str, list[str]]:
    features = _noted(schema, b"huggingface").get("info", {}).get("features", {})
    return {
        name: own["names"]
        for name, own in features.items()
        if isinstance(own, dict) and own.get("_type") == "ClassLabel"
    }


_PART_BYTES = 32 * 2**20  # about a block for each task
_LEAST_BATCH_ROWS = 16  # however wide they are, since each batch has a cost for every column


@contextmanager
def _opened(path: Source) -> Iterator[Any]:
    """From a disk, a row group of any size is read page by page. From a server, in a few large ranges."""
    with ExitStack() as stack:
        try:
            file = path if (local := isinstance(path, Path)) else stack.enter_context(path.open("rb"))
            settings = {"buffer_size": 2**16 * local, "pre_buffer": not local, "page_checksum_verification": True}
            yield parquet.ParquetFile(file, **settings)
        except (pa.ArrowException, OSError) as error:
            if is_failed_transfer(error):
                raise
            raise InputError(f"{path} is cut off or damaged ({error}). Copy it again.") from error


class _Groups(NamedTuple):
    path: Source
    groups: list[int]
    counted: range
    """From its first row on: the values of the column after the last."""

    def batches(self, request: ColumnRequest) -> Iterator[list[Any]]:
        with _opened(self.path) as source:
            names, index = source.schema_arrow.names, self.counted
            wanted = [names[place] for place in request.places if place < len(names)] or names[:1]
            group = source.metadata.row_group(self.groups[0])
            n_values = sum(group.column(j).num_values for j in range(group.num_columns))
            height = max(
                _LEAST_BATCH_ROWS, BATCH_VALUES * group.num_rows // max(1, n_values, group.total_byte_size // 8)
            )
            height, groups = (min(height, HEAD_ROWS), self.groups[:1]) if request.head_only else (height, self.groups)
            for batch in islice(source.iter_batches(height, groups, wanted, False), 1 if request.head_only else None):
                own, index = index[: batch.num_rows], index[batch.num_rows :]
                counted = pa.array(np.arange(own.start, own.stop, own.step))
                yield [batch.column(names[place]) if place < len(names) else counted for place in request.places]


def _frame(path: Source) -> Frame:
    with _opened(path) as source:
        schema, metadata = source.schema_arrow, source.metadata
    if len(set(schema.names)) < len(schema.names):
        raise InputError(f"{path} has two columns of one name.")
    name, index = counted_index(schema) or ("", range(0))
    counted = [name] if name and len(index) == metadata.num_rows else []
    parts, size = list[_Groups](), _PART_BYTES
    for number in range(metadata.num_row_groups):
        if not (group := metadata.row_group(number)).num_rows:
            continue
        if size >= _PART_BYTES:
            parts.append(_Groups(path, [], index))
            size = 0
        parts[-1].groups.append(number)
        size, index = size + group.total_byte_size, index[group.num_rows :]
    return Frame(
        [*schema.names, *counted],
        [(path, part) for part in parts],
        row_names=[*index_columns(schema), *counted],
        class_names=class_names(schema),
    )


def read_parquet(paths: list[Source], reading: Reading) -> Frame:
    first, *others = (files := of_each(_frame, paths)).values()
    if odd := [path for path, own in zip(paths[1:], others, strict=True) if own.class_names != first.class_names]:
        raise InputError(f"{odd[0]} numbers its classes otherwise than {paths[0]}. Ingest one, and append the other.")
    return joined_frames(files, reading)


_LEAST_ROWS = 256  # of a part, so that a wide frame's time is not all spent on its columns' overhead
_BYTES_A_VALUE = 8


def _from_pandas(column: Any) -> Any:
    if hasattr(column, "sparse"):
        column = column.sparse.to_dense()
    if "interval" in str(getattr(column.dtype, "categories", column).dtype):  # as `cut` gives
        column = column.astype(str).where(column.notna())
    return as_column(column)


def index_levels(frame: Any) -> dict[str, int]:
    """Those that name the rows. Unnamed whole numbers only tell where the rows once were."""
    index, taken = frame.index, set(map(str, frame.columns))
    if index.nlevels == 1 and index.name is None and index.dtype.kind in "iu":
        return {}
    names = [f"__index_level_{level}__" if name is None else str(name) for level, name in enumerate(index.names)]
    return {name: level for level, name in enumerate(names) if name not in taken}


class PandasRows(NamedTuple):
    frame: Any
    levels: list[int]
    """Of its index, which follow the columns."""

    def batches(self, request: ColumnRequest) -> Iterator[list[Any]]:
        frame, width = self.frame.iloc[: HEAD_ROWS if request.head_only else None], self.frame.shape[1]
        columns = (column for _, column in frame.iloc[:, [p for p in request.places if p < width]].items())
        yield [
            _from_pandas(
                next(columns) if p < width else frame.index.get_level_values(self.levels[p - width]).to_series()
            )
            for p in request.places
        ]


def pandas_frame(frame: Any) -> Frame:
    levels, names = index_levels(frame), list(map(str, frame.columns))
    texts = frame.iloc[:HEAD_ROWS].select_dtypes(["object", "string"])
    n_values = len(names) + (texts.memory_usage(deep=True).sum() // len(texts) // _BYTES_A_VALUE if texts.size else 0)
    height = max(_LEAST_ROWS, BATCH_VALUES // max(1, n_values))
    return Frame(
        [*names, *levels],
        [
            (None, PandasRows(frame.iloc[at : at + height], list(levels.values())))
            for at in range(0, len(frame), height)
        ],
        headless=not any(isinstance(name, str) for name in frame.columns),
        row_names=list(levels),
        sparse=[name for name, dtype in zip(names, frame.dtypes, strict=True) if str(dtype).startswith("Sparse")],
        numeric={place for place, dtype in enumerate(frame.dtypes) if dtype.kind in "biufmM"},
    )


class _ArrowRows(NamedTuple):
    table: Any

    def batches(self, request: ColumnRequest) -> Iterator[list[Any]]:
        yield self.table.slice(0, HEAD_ROWS if request.head_only else None).select(request.places).columns


class _Fragment(NamedTuple):
    """A file of an Arrow data set."""

    fragment: Any
    schema: Any

    def batches(self, request: ColumnRequest) -> Iterator[list[Any]]:
        names = [self.schema.names[place] for place in request.places]
        settings = {"batch_size": 8 * HEAD_ROWS, "batch_readahead": 1, "use_threads": False}
        found = self.fragment.to_batches(schema=self.schema, columns=list(dict.fromkeys(names)), **settings)
        for batch in islice(found, 1 if request.head_only else None):
            yield list(map(batch.column, names))


def frame_of(source: Any) -> Frame:
    if isinstance(source, Mapping | list | tuple):
        return records_frame([source] if isinstance(source, Mapping) else source)
    if hasattr(source, "iloc"):
        return pandas_frame(source)
    parts: list[Any]
    if hasattr(source, "get_fragments"):
        schema, parts = source.schema, [_Fragment(own, source.schema) for own in source.get_fragments()]
    else:
        schema = (table := pa.table(source)).schema
        n_values = max(table.num_columns, table.nbytes // max(1, len(table)) // _BYTES_A_VALUE, 1)
        height = max(_LEAST_ROWS, BATCH_VALUES // n_values)
        parts = [_ArrowRows(table.slice(start, height)) for start in range(0, len(table), height)]
    return Frame(
        schema.names,
        [(None, part) for part in parts],
        row_names=index_columns(schema),
        class_names=class_names(schema),
        numeric={
            place for place, kind in enumerate(schema.types) if pa.types.is_primitive(kind) or pa.types.is_nested(kind)
        },
    )
