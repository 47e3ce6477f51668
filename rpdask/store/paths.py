"""Local paths and URLs behind one interface, and concurrent requests to them.

A `Location` is a `Path` or a `Remote`. fsspec makes every request of a `Remote`, which adds three things: no message
shows a URL's secrets, a failing server is not taken for a missing file, and no listing comes from a stale cache.
"""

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
from typing import IO, TYPE_CHECKING, Any, TypeAlias, TypeVar
from uuid import uuid4

from rpdask.errors import InputError, extra
from rpdask.presenting import redacted

if TYPE_CHECKING:
    from fsspec import AbstractFileSystem

STAGING = re.compile(r"_draft-(?P<began>\d+)-[0-9a-f]{12}")
_LITTER = re.compile(r"\.DS_Store|\._.*|Thumbs\.db|desktop\.ini|\.nfs[0-9a-f]+")
_FILE_SERVERS = ("ftp", "sftp", "ssh", "smb", "hdfs", "arrow_hdfs", "webhdfs", "local")
_MAX_STEM_BYTES = 100  # so that a name with more added to it stays within what file systems take
# botocore retries failed requests with back-off, as often as AWS_MAX_ATTEMPTS says. s3fs repeats all of those, and
# alone repeats a reply that breaks off. With these two, a silent server is given up on within a few minutes.
_S3_TIMEOUTS = {"read_timeout": 10}
_S3FS_ATTEMPTS = 2
_IO_THREADS = 16  # S3's client keeps about as many connections
_IO_THREAD_PREFIX = "rpdask-io"
_MAX_PENDING_CALLS = 8  # of one caller, each of which may hold a chunk

Item = TypeVar("Item")
Result = TypeVar("Result")


@dataclass(frozen=True, order=True, repr=False)
class Remote:
    """A URL, with the part of `Path`'s interface that stores and models need."""

    url: str

    def __str__(self) -> str:
        """Return the URL for a message, so without a password or a signature."""
        return redacted(self.url)

    def __repr__(self) -> str:
        return f"Remote({str(self)!r})"

    @property
    def without_user(self) -> str:
        """The URL that names the same file for anyone."""
        return re.sub(r"://[^/]*@", "://", self.url)

    def split(self) -> tuple[str, str]:
        """Return the URL up to the end of its path, and the rest: a query, or the URL of the archive that holds it."""
        path = re.match(r"(?s).*?://.*?(?=\?|$)" if self.on_the_web else r"(?s).*?://.*?(?=::\w+://|$)", self.url)
        assert path
        return path[0], self.url[path.end() :]

    def __truediv__(self, name: str) -> "Remote":
        path, rest = self.split()
        separator = "/" if name and not path.endswith("/") else ""
        return Remote(path + separator + name + rest)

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
        """The folders above, up to the bucket or the server."""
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
        """Whether this is a file server, which also renames files. In an object store, an object appears whole."""
        return self.protocol in _FILE_SERVERS

    def resolve(self) -> "Remote":
        return self

    def storage_options(self) -> dict[str, Any]:
        import fsspec

        if not self.on_s3:
            if self.protocol not in fsspec.available_protocols():
                raise InputError(f"{self}: fsspec knows no protocol {self.protocol!r}.")
            return {}
        extra("s3fs", "s3")
        configured = fsspec.config.conf.get("s3", {}).get("config_kwargs", {})
        return {"use_listings_cache": False, "config_kwargs": _S3_TIMEOUTS | configured}

    @contextmanager
    def filesystem(self) -> Iterator[tuple["AbstractFileSystem", str]]:
        """Yield fsspec's file system, and the path in it. Every failure becomes an OSError that names this URL."""
        import fsspec

        options = self.storage_options()
        try:
            filesystem, path = fsspec.url_to_fs(self.url, **options)
            filesystem.invalidate_cache()  # other jobs write too
            if self.on_s3:
                filesystem.retries = _S3FS_ATTEMPTS
            yield filesystem, path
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
        """Return what failed, or None if the file is just missing. fsspec says that of a failing web server too."""
        if not isinstance(error, FileNotFoundError):
            return error
        cause = error.__cause__ if self.on_the_web else None
        is_missing = isinstance(cause, FileNotFoundError) or 400 <= getattr(cause, "status", 0) < 500
        return None if is_missing else cause

    def call(self, method: str, *arguments: Any, **options: Any) -> Any:
        """Call a method of fsspec's file system that takes the path first."""
        try:
            with self.filesystem() as (filesystem, path):
                return getattr(filesystem, method)(path, *arguments, **options)
        except OSError as error:
            failure = OSError(error.errno, error.strerror, str(self)) if error.errno else error
        raise failure  # without its causes, which a worker may be unable to send

    def info(self) -> dict[str, Any]:
        """Return fsspec's ``info``, which is empty if nothing is there."""
        try:
            return self.call("info")
        except FileNotFoundError:
            return {}

    def exists(self) -> bool:
        return bool(self.info())  # fsspec's exists and isfile also say no for a server that is down

    def is_file(self) -> bool:
        info = self.info()
        return info.get("type") == "file" and info.get("mimetype") != "text/html"  # a web server's folder is a page

    def read_bytes(self) -> bytes:
        return self.call("cat_file")

    def write_bytes(self, content: Any) -> None:
        self.call("pipe_file", bytes(content))

    def open(self, _mode: str, **_: int) -> IO[bytes]:
        return io.BytesIO(self.read_bytes())  # in one request, where fsspec's open first asks for the size

    def unlink(self, missing_ok: bool = True) -> None:
        try:
            self.call("rm_file")
        except FileNotFoundError:
            if not missing_ok:
                raise

    def rename(self, target: "Remote") -> None:
        with target.filesystem() as (_, path):
            self.call("mv", path)

    def copy(self, target: "Remote") -> None:
        """Have the server copy this file by itself."""
        with target.filesystem() as (_, path):
            self.call("cp_file", path)

    def rmdir(self) -> None:
        if self.has_folders:
            self.call("rmdir")

    def mkdir(self, **_: bool) -> None:
        """Make this folder and its parents, if the server has folders."""
        if self.has_folders:
            self.call("makedirs", exist_ok=True)

    def list_infos(self, recursive: bool) -> dict[str, dict[str, Any]]:
        """Return the `info` of each entry of this folder, or of each file below it, by its relative name."""
        with suppress(FileNotFoundError), self.filesystem() as (filesystem, path):
            prefix = f"{path.strip('/')}/".lstrip("/")
            infos = filesystem.find(path, detail=True).values() if recursive else filesystem.ls(path, detail=True)
            by_path = {info["name"].lstrip("/"): info for info in infos}
            by_path.pop(prefix, None)  # the folder's marker on S3
            return {name.removeprefix(prefix): info for name, info in by_path.items() if name.startswith(prefix)}
        return {}

    def list_names(self, recursive: bool) -> list[str]:
        return sorted(self.list_infos(recursive))

    def glob(self) -> list["Remote"]:
        """Return what this pattern matches. fsspec gives bare paths, without the host and the credentials."""
        folder = self
        while has_magic(folder.split()[0].partition("://")[2]):
            folder = folder.parent
        with folder.filesystem() as (_, root):
            paths = self.call("glob")
        return [folder / path.strip("/").removeprefix(root.strip("/")).lstrip("/") for path in paths]


Location: TypeAlias = Path | Remote
PathLike: TypeAlias = str | os.PathLike[str] | Remote


def locate(path: PathLike) -> Location:
    if isinstance(path, str) and "://" in path:
        if path.startswith("file://"):
            return Path(path.removeprefix("file://"))
        return Remote(path if path.endswith("://") else path.rstrip("/"))
    return path if isinstance(path, Remote) else Path(path)


def spelt(path: Location) -> str:
    """Return the text that `locate` turns into this path. Unlike ``str``, it has a URL's secrets."""
    return path.url if isinstance(path, Remote) else str(path)


def hidden_name(target: Location, purpose: str) -> str:
    """Return the name of something that lies beside ``target`` for a while."""
    stem = os.fsencode(target.name)[:_MAX_STEM_BYTES].decode(errors="ignore")
    return f".{stem}.{purpose}"


def new_staging_name() -> str:
    return f"_draft-{int(time.time())}-{uuid4().hex[:12]}"


def is_litter(name: str) -> bool:
    """Return whether a file browser or a file system has left this file by itself."""
    return bool(_LITTER.fullmatch(name.rpartition("/")[2]))


def digest(value: object) -> str:
    return blake2b(repr(value).encode(), digest_size=12).hexdigest()


def matches(pattern: PathLike) -> list[Location]:
    """Return the path itself if it exists, and otherwise what it matches as a pattern."""
    path = locate(pattern)
    if path.exists() or (isinstance(path, Remote) and path.on_the_web and (path / "zarr.json").exists()):
        return [path]  # a web server need not show its folders
    return sorted(path.glob() if isinstance(path, Remote) else map(Path, glob(str(path), recursive=True)))


def names_in(folder: Location) -> list[str]:
    """Return the names of a folder's files and subfolders."""
    if isinstance(folder, Remote):
        return sorted({name.rstrip("/") for name in folder.list_names(recursive=False)})
    return sorted(os.listdir(folder)) if folder.is_dir() else []


def names_below(folder: Location) -> list[str]:
    """Return the names of the files at any depth. A link is not followed, and a folder's marker on S3 is no file."""
    if isinstance(folder, Path):
        files = (path for path in folder.rglob("*") if path.is_symlink() or not path.is_dir())
        return sorted(file.relative_to(folder).as_posix() for file in files)
    names = folder.list_names(recursive=True)
    folders = folders_of(names)
    return [name for name in names if not name.endswith("/") and name not in folders]


def folders_of(names: Iterable[str]) -> set[str]:
    """Return all the folders that hold one of these files, at any depth."""
    return {str(parent) for name in names for parent in PurePosixPath(name).parents} - {"."}


def files_in(path: Location) -> list[Location]:
    """Return a file itself, or all the files below a folder."""
    if isinstance(path, Path):
        return [file for file in (path, *sorted(path.rglob("*"))) if file.is_file()]
    return [path] if path.is_file() else [path / name for name in names_below(path)]


def open_zarr(path: Location, mode: str = "r") -> Any:
    import zarr

    if isinstance(path, Path):
        return zarr.open(str(path), mode=mode)
    return zarr.open(path.url, mode=mode, storage_options=path.storage_options() or None)


def remove_files(folder: Location, names: Collection[str], strict: bool = False) -> None:
    """Remove these files, and the folders below ``folder`` that this empties. Only ``strict`` reports a failure."""
    try:
        # fsspec's rm removes many objects in one request, but it takes their names for patterns.
        if names and isinstance(folder, Remote) and is_distant(folder) and not has_magic("".join([folder.url, *names])):
            with folder.filesystem() as (filesystem, path):
                filesystem.rm([f"{path}/{name}" for name in names])
        else:
            for name in names:
                (folder / name).unlink(missing_ok=True)
    except OSError:
        if strict:
            raise
    for name in sorted(folders_of(names), reverse=True):
        remove_if_empty(folder / name)


def remove_tree(path: Location) -> None:
    """Remove a file, or a folder with all that it holds."""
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


def is_distant(path: Location) -> bool:
    """Return whether concurrent requests pay. They do not on a file server, where each thread would have to log in."""
    return isinstance(path, Remote) and not path.has_folders


@cache
def _io_pool(_process_id: int) -> ThreadPoolExecutor:
    """Return this process's pool. A forked child does not inherit its parent's threads."""
    return ThreadPoolExecutor(_IO_THREADS, _IO_THREAD_PREFIX)


def overlapped(function: Callable[[Item], Result], items: Iterable[Item], concurrent: bool) -> list[Result]:
    """Return ``function`` of each item. ``concurrent`` is for a function that waits for a server or a disk."""
    if not concurrent or current_thread().name.startswith(_IO_THREAD_PREFIX):  # the pool must not wait for itself
        return list(map(function, items))
    return list(_io_pool(os.getpid()).map(function, items))


@contextmanager
def background_calls(concurrent: bool) -> Iterator[Callable[..., None]]:
    """Yield ``submit(function, *arguments)``. All those calls have ended when the context does."""
    pending = deque[Future[Any]]()

    def submit(function: Callable[..., Any], *arguments: Any) -> None:
        if not concurrent:
            function(*arguments)
            return
        if len(pending) == _MAX_PENDING_CALLS:
            pending.popleft().result()
        pending.append(_io_pool(os.getpid()).submit(function, *arguments))

    try:
        yield submit
        while pending:
            pending.popleft().result()
    finally:
        wait(pending)
