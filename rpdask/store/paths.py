"""Local paths and URLs behind one interface, and concurrent requests to them."""

import errno
import io
import os
import re
import shutil
import time
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from glob import glob, has_magic
from hashlib import blake2b
from pathlib import Path, PurePosixPath
from threading import current_thread
from typing import IO, Any, TypeAlias, TypeVar
from uuid import uuid4

from rpdask.errors import InputError, extra
from rpdask.presenting import redacted

# botocore retries failed requests with back-off, as often as AWS_MAX_ATTEMPTS says. s3fs repeats all of those, and
# alone repeats a reply that breaks off. With these, a silent server is given up on within a few minutes.
_S3_TIMEOUTS, _S3FS_ATTEMPTS = {"read_timeout": 10}, 2
_FILE_SERVERS = ("ftp", "sftp", "ssh", "smb", "hdfs", "arrow_hdfs", "webhdfs", "local")


@dataclass(frozen=True, order=True, repr=False)
class Remote:
    """A URL, with the part of `Path`'s interface that stores and models need."""

    url: str

    def __str__(self) -> str:
        """For messages, so without a password or a signature."""
        return redacted(self.url)

    def __repr__(self) -> str:
        return f"Remote({str(self)!r})"

    @property
    def without_user(self) -> str:
        """The URL that names the same file for anyone."""
        return re.sub(r"://[^/]*@", "://", self.url)

    def split(self) -> tuple[str, str]:
        """The URL up to the end of its path, and the rest: a query, or the URL of the archive that holds it."""
        path = re.match(r"(?s).*?://.*?(?=\?|$)" if self.on_the_web else r"(?s).*?://.*?(?=::\w+://|$)", self.url)
        assert path
        return path[0], self.url[path.end() :]

    def __truediv__(self, name: str) -> "Remote":
        path, rest = self.split()
        return Remote((path if not name else path + name if path.endswith("/") else f"{path}/{name}") + rest)

    @property
    def name(self) -> str:
        return self.split()[0].rpartition("/")[2]

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.name).suffix

    @property
    def parent(self) -> "Remote":
        path, rest = self.split()
        folder = path.rpartition("/")[0]
        return Remote((f"{folder}/" if folder.endswith(":/") else folder) + rest)

    @property
    def parents(self) -> list["Remote"]:
        """Up to the bucket or the server."""
        return [self.parent, *self.parent.parents] if "/" in self.split()[0].partition("://")[2].strip("/") else []

    @property
    def protocol(self) -> str:
        return self.url.partition("://")[0].rpartition("::")[2]

    @property
    def on_s3(self) -> bool:
        return self.url.startswith(("s3://", "s3a://"))

    @property
    def on_the_web(self) -> bool:
        return self.protocol in ("http", "https")

    @property
    def has_folders(self) -> bool:
        """Such a server also renames files. In an object store, an object appears whole by itself."""
        return self.protocol in _FILE_SERVERS

    def resolve(self) -> "Remote":
        return self

    def settings(self) -> dict[str, Any]:
        """For fsspec's file system."""
        import fsspec

        if not self.on_s3:
            if self.protocol not in fsspec.available_protocols():
                raise InputError(f"{self}: fsspec knows no protocol {self.protocol!r}.")
            return {}
        extra("s3fs", "s3")
        configured = fsspec.config.conf.get("s3", {}).get("config_kwargs", {})
        return {"use_listings_cache": False, "config_kwargs": _S3_TIMEOUTS | configured}

    @contextmanager
    def system(self) -> Iterator[tuple[Any, str]]:
        """fsspec's file system, and the path in it. Every failure becomes an OSError that names this URL."""
        import fsspec

        settings = self.settings()
        try:
            system, path = fsspec.url_to_fs(self.url, **settings)
            system.invalidate_cache()  # other jobs write too
            if self.on_s3:
                system.retries = _S3FS_ATTEMPTS
            yield system, path
        except FileExistsError:
            raise
        except ImportError as error:
            raise InputError(f"{self} needs a library that is not installed: {error}") from error
        except Exception as error:  # each backend has exceptions of its own
            if (fault := self._fault(error)) is None:
                raise FileNotFoundError(errno.ENOENT, "No such file, folder or bucket", str(self)) from None
            remedy = "Check the server, its address and the credentials"
            cause = redacted(str(fault).rstrip(".") or repr(fault))
            raise OSError(errno.EIO, f"{cause}. {remedy}", str(self)) from None  # a traceback would show the whole URL

    def _fault(self, error: Exception) -> BaseException | None:
        """None if the file is merely missing. On the web, fsspec says so of a failing server too."""
        if not isinstance(error, FileNotFoundError):
            return error
        cause = error.__cause__ if self.on_the_web else None
        refused = isinstance(cause, FileNotFoundError) or 400 <= getattr(cause, "status", 0) < 500
        return None if refused else cause

    def call(self, method: str, *arguments: Any, **options: Any) -> Any:
        """A method of the file system that takes the path first."""
        try:
            with self.system() as (system, path):
                return getattr(system, method)(path, *arguments, **options)
        except OSError as error:
            failure = OSError(error.errno, error.strerror, str(self)) if error.errno else error
        raise failure  # without its causes, which a worker may be unable to send

    def info(self) -> dict[str, Any]:
        """Empty if nothing is there. fsspec's ``isfile`` would also say no for a server that is down."""
        try:
            return self.call("info")
        except FileNotFoundError:
            return {}

    def exists(self) -> bool:
        return bool(self.info())

    def is_file(self) -> bool:
        """A web server shows a folder as a page."""
        info = self.info()
        return info.get("type") == "file" and info.get("mimetype") != "text/html"

    def read_bytes(self) -> bytes:
        return self.call("cat_file")

    def write_bytes(self, content: Any, **options: Any) -> None:
        self.call("pipe_file", bytes(content), **options)

    def open(self, _mode: str, **_: int) -> IO[bytes]:
        return io.BytesIO(self.read_bytes())

    def unlink(self, missing_ok: bool = True) -> None:
        with suppress(*[FileNotFoundError] * missing_ok):
            self.call("rm_file")

    def rename(self, target: "Remote") -> None:
        with target.system() as (_, path):
            self.call("mv", path)

    def copy(self, target: "Remote") -> None:
        """The server makes the copy by itself."""
        with target.system() as (_, path):
            self.call("cp_file", path)

    def rmdir(self) -> None:
        if self.has_folders:
            self.call("rmdir")

    def mkdir(self, **_: bool) -> None:
        """With its parents."""
        if self.has_folders:
            self.call("makedirs", exist_ok=True)

    def details(self, deep: bool) -> dict[str, dict[str, Any]]:
        """Of what is in this folder, or of the files below it, by name. Its own marker on S3 is left out."""
        with suppress(FileNotFoundError), self.system() as (system, path):
            prefix = f"{path.strip('/')}/".lstrip("/")
            entries = system.find(path, detail=True).values() if deep else system.ls(path, detail=True)
            found = {own["name"].lstrip("/"): own for own in entries}
            return {
                name.removeprefix(prefix): own
                for name, own in found.items()
                if name.startswith(prefix) and name != prefix
            }
        return {}

    def listed(self, deep: bool) -> list[str]:
        return sorted(self.details(deep))

    def glob(self) -> list["Remote"]:
        folder = self
        while has_magic(folder.split()[0].partition("://")[2]):
            folder = folder.parent
        with folder.system() as (_, root):
            found = self.call("glob")
        return [folder / own.strip("/").removeprefix(root.strip("/")).lstrip("/") for own in found]


DRAFT = re.compile(r"_draft-(?P<began>\d+)-[0-9a-f]{12}")
_LITTER = re.compile(r"\.DS_Store|\._.*|Thumbs\.db|desktop\.ini|\.nfs[0-9a-f]+")
_LONGEST_STEM = 100  # bytes, so that a name with more added to it stays within what file systems take

Location: TypeAlias = Path | Remote
PathLike: TypeAlias = str | os.PathLike[str] | Remote


def locate(path: PathLike) -> Location:
    if isinstance(path, str) and "://" in path:
        if path.startswith("file://"):
            return Path(path.removeprefix("file://"))
        return Remote(path if path.endswith("://") else path.rstrip("/"))
    return path if isinstance(path, Remote) else Path(path)


def spelt(place: Location) -> str:
    """Return the text that `locate` turns into this place. Unlike ``str``, it has a URL's secrets."""
    return place.url if isinstance(place, Remote) else str(place)


def hidden_name(target: Location, purpose: str) -> str:
    """Of something that lies beside ``target`` for a while."""
    stem = os.fsencode(target.name)[:_LONGEST_STEM].decode(errors="ignore")
    return f".{stem}.{purpose}"


def new_draft_name() -> str:
    return f"_draft-{int(time.time())}-{uuid4().hex[:12]}"


def is_litter(name: str) -> bool:
    """Return whether a file browser or a file system has left this file by itself."""
    return bool(_LITTER.fullmatch(name.rpartition("/")[2]))


def matches(pattern: PathLike) -> list[Location]:
    """The path itself if it exists, and otherwise what it matches as a pattern."""
    place = locate(pattern)
    if place.exists() or (isinstance(place, Remote) and place.on_the_web and (place / "zarr.json").exists()):
        return [place]  # a web server need not show its folders
    return sorted(place.glob() if isinstance(place, Remote) else map(Path, glob(str(place), recursive=True)))


def names_in(folder: Location) -> list[str]:
    """Of its files and folders."""
    if isinstance(folder, Remote):
        return sorted({name.rstrip("/") for name in folder.listed(deep=False)})
    return sorted(os.listdir(folder)) if folder.is_dir() else []


def names_below(folder: Location) -> list[str]:
    """Of the files at any depth. A link is not followed, and the marker of a folder on S3 is no file."""
    if isinstance(folder, Path):
        found = (own for own in folder.rglob("*") if own.is_symlink() or not own.is_dir())
        return sorted(own.relative_to(folder).as_posix() for own in found)
    names = folder.listed(deep=True)
    folders = folders_of(names)
    return [name for name in names if not name.endswith("/") and name not in folders]


def folders_of(names: Iterable[str]) -> set[str]:
    """All that hold one of these files."""
    return {str(parent) for name in names for parent in PurePosixPath(name).parents} - {"."}


def files_in(place: Location) -> list[Location]:
    """A file itself, or all the files below a folder."""
    if isinstance(place, Path):
        return [file for file in (place, *sorted(place.rglob("*"))) if file.is_file()]
    return [place] if place.is_file() else [place / name for name in names_below(place)]


def open_zarr(path: Location, mode: str = "r") -> Any:
    import zarr

    if isinstance(path, Path):
        return zarr.open(str(path), mode=mode)
    return zarr.open(path.url, mode=mode, storage_options=path.settings() or None)


def digest(value: object) -> str:
    return blake2b(repr(value).encode(), digest_size=12).hexdigest()


def remove_files(folder: Location, names: Collection[str], strict: bool = False) -> None:
    """Remove these files, and the folders below ``folder`` that this empties. Only ``strict`` reports a failure."""
    with suppress(*() if strict else (OSError,)):
        if (
            isinstance(folder, Remote)
            and not folder.has_folders
            and names
            and not any(map(has_magic, [folder.url, *names]))
        ):
            with folder.system() as (system, path):
                system.rm([f"{path}/{name}" for name in names])  # many in one request, but it would expand patterns
        else:
            for name in names:
                (folder / name).unlink(missing_ok=True)
    for name in sorted(folders_of(names), reverse=True):
        remove_if_empty(folder / name)


def remove_tree(path: Location) -> None:
    """Remove a draft: a file, or a folder with all that it holds."""
    if isinstance(path, Path) and path.is_dir():
        shutil.rmtree(path)
    elif isinstance(path, Path) or path.is_file():
        path.unlink(missing_ok=True)
    else:
        remove_files(path, names_below(path), strict=True)
        remove_if_empty(path)


def remove_if_empty(folder: Location) -> None:
    with suppress(OSError):
        folder.rmdir()


Item = TypeVar("Item")
Result = TypeVar("Result")
Later = Callable[..., None]
_THREADS, _NAME = 16, "rpdask-io"  # S3's client keeps about as many connections
_PENDING = 8  # of one caller, each of which may hold a chunk


@cache
def _pool(_process: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(_THREADS, _NAME)


def is_distant(place: Location) -> bool:
    """A file server is not, since each thread would have to log in."""
    return isinstance(place, Remote) and not place.has_folders


def overlapped(function: Callable[[Item], Result], items: Iterable[Item], waits: bool) -> list[Result]:
    """``function`` of each item; many at a time if it ``waits`` for a server or a disk."""
    if not waits or current_thread().name.startswith(_NAME):
        return list(map(function, items))
    return list(_pool(os.getpid()).map(function, items))


@contextmanager
def behind(waits: bool) -> Iterator[Later]:
    """Yields ``later(function, *arguments)``. All those calls have ended when the context does."""
    pending = deque[Future[Any]]()

    def later(function: Callable[..., Any], *arguments: Any) -> None:
        if not waits:
            function(*arguments)
            return
        if len(pending) == _PENDING:
            pending.popleft().result()
        pending.append(_pool(os.getpid()).submit(function, *arguments))

    try:
        yield later
        while pending:
            pending.popleft().result()
    finally:
        wait(pending)
