"""Rows that are dicts: a list of them, or a JSONL file. An absent key is a missing cell.

Arrow parses a file's lines where it can. Python's parser takes the pieces that Arrow would refuse or misread.
"""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import json as arrow_json

from rpdask.errors import InputError
from rpdask.readers.options import Reading
from rpdask.readers.tables.frames import BATCH_VALUES, HEAD_ROWS, ColumnRequest, Frame, check_names, join_frames
from rpdask.readers.text import TextRange, head_of, split_file
from rpdask.store.remote_sources import Source, of_each

Record = Mapping[Any, Any]
_MAX_LEVELS = 20  # of objects within objects
_MAX_DEPTH_FOR_ARROW = 500  # far more than stray brackets in text add up to, and far less than overflows its stack
_MIN_WIDTH = 32  # a record takes about as much memory as so many values, however few it has
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))


def as_column(cells: Any) -> pa.Array:
    """Convert a list or a series to Arrow. Single values of several types become the text that a file would have."""
    with suppress(pa.ArrowException, OverflowError, UnicodeError):
        return pa.array(cells, from_pandas=True)
    if nested := [cell for cell in cells if isinstance(cell, np.ndarray | list | tuple | dict | set)]:
        with suppress(pa.ArrowException):
            return pa.array([np.ravel(cell) for cell in cells])
        raise InputError(f"A column holds a {type(nested[0]).__name__} among values of another type. Drop it.")
    texts = (None if cell is None or str(cell) in ("nan", "<NA>", "NaT") else str(cell) for cell in cells)
    return pa.array([text and text.encode(errors="replace") for text in texts], pa.large_string())


def flattened(record: Record, prefix: str = "", level: int = 0) -> dict[str, Any]:
    """Return a record without nested ones: the key b within the key a is the column a.b."""
    if not isinstance(record, Mapping) or level > _MAX_LEVELS:
        raise InputError(f"Each row must be a mapping of names to values, at most {_MAX_LEVELS} levels deep.")
    flat: dict[str, Any] = {}
    for key, value in record.items():
        if isinstance(value, dict):
            flat |= flattened(value, f"{prefix}{key}.", level + 1)
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def _names_in(records: Iterable[Record]) -> list[str]:
    return list({name: None for record in records for name in record})


class _RecordsPart(NamedTuple):
    records: Sequence[Record]
    names: list[str]

    def batches(self, request: ColumnRequest) -> Iterator[list[pa.Array]]:
        records = self.records[: HEAD_ROWS if request.head_only else None]
        yield [as_column([record.get(self.names[index]) for record in records]) for index in request.columns]


def records_frame(records: Sequence[Record]) -> Frame:
    flat = list(map(flattened, records))
    names = _names_in(flat)
    check_names(names)
    height = max(1, BATCH_VALUES // max(len(names), _MIN_WIDTH))
    return Frame(names, [(None, _RecordsPart(flat[at : at + height], names)) for at in range(0, len(flat), height)])


def _parse_with_python(text: TextRange, piece: bytes, first_line: int) -> dict[str, list[Any]]:
    """Return each column's cells, which are converted only if they are needed."""
    text.check_utf8(piece, first_line)
    records = []
    for number, line in enumerate(piece.split(b"\n"), first_line + 1):
        try:
            if line.strip():
                records.append(flattened(json.loads(line)))
        except (ValueError, RecursionError) as error:
            cause = f"it is not one JSON object ({getattr(error, 'msg', error)})."
            raise text.error(number, cause) from None
    names = _names_in(records)
    check_names(names)
    return {name: [record.get(name) for record in records] for name in names}


def _dates_as_text(field: pa.Field) -> pa.Field:
    """Undo Arrow's guess that text which looks like a date is one, so that an id stays as it was written."""
    if pa.types.is_struct(field.type):
        return field.with_type(pa.struct(map(_dates_as_text, field.type)))
    return field.with_type(pa.string()) if pa.types.is_timestamp(field.type) else field


def _parse_with_arrow(piece: bytes) -> dict[str, pa.Array]:
    options = arrow_json.ReadOptions(use_threads=False, block_size=len(piece) + 1)
    table = arrow_json.read_json(pa.py_buffer(piece), options)
    schema = pa.schema(map(_dates_as_text, table.schema))
    if schema != table.schema:
        table = arrow_json.read_json(pa.py_buffer(piece), options, arrow_json.ParseOptions(explicit_schema=schema))
    while any(map(pa.types.is_struct, table.schema.types)):
        table = table.flatten()
    table.validate(full=True)
    if any((pc.max(pc.abs(column)).as_py() or 0) >= 2**63 for column in table.columns if column.type == pa.float64()):
        raise pa.ArrowInvalid("whole numbers this long were rounded")
    return dict(zip(table.column_names, table.columns, strict=True))


def _nesting_depth(piece: bytes) -> int:
    """Return how deep the brackets go. Those inside strings count too."""
    brackets = np.frombuffer(piece.translate(None, _NOT_BRACKETS), np.uint8)
    opens = (brackets == ord("[")) | (brackets == ord("{"))
    depths = np.cumsum(np.append(0, np.where(opens, 1, -1)))
    return int((depths - np.minimum.accumulate(depths)).max())


def _tables(text: TextRange) -> Iterator[dict[str, Any]]:
    n_lines = 0
    for piece in text.pieces():
        if piece.strip():
            deep = b"}" * _MAX_LEVELS in piece or _nesting_depth(piece) > _MAX_DEPTH_FOR_ARROW
            try:
                yield _parse_with_python(text, piece, n_lines) if deep else _parse_with_arrow(piece)
            except pa.ArrowInvalid:  # a key's values are of several types or too long, or a line is damaged
                yield _parse_with_python(text, piece, n_lines)
        n_lines += piece.count(b"\n")


class _JsonlPart(NamedTuple):
    text: TextRange
    names: list[str]

    def batches(self, request: ColumnRequest) -> Iterator[list[pa.Array]]:
        stop = HEAD_ROWS if request.head_only else None
        for table in islice(filter(None, _tables(self.text)), 1 if request.head_only else None):
            nulls = pa.nulls(len(next(iter(table.values()))))
            columns = (table.get(self.names[index], nulls)[:stop] for index in request.columns)
            yield [as_column(column) if isinstance(column, list) else column for column in columns]


def _keys_in(text: TextRange) -> list[str] | InputError:
    try:
        return _names_in(_tables(text))
    except InputError as error:
        return error


def read_jsonl(paths: list[Source], reading: Reading) -> Frame:
    """Open the files. A key may first appear in the last line, so finding the columns takes a pass of its own."""
    if head_of(paths[0], 2**12).lstrip().startswith("["):
        raise InputError("It is one JSON array. Write an object on each line, as to_json(lines=True) does.")
    ranges = list(chain.from_iterable(of_each(lambda path: split_file(path, reading), paths).values()))
    files: dict[Source, Frame] = {}
    for text, keys in zip(ranges, reading.map(_keys_in, [(text,) for text in ranges]), strict=True):
        if isinstance(keys, InputError):
            raise keys
        frame = files.setdefault(text.path, Frame([], []))
        frame.names[:] = dict.fromkeys([*frame.names, *keys])  # in place: the file's earlier parts share the list
        frame.parts.append((text.path, _JsonlPart(text, frame.names)))
    with_columns = {path: frame for path, frame in files.items() if frame.names}
    frame = join_frames(with_columns or files, reading, absent_is_null=True)
    used = set(frame.names) - set(reading.options.drop)
    for name in (name.removesuffix(".indices") for name in frame.names if name.endswith(".indices")):
        if {f"{name}.type", f"{name}.size", f"{name}.values"} <= used and name not in reading.options.drop:
            raise InputError(f"The column {name!r} holds Spark's sparse vectors. Write them as Parquet.")
    return frame
