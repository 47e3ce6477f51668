"""Many strings in one buffer, and their hashes. The hashes are part of the model format."""

from collections.abc import Iterable
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from rpdask.native.jit import Array, compiled, inlined

FNV_START, _FNV_PRIME = np.uint64(0xCBF29CE484222325), np.uint64(0x100000001B3)
_CRC_POLYNOMIAL = 0xEDB88320  # zlib's
_CRC_STRIDE = 8  # bytes whose tables are looked up side by side


class Strings(NamedTuple):
    utf8: Array
    """Read-only, so that compiled code is needed for one type only."""
    offsets: Array
    """Where each string begins, and where the last ends."""

    @classmethod
    def over(cls, buffer: Any, offsets: Any) -> "Strings":
        utf8 = np.frombuffer(buffer, np.uint8)
        utf8.flags.writeable = False
        return cls(utf8, np.array(offsets, np.int64))

    @classmethod
    def of(cls, values: Iterable[str]) -> "Strings":
        encoded = [value.encode(errors="replace") for value in values]
        return cls.over(b"".join(encoded), list(accumulate(map(len, encoded), initial=0)))

    def between(self, start: int, stop: int) -> "Strings":
        return Strings(self.utf8, self.offsets[start : stop + 1])


@inlined
def fnv_step(hashed: np.uint64, byte: np.uint8) -> np.uint64:
    return (hashed ^ np.uint64(byte)) * _FNV_PRIME


@inlined
def fnv(utf8: Array, start: int, stop: int) -> np.uint64:
    hashed = FNV_START
    for place in range(start, stop):
        hashed = fnv_step(hashed, utf8[place])
    return hashed


def _crc_tables() -> Array:
    """Row k has what a byte adds to the sum when k more bytes follow it."""
    remainders, rows = np.arange(256, dtype=np.uint32), []
    for _ in range(_CRC_STRIDE):
        for _ in range(8):
            remainders = remainders >> 1 ^ (remainders & 1) * np.uint32(_CRC_POLYNOMIAL)
        rows.append(remainders)
    return np.array(rows)


_CRC_TABLES = _crc_tables()


@inlined
def crc32(utf8: Array, start: int, stop: int) -> int:
    """As ``zlib.crc32`` gives it, without a call from Python for each string."""
    crc: Any = 0xFFFFFFFF
    place = start
    while place + _CRC_STRIDE <= stop:
        earlier, crc = crc, 0
        for k in range(_CRC_STRIDE):
            crc ^= np.int64(_CRC_TABLES[_CRC_STRIDE - 1 - k, (earlier >> 8 * k ^ utf8[np.uint64(place + k)]) & 0xFF])
        place += _CRC_STRIDE
    for rest in range(place, stop):
        crc = crc >> 8 ^ np.int64(_CRC_TABLES[0, (crc ^ utf8[rest]) & 0xFF])
    return crc ^ 0xFFFFFFFF


@compiled
def crc32s(utf8: Array, offsets: Array) -> Array:
    """Zero for an empty string."""
    found = np.empty(len(offsets) - 1, np.uint32)
    for i in range(len(found)):
        found[i] = crc32(utf8, offsets[i], offsets[i + 1])
    return found
