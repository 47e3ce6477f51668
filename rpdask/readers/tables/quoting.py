"""Telling how a piece of a CSV file uses its quotes, so that no quote swallows rows.

Most programs double a quote within a quoted cell. Spark puts a backslash before it. And many TSV files quote nothing,
so that their quotes are only text.
"""

import re
from typing import NamedTuple

import numpy as np

from rpdask.native.jit import Array, compiled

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
