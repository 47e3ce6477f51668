"""From a table's cells to features, for all columns at once."""

from collections.abc import Sequence

import numpy as np
import scipy.sparse as sp

from rpdask.encoding.columns import Categorical, Column, Number, Numeric, OneHot, Words, gives_sparse_rows, width_of
from rpdask.encoding.text import Strings, count_terms, crc32, fnv
from rpdask.native.jit import Array, Matrix, compiled
from rpdask.native.matrices import csr


class Encoder:
    def __init__(self, columns: Sequence[Column]) -> None:
        self.columns = columns
        self.width = width_of(columns)
        self.sparse = gives_sparse_rows(columns)
        self.numbers = [column for column in columns if isinstance(column, Numeric)]
        self.categories = [column for column in columns if isinstance(column, Categorical)]
        self.words = [column for column in columns if isinstance(column, Words)]

        widths = np.array([column.width for column in self.numbers], np.int64)
        shifts = np.array([column.first for column in self.numbers], np.int64) - (np.cumsum(widths) - widths)
        self.number_features = np.arange(widths.sum()) + np.repeat(shifts, widths)
        fills = [column.fill if isinstance(column, Number) else np.nan for column in self.numbers]
        self._fills = np.repeat(fills, widths)
        buckets = [(column.first, column.width if column.is_hashed else 0) for column in self.categories]
        self._buckets = np.array(buckets, np.int64)
        self._level_keys, self._level_features = _level_table(self.categories)

    def imputed(self, numbers: Matrix) -> Matrix:
        """Return them with the training means for NaN."""
        values = numbers.data if sp.issparse(numbers) else numbers
        missing = np.isnan(values)
        if not missing.any():
            return numbers
        if sp.issparse(numbers):
            values = np.where(missing, self._fills[numbers.indices], values).astype(values.dtype)
            return csr(values, numbers.indices, numbers.indptr, numbers.shape[1])
        return np.where(missing, self._fills.astype(values.dtype), values)

    def __call__(self, numbers: Matrix, texts: Strings) -> Matrix:
        """``numbers`` has its columns side by side; ``texts`` has one after the other, first categories, then words."""
        n_rows = numbers.shape[0]
        n_categories = len(self.categories)
        indicated = np.empty((n_rows, n_categories), np.int64)
        if n_categories:
            _find_indicators(*texts, self._buckets, self._level_keys, self._level_features, indicated)
        if not self.sparse:
            return self._dense(numbers.toarray() if sp.issparse(numbers) else numbers, indicated)
        parts = []
        if sp.issparse(numbers):
            parts.append(csr(numbers.data, self.number_features[numbers.indices], numbers.indptr, self.width))
            numbers = np.empty((n_rows, 0), numbers.dtype)
        if numbers.shape[1] or n_categories:
            numbers = np.require(numbers, requirements=["C", "W"])
            values, features, starts = _sparse_entries(numbers, self.number_features, indicated)
            parts.append(csr(values, features, starts, self.width))
        if self.words:
            column = self.words[0]
            cells = texts.between(n_categories * n_rows, len(texts.offsets) - 1)
            counts = count_terms(cells, n_rows, column.ngrams, column.width)
            counts.indices += column.first
            parts.append(csr(counts.data.astype(numbers.dtype, copy=False), counts.indices, counts.indptr, self.width))
        return sum(parts[1:], parts[0])

    def _dense(self, numbers: Array, indicated: Array) -> Array:
        if not self.categories:
            return numbers
        X = np.zeros((len(numbers), self.width), numbers.dtype)
        X[:, self.number_features] = numbers
        present = indicated >= 0
        X[present.nonzero()[0], indicated[present]] = 1
        return X


def _level_table(categories: Sequence[Categorical]) -> tuple[Array, Array]:
    """Return the sorted keys of all levels, and their features."""
    levels = [
        (level, index, column.first + offset)
        for index, column in enumerate(categories)
        if isinstance(column, OneHot)
        for level, offset in column.offsets.items()
    ]
    if not levels:
        return np.empty(0, np.uint64), np.empty(0, np.int64)
    names, indices, features = zip(*levels, strict=True)
    keys = _level_keys(*Strings.of(names), np.array(indices))
    order = np.argsort(keys)
    return keys[order], np.array(features)[order]


@compiled
def _level_keys(utf8: Array, offsets: Array, columns: Array) -> Array:
    keys = np.empty(len(columns), np.uint64)
    for i in range(len(keys)):
        keys[i] = fnv(utf8, offsets[i], offsets[i + 1]) + np.uint64(columns[i])
    return keys


@compiled
def _find_indicators(utf8: Array, offsets: Array, buckets: Array, keys: Array, features: Array, out: Array) -> None:
    """Write each cell's feature, or -1. ``buckets`` has each column's first feature, and its width if it is hashed."""
    for column in range(out.shape[1]):
        first = buckets[column, 0]
        width = buckets[column, 1]
        for row in range(len(out)):
            start = offsets[column * len(out) + row]
            stop = offsets[column * len(out) + row + 1]
            if start == stop:
                out[row, column] = -1
            elif width:
                out[row, column] = first + (crc32(utf8, start, stop) & width - 1)
            else:
                key = fnv(utf8, start, stop) + np.uint64(column)
                low = 0
                high = len(keys)
                while low < high:
                    middle = (low + high) // 2
                    low, high = (middle + 1, high) if keys[middle] < key else (low, middle)
                out[row, column] = features[low] if low < len(keys) and keys[low] == key else -1


@compiled
def _sparse_entries(numbers: Array, number_features: Array, indicated: Array) -> tuple[Array, Array, Array]:
    """Return both as sparse rows. The features of either rise along a row, so they are merged."""
    n_rows, n_numbers = numbers.shape
    n_categories = indicated.shape[1]
    values = np.empty(n_rows * (n_numbers + n_categories), numbers.dtype)
    features = np.empty(len(values), np.int32)
    starts = np.zeros(n_rows + 1, np.int64)
    count = 0
    for row in range(n_rows):
        j = k = 0
        while j < n_numbers or k < n_categories:
            if k == n_categories or (j < n_numbers and number_features[j] < indicated[row, k]):
                values[count] = numbers[row, j]
                features[count] = number_features[j]
                count += numbers[row, j] != 0
                j += 1
            else:
                values[count] = 1
                features[count] = indicated[row, k]
                count += indicated[row, k] >= 0
                k += 1
        starts[row + 1] = count
    return values[:count], features[:count], starts
