"""Sniffing a CSV file's layout from its first lines: the separator, its quotes, any title lines, and the header.

Names that the user gave or that the training file had count as evidence. The user may also overrule each guess.

No quote may swallow rows. Most programs double a quote within a quoted cell. Spark puts a backslash before it. And many
TSV files quote nothing, so that their quotes are only text.
"""

import csv
import io
import re
from collections import Counter
from typing import NamedTuple

import numpy as np

from rpdask.encoding.names import folded
from rpdask.encoding.values import MISSING, NUMBER
from rpdask.errors import InputError
from rpdask.native.jit import Array, compiled
from rpdask.readers.options import Reading
from rpdask.readers.tables.frames import headers_like

_SEPARATORS = "\t;|,"  # in a tie, the commas are decimal ones
_LABEL_NAMES = ("label", "class", "target")
_SNIFFED_ROWS = 200  # they outnumber any title or notes
_MAX_ROWS_TO_HEADER = 10  # after any title or notes
_NEARLY_ALL = 0.9  # of the rows that the best separator fits, since a title or a note fits none
_PADDING = re.compile(rb'("[^"]*")|^ +| +(?= |\r?$)', re.MULTILINE)
_NumberedRows = list[tuple[int, list[str]]]  # the number of each row's last line, and its cells

_QUOTE, _SPACE, _LINE_FEED, _RETURN = b'" \n\r'
_NONE = -1


class QuoteScan(NamedTuple):
    """What a text's quoted cells are like. A cell goes by the position of its first quote, or `_NONE`."""

    sloppy: int
    """One of a single line, which goes on after its last quote."""
    broken: int
    """One of several lines that does so."""
    unclosed: int
    longest: int
    """The one with the most line feeds."""
    n_line_feeds: int
    n_strays: int
    """Of the quotes in cells that are not quoted."""

    @property
    def faults(self) -> tuple[bool, bool]:
        return max(self.sloppy, self.broken) != _NONE, self.unclosed != _NONE


class QuoteInDoubt(Exception):
    """The arguments are the number of lines before the quote, and the cause."""


@compiled
def _scan(text: Array, separator: int) -> QuoteScan:
    sloppy = broken = longest = _NONE
    most_line_feeds = n_strays = 0
    i = 0
    while i < len(text):
        if text[i] != _QUOTE or (i and text[i - 1] not in (separator, _LINE_FEED, _RETURN)):
            n_strays += text[i] == _QUOTE
            i += 1
            continue
        start = i
        n_line_feeds = 0
        i += 1
        while i < len(text) and (text[i] != _QUOTE or (i + 1 < len(text) and text[i + 1] == _QUOTE)):
            n_line_feeds += text[i] == _LINE_FEED
            i += 2 if text[i] == _QUOTE else 1
        if n_line_feeds > most_line_feeds:
            longest = start
            most_line_feeds = n_line_feeds
        if i == len(text):
            return QuoteScan(sloppy, broken, start, longest, most_line_feeds, n_strays)
        i += 1
        while i < len(text) and text[i] == _SPACE != separator:
            i += 1
        if i < len(text) and text[i] not in (separator, _LINE_FEED, _RETURN):
            if not n_line_feeds:
                sloppy = start
            elif broken == _NONE:
                broken = start
    return QuoteScan(sloppy, broken, _NONE, longest, most_line_feeds, n_strays)


def with_doubled_quotes(text: bytes, separator: str) -> tuple[bytes, QuoteScan]:
    """Return the text with doubled quotes in place of Spark's, if its cells then end more as they should."""
    scan = _scan(np.frombuffer(text, np.uint8), ord(separator))
    if not (any(scan.faults) or scan.n_strays) or b'\\"' not in text:
        return text, scan
    doubled = re.sub(rb'\\["\\]', lambda escape: b'""' if escape[0].endswith(b'"') else b"\\", text)
    other = _scan(np.frombuffer(doubled, np.uint8), ord(separator))
    return (doubled, other) if (other.faults, other.n_strays) < (scan.faults, scan.n_strays) else (text, scan)


class WholeRows(NamedTuple):
    text: bytes
    is_quoted: bool
    """Otherwise its quotes are only text."""


def whole_rows(text: bytes, separator: str, width: int, may_be_unquoted: bool, is_last: bool) -> WholeRows | None:
    """Return the lines as Arrow is to parse them, or None if their last cell goes on in the next ones."""
    if b'"' not in text:
        return WholeRows(text, is_quoted=True)
    doubled, scan = with_doubled_quotes(text, separator)
    is_malformed, is_open = scan.faults
    # Few cells hold a tab, but one of two lines may well hold as many commas as two rows.
    swallows_lines = scan.n_line_feeds > (0 if separator == "\t" and not is_open else 1)
    is_settled = is_malformed or swallows_lines or (is_open and is_last)
    are_rows = is_settled and _each_line_is_a_row(text, separator, width)
    if are_rows and may_be_unquoted and any(scan.faults):
        return WholeRows(text, is_quoted=False)
    if scan.broken != _NONE:
        raise _in_doubt(doubled, scan.broken, "a quote is opened, and no later line closes it at the end of a cell.")
    if is_open and is_last:
        raise _in_doubt(doubled, scan.unclosed, "a quote is opened and never closed.")
    if is_open:
        return None
    if are_rows and swallows_lines:
        raise _in_doubt(doubled, scan.longest, "a quote makes one cell of lines that also read as rows.")
    return WholeRows(doubled, is_quoted=True)


def _each_line_is_a_row(text: bytes, separator: str, width: int) -> bool:
    lines = re.finditer(rb"[^\n]+", text)
    return all(line[0].count(separator.encode()) == width - 1 or line[0].isspace() for line in lines)


def _in_doubt(text: bytes, position: int, cause: str) -> QuoteInDoubt:
    return QuoteInDoubt(text.count(b"\n", 0, position), f"{cause} Put that cell in quotes, and double its own.")


class CsvLayout(NamedTuple):
    separator: str
    skipped_lines: int
    names: list[str]
    headless: bool
    may_be_unquoted: bool
    """It is a TSV file that does not begin with a quote."""


def without_padding(text: bytes, separator: str) -> bytes:
    """Where spaces separate the cells, several count as one."""
    return _PADDING.sub(rb"\1", text) if separator == " " else text


def sniff_layout(head: str, reading: Reading) -> CsvLayout:
    options = reading.options
    remembered = reading.trained.overruled or {}
    # A number that the user gave may be a position, and equal a cell by chance.
    known = reading.known_names() - {folded(name) for name in options.columns() if _is_number(name)}
    candidates = options.separator or remembered.get("separator", "") + _SEPARATORS
    tables = {separator: _first_rows(head, separator) for separator in candidates}
    separator = _best_separator(tables, known)
    rows = tables[separator]
    _, width = _usual_width(rows)
    if width == 1 and not options.separator and len(reading.trained.columns) != 1:
        raise InputError(
            "No comma, semicolon, tab or bar separates its columns, and it is in no other format that rpdask reads. "
            "If it is a table, give its `separator`."
        )
    has_header = options.header
    if has_header is None and remembered.get("header") is False:  # a header would be told by the names of training
        has_header = False
    skipped_lines, names = _find_header(rows, width, known, has_header)
    # A second file has the training file's columns, perhaps without its label and weight.
    usual_names = *headers_like(reading.trained), [f"column {j}" for j in range(width)]
    return CsvLayout(
        separator=separator,
        skipped_lines=skipped_lines,
        names=names or next(usual for usual in usual_names if len(usual) == width),
        headless=not names,
        may_be_unquoted=separator == "\t" and not head.startswith('"'),
    )


def _find_header(rows: _NumberedRows, width: int, known: set[str], has_header: bool | None) -> tuple[int, list[str]]:
    """Return the number of lines before the first row, and the header's names if there is one."""
    skipped_lines = 0
    for index, (last_line, cells) in enumerate(rows):
        body = [row for _, row in rows[index + 1 :]]
        must_be_a_row = has_header is False and len(cells) == width
        if not must_be_a_row and _precedes_header(cells, body, width, known):
            skipped_lines = last_line
            continue
        if len(cells) == width - 1:  # R leaves out the name of its row names; others end each row with a separator
            cells = ["", *cells] if any(row[-1] for row in body) else [*cells, ""]
        if len(cells) == width and (_is_header(cells, body, known) if has_header is None else has_header):
            first, *others = cells
            if first.startswith("#") and first != "#" and not any(cell.startswith("#") for cell in others):
                first = first[1:].strip()  # NumPy writes a header as a comment
            return last_line, [first, *others]
        break
    return skipped_lines, []


def _first_rows(head: str, separator: str) -> _NumberedRows:
    """Return the first rows that are not blank."""
    text, scan = with_doubled_quotes(without_padding(head.replace("\0", "").encode(), separator), separator)
    may_be_unquoted = separator == "\t" and any(scan.faults) and not head.startswith('"')
    quoting = csv.QUOTE_NONE if may_be_unquoted else csv.QUOTE_MINIMAL
    reader = csv.reader(io.StringIO(text.decode()), delimiter=separator, quoting=quoting)  # type: ignore[arg-type]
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


def _is_number(cell: str) -> bool:
    """Return whether it is one in any format."""
    return bool(NUMBER.fullmatch(re.sub("[.,$€£%]", "", cell)))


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
    if sum(map(bool, cells)) == 1 and width > (1 if cells[0] else 2) and not _is_number("".join(cells)):
        return True
    if body and known & set(map(folded, body[0])) and not known & set(map(folded, cells)):
        return True
    next_fits = bool(body) and len(body[0]) == width
    return len(cells) != width and (cells[0].startswith("#") or (next_fits and _is_header(body[0], body[1:], known)))


def _is_header(cells: list[str], body: list[list[str]], known: set[str]) -> bool:
    """Return whether a row has known names, or words above numbers, or words that their columns never repeat."""
    filled = [cell for cell in cells if cell]
    words = [j for j, cell in enumerate(cells) if cell not in MISSING and not _is_number(cell)]
    if known & {folded(cells[j]) for j in words} or len(known & set(map(folded, cells))) > max(1, len(filled) / 2):
        return True
    numbers = [cell for cell in filled if _is_number(cell)]
    if len(numbers) > 2 and numbers == [str(i) for i in range(len(numbers))]:  # as pandas names columns
        return True
    columns = {j: [row[j] for row in body if len(row) == len(cells) and row[j] not in MISSING] for j in words}
    if any(column and all(map(_is_number, column)) for column in columns.values()):
        return True
    unrepeated = [j for j in words if cells[j] not in columns[j] and not cells[j][0].isdigit()]
    return len(unrepeated) == len(filled) or any(folded(cells[j]) in _LABEL_NAMES for j in unrepeated)
