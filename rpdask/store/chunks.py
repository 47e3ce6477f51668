"""One zarr array, chunked by rows, with each chunk's checksum kept apart from it.

The zarr library is not used: it would read a missing chunk as zeros and accept one in the wrong place, it copies
each chunk several times on its way to an array, and importing it takes longer than a small fit.
"""

import json
import os
from collections.abc import Sequence
from contextlib import suppress
from math import prod
from pathlib import Path
from typing import Any, TypedDict

import google_crc32c
import numpy as np

from rpdask.errors import InputError
from rpdask.native.jit import Array
from rpdask.native.matrices import rows_in
from rpdask.store.locations import Location, Remote
from rpdask.store.ownership import MARKER

_TEXT = "str"
_PIECE_BYTES = 2**19  # read at a time: its checksum is then taken from the second-level cache


class ArrayLayout(TypedDict):
    dtype: str
    shape: list[int]
    chunk_rows: int
    checksums: list[int]


def _chunk_file(folder: Location, index: int, n_axes: int) -> Location:
    return folder / ".".join(["c", str(index), *"0" * (n_axes - 1)])


def _text_codec() -> Any:
    from numcodecs import VLenUTF8

    return VLenUTF8()


def _write(file: Location, *pieces: Any) -> None:
    if isinstance(file, Remote):
        file.write_bytes(b"".join(pieces))
        return
    with file.open("wb") as opened:
        opened.writelines(pieces)


def _share(old: Location, new: Location) -> None:
    if isinstance(old, Path) and isinstance(new, Path):
        os.link(old, new)
        return
    with Remote(str(new)).system() as (_, path):
        Remote(str(old)).call("cp_file", path)


def write_metadata(folder: Location, node_type: str, attributes: dict[str, Any] | None, **more: Any) -> None:
    """Of a zarr v3 "group" or "array"."""
    folder.mkdir(parents=True, exist_ok=True)
    metadata = {"zarr_format": 3, "node_type": node_type, **more, "attributes": attributes or {}}
    _write(folder / MARKER, json.dumps(metadata, allow_nan=False).encode())


class ArrayWriter:
    """Takes rows in any portions, and holds at most one chunk of them."""

    def __init__(self, folder: Location, dtype: Any, row_shape: Sequence[int] = (), *, chunk_bytes: int) -> None:
        folder.mkdir(parents=True)
        self.folder, self.text = folder, np.dtype(dtype).kind in "UOT"
        dtype = np.dtype(object) if self.text else np.dtype(dtype).newbyteorder("<")
        self.chunk = np.empty((rows_in(chunk_bytes, prod(row_shape) * dtype.itemsize), *row_shape), dtype)
        self.n_rows = 0
        self.checksums: list[int] = []

    def append(self, rows: Array) -> None:
        while len(rows):
            filled = self.n_rows % len(self.chunk)
            count = min(len(rows), len(self.chunk) - filled)
            whole = count == len(self.chunk) and rows.dtype == self.chunk.dtype and rows.flags.c_contiguous
            if not whole:
                self.chunk[filled : filled + count] = rows[:count]
            if filled + count == len(self.chunk):
                self._write_chunk(rows[:count] if whole else self.chunk)
            self.n_rows, rows = self.n_rows + count, rows[count:]

    def continue_from(self, folder: Location, layout: ArrayLayout) -> None:
        """Begin with another array's rows. Its full chunks are shared, where the file system can."""
        height, n_rows = layout["chunk_rows"], layout["shape"][0]
        if (layout["dtype"] == _TEXT) != self.text:
            raise InputError(f"The column {folder.name!r} holds text on one side and numbers on the other.")
        if height == len(self.chunk) and (self.text or layout["dtype"] == self.chunk.dtype.str):
            with suppress(OSError):  # the rest is read and written
                for index in range(n_rows // height):
                    _share(*(_chunk_file(own, index, self.chunk.ndim) for own in (folder, self.folder)))
                    self.checksums.append(layout["checksums"][index])
                    self.n_rows += height
        for start in range(self.n_rows, n_rows, height):
            self.append(read_rows(folder, layout, start, min(start + height, n_rows)))

    def _write_chunk(self, chunk: Array) -> None:
        payload = _text_codec().encode(chunk.ravel()) if self.text else chunk.reshape(-1)
        payload = np.frombuffer(payload, np.uint8)
        checksum = google_crc32c.value(payload)
        _write(
            _chunk_file(self.folder, len(self.checksums), self.chunk.ndim), payload.data, checksum.to_bytes(4, "little")
        )
        self.checksums.append(checksum)

    def close(self, attributes: dict[str, Any] | None = None) -> ArrayLayout:
        if filled := self.n_rows % len(self.chunk):
            self.chunk[filled:] = "" if self.text else 0
            self.chunk = self.chunk if self.checksums else self.chunk[:filled]
            self._write_chunk(self.chunk)
        dtype, shape = _TEXT if self.text else self.chunk.dtype.str, [self.n_rows, *self.chunk.shape[1:]]
        codec = {"name": "vlen-utf8"} if self.text else {"name": "bytes", "configuration": {"endian": "little"}}
        write_metadata(
            self.folder,
            "array",
            attributes,
            shape=shape,
            data_type="string" if self.text else self.chunk.dtype.name,
            chunk_grid={"name": "regular", "configuration": {"chunk_shape": [max(1, n) for n in self.chunk.shape]}},
            chunk_key_encoding={"name": "default", "configuration": {"separator": "."}},
            fill_value="" if self.text else self.chunk.dtype.type(0).item(),
            codecs=[{"configuration": {}} | codec, {"name": "crc32c"}],
        )
        return ArrayLayout(dtype=dtype, shape=shape, chunk_rows=len(self.chunk), checksums=self.checksums)


def _read_chunk(file: Location, expected: int, out: Array | None, skipped: int = 0, size: int = 0) -> Array:
    """The bytes from ``skipped`` on, of a chunk of ``size`` bytes; without ``out``, all that the file holds.

    The checksum is taken of each piece while that is in the processor's cache, and only the wanted ones are kept.
    """
    checksum, spare = 0, np.empty(_PIECE_BYTES, np.uint8)
    try:
        with file.open("rb") as opened:
            if out is None:
                out = np.empty(size := max(0, opened.seek(0, os.SEEK_END) - 4), np.uint8)
                opened.seek(0)
            for length, target in (skipped, None), (len(out), out), (size - skipped - len(out), None):
                for start in range(0, length, _PIECE_BYTES):
                    piece = spare[: length - start] if target is None else target[start : start + _PIECE_BYTES]
                    opened.readinto(piece.data)
                    checksum = google_crc32c.extend(checksum, piece)
            trailer = opened.read(5)
    except FileNotFoundError:
        raise InputError(f"{file}: this chunk is missing. Restore it, or write the whole again.") from None
    if trailer != expected.to_bytes(4, "little") or checksum != expected:
        raise InputError(f"{file}: this chunk is damaged or was replaced. Restore it, or write the whole again.")
    return out


def read_rows(folder: Location, layout: ArrayLayout, start: int, stop: int) -> Array:
    """Rows ``start`` to ``stop``, read straight into their array and verified."""
    height, text, row_shape = layout["chunk_rows"], layout["dtype"] == _TEXT, layout["shape"][1:]
    out = np.empty((stop - start, *row_shape), object if text else layout["dtype"])
    row_bytes = out.itemsize * prod(row_shape)
    for index in range(start // height, -(-stop // height)):
        first, last = max(start, index * height), min(stop, (index + 1) * height)
        file, expected = _chunk_file(folder, index, out.ndim), layout["checksums"][index]
        own, skipped = out[first - start : last - start], first - index * height
        if text:
            chunk = _text_codec().decode(_read_chunk(file, expected, None)).reshape(height, *row_shape)
            own[:] = chunk[skipped : skipped + len(own)]
        else:
            _read_chunk(file, expected, own.reshape(-1).view(np.uint8), skipped * row_bytes, height * row_bytes)
    return out
