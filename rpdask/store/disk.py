"""What rpdask needs of a local file system: flushing, exchanging folders, permissions and temporary folders."""

import ctypes
import errno
import fcntl
import glob
import os
import shutil
import socket
import stat
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path
from tempfile import mkdtemp
from uuid import uuid4

import psutil

from rpdask.store.paths import overlapped

ABANDONED_SECONDS = 7 * 86_400  # without a write, after which another host's staging folder counts as given up
_LOCK = ".lock"
_SIGNATURE = b"rpdask on "  # a lock file holds this, and then the name of its host
_AT_FDCWD = -100  # from Linux's fcntl.h
_RENAME_EXCHANGE = 2  # from Linux's fs.h
_CANNOT_FLUSH = errno.EINVAL, errno.ENOTSUP  # as SMB and some FUSE file systems answer for a folder


@contextmanager
def _descriptor(path: Path) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        yield descriptor
    except OSError as error:
        if error.errno not in _CANNOT_FLUSH:
            raise
    finally:
        os.close(descriptor)


def fsync(path: Path) -> None:
    with _descriptor(path) as descriptor:
        os.fsync(descriptor)


def flush(paths: Iterable[Path]) -> None:
    """Wait until these files' bytes, and the names in these folders, would survive a power cut."""
    paths = list(paths)
    overlapped(fsync, paths, concurrent=len(paths) > 1)
    if sys.platform == "darwin" and paths:  # there fsync leaves the bytes in the drive's cache, which this empties
        with _descriptor(paths[0]) as descriptor:
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)


def flush_name(path: Path) -> None:
    """Flush the folders that lead to ``path``, since any of them may be new."""
    device = path.parent.stat().st_dev
    flush(folder for folder in path.parents if folder.stat().st_dev == device and os.access(folder, os.R_OK))


def tree_of(path: Path) -> list[Path]:
    """Return ``path`` with all the files and folders below it."""
    return [path, *path.rglob("*")] if path.is_dir() else [path]


def exchange(first: Path, second: Path) -> bool:
    """Swap two folders in one step, and return whether that worked. NFS, overlays and macOS refuse."""
    renameat2 = getattr(ctypes.CDLL(None), "renameat2", None)
    return renameat2 is not None and not renameat2(_AT_FDCWD, bytes(first), _AT_FDCWD, bytes(second), _RENAME_EXCHANGE)


def is_mount_point(path: Path) -> bool:
    """Return whether something is mounted here. `os.path.ismount` misses a bind mount, such as a Docker volume."""
    return any(partition.mountpoint == str(path) for partition in psutil.disk_partitions(all=True))


def copy_permissions(old: Path, new: Path) -> None:
    """Give ``new`` the mode, group and access list of ``old``, and also its owner if this process may."""
    wanted = old.stat()
    written = new.stat()
    for owner in wanted.st_uid, -1:
        with suppress(OSError):
            os.chown(new, owner, wanted.st_gid)
            break
    with suppress(OSError):  # FAT and SMB have no modes
        shutil.copystat(old, new)
        os.utime(new, ns=(written.st_atime_ns, written.st_mtime_ns))
        if new.stat().st_gid != wanted.st_gid:  # another group must not inherit the old one's rights
            new.chmod(stat.S_IMODE(wanted.st_mode) & ~stat.S_IRWXG)


@contextmanager
def naming_a_full_disk(path: Path, remedy: str = "") -> Iterator[None]:
    """Add ``path`` and a remedy to the error of a full disk, which names no file."""
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG) and not error.filename:
            raise OSError(error.errno, f"{error.strerror}{remedy}", str(path)) from error
        raise


@contextmanager
def locked_folder(parent: Path, prefix: str, rescue: Callable[[Path], None] = lambda _: None) -> Iterator[Path]:
    """Yield a new temporary folder, which is locked while this process lives, and remove those of dead processes.

    ``rescue`` is called with each unlocked folder first. Some shared file systems hold locks on one host only, so a
    folder whose lock file does not name this host must also have been idle for a week.
    """
    # Imported late, since most workers never need it. FileLock would create a lock file in any folder that it probes.
    from filelock import lock_descriptor

    parent.mkdir(parents=True, exist_ok=True)
    this_host = _SIGNATURE + f"{socket.gethostname()}\n".encode()
    for other in parent.glob(f"{glob.escape(prefix)}*"):
        with suppress(OSError), (other / _LOCK).open("rb+") as lock:
            has_locks = False
            with suppress(OSError):  # the file system has none
                if not lock_descriptor(lock.fileno(), blocking=False):
                    continue
                has_locks = True
            rescue(other)
            signature = lock.readline(len(this_host) + 1)
            is_dead = has_locks and signature == this_host
            if (is_dead or (signature.startswith(_SIGNATURE) and _is_abandoned(other))) and not other.is_symlink():
                _clear(other)
    folder = Path(mkdtemp(prefix=prefix, dir=parent)).absolute()
    owner = os.getpid()
    try:
        with (folder / _LOCK).open("wb", buffering=0) as lock:
            is_locked = False
            with suppress(OSError):  # waiting would never end where a security policy denies all locks
                is_locked = lock_descriptor(lock.fileno(), blocking=False)
            lock.write(this_host if is_locked else _SIGNATURE)  # only now can the folder be taken for a leftover
            yield folder
    finally:
        if os.getpid() == owner:  # a forked child that lets go of it must leave it to its parent
            _clear(folder)


def _is_abandoned(folder: Path) -> bool:
    limit = time.time() - ABANDONED_SECONDS
    return all(path.lstat().st_mtime < limit for path in chain([folder], folder.rglob("*")))


def _clear(folder: Path) -> None:
    """Remove a locked folder. The lock goes last, so that a kill in the middle leaves one that is known as ours."""
    for path in sorted(folder.glob("[!.]*")):
        with suppress(OSError):  # so that a task that is still running can write no more
            path = path.rename(path.with_name(f"gone-{uuid4().hex}"))
        if path.is_dir():
            shutil.rmtree(path, ignore_errors=True)
        else:
            path.unlink(missing_ok=True)
    shutil.rmtree(folder, ignore_errors=True)
