"""The ways in which text may spell numbers. A column is read in a way that fits all its cells, or is text."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import date
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rpdask.errors import InputError
from rpdask.native.jit import Array
from rpdask.readers.missing import MISSING

_MISSING = pa.array(MISSING)
TEXT, PLAIN = "text", "decimal point"
NUMBERS = PLAIN, "decimal comma", "commas between thousands"
_SPACES, _CURRENCY = r"[ '\x{a0}\x{202f}\x{2019}]", r"[$€£¥]"
_TIME = r"([ T]\d{1,2}:\d\d(:\d\d(\.\d+)?)?( ?[AaPp][Mm])?(Z|[-+]\d\d:?\d\d)?)?"
_FIRST_YEAR_OF_1900S = 69  # of two digits, as POSIX reads them
_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]


def _number(point: str, grouping: str) -> str:
    whole = rf"(\d+|[1-9]\d{{0,2}}({grouping}\d{{3}})+)"
    digits = rf"({whole}({point}\d*)?|{point}\d+|(?i:inf(inity)?))([eE][-+]?\d+)?"
    return rf"[-+\x{{2212}}]?({_CURRENCY} ?-?)?{digits}({_SPACES}?(%|{_CURRENCY}))?"


def _as_numbers(point: str, grouping: str, cells: Any) -> Array:
    digits = pc.replace_substring_regex(cells, f"{grouping}|{_SPACES}|{_CURRENCY}|%", "")
    digits = pc.replace_substring(pc.replace_substring(digits, point, "."), "\u2212", "-")
    percent = pc.ends_with(cells, "%").to_numpy(zero_copy_only=False)
    return pc.cast(digits, pa.float64()).to_numpy() / np.where(percent, 100, 1)


def _as_days(order: str, cells: Any) -> Array:
    def days(cell: str) -> float:
        words = re.findall(r"\d+|[a-su-z][a-z]{2}", cell.lower())
        if named := [word for word in words[:3] if word in _MONTHS]:
            parts = {
                "m": _MONTHS.index(named[0]) + 1,
                **dict(zip("dy", (int(w) for w in words if w.isdecimal()), strict=False)),
            }
        else:
            parts = dict(zip(order, map(int, words), strict=False))
        year = parts["y"] + (0 if parts["y"] > 99 else 2000 if parts["y"] < _FIRST_YEAR_OF_1900S else 1900)
        hours = 0.0
        for hour, minute, second, half in re.findall(r"[ t](\d+):(\d+)(?::([\d.]+))? ?([ap]m)?", cell.lower()):
            hours = (
                (int(hour) % 12 + 12 * (half == "pm") if half else int(hour))
                + int(minute) / 60
                + float(second or 0) / 3600
            )
        return (date(year, parts["m"], parts["d"]) - date(1970, 1, 1)).days + hours / 24

    coded = pc.dictionary_encode(cells)
    return np.array([days(cell) for cell in coded.dictionary.to_pylist()])[coded.indices.to_numpy()]


_SHORT_DATE = r"\d{1,2}[-/.]\d{1,2}[-/.](\d\d|\d{4})" + _TIME
_MONTH = f"(?i:{'|'.join(_MONTHS)})[a-z]*\\.?"
# In order of preference: the pattern of a cell, and its conversion.
SPELLINGS: dict[str, tuple[str, Callable[[Any], Array]]] = {
    PLAIN: (_number(r"\.", _SPACES), partial(_as_numbers, ".", " ")),
    "decimal comma": (_number(",", rf"(\.|{_SPACES})"), partial(_as_numbers, ",", r"\.")),
    "commas between thousands": (_number(r"\.", ","), partial(_as_numbers, ".", ",")),
    "true or false": (
        "(?i:true|false)",
        lambda cells: pc.starts_with(cells, "t", ignore_case=True).cast(pa.float64()).to_numpy(),
    ),
    "date, year first": (r"\d{4}[-/.]\d{1,2}[-/.]\d{1,2}" + _TIME, partial(_as_days, "ymd")),
    "date, day first": (_SHORT_DATE, partial(_as_days, "dmy")),
    "date, month first": (_SHORT_DATE, partial(_as_days, "mdy")),
    "date, month by name": (
        rf"(\d{{1,2}}\.?[- ]{_MONTH}[- ]|{_MONTH} \d{{1,2}},? )(\d\d|\d{{4}})" + _TIME,
        partial(_as_days, ""),
    ),
}


class Spelt(NamedTuple):
    """How some cells may be read as numbers."""

    fitting: tuple[str, ...]
    ambiguous: str | None = None
    """A cell on which the fitting spellings disagree."""
    misfit: str = ""

    def joined(self, other: "Spelt") -> "Spelt":
        if other is self or other is ANY:
            return self
        fitting = tuple(spelling for spelling in self.fitting if spelling in other.fitting)
        return Spelt(fitting, self.ambiguous or other.ambiguous, self.misfit or other.misfit)


ANY, WHOLE, DATES = Spelt(tuple(SPELLINGS)), Spelt(NUMBERS), Spelt(("date, year first",))
_POINTED = Spelt((PLAIN, "commas between thousands"))
_SURELY_POINTED = re.compile(r"(?![-+]?[1-9]\d{0,2}\.\d{3}$).*\.")
_FIRST_CELLS = 20  # most spellings fail at once


def spelt_as_floats(values: Array) -> Spelt:
    """Whole numbers suit any spelling."""
    pointed = any((np.floor(own) < own).any() for own in (values[:_FIRST_CELLS], values))
    return _POINTED if pointed else WHOLE


def read_text(cells: Any, spelling: str) -> tuple[Array, Spelt]:
    """The values in this spelling, all NaN if it does not fit; and what other spellings make of the cells."""
    if spelling == PLAIN and (plain := _read_plainly(cells)):
        return plain
    readings, misfit = read_cells(cells, list(SPELLINGS))
    values = readings.get(spelling, np.full(len(cells), np.nan))
    return values, Spelt(tuple(readings), disputed_cell(cells, readings, values), misfit)


def _read_plainly(cells: Any) -> tuple[Array, Spelt] | None:
    """Most columns need no pattern: Arrow reads them, and no other spelling could give other values."""
    with suppress(pa.ArrowInvalid):
        first = cells[:_FIRST_CELLS].to_pylist()
        if len(cells) > _FIRST_CELLS or not set(first).isdisjoint(MISSING):
            cells = pc.if_else(pc.is_in(cells, _MISSING), None, cells)
        values = cells.cast(pa.float64()).to_numpy(zero_copy_only=False)
        if any(_SURELY_POINTED.match(cell) for cell in first if cell and cell != "."):
            return values, _POINTED
        if cells.null_count < len(cells) and b"." not in cells.buffers()[2].to_pybytes():
            return values, WHOLE
    return None


def read_cells(cells: Any, candidates: list[str]) -> tuple[dict[str, Array], str]:
    """The values under each candidate spelling that fits, with NaN for missing ones; and a cell that is no number."""
    cells = pc.utf8_trim_whitespace(pc.fill_null(cells, ""))
    present = ~pc.is_in(cells, _MISSING).to_numpy(zero_copy_only=False)
    cells, readings, misfit = cells.filter(present), {}, ""
    for name in candidates:
        pattern, convert = SPELLINGS[name]
        for part in cells[:_FIRST_CELLS], cells:
            if (place := pc.index(pc.match_substring_regex(part, f"^({pattern})$"), False).as_py()) >= 0:
                misfit = misfit or part[place].as_py()
                break
        else:
            values = np.full(len(present), np.nan)
            try:
                values[present] = convert(cells) if len(cells) else []
            except ValueError:  # the 31st month, say
                continue
            readings[name] = values
    return readings, misfit


def disputed_cell(cells: Any, readings: dict[str, Array], values: Array) -> str | None:
    """One to which some of the readings give another value than these."""
    differing = (np.flatnonzero((other != values) & ~np.isnan(values)) for other in readings.values())
    return next((cells[int(rows[0])].as_py() for rows in differing if len(rows)), None)


def choose_spelling(name: str, fitting: Sequence[str], example: str | None, known: set[str], final: bool) -> str:
    """``example`` is a cell on which the fitting spellings disagree. Spellings ``known`` from elsewhere decide."""
    if example is None or len(fitting) < 2:
        return fitting[0] if fitting else TEXT
    if PLAIN in known:
        known = known | {"commas between thousands"}
    if len(decided := [spelling for spelling in fitting if spelling in known]) and (
        PLAIN not in known or "decimal comma" not in known
    ):
        return decided[0]
    if not final or (PLAIN in fitting and "decimal comma" not in known):
        return fitting[0]
    raise InputError(
        f"In the column {name!r}, {example!r} can be read two ways: {fitting[0]}, or {fitting[1]}. Write "
        "numbers without separators between thousands and dates as 2024-01-31, or use --categorical or --drop."
    )
