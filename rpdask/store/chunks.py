"""One zarr array, chunked by rows, with each chunk's checksum kept apart from it; and reading it.

The zarr library is not used: it would read a missing chunk as zeros and accept one in the wrong place, it copies
each chunk several times on its way to an array, and importing it takes longer than a small fit.
"""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from math import prod
from typing import IO, Any, NotRequired, TypedDict

import numpy as np
from fastcrc.crc32 import iscsi as crc32c

from rpdask.errors import InputError
from rpdask.native.jit import Array
from rpdask.native.vectors import empty_aligned
from rpdask.store.codecs import HEADER_BYTES, as_bytes, as_rows, codecs_of, is_verbatim, unpacked
from rpdask.store.locations import Location
from rpdask.store.overlapping import is_distant, overlapped

TEXT, CHECKSUM_BYTES = "str", 4
_PIECE_BYTES = 2**20  # read at a time, and checked while in the cache


class ArrayLayout(TypedDict):
    dtype: str
    shape: list[int]
    chunk_rows: int
    checksums: list[int]
    compression: NotRequired[str]
    tail: NotRequired[int]
    """The checksum of the last chunk's plain bytes. It tells that chunk's rows also after more have filled it up."""
    panel: NotRequired[int]
    """If this is not the first column of chunks in a matrix, its number."""
    n_absent: NotRequired[int]
    """So many of the first chunks have no file, and hold zeros."""


def dtype_of(layout: ArrayLayout) -> np.dtype[Any]:
    return np.dtype(object if layout["dtype"] == TEXT else layout["dtype"])


def chunk_name(index: int, n_axes: int, panel: int = 0) -> str:
    return ".".join(["c", str(index), *[str(panel)] * (n_axes - 1)])


def array_metadata(layout: ArrayLayout) -> dict[str, Any]:
    """What zarr needs to know."""
    dtype, chunk_shape = dtype_of(layout), [layout["chunk_rows"], *layout["shape"][1:]]
    return {
        "shape": layout["shape"],
        "data_type": "string" if dtype.kind == "O" else dtype.name,
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": [max(1, n) for n in chunk_shape]}},
        "chunk_key_encoding": {"name": "default", "configuration": {"separator": "."}},
        "fill_value": "" if dtype.kind == "O" else dtype.type(0).item(),
        "codecs": codecs_of(dtype, layout.get("compression", "none")),
    }


def _streamed(opened: IO[bytes], header: bytes, expected: int, out: Array, skipped: int, size: int) -> bool:
    """Read the bytes from ``skipped`` on, of a plain chunk of ``size`` bytes. Tells whether its checksum holds.

    That is taken of each piece while it is in the processor's cache, and only the wanted ones are kept.
    """
    checksum, spare = crc32c(header), empty_aligned(_PIECE_BYTES, np.uint8)
    for length, target in (skipped, None), (len(out), out), (size - skipped - len(out), None):
        for start in range(0, length, _PIECE_BYTES):
            piece = spare[: length - start] if target is None else target[start : start + _PIECE_BYTES]
            opened.readinto(piece.data)  # type: ignore[attr-defined]
            checksum = crc32c(piece.data, checksum)
    return checksum == expected and opened.read(CHECKSUM_BYTES + 1) == expected.to_bytes(CHECKSUM_BYTES, "little")


def _decoded(content: bytes, layout: ArrayLayout, index: int, out: Array, skipped: int) -> bool:
    """The same for any chunk, with ``skipped`` rows."""
    body, height = np.frombuffer(content, np.uint8)[:-CHECKSUM_BYTES], layout["chunk_rows"]
    checksum, n_rows = crc32c(body.data), layout["shape"][0] - index * height
    exact, is_packed = checksum == layout["checksums"][index], layout.get("compression", "none") != "none"
    if content[-CHECKSUM_BYTES:] != checksum.to_bytes(CHECKSUM_BYTES, "little") or not (exact or n_rows < height):
        return False
    if exact and is_packed and len(out) == height and out.dtype != object:
        unpacked(body, out.reshape(-1).view(np.uint8))
        return True
    try:
        rows = partial(as_rows, unpacked(body) if is_packed else body, out.dtype, (height, *out.shape[1:]))
        out[:], tail = rows(skipped, skipped + len(out)), layout.get("tail", layout["checksums"][-1])
        return exact or crc32c(as_bytes(rows(0, n_rows), height).data) == tail
    except (RuntimeError, ValueError):  # a chunk of another array
        return False


def _opened(name: str, folders: Sequence[Location]) -> IO[bytes]:
    for folder in folders:
        with suppress(FileNotFoundError):
            return (folder / name).open("rb", buffering=0)  # a buffer would cost a copy of the whole chunk
    raise InputError(f"{folders[-1] / name}: this chunk is missing. Restore it, or write the whole again.")


def _read_chunk(folders: Sequence[Location], layout: ArrayLayout, index: int, out: Array, skipped: int) -> None:
    row_bytes = out.itemsize * prod(out.shape[1:])
    is_packed = layout.get("compression", "none") != "none"
    name = chunk_name(index, out.ndim, layout.get("panel", 0))
    if index < layout.get("n_absent", 0):
        out[:] = 0
        return
    with _opened(name, folders) as opened:
        header = opened.read(HEADER_BYTES * is_packed)
        if out.dtype != object and (not is_packed or is_verbatim(header)):
            extent = out.reshape(-1).view(np.uint8), skipped * row_bytes, layout["chunk_rows"] * row_bytes
            if _streamed(opened, header, layout["checksums"][index], *extent):
                return
        opened.seek(0)
        content = opened.read()
    if not _decoded(content, layout, index, out, skipped):
        file = folders[-1] / name
        raise InputError(f"{file}: this chunk is damaged or was replaced. Restore it, or write the whole again.")


def read_rows(
    folders: Sequence[Location], layout: ArrayLayout, start: int, stop: int, known: Array | None = None
) -> Array:
    """Rows ``start`` to ``stop``, read straight into their array and verified. The first of them may be ``known``."""
    height, shape, dtype = layout["chunk_rows"], (stop - start, *layout["shape"][1:]), dtype_of(layout)
    # AMD's Zen 3 copies at a quarter of its speed to a place 16 bytes further into its page, where large arrays begin.
    out = np.empty(shape, dtype) if dtype.kind == "O" else empty_aligned(shape, dtype)
    unread = start
    if known is not None:
        out[: len(known)], unread = known, start + len(known)

    def read(index: int) -> None:
        first, last = max(unread, index * height), min(stop, (index + 1) * height)
        _read_chunk(folders, layout, index, out[first - start : last - start], first - index * height)

    overlapped(read, range(unread // height, -(-stop // height) if unread < stop else 0), is_distant(folders[-1]))
    return out
