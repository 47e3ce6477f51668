"""Source files at URLs, read where they are, by byte range.

Readers treat a source like a `Path`: they ask for its size and open it again and again. With fsspec alone each of those
would be a request. So a source keeps what its folder's listing said of it, and its head is fetched once a process.
"""

import errno
import io
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, fields
from functools import cache, cached_property, lru_cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any, TypeAlias
from uuid import uuid4

from rpdask.errors import InputError
from rpdask.store.paths import Remote, Result, digest, is_distant, names_in, overlapped

_HEAD_BYTES = 2**18 + 2**16  # a little more than the readers take to tell a format and a layout
_CACHED_HEADS = 64  # 20 MB in all
_MIN_READ_AHEAD = 2**18  # after a seek, when the next read may be anywhere
_MAX_READ_AHEAD = 2**23  # enough for S3 to run at its speed
_SMALL_READ = 2**20  # consecutive reads of up to this size double the read-ahead
_TICK_SECONDS = 0.011  # of the clock that gives files their times on Linux
_COARSE_TICK_SECONDS = 2.0  # where those times are whole seconds
_ZARR_MARKERS = {"zarr.json", ".zarray", ".zgroup"}
_VALIDATORS = "ETag", "etag", "generation"  # these change with every write; a time of day need not


@dataclass(frozen=True, order=True, repr=False)
class Listed(Remote):
    """A URL with more of `Path`'s interface, which is answered from one listing."""

    kind: str = ""
    """A "file", a "directory", or nothing."""
    size: int = 0
    version: str = ""
    listing_id: str = field(default_factory=lambda: uuid4().hex)
    """Keeps apart the cached heads of a file that was listed at different times."""

    @classmethod
    def of(cls, path: Remote, info: dict[str, Any] | None = None) -> "Listed":
        info = path.info() if info is None else info
        if not info:
            return cls(path.url)
        kind = "directory" if info.get("type") == "directory" else "file"
        version = next((str(info[name]).strip('"') for name in _VALIDATORS if info.get(name)), "")
        return cls(path.url, kind=kind, size=int(info.get("size") or 0), version=version)

    def __getstate__(self) -> dict[str, Any]:
        return {member.name: getattr(self, member.name) for member in fields(self)}  # without the cached children

    def _entries(self, recursive: bool) -> dict[str, "Listed"]:
        infos = self.list_infos(recursive) if self.is_dir() else {}
        return {name: Listed.of(Remote(self.url) / name, info) for name, info in sorted(infos.items())}

    @cached_property
    def _children(self) -> dict[str, "Listed"]:
        return {name.rstrip("/"): child for name, child in self._entries(recursive=False).items()}

    def __truediv__(self, name: str) -> "Listed":
        return self._children.get(name) or Listed((Remote(self.url) / name).url)

    def list_names(self, recursive: bool) -> list[str]:
        return super().list_names(recursive) if recursive else list(self._children)

    def iterdir(self) -> Iterator["Listed"]:
        return iter(self._children.values())

    def rglob(self, _pattern: str) -> list["Listed"]:
        return [file for name, file in self._entries(recursive=True).items() if not name.endswith("/")]

    def exists(self) -> bool:
        return bool(self.kind)

    def is_file(self) -> bool:
        return self.kind == "file"

    def is_dir(self) -> bool:
        return self.kind == "directory"

    def stat(self) -> SimpleNamespace:
        return SimpleNamespace(st_size=self.size)

    def absolute(self) -> "Listed":
        return self

    def open(self, _mode: str, **_: int) -> io.BufferedReader:
        return io.BufferedReader(_range_reader_class()(self))

    def read_range(self, start: int, stop: int) -> bytes:
        stop = min(stop, self.size)
        content = self.call("cat_file", start=start, end=stop) if stop > start else b""
        if len(content) < stop - start:
            raise self._changed_error()
        return content

    def check_unchanged(self) -> None:
        """Refuse a file that was replaced while it was read, or the ranges of two versions could pass for one."""
        if self.version and Listed.of(Remote(self.url)).version not in ("", self.version):
            raise self._changed_error()

    def _changed_error(self) -> InputError:
        return InputError(f"{self} was changed while it was read. Try again.")


Source: TypeAlias = Path | Listed


@lru_cache(maxsize=_CACHED_HEADS)
def _head(file: Listed) -> bytes:
    head = file.read_range(0, _HEAD_BYTES)
    file.check_unchanged()
    return head


@cache
def _range_reader_class() -> type:
    """Return the class of an open file. It is defined this late, since a job with local files never imports fsspec."""
    from fsspec.spec import AbstractBufferedFile

    class RangeReader(AbstractBufferedFile):
        """fsspec's buffered file, with a head that all readers of the file share, and a read-ahead that grows."""

        def __init__(self, file: Listed) -> None:
            self.file = file
            self.read_ahead = _MIN_READ_AHEAD
            self.has_fetched = False
            super().__init__(fs=None, path=str(file), block_size=0, cache_type="readahead", size=file.size)

        def _fetch_range(self, start: int, end: int) -> bytes:
            """Return these bytes and some that follow, all of which fsspec's cache keeps."""
            if end <= _HEAD_BYTES:
                return _head(self.file)[start:]
            is_streaming = start == self.cache.end and end - start <= _SMALL_READ
            self.read_ahead = min(2 * self.read_ahead, _MAX_READ_AHEAD) if is_streaming else _MIN_READ_AHEAD
            self.has_fetched = True
            return self.file.read_range(start, end + self.read_ahead)

        def seek(self, loc: int, whence: int = io.SEEK_SET) -> int:
            try:
                return super().seek(loc, whence)
            except ValueError:  # zipfile expects what a local file raises
                raise OSError(errno.EINVAL, "There is no place before the start", self.path) from None

        def close(self) -> None:
            must_check = self.has_fetched and not self.closed
            super().close()
            if must_check:
                self.file.check_unchanged()

    return RangeReader


def of_each(function: Callable[[Source], Result], paths: Sequence[Source]) -> dict[Source, Result]:
    """Return ``function`` of each path, with concurrent requests if they are URLs."""
    return dict(zip(paths, overlapped(function, paths, any(map(is_distant, paths))), strict=True))


def serves_ranges(source: Remote) -> bool:
    """Return whether a source can be read by byte range. Otherwise it has to be downloaded."""
    if "::" in source.url:  # a file in an archive would be unpacked from its start for each range
        return False
    if source.has_folders:  # the zarr library would share one connection to a file server among its threads
        return _ZARR_MARKERS.isdisjoint(names_in(source))
    if not source.on_the_web:
        return True
    if not (source.is_file() and source.info().get("size")):
        return False
    with source.filesystem() as (filesystem, path), filesystem.open(path, block_size=1, cache_type="none") as file:
        try:
            return bool(file.seek(1) and file.read(1))
        except ValueError:  # the server ignores ranges
            return False


def marks_of(files: Sequence[Source]) -> list[str | None]:
    """Return for each file a mark that stays the same only for as long as its bytes do, if there is one.

    No program can set a file's time of change. But the clock ticks, and a second write within one tick would keep the
    mark. So this waits until the tick is over.
    """
    marks: list[str | None] = []
    wait = 0.0
    for file in files:
        if isinstance(file, Listed):
            marks.append(digest((file.without_user, file.size, file.version)) if file.version else None)
            continue
        stat = file.stat()
        marks.append(digest((str(file.resolve()), stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)))
        tick = _TICK_SECONDS if stat.st_ctime_ns % 10**9 else _COARSE_TICK_SECONDS
        wait = max(wait, min(tick, stat.st_ctime + tick - time.time()))
    time.sleep(wait)
    return marks
