"""In one block: the true distances of the pairs that a sieve lets through."""

from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import issparse

from rpdask.algorithms.neighbours.sieve import Sieve
from rpdask.native.jit import Array, Matrix, by_type, row_by_row
from rpdask.native.rows import operand, squared_norms
from rpdask.summaries.nearest import Nearest, none_yet

_RUN = 32  # scores that are compared at once. Nearly all runs hold no candidate.


class _Dense(NamedTuple):
    queries: Array
    rows: Array


class _Sparse(NamedTuple):
    queries: Any
    rows: Any


@by_type
def _square(pairs: Any, query: int, row: int) -> float:
    """From the differences, in float64."""
    raise TypeError("for compiled code only")


def _dense_square(pairs: _Dense, query: int, row: int) -> float:
    a, b, total = pairs.queries[query], pairs.rows[row], 0.0
    for j in range(len(a)):
        total += (np.float64(a[j]) - np.float64(b[j])) ** 2
    return total


def _sparse_square(pairs: _Sparse, query: int, row: int) -> float:
    (a, a_columns, a_starts), (b, b_columns, b_starts) = pairs
    i, j, total = np.int64(a_starts[query]), np.int64(b_starts[row]), 0.0
    i_end, j_end = np.int64(a_starts[query + 1]), np.int64(b_starts[row + 1])
    while i < i_end or j < j_end:
        in_a = i < i_end and (j == j_end or a_columns[i] <= b_columns[j])
        in_b = j < j_end and (i == i_end or b_columns[j] <= a_columns[i])
        total += ((np.float64(a[i]) if in_a else 0.0) - (np.float64(b[j]) if in_b else 0.0)) ** 2
        i, j = i + in_a, j + in_b
    return total


_square.register(_Dense, _dense_square)
_square.register(_Sparse, _sparse_square)


@row_by_row
def _measure(pairs: Any, tile: Any, limits: Array, extras: Any, start: int, squares: Array, rows: Array) -> int:
    """Keep the nearest in order. Returns how many were measured."""
    first_query, first_row, scores, lengths, unit = tile
    last, n_measured, real = squares.shape[1] - 1, 0, scores.dtype.type
    for own in range(len(scores)):
        query, line = first_query + own, scores[own]
        least = real((lengths[own] - min(limits[query], squares[query, last]) / unit) / 2)
        for run in range(0, len(line), _RUN):
            part, n_ruled_out = line[run : run + _RUN], np.int32(0)
            for k in range(len(part)):
                n_ruled_out += np.int32(part[k] < least)
            for k in range(len(part) if n_ruled_out < len(part) else 0):
                if part[k] < least:
                    continue
                row, place, n_measured = first_row + run + k, last, n_measured + 1
                square = _square(pairs, query, row) + extras[0][query] + extras[1][row]
                if square >= squares[query, last]:
                    continue
                while place and squares[query, place - 1] > square:
                    squares[query, place], rows[query, place] = squares[query, place - 1], rows[query, place - 1]
                    place -= 1
                squares[query, place], rows[query, place] = square, start + row
                least = real((lengths[own] - min(limits[query], squares[query, last]) / unit) / 2)
    return n_measured


def _in_order(X: Matrix) -> Matrix:
    return X.sorted_indices() if issparse(X) and not X.has_sorted_indices else X


class Search:
    """For some queries, in the rows' own form."""

    def __init__(self, queries: Matrix, count: int, sieve: Sieve, limits: Array, of_angles: bool) -> None:
        """``limits`` are squared distances within which each query is known to have ``count`` rows."""
        self.queries, self.count, self.sieve, self.limits = _in_order(queries), count, sieve, limits
        self.of_angles, self.prepared = of_angles, sieve.prepared(self.queries)
        self.extras = self._extras(queries)

    def _extras(self, X: Matrix) -> Array:
        """Among rows of unit length, one of zeros counts as at right angles to all."""
        return (squared_norms(X) == 0).astype(float) if self.of_angles else np.zeros(X.shape[0])

    def among(self, X: Matrix, start: int) -> Nearest:
        X, (squares, rows, n_measured) = _in_order(X), none_yet(self.queries.shape[0], self.count)
        pairs = (_Sparse if issparse(X) else _Dense)(operand(self.queries), operand(X))
        extras, limits = (np.array(self.extras), self._extras(X)), np.array(self.limits)
        for tile in self.sieve.tiles(self.prepared, X):  # type: ignore[arg-type]
            n_measured += _measure(pairs, tile, limits, extras, start, squares, rows)
        return Nearest(squares, rows, n_measured)
