"""Source files at URLs, read where they are. Listings are asked for once, and files are read by byte range."""

import errno
import io
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property, lru_cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any, TypeAlias, TypeVar
from uuid import uuid4

from rpdask.errors import InputError
from rpdask.store.paths import Remote, digest, is_distant, names_in, overlapped

Found = TypeVar("Found")
_HEAD_BYTES = 2**18 + 2**16  # a little more than the readers take to tell a format and a layout
_LEAST_AHEAD, _MOST_AHEAD, _SMALL_READ = 2**18, 2**23, 2**20  # small reads in a row fetch twice as much each time
_TICK_SECONDS, _COARSE_TICK_SECONDS = 0.011, 2.0  # of the times of files: on Linux, and where they are whole seconds
_ZARR_MARKERS = {"zarr.json", ".zarray", ".zgroup"}
_VALIDATORS = "ETag", "etag", "generation"  # these change with every write; a time of day need not


@dataclass(frozen=True, order=True, repr=False)
class Listed(Remote):
    """With more of `Path`'s interface, which is answered from what the server said."""

    kind: str = ""
    """A "file", a "directory", or nothing."""
    size: int = 0
    version: str = ""
    listing: str = field(default_factory=lambda: uuid4().hex)
    """Keeps apart what was read of the file at different times."""

    @classmethod
    def of(cls, place: Remote, info: dict[str, Any] | None = None) -> "Listed":
        info = place.info() if info is None else info
        version = next((str(info[name]).strip('"') for name in _VALIDATORS if info.get(name)), "")
        kind = "directory" if info.get("type") == "directory" else "file" * bool(info)
        return cls(place.url, kind, int(info.get("size") or 0), version)

    def __getstate__(self) -> dict[str, Any]:
        return {own.name: getattr(self, own.name) for own in fields(self)}  # without its listing

    def _entries(self, deep: bool) -> dict[str, "Listed"]:
        found = self.details(deep) if self.is_dir() else {}
        return {name: Listed.of(Remote(self.url) / name, info) for name, info in sorted(found.items())}

    @cached_property
    def _children(self) -> dict[str, "Listed"]:
        return {name.rstrip("/"): own for name, own in self._entries(deep=False).items()}

    def __truediv__(self, name: str) -> "Listed":
        return self._children.get(name) or Listed((Remote(self.url) / name).url)

    def listed(self, deep: bool) -> list[str]:
        return super().listed(deep) if deep else list(self._children)

    def iterdir(self) -> Iterator["Listed"]:
        return iter(self._children.values())

    def rglob(self, _pattern: str) -> list["Listed"]:
        return [own for name, own in self._entries(deep=True).items() if not name.endswith("/")]

    def exists(self) -> bool:
        return bool(self.kind)

    def is_file(self) -> bool:
        return self.kind == "file"

    def is_dir(self) -> bool:
        return self.kind == "directory"

    def stat(self) -> Any:
        return SimpleNamespace(st_size=self.size)

    def absolute(self) -> "Listed":
        return self

    def open(self, _mode: str, **_: int) -> Any:
        return io.BufferedReader(_Ranges(self))

    def between(self, start: int, stop: int) -> bytes:
        stop = min(stop, self.size)
        if len(content := self.call("cat_file", start=start, end=stop) if stop > start else b"") < stop - start:
            raise self.changed()
        return content

    def check_unchanged(self) -> None:
        """After reading. Or the ranges of two versions could pass for one file."""
        if self.version and Listed.of(Remote(self.url)).version not in ("", self.version):
            raise self.changed()

    def changed(self) -> InputError:
        return InputError(f"{self} was changed while it was read. Try again.")


Source: TypeAlias = Path | Listed


@lru_cache(maxsize=64)
def _head(file: Listed) -> bytes:
    head = file.between(0, _HEAD_BYTES)
    file.check_unchanged()
    return head


class _Ranges(io.RawIOBase):
    def __init__(self, file: Listed) -> None:
        self.file, self.position, self.fetched = file, 0, False
        self.held, self.held_from, self.ahead = memoryview(b""), 0, _LEAST_AHEAD

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if (position := offset + (0, self.position, self.file.size)[whence]) < 0:
            raise OSError(errno.EINVAL, "There is no place before the start", str(self.file))
        self.position = position
        return position

    def readinto(self, buffer: Any) -> int:
        out = memoryview(buffer).cast("B")[: max(0, self.file.size - self.position)]
        if len(out) and not 0 <= self.position - self.held_from < len(self.held):
            self._fetch(len(out))
        found = self.held[max(0, self.position - self.held_from) :][: len(out)]
        out[: len(found)] = found
        self.position += len(found)
        return len(found)

    def _fetch(self, wanted: int) -> None:
        if self.position + wanted <= _HEAD_BYTES:
            self.held, self.held_from = memoryview(_head(self.file)), 0
            return
        streaming = self.position == self.held_from + len(self.held) and wanted <= _SMALL_READ
        self.ahead, self.fetched = min(2 * self.ahead, _MOST_AHEAD) if streaming else _LEAST_AHEAD, True
        content = self.file.between(self.position, self.position + wanted + self.ahead)
        self.held, self.held_from = memoryview(content), self.position

    def close(self) -> None:
        fetched, self.fetched = self.fetched, False
        super().close()
        if fetched:
            self.file.check_unchanged()


def of_each(function: Callable[[Source], Found], paths: Sequence[Source]) -> dict[Source, Found]:
    """For what the driver has to ask of every file."""
    return dict(zip(paths, overlapped(function, paths, any(map(is_distant, paths))), strict=True))


def serves_ranges(place: Remote) -> bool:
    """Not all web servers do, and a file in an archive would be unpacked from its start for each.

    The zarr library would share one connection to a file server among its threads.
    """
    if "::" in place.url or (place.has_folders and not _ZARR_MARKERS.isdisjoint(names_in(place))):
        return False
    if not place.on_the_web:
        return True
    if not (place.is_file() and place.info().get("size")):
        return False
    with place.system() as (system, path), system.open(path, block_size=1, cache_type="none") as file:
        try:
            return bool(file.seek(1) and file.read(1))
        except ValueError:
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
        found = file.stat()
        marks.append(digest((str(file.resolve()), found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns)))
        tick = _TICK_SECONDS if found.st_ctime_ns % 10**9 else _COARSE_TICK_SECONDS
        wait = max(wait, min(tick, found.st_ctime + tick - time.time()))
    time.sleep(wait)
    return marks
