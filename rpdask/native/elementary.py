"""Elementary functions as branch-free polynomials, good to about 2e-7 unless they say otherwise.

Loops over them vectorise, and they give the same bits on every platform, which a C library does not promise.
"""

from math import factorial, log
from typing import Any

import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from rpdask.native.jit import Array, compiled, inlined
from rpdask.native.vectors import called, lanes_of, load, store

LEAST_EXPONENT = -60.0  # of `decayed`, since subnormal results would slow every later operation
_DEGREES = {32: 7, 64: 12}  # of the Taylor series of 2^x, for a type of so many bits


@inlined
def sine_cosine(turns: Any) -> tuple[Any, Any]:
    """Return the sine and cosine of ``2 pi turns``: Taylor series at half the angle, then doubling."""
    real = type(turns)
    x = (turns - np.rint(turns)) * real(np.pi)
    z = x * x
    sine = real(1 / 362880) + z * (real(-1 / 39916800) + z * real(1 / 6227020800))
    sine = x + x * z * (real(-1 / 6) + z * (real(1 / 120) + z * (real(-1 / 5040) + z * sine)))
    cosine = real(1 / 40320) + z * (real(-1 / 3628800) + z * real(1 / 479001600))
    cosine = real(1) + z * (real(-1 / 2) + z * (real(1 / 24) + z * (real(-1 / 720) + z * cosine)))
    return real(2) * sine * cosine, (cosine - sine) * (cosine + sine)


@inlined
def logarithm(x: np.float32) -> np.float32:
    """Return ``log(x)`` for a positive ``x = m 2^p`` with m near 1, as ``p log(2) + 2 artanh((m - 1) / (m + 1))``."""
    real = np.float32
    pattern = real(x).view(np.int32)
    power = np.int32(pattern - np.int32(0x3F3504F3)) >> np.int32(23)  # the bits of sqrt(1/2)
    m = np.int32(pattern - (power << np.int32(23))).view(np.float32)
    t = (m - real(1)) / (m + real(1))
    z = t * t
    series = real(2) + z * (real(2 / 3) + z * (real(2 / 5) + z * (real(2 / 7) + z * real(2 / 9))))
    return real(np.int32(power)) * real(0.6931471805599453) + t * series


@intrinsic
def decayed(_: Any, exponents: Any) -> Any:
    """Return ``exp(max(x, -60))`` of a vector that is not positive, to its type's precision."""
    n_bits = exponents.dtype.bitwidth

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        def all_of(value: float, kind: Any = args[0].type) -> Any:
            return ir.Constant(kind, [value] * exponents.lanes)

        least = all_of(LEAST_EXPONENT)
        x = builder.select(builder.fcmp_ordered(">", args[0], least), args[0], least)
        x = builder.fmul(x, all_of(1 / log(2)))
        power = called(builder, "rint", x)
        fraction = builder.fsub(x, power)
        value, *coefficients = (all_of(log(2) ** n / factorial(n)) for n in range(_DEGREES[n_bits], -1, -1))
        for coefficient in coefficients:
            value = called(builder, "fmuladd", value, fraction, coefficient)
        # Adding to the bits of the exponent multiplies by 2^power. This sum has the power in its lowest bits.
        n_mantissa_bits = np.finfo(f"float{n_bits}").nmant
        integers = ir.VectorType(ir.IntType(n_bits), exponents.lanes)
        power = builder.bitcast(builder.fadd(power, all_of(1.5 * 2**n_mantissa_bits)), integers)
        bits = builder.add(builder.bitcast(value, integers), builder.shl(power, all_of(n_mantissa_bits, integers)))
        return builder.bitcast(bits, value.type)

    return exponents(exponents), emit


def decay(x: Array) -> Array:
    """Take `decayed` of a contiguous array, in place."""
    _decay(x.reshape(-1))
    return x


@compiled
def _decay(x: Array) -> None:
    lanes = lanes_of(x)
    n_whole = len(x) // lanes * lanes
    for position in range(0, n_whole, lanes):
        store(x, position, decayed(load(x, position)))
    rest = np.zeros(lanes, x.dtype)
    for position in range(n_whole, len(x)):
        rest[position - n_whole] = x[position]
    store(rest, 0, decayed(load(rest, 0)))
    for position in range(n_whole, len(x)):
        x[position] = rest[position - n_whole]


@compiled
def write_waves(phases: Array, scales: Array, out: Array) -> None:
    """Write cosines, then sines. With an odd width the last frequency gives their sum, which is unbiased too."""
    n_pairs = out.shape[1] // 2
    amplitude = out.dtype.type(len(scales) ** -0.5)
    for row in range(len(out)):
        row_phases, cosines, sines = phases[row], out[row, :n_pairs], out[row, n_pairs:]
        for i in range(n_pairs):
            sine, cosine = sine_cosine(row_phases[i] * scales[i])
            cosines[i], sines[i] = amplitude * cosine, amplitude * sine
        if len(scales) > n_pairs:
            sine, cosine = sine_cosine(row_phases[n_pairs] * scales[n_pairs])
            sines[n_pairs] = amplitude * (cosine + sine)
