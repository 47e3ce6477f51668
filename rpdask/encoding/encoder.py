"""From a table's cells to features, for all columns at once."""

from collections.abc import Sequence

import numpy as np
import scipy.sparse as sp

from rpdask.encoding.columns import Categorical, Column, Date, Number, Numeric, Words, gives_sparse_rows, width_of
from rpdask.encoding.text import Strings, count_terms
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
        self.has_dates = any(isinstance(column, Date) for column in columns)

        widths = np.array([column.width for column in self.numbers], np.int64)
        shifts = np.array([column.first for column in self.numbers], np.int64) - (np.cumsum(widths) - widths)
        self.number_features = np.arange(widths.sum()) + np.repeat(shifts, widths)
        fills = [column.fill if isinstance(column, Number) else np.nan for column in self.numbers]
        self._fills = np.repeat(fills, widths)
        self._category_firsts = np.array([column.first for column in self.categories], np.int64)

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

    def __call__(self, numbers: Matrix, offsets: Array, texts: Strings) -> Matrix:
        """Return the features.

        ``numbers`` has its columns side by side. ``offsets`` has a line for each categorical column, with what its
        ``offset_of`` gives. ``texts`` has one column of words after the other.
        """
        n_rows = numbers.shape[0]
        n_categories = len(self.categories)
        indicated = _indicated_features(offsets, self._category_firsts)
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
            counts = count_terms(texts, n_rows, column.ngrams, column.width, column.canonical, column.char_ngrams)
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


@compiled
def _indicated_features(offsets: Array, firsts: Array) -> Array:
    """Return for each row and categorical column the feature that is 1, or else -1."""
    features = np.empty(offsets.shape[::-1], np.int64)
    for row in range(len(features)):
        for column, first in enumerate(firsts):
            offset = offsets[column, row]
            features[row, column] = first + offset if offset >= 0 else -1
    return features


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
