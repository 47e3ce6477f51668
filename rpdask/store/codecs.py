"""A chunk's values as bytes, and those compressed by Blosc, a standard codec of zarr.

Each of Blosc's frames says how it was made, so every chunk can be compressed in the way that suits it, or not at all.
"""

from functools import cache
from math import prod
from typing import Any, NamedTuple

import numpy as np

from rpdask.native.jit import Array, compiled

COMPRESSIONS = "auto", "zstd", "none"
_LENGTH_BYTES = 4  # before all strings of a chunk, and before each
HEADER_BYTES, LARGEST_FRAME = 16, 2**30
_FLAGS, _VERBATIM = 2, 0b10  # the byte of the header, and its bit for values that follow as they are
_BY_BYTES, _BY_BITS = 1, 2  # Blosc's shuffles
_SAMPLE_BYTES = 2**16
_NEGLIGIBLE = 0.01  # of the plain bytes


class _Way(NamedTuple):
    name: bytes
    level: int
    shuffle: int
    worth: float = 0.0
    """The share of the best earlier way's bytes that this slower one must save."""


# On hashed columns, those of "auto" unpack at 8, 3 and 2 GB/s. Higher levels of zstd save only a few per cent.
_WAYS = {
    "auto": (_Way(b"blosclz", 5, _BY_BYTES), _Way(b"lz4", 9, _BY_BYTES, 0.02), _Way(b"lz4", 5, _BY_BITS, 0.2)),
    "zstd": (_Way(b"zstd", 1, _BY_BYTES), _Way(b"zstd", 1, _BY_BITS)),
}
_AS_IT_IS = _Way(b"lz4", 0, 0)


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


def as_rows(plain: Array, dtype: np.dtype[Any], shape: tuple[int, ...], start: int, stop: int) -> Array:
    """Some of a chunk of this shape. Of text only those become objects, since a pass takes a chunk in many bites."""
    if dtype.kind != "O":
        return plain.view(dtype).reshape(shape)[start:stop]
    if stop - start < shape[0]:
        width = prod(shape[1:])
        first = _after_strings(plain, _LENGTH_BYTES, start * width)
        last, count = _after_strings(plain, first, (stop - start) * width), np.array([(stop - start) * width], "<u4")
        plain = np.append(count.view(np.uint8), plain[first:last])
    return _numcodecs().VLenUTF8().decode(plain).reshape(stop - start, *shape[1:])


@compiled
def _after_strings(plain: Array, position: int, count: int) -> int:
    for _ in range(count):
        if position + _LENGTH_BYTES > len(plain):
            break
        length = 0
        for byte in range(_LENGTH_BYTES):
            length += int(plain[position + byte]) << 8 * byte
        position += _LENGTH_BYTES + length
    return position


def packed(plain: Array, item_bytes: int, compression: str, least_saving: float) -> bytes:
    """With "auto", bytes are compressed only if that saves at least this share of them."""

    def frame(content: Array, way: _Way) -> bytes:
        return _numcodecs().blosc.compress(content, way.name, way.level, way.shuffle, typesize=item_bytes)

    sample = plain[len(plain) // 2 // _SAMPLE_BYTES * _SAMPLE_BYTES :][:_SAMPLE_BYTES]
    (best, least), *others = ((way, len(frame(sample, way)) / max(1, len(sample))) for way in _WAYS[compression])
    for way, share in others:
        if least - share > max(way.worth * least, _NEGLIGIBLE):
            best, least = way, share
    return frame(plain, _AS_IT_IS if compression == "auto" and least > 1 - least_saving else best)


def is_verbatim(header: bytes) -> bool:
    return len(header) == HEADER_BYTES and bool(header[_FLAGS] & _VERBATIM)


def unpacked(frame: Array, out: Array | None = None) -> Array:
    return np.frombuffer(_numcodecs().blosc.decompress(frame, out), np.uint8)


def codecs_of(dtype: np.dtype[Any], compression: str) -> list[dict[str, Any]]:
    """As zarr's metadata lists them."""
    text, way = dtype.kind == "O", _WAYS.get(compression, _WAYS["auto"])[0]
    values = {"name": "vlen-utf8"} if text else {"name": "bytes", "configuration": {"endian": "little"}}
    settings = {"cname": way.name.decode(), "clevel": way.level, "shuffle": "shuffle", "blocksize": 0}
    blosc = {"name": "blosc", "configuration": settings | {"typesize": item_bytes_of(dtype)}}
    return [{"configuration": {}} | values, *[blosc] * (compression != "none"), {"name": "crc32c"}]


def item_bytes_of(dtype: np.dtype[Any]) -> int:
    return 1 if dtype.kind == "O" else dtype.itemsize
