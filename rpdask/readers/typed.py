"""An Arrow column as numbers, as text or as labels, whatever its type."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse as sp

from rpdask.errors import InputError
from rpdask.native.jit import Array, Matrix
from rpdask.native.matrices import as_block, float_type
from rpdask.readers.cells import ANY, DATES, WHOLE, Spelt, read_text, spelt_as_floats
from rpdask.store.labels import text_array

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
