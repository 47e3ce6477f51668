"""CSV and TSV files."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from rpdask.encoding.names import MISSING, folded
from rpdask.errors import InputError
from rpdask.readers.options import Reading
from rpdask.readers.tables.frames import ColumnRequest, Frame, Misjudged, check_names, headers_like, joined_frames
from rpdask.readers.text import MAX_LINE_BYTES, TextRange, head_of, parts
from rpdask.store.remote_sources import Source, of_each

_SEPARATORS = "\t;|,"  # in a tie, the commas are decimal ones
_NUMBER = re.compile(r"[-+]?[$€£]?[\d.,]*\d[\d.,]*([eE][-+]?\d+)?%?")
_LABEL_NAMES = ("label", "class", "target")
_TELLING_ROWS, _ROWS_TO_A_HEADER = 200, 10  # outnumber any title or notes; and a header lies within the second
_NEARLY_ALL = 0.9  # of the rows that the best separator fits, since a title or a note fits none


class CsvLayout(NamedTuple):
    separator: str
    skipped_lines: int
    names: list[str]
    headless: bool


def with_doubled_quotes(text: bytes, separator: str) -> bytes:
    """Spark puts a backslash before a quote in a quoted cell. That shows where the cell goes on after it."""
    ends = re.escape(separator.encode())
    if b'\\"' in text and re.search(rb'(^|%b)"[^"\n]*\\"[^"\r\n%b]' % (ends, ends), text, re.MULTILINE):
        return re.sub(rb'\\["\\]', lambda escape: b'""' if escape[0].endswith(b'"') else b"\\", text)
    return text


def _first_records(head: str, separator: str) -> list[tuple[int, list[str]]]:
    """The first rows that are not empty, each with the number of lines up to its end."""
    head = with_doubled_quotes(head.replace("\0", "").encode(), separator).decode()
    reader, records = csv.reader(io.StringIO(head), delimiter=separator), []
    try:
        for cells in reader:
            records += [(reader.line_num, [cell.strip() for cell in cells])] if "".join(cells).strip() else []
            if len(records) == _TELLING_ROWS:
                break
    except csv.Error:  # a huge cell: the sign of a wrong separator
        return records[:-1]
    return records


def _usual_width(records: list[tuple[int, list[str]]]) -> tuple[int, int]:
    """How many rows have the commonest number of cells above one, and that number."""
    widths = Counter(len(cells) for _, cells in records if len(cells) > 1)
    return max(((count, width) for width, count in widths.items()), default=(0, 1))


def _is_header(cells: list[str], body: list[list[str]], known: set[str]) -> bool:
    """``known`` are names that the user gave or that the training file had."""
    names, filled = set(map(folded, cells)), [cell for cell in cells if cell]
    words = [j for j, cell in enumerate(cells) if cell not in MISSING and not _NUMBER.fullmatch(cell)]
    if known & {folded(cells[j]) for j in words} or len(known & names) > max(1, len(filled) / 2):
        return True
    numbers = [cell for cell in filled if _NUMBER.fullmatch(cell)]
    if len(numbers) > 2 and numbers == [str(i) for i in range(len(numbers))]:  # as pandas names columns
        return True
    columns = {j: [row[j] for row in body if len(row) == len(cells) and row[j] not in MISSING] for j in words}
    if any(column and all(map(_NUMBER.fullmatch, column)) for column in columns.values()):
        return True
    strangers = [j for j in words if cells[j] not in columns[j] and not cells[j][0].isdigit()]
    return len(strangers) == len(filled) or any(folded(cells[j]) in _LABEL_NAMES for j in strangers)


def _known_names(reading: Reading) -> set[str]:
    """A number may be a position, or a cell."""
    return reading.known_names() - {folded(name) for name in reading.options.columns() if _NUMBER.fullmatch(name)}


def _separator(tables: dict[str, list[tuple[int, list[str]]]], known: set[str]) -> str:
    """Of those that give nearly all rows one width: one that reveals a known name, then one that fits the most rows."""
    counts = {separator: _usual_width(records)[0] for separator, records in tables.items()}

    def merit(separator: str) -> tuple[bool, int]:
        cells = {folded(cell) for _, row in tables[separator][:_ROWS_TO_A_HEADER] if len(row) > 1 for cell in row}
        return bool(known & cells), counts[separator]

    return max(
        (separator for separator, count in counts.items() if count >= _NEARLY_ALL * max(counts.values())), key=merit
    )


def _precedes_header(cells: list[str], body: list[list[str]], width: int, known: set[str]) -> bool:
    """A title, a comment, or the upper of two header rows."""
    if sum(map(bool, cells)) == 1 and width > 1 + (not cells[0]) and not _NUMBER.fullmatch("".join(cells)):
        return True
    if body and known & set(map(folded, body[0])) and not known & set(map(folded, cells)):
        return True
    fits = bool(body) and len(body[0]) == width
    return len(cells) != width and (cells[0].startswith("#") or (fits and _is_header(body[0], body[1:], known)))


def find_layout(head: str, reading: Reading) -> CsvLayout:
    tables, known, skipped = (
        {separator: _first_records(head, separator) for separator in _SEPARATORS},
        _known_names(reading),
        0,
    )
    separator = _separator(tables, known)
    records, width = tables[separator], _usual_width(tables[separator])[1]
    if width == 1 and len(reading.trained.get("columns", [])) != 1:
        raise InputError(
            "No comma, semicolon, tab or bar separates its columns, and it is in no other format that rpdask reads."
        )
    for place, (end, cells) in enumerate(records):
        body = [row for _, row in records[place + 1 :]]
        if _precedes_header(cells, body, width, known):
            skipped = end
            continue
        if len(cells) == width - 1:  # R leaves out the name of its row names; others end each row with a separator
            cells = ["", *cells] if any(row[-1] for row in body) else [*cells, ""]
        if len(cells) == width and _is_header(cells, body, known):
            if cells[0][1:] and [cell[:1] for cell in cells].count("#") == cells[0].startswith("#") == 1:
                cells[0] = cells[0][1:].strip()  # NumPy writes a header as a comment
            return CsvLayout(separator, end, cells, False)
        break
    # A second file has the training file's columns, perhaps without its label and weight.
    choices = *headers_like(reading.trained), [f"column {j}" for j in range(width)]
    return CsvLayout(separator, skipped, next(names for names in choices if len(names) == width), True)


_HEAD_BYTES = 2**16  # enough rows to guess the columns' kinds, which the full read then checks


class _CsvPart(NamedTuple):
    part: TextRange
    layout: CsvLayout

    def batches(self, request: ColumnRequest) -> Iterator[list[Any]]:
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


def _records(lines: _CsvPart, head_only: bool) -> Iterator[tuple[bytes, int]]:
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
        raise Misjudged([lines._replace(part=TextRange(part.path, part.encoding))])
    outside = re.sub(rb'(^|[%b])"[^"]*(""[^"]*)*"' % separator, b"x", held, flags=re.MULTILINE)
    if re.search(rb'(^|[%b])"' % separator, outside, re.MULTILINE):
        raise lines.fault(n_lines + 1 + held.count(b"\n", 0, held.rfind(b'"')), "a quote is opened and never closed.")
    yield held, n_lines


def _count(text: bytes, character: bytes) -> int:
    """Several times as fast as ``bytes.count``, and other threads go on meanwhile."""
    return int(np.count_nonzero(np.frombuffer(text, np.uint8) == character[0]))


def _parse(lines: _CsvPart, text: bytes, first_line: int, places: Sequence[int], as_numbers: Sequence[bool]) -> Any:
    names, separator, ragged = [str(j) for j in range(len(lines.layout.names))], lines.layout.separator, []

    def odd_row(row: Any) -> str:
        ragged.extend([row] if row.text.strip(f"{separator} \t\r") else [])
        return "error" if ragged else "skip"

    kinds = pa.string(), pa.float64()
    types = {names[place]: kinds[number] for place, number in zip(places, as_numbers, strict=True)}
    try:
        return arrow_csv.read_csv(
            pa.py_buffer(text),
            arrow_csv.ReadOptions(column_names=names, use_threads=False, block_size=len(text) + 1),
            arrow_csv.ParseOptions(delimiter=separator, newlines_in_values=True, invalid_row_handler=odd_row),
            arrow_csv.ConvertOptions(
                column_types=types, include_columns=list(types), null_values=MISSING, check_utf8=False
            ),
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


def _rows(lines: _CsvPart, text: bytes, first_line: int, places: Sequence[int], as_numbers: Sequence[bool]) -> Any:
    """Rows of nothing but separators are left out. A row whose used cells are all missing is still a row."""
    table, width = _parse(lines, text, first_line, places, as_numbers), len(lines.layout.names)
    if not pc.any(_blank_rows(table)).as_py():
        return table
    return table.filter(pc.invert(_blank_rows(_parse(lines, text, first_line, range(width), [False] * width))))


def _frame(path: Source, reading: Reading) -> Frame:
    check_names((layout := find_layout(head_of(path), reading)).names)
    return Frame(layout.names, [(path, _CsvPart(part, layout)) for part in parts(path)], layout.headless, typed=False)


def read_csv(paths: list[Source], reading: Reading) -> Frame:
    frame = joined_frames(of_each(lambda path: _frame(path, reading), paths), reading)
    if frame.headless and not reading.trained:
        reading.note(f"{paths[0]} has no header: its columns go by position, from 0")
    return frame
