"""Tables that a program holds: pandas frames, lists of dicts, and whatever Arrow takes, such as polars frames."""

from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any, NamedTuple

import pyarrow as pa

from rpdask.readers.arrow_metadata import class_names, index_columns
from rpdask.readers.frames import BATCH_VALUES, HEAD_ROWS, Frame, Request
from rpdask.readers.records import as_column, records_frame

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

    def batches(self, request: Request) -> Iterator[list[Any]]:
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

    def batches(self, request: Request) -> Iterator[list[Any]]:
        yield self.table.slice(0, HEAD_ROWS if request.head_only else None).select(request.places).columns


class _Fragment(NamedTuple):
    """A file of an Arrow data set."""

    fragment: Any
    schema: Any

    def batches(self, request: Request) -> Iterator[list[Any]]:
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
