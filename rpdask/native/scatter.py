"""Sums of ``X' X`` over tiles of rows that are still in the cache.

BLAS would first copy each tile twice, and could not add float32 products to float64 sums. Here a *patch* of the upper
triangle stays in registers while the tile's rows go by. Patches at the edges reach past the width. There the tile
holds zeros, so they add nothing to the places that they reach.
"""

from itertools import product
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from rpdask.native.jit import Array, compiled
from rpdask.native.vectors import LINE_BYTES, Vector, address_of, lanes_for, shuffled, zeros_apart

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
