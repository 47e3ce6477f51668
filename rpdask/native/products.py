"""Products with the rows of a dense or CSR matrix, summed in float64 without a float64 copy of it.

For ``X' X``, BLAS would copy each tile of rows twice, and could not add float32 products to float64 sums. So
`add_products` keeps a *patch* of the upper triangle in registers while the rows of a cached tile go by. Patches at the
edges reach past the width. There the tile holds zeros, so they add nothing to the memory that they reach.
"""

from itertools import product
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, overload
from numpy.typing import DTypeLike
from scipy.sparse import issparse

from rpdask.native.jit import FEW_ENTRIES, REORDERED_SUMS, TINY, Array, Matrix, compiled, compiled_sums, row_by_row
from rpdask.native.vectors import (
    HALF_BYTES,
    LINE_BYTES,
    Vector,
    address_of,
    lanes_for,
    lanes_of,
    load_half,
    prefetch,
    shuffled,
    splat_half,
    store,
    zeros_apart,
)

_TILE_BYTES = 2**20  # widened to float64 at a time, within the second-level cache
_LEAST_TILE_ROWS = 64  # for an efficient product
_LEAST_SUMMED_TILE_ROWS = 256  # for an efficient product that is then added to a sum
_CACHED_ROWS = 32  # stay in the second-level cache while each few vectors have their turn in the first
_CACHED_BYTES = 2**23  # of W, up to which SciPy's sparse product seldom waits for memory, and is the faster
_MOST_UNWIDENED_COLUMNS = 32  # of W. With more, a float64 copy of the rows for BLAS pays.
_FEW_FACTORS = 6  # for each row: up to here, adding it once for each beats a matrix product
_VECTOR_COLUMNS = HALF_BYTES // 8
_MOST_COLUMNS_BY_VECTOR = 32  # of a sparse product. Longer lines of W are best read from end to end.
_PREFETCH_ENTRIES = 64  # of X, whose loads from memory overlap
_PREFETCH_ROWS = 2  # of X, likewise
_PREFETCH_W_COLUMNS = 64  # the processor fetches the rest of a longer row by itself
_LARGE_PATCH = 8, 2  # rows and vectors: 16 of AVX-512's 32 registers
_SMALL_PATCH = 6, 1  # 12 of AVX2's 16
_SPARE_LINES = 2  # no patch reaches further past the width
_MIRRORED_ROWS = 8  # at a time, which fill one cache line in each of the rows below

Operand: TypeAlias = Any  # a dense array, or the data, indices and indptr of a CSR array


def operand(X: Matrix) -> Operand:
    """Return X as compiled code takes it. Unsigned indices spare the test for negative ones."""
    if not issparse(X):
        return X
    return X.data, X.indices.view(f"u{X.indices.itemsize}"), X.indptr.view(f"u{X.indptr.itemsize}")


def dot(X: Operand, i: int, w: Array) -> float:
    """Return row i times w."""
    raise TypeError("for compiled code only")


def add_row(X: Operand, i: int, factor: float, w: Array) -> None:
    """Add a multiple of row i to w."""
    raise TypeError("for compiled code only")


def ask_for_row(X: Operand, i: int) -> None:
    """Start loading the first part of row i."""
    raise TypeError("for compiled code only")


def entries(X: Operand, i: int) -> Array:
    """Return the stored values of row i."""
    raise TypeError("for compiled code only")


@overload(dot, jit_options={"fastmath": REORDERED_SUMS, "forceinline": True})
def _dot(X: Any, i: Any, w: Any) -> Any:
    def dense(X: Any, i: Any, w: Any) -> float:
        total = 0.0
        for j in range(X.shape[1]):
            total += X[i, j] * w[j]
        return total

    def sparse(X: Any, i: Any, w: Any) -> float:
        values, columns, indptr = X
        total = 0.0
        for entry in range(indptr[i], indptr[i + 1]):
            prefetch(w, columns[min(np.int64(entry) + _PREFETCH_ENTRIES, len(columns) - 1)])
            total += values[entry] * w[columns[entry]]
        return total

    return dense if isinstance(X, types.Array) else sparse


@overload(add_row, jit_options={"fastmath": REORDERED_SUMS, "forceinline": True})
def _add_row(X: Any, i: Any, factor: Any, w: Any) -> Any:
    def dense(X: Any, i: Any, factor: Any, w: Any) -> None:
        for j in range(X.shape[1]):
            w[j] += factor * X[i, j]

    def sparse(X: Any, i: Any, factor: Any, w: Any) -> None:
        values, columns, indptr = X
        for entry in range(indptr[i], indptr[i + 1]):
            w[columns[entry]] += factor * values[entry]

    return dense if isinstance(X, types.Array) else sparse


@overload(ask_for_row, jit_options={"forceinline": True})
def _prefetch_row(X: Any, i: Any) -> Any:
    def dense(X: Any, i: Any) -> None:
        prefetch(X, i * X.shape[1])

    def sparse(X: Any, i: Any) -> None:
        values, columns, indptr = X
        start = np.int64(indptr[i])
        for entry in range(
            start, min(np.int64(indptr[i + 1]), start + _PREFETCH_ENTRIES), LINE_BYTES // values.itemsize
        ):
            prefetch(values, entry)
            prefetch(columns, entry)

    return dense if isinstance(X, types.Array) else sparse


@overload(entries)
def _entries(X: Any, i: Any) -> Any:
    def dense(X: Any, i: Any) -> Any:
        return X[i]

    def sparse(X: Any, i: Any) -> Any:
        values, _, indptr = X
        return values[indptr[i] : indptr[i + 1]]

    return dense if isinstance(X, types.Array) else sparse


@compiled
def _dots(X: Operand, rows: Array, w: Array) -> Array:
    out = np.empty(len(rows))
    for position, i in enumerate(rows):
        out[position] = dot(X, i, w)
    return out


@compiled
def _few_dots(X: Operand, n_rows: int, vectors: Array) -> Array:
    out = np.empty((n_rows, len(vectors)))
    for c, vector in enumerate(vectors):
        for i in range(n_rows):
            out[i, c] = dot(X, i, vector)
    return out


@compiled
def _add_rows(X: Operand, rows: Array, factors: Array, targets: Array, out: Array) -> None:
    for position, i in enumerate(rows):
        if factors[position] != 0:
            add_row(X, i, factors[position], out[targets[position]])


@compiled_sums
def _squared_norms(X: Operand, n_rows: int) -> Array:
    out = np.empty(n_rows)
    for i in range(n_rows):
        values = entries(X, i)
        total = 0.0
        for j in range(len(values)):
            total += np.float64(values[j]) * np.float64(values[j])
        out[i] = total
    return out


@row_by_row
def _dots_4x3(X: Array, vectors: Array, out: Array) -> None:
    """Multiply four rows by three vectors at a time, which just fills AVX2's registers. Edges repeat the last one."""
    last_row, last_vector = len(X) - 1, len(vectors) - 1
    for first in range(0, len(X), _CACHED_ROWS):
        for c in range(0, len(vectors), 3):
            columns = c, min(c + 1, last_vector), min(c + 2, last_vector)
            w0, w1, w2 = vectors[columns[0]], vectors[columns[1]], vectors[columns[2]]
            for i in range(first, min(first + _CACHED_ROWS, len(X)), 4):
                rows = i, min(i + 1, last_row), min(i + 2, last_row), min(i + 3, last_row)
                x0, x1, x2, x3 = X[rows[0]], X[rows[1]], X[rows[2]], X[rows[3]]
                s0 = s1 = s2 = s3 = (0.0, 0.0, 0.0)
                for j in range(X.shape[1]):
                    w = w0[j], w1[j], w2[j]
                    s0, s1, s2, s3 = _axpy(x0[j], w, s0), _axpy(x1[j], w, s1), _axpy(x2[j], w, s2), _axpy(x3[j], w, s3)
                for row, sums in zip(rows, (s0, s1, s2, s3)):  # noqa: B905  # numba knows no strict
                    for k in range(3):
                        out[row, columns[k]] = sums[k]


@row_by_row
def _axpy(x: float, w: tuple[float, ...], sums: tuple[float, ...]) -> tuple[float, ...]:
    return sums[0] + x * w[0], sums[1] + x * w[1], sums[2] + x * w[2]


def _all_if_none(X: Matrix, rows: Array | None) -> Array:
    return np.arange(X.shape[0]) if rows is None else rows


def dots(X: Matrix, w: Array, rows: Array | None = None) -> Array:
    """Return ``X[rows] @ w``."""
    return _dots(operand(X), _all_if_none(X, rows), np.ascontiguousarray(w, np.float64))


def squared_norms(X: Matrix) -> Array:
    return _squared_norms(operand(X), X.shape[0])


def group_sums(X: Matrix, factors: Array, groups: Array, n_groups: int, rows: Array | None = None) -> Array:
    """Return for each group the sum of its rows times their factors."""
    out = np.zeros((n_groups, X.shape[1]))
    factors = np.ascontiguousarray(factors, np.float64)
    _add_rows(operand(X), _all_if_none(X, rows), factors, groups.astype(np.intp, copy=False), out)
    return out


@compiled
def _add_offsets(X: Array, groups: Array, weights: Array, out: Array) -> None:
    for i in range(len(X)):
        sums = out[groups[i]]
        weight = weights[i]
        for j in range(X.shape[1]):
            sums[j] += weight * (np.float64(X[i, j]) - X[0, j])


def group_means(X: Matrix, groups: Array, weights: Array, masses: Array) -> Array:
    """Return each group's weighted mean, or zero for an empty one. ``masses`` are the groups' total weights."""
    divisors = np.maximum(masses, TINY)[:, None]
    if issparse(X):
        return group_sums(X, weights, groups, len(masses)) / divisors
    sums = np.zeros((len(masses), X.shape[1]))
    _add_offsets(X, groups, weights, sums)  # from the first row, so that a constant column stays exact
    return np.where(masses[:, None] > 0, X[:1] + sums / divisors, 0)


def weighted_sum(X: Matrix, factors: Array, rows: Array | None = None) -> Array:
    """Return ``factors @ X[rows]``."""
    return group_sums(X, factors, np.zeros(len(factors), np.intp), 1, rows)[0]


@row_by_row
def _sparse_times(X: Operand, W: Array, out: Array) -> None:
    """Write ``X @ W``, prefetching the rows of W. SciPy's product waits for each in turn."""
    values, columns, indptr = X
    width = W.shape[1]
    n_whole = width - width % _VECTOR_COLUMNS
    for i in range(len(out)):
        _ask_for_lines(X, min(i + _PREFETCH_ROWS, len(out) - 1), W)
        if width > _MOST_COLUMNS_BY_VECTOR:
            of_row = out[i]
            for c in range(width):
                of_row[c] = 0
            for entry in range(indptr[i], indptr[i + 1]):
                _add_multiple(values[entry], W[columns[entry]], of_row)
            continue
        for first in range(0, n_whole, _VECTOR_COLUMNS):
            sums = splat_half(W, 0.0)
            for entry in range(indptr[i], indptr[i + 1]):
                sums = sums + splat_half(W, values[entry]) * load_half(W, columns[entry] * width + first)
            store(out, i * width + first, sums)
        for c in range(n_whole, width):
            total = 0.0
            for entry in range(indptr[i], indptr[i + 1]):
                total += values[entry] * W[columns[entry], c]
            out[i, c] = total


@row_by_row
def _add_multiple(factor: float, line: Array, sums: Array) -> None:
    for c in range(len(sums)):
        sums[c] += factor * line[c]


@row_by_row
def _ask_for_lines(X: Operand, i: int, W: Array) -> None:
    """Start loading the rows of W that belong to the entries of a sparse row."""
    _, columns, indptr = X
    width = W.shape[1]
    n_asked = min(width, _PREFETCH_W_COLUMNS)
    for c in range(0, n_asked + lanes_of(W) - 1, lanes_of(W)):
        for entry in range(indptr[i], indptr[i + 1]):
            prefetch(W, columns[entry] * width + min(c, n_asked - 1))


def _tiles(X: Array, least_rows: int) -> list[slice]:
    height = max(least_rows, _TILE_BYTES // (8 * X.shape[1]))
    return [slice(start, start + height) for start in range(0, len(X), height)]


def times(X: Matrix, W: Array) -> Array:
    """Return ``X @ W`` in float64, for a float64 matrix W."""
    if not issparse(X) and X.size * W.shape[1] <= FEW_ENTRIES:
        return np.einsum("ij,jk->ik", X, W)  # unlike BLAS, it gives equal rows equal scores
    if W.shape[1] <= (1 if issparse(X) else 2):
        return _few_dots(operand(X), X.shape[0], np.ascontiguousarray(W.T))
    plain_is_best = W.nbytes <= _CACHED_BYTES if issparse(X) else X.dtype == np.float64
    if plain_is_best:
        return X @ W
    out = np.empty((X.shape[0], W.shape[1]))
    if issparse(X):
        _sparse_times(operand(X), np.ascontiguousarray(W, float), out)
    elif W.shape[1] <= _MOST_UNWIDENED_COLUMNS:
        _dots_4x3(X, np.ascontiguousarray(W.T), out)
    else:
        for rows in _tiles(X, _LEAST_TILE_ROWS):
            np.matmul(X[rows].astype(np.float64), W, out=out[rows])
    return out


def transposed_times(X: Matrix, T: Array) -> Array:
    """Return ``X.T @ T`` in float64, for a float64 matrix T."""
    if issparse(X) or X.dtype == np.float64:
        return X.T @ T
    out = np.zeros((X.shape[1], T.shape[1]))
    for rows in _tiles(X, _LEAST_SUMMED_TILE_ROWS):
        out += X[rows].astype(np.float64).T @ T[rows]
    return out


@row_by_row
def _add_centred_products(X: Array, centre: Array, T: Array, out: Array) -> None:
    for i in range(len(T)):
        for c in range(T.shape[1]):
            if T[i, c] != 0:
                factor, values = T[i, c], X[i]
                sums = out[c]
                for j in range(len(sums)):
                    sums[j] += factor * (values[j] - centre[j])


@row_by_row
def _add_sparse_products(X: Operand, rows: Array, T: Array, out: Array) -> None:
    values, columns, indptr = X
    width = T.shape[1]
    n_whole = width - width % _VECTOR_COLUMNS
    for k, i in enumerate(rows):
        near = rows[min(k + _PREFETCH_ROWS, len(rows) - 1)]
        far = rows[min(k + 3 * _PREFETCH_ROWS, len(rows) - 1)]
        prefetch(values, indptr[far])
        prefetch(columns, indptr[far])
        prefetch(columns, indptr[far + 1] - 1)
        _ask_for_lines(X, near, out)
        if width > _MOST_COLUMNS_BY_VECTOR:
            for entry in range(indptr[i], indptr[i + 1]):
                _add_multiple(values[entry], T[i], out[columns[entry]])
            continue
        for first in range(0, n_whole, _VECTOR_COLUMNS):
            factors = load_half(T, i * width + first)
            for entry in range(indptr[i], indptr[i + 1]):
                position = columns[entry] * width + first
                store(out, position, load_half(out, position) + splat_half(out, values[entry]) * factors)
        for c in range(n_whole, width):
            if T[i, c] != 0:
                factor = T[i, c]
                for entry in range(indptr[i], indptr[i + 1]):
                    out[columns[entry], c] += values[entry] * factor


def add_transposed_times(X: Matrix, centre: Array, T: Array, out: Array) -> None:
    """Add ``(X - centre).T @ T`` in float64. Sparse rows have no centre; only for dense ones is ``out`` by column."""
    if issparse(X):
        counted = np.flatnonzero(np.abs(T) @ np.ones(T.shape[1]))
        _add_sparse_products(operand(X), counted, np.ascontiguousarray(T, float), out)
    elif np.count_nonzero(T) <= _FEW_FACTORS * len(T):
        _add_centred_products(X, centre, T, out.T)
    else:
        for rows in _tiles(X, _LEAST_SUMMED_TILE_ROWS):
            out += (T[rows].T @ (X[rows] - centre)).T


def zero_tile(height: int, width: int, dtype: DTypeLike) -> Array:
    """Return a padded tile for `add_products`. Write only to its first ``width`` columns."""
    lanes = lanes_for(dtype)
    n_lines = (-(-width // lanes) + _SPARE_LINES) | 1  # an odd number, so that the rows use all cache sets
    return zeros_apart((height, n_lines * lanes), dtype)


def zero_scatter(width: int) -> Array:
    """Return a square of float64 zeros, with the padding behind it that `add_products` needs."""
    rows, vectors = _LARGE_PATCH
    return zeros_apart((width + rows) * width + vectors * LINE_BYTES)[: width * width].reshape(width, width)


def _patch_for(context: Any) -> tuple[int, int]:
    _, _, features = context.codegen().magic_tuple()  # numba keeps a cache for each of these
    return _LARGE_PATCH if "+avx512f" in features else _SMALL_PATCH


@intrinsic
def _patch_shape(_: Any, tile: Any) -> Any:
    """Return a patch's rows and columns, as compile-time constants."""
    pair = types.UniTuple(types.intp, 2)

    def emit(context: Any, builder: Any, *_: Any) -> Any:
        rows, vectors = _patch_for(context)
        return context.get_constant_generic(builder, pair, (rows, vectors * Vector(tile.dtype).lanes))

    return pair(tile), emit


@intrinsic
def _add_patch(_: Any, tile: Any, top: Any, left: Any, scatter: Any) -> Any:
    lanes = Vector(tile.dtype).lanes

    def emit(context: Any, builder: Any, _: Any, args: Any) -> None:
        def address(array_type: Any, array: Any, row: Any, column: Any, offset: int, count: int) -> Any:
            stride = builder.extract_value(context.make_array(array_type)(context, builder, array).shape, 1)
            position = builder.add(builder.mul(row, stride), builder.add(column, column.type(offset)))
            return address_of(context, builder, array_type, array, position, count)

        values, top, left, totals = args
        n_rows, n_vectors = _patch_for(context)
        vector = context.get_value_type(Vector(tile.dtype))
        name = f"llvm.fmuladd.v{lanes}f{tile.dtype.bitwidth}"
        multiply_add = cgutils.get_or_insert_function(builder.module, ir.FunctionType(vector, [vector] * 3), name)
        cells = product(range(n_rows), range(n_vectors))
        sums = {cell: cgutils.alloca_once_value(builder, vector(None)) for cell in cells}

        height = builder.extract_value(context.make_array(tile)(context, builder, values).shape, 0)
        with cgutils.for_range(builder, height) as loop:
            lines = [builder.load(address(tile, values, loop.index, left, j * lanes, lanes)) for j in range(n_vectors)]
            for i in range(n_rows):
                single = builder.load(address(tile, values, loop.index, top, i, 1))
                factor = shuffled(builder, single, single, [0] * lanes)
                for j, line in enumerate(lines):
                    builder.store(builder.call(multiply_add, [factor, line, builder.load(sums[i, j])]), sums[i, j])

        for (i, j), register in sums.items():
            target = address(scatter, totals, builder.add(top, top.type(i)), left, j * lanes, lanes)
            widened = builder.fpext(builder.load(register), ir.VectorType(ir.DoubleType(), lanes))
            builder.store(builder.fadd(builder.load(target, align=1), widened), target, align=1)

    return types.void(tile, types.intp, types.intp, scatter), emit


@compiled
def add_products(tile: Array, scatter: Array) -> None:
    """Add ``tile' tile`` to the upper triangle. The two come from `zero_tile` and `zero_scatter`."""
    n_rows, n_columns = _patch_shape(tile)
    for left in range(0, len(scatter), n_columns):
        for top in range(0, min(len(scatter), left + n_columns), n_rows):
            _add_patch(tile, top, left, scatter)


@compiled
def mirror(scatter: Array) -> None:
    """Copy the upper triangle to the lower one."""
    for first in range(0, len(scatter), _MIRRORED_ROWS):
        for i in range(first, len(scatter)):
            for j in range(first, min(first + _MIRRORED_ROWS, i)):
                scatter[i, j] = scatter[j, i]
