"""Principal components: the top eigenpairs of the covariance C.

For narrow rows one pass forms C, unless a pass shows that a sample's axes will do. Wide rows take the block Lanczos
method, in which a pass multiplies C by a few vectors. From a random block Q_1, step j is

1. Multiply: extend ``T = Q' C Q`` by ``C Q_j``, where ``Q = [Q_1 ... Q_j]``.
2. Rayleigh-Ritz: T's eigenpairs (value, y) give the estimates (value, Q y). Stop if their residuals are small.
3. Orthonormalise ``C Q_j`` against Q, which gives Q_j+1. If Q is full, restart from the estimates instead.

Golub and Underwood (1977), "The block Lanczos method for computing eigenvalues".
Musco and Musco (2015), "Randomized block Krylov methods for stronger and faster approximate singular value
decomposition".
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
from rpdask.native.matrices import check_squarable, rows_in
from rpdask.native.products import add_transposed_times, times, weighted_sum
from rpdask.native.random import normals, stream
from rpdask.transforms.distances import Points
from rpdask.transforms.projections.base import Principal
from rpdask.transforms.step import Densify

MAX_AXIS_ENTRIES = 2**27  # the driver holds about eight such arrays, and each task three
_MAX_FORMED_WIDTH = 2048  # beyond, forming a covariance costs more than ten products
_MAX_FORMED_SPARSE_WIDTH = 256  # the same, for sparse rows
_OVERSAMPLING = 10  # further vectors, so that the last wanted ones converge as fast as the others
_TOL = 5e-4  # the share of their variance that the components may miss
_MAX_PASSES = 40
_MIN_PASSES = 4  # from a random start, before which a direction that stands out of a flat spectrum may not show
_NOISE_FLOOR = 100  # times the products' epsilon, of the top variance: a smaller one is not checked by itself

_SAMPLED_ROWS_PER_AXIS = 640  # gives axes within the tolerance, if the spectrum decays
_MIN_SAMPLED_ROWS = 32_000  # with the next, the rows that a sample misses hold under 0.2% of the variance
_MAX_ROW_VARIANCE = 20  # that one row may add, in typical rows, if a sample is to be trusted
_MIN_SAMPLING_GAIN = 6  # times a sample's rows, and times its vectors: with fewer rows or columns, forming is as quick
_SAMPLE_TOL = 0.02  # a wide sample's axes are only a start, or a compression
_MAX_SAMPLE_PRODUCTS = 4
_ROWS_FOR_ORIGIN = 64  # any point among the rows will do

_MAX_BASIS_ENTRIES = 2**27  # 1 GB on the driver
_MAX_BLOCKS = 10  # with more, orthogonalising would cost as much as a product
_GRAM_RESOLUTION = 1e-12  # of the largest eigenvalue of a Gram matrix
_MIN_NEW_SHARE = 0.25  # of a direction, once the basis is taken out again; with less, it was rounding too
_MAX_FLAT_GAIN = 4  # over the estimated gain, as long as the last product gained as much
_SINGLE_VALUE_SLACK = 40  # each value's tolerance over their sum's, so that a large one does not excuse the others

_TILE_BYTES = 2**20  # centred at a time, near the cache
_MIN_TILE_ROWS = 256  # enough for a fast product
_FLOAT32_RANGE = 1e-20, 1e25  # of a sum of squares, within which float32 products are safe


class Eigenpairs(NamedTuple):
    values: Array  # largest first; the variances along the vectors, and so at most the true values
    vectors: Array  # orthonormal columns
    shortfall: float  # an estimate of the share by which the true values' sum is larger


def principal_axes(data: Rows, count: int, seed: int, tol: float = _TOL) -> Principal:
    """Find ``count`` components, or as many as the rows have columns."""
    width = data.n_features
    count = min(count, width)
    if width * count > MAX_AXIS_ENTRIES:
        raise InputError(
            f"{count:,} components of {width:,} features have more than {MAX_AXIS_ENTRIES:,} entries. "
            "Ask for fewer, or use a random projection first."
        )
    narrow = _is_narrow(width, count, data.sparse)
    n_sampled = max(_SAMPLED_ROWS_PER_AXIS * count, _MIN_SAMPLED_ROWS)
    large = data.n_rows >= _MIN_SAMPLING_GAIN * n_sampled and width >= _MIN_SAMPLING_GAIN * (count + _OVERSAMPLING)
    sampling = narrow and large and n_sampled <= max_rows_to_sample(data)
    numbers = random_numbers(data, n_sampled, seed) if sampling else np.arange(min(_ROWS_FOR_ORIGIN, data.n_rows))
    X, _, weights = take(data, numbers, "sample-rows")
    operator = _CovarianceOperator(data, _origin(X, weights))
    pairs = _from_sample(operator, X, weights, count, seed, tol) if sampling else None
    if not narrow:
        pairs = _from_random_start(operator, count, seed, tol)
    elif pairs is None:
        operator.data = data.map(Densify(width)) if data.sparse else data
        pairs = eigenpairs_of(operator(None), count)
    mass, mean, trace, *_ = operator.last
    n = max(mass, data.n_rows)  # weights that are scaled to a small total do not make the rows fewer
    variances = n / max(n - 1, 1) * pairs.values
    signs = np.sign(pairs.vectors[np.abs(pairs.vectors).argmax(axis=0), np.arange(count)])  # as in scikit-learn
    shares = pairs.values / trace if trace else 0 * pairs.values
    return Principal(seed, count, width, axes=pairs.vectors * signs, mean=mean, variances=variances, shares=shares)


def _from_sample(
    operator: "_CovarianceOperator", X: Matrix, weights: Array, count: int, seed: int, tol: float
) -> Eigenpairs | None:
    """Return the eigenpairs within a sample's axes, if one pass over all rows bears them out."""
    start = axes_of_sample(X, weights, count + _OVERSAMPLING, seed).axes
    pairs = block_lanczos(operator, start, count, tol, max_products=1, noise_floor=operator.noise_floor)
    has_outliers = operator.last.largest_share * operator.data.n_rows > _MAX_ROW_VARIANCE
    return None if pairs.shortfall > tol or has_outliers else pairs


def _from_random_start(operator: "_CovarianceOperator", count: int, seed: int, tol: float) -> Eigenpairs:
    noise_floor = operator.noise_floor
    with persisted(operator.data) as operator.data:
        start = _random_start(operator.data.n_features, count, seed)
        pairs = block_lanczos(operator, start, count, tol, _MAX_PASSES, _MIN_PASSES, noise_floor)
    if pairs.shortfall > tol:
        warnings.warn(
            f"After {_MAX_PASSES} passes, the components may hold {pairs.shortfall:.1%} less variance than the best.",
            stacklevel=2,
        )
    return pairs


def axes_of_sample(X: Matrix, weights: Array, count: int, seed: int) -> Principal:
    """Find the components of rows on the driver; if they are wide, only roughly."""
    check_squarable(X, 0)
    origin = _origin(X, weights)
    width = X.shape[1]

    def product(vectors: Array | None) -> Array:
        rows = X.toarray() if vectors is None and issparse(X) else X
        return _covariance(_sums(rows, weights, origin, vectors), origin, vectors).product

    if _is_narrow(width, count, issparse(X)):
        pairs = eigenpairs_of(product(None), count)
    else:
        pairs = block_lanczos(product, _random_start(width, count, seed), count, _SAMPLE_TOL, _MAX_SAMPLE_PRODUCTS)
    return Principal(seed, len(pairs.values), width, axes=pairs.vectors, mean=origin, variances=pairs.values)


def _is_narrow(width: int, count: int, sparse: bool) -> bool:
    return width <= max(_MAX_FORMED_SPARSE_WIDTH if sparse else _MAX_FORMED_WIDTH, 2 * (count + _OVERSAMPLING))


def _origin(X: Matrix, weights: Array) -> Array:
    """Return the mean, rounded to a point that the type of X holds."""
    return (weighted_sum(X, weights) / weights.sum()).astype(X.dtype).astype(float)


def _random_start(width: int, count: int, seed: int) -> Array:
    return normals(stream(seed, "axes"), np.arange(width), count + _OVERSAMPLING).astype(float)


def eigenpairs_of(matrix: Array, count: int) -> Eigenpairs:
    """Return the top eigenpairs of a covariance, from its upper triangle."""
    wanted = max(0, len(matrix) - count), len(matrix) - 1
    values, vectors = linalg.eigh(matrix, lower=False, subset_by_index=wanted, check_finite=False)
    return Eigenpairs(np.maximum(values[::-1], 0), np.ascontiguousarray(vectors[:, ::-1]), 0.0)


def block_lanczos(
    product: Callable[[Array], Array],
    start: Array,
    count: int,
    tol: float,
    max_products: int,
    min_products: int = 1,
    noise_floor: float = 1.0,
) -> Eigenpairs:
    """Find the top eigenpairs, to a shortfall of ``tol``, from a ``start`` of at least ``count`` independent columns.

    Each value above ``noise_floor`` times the largest must also be near the truth by itself.
    """
    max_blocks = min(max(_MAX_BASIS_ENTRIES // start.size, 2), _MAX_BLOCKS, max_products + 1)
    basis = np.empty((max_blocks * start.shape[1], len(start)))  # Q', a vector in each row
    block = _orthonormal(_orthonormal(start.T))
    T = np.empty((0, 0))
    previous = 0  # where the block before starts in the basis; with earlier ones, T is zero but for rounding
    last_total = 0.0
    for step in range(1, max_products + 1):
        # 1. Multiply.
        first, size = len(T), len(T) + len(block)
        basis[first:size] = block
        residual = product(np.ascontiguousarray(block.T)).T
        T = np.pad(T, (0, len(block)))
        T[previous:, first:] = basis[previous:size] @ residual.T
        residual -= T[previous:, first:].T @ basis[previous:size]

        # 2. Rayleigh-Ritz. Turning a vector towards its residual r gains about r^2 over its value.
        values, ritz, _ = eigenpairs_of(T, start.shape[1])
        gram = residual @ residual.T
        squares = np.abs(np.einsum("ij,ij->j", ritz[first:], gram @ ritz[first:]))[:count]
        gains = squares / np.maximum(values[:count], np.sqrt(squares) + TINY)
        total = max(values[:count].sum(), TINY)
        shortfall = gains.sum() / total
        if step > 1:  # in a flat spectrum it gains more
            shortfall = max(shortfall, min(_MAX_FLAT_GAIN * shortfall, 1 - last_total / total))
        worst = (gains / np.maximum(values[:count], noise_floor * values[0] + TINY)).max()
        shortfall = max(shortfall, worst / _SINGLE_VALUE_SLACK)
        if (shortfall <= tol and step >= min_products) or step == max_products:
            break

        # 3. Restart, or orthonormalise.
        if size + len(block) > len(basis):
            block = ritz.T @ basis[:size]
            T = np.empty((0, 0))
            previous = 0
            continue
        previous = first
        last_total = total
        residual = _orthonormal(residual, gram)
        residual -= (residual @ basis[:size].T) @ basis[:size]
        block = _orthonormal(residual, min_square=_MIN_NEW_SHARE)
        if not len(block):  # the basis spans an invariant subspace
            shortfall = 0.0
            break
    return Eigenpairs(values[:count], basis[:size].T @ ritz[:, :count], float(shortfall))


def _orthonormal(rows: Array, gram: Array | None = None, min_square: float = 0.0) -> Array:
    """Return a basis of the rows' directions whose squared length is above ``min_square``.

    The Gram matrix's eigenvectors are several times faster than QR, but lose what is far shorter than the rest.
    """
    squares, vectors = np.linalg.eigh(rows @ rows.T if gram is None else gram)
    if not min_square and squares[0] <= _GRAM_RESOLUTION * squares[-1]:
        return linalg.qr(rows.T, mode="economic", check_finite=False)[0].T
    kept = squares > min_square
    return (vectors[:, kept] / np.sqrt(squares[kept])).T @ rows


class _CovarianceSums(NamedTuple):
    """Weighted sums over the rows z, which are measured from an origin."""

    mass: float
    first: Array  # of z
    squares: float  # of z' z
    second: Array  # of z z' V; with no vectors V, of z z'
    largest: float  # the largest term of `squares`


class _Covariance(NamedTuple):
    mass: float
    mean: Array
    trace: float
    product: Array  # C V; with no vectors V, C
    largest_share: float  # of the trace: about the most that one row adds


@dataclass
class _CovarianceOperator:
    """Multiplies vectors by the covariance in a pass, or with None forms it."""

    data: Rows
    origin: Array
    last: _Covariance = field(init=False)

    def __call__(self, vectors: Array | None) -> Array:
        for _ in range(2):  # an origin that proves to lie outside the rows has cost digits, so the pass is repeated
            used = self.origin
            self.last = _covariance_pass(self.data, used, vectors)
            self.origin = self.last.mean.astype(self.data.dtype).astype(float)
            if np.square(self.origin - used).sum() <= self.last.trace:
                break
        return self.last.product

    @property
    def noise_floor(self) -> float:
        return _NOISE_FLOOR * float(np.finfo(float if self.data.sparse else self.data.dtype).eps)


def _covariance_pass(data: Rows, origin: Array, vectors: Array | None) -> _Covariance:
    width = data.n_features if vectors is None else vectors.shape[1]
    working_bytes = 8 * width if data.sparse else 0
    product = Reduction("covariance-product", _summarise, _merge, working_bytes, 8 * data.n_features * width)
    return _covariance(product.over(data, origin, vectors), origin, vectors)


def _summarise(block: Block, origin: Array, vectors: Array | None) -> _CovarianceSums:
    check_squarable(block.X, block.start)
    return _sums(block.X, block.row_weights, origin, vectors)


def _merge(a: _CovarianceSums, b: _CovarianceSums) -> _CovarianceSums:
    return _CovarianceSums._make([*add_each(a[:-1], b[:-1]), max(a.largest, b.largest)])


def _covariance(sums: _CovarianceSums, origin: Array, vectors: Array | None) -> _Covariance:
    shift = sums.first / sums.mass
    product = sums.second / sums.mass
    product -= np.outer(shift, shift if vectors is None else shift @ vectors)
    trace = max(0.0, sums.squares / sums.mass - float(shift @ shift))
    return _Covariance(sums.mass, origin + shift, trace, product, sums.largest / max(trace * sums.mass, TINY))


def _sums(X: Matrix, weights: Array, origin: Array, vectors: Array | None) -> _CovarianceSums:
    """Sum about an origin that the type of X holds. Sparse rows stay sparse: it is taken off their products."""
    if not issparse(X):
        return _dense_sums(X, np.array(weights), origin, vectors, X.dtype)
    assert vectors is not None
    mass = weights.sum()
    projected = (times(X, vectors) - origin @ vectors) * weights[:, None]
    second = np.outer(origin, -projected.sum(axis=0))
    add_transposed_times(X, np.empty(0), projected, second)
    squares = weights * Points(origin[None]).squares(X, np.arange(len(weights)), np.zeros(len(weights), np.intp))
    return _CovarianceSums(mass, weighted_sum(X, weights) - mass * origin, squares.sum(), second, squares.max())


def _dense_sums(X: Array, weights: Array, origin: Array, vectors: Array | None, dtype: np.dtype) -> _CovarianceSums:
    n_rows, width = X.shape
    origin = origin.astype(dtype)
    height = n_rows if vectors is None else max(_MIN_TILE_ROWS, rows_in(_TILE_BYTES, X[0].nbytes))
    tile = np.empty((min(height, n_rows), width), dtype)
    V = None if vectors is None else vectors.astype(dtype, copy=False)
    first, squares = np.zeros(width), np.empty(n_rows)
    second = np.zeros((width, width if V is None else V.shape[1]), dtype)
    for start in range(0, n_rows, height):
        rows = slice(start, start + height)
        centred = tile[: n_rows - start]
        _centre(X[rows], origin, weights[rows], centred, first, squares[rows])
        with np.errstate(over="ignore", invalid="ignore"):
            second += centred.T @ (centred if V is None else centred @ V)
    if dtype == np.float32 and squares.any() and not _FLOAT32_RANGE[0] < squares.sum() < _FLOAT32_RANGE[1]:
        return _dense_sums(X, weights, origin, vectors, np.dtype(float))
    return _CovarianceSums(weights.sum(), first, squares.sum(), second.astype(float, copy=False), squares.max())


@compiled_sums
def _centre(X: Array, origin: Array, weights: Array, out: Array, first: Array, squares: Array) -> None:
    for i in range(len(X)):
        weight = weights[i]
        root = out.dtype.type(np.sqrt(weight))
        square = 0.0
        for j in range(X.shape[1]):
            z = out.dtype.type(X[i, j]) - origin[j]
            out[i, j] = root * z
            first[j] += weight * z
            square += np.float64(z) * z
        squares[i] = weight * square
