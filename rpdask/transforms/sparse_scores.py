"""Linear scores whose weights are mostly zero, as those of many classes on text are."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import scipy.sparse as sp

from rpdask.errors import InputError
from rpdask.native.bitmaps import Bitmap, rank_of
from rpdask.native.jit import Array, Matrix, compiled_sums, row_by_row
from rpdask.native.matrices import csr
from rpdask.native.products import operand
from rpdask.native.vectors import prefetch
from rpdask.transforms.step import LinearScores, Step

FEW_WEIGHTS = 2**16  # take half a MB, and are simpler to read as they are
_WORTH_SPARSITY = 0.6  # of the dense size. Sparse weights predict more slowly.
_BYTES_OF_A_LINE = 8  # its feature and its start
_LINES_AT_ONCE = 64


@dataclass
class SparseScores(Step):
    """``X @ weights + intercepts``. Each of the ``features`` has a *line* of weights, in the order of the scores."""

    n_features: int
    features: Array
    starts: Array
    """Of each line, and then the end of the last."""
    columns: Array
    values: Array
    intercepts: Array

    def __post_init__(self) -> None:
        self.width = len(self.intercepts)
        lengths = np.diff(self.starts.astype(np.int64))
        are_lines = len(lengths) == len(self.features) and lengths.min(initial=0) >= 0
        are_within = self.features.max(initial=0) < self.n_features and self.columns.max(initial=0) < self.width
        are_unsigned = {self.features.dtype.kind, self.starts.dtype.kind, self.columns.dtype.kind} == {"u"}
        if not (are_lines and are_within and are_unsigned and self.starts[-1] == len(self.columns) == len(self.values)):
            raise InputError("The sparse weights are damaged.")

    @classmethod
    def of(cls, weights: Matrix, intercepts: Array, full_from: float = 1.0) -> "SparseScores":
        """Lines with the share ``full_from`` of their weights are filled up with zeros, and then go faster."""
        n_features, width = weights.shape
        by_score = sp.csc_array(weights)
        used = Bitmap.of(by_score.indices, n_features)
        lines = csr(by_score.data, used.ranks(by_score.indices), by_score.indptr, used.size).tocsc()
        lengths = np.diff(lines.indptr)
        starts = np.append(0, np.cumsum(np.where(lengths >= full_from * width, width, lengths)))
        starts = starts.astype(np.promote_types(np.uint32, np.min_scalar_type(starts[-1])))
        columns = np.empty(starts[-1], np.min_scalar_type(width - 1))
        values = np.zeros(starts[-1], lines.dtype)
        _fill_lines(operand(lines), width, starts, columns, values)
        return cls(n_features, used.members().astype(np.uint32), starts, columns, values, intercepts)

    @property
    def weights(self) -> Matrix:
        """A CSC array with a column for each score."""
        lines = csr(self.values.astype(float), self.columns.astype(np.int32), self.starts, self.width).tocsc()
        features = self.features.astype(lines.indices.dtype)[lines.indices]
        return sp.csc_array((lines.data, features, lines.indptr), (self.n_features, self.width))

    @cached_property
    def _used(self) -> Bitmap:
        return Bitmap.of(self.features, self.n_features)

    def __call__(self, X: Matrix) -> Array:
        scores = np.empty((X.shape[0], self.width))
        self.write(X if sp.issparse(X) else sp.csr_array(X), 0, scores)
        return scores

    def write(self, X: Matrix, first_row: int, scores: Array) -> None:
        """Write those of sparse rows, from ``first_row`` on."""
        lines = self.starts, self.columns, self.values
        _write_scores(operand(X), first_row, self._used, lines, self.intercepts, scores)


Linear: TypeAlias = LinearScores | SparseScores


def linear_scores(weights: Matrix, intercepts: Array) -> Linear:
    """Return them in the form that suits these dense or sparse weights."""
    n_features, width = weights.shape
    if n_features * width > FEW_WEIGHTS:
        if sp.issparse(weights) and np.array_equal(weights.data, weights.data.astype(np.float32)):
            weights = weights.astype(np.float32)
        n_weights = weights.nnz if sp.issparse(weights) else np.count_nonzero(weights)
        size = n_weights * (weights.dtype.itemsize + np.min_scalar_type(width - 1).itemsize)
        if size + _BYTES_OF_A_LINE * min(n_weights, n_features) < _WORTH_SPARSITY * 8 * n_features * width:
            return SparseScores.of(weights, intercepts)
    return LinearScores(dense(weights), intercepts)


def dense(weights: Matrix) -> Array:
    return np.ascontiguousarray(weights.toarray(order="C") if sp.issparse(weights) else weights, float)


@row_by_row
def _fill_lines(lines: Any, width: int, starts: Array, columns: Array, values: Array) -> None:
    old_values, old_columns, old_starts = lines
    for line in range(len(starts) - 1):
        start = np.int64(starts[line])
        is_full = np.int64(starts[line + 1]) - start == width
        for column in range(width * is_full):
            columns[start + column] = column
        for offset, entry in enumerate(range(old_starts[line], old_starts[line + 1])):
            position = start + (np.int64(old_columns[entry]) if is_full else offset)
            columns[position] = old_columns[entry]
            values[position] = old_values[entry]


@compiled_sums
def _write_scores(X: Any, first_row: int, used: Bitmap, lines: Any, intercepts: Array, scores: Array) -> None:
    _, _, indptr = X
    spans = np.empty((_LINES_AT_ONCE, 2), np.uint64)
    for row in range(len(scores)):
        for column in range(len(intercepts)):
            scores[row, column] = intercepts[column]
        stop = np.int64(indptr[first_row + row + 1])
        for first in range(np.int64(indptr[first_row + row]), stop, _LINES_AT_ONCE):
            _add_lines(X, first, min(stop - first, _LINES_AT_ONCE), used, lines, spans, scores, row)


@row_by_row
def _add_lines(X: Any, first: int, count: int, used: Bitmap, lines: Any, spans: Array, scores: Array, row: int) -> None:
    """All lines are asked for before any is added, so that their loads from memory overlap."""
    row_values, features, _ = X
    starts, columns, values = lines
    of_row = scores[row]
    width = np.uint64(len(of_row))
    for entry in range(count):
        line = rank_of(used, features[np.uint64(first + entry)])
        spans[entry, 0] = starts[np.uint64(max(line, 0))]
        spans[entry, 1] = starts[np.uint64(line + 1)]
        prefetch(values, np.int64(spans[entry, 0]))
        prefetch(columns, np.int64(spans[entry, 0]))
    for entry in range(count):
        value = np.float64(row_values[np.uint64(first + entry)])
        start, stop = spans[entry, 0], spans[entry, 1]
        if stop - start == width:
            for column in range(width):
                of_row[column] += value * values[start + column]
        else:
            for position in range(start, stop):
                of_row[columns[position]] += value * values[position]
