"""A column's cells as numbers, text, labels or weights, whatever their type and format.

Text can hold numbers and dates in several *formats*, and a cell such as ``1,234`` or ``01/02/2024`` fits more than
one. So each batch reports the formats that fit all its cells, the reports are merged, and one format is chosen for the
whole column. A format's name is stored in the schema.
"""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import date
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse as sp

from rpdask.encoding.columns import PLAIN
from rpdask.encoding.names import MISSING
from rpdask.encoding.targets import bad_weight, text_array
from rpdask.errors import InputError
from rpdask.native.jit import Array, Matrix
from rpdask.native.matrices import as_block, float_type

TEXT = "text"
_DECIMAL_COMMA = "decimal comma"
_THOUSANDS = "commas between thousands"
NUMBERS = PLAIN, _DECIMAL_COMMA, _THOUSANDS

_FIRST_CELLS = 20  # tried before the whole column, since most formats fail at once
_FIRST_YEAR_OF_1900S = 69  # of two digits, as POSIX reads them
_MISSING = pa.array(MISSING)
_SPARK_VECTOR = ["type", "size", "indices", "values"]
_TEXT_TYPES = pa.string(), pa.large_string(), pa.string_view()
_SURE_DECIMAL_POINT = re.compile(r"(?![-+]?[1-9]\d{0,2}\.\d{3}$).*\.")  # 1.234 could be a thousand and more

# Patterns for Arrow, which uses RE2.
_SPACES = r"[ '\x{a0}\x{202f}\x{2019}]"
_CURRENCY = r"[$€£¥]"
_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_MONTH = f"(?i:{'|'.join(_MONTHS)})[a-z]*\\.?"
_TIME = r"([ T]\d{1,2}:\d\d(:\d\d(\.\d+)?)?( ?[AaPp][Mm])?(Z|[-+]\d\d:?\d\d)?)?"
_YEAR_FIRST = r"\d{4}[-/.]\d{1,2}[-/.]\d{1,2}" + _TIME
_YEAR_LAST = r"\d{1,2}[-/.]\d{1,2}[-/.](\d\d|\d{4})" + _TIME
_NAMED_MONTH = rf"(\d{{1,2}}\.?[- ]{_MONTH}[- ]|{_MONTH} \d{{1,2}},? )(\d\d|\d{{4}})" + _TIME


def _number_pattern(point: str, grouping: str) -> str:
    whole = rf"(\d+|[1-9]\d{{0,2}}({grouping}\d{{3}})+)"
    digits = rf"({whole}({point}\d*)?|{point}\d+|(?i:inf(inity)?))([eE][-+]?\d+)?"
    return rf"[-+\x{{2212}}]?({_CURRENCY} ?-?)?{digits}({_SPACES}?(%|{_CURRENCY}))?"


def _parse_numbers(point: str, grouping: str, cells: pa.Array) -> Array:
    digits = pc.replace_substring_regex(cells, f"{grouping}|{_SPACES}|{_CURRENCY}|%", "")
    digits = pc.replace_substring(pc.replace_substring(digits, point, "."), "\u2212", "-")
    percent = pc.ends_with(cells, "%").to_numpy(zero_copy_only=False)
    return pc.cast(digits, pa.float64()).to_numpy() / np.where(percent, 100, 1)


def _parse_booleans(cells: pa.Array) -> Array:
    return pc.starts_with(cells, "t", ignore_case=True).cast(pa.float64()).to_numpy()


def _parse_dates(order: str, cells: pa.Array) -> Array:
    coded = pc.dictionary_encode(cells)
    return np.array([_days(cell.lower(), order) for cell in coded.dictionary.to_pylist()])[coded.indices.to_numpy()]


def _days(cell: str, order: str) -> float:
    """Return the days since 1970. ``order`` is that of the date's numbers, such as "dmy". A time zone is ignored."""
    words = re.findall(r"\d+|[a-su-z][a-z]{2}", cell)  # a T only marks the time
    if months := [word for word in words[:3] if word in _MONTHS]:
        parts = dict(zip("dy", map(int, filter(str.isdecimal, words)), strict=False), m=_MONTHS.index(months[0]) + 1)
    else:
        parts = dict(zip(order, map(int, words), strict=False))
    year = parts["y"]
    if year < 100:
        year += 2000 if year < _FIRST_YEAR_OF_1900S else 1900
    hours = 0.0
    for hour, minute, second, half in re.findall(r"[ t](\d+):(\d+)(?::([\d.]+))? ?([ap]m)?", cell):
        whole_hours = int(hour) % 12 + 12 * (half == "pm") if half else int(hour)
        hours = whole_hours + int(minute) / 60 + float(second or 0) / 3600
    return (date(year, parts["m"], parts["d"]) - date(1970, 1, 1)).days + hours / 24


# In order of preference: the pattern of a cell, and its parser.
_FORMATS: dict[str, tuple[str, Callable[[pa.Array], Array]]] = {
    PLAIN: (_number_pattern(r"\.", _SPACES), partial(_parse_numbers, ".", " ")),
    _DECIMAL_COMMA: (_number_pattern(",", rf"(\.|{_SPACES})"), partial(_parse_numbers, ",", r"\.")),
    _THOUSANDS: (_number_pattern(r"\.", ","), partial(_parse_numbers, ".", ",")),
    "true or false": ("(?i:true|false)", _parse_booleans),
    "date, year first": (_YEAR_FIRST, partial(_parse_dates, "ymd")),
    "date, day first": (_YEAR_LAST, partial(_parse_dates, "dmy")),
    "date, month first": (_YEAR_LAST, partial(_parse_dates, "mdy")),
    "date, month by name": (_NAMED_MONTH, partial(_parse_dates, "")),
}


class Spelt(NamedTuple):
    """The formats in which some cells can be read as numbers."""

    fitting: tuple[str, ...]
    ambiguous: str | None = None
    """A cell on which the fitting formats disagree."""
    misfit: str = ""
    """A cell that does not fit the most preferred format that failed."""

    def joined(self, other: "Spelt") -> "Spelt":
        if other is self or other is _ANY:
            return self
        fitting = tuple(name for name in self.fitting if name in other.fitting)
        return Spelt(fitting, self.ambiguous or other.ambiguous, self.misfit or other.misfit)


WHOLE = Spelt(NUMBERS)
DATES = Spelt(("date, year first",))
_ANY = Spelt(tuple(_FORMATS))
_FRACTIONS = Spelt((PLAIN, _THOUSANDS))


def _parse_text(cells: pa.Array, format_name: str) -> tuple[Array, Spelt]:
    """Return the values in this format, all NaN if it does not fit; and the formats that do."""
    if format_name == PLAIN and (plain := _cast_plain(cells)):
        return plain
    parsed, misfit = read_cells(cells, list(_FORMATS))
    values = parsed.get(format_name, np.full(len(cells), np.nan))
    return values, Spelt(tuple(parsed), _ambiguous_cell(cells, parsed, values), misfit)


def _cast_plain(cells: pa.Array) -> tuple[Array, Spelt] | None:
    """Parse without patterns, if Arrow can cast the cells and no other format could give other values. Most can."""
    with suppress(pa.ArrowInvalid):
        first = cells[:_FIRST_CELLS].to_pylist()
        if len(cells) > _FIRST_CELLS or not set(first).isdisjoint(MISSING):
            cells = pc.if_else(pc.is_in(cells, _MISSING), None, cells)
        values = cells.cast(pa.float64()).to_numpy(zero_copy_only=False)
        if any(_SURE_DECIMAL_POINT.match(cell) for cell in first if cell and cell != "."):
            return values, _FRACTIONS
        if cells.null_count < len(cells) and b"." not in cells.buffers()[2].to_pybytes():
            return values, WHOLE
    return None


def read_cells(cells: pa.Array, formats: list[str]) -> tuple[dict[str, Array], str]:
    """Return the values in each of the formats that fits, with NaN for missing ones; and a cell that fails another."""
    cells = pc.utf8_trim_whitespace(pc.fill_null(cells, ""))
    present = ~pc.is_in(cells, _MISSING).to_numpy(zero_copy_only=False)
    cells = cells.filter(present)
    parsed = {}
    misfit = ""
    for name in formats:
        pattern, parse = _FORMATS[name]
        for tried in cells[:_FIRST_CELLS], cells:
            index = pc.index(pc.match_substring_regex(tried, f"^({pattern})$"), False).as_py()
            if index >= 0:
                misfit = misfit or tried[index].as_py()
                break
        else:
            with suppress(ValueError):  # the 31st month, say
                values = np.full(len(present), np.nan)
                values[present] = parse(cells) if len(cells) else []
                parsed[name] = values
    return parsed, misfit


def _ambiguous_cell(cells: pa.Array, parsed: dict[str, Array], values: Array) -> str | None:
    """Return a cell to which one of the formats gives another value than these."""
    differing = (np.flatnonzero((other != values) & ~np.isnan(values)) for other in parsed.values())
    return next((cells[int(rows[0])].as_py() for rows in differing if len(rows)), None)


def choose_spelling(name: str, fitting: Sequence[str], example: str | None, known: set[str], final: bool) -> str:
    """Choose a column's format. If the fitting ones disagree on ``example``, those ``known`` from elsewhere decide.

    Failing that, a decimal point is assumed. Any other doubt is an error, once the choice is ``final``.
    """
    if example is None or len(fitting) < 2:
        return fitting[0] if fitting else TEXT
    if PLAIN in known:
        known = known | {_THOUSANDS}
    supported = [candidate for candidate in fitting if candidate in known]
    if supported and not {PLAIN, _DECIMAL_COMMA} <= known:
        return supported[0]
    if not final or (PLAIN in fitting and _DECIMAL_COMMA not in known):
        return fitting[0]
    raise InputError(
        f"In the column {name!r}, {example!r} can be read two ways: {fitting[0]}, or {fitting[1]}. Write "
        "numbers without separators between thousands and dates as 2024-01-31, or use `categorical` or `drop`."
    )


def simplified(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Return a plain array: not chunked, dictionary-encoded, an extension type or a view."""
    if isinstance(column, pa.ChunkedArray):
        column = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    if isinstance(column, pa.ExtensionArray):
        return simplified(column.storage)
    if isinstance(column, pa.DictionaryArray):
        return simplified(column.dictionary).take(column.indices)
    return column.cast(pa.large_string()) if column.type == pa.string_view() else column


def is_text(column: pa.Array) -> bool:
    return column.type in _TEXT_TYPES


def _is_list(column: pa.Array) -> bool:
    return hasattr(column.type, "value_type")


def _is_number(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind)


def as_text(column: pa.Array) -> pa.Array:
    """Return trimmed text, empty where missing. A list of words is a sentence."""
    if _is_list(column):
        column = pc.binary_join(column.cast(pa.list_(pa.string())), " ")
    if pa.types.is_floating(column.type):
        column = pc.if_else(pc.is_nan(column), None, column)
    return pc.utf8_trim_whitespace(pc.fill_null(column.cast(pa.large_string()), ""))


def utf8_of(texts: pa.Array) -> tuple[pa.Buffer | bytes, Array]:
    """Return the bytes and offsets of what `as_text` gave."""
    _, offsets, data = texts.buffers()
    return data or b"", np.frombuffer(offsets, np.int64)[texts.offset : texts.offset + len(texts) + 1]


def as_strings(column: pa.Array) -> Array:
    coded = pc.dictionary_encode(as_text(column))
    return text_array(coded.dictionary.to_pylist(), coded.indices.to_numpy())


def as_tags(column: pa.Array) -> Array:
    """Return each row's tags as they came: a list, text or a number."""
    return np.fromiter(column.to_pylist(), object, len(column))


def as_labels(column: pa.Array) -> Array:
    """Return numbers that are masked where missing, or else text."""
    if _is_list(column):
        column = pc.binary_join(column.cast(pa.list_(pa.string())), ",")
    if not _is_number(column.type):
        return as_strings(column)
    missing = pc.is_null(column, nan_is_null=True)
    values = pc.if_else(missing, pa.scalar(0).cast(column.type), column).to_numpy(zero_copy_only=False)
    return np.ma.array(values, mask=missing.to_numpy(zero_copy_only=False))


def as_numbers(column: pa.Array, format_name: str) -> tuple[Matrix, Spelt]:
    """Return a vector with NaN for missing cells, or a matrix if the cells are lists. Text is read in this format."""
    kind = column.type
    if is_text(column):
        return _parse_text(column, format_name)
    if pa.types.is_date(kind) or pa.types.is_timestamp(kind):
        moments = column.cast(pa.timestamp("ms"), safe=False).to_numpy(zero_copy_only=False)
        return (moments - np.datetime64(0, "ms")) / np.timedelta64(1, "D"), DATES
    if pa.types.is_duration(kind):
        return column.to_numpy(zero_copy_only=False) / np.timedelta64(1, "D"), WHOLE
    if _is_list(column):
        return _from_lists(column), WHOLE
    if pa.types.is_struct(kind) and [field.name for field in kind] == _SPARK_VECTOR:
        return _from_spark_vectors(column), WHOLE
    values = _floats(column)
    if column.null_count == len(column):
        return values, _ANY
    if pa.types.is_floating(kind) and any((np.floor(part) < part).any() for part in (values[:_FIRST_CELLS], values)):
        return values, _FRACTIONS
    return values, WHOLE


def narrow_type(kind: pa.DataType) -> type:
    """Return the type of a column's numbers, or of those in its lists, if it has up to 16 bits; else float32."""
    while hasattr(kind, "value_type"):
        kind = kind.value_type
    return kind.to_pandas_dtype() if _is_number(kind) and kind.bit_width <= 16 else np.float32


def _floats(column: pa.Array) -> Array:
    kind = column.type
    if not pa.types.is_floating(kind):
        narrow = pa.types.is_null(kind) or (pa.types.is_primitive(kind) and kind.bit_width <= 16)
        column = column.cast(pa.float32() if narrow else pa.float64(), safe=False)
    values = column.to_numpy(zero_copy_only=False)
    return as_block(values, float_type(values.dtype))


def _common_length(lengths: pa.Array) -> int:
    found = pc.unique(lengths).to_pylist()
    if len(found) > 1 or not found[0]:
        raise InputError(f"its lists are missing, empty or of unequal length: {found[:5]}.")
    return found[0]


def _from_lists(column: pa.Array) -> Array:
    n_rows = len(column)
    while _is_list(column):
        _common_length(pc.list_value_length(column))
        column = simplified(column.flatten())
    return _floats(column).reshape(n_rows, -1)


def _from_spark_vectors(column: pa.Array) -> Matrix:
    """Convert Spark ML's vectors. A dense one has neither a size nor indices."""
    _, sizes, indices, values = column.flatten()
    counts = pc.list_value_length(values)
    width = _common_length(pc.coalesce(sizes.cast(counts.type), counts))
    if sizes.null_count == len(column):
        return _from_lists(values)
    counts = counts.to_numpy()
    entries = _floats(values.flatten())
    starts = np.append(0, np.cumsum(counts))
    columns = np.arange(len(entries)) - np.repeat(starts[:-1], counts)
    columns[np.repeat(sizes.is_valid().to_numpy(zero_copy_only=False), counts)] = indices.flatten().to_numpy()
    if len(columns) and not 0 <= columns.min() <= columns.max() < width:
        raise InputError(f"its vectors have indices outside 0 to {width - 1}.")
    return sp.csr_array((entries, columns, starts), (len(column), width))


def spelt_weights(name: str, column: pa.Array) -> Spelt:
    """Return the formats that fit a batch of weights."""
    if pa.types.is_nested(column.type) or pa.types.is_temporal(column.type):
        raise InputError(f"The weights in the column {name!r} have the type {column.type}, not numbers.")
    if pa.types.is_primitive(column.type):
        return WHOLE
    cells = as_text(column)
    parsed, misfit = read_cells(cells, list(NUMBERS))
    if not parsed:
        return Spelt((), None, misfit)
    return Spelt(tuple(parsed), _ambiguous_cell(cells, parsed, next(iter(parsed.values()))))


class WeightCells(NamedTuple):
    """Parses a column of weights batch by batch, all in one format."""

    format_name: str
    misfit: str = ""
    """A cell that is a number in no format."""

    @classmethod
    def of(cls, name: str, formats: Spelt, known: set[str]) -> "WeightCells":
        """Choose the format. Those that are ``known`` from other columns decide a doubt."""
        if not formats.fitting:
            return cls(PLAIN, formats.misfit)
        return cls(choose_spelling(name, formats.fitting, formats.ambiguous, known & set(NUMBERS), final=True))

    def __call__(self, column: pa.Array, first_row: int) -> Array:
        """Return the weights, with NaN where a cell is missing."""
        if pa.types.is_primitive(column.type):
            return column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
        cells = as_text(column)
        parsed, misfit = ({}, self.misfit) if self.misfit else read_cells(cells, [self.format_name])
        if parsed:
            return parsed[self.format_name]
        row = pc.index(cells, misfit).as_py()
        if row >= 0:
            raise bad_weight(first_row + row, repr(misfit))
        return np.ones(len(cells))  # another batch holds the misfit, and raises
