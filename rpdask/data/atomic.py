"""Outputs that appear whole or not at all.

On a file system, a draft is renamed into place. An object store cannot rename, so there each version of a folder is
written under a name of its own, and a single small object, written last, says which version is current.
"""

import ctypes
import errno
import fcntl
import json
import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import gettempdir
from uuid import uuid4

from rpdask.data.locations import Location, PathLike, Remote, locate, matches, remove
from rpdask.data.workshops import workshop
from rpdask.errors import InputError

MARKER = "zarr.json"
_VERSION, _ABANDONED_SECONDS = "version-", 7 * 86_400


def overlap(a: PathLike, b: PathLike) -> bool:
    """Whether one is, holds or lies inside the other."""
    first, second = (f"{locate(path).resolve()}".rstrip("/") + "/" for path in (a, b))
    return first.startswith(second) or second.startswith(first)


def check_output(path: PathLike, overwrite: bool, inputs: Iterable[PathLike] = ()) -> None:
    """Refuse, before any work, an output that would destroy something. Inputs may be patterns."""
    for source in (own for pattern in inputs for own in (pattern, *matches(pattern))):
        if overlap(path, source):
            raise InputError(f"{path}: this output is, holds or lies inside the input {source}. Choose another.")
    target = locate(path)
    _check_writable(target)
    is_folder = target.exists() and not target.is_file()
    held = _contents(target) if is_folder else []
    if not overwrite and (held or target.is_file() or (is_folder and isinstance(target, Path))):
        raise _exists(path)
    if held and not is_ours(target):
        raise InputError(f"{path} is a folder that rpdask did not write, so it is not replaced. Choose another.")


def _check_writable(target: Location) -> None:
    if isinstance(target, Path):
        folder = next(own for own in target.resolve().parents or [target] if own.exists())
        if not (folder.is_dir() and os.access(folder, os.W_OK | os.X_OK)):
            raise InputError(f"{target} cannot be written, since {folder} is not a writable folder. Choose another.")
    elif target.protocol == "s3":
        with suppress(OSError):  # credentials may allow only a part of the bucket
            if not (bucket := Remote("/".join(target.url.split("/")[:3]))).exists():
                raise InputError(f"{target} cannot be written, since there is no bucket {bucket}.")


def _contents(folder: Location) -> list[Location]:
    if isinstance(folder, Path):
        return list(folder.iterdir())
    return [own for own in folder.listed("ls") if not own.name.startswith(_VERSION)]


def _exists(path: PathLike) -> FileExistsError:
    return FileExistsError(f"{path} already exists. Choose another name, or ask to overwrite it (--overwrite).")


def is_ours(path: PathLike) -> bool:
    """Whether ``path`` is a store or a model, whole or not."""
    marker = locate(path) / MARKER
    return marker.is_file() and b'"rpdask"' in marker.read_bytes()


@contextmanager
def new_file(path: PathLike, overwrite: bool) -> Iterator[Path]:
    """Yield a local file to write, and put it at ``path`` if all goes well."""
    check_output(path, overwrite)
    if isinstance(target := locate(path), Path):
        with _local_draft(target, overwrite, lambda: None) as draft:
            yield draft
        return
    with workshop(Path(gettempdir()), "rpdask-") as folder:
        yield folder / target.name
        target.call("put_file", str(folder / target.name), target.url, mode="overwrite" if overwrite else "create")


@contextmanager
def new_folder(path: PathLike, overwrite: bool, verify: Callable[[], None] = lambda: None) -> Iterator[Location]:
    """Yield a folder to make, and put it at ``path`` if all goes well. No job comes between ``verify`` and that."""
    check_output(path, overwrite)
    target = locate(path)
    with (_local_draft if isinstance(target, Path) else _remote_draft)(target, overwrite, verify) as draft:  # type: ignore[arg-type]
        yield draft


@contextmanager
def _local_draft(path: Path, overwrite: bool, verify: Callable[[], None]) -> Iterator[Path]:
    target = path.resolve()

    def restore(folder: Path) -> None:
        if (folder / "old").exists() and not target.exists():
            (folder / "old").rename(target)

    try:
        with workshop(target.parent, f".{target.name[:100]}.partial-", restore) as folder:
            yield (draft := folder / f"new{target.suffix}")
            if target.exists():
                _flush(draft)  # or a power cut could lose both the old output and the new
            with _locked(target / MARKER):
                verify()
                check_output(path, overwrite)
                try:
                    _move(draft, target, overwrite)
                finally:
                    restore(folder)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG) and not error.filename:
            raise OSError(error.errno, error.strerror, str(path)) from error
        raise


@contextmanager
def _locked(file: Path) -> Iterator[None]:
    """Where the file exists and the file system has locks."""
    descriptor = None
    with suppress(OSError):
        fcntl.flock(descriptor := os.open(file, os.O_RDWR), fcntl.LOCK_EX)
    try:
        yield
    finally:
        if descriptor is not None:
            os.close(descriptor)


def _flush(draft: Path) -> None:
    for file in filter(Path.is_file, [draft, *draft.rglob("*")]):
        with file.open("rb") as opened:
            os.fsync(opened.fileno())


def _move(draft: Path, target: Path, overwrite: bool) -> None:
    """A folder is replaced in one step where Linux can. Elsewhere the old one first moves beside the draft."""
    try:
        draft.rename(target)
        return
    except OSError as error:
        if error.errno not in (errno.ENOTEMPTY, errno.EEXIST, errno.ENOTDIR, errno.EISDIR):
            raise
        if not overwrite:
            raise _exists(target) from None
    current_folder, exchange_flag = -100, 2
    swap = getattr(ctypes.CDLL(None), "renameat2", None) if sys.platform == "linux" else None
    if swap is None or swap(current_folder, bytes(draft), current_folder, bytes(target), exchange_flag):
        target.rename(draft.with_name("old"))
        draft.rename(target)


def current_version(marker: bytes) -> str | None:
    """The subfolder that a marker points to."""
    with suppress(ValueError, KeyError, TypeError):
        if len(marker) < 1000 and Path(name := json.loads(marker)["attributes"]["rpdask"]["current"]).name == name:
            return name if name.startswith(_VERSION) else None
    return None


@contextmanager
def _remote_draft(target: Remote, overwrite: bool, verify: Callable[[], None]) -> Iterator[Remote]:
    draft, marker = target / f"{_VERSION}{int(time.time())}-{uuid4().hex[:12]}", target / MARKER
    try:
        yield draft
        if (old := marker.info()) and not overwrite:
            raise _exists(target)
        verify()
        replaced = current_version(marker.read_bytes()) if old else None
    except BaseException:
        remove(draft)
        raise
    pointer = {"zarr_format": 3, "node_type": "group", "attributes": {"rpdask": {"current": draft.name}}}
    unless_changed = {"mode": "create"} if not old else {"IfMatch": old["ETag"]} if "ETag" in old else {}
    try:
        marker.write_bytes(json.dumps(pointer).encode(), **unless_changed)
    except OSError:
        if marker.info().get("ETag") == old.get("ETag"):
            raise
        if current_version(marker.read_bytes()) != draft.name:  # else only the reply was lost
            remove(draft)
            raise InputError(f"{target} was written by another job meanwhile, and is left as that wrote it.") from None
    for own in target.listed("ls"):
        began = own.name.removeprefix(_VERSION).partition("-")[0]
        is_version = own.name.startswith(_VERSION) and began.isdecimal()
        stale = int(began) < time.time() - _ABANDONED_SECONDS if is_version else bool(old) and own != marker
        if own != draft and (stale or own.name == replaced):
            remove(own)
