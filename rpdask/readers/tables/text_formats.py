"""The formats in which text holds numbers, dates and lists of numbers.

A cell such as ``1,234`` or ``01/02/2024`` fits more than one. So each batch reports the formats that fit all its cells,
the reports are merged, and one format is chosen for the whole column. A format's name is stored in the schema.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rpdask.encoding import dates
from rpdask.encoding.columns import PLAIN
from rpdask.encoding.values import MISSING
from rpdask.errors import InputError
from rpdask.native.jit import Array

TEXT = "text"
DECIMAL_COMMA = "decimal comma"
_THOUSANDS = "commas between thousands"
_LISTS = "lists of numbers"
NUMBERS = PLAIN, DECIMAL_COMMA, _THOUSANDS
CURRENCIES = "$", "€", "£", "¥", "₹", "₩", "₽", "USD", "EUR", "GBP", "CHF"

FIRST_CELLS = 20  # tried before the whole column, since most formats fail at once
_FEWEST_IN_A_BARE_LIST = 8  # numbers with no brackets around them. Fewer may be a telephone number.
_MISSING = pa.array(sorted(MISSING))
_SURE_DECIMAL_POINT = re.compile(r"(?![-+]?[1-9]\d{0,2}\.\d{3}$).*\.")  # 1.234 could be a thousand and more
_UNIT = re.compile(r"\d( ?[a-zµ°]| [A-Z]|(?=[A-Z]\w))[A-Za-z/²³]{0,11}$")  # as in 5kg or 5 V; 3G is a name

# These patterns are for both Python and Arrow, which uses RE2.
_SPACES = "[ '\xa0\u202f\u2019]"
_CURRENCY = f"({'|'.join(map(re.escape, CURRENCIES))})"
_ITEM = r"[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?"
_BETWEEN_ITEMS = r"(\s*[,;]\s*|\s+)"
_ITEMS = rf"\s*{_ITEM}({_BETWEEN_ITEMS}{_ITEM})*\s*"
_BARE_LIST = rf"{_ITEM}({_BETWEEN_ITEMS}{_ITEM}){{{_FEWEST_IN_A_BARE_LIST - 1},}}"
_LIST = rf"\[{_ITEMS}\]|\{{{_ITEMS}\}}|\(\s*{_ITEM}\s*,{_ITEMS}\)|{_BARE_LIST}"


class _Misfit(Exception):
    """The one argument is the index of a cell that does not fit a format."""


def _check_all(pattern: str, cells: pa.Array) -> None:
    for index, cell in enumerate(cells[:FIRST_CELLS].to_pylist()):
        if not re.fullmatch(pattern, cell):
            raise _Misfit(index)
    if len(cells) > FIRST_CELLS:
        _check_true(pc.match_substring_regex(cells, f"^({pattern})$"))


def _check_true(fits: pa.Array) -> None:
    if (index := pc.index(fits, False).as_py()) >= 0:
        raise _Misfit(index)


def _number_pattern(point: str, grouping: str) -> str:
    """Accountants write a negative amount in brackets or with the sign last, and zero as a currency with a dash."""
    whole = rf"([0-9]+|[1-9][0-9]{{0,2}}({grouping}[0-9]{{3}})+)"
    digits = rf"(({whole}({point}[0-9]*)?|{point}[0-9]+)([eE][-+]?[0-9]+)?|(?i:inf(inity)?))"
    before = rf"({_CURRENCY}{_SPACES}*)?"
    after = rf"({_SPACES}?(%|{_CURRENCY}))?"
    signed = f"([-+\u2212]?{before}|{before}-){digits}{after}"
    negative = rf"{before}(\({before}{digits}{after}\)|{digits}-){after}"
    return f"{signed}|{negative}|{_CURRENCY}{_SPACES}*-|-{_SPACES}*{_CURRENCY}"


def _read_numbers(pattern: str, point: str, grouping: str, cells: pa.Array) -> Array:
    _check_all(pattern, cells)
    digits = pc.replace_substring_regex(cells, rf"{grouping}|{_SPACES}|{_CURRENCY}|[%(]", "")
    digits = pc.replace_substring(pc.replace_substring(digits, point, "."), "\u2212", "-")
    unsigned = pc.ascii_rtrim(digits, ")-")
    values = pc.cast(pc.ascii_lpad(unsigned, 1, "0"), pa.float64()).to_numpy()
    values = np.where(pc.equal(unsigned, digits).to_numpy(zero_copy_only=False), values, 0 - values)
    return values / np.where(pc.match_substring(cells, "%").to_numpy(zero_copy_only=False), 100, 1)


def _number_format(point: str, grouping: str) -> Callable[[pa.Array], Array]:
    return partial(_read_numbers, _number_pattern(re.escape(point), grouping), point, grouping)


def _read_booleans(cells: pa.Array) -> Array:
    _check_all("(?i:true|false)", cells)
    return pc.starts_with(cells, "t", ignore_case=True).cast(pa.float64()).to_numpy()


def _read_days(parse: Callable[[str], object], origin: object, cells: pa.Array) -> Array:
    """Return the days from the ``origin`` to what each cell spells. Each different cell is parsed once."""
    if parse(cells[0].as_py()) is None:
        raise _Misfit(0)
    coded = pc.dictionary_encode(cells)
    days = []
    for cell in coded.dictionary.to_pylist():
        if (found := parse(cell)) is None:
            raise _Misfit(pc.index(cells, cell).as_py())
        days.append((found - origin) / dates.DAY)  # type: ignore[operator]
    return np.array(days)[coded.indices.to_numpy()]


def _date_format(patterns: list[re.Pattern[str]]) -> Callable[[pa.Array], Array]:
    return partial(_read_days, partial(dates.moment, patterns=patterns), dates.EPOCH)


def _read_lists(cells: pa.Array) -> Array:
    _check_all(_LIST, cells)
    spaced = pc.replace_substring(pc.replace_substring(cells, ",", " "), ";", " ")
    items = pc.ascii_split_whitespace(pc.ascii_trim(spaced, "[](){} \t\r\n"))
    lengths = pc.list_value_length(items)
    _check_true(pc.equal(lengths, lengths[0]))
    return items.flatten().cast(pa.float64()).to_numpy().reshape(len(cells), -1)


_DATE_FORMATS: dict[str, Callable[[pa.Array], Array]] = {
    "date, year first": _date_format(dates.YEAR_FIRST),
    "date, day first": _date_format(dates.DAY_FIRST),
    "date, month first": _date_format(dates.MONTH_FIRST),
    "date, month by name": _date_format(dates.MONTH_BY_NAME),
    "date, the start of a period": partial(_read_days, dates.period_start, dates.EPOCH),
}
DATES = tuple(_DATE_FORMATS)
# In order of preference.
_FORMATS: dict[str, Callable[[pa.Array], Array]] = {
    PLAIN: _number_format(".", _SPACES),
    DECIMAL_COMMA: _number_format(",", rf"(\.|{_SPACES})"),
    _THOUSANDS: _number_format(".", ","),
    "true or false": _read_booleans,
    **_DATE_FORMATS,
    "a time, in days": partial(_read_days, dates.duration, 0 * dates.DAY),
    _LISTS: _read_lists,
}


class Spelt(NamedTuple):
    """The formats in which some cells can be read as numbers."""

    fitting: tuple[str, ...]
    ambiguous: str | None = None
    """A cell on which the fitting formats disagree."""
    example: str = ""
    """The cell that is in the way if no format fits, and else one that rules out the others."""
    unit: str = ""

    def joined(self, other: "Spelt") -> "Spelt":
        if other is self or other is EMPTY or not self.fitting:
            return self
        if self is EMPTY:
            return other
        fitting = tuple(name for name in self.fitting if name in other.fitting)
        if not are_one_unit(self.unit, other.unit):
            fitting = ()
        example = (self.example or other.example) if fitting else (other.example or self.example)
        return Spelt(fitting, self.ambiguous or other.ambiguous, example, self.unit or other.unit)


WHOLE = Spelt(NUMBERS)
FRACTIONS = Spelt((PLAIN, _THOUSANDS))
MOMENTS = Spelt(DATES[:1])
EMPTY = Spelt(tuple(_FORMATS))


def are_one_unit(first: str, second: str) -> bool:
    """Return whether numbers with these units can be mixed. A currency is often left out, but a k for 1000 is not."""
    return first == second or (not (first and second) and first + second in CURRENCIES)


def parse_text(cells: pa.Array, format_name: str) -> tuple[Array, Spelt]:
    """Return the values in this format, all NaN if it does not fit; and the formats that do."""
    if format_name == PLAIN and (plain := _cast_plain(cells)):
        return plain
    parsed, spelt = read_cells(cells, _FORMATS)
    if format_name == _LISTS and spelt.fitting != (_LISTS,):
        raise InputError(f"it holds lists of numbers, but {spelt.example[:60]!r} is none of the same length.")
    return parsed.get(format_name, np.full(len(cells), np.nan)), spelt


def _cast_plain(cells: pa.Array) -> tuple[Array, Spelt] | None:
    """Parse without patterns, if Arrow can cast the cells and no other format could give other values. Most can."""
    with suppress(pa.ArrowInvalid):
        first = cells[:FIRST_CELLS].to_pylist()
        if len(cells) > FIRST_CELLS or not MISSING.isdisjoint(first):
            cells = pc.if_else(pc.is_in(cells, _MISSING), None, cells)
        values = cells.cast(pa.float64()).to_numpy(zero_copy_only=False)
        if any(_SURE_DECIMAL_POINT.match(cell) for cell in first if cell and cell not in MISSING):
            return values, FRACTIONS
        if cells.null_count < len(cells) and b"." not in cells.buffers()[2].to_pybytes():
            return values, WHOLE
    return None


def read_cells(cells: pa.Array, formats: Iterable[str]) -> tuple[dict[str, Array], Spelt]:
    """Return the values in each of these formats that fits, with NaN for missing ones; and how they are spelt."""
    cells = pc.utf8_trim_whitespace(pc.fill_null(cells, ""))
    present = ~pc.is_in(cells, _MISSING).to_numpy(zero_copy_only=False)
    cells = cells.filter(present)
    if not len(cells):
        return {name: np.full(len(present), np.nan) for name in formats}, EMPTY
    found: dict[str, Array] = {}
    furthest = 0  # the cell at which the format failed that fitted the most
    for name in formats:
        try:
            if name != _LISTS or not found:
                found[name], unit = _read_in_one_unit(name, cells)
        except _Misfit as misfit:
            furthest = max(furthest, *misfit.args)
    example = cells[furthest].as_py()
    if not found:
        return {}, Spelt((), None, example)
    first, *others = found.values()
    differing = (rows[0] for values in others if len(rows := np.flatnonzero(values != first)))
    ambiguous = next((cells[int(row)].as_py() for row in differing), None)
    parsed = {name: _with_gaps(values, present) for name, values in found.items()}
    return parsed, Spelt(tuple(found), ambiguous, example, unit)


def _read_in_one_unit(name: str, cells: pa.Array) -> tuple[Array, str]:
    """Return the values, and the unit that follows each or the one currency that they have."""
    if name not in NUMBERS:
        return _FORMATS[name](cells), ""
    first = cells[0].as_py()
    if (suffix := _UNIT.search(first)) and (unit := first[suffix.start() + 1 :].strip()) not in CURRENCIES:
        bare = pc.utf8_rtrim_whitespace(pc.utf8_slice_codeunits(cells, 0, -len(unit)))
        return _FORMATS[name](pc.if_else(pc.ends_with(cells, unit), bare, "")), unit
    values = _FORMATS[name](cells)
    text = cells.buffers()[2].to_pybytes()
    currencies = [currency for currency in CURRENCIES if currency.encode() in text]
    if len(currencies) > 1:
        raise _Misfit(max(pc.index(pc.match_substring(cells, currency), True).as_py() for currency in currencies))
    return values, "".join(currencies)


def _with_gaps(values: Array, present: Array) -> Array:
    spread = np.full((len(present), *values.shape[1:]), np.nan)
    spread[present] = values
    return spread


def choose_format(name: str, fitting: Sequence[str], example: str | None, known: set[str], final: bool) -> str:
    """Choose a column's format. If the fitting ones disagree on ``example``, those ``known`` from elsewhere decide.

    Failing that, a decimal point is assumed. Any other doubt is an error, once the choice is ``final``.
    """
    if example is None or len(fitting) < 2:
        return fitting[0] if fitting else TEXT
    if PLAIN in known:
        known = known | {_THOUSANDS}
    supported = [candidate for candidate in fitting if candidate in known]
    if supported and not {PLAIN, DECIMAL_COMMA} <= known:
        return supported[0]
    if not final or (PLAIN in fitting and DECIMAL_COMMA not in known):
        return fitting[0]
    raise InputError(
        f"In the column {name!r}, {example!r} can be read two ways: {fitting[0]}, or {fitting[1]}. Write "
        "numbers without separators between thousands and dates as 2024-01-31, or use `categorical` or `drop`."
    )
