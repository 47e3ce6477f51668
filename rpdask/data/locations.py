"""Where a file lies: a local path, or a URL that fsspec opens."""

import errno
import io
import os
import shutil
from contextlib import suppress
from dataclasses import dataclass
from glob import glob
from hashlib import blake2b
from pathlib import Path, PurePosixPath
from typing import Any, TypeAlias

from rpdask.errors import InputError, extra

# A server that is down or silent is given up on within about a minute.
_S3_ATTEMPTS = {"retries": {"total_max_attempts": 2}, "read_timeout": 10}


@dataclass(frozen=True, order=True)
class Remote:
    """A URL, with the part of `Path`'s interface that stores and models need."""

    url: str

    def __str__(self) -> str:
        return self.url

    def __truediv__(self, name: str) -> "Remote":
        return Remote(f"{self.url}/{name}".rstrip("/"))

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.name).suffix

    @property
    def parent(self) -> "Remote":
        return Remote(self.url.rpartition("/")[0])

    @property
    def protocol(self) -> str:
        return self.url.partition("://")[0]

    def resolve(self) -> "Remote":
        return self

    def call(self, method: str, *arguments: Any, **options: Any) -> Any:
        """A method of fsspec's file system. Every failure becomes an OSError that names this URL."""
        import fsspec

        settings: dict[str, Any] = {"use_listings_cache": False}
        if self.protocol == "s3":
            extra("s3fs", "s3")
            settings["config_kwargs"] = _S3_ATTEMPTS | fsspec.config.conf.get("s3", {}).get("config_kwargs", {})
        elif self.protocol not in fsspec.available_protocols():
            raise InputError(f"{self}: fsspec knows no protocol {self.protocol!r}.")
        try:
            system = fsspec.filesystem(self.protocol, **settings)
            system.retries = 3
            return getattr(system, method)(*arguments, **options)
        except FileNotFoundError:
            raise FileNotFoundError(errno.ENOENT, "No such file, folder or bucket", self.url) from None
        except FileExistsError:
            raise
        except Exception as error:  # each backend has exceptions of its own
            remedy = "Check the server, its address and the credentials"
            raise OSError(errno.EIO, f"{str(error).rstrip('.') or repr(error)}. {remedy}", self.url) from error

    def info(self) -> dict[str, Any]:
        """Empty if nothing is there. fsspec's ``isfile`` would also say no for a server that is down."""
        try:
            return self.call("info", self.url)
        except FileNotFoundError:
            return {}

    def exists(self) -> bool:
        return bool(self.info())

    def is_file(self) -> bool:
        return self.info().get("type") == "file"

    def read_bytes(self) -> bytes:
        return self.call("cat_file", self.url)

    def write_bytes(self, content: Any, **options: Any) -> None:
        self.call("pipe_file", self.url, bytes(content), **options)

    def open(self, _mode: str) -> io.BytesIO:
        return io.BytesIO(self.read_bytes())

    def mkdir(self, **_: bool) -> None:
        """An object store has no folders."""

    def listed(self, method: str) -> list["Remote"]:
        """What fsspec's ``find``, ``glob`` or ``ls`` gives."""
        return [Remote(f"{self.protocol}://{path}") for path in self.call(method, self.url, detail=False)]


Location: TypeAlias = Path | Remote
PathLike: TypeAlias = str | os.PathLike[str] | Remote


def locate(path: PathLike) -> Location:
    if isinstance(path, str) and "://" in path:
        return Path(path.removeprefix("file://")) if path.startswith("file://") else Remote(path.rstrip("/"))
    return path if isinstance(path, Remote) else Path(path)


def matches(pattern: PathLike) -> list[Location]:
    """The path itself if it exists, and otherwise what it matches as a pattern."""
    if (place := locate(pattern)).exists():
        return [place]
    return sorted(place.listed("glob") if isinstance(place, Remote) else map(Path, glob(str(place), recursive=True)))


def files_in(place: Location) -> list[Location]:
    """A file itself, or all the files below a folder."""
    if isinstance(place, Remote):
        return sorted(place.listed("find"))
    return [file for file in (place, *sorted(place.rglob("*"))) if file.is_file()]


def files_stamp(pattern: PathLike) -> str:
    """Changes when a file is added, removed or written. No file is read."""
    marks = [
        (str(file), file.call("ukey", file.url))
        if isinstance(file, Remote)
        else (str(file.resolve()), file.stat().st_size, file.stat().st_mtime_ns)
        for place in matches(pattern)
        for file in files_in(place)
    ]
    return digest(marks)


def digest(value: object) -> str:
    return blake2b(repr(value).encode(), digest_size=12).hexdigest()


def remove(place: Location) -> None:
    """As much of a folder as can be removed."""
    if isinstance(place, Path):
        shutil.rmtree(place, ignore_errors=True)
        return
    with suppress(OSError):
        place.call("rm", place.url, recursive=True)
