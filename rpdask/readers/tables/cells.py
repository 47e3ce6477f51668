"""A column's cells as numbers, text, labels or weights, whatever their type and format."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import date
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse as sp

from rpdask.encoding.names import MISSING
from rpdask.encoding.targets import bad_weight, text_array
from rpdask.errors import InputError
from rpdask.native.jit import Array, Matrix
from rpdask.native.matrices import as_block, float_type

MISSING += ["#DIV/0!", "#VALUE!", "#REF!", "#NUM!", "#NAME?", "#NULL!"]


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
        "numbers without separators between thousands and dates as 2024-01-31, or use `categorical` or `drop`."
    )


_SPARK_VECTOR = ["type", "size", "indices", "values"]
_TEXTS = pa.string(), pa.large_string(), pa.string_view()


def simplified(column: Any) -> Any:
    """Without the forms in which Arrow only packs its values."""
    if isinstance(column, pa.ChunkedArray):
        column = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    if isinstance(column, pa.ExtensionArray):
        return simplified(column.storage)
    if isinstance(column, pa.DictionaryArray):
        return simplified(column.dictionary).take(column.indices)
    return column.cast(pa.large_string()) if column.type == pa.string_view() else column


def is_text(column: Any) -> bool:
    return column.type in _TEXTS


def _is_list(column: Any) -> bool:
    return hasattr(column.type, "value_type")


def as_text(column: Any) -> Any:
    """Trimmed, and empty where missing. A list of words is a sentence."""
    if _is_list(column):
        column = pc.binary_join(column.cast(pa.list_(pa.string())), " ")
    if pa.types.is_floating(column.type):
        column = pc.if_else(pc.is_nan(column), None, column)
    return pc.utf8_trim_whitespace(pc.fill_null(column.cast(pa.large_string()), ""))


def utf8_of(texts: Any) -> tuple[Any, Array]:
    """The bytes and offsets of what `as_text` gave."""
    _, offsets, data = texts.buffers()
    return data or b"", np.frombuffer(offsets, np.int64)[texts.offset : texts.offset + len(texts) + 1]


def as_strings(column: Any) -> Array:
    coded = pc.dictionary_encode(as_text(column))
    return text_array(coded.dictionary.to_pylist(), coded.indices.to_numpy())


def as_tags(column: Any) -> Array:
    """Each row's as it came: a list, text or a number."""
    return np.fromiter(column.to_pylist(), object, len(column))


def as_labels(column: Any) -> Array:
    if _is_list(column):
        column = pc.binary_join(column.cast(pa.list_(pa.string())), ",")
    if not (pa.types.is_integer(column.type) or pa.types.is_floating(column.type) or pa.types.is_boolean(column.type)):
        return as_strings(column)
    missing = pc.is_null(column, nan_is_null=True)
    values = pc.if_else(missing, pa.scalar(0).cast(column.type), column).to_numpy(zero_copy_only=False)
    return np.ma.array(values, mask=missing.to_numpy(zero_copy_only=False))


def as_numbers(column: Any, spelling: str) -> tuple[Matrix, Spelt]:
    """A vector with NaN for missing cells, or a matrix if the cells are lists. Text is read in this spelling."""
    kind = column.type
    if is_text(column):
        return read_text(column, spelling)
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
        return values, ANY
    return values, spelt_as_floats(values) if pa.types.is_floating(kind) else WHOLE


def narrow_type(kind: Any) -> Any:
    """That of a column's numbers, or of those in its lists, if it has up to 16 bits; else float32."""
    while hasattr(kind, "value_type"):
        kind = kind.value_type
    is_number = pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind)
    return kind.to_pandas_dtype() if is_number and kind.bit_width <= 16 else np.float32


def _floats(column: Any) -> Array:
    if not pa.types.is_floating(kind := column.type):
        narrow = pa.types.is_null(kind) or (pa.types.is_primitive(kind) and kind.bit_width <= 16)
        column = column.cast(pa.float32() if narrow else pa.float64(), safe=False)
    values = column.to_numpy(zero_copy_only=False)
    return as_block(values, float_type(values.dtype))


def _common_length(lengths: Any) -> int:
    if len(found := pc.unique(lengths).to_pylist()) > 1 or not found[0]:
        raise InputError(f"its lists are missing, empty or of unequal length: {found[:5]}.")
    return found[0]


def _from_lists(column: Any) -> Array:
    n_rows = len(column)
    while _is_list(column):
        _common_length(pc.list_value_length(column))
        column = simplified(column.flatten())
    return _floats(column).reshape(n_rows, -1)


def _from_spark_vectors(column: Any) -> Matrix:
    """A dense one has neither a size nor indices."""
    _, sizes, indices, values = column.flatten()
    counts = pc.list_value_length(values)
    width = _common_length(pc.coalesce(sizes.cast(counts.type), counts))
    if sizes.null_count == len(column):
        return _from_lists(values)
    counts, entries = counts.to_numpy(), _floats(values.flatten())
    starts = np.append(0, np.cumsum(counts))
    places = np.arange(len(entries)) - np.repeat(starts[:-1], counts)
    places[np.repeat(sizes.is_valid().to_numpy(zero_copy_only=False), counts)] = indices.flatten().to_numpy()
    if len(places) and not 0 <= places.min() <= places.max() < width:
        raise InputError(f"its vectors have indices outside 0 to {width - 1}.")
    return sp.csr_array((entries, places, starts), (len(column), width))


def spelt_weights(name: str, column: Any) -> Spelt:
    if pa.types.is_nested(column.type) or pa.types.is_temporal(column.type):
        raise InputError(f"The weights in the column {name!r} have the type {column.type}, not numbers.")
    if pa.types.is_primitive(column.type):
        return WHOLE
    readings, misfit = read_cells(cells := as_text(column), list(NUMBERS))
    if not readings:
        return Spelt((), None, misfit)
    return Spelt(tuple(readings), disputed_cell(cells, readings, next(iter(readings.values()))))


class WeightCells(NamedTuple):
    """Reads the column batch by batch, all in one spelling."""

    spelling: str
    misfit: str
    """A cell that is a number in no spelling."""

    @classmethod
    def of(cls, name: str, spelt: Spelt, known: set[str]) -> "WeightCells":
        """Spellings that are ``known`` from other columns decide."""
        if not spelt.fitting:
            return cls(PLAIN, spelt.misfit)
        return cls(choose_spelling(name, spelt.fitting, spelt.ambiguous, known & set(NUMBERS), final=True), "")

    def __call__(self, column: Any, first_row: int) -> Array:
        """NaN where a cell is missing."""
        if pa.types.is_primitive(column.type):
            return column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
        cells = as_text(column)
        readings, misfit = ({}, self.misfit) if self.misfit else read_cells(cells, [self.spelling])
        if not readings and (row := pc.index(cells, misfit).as_py()) >= 0:
            raise bad_weight(first_row + row, repr(misfit))
        return np.asarray(readings.get(self.spelling, np.ones(len(cells))))  # another batch holds the misfit
