"""CSV and TSV files."""

import re
from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from rpdask.errors import InputError
from rpdask.readers.csv_layout import Layout, find_layout, with_doubled_quotes
from rpdask.readers.folders import joined_frames
from rpdask.readers.frames import Frame, Misjudged, Request, check_names
from rpdask.readers.missing import MISSING
from rpdask.readers.options import Reading
from rpdask.readers.text import MAX_LINE_BYTES, Part, head_of, parts
from rpdask.store.listed import Source, of_each

_HEAD_BYTES = 2**16  # enough rows to guess the columns' kinds, which the full read then checks


class _Lines(NamedTuple):
    part: Part
    layout: Layout

    def batches(self, request: Request) -> Iterator[list[Any]]:
        texts = (own for own in _records(self, request.head_only) if own[0] and not own[0].isspace())
        for text, first_line in islice(texts, 1 if request.head_only else None):
            self._check_encoding(text, first_line)
            yield _rows(self, text, first_line, request.places, request.as_numbers).columns

    def _check_encoding(self, text: bytes, first_line: int) -> None:
        try:
            if not text.isascii():
                text.decode()
        except UnicodeDecodeError as error:
            if self.part.encoding != "utf-8":
                cause = "it is not text in UTF-8, UTF-16 or cp1252, and is in no other format that rpdask reads."
                raise self.fault(None, cause) from None
            if not (head_of(self.part.path).isascii() and text.decode(errors="ignore").isascii()):
                line = first_line + 1 + text.count(b"\n", 0, error.start)
                raise self.fault(line, "it is not UTF-8, as other lines are. Save all in one encoding.") from None
            anew = [own._replace(encoding="cp1252") for own in parts(self.part.path)]
            raise Misjudged([self._replace(part=own) for own in anew]) from None

    def fault(self, line: int | None, cause: str) -> InputError:
        """``line`` counts from the start of the part."""
        return InputError(f"{self.part.path}{f', line {self.part.lines_before() + line}' if line else ''}: {cause}")


def _records(lines: _Lines, head_only: bool) -> Iterator[tuple[bytes, int]]:
    """Pieces that end between rows, each with the lines before it. A line feed inside quotes belongs to a cell."""
    (part, layout), n_lines = lines, 0
    held, skip, separator = b"", layout.skipped_lines * (not part.start), layout.separator.encode()
    for piece in part.pieces(_HEAD_BYTES if head_only else None):
        if skip:
            skipped = min(skip, piece.count(b"\n") + 1)
            piece, skip, n_lines = b"".join(piece.split(b"\n", skip)[skip:]), skip - skipped, n_lines + skipped
        held += with_doubled_quotes(piece, layout.separator)
        if b'"' in held and _count(held, b'"') % 2 and len(held) < MAX_LINE_BYTES // 4:
            continue
        yield held, n_lines
        n_lines, held = n_lines + _count(held, b"\n"), b""
    if held and part.stop not in (None, part.path.stat().st_size):  # a cell spans two parts
        raise Misjudged([lines._replace(part=Part(part.path, part.encoding))])
    outside = re.sub(rb'(^|[%b])"[^"]*(""[^"]*)*"' % separator, b"x", held, flags=re.MULTILINE)
    if re.search(rb'(^|[%b])"' % separator, outside, re.MULTILINE):
        raise lines.fault(n_lines + 1 + held.count(b"\n", 0, held.rfind(b'"')), "a quote is opened and never closed.")
    yield held, n_lines


def _count(text: bytes, character: bytes) -> int:
    """Several times as fast as ``bytes.count``, and other threads go on meanwhile."""
    return int(np.count_nonzero(np.frombuffer(text, np.uint8) == character[0]))


def _parse(lines: _Lines, text: bytes, first_line: int, places: Sequence[int], as_numbers: Sequence[bool]) -> Any:
    names, separator, ragged = [str(j) for j in range(len(lines.layout.names))], lines.layout.separator, []

    def odd_row(row: Any) -> str:
        ragged.extend([row] if row.text.strip(f"{separator} \t\r") else [])
        return "error" if ragged else "skip"

    kinds = pa.string(), pa.float64()
    types = {names[place]: kinds[number] for place, number in zip(places, as_numbers, strict=True)}
    try:
        return csv.read_csv(
            pa.py_buffer(text),
            csv.ReadOptions(column_names=names, use_threads=False, block_size=len(text) + 1),
            csv.ParseOptions(delimiter=separator, newlines_in_values=True, invalid_row_handler=odd_row),
            csv.ConvertOptions(column_types=types, include_columns=list(types), null_values=MISSING, check_utf8=False),
        ).combine_chunks()
    except pa.ArrowInvalid as error:
        if ragged:
            found = re.search(b"^" + re.escape(ragged[0].text.encode()) + b"\r?$", text, re.MULTILINE)
            line = first_line + 1 + text.count(b"\n", 0, found.start() if found else 0)
            cause = f"it has {ragged[0].actual_columns} cells, where the other rows have {len(names)}."
            raise lines.fault(line, cause) from None
        if any(as_numbers):
            return _parse(lines, text, first_line, places, [False] * len(places))
        raise lines.fault(None, str(error)) from None


def _blank_rows(table: Any) -> Any:
    def blank(column: Any) -> Any:
        return pc.equal(pc.utf8_trim_whitespace(column), "") if column.type == pa.string() else pc.is_null(column)

    first = blank(table.column(0))
    return reduce(pc.and_, map(blank, table.columns)) if pc.any(first).as_py() else first


def _rows(lines: _Lines, text: bytes, first_line: int, places: Sequence[int], as_numbers: Sequence[bool]) -> Any:
    """Rows of nothing but separators are left out. A row whose used cells are all missing is still a row."""
    table, width = _parse(lines, text, first_line, places, as_numbers), len(lines.layout.names)
    if not pc.any(_blank_rows(table)).as_py():
        return table
    return table.filter(pc.invert(_blank_rows(_parse(lines, text, first_line, range(width), [False] * width))))


def _frame(path: Source, reading: Reading) -> Frame:
    check_names((layout := find_layout(head_of(path), reading)).names)
    return Frame(layout.names, [(path, _Lines(part, layout)) for part in parts(path)], layout.headless, typed=False)


def read_csv(paths: list[Source], reading: Reading) -> Frame:
    frame = joined_frames(of_each(lambda path: _frame(path, reading), paths), reading)
    if frame.headless and not reading.trained:
        reading.note(f"{paths[0]} has no header: its columns go by position, from 0")
    return frame
