"""Exact nearest neighbours by filter and refine: a cheap lower bound rules out nearly all rows.

Centred, a row x is its coordinates p along some principal axes, and a remainder of length r. Then

    |p - p'|^2 + (r - r')^2 <= |x - x'|^2

and one float32 matrix product gives the left side for many pairs. With no axes, p is the whole row.

1. Choose the number of axes that costs least, by trying a few queries on a sample of the rows.
2. Search the sample. That gives each query a distance within which its neighbours must lie.
3. In one pass, compute the true distance only where the bound is below both that and the k-th best so far.

Faloutsos, Ranganathan and Manolopoulos (1994), "Fast subsequence matching in time-series databases".
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from rpdask.datasets.subsets import rows_with_weight
from rpdask.engine.outputs import in_order, measured_row_bytes, random_numbers, take
from rpdask.engine.partitions import Block
from rpdask.engine.persist import max_rows_to_sample, persisted, where_few_rows_are, with_matrix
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

_SAMPLED_SHARE = 1 / 16  # a larger sample limits the distances better
_MIN_SAMPLED_ROWS = 256
_MAX_SAMPLED_ROWS = 2**15
_ROWS_FOR_AXES = 8192  # better axes would hardly rule out more
_AUTO_WIDTHS = 16, 32, 48, 64, 96, 128, 192, 256
_TRIED_QUERIES = 64  # enough to tell which bound lets fewer rows through
_COST_OF_A_COMPARISON = 12  # of one bound, in multiplications of a matrix product
_COST_OF_A_COLUMN = 10  # of a true distance, in the same unit
_MAX_QUERIES = 8192  # in one pass; by then, reading and projecting the rows is the small part

_TILE_ROWS = 1024  # with the next, a tile of products stays near the cache until it is compared
_TILE_QUERIES = 256
_DENSIFIED_ENTRIES = 2**20  # of sparse rows at a time, for queries that are dense enough
_RUN = 32  # bounds that are compared at once; nearly all runs hold no candidate
# Equal values err alike, so these shares of the squared norms allow for the worst.
_ROUNDING = 6e-5  # of BLAS's runs of some hundred float32 terms
_SPARSE_ROUNDING = 1e-8  # of a float64 sum of millions
_UNDERFLOW = 1e-30  # what float32 products may lose, of rows that are tiny beside the others


class Found(NamedTuple):
    """The neighbours of a batch of queries."""

    start: int  # the number of the first query
    distances: Array
    rows: Array
    n_measured: int  # the pairs whose true distance was computed


class _Nearest(NamedTuple):
    squares: Array  # each query's squared distances, rising, padded with infinity
    rows: Array
    n_measured: int


def search(index: "Index", queries: Rows | None, count: int) -> Iterator[Found]:
    """Yield each query's ``count`` nearest rows. With no queries, each row is one, and is left out of its answer."""
    source = queries or index.given
    row_bytes = max(measured_row_bytes(index.data), measured_row_bytes(source))
    height = int(np.clip(BLOCK_BYTES / (row_bytes + 16 * count), 1, _MAX_QUERIES))
    start = 0
    with persisted(index.data) if source.n_rows > height else nullcontext(index.data) as data:
        index = replace(index, data=data)
        blocks = (batch.X for batch in in_order(replace(source, obs={}), "queries"))
        for X in _batches(blocks, height):
            squares, rows, n_measured = index.nearest(X, count + 1 if queries is None else count)
            rows = data.given_numbers(rows.ravel()).reshape(rows.shape)
            if queries is None:
                itself = rows == start + np.arange(len(rows))[:, None]
                itself[:, -1] |= ~itself.any(axis=1)  # so many copies came before it
                squares = squares[~itself].reshape(-1, count)
                rows = rows[~itself].reshape(-1, count)
            yield Found(start, squares / 2 if index.cosine else np.sqrt(squares), rows, n_measured)
            start += len(rows)


def _batches(blocks: Iterable[Matrix], height: int) -> Iterator[Matrix]:
    parts: list[Matrix] = []
    room = height
    for X in blocks:
        while X.shape[0] >= room:
            yield stack_rows([*parts, slice_rows(X, 0, room)])
            X = slice_rows(X, room, X.shape[0])
            parts, room = [], height
        parts.append(X)
        room -= X.shape[0]
    if room < height:
        yield stack_rows(parts)


@dataclass(frozen=True)
class Index:
    """The rows to search, with a sample of them and the bounds to choose among."""

    given: Rows
    data: Rows  # those of the given rows that have weight; for cosine distances, at unit length
    cosine: bool
    sample: Matrix
    bounds: Sequence["_Bound"]

    @classmethod
    def of(cls, given: Rows, cosine: bool, width: int | str | None, seed: int) -> "Index":
        """Sample the rows and find their axes. ``width`` is the number of those, or "auto", or None for none."""
        data = rows_with_weight(given).features_only()
        size = int(np.clip(_SAMPLED_SHARE * data.n_rows, _MIN_SAMPLED_ROWS, _MAX_SAMPLED_ROWS))
        sample = take(data, random_numbers(data, min(size, max_rows_to_sample(data)), seed), "sample-rows").X
        if cosine:
            steps: list[Step] = [UnitLength(data.n_features)]
            if typical_row(sample) is not None:  # rows far from zero point so nearly one way that float32 loses angles
                steps.insert(0, _ToFloat64(data.n_features))
            data = data.map(*steps)
            sample = applied(steps, sample)
        bounds = [_SparseBound()] if data.sparse else _dense_bounds(sample, width, seed)
        return cls(given.features_only(), data, cosine, sample, bounds)

    def nearest(self, queries: Matrix, count: int) -> _Nearest:
        check_squarable(queries, 0)
        queries = queries.astype(np.result_type(queries.dtype, self.sample.dtype), copy=False)
        if self.cosine:
            queries = UnitLength(queries.shape[1])(queries)
        if self.data.sparse:
            queries = sp.csr_array(queries)
        elif sp.issparse(queries):
            queries = queries.toarray()
        bound = self._cheapest_bound(queries, count)
        unlimited = _Queries(queries, count, bound, self.cosine)
        if count <= self.sample.shape[0] < self.data.n_rows:
            sample = with_matrix(self.data, self.sample)
            with where_few_rows_are(sample):
                limits = unlimited.nearest_in(sample).squares[:, -1]
            nearest = replace(unlimited, limits=limits).nearest_in(self.data)
            if (nearest.squares[:, -1] <= limits).all():  # as they are unless the rows have changed since the sample
                return nearest
        return unlimited.nearest_in(self.data)

    def _cheapest_bound(self, queries: Matrix, count: int) -> "_Bound":
        """Weigh each bound's products against the share of the sample that it lets through."""
        n_queries, width = queries.shape
        best = self.bounds[0]
        if len(self.bounds) == 1 or n_queries < _TRIED_QUERIES or count > self.sample.shape[0]:
            return best
        tried = np.ascontiguousarray(queries[:: n_queries // _TRIED_QUERIES][:_TRIED_QUERIES])
        limits = _Queries(tried, count, best, self.cosine).nearest_among(self.sample, 0).squares[:, -1]
        rows = self.sample[:: 1 + len(self.sample) // _ROWS_FOR_AXES]
        best_cost = float(width + _COST_OF_A_COMPARISON)
        for bound in self.bounds[1:]:
            assert isinstance(bound, _DenseBound)
            assert bound.axes is not None
            cost = bound.axes.shape[1] * (1 + width / n_queries) + _COST_OF_A_COMPARISON
            if cost >= best_cost:
                break
            trial = _Queries(tried, count, bound, self.cosine, limits).nearest_among(np.ascontiguousarray(rows), 0)
            cost += _COST_OF_A_COLUMN * width * trial.n_measured / len(rows) / len(tried)
            if cost < best_cost:
                best, best_cost = bound, cost
        return best


@dataclass
class _ToFloat64(Step):
    width: int

    def __call__(self, X: Matrix) -> Array:
        return X.astype(float)


@dataclass
class _Queries:
    """A batch of queries in the rows' form, dense or sparse."""

    X: Matrix
    count: int
    bound: "_Bound"
    cosine: bool
    limits: Array | float = np.inf  # squared distances within which each query is known to have `count` rows

    def __post_init__(self) -> None:
        self.X = _sorted(self.X)
        self.prepared: tuple[Any, Array] = self.bound.prepare(self.X)
        self.extras = self._extras(self.X)

    def _extras(self, X: Matrix) -> Array:
        """Return what each row adds to its squared distances: one of zeros counts as at right angles to all."""
        return (squared_norms(X) == 0).astype(float) if self.cosine else np.zeros(X.shape[0])

    def nearest_in(self, data: Rows) -> _Nearest:
        summary_bytes = 16 * self.X.shape[0] * self.count
        return Reduction("neighbours", _search_block, _merge, summary_bytes=summary_bytes).over(data, self)

    def nearest_among(self, X: Matrix, start: int) -> _Nearest:
        """Search rows whose first has the number ``start``."""
        X = _sorted(X)
        shape = self.X.shape[0], self.count
        squares, rows = np.full(shape, np.inf), np.full(shape, -1)
        operands = (_SparseOperands if sp.issparse(X) else _DenseOperands)(operand(self.X), operand(X))
        extras = np.array(self.extras), self._extras(X)
        limits = np.full(len(rows), self.limits)
        prepared, norms = self.prepared
        tiles = self.bound.tiles(prepared, norms, X)
        n_measured = sum(_refine(operands, tile, limits, extras, start, squares, rows) for tile in tiles)
        return _Nearest(squares, rows, n_measured)


def _sorted(X: Matrix) -> Matrix:
    return X.sorted_indices() if sp.issparse(X) and not X.has_sorted_indices else X


def _search_block(block: Block, queries: _Queries) -> _Nearest:
    check_squarable(block.X, block.start)
    return queries.nearest_among(block.X, block.start)


def _merge(a: _Nearest, b: _Nearest) -> _Nearest:
    squares, rows = _merge_sorted(a.squares, a.rows, b.squares, b.rows)
    return _Nearest(squares, rows, a.n_measured + b.n_measured)


@compiled
def _merge_sorted(squares: Array, rows: Array, later_squares: Array, later_rows: Array) -> tuple[Array, Array]:
    out, out_rows = np.empty_like(squares), np.empty_like(rows)
    for query in range(len(out)):
        i = j = 0
        for rank in range(out.shape[1]):
            if squares[query, i] <= later_squares[query, j]:
                out[query, rank], out_rows[query, rank] = squares[query, i], rows[query, i]
                i += 1
            else:
                out[query, rank], out_rows[query, rank] = later_squares[query, j], later_rows[query, j]
                j += 1
    return out, out_rows


class _BoundTile(NamedTuple):
    """The lower bound for a pair is ``(norms[query] - 2 * scores[query, row]) * unit``."""

    first_query: int
    first_row: int
    scores: Array
    norms: Array
    unit: float


@dataclass(frozen=True)
class _DenseBound:
    origin: Array
    scale: float  # a typical distance from the origin; rows are divided by it, so that float32 holds their products
    axes: Array | None

    def _embed(self, X: Array) -> tuple[Array, Array]:
        """Return each row's p and r, with a free last column; and its squared norm, less what rounding may add."""
        centred = np.zeros((len(X), X.shape[1] + (2 if self.axes is None else 0)), np.float32)
        norms = _centre_and_scale(X, self.origin.astype(X.dtype), 1 / self.scale, centred)
        embedded = centred
        if self.axes is not None:
            embedded = np.empty((len(X), self.axes.shape[1] + 2), np.float32)
            embedded[:, :-2] = coordinates = centred @ self.axes
            embedded[:, -2] = np.sqrt(np.maximum(norms - squared_norms(coordinates), 0) + _ROUNDING * norms)
        return embedded, (1 - _ROUNDING) * norms - _UNDERFLOW

    @np.errstate(over="ignore", invalid="ignore")
    def prepare(self, queries: Array) -> tuple[Array, Array]:
        embedded, norms = self._embed(queries)
        embedded[:, -1] = 1
        return embedded, norms

    def tiles(self, queries: Array, query_norms: Array, X: Array) -> Iterator[_BoundTile]:
        buffer = np.empty(_TILE_QUERIES * _TILE_ROWS, np.float32)
        with np.errstate(over="ignore", invalid="ignore"):  # a bound that is not a number rules nothing out
            for first_row in range(0, len(X), _TILE_ROWS):
                rows, norms = self._embed(X[first_row : first_row + _TILE_ROWS])
                rows[:, -1] = -norms / 2
                for first in range(0, len(queries), _TILE_QUERIES):
                    some = queries[first : first + _TILE_QUERIES]
                    scores = np.matmul(some, rows.T, out=buffer[: len(some) * len(rows)].reshape(len(some), -1))
                    yield _BoundTile(first, first_row, scores, query_norms[first:], self.scale**2)


def _dense_bounds(sample: Array, width: int | str | None, seed: int) -> Sequence[_DenseBound]:
    """Return the bounds to choose among. With "auto", the first has no axes."""
    check_squarable(sample, 0)
    rows = np.ascontiguousarray(sample[:: -(-len(sample) // _ROWS_FOR_AXES)])
    origin = rows.mean(axis=0, dtype=float).astype(sample.dtype)
    plain = _DenseBound(origin, float(np.median(squared_norms(rows - origin))) ** 0.5 or 1.0, None)
    widths = []
    if isinstance(width, int) and width < sample.shape[1]:
        widths = [width]
    elif width == "auto" and len(sample) > _MIN_SAMPLED_ROWS:
        widths = [k for k in _AUTO_WIDTHS if 2 * k < sample.shape[1]]
    if not widths:
        return [plain]
    axes = axes_of_sample(rows, np.ones(len(rows)), widths[-1], seed).axes
    projected = [replace(plain, axes=axes[:, :k].astype(np.float32)) for k in widths]
    return [plain, *projected] if width == "auto" else projected


@compiled_sums
def _centre_and_scale(X: Array, origin: Array, factor: float, out: Array) -> Array:
    norms = np.empty(len(X))
    factor = X.dtype.type(factor)
    for i in range(len(X)):
        total = 0.0
        for j in range(X.shape[1]):
            out[i, j] = (X[i, j] - origin[j]) * factor
            total += np.float64(out[i, j]) ** 2
        norms[i] = total
    return norms


class _SparseBound:
    """Sparse rows share few columns, so their products cost less than those of any projection."""

    def prepare(self, queries: Matrix) -> tuple[Any, Array]:
        pairs = pairs_with(queries.astype(float), np.float64, centred=False)
        return pairs, (1 - _SPARSE_ROUNDING) * squared_norms(queries)

    def tiles(self, pairs: Any, query_norms: Array, X: Matrix) -> Iterator[_BoundTile]:
        height = max(_TILE_QUERIES // 4, _TILE_ROWS * _TILE_QUERIES // len(query_norms))
        if isinstance(pairs, DensePairs):
            height = min(height, _DENSIFIED_ENTRIES // X.shape[1])
        for first_row in range(0, X.shape[0], height):
            rows = slice_rows(X, first_row, min(first_row + height, X.shape[0]))
            scores = pairs.products(pairs.prepare(rows))
            scores -= (1 - _SPARSE_ROUNDING) * squared_norms(rows)[:, None] / 2
            yield _BoundTile(0, first_row, np.ascontiguousarray(scores.T), query_norms, 1.0)


_Bound = _DenseBound | _SparseBound


class _DenseOperands(NamedTuple):
    queries: Array
    rows: Array


class _SparseOperands(NamedTuple):
    queries: tuple[Array, Array, Array]
    rows: tuple[Array, Array, Array]


@row_by_row
def _refine(
    operands: tuple, tile: _BoundTile, limits: Array, extras: tuple, start: int, squares: Array, rows: Array
) -> int:
    """Measure the pairs that the tile does not rule out, and insert the nearest in order. Return their number."""
    first_query, first_row, scores, norms, unit = tile
    real = scores.dtype.type
    last = squares.shape[1] - 1
    n_measured = 0
    for i in range(len(scores)):
        query, query_scores = first_query + i, scores[i]
        min_score = real((norms[i] - min(limits[query], squares[query, last]) / unit) / 2)
        for first in range(0, len(query_scores), _RUN):
            run = query_scores[first : first + _RUN]
            n_ruled_out = np.int32(0)
            for k in range(len(run)):
                n_ruled_out += np.int32(run[k] < min_score)
            for k in range(len(run) if n_ruled_out < len(run) else 0):
                if run[k] < min_score:
                    continue
                n_measured += 1
                row = first_row + first + k
                square = _squared_distance(operands, query, row) + extras[0][query] + extras[1][row]
                if square >= squares[query, last]:
                    continue
                rank = last
                while rank and squares[query, rank - 1] > square:
                    squares[query, rank], rows[query, rank] = squares[query, rank - 1], rows[query, rank - 1]
                    rank -= 1
                squares[query, rank], rows[query, rank] = square, start + row
                min_score = real((norms[i] - min(limits[query], squares[query, last]) / unit) / 2)
    return n_measured


@by_type
def _squared_distance(operands: tuple, query: int, row: int) -> float:
    """Sum the squared differences, in float64."""
    raise TypeError("for compiled code only")


def _dense_squared_distance(operands: _DenseOperands, query: int, row: int) -> float:
    a, b = operands.queries[query], operands.rows[row]
    total = 0.0
    for j in range(len(a)):
        total += (np.float64(a[j]) - np.float64(b[j])) ** 2
    return total


def _sparse_squared_distance(operands: _SparseOperands, query: int, row: int) -> float:
    (a, a_columns, a_starts), (b, b_columns, b_starts) = operands
    i, i_end = np.int64(a_starts[query]), np.int64(a_starts[query + 1])
    j, j_end = np.int64(b_starts[row]), np.int64(b_starts[row + 1])
    total = 0.0
    while i < i_end or j < j_end:
        in_a = i < i_end and (j == j_end or a_columns[i] <= b_columns[j])
        in_b = j < j_end and (i == i_end or b_columns[j] <= a_columns[i])
        total += ((np.float64(a[i]) if in_a else 0.0) - (np.float64(b[j]) if in_b else 0.0)) ** 2
        i, j = i + in_a, j + in_b
    return total


_squared_distance.register(_DenseOperands, _dense_squared_distance)
_squared_distance.register(_SparseOperands, _sparse_squared_distance)
