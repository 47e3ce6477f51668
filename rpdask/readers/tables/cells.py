"""A column's cells as numbers, text, labels or weights, whatever their type."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse as sp

from rpdask.encoding.columns import PLAIN
from rpdask.encoding.targets import bad_weight, text_array
from rpdask.encoding.values import canonical
from rpdask.errors import InputError
from rpdask.native.jit import Array, Matrix
from rpdask.native.matrices import as_block, float_type
from rpdask.readers.tables.text_formats import (
    EMPTY,
    FIRST_CELLS,
    FRACTIONS,
    MOMENTS,
    NUMBERS,
    WHOLE,
    Spelt,
    choose_format,
    parse_text,
    read_cells,
)

PERIODS = "pandas.period"  # the name of their extension type
_SPARK_VECTOR = ["type", "size", "indices", "values"]
_TEXT_TYPES = pa.string(), pa.large_string(), pa.string_view()
_LOOSE_TEXT_TYPES = pa.string_view(), pa.binary(), pa.large_binary(), pa.binary_view()


def simplified(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Return a plain array: not chunked, dictionary-encoded, an extension type or a view. Bytes must be text."""
    if isinstance(column, pa.ChunkedArray):
        column = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    if isinstance(column, pa.ExtensionArray):
        if column.type.extension_name == PERIODS:
            return period_starts(column.storage, column.type.freq)
        if column.type == pa.uuid():
            return pa.array([cell and str(cell) for cell in column.to_pylist()], pa.string())
        return simplified(column.storage)
    if isinstance(column, pa.DictionaryArray):
        return simplified(column.dictionary).take(column.indices)
    return column.cast(pa.large_string()) if column.type in _LOOSE_TEXT_TYPES else column


def period_starts(ordinals: pa.Array, frequency: str) -> pa.Array:
    """Return the first moment of each of pandas' periods, which it stores as counts of their own length."""
    import pandas as pd

    periods = pd.PeriodIndex.from_ordinals(ordinals.fill_null(pd.NaT.value).to_numpy(), freq=frequency)
    return pa.array(periods.start_time, from_pandas=True)


def is_spark_vector(kind: pa.DataType) -> bool:
    return pa.types.is_struct(kind) and [field.name for field in kind] == _SPARK_VECTOR


def is_text(column: pa.Array) -> bool:
    return column.type in _TEXT_TYPES


def _is_list(column: pa.Array) -> bool:
    return hasattr(column.type, "value_type")


def _is_number(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind)


def _joined(lists: pa.Array, separator: str) -> pa.Array:
    """Join each list's items. Its nulls are left out, since Arrow would make null of the whole."""
    items = simplified(lists.flatten())
    is_valid = items.is_valid().to_numpy(zero_copy_only=False)
    stops = np.cumsum(pc.list_value_length(lists).fill_null(0).to_numpy())
    offsets = np.append(0, np.cumsum(is_valid))[np.append(0, stops)]
    return pc.binary_join(pa.ListArray.from_arrays(offsets, items.drop_null().cast(pa.string())), separator)


def as_text(column: pa.Array) -> pa.Array:
    """Return trimmed text, empty where missing. A list of words is a sentence."""
    if _is_list(column):
        column = _joined(column, " ")
    if pa.types.is_floating(column.type):
        column = pc.if_else(pc.is_nan(column), None, column)
    return pc.utf8_trim_whitespace(pc.fill_null(column.cast(pa.large_string()), ""))


def utf8_of(texts: pa.Array) -> tuple[pa.Buffer | bytes, Array]:
    """Return the bytes and offsets of what `as_text` gave."""
    _, offsets, data = texts.buffers()
    return data or b"", np.frombuffer(offsets, np.int64)[texts.offset : texts.offset + len(texts) + 1]


def as_strings(column: pa.Array) -> Array:
    """Return labels, ids or kept cells as text. A number has no more digits than it needs."""
    coded = pc.dictionary_encode(as_text(column))
    texts = coded.dictionary.to_pylist()
    if pa.types.is_floating(column.type) or pa.types.is_decimal(column.type):
        texts = list(map(canonical, texts))
    return text_array(texts, coded.indices.to_numpy())


def as_tags(column: pa.Array) -> Array:
    """Return each row's tags as they came: a list, text or a number."""
    return np.fromiter(column.to_pylist(), object, len(column))


def as_labels(column: pa.Array) -> Array:
    """Return numbers that are masked where missing, or else text."""
    if _is_list(column):
        column = _joined(column, ",")
    if not _is_number(column.type):
        return as_strings(column)
    missing = pc.is_null(column, nan_is_null=True)
    values = pc.if_else(missing, pa.scalar(0).cast(column.type), column).to_numpy(zero_copy_only=False)
    return np.ma.array(values, mask=missing.to_numpy(zero_copy_only=False))


def as_numbers(column: pa.Array, format_name: str) -> tuple[Matrix, Spelt]:
    """Return a vector with NaN for missing cells, or a matrix if the cells are lists. Text is read in this format."""
    kind = column.type
    if pa.types.is_time(kind):
        column = column.cast(pa.time64("ns")).view(pa.duration("ns"))
    if is_text(column):
        return parse_text(column, format_name)
    if pa.types.is_date(kind) or pa.types.is_timestamp(kind):
        moments = column.cast(pa.timestamp("ms"), safe=False).to_numpy(zero_copy_only=False)
        return (moments - np.datetime64(0, "ms")) / np.timedelta64(1, "D"), MOMENTS
    if pa.types.is_duration(column.type):
        return column.to_numpy(zero_copy_only=False) / np.timedelta64(1, "D"), WHOLE
    if _is_list(column):
        return _from_lists(column), WHOLE
    if is_spark_vector(kind):
        return _from_spark_vectors(column), WHOLE
    values = _floats(column)
    if np.isnan(values[0]) and np.isnan(values).all():
        return values, EMPTY
    if pa.types.is_floating(kind) and any((np.floor(part) < part).any() for part in (values[:FIRST_CELLS], values)):
        return values, FRACTIONS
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
    return read_cells(as_text(column), NUMBERS)[1]


class WeightCells(NamedTuple):
    """Parses a column of weights batch by batch, all in one format."""

    format_name: str
    misfit: str = ""
    """A cell that is a number in no format."""

    @classmethod
    def of(cls, name: str, formats: Spelt, known: set[str]) -> "WeightCells":
        """Choose the format. Those that are ``known`` from other columns decide a doubt."""
        if not formats.fitting:
            return cls(PLAIN, formats.example)
        return cls(choose_format(name, formats.fitting, formats.ambiguous, known & set(NUMBERS), final=True))

    def __call__(self, column: pa.Array, first_row: int) -> Array:
        """Return the weights, with NaN where a cell is missing."""
        if pa.types.is_primitive(column.type):
            return column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
        cells = as_text(column)
        if not self.misfit:
            return read_cells(cells, [self.format_name])[0][self.format_name]
        if (row := pc.index(cells, self.misfit).as_py()) >= 0:
            raise bad_weight(first_row + row, repr(self.misfit))
        return np.ones(len(cells))  # another batch holds the misfit, and raises
