"""A chunk's values as bytes, and those compressed by Blosc, a standard codec of zarr.

Each of Blosc's frames says how it was made, so every chunk can be compressed in the way that suits it, or not at all.
"""

from functools import cache
from typing import Any

import numpy as np

from rpdask.native.jit import Array

COMPRESSIONS = "auto", "zstd", "none"
HEADER_BYTES, LARGEST_FRAME = 16, 2**30
_FLAGS, _VERBATIM = 2, 0b10  # the byte of the header, and its bit for values that follow as they are
_LEVELS = {"lz4": 5, "zstd": 1}  # higher ones take several times as long, and save a few per cent
_BY_BYTES, _BY_BITS = 1, 2  # Blosc's shuffles
_SAMPLE_BYTES = 2**16
# Shuffled bits take half as long again to read. That must save this share of the packed bytes, and of the plain ones.
_BITS_WORTH = 0.07, 0.01


@cache
def _numcodecs() -> Any:
    import numcodecs.blosc

    numcodecs.blosc.use_threads = False  # tasks fill the cores
    return numcodecs


def as_bytes(rows: Array, height: int) -> Array:
    """Filled up to ``height`` rows."""
    if len(rows) < height:
        filler = "" if rows.dtype == object else 0
        rows, given = np.full((height, *rows.shape[1:]), filler, rows.dtype), rows
        rows[: len(given)] = given
    flat = np.ascontiguousarray(rows).reshape(-1)
    return (
        np.frombuffer(_numcodecs().VLenUTF8().encode(flat), np.uint8) if rows.dtype == object else flat.view(np.uint8)
    )


def as_values(plain: Array, dtype: np.dtype[Any]) -> Array:
    return _numcodecs().VLenUTF8().decode(plain) if dtype.kind == "O" else plain.view(dtype)


def packed(plain: Array, item_bytes: int, compression: str, least_saving: float) -> bytes:
    """With "auto", bytes are compressed only if that saves at least this share of them."""
    name = "zstd" if compression == "zstd" else "lz4"

    def frame(content: Array, shuffle: int, level: int = _LEVELS[name]) -> bytes:
        return _numcodecs().blosc.compress(content, name.encode(), level, shuffle, typesize=item_bytes)

    sample = plain[len(plain) // 2 // _SAMPLE_BYTES * _SAMPLE_BYTES :][:_SAMPLE_BYTES]
    by_bytes, by_bits = (len(frame(sample, shuffle)) / max(1, len(sample)) for shuffle in (_BY_BYTES, _BY_BITS))
    bits_pay = by_bytes - by_bits > max(_BITS_WORTH[0] * by_bytes, _BITS_WORTH[1])
    if compression == "auto" and min(by_bytes, by_bits) > 1 - least_saving:
        return frame(plain, 0, level=0)
    return frame(plain, _BY_BITS if bits_pay else _BY_BYTES)


def is_verbatim(header: bytes) -> bool:
    return len(header) == HEADER_BYTES and bool(header[_FLAGS] & _VERBATIM)


def unpacked(frame: Array, out: Array | None = None) -> Array:
    return np.frombuffer(_numcodecs().blosc.decompress(frame, out), np.uint8)


def codecs_of(dtype: np.dtype[Any], compression: str) -> list[dict[str, Any]]:
    """As zarr's metadata lists them."""
    text, name = dtype.kind == "O", "zstd" if compression == "zstd" else "lz4"
    values = {"name": "vlen-utf8"} if text else {"name": "bytes", "configuration": {"endian": "little"}}
    settings = {"cname": name, "clevel": _LEVELS[name], "shuffle": "shuffle", "blocksize": 0}
    blosc = {"name": "blosc", "configuration": settings | {"typesize": item_bytes_of(dtype)}}
    return [{"configuration": {}} | values, *[blosc] * (compression != "none"), {"name": "crc32c"}]


def item_bytes_of(dtype: np.dtype[Any]) -> int:
    return 1 if dtype.kind == "O" else dtype.itemsize
