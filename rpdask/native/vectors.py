"""SIMD vectors of one cache line (16 float32 or 8 float64 lanes) or of half, and the Walsh-Hadamard transform.

They are LLVM vector types, which compile to whatever the processor has. An array of ``lines`` holds one vector in each
row. Positions count elements from the start of a contiguous array, whatever its shape, and nothing is bounds-checked.
"""

import operator
from math import prod
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model
from numpy.typing import DTypeLike

from rpdask.native.jit import Array, compiled, inlined

LINE_BYTES = 64
HALF_BYTES = LINE_BYTES // 2
_LINES_AT_ONCE = 256  # stay in the first-level cache until all their lanes are written
_HADAMARD_LINES = 256  # are transformed together while they are in the first-level cache
_INT32 = ir.IntType(32)


class Vector(types.Type):
    def __init__(self, dtype: types.Number, n_bytes: int = LINE_BYTES) -> None:
        self.dtype = dtype
        self.lanes = n_bytes * 8 // dtype.bitwidth
        super().__init__(f"Vector({self.lanes} x {dtype})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


def address_of(context: Any, builder: Any, array_type: Any, array: Any, position: Any, lanes: int) -> ir.Value:
    """Emit a pointer to the vector of so many lanes that begins at this position of an array."""
    first = context.make_array(array_type)(context, builder, array).data
    vector = ir.VectorType(context.get_value_type(array_type.dtype), lanes)
    return builder.bitcast(builder.gep(first, [position]), vector.as_pointer())


def shuffled(builder: ir.IRBuilder, left: ir.Value, right: ir.Value, picks: list[int]) -> ir.Value:
    return builder.shuffle_vector(left, right, ir.Constant(ir.VectorType(_INT32, len(picks)), picks))


def _loading(n_bytes: int) -> Any:
    def load(_: Any, array: Any, position: Any) -> Any:
        vector = Vector(array.dtype, n_bytes)

        def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
            return builder.load(address_of(context, builder, array, args[0], args[1], vector.lanes), align=1)

        return vector(array, types.intp), emit

    return intrinsic(load)


load = _loading(LINE_BYTES)
load_half = _loading(HALF_BYTES)


@intrinsic
def store(_: Any, array: Any, position: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, args: Any) -> None:
        builder.store(args[2], address_of(context, builder, array, args[0], args[1], vector.lanes), align=1)

    return types.void(array, types.intp, vector), emit


@intrinsic
def add_to(_: Any, sums: Any, position: Any, vector: Any) -> Any:
    """Add each lane to an element of an array of float64."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> None:
        address = address_of(context, builder, sums, args[0], args[1], vector.lanes)
        old = builder.load(address, align=1)
        builder.store(builder.fadd(old, builder.fpext(args[2], old.type)), address, align=1)

    return types.void(sums, types.intp, vector), emit


@intrinsic
def prefetch(_: Any, array: Any, position: Any) -> Any:
    """Ask for a line to be brought to the second-level cache. Any position is safe."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> None:
        address = builder.bitcast(address_of(context, builder, array, args[0], args[1], 1), ir.IntType(8).as_pointer())
        signature = ir.FunctionType(ir.VoidType(), [address.type, _INT32, _INT32, _INT32])
        function = cgutils.get_or_insert_function(builder.module, signature, "llvm.prefetch.p0")
        builder.call(function, [address, _INT32(0), _INT32(2), _INT32(1)])  # to read; the locality; data

    return types.void(array, types.intp), emit


def _splatting(n_bytes: int) -> Any:
    def splat(_: Any, like: Any, value: Any) -> Any:
        """Return ``value`` in every lane, in the element type of the array ``like``."""
        vector = Vector(like.dtype, n_bytes)

        def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
            single = builder.insert_element(context.get_value_type(vector)(None), args[1], _INT32(0))
            return shuffled(builder, single, single, [0] * vector.lanes)

        return vector(like, like.dtype), emit

    return intrinsic(splat)


splat = _splatting(LINE_BYTES)
splat_half = _splatting(HALF_BYTES)


@intrinsic
def lanes_of(_: Any, array: Any) -> Any:
    """Return the number of lanes for this array's element type, as a compile-time constant."""
    return types.intp(array), lambda context, *_: context.get_constant(types.intp, Vector(array.dtype).lanes)


@inlined
def half_lanes_of(array: Array) -> int:
    return lanes_of(array) // 2


def _define_operator(symbol: Any, instruction: str) -> None:
    @intrinsic
    def apply(_: Any, left: Any, right: Any) -> Any:
        return left(left, right), lambda context, builder, _, args: getattr(builder, instruction)(*args)

    @overload(symbol)
    def _(left, right):  # type: ignore[no-untyped-def]  # numba compares the two signatures
        if isinstance(left, Vector) and left == right:
            return lambda left, right: apply(left, right)


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")


def called(builder: ir.IRBuilder, name: str, *vectors: ir.Value) -> ir.Value:
    """Emit a call of one of LLVM's functions, from vectors of one type to another such."""
    kind = vectors[0].type
    signature = ir.FunctionType(kind, [kind] * len(vectors))
    name = f"llvm.{name}.v{kind.count}{kind.element.intrinsic_name}"
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), vectors)


@intrinsic
def plus_square(_: Any, total: Any, term: Any) -> Any:
    return total(total, term), lambda context, builder, _, args: called(builder, "fmuladd", args[1], args[1], args[0])


@intrinsic
def _transpose_8x8(_: Any, source: Any, start: Any, stride: Any, target: Any, out_start: Any, out_stride: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, args: Any) -> None:
        def row(i: int, array_type: Any, array: Any, start: Any, stride: Any) -> ir.Value:
            position = builder.add(start, builder.mul(stride, stride.type(i)))
            return address_of(context, builder, array_type, array, position, 8)

        rows = [builder.load(row(i, source, *args[:3]), align=1) for i in range(8)]
        for size in (1, 2, 4):  # swap the off-diagonal quarters of squares of 2, 4 and 8
            low = [lane if not lane & size else 8 + lane - size for lane in range(8)]
            high = [lane + size if not lane & size else 8 + lane for lane in range(8)]
            for i in (i for i in range(8) if not i & size):
                pair = rows[i], rows[i + size]
                rows[i], rows[i + size] = shuffled(builder, *pair, low), shuffled(builder, *pair, high)
        for i in range(8):
            builder.store(rows[i], row(i, target, *args[3:]), align=1)

    return types.void(source, types.intp, types.intp, target, types.intp, types.intp), emit


def empty_aligned(shape: int | tuple[int, ...], dtype: DTypeLike) -> Array:
    """Return an array that begins with a cache line, and shares none with another."""
    size = int(prod(shape) if isinstance(shape, tuple) else shape) * np.dtype(dtype).itemsize
    raw = np.empty(size + 3 * LINE_BYTES, np.uint8)
    skip = -raw.ctypes.data % LINE_BYTES
    return raw[skip : skip + size].view(dtype).reshape(shape)


def lanes_for(dtype: DTypeLike) -> int:
    """Return what `lanes_of` does, outside compiled code."""
    return LINE_BYTES // np.dtype(dtype).itemsize


def empty_lines(count: int, dtype: DTypeLike) -> Array:
    return empty_aligned((count, lanes_for(dtype)), dtype)


def zeros_apart(shape: int | tuple[int, ...], dtype: DTypeLike = float) -> Array:
    """Return zeros that a thread can update without false sharing."""
    zeros = empty_aligned(shape, dtype)
    zeros.fill(0)  # a page of `np.zeros` that is read first would fault twice
    return zeros


@compiled
def rows_to_lanes(X: Array, row: int, column: int, width: int, origin: Array, lines: Array) -> None:
    """Set ``lines[j, i] = X[row + i, column + j] - origin[column + j]``; an empty origin is zero."""
    lanes = lanes_of(X)
    height = min(lanes, X.shape[0] - row)
    whole_rows, whole_columns = height // 8 * 8, width // 8 * 8
    for first in range(0, whole_columns, _LINES_AT_ONCE):
        for i in range(0, whole_rows, 8):
            for j in range(first, min(first + _LINES_AT_ONCE, whole_columns), 8):
                _transpose_8x8(X, (row + i) * X.shape[1] + column + j, X.shape[1], lines, j * lanes + i, lanes)
    for i in range(lanes):
        for j in range(whole_columns if i < whole_rows else 0, width):
            lines[j, i] = X[row + i, column + j] if i < height else 0
    if len(origin):
        for j in range(width):
            store(lines, j * lanes, load(lines, j * lanes) - splat(lines, origin[column + j]))


@compiled
def lanes_to_rows(lines: Array, width: int, out: Array, row: int, column: int) -> None:
    """Set ``out[row + i, column + j] = lines[j, i]``, for the rows that ``out`` has."""
    lanes = lanes_of(out)
    height = min(lanes, out.shape[0] - row)
    whole_rows, whole_columns = height // 8 * 8, width // 8 * 8
    for i in range(0, whole_rows, 8):
        for j in range(0, whole_columns, 8):
            _transpose_8x8(lines, j * lanes + i, lanes, out, (row + i) * out.shape[1] + column + j, out.shape[1])
    for i in range(height):
        for j in range(whole_columns if i < whole_rows else 0, width):
            out[row + i, column + j] = lines[j, i]


def next_power_of_two(n: int) -> int:
    return 1 << (n - 1).bit_length()


@inlined
def hadamard_sign(row: int, column: int) -> np.float32:
    """Return an entry of the Hadamard matrix of any size: minus one to the number of bits that both share."""
    shared = np.uint64(row) & np.uint64(column)
    shared ^= shared >> np.uint64(32)
    shared ^= shared >> np.uint64(16)
    shared ^= shared >> np.uint64(8)
    shared ^= shared >> np.uint64(4)
    shared ^= shared >> np.uint64(2)
    shared ^= shared >> np.uint64(1)
    return np.float32(1 - 2 * np.int32(shared & np.uint64(1)))


@compiled
def _butterflies(lines: Array, first: int, count: int, gap: int) -> None:
    """Do the butterflies from ``gap`` apart up to ``count / 2`` apart, two stages for each load and store."""
    lanes = lanes_of(lines)
    start, stop, gap = first * lanes, (first + count) * lanes, gap * lanes
    while 4 * gap <= stop - start:
        for group in range(start, stop, 4 * gap):
            for i in range(group, group + gap, lanes):
                a, b = load(lines, i), load(lines, i + gap)
                c, d = load(lines, i + 2 * gap), load(lines, i + 3 * gap)
                a, b, c, d = a + b, a - b, c + d, c - d
                store(lines, i, a + c)
                store(lines, i + gap, b + d)
                store(lines, i + 2 * gap, a - c)
                store(lines, i + 3 * gap, b - d)
        gap *= 4
    if 2 * gap == stop - start:
        for i in range(start, start + gap, lanes):
            a, b = load(lines, i), load(lines, i + gap)
            store(lines, i, a + b)
            store(lines, i + gap, a - b)


@compiled
def signed_transform(source: Array, factors: Array, lines: Array) -> None:
    """Set ``lines = H diag(factors) source``, with zeros past the last factor. H has entries +-1."""
    lanes = lanes_of(lines)
    count = min(len(lines), _HADAMARD_LINES)
    for first in range(0, len(lines), count):
        for j in range(first, first + count):
            store(
                lines,
                j * lanes,
                load(source, j * lanes) * splat(lines, factors[j]) if j < len(factors) else splat(lines, 0.0),
            )
        _butterflies(lines, first, count, 1)
    _butterflies(lines, 0, len(lines), count)
