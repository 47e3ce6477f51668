"""CSV and TSV files.

The driver sniffs each file's layout from its first lines: the separator, any title lines, and whether there is a
header. Names that the user gave or that the training file had count as evidence. Tasks then parse byte ranges with
Arrow. If a quoted cell crosses two ranges, or later lines are cp1252, the task asks for the file to be read anew.
"""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import compress, islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from rpdask.encoding.names import MISSING, folded
from rpdask.errors import InputError
from rpdask.readers.options import Reading
from rpdask.readers.tables.frames import ColumnRequest, Frame, Misjudged, check_names, headers_like, join_frames
from rpdask.readers.text import MAX_LINE_BYTES, TextRange, head_of, split_file
from rpdask.store.remote_sources import Source, of_each

_SEPARATORS = "\t;|,"  # in a tie, the commas are decimal ones
_NUMBER = re.compile(r"[-+]?[$€£]?[\d.,]*\d[\d.,]*([eE][-+]?\d+)?%?")
_LABEL_NAMES = ("label", "class", "target")
_SNIFFED_ROWS = 200  # they outnumber any title or notes
_MAX_ROWS_TO_HEADER = 10  # after any title or notes
_NEARLY_ALL = 0.9  # of the rows that the best separator fits, since a title or a note fits none
_HEAD_BYTES = 2**16  # enough rows to guess the columns' kinds, which the full read then checks
_NumberedRows = list[tuple[int, list[str]]]  # the number of each row's last line, and its cells


class _CsvLayout(NamedTuple):
    separator: str
    skipped_lines: int
    names: list[str]
    headless: bool


def read_csv(paths: list[Source], reading: Reading) -> Frame:
    def frame_of(path: Source) -> Frame:
        layout = _sniff_layout(head_of(path), reading)
        check_names(layout.names)
        parts = [_CsvPart(text_range, layout) for text_range in split_file(path)]
        return Frame(layout.names, [(path, part) for part in parts], headless=layout.headless, typed=False)

    frame = join_frames(of_each(frame_of, paths), reading)
    if frame.headless and not reading.trained:
        reading.note(f"{paths[0]} has no header: its columns go by position, from 0")
    return frame


def _sniff_layout(head: str, reading: Reading) -> _CsvLayout:
    # A number that the user gave may be a position, and equal a cell by chance.
    known = reading.known_names() - {folded(name) for name in reading.options.columns() if _NUMBER.fullmatch(name)}
    tables = {separator: _first_rows(head, separator) for separator in _SEPARATORS}
    separator = _best_separator(tables, known)
    rows = tables[separator]
    _, width = _usual_width(rows)
    if width == 1 and len(reading.trained.columns) != 1:
        raise InputError(
            "No comma, semicolon, tab or bar separates its columns, and it is in no other format that rpdask reads."
        )
    skipped_lines = 0
    for index, (last_line, cells) in enumerate(rows):
        body = [row for _, row in rows[index + 1 :]]
        if _precedes_header(cells, body, width, known):
            skipped_lines = last_line
            continue
        if len(cells) == width - 1:  # R leaves out the name of its row names; others end each row with a separator
            cells = ["", *cells] if any(row[-1] for row in body) else [*cells, ""]
        if len(cells) == width and _is_header(cells, body, known):
            first, *others = cells
            if first.startswith("#") and first != "#" and not any(cell.startswith("#") for cell in others):
                first = first[1:].strip()  # NumPy writes a header as a comment
            return _CsvLayout(separator, last_line, [first, *others], headless=False)
        break
    # A second file has the training file's columns, perhaps without its label and weight.
    headers = *headers_like(reading.trained), [f"column {j}" for j in range(width)]
    return _CsvLayout(separator, skipped_lines, next(names for names in headers if len(names) == width), headless=True)


def _first_rows(head: str, separator: str) -> _NumberedRows:
    """Return the first rows that are not blank."""
    head = _undo_backslashes(head.replace("\0", "").encode(), separator).decode()
    reader = csv.reader(io.StringIO(head), delimiter=separator)
    rows = []
    try:
        for cells in reader:
            if "".join(cells).strip():
                rows.append((reader.line_num, [cell.strip() for cell in cells]))
            if len(rows) == _SNIFFED_ROWS:
                break
    except csv.Error:  # a huge cell: the sign of a wrong separator
        return rows[:-1]
    return rows


def _undo_backslashes(text: bytes, separator: str) -> bytes:
    """Double the quotes that Spark escapes with a backslash. A file shows that by a cell that goes on after one."""
    ends = re.escape(separator.encode())
    if b'\\"' in text and re.search(rb'(^|%b)"[^"\n]*\\"[^"\r\n%b]' % (ends, ends), text, re.MULTILINE):
        return re.sub(rb'\\["\\]', lambda escape: b'""' if escape[0].endswith(b'"') else b"\\", text)
    return text


def _usual_width(rows: _NumberedRows) -> tuple[int, int]:
    """Return how many rows have the commonest number of cells above one, and that number."""
    widths = Counter(len(cells) for _, cells in rows if len(cells) > 1)
    return max(((count, width) for width, count in widths.items()), default=(0, 1))


def _best_separator(tables: dict[str, _NumberedRows], known: set[str]) -> str:
    """Choose among those that give nearly all rows one width: first by revealing a known name, then by rows."""
    counts = {separator: _usual_width(rows)[0] for separator, rows in tables.items()}
    plausible = [separator for separator, count in counts.items() if count >= _NEARLY_ALL * max(counts.values())]

    def merit(separator: str) -> tuple[bool, int]:
        cells = {folded(cell) for _, row in tables[separator][:_MAX_ROWS_TO_HEADER] if len(row) > 1 for cell in row}
        return bool(known & cells), counts[separator]

    return max(plausible, key=merit)


def _precedes_header(cells: list[str], body: list[list[str]], width: int, known: set[str]) -> bool:
    """Return whether a row is a title, a comment, or the upper of two header rows."""
    if sum(map(bool, cells)) == 1 and width > (1 if cells[0] else 2) and not _NUMBER.fullmatch("".join(cells)):
        return True
    if body and known & set(map(folded, body[0])) and not known & set(map(folded, cells)):
        return True
    next_fits = bool(body) and len(body[0]) == width
    return len(cells) != width and (cells[0].startswith("#") or (next_fits and _is_header(body[0], body[1:], known)))


def _is_header(cells: list[str], body: list[list[str]], known: set[str]) -> bool:
    """Return whether a row has known names, or words above numbers, or words that their columns never repeat."""
    filled = [cell for cell in cells if cell]
    words = [j for j, cell in enumerate(cells) if cell not in MISSING and not _NUMBER.fullmatch(cell)]
    if known & {folded(cells[j]) for j in words} or len(known & set(map(folded, cells))) > max(1, len(filled) / 2):
        return True
    numbers = [cell for cell in filled if _NUMBER.fullmatch(cell)]
    if len(numbers) > 2 and numbers == [str(i) for i in range(len(numbers))]:  # as pandas names columns
        return True
    columns = {j: [row[j] for row in body if len(row) == len(cells) and row[j] not in MISSING] for j in words}
    if any(column and all(map(_NUMBER.fullmatch, column)) for column in columns.values()):
        return True
    unrepeated = [j for j in words if cells[j] not in columns[j] and not cells[j][0].isdigit()]
    return len(unrepeated) == len(filled) or any(folded(cells[j]) in _LABEL_NAMES for j in unrepeated)


class _CsvPart(NamedTuple):
    """A byte range of a file. Its methods' ``first_line`` is the number of its lines before the text."""

    text_range: TextRange
    layout: _CsvLayout

    def batches(self, request: ColumnRequest) -> Iterator[list[pa.Array]]:
        pieces = ((text, line) for text, line in self._whole_rows(request.head_only) if text and not text.isspace())
        for text, first_line in islice(pieces, 1 if request.head_only else None):
            self._check_encoding(text, first_line)
            table = self._parse(text, first_line, request.columns, request.as_numbers)
            if pc.any(_blank_rows(table)).as_py():
                # Rows of nothing but separators are left out. One that has only cells of unused columns stays.
                all_columns = self._parse(text, first_line, range(len(self.layout.names)))
                table = table.filter(pc.invert(_blank_rows(all_columns)))
            yield table.columns

    def _whole_rows(self, head_only: bool) -> Iterator[tuple[bytes, int]]:
        """Yield pieces that end between rows, with their ``first_line``. A line feed in quotes belongs to a cell."""
        path, encoding, start, stop = self.text_range
        n_to_skip = 0 if start else self.layout.skipped_lines
        n_lines = 0
        pending = b""
        for piece in self.text_range.pieces(_HEAD_BYTES if head_only else None):
            if n_to_skip:
                n_skipped = min(n_to_skip, piece.count(b"\n") + 1)
                piece = b"".join(piece.split(b"\n", n_to_skip)[n_to_skip:])
                n_to_skip -= n_skipped
                n_lines += n_skipped
            pending += _undo_backslashes(piece, self.layout.separator)
            if b'"' in pending and _count(pending, b'"') % 2 and len(pending) < MAX_LINE_BYTES // 4:
                continue
            yield pending, n_lines
            n_lines += _count(pending, b"\n")
            pending = b""
        if pending and stop not in (None, path.stat().st_size):  # a cell crosses into the next range
            raise Misjudged([self._replace(text_range=TextRange(path, encoding))])
        opening_quote = rb'(^|[%b])"' % self.layout.separator.encode()
        unquoted = re.sub(opening_quote + rb'[^"]*(""[^"]*)*"', b"x", pending, flags=re.MULTILINE)
        if re.search(opening_quote, unquoted, re.MULTILINE):
            line = n_lines + 1 + pending.count(b"\n", 0, pending.rfind(b'"'))
            raise self._error(line, "a quote is opened and never closed.")
        yield pending, n_lines

    def _check_encoding(self, text: bytes, first_line: int) -> None:
        try:
            if not text.isascii():
                text.decode()
        except UnicodeDecodeError as error:
            path = self.text_range.path
            if self.text_range.encoding != "utf-8":
                cause = "it is not text in UTF-8, UTF-16 or cp1252, and is in no other format that rpdask reads."
                raise self._error(None, cause) from None
            if not (head_of(path).isascii() and text.decode(errors="ignore").isascii()):
                line = first_line + 1 + text.count(b"\n", 0, error.start)
                raise self._error(line, "it is not UTF-8, as other lines are. Save all in one encoding.") from None
            ranges = [text_range._replace(encoding="cp1252") for text_range in split_file(path)]
            raise Misjudged([self._replace(text_range=text_range) for text_range in ranges]) from None

    def _parse(self, text: bytes, first_line: int, columns: Sequence[int], as_numbers: Sequence[bool] = ()) -> pa.Table:
        """Parse the columns as text; or ``as_numbers``, if all the cells of those are plain numbers."""
        separator = self.layout.separator
        names = [str(j) for j in range(len(self.layout.names))]
        types = dict.fromkeys((names[j] for j in columns), pa.string())
        types |= dict.fromkeys((names[j] for j in compress(columns, as_numbers)), pa.float64())
        ragged = []

        def on_invalid(row: arrow_csv.InvalidRow) -> str:
            if row.text.strip(f"{separator} \t\r"):
                ragged.append(row)
            return "error" if ragged else "skip"

        try:
            return arrow_csv.read_csv(
                pa.py_buffer(text),
                arrow_csv.ReadOptions(column_names=names, use_threads=False, block_size=len(text) + 1),
                arrow_csv.ParseOptions(delimiter=separator, newlines_in_values=True, invalid_row_handler=on_invalid),
                arrow_csv.ConvertOptions(
                    column_types=types, include_columns=list(types), null_values=MISSING, check_utf8=False
                ),
            ).combine_chunks()
        except pa.ArrowInvalid as error:
            if ragged:
                found = re.search(b"^" + re.escape(ragged[0].text.encode()) + b"\r?$", text, re.MULTILINE)
                line = first_line + 1 + text.count(b"\n", 0, found.start() if found else 0)
                cause = f"it has {ragged[0].actual_columns} cells, where the other rows have {len(names)}."
                raise self._error(line, cause) from None
            if any(as_numbers):
                return self._parse(text, first_line, columns)
            raise self._error(None, str(error)) from None

    def _error(self, line: int | None, cause: str) -> InputError:
        where = f", line {self.text_range.lines_before() + line}" if line else ""
        return InputError(f"{self.text_range.path}{where}: {cause}")


def _count(text: bytes, character: bytes) -> int:
    """Count several times as fast as ``bytes.count``, and without holding the GIL."""
    return int(np.count_nonzero(np.frombuffer(text, np.uint8) == character[0]))


def _blank_rows(table: pa.Table) -> pa.Array:
    def blank(column: pa.Array) -> pa.Array:
        return pc.equal(pc.utf8_trim_whitespace(column), "") if column.type == pa.string() else pc.is_null(column)

    first = blank(table.column(0))
    return reduce(pc.and_, map(blank, table.columns)) if pc.any(first).as_py() else first
