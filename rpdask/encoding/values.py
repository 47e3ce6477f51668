"""What a cell means, however it was typed or spelt.

`canonical` gives all spellings of a value one text. Labels, categories, tags, groups, ids and conditions are compared
by it. It is part of the model format, since hashed columns take its checksum.
"""

import re
import zlib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import UTC
from decimal import Decimal
from functools import lru_cache
from typing import Any
from unicodedata import is_normalized, normalize

import numpy as np

from rpdask.encoding.dates import moment
from rpdask.encoding.text import Strings, crc32
from rpdask.native.jit import Array, compiled, inlined

_MISSING_WORDS = ["NA", "N/A", "n.a.", "NaN", "NaT", "<NA>", "null", "(null)", "<null>", "[null]", "None", "(blank)"]
_MISSING_SIGNS = ["", "?", ".", "..", "-", "--", "\u2013", "\u2014", "\\N", "0000-00-00", "0000-00-00 00:00:00"]
_SPREADSHEET_ERRORS = ["#N/A", "#NV", "#DIV/0!", "#VALUE!", "#REF!", "#NUM!", "#NAME?", "#NULL!", "#SPILL!", "#CALC!"]
MISSING = frozenset(
    [*_MISSING_SIGNS, *_SPREADSHEET_ERRORS]
    + [cased for word in _MISSING_WORDS for cased in (word, word.lower(), word.upper(), word.title())]
)
"""The marks for a missing cell."""

NUMBER = re.compile(r"[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]{1,3})?")
BOOLEANS = {"true": True, "false": False}
_WHOLE = re.compile(r"-?[0-9]{1,18}")  # which int64 holds
_CODE = re.compile(r"0[0-9]+(\.[0-9]*)?|(?!(?i:no)$)[^\W\d]{1,2}")
_REMEMBERED = 2**16  # values. Labels, tags and levels are fewer.

_BEYOND_ASCII, _IN_NO_NUMBER, _NO_DIGIT = 1, 2, 4  # what the bytes of a cell may be, as bits
_ODD = 2  # beside `_BEYOND_ASCII`, a reason to doubt that a cell is canonical
_KINDS_OF_BYTES = np.full(256, _IN_NO_NUMBER | _NO_DIGIT, np.uint8)
_KINDS_OF_BYTES[0x80:] |= _BEYOND_ASCII
_KINDS_OF_BYTES[list(b"+-.eE")] = _NO_DIGIT
_KINDS_OF_BYTES[list(b"0123456789")] = 0
_ZERO, _POINT, _MINUS, _SLASH, _E, _T, _F = b"0.-/etf"
_LOWER_CASE = 0x20  # the bit that tells the cases of an ASCII letter apart


def canonical(cell: Any) -> str:
    """Return the text that all spellings of a value share. A null gives the empty one.

    So 7, "7.0", "007" and a DECIMAL 7 give "7"; True and "TRUE" give "1"; a moment is in UTC; and text is in NFKC.
    """
    if cell is None or cell != cell:
        return ""
    text = normalize("NFKC", str(cell)).strip()
    if NUMBER.fullmatch(text):
        digits = f"{Decimal(text):f}"
        digits = digits.rstrip("0").rstrip(".") if "." in digits else digits
        return "0" if digits == "-0" else digits
    if text.lower() in BOOLEANS:
        return str(int(BOOLEANS[text.lower()]))
    if found := moment(text):
        with suppress(OverflowError):
            return found.astimezone(UTC).replace(tzinfo=None).isoformat().removesuffix("T00:00:00")
    return text


@lru_cache(_REMEMBERED, typed=True)
def identity(cell: Any) -> str:
    """Return what tells apart the values of one column: the canonical text, without its case or a full stop.

    *Codes* keep their spelling, since a column may hold both 01 and 1, or both Co and CO.
    """
    text = normalize("NFKC", str(cell)).strip()
    text = text.removesuffix(".") if text.strip(".") else text
    return text if _CODE.fullmatch(text) else canonical(text).casefold()


def whole_number(cell: Any) -> int | None:
    """Return the number or the Boolean that the cell spells, if it spells one and is no code."""
    text = str(cell)
    if _CODE.fullmatch(text) or not _WHOLE.fullmatch(digits := canonical(cell)):
        return None
    return BOOLEANS.get(text.lower(), int(digits))


def plainly_spelt(text: str) -> str:
    """Return the text as it is, but a whole number with its digits alone: 7 for 7.00."""
    number = whole_number(text)
    return text if number is None or isinstance(number, bool) else str(number)


def commonest_first(counts: Mapping[Any, int]) -> list[Any]:
    """Return the cells in an order that does not depend on that of their rows."""
    return sorted(counts, key=lambda cell: (-counts[cell], len(str(cell)), str(cell)))


def commonest_spellings(counts: Mapping[str, int]) -> dict[str, str]:
    """Return for each text the spelling of its value that most rows have."""
    chosen: dict[str, str] = {}
    for text in commonest_first(counts):
        chosen.setdefault(identity(text), text)
    return {text: chosen[identity(text)] for text in counts}


class ValueIndex:
    """Finds cells among known values: by their spelling first, and then by their value."""

    def __init__(self, known: Iterable[Any]) -> None:
        pairs = list(enumerate(known))[::-1]
        self.by_spelling = {str(value): index for index, value in pairs}
        self.by_identity = {identity(value): index for index, value in pairs}
        self.by_value = {canonical(value).casefold(): index for index, value in pairs}

    def index_of_same(self, cell: Any) -> int:
        """Return the index of the value that would count as this one in the same column, or -1."""
        index = self.by_spelling.get(str(cell))
        return self.by_identity.get(identity(cell), -1) if index is None else index

    def index_of(self, cell: Any) -> int:
        """Return the index of its value, or -1. A code may have lost its zeros on the way, as in pandas."""
        index = self.index_of_same(cell)
        return self.by_value.get(canonical(cell).casefold(), -1) if index < 0 else index


def canonical_hashes(cells: Strings) -> Array:
    """Return the CRC-32 of each trimmed cell's canonical text. Compiled code finds it for all but a few."""
    hashes, in_doubt = _hashes_of_plain_cells(*cells)
    if (in_doubt == _BEYOND_ASCII).any():
        all_text = str(cells.utf8.data[cells.offsets[0] : cells.offsets[-1]], "utf-8", "replace")
        in_doubt[in_doubt == _BEYOND_ASCII] = not is_normalized("NFKC", all_text)
    doubtful = np.flatnonzero(in_doubt)
    _, firsts, copies = np.unique(hashes[doubtful], return_index=True, return_inverse=True)
    different = map(_canonical_hash, cells.texts_at(doubtful[firsts]))
    hashes[doubtful] = np.fromiter(different, np.uint32, len(firsts))[copies]
    return hashes


@lru_cache(_REMEMBERED)
def _canonical_hash(text: str) -> int:
    return zlib.crc32(canonical(text).encode())


@compiled
def _hashes_of_plain_cells(utf8: Array, offsets: Array) -> tuple[Array, Array]:
    """Return each cell's CRC-32, without a number's needless zeros; and the reason for any doubt that this will do."""
    hashes = np.empty(len(offsets) - 1, np.uint32)
    in_doubt = np.zeros(len(hashes), np.uint8)
    for index in range(len(hashes)):
        start = offsets[index]
        stop = offsets[index + 1]
        kinds = np.uint8(0)
        for position in range(np.uint64(start), np.uint64(stop)):
            kinds |= _KINDS_OF_BYTES[utf8[position]]
        if kinds & _BEYOND_ASCII:
            in_doubt[index] = _BEYOND_ASCII
        elif _may_be_a_moment(utf8, start, stop) or _may_be_a_boolean(utf8, start, stop):
            in_doubt[index] = _ODD
        elif not kinds & _IN_NO_NUMBER and start < stop:
            start, stop, in_doubt[index] = _without_zeros(utf8, start, stop)
        hashes[index] = crc32(utf8, start, stop)
    return hashes, in_doubt


@inlined
def _may_be_a_moment(utf8: Array, start: int, stop: int) -> bool:
    if stop - start < len("2024-1-1") or utf8[np.uint64(start + 4)] not in (_MINUS, _SLASH, _POINT):
        return False
    return (_KINDS_OF_BYTES[utf8[start + 6]] | _KINDS_OF_BYTES[utf8[start + 7]]) != 0 and _is_digit(utf8[start + 3])


@inlined
def _may_be_a_boolean(utf8: Array, start: int, stop: int) -> bool:
    has_length = len("true") <= stop - start <= len("false")
    return has_length and utf8[start] | _LOWER_CASE in (_T, _F) and utf8[stop - 1] | _LOWER_CASE == _E


@inlined
def _is_digit(byte: int) -> bool:
    return _KINDS_OF_BYTES[byte] == 0


@inlined
def _without_zeros(utf8: Array, start: int, stop: int) -> tuple[int, int, int]:
    """Return the range of a plain number's canonical text. Any other cell stays whole, and may be `_ODD`."""
    is_negative = utf8[start] == _MINUS and stop - start > 1 and utf8[start + 1] != _ZERO
    first_digit = start + int(is_negative)
    n_points = 0
    n_others = 0
    for position in range(first_digit, stop):
        n_points += int(utf8[position] == _POINT)
        n_others += int(not _is_digit(utf8[position]))
    if n_points > 1:
        return start, stop, 0
    if n_others > n_points or utf8[first_digit] == _POINT:
        return start, stop, _ODD
    while n_points and utf8[stop - 1] == _ZERO:
        stop -= 1
    stop -= int(utf8[stop - 1] == _POINT)
    while utf8[start] == _ZERO and start + 1 < stop and utf8[start + 1] != _POINT:
        start += 1
    return start, stop, 0
