"""Tables that a program holds: pandas and polars frames, and Arrow's tables and data sets."""

import re
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any, NamedTuple

import pyarrow as pa

from rpdask.readers.tables.arrow import BYTES_PER_VALUE, Leaves, arrow_frame, in_batches
from rpdask.readers.tables.frames import BATCH_VALUES, HEAD_ROWS, ColumnRequest, Frame, FramePart
from rpdask.readers.tables.jsonl import as_column, flattened, records_frame

_MIN_PART_ROWS = 256  # so that a wide frame's time is not all spent on its columns' overhead
_NOT_IN_ARROW = re.compile("Int128|Object")  # of polars' types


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


def _with_flat_records(frame: Any) -> Any:
    """Return the frame with a column a.b for each key b of a column a that holds dicts."""
    import pandas as pd

    objects = [index for index, dtype in enumerate(frame.dtypes) if dtype.kind == "O" and dtype != "category"]
    heads = frame.iloc[:HEAD_ROWS].iloc[:, objects].to_numpy().T
    nested = [index for index, cells in zip(objects, heads, strict=True) if dict in set(map(type, cells))]
    if not nested:
        return frame
    columns = []
    for index, (name, column) in enumerate(frame.items()):
        if index in nested:
            records = (flattened({name: cell}) for cell in column.where(column.notna(), None))
            column = pd.DataFrame(list(records), frame.index, dtype=object).dropna(axis=1, how="all")
        columns.append(column)
    return pd.concat(columns, axis=1)


def pandas_frame(frame: Any) -> Frame:
    names = list(map(str, frame.columns))
    levels = index_levels(frame)
    texts = frame.iloc[:HEAD_ROWS].select_dtypes(["object", "string"])
    text_bytes = texts.memory_usage(deep=True).sum() // len(texts) if texts.size else 0
    height = max(_MIN_PART_ROWS, BATCH_VALUES // max(1, len(names) + text_bytes // BYTES_PER_VALUE))
    slices = (frame.iloc[start : start + height] for start in range(0, len(frame), height))
    return Frame(
        names=[*names, *levels],
        parts=[(None, PandasRows(rows, list(levels.values()))) for rows in slices],
        headless=not any(isinstance(name, str) for name in frame.columns),
        row_names=list(levels),
        categorical=[name for name, dtype in zip(names, frame.dtypes, strict=True) if _is_categorical(dtype)],
        sparse=[name for name, dtype in zip(names, frame.dtypes, strict=True) if str(dtype).startswith("Sparse")],
        numeric={index for index, dtype in enumerate(frame.dtypes) if dtype.kind in "biufmM"},
    )


def _is_categorical(dtype: Any) -> bool:
    return dtype.name.startswith(("category", "dictionary"))


class _ArrowPart(NamedTuple):
    table: pa.Table
    leaves: Leaves

    def batches(self, request: ColumnRequest) -> Iterator[list[pa.Array]]:
        yield self.leaves.of(self.table.slice(0, HEAD_ROWS if request.head_only else None), request.columns)


class _ScannedPart(NamedTuple):
    """A file of an Arrow data set, or a whole one that is filtered."""

    source: Any
    leaves: Leaves

    def batches(self, request: ColumnRequest) -> Iterator[list[pa.Array]]:
        settings = {"batch_size": 8 * HEAD_ROWS, "batch_readahead": 1, "fragment_readahead": 1, "use_threads": False}
        if not hasattr(self.source, "get_fragments"):
            settings["schema"] = self.leaves.schema
        found = self.source.to_batches(columns=self.leaves.stored_names(request.columns), **settings)
        for batch in islice(filter(len, found), 1 if request.head_only else None):
            yield self.leaves.of(batch, request.columns)


def _fragments(dataset: Any) -> list[Any]:
    try:
        return list(dataset.get_fragments())
    except ValueError:  # it is filtered, and only a scan of the whole applies that
        return [dataset]


def _fit_for_arrow(frame: Any) -> Any:
    """Return a polars frame with text in place of the types that Arrow lacks."""
    names = [name for name, dtype in frame.schema.items() if _NOT_IN_ARROW.search(str(dtype))]
    texts = {name: [None if cell is None else str(cell) for cell in frame[name].to_list()] for name in names}
    return frame.with_columns(type(frame)(texts).get_columns())


def frame_of(source: Any) -> Frame:
    """Wrap records, a pandas frame, an Arrow data set, or anything that Arrow can make a table of."""
    if isinstance(source, Mapping | list | tuple):
        return records_frame([source] if isinstance(source, Mapping) else source)
    if hasattr(source, "iloc"):
        return pandas_frame(_with_flat_records(source))
    parts: list[FramePart]
    if hasattr(source, "get_fragments"):
        leaves = Leaves.of_schema(source.schema)
        parts = [_ScannedPart(fragment, leaves) for fragment in _fragments(source)]
    else:
        table = pa.table(_fit_for_arrow(source) if hasattr(source, "with_columns") else source)
        leaves = Leaves.of_schema(table.schema)
        parts = [_ArrowPart(rows, leaves) for rows in in_batches(table, _MIN_PART_ROWS)]
    kinds = (field.type for field in leaves.fields)
    numeric = {index for index, kind in enumerate(kinds) if pa.types.is_primitive(kind) or pa.types.is_nested(kind)}
    return arrow_frame(leaves, [(None, part) for part in parts])._replace(numeric=numeric)
