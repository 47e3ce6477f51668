"""Rows that are dicts: a list of them, or a JSONL file. An absent key is a missing cell."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import json as arrow_json

from rpdask.errors import InputError
from rpdask.readers import text
from rpdask.readers.options import Reading
from rpdask.readers.tables.frames import BATCH_VALUES, HEAD_ROWS, ColumnRequest, Frame, check_names, joined_frames
from rpdask.store.remote_sources import Source, of_each

Record = Mapping[Any, Any]
_MOST_LEVELS = 20  # of objects within objects
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))
_DEEPEST_FOR_ARROW = 500  # far more than stray brackets in text add up to, and far less than overflows its stack
_LEAST_WIDTH = 32  # a record takes about as much memory as so many values, however few it has


def as_column(cells: Any) -> Any:
    """Single values of several types are read as the text that a file would have."""
    with suppress(pa.ArrowException, OverflowError, UnicodeError):
        return pa.array(cells, from_pandas=True)
    if odd := [cell for cell in cells if isinstance(cell, np.ndarray | list | tuple | dict | set)]:
        with suppress(pa.ArrowException):
            return pa.array([np.ravel(cell) for cell in cells])
        raise InputError(f"A column holds a {type(odd[0]).__name__} among values of another type. Drop it.")
    spelt = (None if cell is None or str(cell) in ("nan", "<NA>", "NaT") else str(cell) for cell in cells)
    return pa.array([cell and cell.encode(errors="replace") for cell in spelt], pa.large_string())


def flattened(record: Record, prefix: str = "", level: int = 0) -> dict[str, Any]:
    """The key b within the key a is the column a.b."""
    if not isinstance(record, Mapping) or level > _MOST_LEVELS:
        raise InputError(f"Each row must be a mapping of names to values, at most {_MOST_LEVELS} levels deep.")
    flat: dict[str, Any] = {}
    for key, value in record.items():
        if isinstance(value, dict):
            flat |= flattened(value, f"{prefix}{key}.", level + 1)
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def _names_in(records: Sequence[Record]) -> list[str]:
    return list({name: None for record in records for name in record})


class _Records(NamedTuple):
    records: Sequence[Record]
    names: list[str]

    def batches(self, request: ColumnRequest) -> Iterator[list[Any]]:
        records = self.records[: HEAD_ROWS if request.head_only else None]
        yield [as_column([record.get(self.names[place]) for record in records]) for place in request.places]


def records_frame(records: Sequence[Record]) -> Frame:
    check_names(names := _names_in(flat := list(map(flattened, records))))
    height = max(1, BATCH_VALUES // max(len(names), _LEAST_WIDTH))
    return Frame(
        names, [(None, _Records(flat[start : start + height], names)) for start in range(0, len(flat), height)]
    )


def _parsed_slowly(part: text.TextRange, piece: bytes, offset: int) -> dict[str, Any]:
    records = []
    for number, line in enumerate(piece.split(b"\n")):
        try:
            records += [flattened(json.loads(line))] if line.strip() else []
        except (ValueError, RecursionError) as error:
            cause = f"it is not one JSON object ({getattr(error, 'msg', error)})."
            raise InputError(f"{part.path}, line {part.lines_before() + offset + number + 1}: {cause}") from None
    check_names(names := _names_in(records))
    return {name: as_column([record.get(name) for record in records]) for name in names}


def _parsed(piece: bytes) -> dict[str, Any]:
    """Arrow takes text that looks like a date for one, and is told otherwise, so that an id keeps its spelling."""

    def as_written(field: Any) -> Any:
        if pa.types.is_struct(field.type):
            return field.with_type(pa.struct(map(as_written, field.type)))
        return field.with_type(pa.string()) if pa.types.is_timestamp(field.type) else field

    options = arrow_json.ReadOptions(use_threads=False, block_size=len(piece) + 1)
    table = arrow_json.read_json(pa.py_buffer(piece), options)
    if (schema := pa.schema(map(as_written, table.schema))) != table.schema:
        table = arrow_json.read_json(pa.py_buffer(piece), options, arrow_json.ParseOptions(explicit_schema=schema))
    while any(map(pa.types.is_struct, table.schema.types)):
        table = table.flatten()
    table.validate(full=True)
    if any((pc.max(pc.abs(own)).as_py() or 0) >= 2**63 for own in table.columns if own.type == pa.float64()):
        raise pa.ArrowInvalid("whole numbers this long were rounded")
    return dict(zip(table.column_names, table.columns, strict=True))


def _nesting_depth(piece: bytes) -> int:
    """Return how deep the brackets go. Those inside strings count too."""
    brackets = np.frombuffer(piece.translate(None, _NOT_BRACKETS), np.uint8)
    opens = (brackets == ord("[")) | (brackets == ord("{"))
    depths = np.cumsum(np.append(0, np.where(opens, 1, -1)))
    return int((depths - np.minimum.accumulate(depths)).max())


def _tables(part: text.TextRange) -> Iterator[dict[str, Any]]:
    n_lines = 0
    for piece in part.pieces():
        if piece.strip():
            deep = b"}" * _MOST_LEVELS in piece or _nesting_depth(piece) > _DEEPEST_FOR_ARROW
            try:
                yield _parsed_slowly(part, piece, n_lines) if deep else _parsed(piece)
            except pa.ArrowInvalid:  # a key's values are of several types or too long, or a line is damaged
                yield _parsed_slowly(part, piece, n_lines)
        n_lines += piece.count(b"\n")


class _JsonlPart(NamedTuple):
    part: text.TextRange
    names: list[str]

    def batches(self, request: ColumnRequest) -> Iterator[list[Any]]:
        for table in islice(filter(None, _tables(self.part)), 1 if request.head_only else None):
            nulls, stop = pa.nulls(len(next(iter(table.values())))), HEAD_ROWS if request.head_only else None
            yield [table.get(self.names[place], nulls)[:stop] for place in request.places]


def _keys_in(part: text.TextRange) -> list[str] | InputError:
    try:
        return list({name: None for table in _tables(part) for name in table})
    except InputError as error:
        return error


def read_jsonl(paths: list[Source], reading: Reading) -> Frame:
    """A key may first appear in the last line, so the keys take a pass of their own."""
    if text.head_of(paths[0], 2**12).lstrip().startswith("["):
        raise InputError("It is one JSON array. Write an object on each line, as to_json(lines=True) does.")
    parts, files = [part for own in of_each(text.parts, paths).values() for part in own], dict[Source, Frame]()
    for part, keys in zip(parts, reading.map(_keys_in, [(part,) for part in parts]), strict=True):
        if isinstance(keys, InputError):
            raise keys
        frame = files.setdefault(part.path, Frame([], [], typed=True))
        frame.names.extend(sorted(set(keys) - set(frame.names), key={key: n for n, key in enumerate(keys)}.__getitem__))
        frame.parts.append((part.path, _JsonlPart(part, frame.names)))
    frame = joined_frames({path: frame for path, frame in files.items() if frame.names} or files, reading, True)
    for name in (name.removesuffix(".indices") for name in frame.names if name.endswith(".indices")):
        if {f"{name}.type", f"{name}.size", f"{name}.values"} <= set(frame.names) - set(reading.options.drop):
            raise InputError(f"The column {name!r} holds Spark's sparse vectors. Write them as Parquet.")
    return frame
