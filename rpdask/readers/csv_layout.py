"""From a CSV file's first lines: its separator, where its data begins, and its columns' names."""

import csv
import io
import re
from collections import Counter
from typing import NamedTuple

from rpdask.errors import InputError
from rpdask.readers.missing import MISSING
from rpdask.readers.names import folded
from rpdask.readers.options import Reading
from rpdask.readers.roles import headers_like

_SEPARATORS = "\t;|,"  # in a tie, the commas are decimal ones
_NUMBER = re.compile(r"[-+]?[$€£]?[\d.,]*\d[\d.,]*([eE][-+]?\d+)?%?")
_LABEL_NAMES = ("label", "class", "target")
_TELLING_ROWS, _ROWS_TO_A_HEADER = 200, 10  # outnumber any title or notes; and a header lies within the second
_NEARLY_ALL = 0.9  # of the rows that the best separator fits, since a title or a note fits none


class Layout(NamedTuple):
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


def _records(head: str, separator: str) -> list[tuple[int, list[str]]]:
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


def find_layout(head: str, reading: Reading) -> Layout:
    tables, known, skipped = (
        {separator: _records(head, separator) for separator in _SEPARATORS},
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
            return Layout(separator, end, cells, False)
        break
    # A second file has the training file's columns, perhaps without its label and weight.
    choices = *headers_like(reading.trained), [f"column {j}" for j in range(width)]
    return Layout(separator, skipped, next(names for names in choices if len(names) == width), True)
