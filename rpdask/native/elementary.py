"""Elementary functions as branch-free polynomials, good to about 2e-7 unless they say otherwise.

Loops over them vectorise, and they give the same bits on every platform, which a C library does not promise.
"""

from math import factorial, log
from typing import Any

import numpy as np

from rpdask.native.jit import Array, compiled, compiled_sums, inlined


@inlined
def sine_cosine(turns: Any) -> tuple[Any, Any]:
    """The sine and cosine of ``2 pi turns``: Taylor series at half the angle, then doubling."""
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
    """For positive x: split off a power of two, leaving m near 1, and sum 2 artanh((m - 1) / (m + 1))."""
    real, pattern = np.float32, np.float32(x).view(np.int32)
    power = np.int32(pattern - np.int32(0x3F3504F3)) >> np.int32(23)  # the bits of sqrt(1/2)
    m = np.int32(pattern - (power << np.int32(23))).view(np.float32)
    t = (m - real(1)) / (m + real(1))
    z = t * t
    series = real(2) + z * (real(2 / 3) + z * (real(2 / 5) + z * (real(2 / 7) + z * real(2 / 9))))
    return real(np.int32(power)) * real(0.6931471805599453) + t * series


@compiled_sums
def _decay(x: Array, patterns: Array, coefficients: Any, shift: int) -> None:
    real, whole, powers = x.dtype.type, patterns.dtype.type, np.empty(1024, np.int32)
    for start in range(0, len(x), len(powers)):
        values, bits = x[start : start + len(powers)], patterns[start : start + len(powers)]
        for i in range(len(values)):
            exponent = max(values[i], real(-60)) * real(1.4426950408889634)
            power, value = np.rint(exponent), real(0)
            for coefficient in coefficients:
                value = value * (exponent - power) + coefficient
            values[i], powers[i] = value, power
        for i in range(len(bits)):  # the same memory as integers: adding to the exponent multiplies by 2^power
            bits[i] += whole(powers[i]) << whole(shift)


def decay(x: Array) -> Array:
    """``exp`` of a contiguous array that is not positive, in place and to its type's precision.

    Values stop at ``exp(-60)``, since subnormal numbers would slow every later operation.
    """
    flat, degree = x.reshape(-1), 7 if x.dtype == np.float32 else 12
    coefficients = tuple(x.dtype.type(log(2) ** n / factorial(n)) for n in range(degree, -1, -1))
    _decay(flat, flat.view(f"i{x.itemsize}"), coefficients, np.finfo(x.dtype).nmant)
    return x


@compiled
def write_waves(phases: Array, scales: Array, out: Array) -> None:
    """Cosines, then sines. With an odd width the last frequency gives their sum, which is unbiased too."""
    pairs, amplitude = out.shape[1] // 2, out.dtype.type(len(scales) ** -0.5)
    for row in range(len(out)):
        own, cosines, sines = phases[row], out[row, :pairs], out[row, pairs:]
        for i in range(pairs):
            sine, cosine = sine_cosine(own[i] * scales[i])
            cosines[i], sines[i] = amplitude * cosine, amplitude * sine
        if len(scales) > pairs:
            sine, cosine = sine_cosine(own[pairs] * scales[pairs])
            sines[pairs] = amplitude * (cosine + sine)
