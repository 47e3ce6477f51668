"""Writing one array from many tasks.

Each task has a *stretch* of the rows, and writes the chunks that lie wholly within it. Its loose ends are written
once neighbouring stretches have been joined. So no chunk has two writers, wherever the rows are cut.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from math import prod
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from fastcrc.crc32 import iscsi as crc32c

from rpdask.native.jit import Array
from rpdask.store.chunks import CHECKSUM_BYTES, TEXT, ArrayLayout, chunk_name, dtype_of, read_rows
from rpdask.store.codecs import LARGEST_FRAME, as_bytes, item_bytes_of, packed
from rpdask.store.disk import fsync
from rpdask.store.locations import Location
from rpdask.store.overlapping import behind, is_distant
from rpdask.store.remote import Remote
from rpdask.store.uploads import upload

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
class Stretch:
    grid: Grid
    start: int
    stop: int
    head: list[Array] = field(default_factory=list)
    """The rows before the first chunk that begins in this stretch."""
    checksums: list[int] = field(default_factory=list)
    tail: list[Array] = field(default_factory=list)

    @classmethod
    def after(cls, grid: Grid, folder: Location, layout: ArrayLayout) -> "Stretch":
        """One that stands for an array that exists."""
        n_rows = layout["shape"][0]
        tail = read_rows([folder / grid.name], layout, n_rows - n_rows % grid.height, n_rows)
        return cls(grid, 0, n_rows, [], layout["checksums"][: n_rows // grid.height], [tail])

    @classmethod
    def of_zeros(cls, grid: Grid, n_rows: int) -> "Stretch":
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

    def joined(self, following: "Stretch", put: Put) -> "Stretch":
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
