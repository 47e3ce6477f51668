"""One zarr array, chunked by rows: its codec, its checksums, reading it, and writing it from many tasks.

A chunk's values as bytes, and those compressed by Blosc, a standard codec of zarr.

Each of Blosc's frames says how it was made, so every chunk can be compressed in the way that suits it, or not at all.

One zarr array, chunked by rows, with each chunk's checksum kept apart from it; and reading it.

The zarr library is not used: it would read a missing chunk as zeros and accept one in the wrong place, it copies
each chunk several times on its way to an array, and importing it takes longer than a small fit.

Writing one array from many tasks.

Each task has a *stretch* of the rows, and writes the chunks that lie wholly within it. Its loose ends are written
once neighbouring stretches have been joined. So no chunk has two writers, wherever the rows are cut.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cache, partial
from math import prod
from pathlib import Path
from typing import IO, Any, NamedTuple, NotRequired, TypedDict

import numpy as np
from fastcrc.crc32 import iscsi as crc32c

from rpdask.errors import InputError
from rpdask.native.jit import Array, compiled
from rpdask.native.vectors import empty_aligned
from rpdask.store.disk import fsync
from rpdask.store.paths import Location, Remote, behind, is_distant, overlapped
from rpdask.store.uploads import upload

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
        out[:], tail = rows(skipped, skipped + len(out)), layout.get("tail")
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


Put = Callable[..., None]
"""Takes a file's name, and the pieces of its content."""


def _write(file: Location, *pieces: Any) -> None:
    if isinstance(file, Remote):
        file.write_bytes(b"".join(pieces))
        return
    with file.open("wb") as opened:
        opened.writelines(pieces)


class Sink(NamedTuple):
    """Where files go."""

    folder: Location
    durable: bool = True
    """Each writer flushes its own files, while it computes the next. Only it can, on a shared file system."""

    @contextmanager
    def opened(self, rewritable: bool = False) -> Iterator[Put]:
        """An append may write ``rewritable`` files again, so no late request may bring these back."""

        def put(name: str, *pieces: Any) -> None:
            file = self.folder / name
            if isinstance(file, Path):
                _write(file, *pieces)
                if self.durable:
                    later(fsync, file)
            elif rewritable and file.on_s3:
                later(upload, b"".join(pieces), file)
            else:
                later(_write, file, *pieces)

        with behind(isinstance(self.folder, Path) or is_distant(self.folder)) as later:
            yield put


class Grid(NamedTuple):
    """How an array is cut into chunks, and how they are written."""

    name: str
    dtype: np.dtype[Any]
    row_shape: tuple[int, ...]
    height: int
    compression: str = "none"
    least_saving: float = 0.0
    panel: int = 0
    n_absent: int = 0

    @classmethod
    def of(cls, name: str, dtype: Any, row_shape: Sequence[int], height: int, compression: str = "none") -> "Grid":
        dtype = np.dtype(object) if np.dtype(dtype).kind in "UOT" else np.dtype(dtype).newbyteorder("<")
        fits = height * prod(row_shape) * dtype.itemsize <= LARGEST_FRAME
        return cls(name, dtype, tuple(row_shape), height, compression if fits else "none")

    @property
    def key(self) -> str:
        return f"{self.name} {self.panel}" if self.panel else self.name

    def like(self, layout: ArrayLayout) -> "Grid":
        return self._replace(
            row_shape=tuple(layout["shape"][1:]),
            height=layout["chunk_rows"],
            compression=layout.get("compression", "none"),
            panel=layout.get("panel", 0),
            n_absent=layout.get("n_absent", 0),
        )

    def has_type_of(self, layout: ArrayLayout) -> bool:
        return dtype_of(layout) == self.dtype

    def write(self, index: int, plain: Array, put: Put, padded: bool = False) -> int:
        """Returns the chunk's checksum."""
        content: Any = plain.data
        if self.compression != "none":
            content = packed(plain, item_bytes_of(self.dtype), self.compression, -1 if padded else self.least_saving)
        checksum = crc32c(content)
        name = f"{self.name}/{chunk_name(index, 1 + len(self.row_shape), self.panel)}"
        put(name, content, checksum.to_bytes(CHECKSUM_BYTES, "little"))
        return checksum


@dataclass
class RegionWriter:
    grid: Grid
    start: int
    stop: int
    head: list[Array] = field(default_factory=list)
    """The rows before the first chunk that begins in this stretch."""
    checksums: list[int] = field(default_factory=list)
    tail: list[Array] = field(default_factory=list)

    @classmethod
    def after(cls, grid: Grid, folder: Location, layout: ArrayLayout) -> "RegionWriter":
        """One that stands for an array that exists."""
        n_rows = layout["shape"][0]
        tail = read_rows([folder / grid.name], layout, n_rows - n_rows % grid.height, n_rows)
        return cls(grid, 0, n_rows, [], layout["checksums"][: n_rows // grid.height], [tail])

    @classmethod
    def of_zeros(cls, grid: Grid, n_rows: int) -> "RegionWriter":
        """Return one for the rows that a new panel has no values for. Their full chunks are absent."""
        tail = np.zeros((n_rows % grid.height, *grid.row_shape), grid.dtype)
        return cls(grid, 0, n_rows, [], [0] * grid.n_absent, [tail])

    @classmethod
    def write_whole(cls, grid: Grid, values: Array, put: Put) -> ArrayLayout:
        stretch = cls(grid, 0, 0)
        stretch.add(values, put)
        return stretch.finish(put)

    @property
    def _lacks_for_head(self) -> int:
        return max(0, self.start + -self.start % self.grid.height - self.stop)

    def add(self, rows: Array, put: Put) -> None:
        rows, height = np.asarray(rows, self.grid.dtype), self.grid.height
        n_given = len(rows)
        while len(rows):
            count, in_head = height - self.stop % height, self._lacks_for_head
            own, rows = rows[:count], rows[count:]
            self.stop += len(own)
            if in_head or len(own) < count:
                # A view would keep its whole block, so a small part of that is copied.
                (self.head if in_head else self.tail).append(own if 2 * len(own) >= n_given else own.copy())
            else:
                chunk, self.tail = np.concatenate([*self.tail, own]) if count < height else own, []
                self.checksums.append(self.grid.write(self.stop // height - 1, as_bytes(chunk, height), put))

    def joined(self, following: "RegionWriter", put: Put) -> "RegionWriter":
        """Neither is changed, so a task may be run again."""
        assert following.start == self.stop
        both = replace(self, head=[*self.head], checksums=[*self.checksums], tail=[*self.tail])
        for rows in following.head:
            both.add(rows, put)
        both.checksums += following.checksums
        both.tail += following.tail
        both.stop = following.stop
        return both

    def finish(self, put: Put) -> ArrayLayout:
        """Of a stretch that is the whole array."""
        grid, dtype = self.grid, TEXT if self.grid.dtype == object else self.grid.dtype.str
        shape = [self.stop, *grid.row_shape]
        layout = ArrayLayout(dtype=dtype, shape=shape, chunk_rows=grid.height, checksums=[*self.checksums])
        if grid.compression != "none":
            layout["compression"] = grid.compression
        if grid.panel:
            layout["panel"] = grid.panel
            layout["n_absent"] = grid.n_absent
        if self.stop % grid.height:
            plain = as_bytes(np.concatenate(self.tail), grid.height)
            layout["checksums"].append(grid.write(self.stop // grid.height, plain, put, padded=True))
            layout["tail"] = crc32c(plain.data)
        return layout
