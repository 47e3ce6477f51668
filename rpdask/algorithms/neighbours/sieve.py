"""Lower bounds on the distances between queries and rows, from one matrix product.

Centred, a row is its coordinates p along some orthonormal axes and a remainder of length r. Then
``|p - p'|^2 + (r - r')^2`` is at most a squared distance. With no axes, p is the whole row, and only rounding is lost.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rpdask.maps.distances import DensePairs, pairs_with
from rpdask.native.jit import Array, Matrix, compiled_sums
from rpdask.native.matrices import slice_rows
from rpdask.native.rows import squared_norms

_TILE_ROWS, _TILE_QUERIES = 1024, 256  # their products stay near the cache until they are looked at
# Of the squared lengths. Equal values err alike, so these allow for the worst: of BLAS's runs of some hundred float32
# terms, and of a float64 sum of millions.
_ROUNDING, _SPARSE_ROUNDING = 6e-5, 1e-8
_DENSIFIED_ENTRIES = 2**20  # of sparse rows at a time, for queries that are dense enough
_UNDERFLOW = 1e-30  # what float32 products may lose, of rows that are tiny beside the others


class Tile(NamedTuple):
    """The bound for a pair is ``(lengths[query] - 2 * scores[query, row]) * unit``."""

    first_query: int
    first_row: int
    scores: Array
    lengths: Array
    unit: float


@compiled_sums
def _scaled(X: Array, origin: Array, factor: float, out: Array) -> Array:
    lengths, factor = np.empty(len(X)), X.dtype.type(factor)
    for i in range(len(X)):
        total = 0.0
        for j in range(X.shape[1]):
            out[i, j] = (X[i, j] - origin[j]) * factor
            total += np.float64(out[i, j]) ** 2
        lengths[i] = total
    return lengths


@dataclass(frozen=True)
class DenseSieve:
    origin: Array
    spread: float
    """A typical distance from the origin. Rows are divided by it, so that float32 holds their products."""
    axes: Array | None

    def _lines(self, X: Array) -> tuple[Array, Array]:
        """Each row's p and r, with a free last column; and its squared length, less what rounding may add."""
        centred = np.zeros((len(X), X.shape[1] + 2 * (self.axes is None)), np.float32)
        lengths = _scaled(X, self.origin.astype(X.dtype), 1 / self.spread, centred)
        if self.axes is None:
            return centred, (1 - _ROUNDING) * lengths - _UNDERFLOW
        lines = np.empty((len(X), self.axes.shape[1] + 2), np.float32)
        lines[:, :-2] = coordinates = centred @ self.axes
        lines[:, -2] = np.sqrt(np.maximum(lengths - squared_norms(coordinates), 0) + _ROUNDING * lengths)
        return lines, (1 - _ROUNDING) * lengths - _UNDERFLOW

    @np.errstate(over="ignore", invalid="ignore")
    def prepared(self, queries: Array) -> tuple[Array, Array]:
        lines, lengths = self._lines(queries)
        lines[:, -1] = 1
        return lines, lengths

    def tiles(self, prepared: tuple[Array, Array], X: Array) -> Iterator[Tile]:
        (queries, query_lengths), room = prepared, np.empty(_TILE_QUERIES * _TILE_ROWS, np.float32)
        with np.errstate(over="ignore", invalid="ignore"):  # a bound that is not a number rules nothing out
            for first_row in range(0, len(X), _TILE_ROWS):
                lines, lengths = self._lines(X[first_row : first_row + _TILE_ROWS])
                lines[:, -1] = -lengths / 2
                for first in range(0, len(queries), _TILE_QUERIES):
                    own = queries[first : first + _TILE_QUERIES]
                    scores = np.matmul(own, lines.T, out=room[: len(own) * len(lines)].reshape(len(own), -1))
                    yield Tile(first, first_row, scores, query_lengths[first:], self.spread**2)


class SparseSieve:
    """Sparse rows share few columns, so their own products cost less than those of any projection."""

    def prepared(self, queries: Matrix) -> tuple[object, Array]:
        return pairs_with(queries.astype(float), np.float64, centred=False), _shortened(queries)

    def tiles(self, prepared: tuple, X: Matrix) -> Iterator[Tile]:
        pairs, query_lengths = prepared
        height = max(_TILE_QUERIES // 4, _TILE_ROWS * _TILE_QUERIES // len(query_lengths))
        if isinstance(pairs, DensePairs):
            height = min(height, _DENSIFIED_ENTRIES // X.shape[1])
        for first_row in range(0, X.shape[0], height):
            rows = slice_rows(X, first_row, min(first_row + height, X.shape[0]))
            scores = pairs.products(pairs.prepare(rows))
            scores -= _shortened(rows)[:, None] / 2
            yield Tile(0, first_row, np.ascontiguousarray(scores.T), query_lengths, 1.0)


def _shortened(X: Matrix) -> Array:
    return (1 - _SPARSE_ROUNDING) * squared_norms(X)


Sieve = DenseSieve | SparseSieve
