"""From a CSV file's first lines: its separator, where its data begins, and its columns' names."""

import csv
import io
import re
from collections import Counter
from typing import NamedTuple

from rpdask.data.table import Reading, folded
from rpdask.errors import InputError

_SEPARATORS = "\t;|,"  # in a tie, the commas are decimal ones
_NUMBER = re.compile(r"[-+]?[$€£]?[\d.,]*\d[\d.,]*([eE][-+]?\d+)?%?")
_DIGITS = re.compile(r"\d")


class Layout(NamedTuple):
    separator: str
    skipped_lines: int
    names: list[str]
    headless: bool


def _records(head: str, separator: str) -> list[tuple[int, list[str]]]:
    """The first rows that are not empty, each with the number of lines up to its end."""
    reader, records = csv.reader(io.StringIO(head.replace("\0", "")), delimiter=separator), []
    try:
        for cells in reader:
            records += [(reader.line_num, [cell.strip() for cell in cells])] if "".join(cells).strip() else []
            if len(records) == 200:
                break
    except csv.Error:  # a huge cell: the sign of a wrong separator
        return records[:-1]
    return records


def _usual_width(records: list[tuple[int, list[str]]]) -> tuple[int, int]:
    """How many rows have the commonest number of cells above one, and that number."""
    widths = Counter(len(cells) for _, cells in records if len(cells) > 1)
    return max(((count, width) for width, count in widths.items()), default=(0, 1))


def _is_header(cells: list[str], body: list[list[str]], known: set[str]) -> bool:
    columns = [[row[j] for row in body if len(row) == len(cells) and row[j]] for j in range(len(cells))]
    words = [
        j
        for j, cell in enumerate(cells)
        if cell and not _NUMBER.fullmatch(cell) and folded(cell) not in ("na", "nan", "?", "null")
    ]
    counting = [cell for cell in cells if cell.isdecimal()]
    if known & {folded(cells[j]) for j in words} or (
        len(counting) > 2 and counting == [str(i) for i in range(len(counting))]
    ):
        return True
    if any(columns[j] and all(map(_NUMBER.fullmatch, columns[j])) for j in words):
        return True
    return len(words) >= sum(map(bool, cells)) and not any(
        cells[j] in columns[j] or (_DIGITS.match(cells[j])) for j in words
    )


def find_layout(head: str, reading: Reading) -> Layout:
    options, trained = reading.options, reading.trained
    tables = {separator: _records(head, separator) for separator in _SEPARATORS}
    most = max(_usual_width(records)[0] for records in tables.values())
    separator = next(s for s, records in tables.items() if _usual_width(records)[0] >= most - most // 10)
    records, width = tables[separator], _usual_width(tables[separator])[1]
    if width == 1 and len(trained.get("columns", [])) != 1:
        raise InputError(
            "No comma, semicolon, tab or bar separates its columns, and it is in no other format that rpdask reads."
        )
    named = [
        options.label,
        options.id,
        *options.keep,
        *options.drop,
        *options.categorical,
        *([] if trained.get("headless") else trained.get("header", [])),
    ]
    known, skipped = (
        {folded(name) for name in named if isinstance(name, str) and name.strip() and not _NUMBER.fullmatch(name)},
        0,
    )
    for place, (end, cells) in enumerate(records):
        body, filled = [row for _, row in records[place + 1 :]], sum(map(bool, cells))
        is_title = (filled == 1 and width > 1 + (not cells[0])) and not _NUMBER.fullmatch("".join(cells))
        header_follows = (
            bool(body) and len(cells) != width and len(body[0]) == width and _is_header(body[0], body[1:], known)
        )
        header_follows |= (
            bool(body) and len(known & set(map(folded, body[0]))) > len(known & set(map(folded, cells))) == 0
        )
        if is_title or header_follows or (cells[0].startswith("#") and len(cells) != width):
            skipped = end
            continue
        padded = [""] * (width - len(cells) == 1) + cells  # R leaves out the name of its row names
        if len(padded) == width and _is_header(padded, body, known):
            return Layout(separator, end, padded, False)
        break
    return Layout(separator, skipped, _names_without_header(width, reading), True)


def _names_without_header(width: int, reading: Reading) -> list[str]:
    """A second file has the training file's columns, perhaps without its label."""
    trained = reading.trained.get("header", [])
    unlabelled = [name for name in trained if name != reading.trained.get("label")]
    return next(
        (names for names in (trained, unlabelled) if len(names) == width), [f"column {j}" for j in range(width)]
    )
