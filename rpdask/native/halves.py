"""float16 to float32, several times as fast as NumPy does it."""

import numpy as np

from rpdask.native.jit import Array, compiled

_SIGN, _EXPONENT = 0x8000, 0x7C00
_REBIAS = 112 << 23  # between the exponents' zeros; twice that leads from the largest to the largest


@compiled
def _widen(patterns: Array, out: Array) -> None:
    for i in range(len(patterns)):
        size, exponent = np.int32(patterns[i] & (_SIGN - 1)), patterns[i] & _EXPONENT
        normal = np.uint32((size << 13) + (2 * _REBIAS if exponent == _EXPONENT else _REBIAS))
        tiny = np.float32(np.float32(size) * np.float32(2.0**-24)).view(np.uint32)
        out[i] = (normal if exponent else tiny) | np.uint32((patterns[i] & _SIGN) << 16)


def widened(values: Array) -> Array:
    patterns, out = np.ascontiguousarray(values).reshape(-1).view(np.uint16), np.empty(values.shape, np.float32)
    patterns.flags.writeable = False  # so that one compiled version serves all
    _widen(patterns, out.reshape(-1).view(np.uint32))
    return out
