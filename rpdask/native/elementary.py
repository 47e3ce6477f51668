"""Sine, cosine and logarithm as branch-free polynomials, good to about 2e-7.

Loops over them vectorise, and they give the same bits on every platform, which a C library does not promise.
"""

from typing import Any

import numpy as np

from rpdask.native.jit import inlined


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
