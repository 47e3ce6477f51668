"""Temporary folders that do not pile up: what a killed process leaves, a later one removes."""

import fcntl
import glob
import shutil
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path
from tempfile import mkdtemp
from typing import IO
from uuid import uuid4

ABANDONED_SECONDS = 7 * 86_400  # without a write, after which another host's draft counts as given up
_LOCK = ".lock"
_SIGNATURE = b"rpdask on "


@contextmanager
def locked_folder(parent: Path, prefix: str, rescue: Callable[[Path], None] = lambda _: None) -> Iterator[Path]:
    """A new private folder, locked while this process lives. ``rescue`` sees each unlocked one before it goes.

    Some shared file systems hold locks on one host only, so another host's folder must also be a week old.
    """
    parent.mkdir(parents=True, exist_ok=True)
    signature = _SIGNATURE + f"{socket.gethostname()}\n".encode()
    for other in parent.glob(f"{glob.escape(prefix)}*"):
        with suppress(OSError), (other / _LOCK).open("rb+") as lock:
            is_unlocked = _lock(lock, fcntl.LOCK_NB)
            rescue(other)
            signed = lock.readline(len(signature) + 1)
            is_left = (is_unlocked and signed == signature) or (signed.startswith(_SIGNATURE) and _is_abandoned(other))
            if is_left and not other.is_symlink():
                _clear(other)
    folder = Path(mkdtemp(prefix=prefix, dir=parent)).absolute()
    try:
        with (folder / _LOCK).open("wb", buffering=0) as lock:
            _lock(lock)
            lock.write(signature)  # only now can the folder be taken for a leftover
            yield folder
    finally:
        _clear(folder)


def _lock(file: IO[bytes], flags: int = 0) -> bool:
    """Return False if the file system has no locks. Raise if another process holds this one."""
    try:
        fcntl.flock(file, fcntl.LOCK_EX | flags)
    except BlockingIOError:
        raise
    except OSError:
        return False
    return True


def _is_abandoned(folder: Path) -> bool:
    limit = time.time() - ABANDONED_SECONDS
    return all(path.lstat().st_mtime < limit for path in chain([folder], folder.rglob("*")))


def _clear(folder: Path) -> None:
    """The lock goes last, so that a kill in the middle leaves a folder that is known to be abandoned."""
    for own in sorted(folder.glob("[!.]*")):
        with suppress(OSError):  # so that a task that is still running can write no more
            own = own.rename(own.with_name(f"gone-{uuid4().hex}"))
        shutil.rmtree(own, ignore_errors=True) if own.is_dir() else own.unlink(missing_ok=True)
    shutil.rmtree(folder, ignore_errors=True)
