"""What a commit needs of a file system: flushing, exchanging two folders, and passing on permissions."""

import ctypes
import errno
import fcntl
import os
import shutil
import stat
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from rpdask.store.overlapping import overlapped

_AT_FDCWD, _RENAME_EXCHANGE = -100, 2  # Linux's constants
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
    overlapped(fsync, paths, waits=len(paths) > 1)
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
    """Unlike `os.path.ismount`, this also knows a bind mount from the same disk, such as a Docker volume."""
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
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG) and not error.filename:
            raise OSError(error.errno, f"{error.strerror}{remedy}", str(path)) from error
        raise
