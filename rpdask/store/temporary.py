"""Temporary folders that do not pile up: what a killed process leaves, the next one on its host removes."""

import fcntl
import glob
import shutil
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import mkdtemp
from uuid import uuid4

_LOCK = ".lock"


@contextmanager
def locked_folder(parent: Path, prefix: str, rescue: Callable[[Path], None] = lambda _: None) -> Iterator[Path]:
    """A new private folder, locked while this process lives. ``rescue`` sees each unlocked one before it goes.

    Some shared file systems hold locks on one host only, so another host's folder may be in use whatever its lock says.
    """
    parent.mkdir(parents=True, exist_ok=True)
    signature = f"rpdask on {socket.gethostname()}\n".encode()
    for unlocked in parent.glob(f"{glob.escape(prefix)}*"):
        with suppress(OSError), (unlocked / _LOCK).open("rb+") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            rescue(unlocked)
            if lock.read(len(signature) + 1) == signature and not unlocked.is_symlink():
                _clear(unlocked)
    folder = Path(mkdtemp(prefix=prefix, dir=parent)).absolute()
    try:
        with (folder / f"{_LOCK}ing").open("wb", buffering=0) as lock:
            with suppress(OSError):  # without locks, the folder is never taken for abandoned
                fcntl.flock(lock, fcntl.LOCK_EX)
                lock.write(signature)
                Path(lock.name).rename(folder / _LOCK)
            yield folder
    finally:
        _clear(folder)


def _clear(folder: Path) -> None:
    """The lock goes last, so that a kill in the middle leaves a folder that is known to be abandoned."""
    for own in sorted(folder.glob("[!.]*")):
        with suppress(OSError):  # so that a task that is still running can write no more
            own = own.rename(own.with_name(f"gone-{uuid4().hex}"))
        shutil.rmtree(own, ignore_errors=True) if own.is_dir() else own.unlink(missing_ok=True)
    shutil.rmtree(folder, ignore_errors=True)
