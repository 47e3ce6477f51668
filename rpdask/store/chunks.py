"""One zarr array, chunked by rows: its codecs and checksums, reading it, and writing it from many tasks.

A chunk is its values as bytes, perhaps compressed by Blosc, and then their CRC32C. A Blosc frame says how it was made,
so each chunk is compressed in the way that suits it, or not at all. The manifest has each checksum once more.

The zarr library is not used. It would read a missing chunk as zeros and accept one under the wrong name, it copies each
chunk several times on its way to an array, and importing it takes longer than a small fit.

Each task has a region of the rows, and writes the chunks that lie wholly within it. The rows at its ends are written
once neighbouring regions have been joined. So no chunk has two writers, wherever the rows are cut.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cache
from math import prod
from pathlib import Path
from types import ModuleType
from typing import IO, Any, NamedTuple, NotRequired, TypedDict

import numpy as np
from fastcrc.crc32 import iscsi as crc32c
from numpy.typing import DTypeLike

from rpdask.errors import InputError
from rpdask.native.jit import Array, compiled
from rpdask.native.vectors import empty_aligned
from rpdask.store.disk import fsync
from rpdask.store.paths import Location, Remote, background_calls, is_distant, overlapped
from rpdask.store.uploads import upload

COMPRESSIONS = "auto", "zstd", "none"
TEXT = "str"  # the dtype of text in a layout
_CHECKSUM_BYTES = 4
_LENGTH_BYTES = 4  # of the count before all strings of a chunk, and of the length before each
_READ_BYTES = 2**20  # read at a time, and checked while in the processor's cache
_SAMPLE_BYTES = 2**16  # of a chunk, on which the codecs are tried
_NEGLIGIBLE_SAVING = 0.01  # of the plain bytes
_MAX_FRAME_BYTES = 2**30  # well below Blosc's limit of 2 GB
_HEADER_BYTES = 16  # of a Blosc frame
_FLAGS_BYTE = 2  # of that header
_UNCOMPRESSED_FLAG = 0b10
_BYTE_SHUFFLE = 1
_BIT_SHUFFLE = 2

Put = Callable[..., None]
"""Takes a file's name, and the pieces of its content."""


class _BloscCodec(NamedTuple):
    name: bytes
    level: int
    shuffle: int
    min_gain: float = 0.0
    """The share of the best earlier codec's bytes that this slower one must save."""


# On hashed columns, those of "auto" decompress at 8, 3 and 2 GB/s. Higher levels of zstd save only a few per cent.
_CODECS = {
    "auto": (
        _BloscCodec(b"blosclz", 5, _BYTE_SHUFFLE),
        _BloscCodec(b"lz4", 9, _BYTE_SHUFFLE, min_gain=0.02),
        _BloscCodec(b"lz4", 5, _BIT_SHUFFLE, min_gain=0.2),
    ),
    "zstd": (_BloscCodec(b"zstd", 1, _BYTE_SHUFFLE), _BloscCodec(b"zstd", 1, _BIT_SHUFFLE)),
}
_UNCOMPRESSED = _BloscCodec(b"lz4", level=0, shuffle=0)


class ArrayLayout(TypedDict):
    """What a manifest says of an array."""

    dtype: str
    shape: list[int]
    chunk_rows: int
    checksums: list[int]
    compression: NotRequired[str]
    tail: NotRequired[int]
    """The checksum of the last chunk's plain bytes. It verifies that chunk's rows also after more have filled it up."""
    panel: NotRequired[int]
    """If this is not the first column of chunks in a matrix, its number."""
    n_absent: NotRequired[int]
    """So many of the first chunks have no file, and hold zeros."""


def dtype_of(layout: ArrayLayout) -> np.dtype[Any]:
    return np.dtype(object if layout["dtype"] == TEXT else layout["dtype"])


def _is_compressed(layout: ArrayLayout) -> bool:
    return layout.get("compression", "none") != "none"


def _item_bytes(dtype: np.dtype[Any]) -> int:
    return 1 if dtype.kind == "O" else dtype.itemsize


def _chunk_name(index: int, n_axes: int, panel: int) -> str:
    return f"c.{index}" + f".{panel}" * (n_axes - 1)


def array_metadata(layout: ArrayLayout) -> dict[str, Any]:
    """Return what zarr needs to know of an array."""
    dtype = dtype_of(layout)
    is_text = dtype.kind == "O"
    chunk_shape = [max(1, length) for length in (layout["chunk_rows"], *layout["shape"][1:])]
    chain: list[dict[str, Any]] = [{"configuration": {"endian": "little"}, "name": "bytes"}]
    if is_text:
        chain = [{"configuration": {}, "name": "vlen-utf8"}]
    if _is_compressed(layout):
        codec = _CODECS[layout["compression"]][0]
        settings = {"cname": codec.name.decode(), "clevel": codec.level, "shuffle": "shuffle", "blocksize": 0}
        chain.append({"name": "blosc", "configuration": settings | {"typesize": _item_bytes(dtype)}})
    return {
        "shape": layout["shape"],
        "data_type": "string" if is_text else dtype.name,
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": chunk_shape}},
        "chunk_key_encoding": {"name": "default", "configuration": {"separator": "."}},
        "fill_value": "" if is_text else dtype.type(0).item(),
        "codecs": [*chain, {"name": "crc32c"}],
    }


@cache
def codecs() -> ModuleType:
    import numcodecs.blosc

    numcodecs.blosc.use_threads = False  # tasks fill the cores
    return numcodecs


def _to_bytes(rows: Array, height: int) -> Array:
    """Return the plain bytes of a chunk, which is padded to ``height`` rows."""
    if len(rows) < height:
        padded = np.full((height, *rows.shape[1:]), "" if rows.dtype == object else 0, rows.dtype)
        padded[: len(rows)] = rows
        rows = padded
    flat = np.ascontiguousarray(rows).reshape(-1)
    if rows.dtype == object:
        return np.frombuffer(codecs().VLenUTF8().encode(flat), np.uint8)
    return flat.view(np.uint8)


def _to_rows(plain: Array, dtype: np.dtype[Any], shape: tuple[int, ...], start: int, stop: int) -> Array:
    """Return some rows of a chunk. Of text only those become objects, since a pass reads a chunk in many steps."""
    if dtype.kind != "O":
        return plain.view(dtype).reshape(shape)[start:stop]
    if stop - start < shape[0]:
        width = prod(shape[1:])
        n_strings = (stop - start) * width
        first = _skip_strings(plain, _LENGTH_BYTES, start * width)
        last = _skip_strings(plain, first, n_strings)
        plain = np.append(np.array([n_strings], "<u4").view(np.uint8), plain[first:last])
    return codecs().VLenUTF8().decode(plain).reshape(stop - start, *shape[1:])


@compiled
def _skip_strings(plain: Array, position: int, count: int) -> int:
    for _ in range(count):
        if position + _LENGTH_BYTES > len(plain):
            break
        length = 0
        for byte in range(_LENGTH_BYTES):
            length += int(plain[position + byte]) << 8 * byte
        position += _LENGTH_BYTES + length
    return position


def _compress(plain: Array, item_bytes: int, compression: str, min_saving: float) -> bytes:
    """Return a Blosc frame, by the best codec for a sample. "auto" compresses only if that saves ``min_saving``."""

    def frame(content: Array, codec: _BloscCodec) -> bytes:
        return codecs().blosc.compress(content, codec.name, codec.level, codec.shuffle, typesize=item_bytes)

    sample = plain[len(plain) // 2 // _SAMPLE_BYTES * _SAMPLE_BYTES :][:_SAMPLE_BYTES]
    ratios = {codec: len(frame(sample, codec)) / max(1, len(sample)) for codec in _CODECS[compression]}
    best, *slower = ratios
    for codec in slower:
        if ratios[best] - ratios[codec] > max(codec.min_gain * ratios[best], _NEGLIGIBLE_SAVING):
            best = codec
    return frame(plain, _UNCOMPRESSED if compression == "auto" and ratios[best] > 1 - min_saving else best)


def _decompress(frame: Array, out: Array | None = None) -> Array:
    return np.frombuffer(codecs().blosc.decompress(frame, out), np.uint8)


def read_rows(
    folders: Sequence[Location], layout: ArrayLayout, start: int, stop: int, known: Array | None = None
) -> Array:
    """Read rows ``start`` to ``stop`` straight into their array, and verify them. The first may be ``known``."""
    height = layout["chunk_rows"]
    shape = stop - start, *layout["shape"][1:]
    dtype = dtype_of(layout)
    # AMD's Zen 3 copies at a quarter of its speed to an address 16 bytes into a page, where large arrays begin.
    out = np.empty(shape, dtype) if dtype.kind == "O" else empty_aligned(shape, dtype)
    unread = start
    if known is not None:
        out[: len(known)] = known
        unread += len(known)

    def read(index: int) -> None:
        first = max(unread, index * height)
        last = min(stop, (index + 1) * height)
        _read_chunk(folders, layout, index, out[first - start : last - start], first - index * height)

    if unread < stop:
        overlapped(read, range(unread // height, -(-stop // height)), is_distant(folders[-1]))
    return out


def _read_chunk(folders: Sequence[Location], layout: ArrayLayout, index: int, out: Array, skipped: int) -> None:
    """Fill ``out`` with the rows of a chunk that follow the first ``skipped``."""
    if index < layout.get("n_absent", 0):
        out[:] = 0
        return
    name = _chunk_name(index, out.ndim, layout.get("panel", 0))
    with _open_chunk(name, folders) as file:
        if out.dtype != object and _stream_plain(file, layout, index, out, skipped):
            return
        file.seek(0)
        content = file.read()
    if not _decode(content, layout, index, out, skipped):
        path = folders[-1] / name
        raise InputError(f"{path}: this chunk is damaged or was replaced. Restore it, or write the whole again.")


def _open_chunk(name: str, folders: Sequence[Location]) -> IO[bytes]:
    for folder in folders:
        with suppress(FileNotFoundError):
            return (folder / name).open("rb", buffering=0)  # a buffer would cost a copy of the whole chunk
    raise InputError(f"{folders[-1] / name}: this chunk is missing. Restore it, or write the whole again.")


def _stream_plain(file: IO[bytes], layout: ArrayLayout, index: int, out: Array, skipped: int) -> bool:
    """Read rows of uncompressed numbers with no copy, and return whether the chunk is such and its checksum holds."""
    header = b""
    if _is_compressed(layout):
        header = file.read(_HEADER_BYTES)
        if len(header) < _HEADER_BYTES or not header[_FLAGS_BYTE] & _UNCOMPRESSED_FLAG:
            return False
    row_bytes = out.itemsize * prod(out.shape[1:])
    following = layout["chunk_rows"] - skipped - len(out)
    checksum = crc32c(header)
    discarded = empty_aligned(_READ_BYTES, np.uint8)
    for n_rows, target in (skipped, None), (len(out), out.reshape(-1).view(np.uint8)), (following, None):
        length = n_rows * row_bytes
        for start in range(0, length, _READ_BYTES):
            piece = discarded[: length - start] if target is None else target[start : start + _READ_BYTES]
            file.readinto(piece.data)  # type: ignore[attr-defined]
            checksum = crc32c(piece.data, checksum)
    if checksum != layout["checksums"][index]:
        return False
    return file.read(_CHECKSUM_BYTES + 1) == checksum.to_bytes(_CHECKSUM_BYTES, "little")


def _decode(content: bytes, layout: ArrayLayout, index: int, out: Array, skipped: int) -> bool:
    """Decode rows of any chunk, and return whether they are intact. An append may have filled up the last chunk."""
    body = np.frombuffer(content, np.uint8)[:-_CHECKSUM_BYTES]
    checksum = crc32c(body.data)
    height = layout["chunk_rows"]
    n_rows = layout["shape"][0] - index * height
    is_unchanged = checksum == layout["checksums"][index]
    is_intact = content[-_CHECKSUM_BYTES:] == checksum.to_bytes(_CHECKSUM_BYTES, "little")
    if not is_intact or not (is_unchanged or n_rows < height):
        return False
    if is_unchanged and _is_compressed(layout) and len(out) == height and out.dtype != object:
        _decompress(body, out.reshape(-1).view(np.uint8))
        return True
    shape = height, *out.shape[1:]
    try:
        plain = _decompress(body) if _is_compressed(layout) else body
        out[:] = _to_rows(plain, out.dtype, shape, skipped, skipped + len(out))
        if is_unchanged:
            return True
        return crc32c(_to_bytes(_to_rows(plain, out.dtype, shape, 0, n_rows), height).data) == layout.get("tail")
    except (RuntimeError, ValueError):  # a chunk of another array
        return False


def _write(file: Location, *pieces: Any) -> None:
    if isinstance(file, Remote):
        file.write_bytes(b"".join(pieces))
        return
    with file.open("wb") as opened:
        opened.writelines(pieces)


class Sink(NamedTuple):
    """The folder that files are written to."""

    folder: Location
    durable: bool = True
    """Each writer flushes its own files, while it computes the next. Only it can, on a shared file system."""

    @contextmanager
    def opened(self, rewritable: bool = False) -> Iterator[Put]:
        """Yield a `Put`. An append may write ``rewritable`` files again, so no late request may bring these back."""

        def put(name: str, *pieces: Any) -> None:
            file = self.folder / name
            if isinstance(file, Path):
                _write(file, *pieces)
                if self.durable:
                    submit(fsync, file)
            elif rewritable and file.on_s3:
                submit(upload, b"".join(pieces), file)
            else:
                submit(_write, file, *pieces)

        with background_calls(isinstance(self.folder, Path) or is_distant(self.folder)) as submit:
            yield put


class Grid(NamedTuple):
    """How an array is cut into chunks, and how they are written."""

    name: str
    dtype: np.dtype[Any]
    row_shape: tuple[int, ...]
    height: int
    compression: str = "none"
    min_saving: float = 0.0
    panel: int = 0
    n_absent: int = 0

    @classmethod
    def of(
        cls, name: str, dtype: DTypeLike, row_shape: Sequence[int], height: int, compression: str = "none"
    ) -> "Grid":
        stored = np.dtype(object) if np.dtype(dtype).kind in "UOT" else np.dtype(dtype).newbyteorder("<")
        fits = height * prod(row_shape) * stored.itemsize <= _MAX_FRAME_BYTES
        return cls(name, stored, tuple(row_shape), height, compression if fits else "none")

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
        """Write a chunk, and return its checksum. A ``padded`` one is always compressed, if the array may be."""
        content: Any = plain.data
        if self.compression != "none":
            content = _compress(plain, _item_bytes(self.dtype), self.compression, -1 if padded else self.min_saving)
        checksum = crc32c(content)
        name = f"{self.name}/{_chunk_name(index, 1 + len(self.row_shape), self.panel)}"
        put(name, content, checksum.to_bytes(_CHECKSUM_BYTES, "little"))
        return checksum


@dataclass
class RegionWriter:
    """Writes the whole chunks among rows ``start`` to ``stop``, and holds the rows before and after them."""

    grid: Grid
    start: int
    stop: int
    head: list[Array] = field(default_factory=list)
    checksums: list[int] = field(default_factory=list)
    tail: list[Array] = field(default_factory=list)

    @classmethod
    def after(cls, grid: Grid, folder: Location, layout: ArrayLayout) -> "RegionWriter":
        """Return one that continues an existing array."""
        n_rows = layout["shape"][0]
        tail = read_rows([folder / grid.name], layout, n_rows - n_rows % grid.height, n_rows)
        return cls(grid, 0, n_rows, checksums=layout["checksums"][: n_rows // grid.height], tail=[tail])

    @classmethod
    def of_zeros(cls, grid: Grid, n_rows: int) -> "RegionWriter":
        """Return one for the rows that a new panel has no values for. Their full chunks are absent."""
        tail = np.zeros((n_rows % grid.height, *grid.row_shape), grid.dtype)
        return cls(grid, 0, n_rows, checksums=[0] * grid.n_absent, tail=[tail])

    @classmethod
    def write_whole(cls, grid: Grid, values: Array, put: Put) -> ArrayLayout:
        region = cls(grid, 0, 0)
        region.add(values, put)
        return region.finish(put)

    def add(self, rows: Array, put: Put) -> None:
        rows = np.asarray(rows, self.grid.dtype)
        n_given = len(rows)
        height = self.grid.height
        first_boundary = self.start + -self.start % height
        while len(rows):
            n_to_boundary = height - self.stop % height
            in_head = self.stop < first_boundary
            taken, rows = rows[:n_to_boundary], rows[n_to_boundary:]
            self.stop += len(taken)
            if in_head or len(taken) < n_to_boundary:
                held = self.head if in_head else self.tail
                held.append(taken if 2 * len(taken) >= n_given else taken.copy())  # a view keeps its whole block
            else:
                chunk = np.concatenate([*self.tail, taken]) if n_to_boundary < height else taken
                self.tail = []
                self.checksums.append(self.grid.write(self.stop // height - 1, _to_bytes(chunk, height), put))

    def joined(self, following: "RegionWriter", put: Put) -> "RegionWriter":
        """Return a writer of both regions. Neither is changed, so a task may be run again."""
        assert following.start == self.stop
        both = replace(self, head=[*self.head], checksums=[*self.checksums], tail=[*self.tail])
        for rows in following.head:
            both.add(rows, put)
        both.checksums += following.checksums
        both.tail += following.tail
        both.stop = following.stop
        return both

    def finish(self, put: Put) -> ArrayLayout:
        """Write the last chunk of a region that is the whole array, and return the layout."""
        grid = self.grid
        dtype = TEXT if grid.dtype == object else grid.dtype.str
        shape = [self.stop, *grid.row_shape]
        layout = ArrayLayout(dtype=dtype, shape=shape, chunk_rows=grid.height, checksums=[*self.checksums])
        if grid.compression != "none":
            layout["compression"] = grid.compression
        if grid.panel:
            layout["panel"] = grid.panel
            layout["n_absent"] = grid.n_absent
        if self.stop % grid.height:
            plain = _to_bytes(np.concatenate(self.tail), grid.height)
            layout["checksums"].append(grid.write(self.stop // grid.height, plain, put, padded=True))
            layout["tail"] = crc32c(plain.data)
        return layout
