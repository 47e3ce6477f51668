"""The ways in which text may spell numbers. A column is read in a way that fits all its cells, or is text."""

from collections.abc import Callable
from datetime import date
from functools import partial
from re import findall
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rpdask.errors import InputError
from rpdask.native.jit import Array

MISSING = ["", "NA", "N/A", "n/a", "na", "NaN", "nan", "NAN", "null", "NULL", "Null", "None", "?", "#N/A", "-", "."]
MISSING += ["#DIV/0!", "#VALUE!", "#REF!", "#NUM!", "#NAME?", "#NULL!"]
TEXT, PLAIN = "text", "decimal point"
NUMBERS = PLAIN, "decimal comma", "commas between thousands"
_SPACES, _CURRENCY = r"[ '\x{a0}\x{202f}\x{2019}]", r"[$€£¥]"
_TIME = r"([ T]\d{1,2}:\d\d(:\d\d(\.\d+)?)?( ?[AaPp][Mm])?(Z|[-+]\d\d:?\d\d)?)?"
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
        words = findall(r"\d+|[a-su-z][a-z]{2}", cell.lower())
        if named := [word for word in words[:3] if word in _MONTHS]:
            parts = {
                "m": _MONTHS.index(named[0]) + 1,
                **dict(zip("dy", (int(w) for w in words if w.isdecimal()), strict=False)),
            }
        else:
            parts = dict(zip(order, map(int, words), strict=False))
        year = parts["y"] + (0 if parts["y"] > 99 else 2000 if parts["y"] < 69 else 1900)
        hours = 0.0
        for hour, minute, second, half in findall(r"[ t](\d+):(\d+)(?::([\d.]+))? ?([ap]m)?", cell.lower()):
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


def read_cells(cells: Any, candidates: list[str]) -> tuple[dict[str, Array], str]:
    """The values under each candidate spelling that fits, with NaN for missing ones; and a cell that is no number."""
    cells = pc.utf8_trim_whitespace(pc.fill_null(cells, ""))
    present = ~pc.is_in(cells, pa.array(MISSING)).to_numpy(zero_copy_only=False)
    cells, readings, misfit = cells.filter(present), {}, ""
    for name in candidates:
        pattern, convert = SPELLINGS[name]
        for part in cells[:20], cells:  # most spellings fail at once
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


def choose_spelling(name: str, fitting: list[str], example: str | None, known: set[str], final: bool) -> str:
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
