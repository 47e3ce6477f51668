"""Conditions on a column's cells, such as ``day>=2026-12-01``.

CSV files and the names of folders hold only text. So a cell is compared by what it means: a number, a moment or words.
"""

import math
import operator
import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, NamedTuple

import numpy as np

from rpdask.errors import InputError
from rpdask.native.jit import Array
from rpdask.readers.missing import MISSING
from rpdask.readers.names import natural_order

_SIGNS = {"==": operator.eq, "=": operator.eq, "!=": operator.ne}
_ORDERINGS = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt}
_CONDITION = re.compile(r"\s*([^<>=]*?[^<>=!\s])\s*(==|!=|>=|<=|=|>|<)\s*([^<>=\s].*?)\s*", re.DOTALL)
_NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")
_YEAR_FIRST = re.compile(r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)(.*)")
_MONTHS = (
    "jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?|oct(ober)?|(nov|dec)(ember)?"
)
_OTHER_DATE = re.compile(rf"\d+[-/.]\d+[-/.]\d\d|(?=.*\d).*(?<![a-z])({_MONTHS})(?![a-z])", re.IGNORECASE)
_NO_VALUE = {"nat", *map(str.casefold, MISSING)}
_NUMBERS, _DATES, _WORDS = "a number", "a date", "text"


class Meaning(NamedTuple):
    kind: str
    value: Any
    """Those of one kind can be compared."""


def meaning(cell: Any) -> Meaning:
    if not isinstance(cell, str):
        return Meaning(_NUMBERS, cell)
    if _NUMBER.fullmatch(cell) and math.isfinite(float(cell)):
        return Meaning(_NUMBERS, int(cell) if cell.lstrip("+-").isdecimal() else float(cell))
    if cell.casefold() in ("true", "false"):
        return Meaning(_NUMBERS, int(cell.casefold() == "true"))
    if date := _YEAR_FIRST.fullmatch(cell):
        with suppress(ValueError, OverflowError):
            moment = datetime.fromisoformat(f"{date[1]}-{date[2]:0>2}-{date[3]:0>2}{date[4]}")
            return Meaning(_DATES, moment if moment.tzinfo else moment.replace(tzinfo=UTC))
    return Meaning(_WORDS, natural_order(cell))


def _is_missing(cell: Any) -> bool:
    return cell is None or cell != cell or cell == ""


def _check_has_order(column: str, cell: Any, kind: str) -> None:
    """Refuse a cell that would be put in the wrong place among those of that ``kind``."""
    if (own := meaning(cell).kind) == _WORDS and _OTHER_DATE.match(cell):
        raise InputError(f"{cell!r} cannot be put in order, for the column {column!r}. Write dates as 2026-12-01.")
    if own != kind:
        raise InputError(f"The column {column!r} holds {cell!r}, which is {own}, and cannot be compared with {kind}.")


class Condition(NamedTuple):
    column: str
    sign: str
    value: Any
    quoted: bool = False
    """Then "007" is not 7."""

    @classmethod
    def parse(cls, text: str) -> "Condition":
        if not (isinstance(text, str) and (found := _CONDITION.fullmatch(text))):
            raise InputError(
                f'A condition is a column, one of == != < <= > >= and a value: "day>=2026-12-01". Got {text!r}.'
            )
        column, sign, value = found.groups()
        if quoted := re.fullmatch(r"""'([^']*)'|"([^"]*)\"""", value):
            value = quoted[1] or quoted[2] or ""
        elif re.search(r"[<>=]", value):
            raise InputError(f"{text!r} holds several conditions. Give each by itself, or quote the value.")
        if sign in _ORDERINGS:
            _check_has_order(column, value, meaning(value).kind)
        return cls(column, sign, value, bool(quoted))

    def __str__(self) -> str:
        return f"{self.column}{self.sign}{self.value}"

    def holds_for(self, cell: Any, wanted: Meaning | None = None) -> bool:
        """Never for a missing cell."""
        wanted = wanted or meaning(self.value)
        if _is_missing(cell) or (wanted.kind != _WORDS and str(cell).casefold() in _NO_VALUE):
            return False
        own = meaning(cell)
        if self.sign in _ORDERINGS:
            _check_has_order(self.column, cell, wanted.kind)
            return _ORDERINGS[self.sign](own.value, wanted.value)
        if own.kind == _DATES or (wanted.kind == _DATES and _OTHER_DATE.match(cell)):
            _check_has_order(self.column, cell, wanted.kind)
        return _SIGNS[self.sign](*(cell, self.value) if self.quoted and wanted.kind == _NUMBERS else (own, wanted))

    def mask(self, cells: Array) -> Array:
        wanted = meaning(self.value)
        if cells.dtype.kind in "UO":
            texts = cells.tolist()
            verdicts = {cell: self.holds_for(cell, wanted) for cell in dict.fromkeys(texts)}
            return np.fromiter(map(verdicts.__getitem__, texts), bool, len(texts))
        if wanted.kind != _NUMBERS:
            raise InputError(f"The column {self.column!r} holds numbers, but {self.value!r} is {wanted.kind}.")
        if wanted.value % 1:  # the column may have been float32, which has only a number near this one
            cells = np.where(cells == float(np.float32(wanted.value)), wanted.value, cells)
        return (_SIGNS | _ORDERINGS)[self.sign](cells, wanted.value) & (cells == cells)


def greatest(column: str, count: int, cells: Iterable[Any]) -> list[Any]:
    """Up to so many cells that mean different values, the greatest last."""
    found = {cell: meaning(cell) for cell in dict.fromkeys(cells) if not _is_missing(cell)}
    if any(own.kind != _WORDS for own in found.values()):
        found = {cell: own for cell, own in found.items() if str(cell).casefold() not in _NO_VALUE}
    kinds = {own.kind for own in found.values()}
    for cell in found if kinds != {_NUMBERS} and kinds != {_DATES} else ():
        _check_has_order(column, cell, min(kinds))
    different = {cell if own.kind == _WORDS else own.value: cell for cell, own in found.items()}
    return sorted(different.values(), key=lambda cell: found[cell].value)[-count:]
