"""Conditions on a column's cells, such as ``day>=2026-12-01``.

CSV files and the names of folders hold only text. So a cell is compared by what it means: a number, a moment or words.
"""

import math
import operator
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, NamedTuple
from unicodedata import normalize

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
_NAME_OF_A_TIME = re.compile(rf"{_MONTHS}|(mon|tues?|wed(nes)?|thu(rs?)?|fri|sat(ur)?|sun)(day)?", re.IGNORECASE)
_YEAR = r"(?:fy)?(?P<year>(19|20)\d\d)"
_PART_OF_A_YEAR = rf"((?P<unit>[qhw]|kw|week )?m?(?P<number>\d\d?)|(?P<month>{_MONTHS})\.?)"
_PERIODS = [
    re.compile(rf"{_YEAR}([-/ ]|(?=[a-z])){_PART_OF_A_YEAR}"),
    re.compile(rf"{_PART_OF_A_YEAR}([-/ ]|, |(?<=[a-z])){_YEAR}"),
]
_SHORT_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
# A month and a year, or a day too, that look like one number: 11.2025, 112025, 31122025.
_YEAR_LAST_NUMBER = re.compile(r"([0-3]?\d[01]\d|(0?[1-9]|1[0-2])\.?)(19|20)\d\d")
_YEAR_FIRST_NUMBER = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])(\d\d)?")
_NO_VALUE = {"nat", "<na>", *map(str.casefold, MISSING)}
_NUMBERS, _DATES, _WORDS = "a number", "a date", "text"
_KINDS_OF_PERIODS = {None: "a month", "q": "a quarter", "h": "a half-year"}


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
    return _period(cell) or Meaning(_WORDS, natural_order(cell))


def _period(cell: str) -> Meaning | None:
    """Return the meaning of a part of a year, such as 11/2025, Nov 2025, Q4 2025 or 2025-W47."""
    found = _PERIODS[0].fullmatch(cell.lower()) or _PERIODS[1].fullmatch(cell.lower())
    if not found:
        return None
    number = _SHORT_MONTHS.index(found["month"][:3]) + 1 if found["month"] else int(found["number"])
    return Meaning(_KINDS_OF_PERIODS.get(found["unit"], "a week"), (int(found["year"]), number))


def group_of(cell: Any) -> str:
    """Return a name that all spellings of a value share, such as 7, 7.0 and "007". Missing cells have the empty one."""
    if isinstance(cell, str):
        cell = normalize("NFKC", cell).strip()
    if _is_missing(cell):
        return ""
    kind, value = meaning(cell)
    if kind == _NUMBERS:
        return str(int(value) if math.isfinite(value) and value == int(value) else value)
    if kind == _DATES:
        return value.astimezone(UTC).isoformat()
    return cell.casefold() if kind == _WORDS else f"{kind} {value}"


def _is_missing(cell: Any) -> bool:
    return cell is None or cell != cell or (isinstance(cell, str) and cell.casefold() in _NO_VALUE)


def _check_has_order(column: str, cell: Any, kind: str) -> None:
    """Refuse a cell that would be put in the wrong place among those of that ``kind``."""
    if (own := meaning(cell).kind) == _WORDS and (_OTHER_DATE.match(cell) or _NAME_OF_A_TIME.fullmatch(cell)):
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
        may_be_a_word = cell and isinstance(cell, str) and wanted.kind == _WORDS and self.sign in _SIGNS  # as NA is
        if _is_missing(cell) and not may_be_a_word:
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


def in_order_of_time(column: str, n_rows: Mapping[Any, float]) -> list[tuple[Any, float]]:
    """Return a cell for each different value, the newest last, with the rows of all its spellings."""
    meanings = {cell: meaning(cell) for cell in n_rows if not _is_missing(cell)}
    kinds = {kind for kind, _ in meanings.values()}
    for cell in meanings if len(kinds) > 1 or _WORDS in kinds else ():
        _check_has_order(column, cell, min(kinds))
    cells = list(map(str, meanings))
    if len(cells) > 1 and (_may_end_in_years(cells) or (_WORDS in kinds and not _count_upwards(cells))):
        raise InputError(
            f"{cells[0]!r} and {cells[-1]!r} cannot be put in order of time, for the column {column!r}. Write numbers, "
            "or dates such as 2026-12-01."
        )
    spellings: dict[Any, Any] = {}
    totals: dict[Any, float] = defaultdict(float)
    for cell, (kind, value) in meanings.items():
        spelling = spellings.setdefault(cell if kind == _WORDS else value, cell)
        totals[spelling] += n_rows[cell]
    return sorted(totals.items(), key=lambda pair: meanings[pair[0]].value)


def _may_end_in_years(cells: list[str]) -> bool:
    return all(map(_YEAR_LAST_NUMBER.fullmatch, cells)) and not all(map(_YEAR_FIRST_NUMBER.fullmatch, cells))


def _count_upwards(cells: list[str]) -> bool:
    """Return whether texts differ only in one number, as day9 and day10 do, or in numbers that follow a year."""
    pieces = [re.split(r"([0-9]+)", cell) for cell in cells]
    if len({tuple(own[::2]) for own in pieces}) > 1:
        return False
    fields = list(zip(*(own[1::2] for own in pieces), strict=True))
    n_varying = sum(len(set(field)) > 1 for field in fields)
    return n_varying == 1 or all(re.match(r"(19|20)\d\d", number) for number in fields[0])


def greatest(column: str, count: int, cells: Iterable[Any]) -> list[Any]:
    """Return up to so many cells that mean different values, the greatest last."""
    return [cell for cell, _ in in_order_of_time(column, dict.fromkeys(cells, 1))[-count:]]
