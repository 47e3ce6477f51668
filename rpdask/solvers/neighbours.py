"""Exact nearest neighbours, for which a projection rules out nearly all rows.

Lower bounds on the distances between queries and rows, from one matrix product.

Centred, a row is its coordinates p along some orthonormal axes and a remainder of length r. Then
``|p - p'|^2 + (r - r')^2`` is at most a squared distance. With no axes, p is the whole row, and only rounding is lost.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.sparse import issparse

from rpdask.datasets.subsets import weighty_rows
from rpdask.engine.outputs import in_order, measured_row_bytes, random_numbers, take
from rpdask.engine.partitions import Block
from rpdask.engine.persist import max_rows_to_sample, persisted, with_matrix
from rpdask.engine.reduce import Reduction
from rpdask.engine.rows import Rows
from rpdask.native.jit import Array, Matrix, by_type, compiled, compiled_sums, row_by_row
from rpdask.native.matrices import BLOCK_BYTES, check_squarable, slice_rows, stack_rows
from rpdask.native.products import operand, squared_norms
from rpdask.solvers.pca import axes_of_sample
from rpdask.transforms.distances import DensePairs, pairs_with
from rpdask.transforms.projections.base import typical_row
from rpdask.transforms.scalers import UnitLength
from rpdask.transforms.step import Step, applied


class Nearest(NamedTuple):
    squares: Array
    """Of the distances, rising along each query's line. Free places at its end hold infinity."""
    rows: Array
    n_measured: int
    """The pairs whose true distance was computed."""


def none_yet(n_queries: int, count: int) -> Nearest:
    return Nearest(np.full((n_queries, count), np.inf), np.full((n_queries, count), -1), 0)


def merge_nearest(earlier: Nearest, later: Nearest) -> Nearest:
    squares, rows = _merged(*earlier[:2], *later[:2])
    return Nearest(squares, rows, earlier.n_measured + later.n_measured)


@compiled
def _merged(squares: Array, rows: Array, later_squares: Array, later_rows: Array) -> tuple[Array, Array]:
    out, out_rows = np.empty_like(squares), np.empty_like(rows)
    for query in range(len(out)):
        i = j = 0
        for place in range(out.shape[1]):
            if squares[query, i] <= later_squares[query, j]:
                out[query, place], out_rows[query, place], i = squares[query, i], rows[query, i], i + 1
            else:
                out[query, place], out_rows[query, place], j = later_squares[query, j], later_rows[query, j], j + 1
    return out, out_rows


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


_SAMPLED_SHARE, _FEWEST_SAMPLED, _MOST_SAMPLED = 1 / 16, 256, 2**15  # a larger sample bounds the distances better
_ROWS_FOR_AXES = 8192  # better axes would hardly rule out more
_WIDTHS = 16, 32, 48, 64, 96, 128, 192, 256  # that "auto" chooses among
_TRIED_QUERIES = 64  # enough to tell which sieve lets fewer rows through
# In multiplications of a matrix product: looking at one score, and one column of a true distance.
_COST_OF_A_LOOK, _COST_OF_A_COLUMN = 12, 10
_MOST_QUERIES = 8192  # in one pass. By then, reading and projecting the rows is the small part.


@dataclass
class _Double(Step):
    width: int

    def __call__(self, X: Matrix) -> Array:
        return X.astype(float)


def _nearest_in(block: Block, search: Search) -> Nearest:
    check_squarable(block.X, block.start)
    return search.among(block.X, block.start)


@dataclass(frozen=True)
class Index:
    given: Rows
    data: Rows
    """Those of the given rows that weigh something, as they are compared."""
    of_angles: bool
    sample: Matrix
    sieves: Sequence[Sieve]
    """Those to choose among."""

    @classmethod
    def of(cls, given: Rows, of_angles: bool, width: int | str | None, seed: int) -> "Index":
        """``width`` is the number of axes, or "auto", or None for no projection."""
        data = weighty_rows(given).features_only()
        size = int(np.clip(_SAMPLED_SHARE * data.n_rows, _FEWEST_SAMPLED, _MOST_SAMPLED))
        sample = take(data, random_numbers(data, min(size, max_rows_to_sample(data)), seed), "sample-rows").X
        if of_angles:  # rows far from zero all point nearly one way, and float32 could not tell their angles
            steps = [*[_Double(data.n_features)] * (typical_row(sample) is not None), UnitLength(data.n_features)]
            data, sample = data.map(*steps), applied(steps, sample)
        return cls(
            given.features_only(),
            data,
            of_angles,
            sample,
            [SparseSieve()] if data.sparse else _dense_sieves(sample, width, seed),
        )

    @contextmanager
    def ready_for(self, queries: Rows, count: int) -> Iterator["Index"]:
        """With its rows at hand, if so many queries take several passes."""
        if queries.n_rows <= self.queries_a_pass(queries, count):
            yield self
            return
        with persisted(self.data) as rows:
            yield replace(self, data=rows)

    def queries_a_pass(self, queries: Rows, count: int) -> int:
        row_bytes = max(map(measured_row_bytes, (self.data, queries)))
        return int(np.clip(BLOCK_BYTES / (row_bytes + 16 * count), 1, _MOST_QUERIES))

    def nearest(self, queries: Matrix, count: int) -> Nearest:
        check_squarable(queries, 0)
        queries = queries.astype(np.result_type(queries.dtype, self.sample.dtype), copy=False)
        queries = UnitLength(queries.shape[1])(queries) if self.of_angles else queries
        queries = sp.csr_array(queries) if self.data.sparse else queries.toarray() if sp.issparse(queries) else queries
        sieve, unlimited = self._cheapest(queries, count), np.full(queries.shape[0], np.inf)
        if count <= self.sample.shape[0] < self.data.n_rows:
            sample = with_matrix(self.data, self.sample)
            limits = self._pass(sample, Search(queries, count, sieve, unlimited, self.of_angles)).squares[:, -1]
            found = self._pass(self.data, Search(queries, count, sieve, limits, self.of_angles))
            if (found.squares[:, -1] <= limits).all():  # as they are unless the rows have changed since the sample
                return found
        return self._pass(self.data, Search(queries, count, sieve, unlimited, self.of_angles))

    def _pass(self, data: Rows, search: Search) -> Nearest:
        size = 16 * search.queries.shape[0] * search.count
        return Reduction("neighbours", _nearest_in, merge_nearest, summary_bytes=size).over(data, search)

    def _cheapest(self, queries: Matrix, count: int) -> Sieve:
        """By the share of the sample that each lets through, for some of these queries."""
        n_queries, width = queries.shape
        if len(self.sieves) == 1 or n_queries < _TRIED_QUERIES or count > self.sample.shape[0]:
            return self.sieves[0]
        some = np.ascontiguousarray(queries[:: n_queries // _TRIED_QUERIES][:_TRIED_QUERIES])
        best = self.sieves[0]
        plain = Search(some, count, best, np.full(len(some), np.inf), self.of_angles).among(self.sample, 0)
        least, rows = float(width + _COST_OF_A_LOOK), self.sample[:: 1 + len(self.sample) // _ROWS_FOR_AXES]
        for sieve in self.sieves[1:]:
            assert isinstance(sieve, DenseSieve)
            assert sieve.axes is not None
            cost = sieve.axes.shape[1] * (1 + width / n_queries) + _COST_OF_A_LOOK
            if cost >= least:
                break
            search = Search(some, count, sieve, plain.squares[:, -1], self.of_angles)
            cost += (
                _COST_OF_A_COLUMN
                * width
                * search.among(np.ascontiguousarray(rows), 0).n_measured
                / len(rows)
                / len(some)
            )
            best, least = (sieve, cost) if cost < least else (best, least)
        return best


def _dense_sieves(sample: Array, width: int | str | None, seed: int) -> Sequence[Sieve]:
    """With "auto", the first has no axes."""
    check_squarable(sample, 0)
    some = np.ascontiguousarray(sample[:: -(-len(sample) // _ROWS_FOR_AXES)])
    origin = some.mean(axis=0, dtype=float).astype(sample.dtype)
    plain = DenseSieve(origin, float(np.median(squared_norms(some - origin))) ** 0.5 or 1.0, None)
    widths = [width] if isinstance(width, int) else list(_WIDTHS) * (width == "auto" and len(sample) > _FEWEST_SAMPLED)
    if not (widths := [own for own in widths if (1 + (width == "auto")) * own < sample.shape[1]]):
        return [plain]
    axes = axes_of_sample(some, np.ones(len(some)), widths[-1], seed).axes
    return [plain] * (width == "auto") + [replace(plain, axes=axes[:, :own].astype(np.float32)) for own in widths]


class Found(NamedTuple):
    start: int
    """The number of the first query."""
    distances: Array
    rows: Array
    n_measured: int


def search(index: Index, queries: Rows | None, count: int) -> Iterator[Found]:
    """With no queries, each row is one, and is left out of its own answer."""
    source, start = queries or index.given, 0
    with index.ready_for(source, count) as index:
        blocks = (batch.X for batch in in_order(replace(source, obs={}), "queries"))
        for X in _regrouped(blocks, index.queries_a_pass(source, count)):
            squares, rows, n_measured = index.nearest(X, count + (queries is None))
            rows = index.data.given_numbers(rows.ravel()).reshape(rows.shape)
            if queries is None:
                itself = rows == start + np.arange(len(rows))[:, None]
                itself[:, -1] |= ~itself.any(axis=1)  # so many copies came before it
                squares, rows = (own[~itself].reshape(-1, count) for own in (squares, rows))
            yield Found(start, squares / 2 if index.of_angles else np.sqrt(squares), rows, n_measured)
            start += len(rows)


def _regrouped(blocks: Iterable[Matrix], height: int) -> Iterator[Matrix]:
    parts, room = list[Matrix](), height
    for X in blocks:
        while X.shape[0] >= room:
            yield stack_rows([*parts, slice_rows(X, 0, room)])
            X, parts, room = slice_rows(X, room, X.shape[0]), [], height
        parts, room = [*parts, X], room - X.shape[0]
    if room < height:
        yield stack_rows(parts)
