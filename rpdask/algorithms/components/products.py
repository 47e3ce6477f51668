"""A covariance times some vectors, or the whole of it, from one reading of rows whose mean is not yet known."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import issparse

from rpdask.engine.blocks import Block
from rpdask.engine.passes import Reduction, add_each
from rpdask.engine.rows import Rows
from rpdask.maps.distances import Points
from rpdask.native.jit import TINY, Array, Matrix, compiled_sums
from rpdask.native.matrices import check_squarable, rows_in
from rpdask.native.rows import add_transposed_times, times, weighted_sum

_TILE_BYTES, _LEAST_TILE_ROWS = 2**20, 256  # centred at a time: near the cache, yet enough for a fast product
_SINGLE_RANGE = 1e-20, 1e25  # of a squared length, within which sums of float32 products are safe


class Sums(NamedTuple):
    """Over the rows z, which are measured from an origin, each times its weight."""

    mass: float
    first: Array
    squares: float
    second: Array
    """Of ``z z' V``; with no V, of ``z z'``."""
    largest: float
    """Of the terms of ``squares``."""


class Covariance(NamedTuple):
    mass: float
    mean: Array
    trace: float
    product: Array
    largest_share: float
    """Of the trace: about the most that one row adds."""


@compiled_sums
def _centre(X: Array, origin: Array, weights: Array, out: Array, first: Array, squares: Array) -> None:
    for i in range(len(X)):
        weight, root, length = weights[i], out.dtype.type(np.sqrt(weights[i])), 0.0
        for j in range(X.shape[1]):
            z = out.dtype.type(X[i, j]) - origin[j]
            out[i, j] = root * z
            first[j] += weight * z
            length += np.float64(z) * z
        squares[i] = weight * length


def _dense_sums(X: Array, weights: Array, origin: Array, vectors: Array | None, dtype: np.dtype) -> Sums:
    width, origin = X.shape[1], origin.astype(dtype)
    height = len(X) if vectors is None else max(_LEAST_TILE_ROWS, rows_in(_TILE_BYTES, X[0].nbytes))
    tile, first, squares = np.empty((min(height, len(X)), width), dtype), np.zeros(width), np.empty(len(X))
    narrowed = None if vectors is None else vectors.astype(dtype, copy=False)
    second = np.zeros((width, width if vectors is None else vectors.shape[1]), dtype)
    for start in range(0, len(X), height):
        own, rows = tile[: len(X) - start], slice(start, start + height)
        _centre(X[rows], origin, weights[rows], own, first, squares[rows])
        with np.errstate(over="ignore", invalid="ignore"):
            second += own.T @ (own if narrowed is None else own @ narrowed)
    if dtype == np.float32 and squares.any() and not _SINGLE_RANGE[0] < squares.sum() < _SINGLE_RANGE[1]:
        return _dense_sums(X, weights, origin, vectors, np.dtype(float))
    return Sums(weights.sum(), first, squares.sum(), second.astype(float, copy=False), squares.max())


def _sparse_sums(X: Matrix, weights: Array, origin: Array, vectors: Array) -> Sums:
    """The origin is taken off the products, so the rows stay sparse."""
    mass, total = weights.sum(), weighted_sum(X, weights)
    along = (times(X, vectors) - origin @ vectors) * weights[:, None]
    second = np.outer(origin, -along.sum(axis=0))
    add_transposed_times(X, np.empty(0), along, second)
    squares = weights * Points(origin[None]).squares(X, np.arange(len(weights)), np.zeros(len(weights), np.intp))
    return Sums(mass, total - mass * origin, squares.sum(), second, squares.max())


def sums_of(X: Matrix, weights: Array, origin: Array, vectors: Array | None) -> Sums:
    """The origin must be one that the type of X holds. Sparse rows need vectors."""
    if issparse(X):
        assert vectors is not None
        return _sparse_sums(X, weights, origin, vectors)
    return _dense_sums(X, np.array(weights), origin, vectors, X.dtype)


def covariance_from(sums: Sums, origin: Array, vectors: Array | None) -> Covariance:
    shift = sums.first / sums.mass
    product = sums.second / sums.mass
    product -= np.outer(shift, shift if vectors is None else shift @ vectors)
    trace = max(0.0, sums.squares / sums.mass - float(shift @ shift))
    return Covariance(sums.mass, origin + shift, trace, product, sums.largest / max(trace * sums.mass, TINY))


def _summarise(block: Block, origin: Array, vectors: Array | None) -> Sums:
    check_squarable(block.X, block.start)
    return sums_of(block.X, block.row_weights, origin, vectors)


def _merge(a: Sums, b: Sums) -> Sums:
    return Sums._make([*add_each(a[:-1], b[:-1]), max(a.largest, b.largest)])


def covariance_pass(data: Rows, origin: Array, vectors: Array | None) -> Covariance:
    width = data.n_features if vectors is None else vectors.shape[1]
    product = Reduction("covariance-product", _summarise, _merge, 8 * width * data.sparse, 8 * data.n_features * width)
    return covariance_from(product.over(data, origin, vectors), origin, vectors)
