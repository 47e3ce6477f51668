"""From a table's cells to features. An encoder is its list of *columns*, as stores and models keep it.

A column has a ``name`` and a ``kind``, and fills ``width`` features from number ``first`` on. All columns of words
share the last features.
"""

import re
from collections.abc import Sequence
from typing import Any
from unicodedata import normalize

import numpy as np
import scipy.sparse as sp

from rpdask.encoding.text import Strings, count_terms, crc32, fnv
from rpdask.native.jit import Array, Matrix, compiled
from rpdask.native.matrices import csr

Column = dict[str, Any]
NUMBER_KINDS, CATEGORY_KINDS, WORDS = ("number", "date", "list"), ("text", "hashed"), "words"
HIDDEN_LEVEL = ""  # in place of one that a model must not give away. Its feature is always zero.
_DENSE_INDICATORS = 512  # with more, and more than numbers, sparse rows are the smaller


def number_column(name: str, mean: float) -> Column:
    return {
        "name": name,
        "kind": "number",
        "width": 1,
        "spelling": "decimal point",
        "fill": float(mean),
        "empty": False,
    }


def other_spellings(level: str) -> set[str]:
    """pandas writes 7 as 7.0 in a column with gaps, and macOS writes accents apart from their letters."""
    if whole := re.fullmatch(r"(-?\d+)(\.0)?", level):
        return {whole[1], f"{whole[1]}.0"} - {level}
    return {normalize("NFC", level), normalize("NFD", level)} - {level}


def level_places(column: Column) -> dict[str, int]:
    """For each text that stands for one of the column's levels, its place."""
    exact = {level: place for place, level in enumerate(column.get("levels", ())) if level != HIDDEN_LEVEL}
    return {other: place for level, place in exact.items() for other in other_spellings(level)} | exact


def laid_out(columns: Sequence[Column]) -> list[Column]:
    """The columns in their order, with their ``first`` features."""
    placed, first = [], 0
    for column in columns:
        placed.append(column | {"first": first})
        first += 0 if column["kind"] == WORDS else column["width"]
    return [column | {"first": first} if column["kind"] == WORDS else column for column in placed]


def width_of(columns: Sequence[Column]) -> int:
    return max((column["first"] + column["width"] for column in columns), default=0)


def gives_sparse_rows(columns: Sequence[Column]) -> bool:
    if any(column["kind"] == WORDS or column.get("sparse") for column in columns):
        return True
    n_numbers = sum(column["width"] for column in columns if column["kind"] in NUMBER_KINDS)
    return width_of(columns) - n_numbers > max(_DENSE_INDICATORS, n_numbers)


@compiled
def _level_keys(utf8: Array, offsets: Array, columns: Array) -> Array:
    keys = np.empty(len(columns), np.uint64)
    for i in range(len(keys)):
        keys[i] = fnv(utf8, offsets[i], offsets[i + 1]) + np.uint64(columns[i])
    return keys


@compiled
def _indicated(utf8: Array, offsets: Array, ranges: Array, keys: Array, features: Array, out: Array) -> None:
    """Each cell's feature, or -1. A column has a first feature, and a width if it is hashed; else ``keys`` tell."""
    for column in range(out.shape[1]):
        first, width = ranges[column, 0], ranges[column, 1]
        for row in range(len(out)):
            start, stop = offsets[column * len(out) + row], offsets[column * len(out) + row + 1]
            if start == stop:
                out[row, column] = -1
            elif width:
                out[row, column] = first + (crc32(utf8, start, stop) & width - 1)
            else:
                key, low, high = fnv(utf8, start, stop) + np.uint64(column), 0, len(keys)
                while low < high:
                    middle = (low + high) // 2
                    low, high = (middle + 1, high) if keys[middle] < key else (low, middle)
                out[row, column] = features[low] if low < len(keys) and keys[low] == key else -1


@compiled
def _entries(numbers: Array, places: Array, indicated: Array) -> tuple[Array, Array, Array]:
    """Sparse rows of both. The features of either rise along a row, so they are merged."""
    n_numbers, n_categories = numbers.shape[1], indicated.shape[1]
    most, count = len(numbers) * (n_numbers + n_categories), 0
    values, features, starts = np.empty(most, numbers.dtype), np.empty(most, np.int32), np.zeros(len(numbers) + 1, "i8")
    for row in range(len(numbers)):
        j, k = 0, 0
        while j < n_numbers or k < n_categories:
            if k == n_categories or (j < n_numbers and places[j] < indicated[row, k]):
                values[count], features[count] = numbers[row, j], places[j]
                count, j = count + (numbers[row, j] != 0), j + 1
            else:
                values[count], features[count] = 1, indicated[row, k]
                count, k = count + (indicated[row, k] >= 0), k + 1
        starts[row + 1] = count
    return values[:count], features[:count], starts


class Encoder:
    def __init__(self, columns: Sequence[Column]) -> None:
        self.columns, self.width, self.sparse = columns, width_of(columns), gives_sparse_rows(columns)
        self.numbers = [column for column in columns if column["kind"] in NUMBER_KINDS]
        self.categories = [column for column in columns if column["kind"] in CATEGORY_KINDS]
        self.words = [column for column in columns if column["kind"] == WORDS]
        widths = np.array([column["width"] for column in self.numbers], np.int64)
        shifts = np.array([column["first"] for column in self.numbers], np.int64) - (np.cumsum(widths) - widths)
        self.places = np.arange(widths.sum()) + np.repeat(shifts, widths)
        self.fills = np.repeat([column.get("fill", np.nan) for column in self.numbers], widths)
        ranges = [(column["first"], column["width"] * (column["kind"] == "hashed")) for column in self.categories]
        self.ranges, self.keys, self.features = (
            np.array(ranges, np.int64),
            np.empty(0, np.uint64),
            np.empty(0, np.int64),
        )
        levels = [
            (level, number, column["first"] + place)
            for number, column in enumerate(self.categories)
            for level, place in level_places(column).items()
        ]
        if levels:
            names, numbers, features = zip(*levels, strict=True)
            order = np.argsort(keys := _level_keys(*Strings.of(names), np.array(numbers)))
            self.keys, self.features = keys[order], np.array(features)[order]

    def filled(self, numbers: Matrix) -> Matrix:
        """With the training means for NaN."""
        values = numbers.data if sp.issparse(numbers) else numbers
        if not (missing := np.isnan(values)).any():
            return numbers
        if sp.issparse(numbers):
            values = np.where(missing, self.fills[numbers.indices], values).astype(values.dtype)
            return csr(values, numbers.indices, numbers.indptr, numbers.shape[1])
        return np.where(missing, self.fills.astype(values.dtype), values)

    def __call__(self, numbers: Matrix, texts: Strings) -> Matrix:
        """``numbers`` has its columns side by side; ``texts`` has one after the other, first categories, then words."""
        n_rows, n_categories = numbers.shape[0], len(self.categories)
        indicated = np.empty((n_rows, n_categories), np.int64)
        if n_categories:
            _indicated(*texts, self.ranges, self.keys, self.features, indicated)
        if not self.sparse:
            return self._dense(numbers.toarray() if sp.issparse(numbers) else numbers, indicated)
        parts = []
        if sp.issparse(numbers):
            parts.append(csr(numbers.data, self.places[numbers.indices], numbers.indptr, self.width))
            numbers = np.empty((n_rows, 0), numbers.dtype)
        if numbers.shape[1] or n_categories:
            values, features, starts = _entries(np.require(numbers, requirements=["C", "W"]), self.places, indicated)
            parts.append(csr(values, features, starts, self.width))
        if self.words:
            cells, column = texts.between(n_categories * n_rows, len(texts.offsets) - 1), self.words[0]
            counts = count_terms(cells, n_rows, column["ngrams"], column["width"])
            counts.indices += column["first"]
            parts.append(csr(counts.data.astype(numbers.dtype, copy=False), counts.indices, counts.indptr, self.width))
        return sum(parts[1:], parts[0])

    def _dense(self, numbers: Array, indicated: Array) -> Array:
        if not self.categories:
            return numbers
        X, present = np.zeros((len(numbers), self.width), numbers.dtype), indicated >= 0
        X[:, self.places], X[present.nonzero()[0], indicated[present]] = numbers, 1
        return X
