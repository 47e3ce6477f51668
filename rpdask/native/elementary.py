"""Elementary functions as branch-free polynomials, good to about 2e-7 unless they say otherwise.

Loops over them vectorise, and they give the same bits on every platform, which a C library does not promise.
"""

from math import factorial, log
from typing import Any

import numpy as np

from rpdask.native.jit import Array, compiled, compiled_sums, inlined

_LEAST_EXPONENT = -60  # of `decay`, since subnormal results would slow every later operation
_DECAY_BATCH = 1024  # values, which stay in the first-level cache between the two loops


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


def decay(x: Array) -> Array:
    """Take ``exp(max(x, -60))`` of a contiguous array that is not positive, in place and to its type's precision."""
    flat = x.reshape(-1)
    degree = 7 if x.dtype == np.float32 else 12
    taylor_series = tuple(x.dtype.type(log(2) ** n / factorial(n)) for n in range(degree, -1, -1))  # of 2^x
    _decay(flat, flat.view(f"i{x.itemsize}"), taylor_series, np.finfo(x.dtype).nmant)
    return x


@compiled_sums
def _decay(x: Array, patterns: Array, coefficients: tuple[float, ...], mantissa_bits: int) -> None:
    real, integer = x.dtype.type, patterns.dtype.type
    powers = np.empty(_DECAY_BATCH, np.int32)
    for start in range(0, len(x), len(powers)):
        values = x[start : start + len(powers)]
        bits = patterns[start : start + len(powers)]
        for i in range(len(values)):
            exponent = max(values[i], real(_LEAST_EXPONENT)) * real(1.4426950408889634)  # 1 / log(2)
            power = np.rint(exponent)
            value = real(0)
            for coefficient in coefficients:
                value = value * (exponent - power) + coefficient
            values[i], powers[i] = value, power
        for i in range(len(bits)):  # the same memory as integers: adding to the exponent multiplies by 2^power
            bits[i] += integer(powers[i]) << integer(mantissa_bits)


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
