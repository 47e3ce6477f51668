"""Principal components.

The top eigenpairs of a covariance, from its products with a few vectors at a time.

It is the block Lanczos method: a randomised range finder that keeps every iterate, and so needs fewer products.
"""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy import linalg
from scipy.sparse import issparse

from rpdask.engine.outputs import random_numbers, take
from rpdask.engine.partitions import Block
from rpdask.engine.persist import max_rows_to_sample, persisted
from rpdask.engine.reduce import Reduction, add_each
from rpdask.engine.rows import Rows
from rpdask.errors import InputError
from rpdask.native.jit import TINY, Array, Matrix, compiled_sums
from rpdask.native.matrices import check_squarable, is_sparse, rows_in
from rpdask.native.products import add_transposed_times, times, weighted_sum
from rpdask.native.random import normals, stream
from rpdask.transforms.distances import Points
from rpdask.transforms.projections.base import Principal
from rpdask.transforms.step import Densify

_MOST_BASIS_ENTRIES = 2**27  # 1 GB on the driver. A full basis starts anew from its best vectors.
_FEWEST_BLOCKS, _MOST_BLOCKS = 2, 10  # with more, orthogonalising would cost as much as a product
_RESOLVED = 1e-12  # of the largest squared length, in a matrix of products
_MOSTLY_NEW = 0.25  # of a direction, once the basis is taken out again; with less, it was rounding too
_FLAT_GAIN = 4  # at most, over the estimate, as long as the last product gained as much
_OF_A_SINGLE_VALUE = 40  # times the tolerance of their sum: its own, so that one large value does not excuse the others


class Aim(NamedTuple):
    tol: float
    """For the shortfall."""
    most_products: int
    fewest_products: int = 1
    faintest: float = 1.0
    """Values above this share of the largest must also be near the truth each by itself."""


class Eigenpairs(NamedTuple):
    values: Array
    """Largest first. They are the variances along the vectors, and so lie below the true ones."""
    vectors: Array
    """Orthonormal columns."""
    shortfall: float
    """An estimate of the share by which the true values' sum is larger."""


def eigenpairs_of(matrix: Array, count: int) -> Eigenpairs:
    """Of a covariance that was formed, or of its upper triangle."""
    wanted = max(0, len(matrix) - count), len(matrix) - 1
    values, vectors = linalg.eigh(matrix, lower=False, subset_by_index=wanted, check_finite=False)
    return Eigenpairs(np.maximum(values[::-1], 0), np.ascontiguousarray(vectors[:, ::-1]), 0.0)


def top_eigenpairs(product: Callable[[Array], Array], start: Array, count: int, aim: Aim) -> Eigenpairs:
    """``start`` has at least ``count`` independent columns."""
    tol, most_products, fewest_products, faintest = aim
    most_blocks = int(np.clip(_MOST_BASIS_ENTRIES // start.size, _FEWEST_BLOCKS, min(_MOST_BLOCKS, most_products + 1)))
    basis, block = np.empty((most_blocks * start.shape[1], len(start))), _orthonormal(_orthonormal(start.T))
    small, recent, last_total = np.empty((0, 0)), 0, 0.0
    for number in range(1, most_products + 1):
        first, size = len(small), len(small) + len(block)
        basis[first:size], outside = block, product(np.ascontiguousarray(block.T)).T
        small = np.pad(small, (0, len(block)))
        small[recent:, first:] = basis[recent:size] @ outside.T  # with earlier blocks, it is zero but for rounding
        outside -= small[recent:, first:].T @ basis[recent:size]
        values, turned, _ = eigenpairs_of(small, start.shape[1])
        products, total = outside @ outside.T, max(values[:count].sum(), TINY)
        squares = np.abs(np.einsum("ij,ij->j", turned[first:], products @ turned[first:]))[:count]
        # Turning a vector towards its residual r gains about r^2 over its value. In a flat spectrum it gains more.
        gains = squares / np.maximum(values[:count], np.sqrt(squares) + TINY)
        shortfall = gains.sum() / total
        if number > 1:
            shortfall = max(shortfall, min(_FLAT_GAIN * shortfall, 1 - last_total / total))
        worst = (gains / np.maximum(values[:count], faintest * values[0] + TINY)).max()
        shortfall = max(shortfall, worst / _OF_A_SINGLE_VALUE)
        if (shortfall <= tol and number >= fewest_products) or number == most_products:
            break
        if size + len(block) > len(basis):
            block, small, recent = turned.T @ basis[:size], np.empty((0, 0)), 0
            continue
        outside, recent, last_total = _orthonormal(outside, products), first, total
        outside -= (outside @ basis[:size].T) @ basis[:size]
        if not len(block := _orthonormal(outside, least=_MOSTLY_NEW)):
            shortfall = 0.0
            break
    return Eigenpairs(values[:count], basis[:size].T @ turned[:, :count], float(shortfall))


def _orthonormal(lines: Array, products: Array | None = None, least: float = 0.0) -> Array:
    """A basis of the directions whose squared length is above ``least``.

    The eigenvectors of their products are several times faster than QR, but lose what is far shorter than the rest.
    """
    squares, turned = np.linalg.eigh(lines @ lines.T if products is None else products)
    if not least and squares[0] <= _RESOLVED * squares[-1]:
        return linalg.qr(lines.T, mode="economic", check_finite=False)[0].T
    kept = squares > least
    return (turned[:, kept] / np.sqrt(squares[kept])).T @ lines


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


MOST_ENTRIES = 2**27  # of the axes. The driver holds about eight such arrays, and each task three.
_WIDEST_FORMED, _WIDEST_FORMED_IF_SPARSE = 2048, 256  # beyond, a covariance costs more than ten products
_SPARE = 10  # further vectors, so that the last wanted ones settle as fast as the others
_TOL, _MOST_PASSES = 5e-4, 40
_FEWEST_PASSES = 4  # from a random start, before which a direction that stands out of a flat spectrum may not show
_FAINTEST = 100  # times the products' epsilon, of the top variance: a smaller one is not judged by itself
_ROUGHLY = Aim(0.02, 4)
_SAMPLED_ROWS_AN_AXIS, _ROWS_FOR_ORIGIN = 640, 64  # the first gives axes within the tolerance, if the spectrum falls
# A sample may miss a few rows. If none adds more than so many typical rows do, they hold under 0.2% of the variance.
_FEWEST_SAMPLED, _MOST_OF_A_ROW = 32_000, 20
_WORTH_A_SAMPLE = 6  # times its rows, and times its vectors: with fewer rows or columns, forming is as quick


def _is_narrow(width: int, count: int, sparse: bool) -> bool:
    return width <= max(_WIDEST_FORMED_IF_SPARSE if sparse else _WIDEST_FORMED, 2 * (count + _SPARE))


def _origin(X: Matrix, weights: Array) -> Array:
    return (weighted_sum(X, weights) / weights.sum()).astype(X.dtype).astype(float)


def _random_start(width: int, count: int, seed: int) -> Array:
    return normals(stream(seed, "axes"), np.arange(width), count + _SPARE).astype(float)


def axes_of_sample(X: Matrix, weights: Array, count: int, seed: int) -> Principal:
    """Of rows on the driver; if they are wide, only roughly."""
    check_squarable(X, 0)
    origin, width = _origin(X, weights), X.shape[1]

    def covariance(vectors: Array | None) -> Covariance:
        rows = X.toarray() if vectors is None and is_sparse(X) else X
        return covariance_from(sums_of(rows, weights, origin, vectors), origin, vectors)

    if _is_narrow(width, count, is_sparse(X)):
        found = eigenpairs_of(covariance(None).product, count)
    else:
        start = _random_start(width, count, seed)
        found = top_eigenpairs(lambda own: covariance(own).product, start, count, _ROUGHLY)
    return Principal(seed, len(found.values), width, found.vectors, origin, found.values)


@dataclass
class _Passes:
    data: Rows
    origin: Array
    last: Covariance = field(init=False)

    def __call__(self, vectors: Array | None) -> Array:
        """An origin that proves to lie outside the rows has cost digits, so the pass is then repeated."""
        for _ in range(2):
            self.last, used = covariance_pass(self.data, self.origin, vectors), self.origin
            self.origin = self.last.mean.astype(self.data.dtype).astype(float)
            if np.square(self.origin - used).sum() <= self.last.trace:
                break
        return self.last.product

    @property
    def faintest(self) -> float:
        return _FAINTEST * float(np.finfo(float if self.data.sparse else self.data.dtype).eps)


def principal_axes(data: Rows, count: int, seed: int, tol: float = _TOL) -> Principal:
    """As many as the rows have columns, if those are fewer."""
    width, count = data.n_features, min(count, data.n_features)
    if width * count > MOST_ENTRIES:
        raise InputError(
            f"{count:,} components of {width:,} features have more than {MOST_ENTRIES:,} entries. "
            "Ask for fewer, or use a random projection first."
        )
    narrow, n_sampled = _is_narrow(width, count, data.sparse), max(_SAMPLED_ROWS_AN_AXIS * count, _FEWEST_SAMPLED)
    samples = narrow and data.n_rows >= _WORTH_A_SAMPLE * n_sampled and width >= _WORTH_A_SAMPLE * (count + _SPARE)
    samples = samples and n_sampled <= max_rows_to_sample(data)
    numbers = random_numbers(data, n_sampled, seed) if samples else np.arange(min(_ROWS_FOR_ORIGIN, data.n_rows))
    X, _, weights = take(data, numbers, "sample-rows")
    passes, found = _Passes(data, _origin(X, weights)), None
    if samples:
        start = axes_of_sample(X, weights, count + _SPARE, seed).axes
        found = top_eigenpairs(passes, start, count, Aim(tol, 1, faintest=passes.faintest))
    if not narrow:
        found = _by_products(passes, count, seed, tol)
    elif not found or found.shortfall > tol or passes.last.largest_share * data.n_rows > _MOST_OF_A_ROW:
        passes.data = data.map(Densify(width)) if data.sparse else data
        found = eigenpairs_of(passes(None), count)
    mass, mean, trace, *_ = passes.last
    evidence = max(mass, data.n_rows)  # weights that are scaled to a small total do not make the rows fewer
    unbiased = evidence / max(evidence - 1, 1)
    signs = np.sign(found.vectors[np.abs(found.vectors).argmax(axis=0), np.arange(count)])  # as in scikit-learn
    shares = found.values / trace if trace else 0 * found.values
    return Principal(seed, count, width, found.vectors * signs, mean, unbiased * found.values, shares)


def _by_products(passes: _Passes, count: int, seed: int, tol: float) -> Eigenpairs:
    aim = Aim(tol, _MOST_PASSES, _FEWEST_PASSES, passes.faintest)
    with persisted(passes.data) as passes.data:
        found = top_eigenpairs(passes, _random_start(passes.data.n_features, count, seed), count, aim)
    if found.shortfall > tol:
        warnings.warn(
            f"After {_MOST_PASSES} passes, the components may hold {found.shortfall:.1%} less variance than the best.",
            stacklevel=2,
        )
    return found
