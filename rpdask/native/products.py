"""Products with the rows of a dense or CSR matrix, summed in float64 without a float64 copy of it.

Sums of ``X' X`` over tiles of rows that are still in the cache.

BLAS would first copy each tile twice, and could not add float32 products to float64 sums. Here a *patch* of the upper
triangle stays in registers while the tile's rows go by. Patches at the edges reach past the width. There the tile
holds zeros, so they add nothing to the places that they reach.
"""

from itertools import product
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, overload
from scipy.sparse import issparse

from rpdask.native.jit import FEW_ENTRIES, REORDERED_SUMS, TINY, Array, Matrix, compiled, compiled_sums, row_by_row
from rpdask.native.vectors import LINE_BYTES, Vector, address_of, lanes_for, prefetch, shuffled, zeros_apart

_TILE_BYTES = 2**20  # widened to float64 at a time, within the second-level cache
_LEAST_ROWS, _LEAST_SUMMED_ROWS = 64, 256  # of a tile, for an efficient product; and for one that is then added up
_FEW_FACTORS = 6  # for each row: up to here, adding it once for each beats a matrix product
_AHEAD, _ROWS_AHEAD = 64, 2  # entries and rows, whose loads from memory overlap
_LINES_AHEAD, _ASKED_COLUMNS = 12, 64  # of W. The processor fetches the rest of a longer line by itself.
_CACHED_BYTES = 2**23  # of W, up to which SciPy's sparse product seldom waits, and is the faster
_WHOLE_LINES = 12  # columns, from which adding to all of them at once beats picking those with a factor
_CACHED_ROWS = 32  # stay in the second-level cache while each few vectors have their turn in the first
_MOST_UNWIDENED = 32  # columns of W. With more, a float64 copy of the rows for BLAS pays.


def operand(X: Matrix) -> Any:
    """X as compiled code takes it. Unsigned indices spare the test for negative ones."""
    if not issparse(X):
        return X
    return X.data, X.indices.view(f"u{X.indices.itemsize}"), X.indptr.view(f"u{X.indptr.itemsize}")


def dot(X: Any, i: int, w: Array) -> float:
    """Row i of an operand times w."""
    raise TypeError("for compiled code only")


def add_row(X: Any, i: int, factor: float, w: Array) -> None:
    """Add a multiple of row i of an operand to w."""
    raise TypeError("for compiled code only")


def ask_for_row(X: Any, i: int) -> None:
    """Start loading the first part of row i of an operand."""
    raise TypeError("for compiled code only")


def entries(X: Any, i: int) -> Array:
    """The stored values in row i of an operand."""
    raise TypeError("for compiled code only")


@overload(dot, jit_options={"fastmath": REORDERED_SUMS, "forceinline": True})
def _dot(X: Any, i: Any, w: Any) -> Any:
    def dense(X: Any, i: Any, w: Any) -> float:
        total = 0.0
        for j in range(X.shape[1]):
            total += X[i, j] * w[j]
        return total

    def sparse(X: Any, i: Any, w: Any) -> float:
        values, columns, starts = X
        total = 0.0
        for entry in range(starts[i], starts[i + 1]):
            prefetch(w, columns[min(np.int64(entry) + _AHEAD, len(columns) - 1)])
            total += values[entry] * w[columns[entry]]
        return total

    return dense if isinstance(X, types.Array) else sparse


@overload(add_row, jit_options={"fastmath": REORDERED_SUMS, "forceinline": True})
def _add_row(X: Any, i: Any, factor: Any, w: Any) -> Any:
    def dense(X: Any, i: Any, factor: Any, w: Any) -> None:
        for j in range(X.shape[1]):
            w[j] += factor * X[i, j]

    def sparse(X: Any, i: Any, factor: Any, w: Any) -> None:
        values, columns, starts = X
        for entry in range(starts[i], starts[i + 1]):
            w[columns[entry]] += factor * values[entry]

    return dense if isinstance(X, types.Array) else sparse


@overload(ask_for_row, jit_options={"forceinline": True})
def _ask_for_row(X: Any, i: Any) -> Any:
    def dense(X: Any, i: Any) -> None:
        prefetch(X, i * X.shape[1])

    def sparse(X: Any, i: Any) -> None:
        values, columns, starts = X
        first = np.int64(starts[i])
        for entry in range(first, min(np.int64(starts[i + 1]), first + _AHEAD), LINE_BYTES // values.itemsize):
            prefetch(values, entry)
            prefetch(columns, entry)

    return dense if isinstance(X, types.Array) else sparse


@overload(entries)
def _entries(X: Any, i: Any) -> Any:
    def dense(X: Any, i: Any) -> Any:
        return X[i]

    def sparse(X: Any, i: Any) -> Any:
        return X[0][X[2][i] : X[2][i + 1]]

    return dense if isinstance(X, types.Array) else sparse


@compiled
def _dots(X: Any, rows: Array, w: Array) -> Array:
    out = np.empty(len(rows))
    for position, i in enumerate(rows):
        out[position] = dot(X, i, w)
    return out


@compiled
def _few_dots(X: Any, n_rows: int, vectors: Array) -> Array:
    out = np.empty((n_rows, len(vectors)))
    for c, vector in enumerate(vectors):
        for i in range(n_rows):
            out[i, c] = dot(X, i, vector)
    return out


@compiled
def _add_rows(X: Any, rows: Array, factors: Array, targets: Array, out: Array) -> None:
    for position, i in enumerate(rows):
        if factors[position] != 0:
            add_row(X, i, factors[position], out[targets[position]])


@compiled_sums
def _squared_norms(X: Any, n_rows: int) -> Array:
    out = np.empty(n_rows)
    for i in range(n_rows):
        values, total = entries(X, i), 0.0
        for j in range(len(values)):
            total += np.float64(values[j]) * np.float64(values[j])
        out[i] = total
    return out


@row_by_row
def _dots_by_twelves(X: Array, vectors: Array, out: Array) -> None:
    """Four rows times three vectors: their sums and what is loaded for them just fill AVX2's sixteen registers.

    Edges repeat the last row or vector.
    """
    last_row, last_vector = len(X) - 1, len(vectors) - 1
    for first in range(0, len(X), _CACHED_ROWS):
        for c in range(0, len(vectors), 3):
            own = c, min(c + 1, last_vector), min(c + 2, last_vector)
            w0, w1, w2 = vectors[own[0]], vectors[own[1]], vectors[own[2]]
            for i in range(first, min(first + _CACHED_ROWS, len(X)), 4):
                rows = i, min(i + 1, last_row), min(i + 2, last_row), min(i + 3, last_row)
                x0, x1, x2, x3 = X[rows[0]], X[rows[1]], X[rows[2]], X[rows[3]]
                s0 = s1 = s2 = s3 = (0.0, 0.0, 0.0)
                for j in range(X.shape[1]):
                    w = w0[j], w1[j], w2[j]
                    s0, s1, s2, s3 = _plus(s0, x0[j], w), _plus(s1, x1[j], w), _plus(s2, x2[j], w), _plus(s3, x3[j], w)
                for row, sums in zip(rows, (s0, s1, s2, s3)):  # noqa: B905  # numba knows no strict
                    for k in range(3):
                        out[row, own[k]] = sums[k]


@row_by_row
def _plus(sums: Any, x: float, w: Any) -> Any:
    return sums[0] + x * w[0], sums[1] + x * w[1], sums[2] + x * w[2]


def _chosen(X: Matrix, rows: Array | None) -> Array:
    return np.arange(X.shape[0]) if rows is None else rows


def dots(X: Matrix, w: Array, rows: Array | None = None) -> Array:
    """``X[rows] @ w``."""
    return _dots(operand(X), _chosen(X, rows), np.ascontiguousarray(w, np.float64))


def squared_norms(X: Matrix) -> Array:
    return _squared_norms(operand(X), X.shape[0])


def group_sums(X: Matrix, factors: Array, groups: Array, n_groups: int, rows: Array | None = None) -> Array:
    """For each group, the sum of its rows times their factors."""
    out = np.zeros((n_groups, X.shape[1]))
    factors = np.ascontiguousarray(factors, np.float64)
    _add_rows(operand(X), _chosen(X, rows), factors, groups.astype(np.intp, copy=False), out)
    return out


@compiled
def _add_offsets(X: Array, groups: Array, weights: Array, out: Array) -> None:
    for i in range(len(X)):
        sums, weight = out[groups[i]], weights[i]
        for j in range(X.shape[1]):
            sums[j] += weight * (np.float64(X[i, j]) - X[0, j])


def group_means(X: Matrix, groups: Array, weights: Array, masses: Array) -> Array:
    """Zero for an empty group. Dense rows are summed as offsets from the first, so a constant column stays exact."""
    divisors = np.maximum(masses, TINY)[:, None]
    if issparse(X):
        return group_sums(X, weights, groups, len(masses)) / divisors
    _add_offsets(X, groups, weights, sums := np.zeros((len(masses), X.shape[1])))
    return np.where(masses[:, None] > 0, X[:1] + sums / divisors, 0)


def weighted_sum(X: Matrix, factors: Array, rows: Array | None = None) -> Array:
    """``factors @ X[rows]``."""
    return group_sums(X, factors, np.zeros(len(factors), np.intp), 1, rows)[0]


@row_by_row
def _sparse_times(X: Any, W: Array, out: Array) -> None:
    """SciPy's product waits for each line of W in turn."""
    values, columns, starts = X
    for i in range(len(out)):
        sums = out[i]
        for c in range(len(sums)):
            sums[c] = 0
        for entry in range(starts[i], starts[i + 1]):
            ahead = np.int64(columns[min(np.int64(entry) + _LINES_AHEAD, len(columns) - 1)]) * len(sums)
            for c in range(0, min(len(sums), _ASKED_COLUMNS), LINE_BYTES // W.itemsize):
                prefetch(W, ahead + c)
            value, line = values[entry], W[columns[entry]]
            for c in range(len(sums)):
                sums[c] += value * line[c]


def times(X: Matrix, W: Array) -> Array:
    """``X @ W`` in float64, for a float64 matrix W."""
    if not issparse(X) and X.size * W.shape[1] <= FEW_ENTRIES:
        return np.einsum("ij,jk->ik", X, W)  # unlike BLAS, it gives equal rows equal scores
    if W.shape[1] <= 2:
        return _few_dots(operand(X), X.shape[0], np.ascontiguousarray(W.T))
    plain_is_best = W.nbytes <= _CACHED_BYTES if issparse(X) else X.dtype == np.float64
    if plain_is_best:
        return X @ W
    out = np.empty((X.shape[0], W.shape[1]))
    if issparse(X):
        _sparse_times(operand(X), np.ascontiguousarray(W), out)
    elif W.shape[1] <= _MOST_UNWIDENED:
        _dots_by_twelves(X, np.ascontiguousarray(W.T), out)
    else:
        height = max(_LEAST_ROWS, _TILE_BYTES // (8 * X.shape[1]))
        for start in range(0, len(X), height):
            np.matmul(X[start : start + height].astype(np.float64), W, out=out[start : start + height])
    return out


def transposed_times(X: Matrix, T: Array) -> Array:
    """``X.T @ T`` in float64, for a float64 matrix T."""
    if issparse(X) or X.dtype == np.float64:
        return X.T @ T
    out, height = np.zeros((X.shape[1], T.shape[1])), max(_LEAST_SUMMED_ROWS, _TILE_BYTES // (8 * X.shape[1]))
    for start in range(0, len(X), height):
        out += X[start : start + height].astype(np.float64).T @ T[start : start + height]
    return out


@row_by_row
def _add_centred_products(X: Array, centre: Array, T: Array, lines: Array) -> None:
    for i in range(len(T)):
        for c in range(T.shape[1]):
            if T[i, c] != 0:
                factor, values, line = T[i, c], X[i], lines[c]
                for j in range(len(line)):
                    line[j] += factor * (values[j] - centre[j])


@row_by_row
def _add_sparse_products(X: Any, rows: Array, T: Array, out: Array) -> None:
    values, columns, starts = X
    for k, i in enumerate(rows):
        near, far = rows[min(k + _ROWS_AHEAD, len(rows) - 1)], rows[min(k + 3 * _ROWS_AHEAD, len(rows) - 1)]
        prefetch(values, starts[far])
        prefetch(columns, starts[far])
        prefetch(columns, starts[far + 1] - 1)
        for entry in range(starts[near], starts[near + 1]):
            for c in range(0, out.shape[1], LINE_BYTES // out.itemsize):
                prefetch(out, columns[entry] * out.shape[1] + c)
        if T.shape[1] >= _WHOLE_LINES:
            for entry in range(starts[i], starts[i + 1]):
                value, line, factors = values[entry], out[columns[entry]], T[i]
                for c in range(len(line)):
                    line[c] += value * factors[c]
            continue
        for c in range(T.shape[1]):
            if T[i, c] != 0:
                factor = T[i, c]
                for entry in range(starts[i], starts[i + 1]):
                    out[columns[entry], c] += values[entry] * factor


def add_transposed_times(X: Matrix, centre: Array, T: Array, out: Array) -> None:
    """Add ``(X - centre).T @ T`` in float64. Sparse rows have no centre; for dense ones, ``out`` is in column order."""
    if issparse(X):
        _add_sparse_products(operand(X), np.flatnonzero(np.abs(T) @ np.ones(T.shape[1])), T, out)
    elif np.count_nonzero(T) <= _FEW_FACTORS * len(T):
        _add_centred_products(X, centre, T, out.T)
    else:
        height = max(_LEAST_SUMMED_ROWS, _TILE_BYTES // (8 * X.shape[1]))
        for start in range(0, len(X), height):
            out += (T[start : start + height].T @ (X[start : start + height] - centre)).T


# Rows and vectors of a patch: 16 of AVX-512's 32 registers, or 12 of AVX2's 16.
_LARGE_PATCH, _SMALL_PATCH = (8, 2), (6, 1)
_SPARE_LINES = 2  # no patch reaches further past the width
_MIRRORED_AT_ONCE = 8  # rows, which fill one line in each of the rows below


def zero_tile(height: int, width: int, dtype: Any) -> Array:
    """Write only to its first ``width`` columns. Rows lie an odd number of lines apart, so as to use all cache sets."""
    lanes = lanes_for(dtype)
    return zeros_apart((height, ((-(-width // lanes) + _SPARE_LINES) | 1) * lanes), dtype)


def zero_scatter(width: int) -> Array:
    """A square of float64, with the room behind it that `add_products` needs."""
    rows, vectors = _LARGE_PATCH
    return zeros_apart((width + rows) * width + vectors * LINE_BYTES)[: width * width].reshape(width, width)


def _patch_for(context: Any) -> tuple[int, int]:
    _, _, features = context.codegen().magic_tuple()  # numba keeps a cache for each of these
    return _LARGE_PATCH if "+avx512f" in features else _SMALL_PATCH


@intrinsic
def _patch_shape(_: Any, tile: Any) -> Any:
    """Its rows and columns, as compile-time constants."""
    pair = types.UniTuple(types.intp, 2)

    def emit(context: Any, builder: Any, *_: Any) -> Any:
        rows, vectors = _patch_for(context)
        return context.get_constant_generic(builder, pair, (rows, vectors * Vector(tile.dtype).lanes))

    return pair(tile), emit


@intrinsic
def _add_patch(_: Any, tile: Any, top: Any, left: Any, scatter: Any) -> Any:
    lanes = Vector(tile.dtype).lanes

    def emit(context: Any, builder: Any, _: Any, args: Any) -> None:
        def address(array_type: Any, array: Any, row: Any, column: Any, further: int, count: int) -> Any:
            stride = builder.extract_value(context.make_array(array_type)(context, builder, array).shape, 1)
            position = builder.add(builder.mul(row, stride), builder.add(column, column.type(further)))
            return address_of(context, builder, array_type, array, position, count)

        values, top, left, totals = args
        n_rows, n_vectors = _patch_for(context)
        vector, wide = context.get_value_type(Vector(tile.dtype)), ir.VectorType(ir.DoubleType(), lanes)
        name = f"llvm.fmuladd.v{lanes}f{tile.dtype.bitwidth}"
        multiply_add = cgutils.get_or_insert_function(builder.module, ir.FunctionType(vector, [vector] * 3), name)
        places = product(range(n_rows), range(n_vectors))
        sums = {place: cgutils.alloca_once_value(builder, vector(None)) for place in places}

        height = builder.extract_value(context.make_array(tile)(context, builder, values).shape, 0)
        with cgutils.for_range(builder, height) as loop:
            lines = [builder.load(address(tile, values, loop.index, left, j * lanes, lanes)) for j in range(n_vectors)]
            for i in range(n_rows):
                single = builder.load(address(tile, values, loop.index, top, i, 1))
                factor = shuffled(builder, single, single, [0] * lanes)
                for j, line in enumerate(lines):
                    builder.store(builder.call(multiply_add, [factor, line, builder.load(sums[i, j])]), sums[i, j])

        for (i, j), own in sums.items():
            place = address(scatter, totals, builder.add(top, top.type(i)), left, j * lanes, lanes)
            widened = builder.fpext(builder.load(own), wide)
            builder.store(builder.fadd(builder.load(place, align=1), widened), place, align=1)

    return types.void(tile, types.intp, types.intp, scatter), emit


@compiled
def add_products(tile: Array, scatter: Array) -> None:
    """Add ``tile' tile`` to the upper triangle. The two come from `zero_tile` and `zero_scatter`."""
    width, (n_rows, n_columns) = len(scatter), _patch_shape(tile)
    for left in range(0, width, n_columns):
        for top in range(0, min(width, left + n_columns), n_rows):
            _add_patch(tile, top, left, scatter)


@compiled
def mirror(scatter: Array) -> None:
    """Copy the upper triangle to the lower one."""
    for first in range(0, len(scatter), _MIRRORED_AT_ONCE):
        for i in range(first, len(scatter)):
            for j in range(first, min(first + _MIRRORED_AT_ONCE, i)):
                scatter[i, j] = scatter[j, i]
