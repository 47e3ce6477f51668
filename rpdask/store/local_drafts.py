"""On a file system, an output is drafted beside its place and renamed into it."""

import ctypes
import errno
import os
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

from rpdask.errors import InputError, already_exists
from rpdask.store.claims import CLAIM, claimed
from rpdask.store.locations import hidden_name, names_below
from rpdask.store.overlapping import overlapped
from rpdask.store.ownership import manifest_of, own_files
from rpdask.store.temporary import locked_folder

_AT_FDCWD, _RENAME_EXCHANGE = -100, 2  # Linux's constants


@contextmanager
def local_draft(path: Path, overwrite: bool, check: Callable[[], None]) -> Iterator[Path]:
    target = path.resolve()

    def restore(folder: Path) -> None:
        if (folder / "old").exists() and not target.exists():
            (folder / "old").rename(target)

    with naming_a_full_disk(path), locked_folder(target.parent, hidden_name(target, "partial-"), restore) as folder:
        yield (draft := folder / f"new{target.suffix}")
        if target.exists():  # a power cut must not lose both the old output and the new
            flush(filter(Path.is_file, [draft, *draft.rglob("*")]))
        with claimed(target) if overwrite and manifest_of(target) else nullcontext():
            check()
            _carry_over(target, draft)
            try:
                _move(draft, target, overwrite)
            finally:
                restore(folder)


@contextmanager
def naming_a_full_disk(path: Path, remedy: str = "") -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG) and not error.filename:
            raise OSError(error.errno, f"{error.strerror}{remedy}", str(path)) from error
        raise


def flush(paths: Iterable[Path]) -> None:
    """Files and folders, to the disk."""

    def flush_one(path: Path) -> None:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)

    overlapped(flush_one, paths, waits=True)


def replace_durably(target: Path, content: bytes, scratch: Path) -> None:
    """In one step, by way of a folder on the same disk. A power cut leaves the old content or the new."""
    (draft := scratch / target.name).write_bytes(content)
    flush([draft])
    draft.replace(target)


def _carry_over(old: Path, draft: Path) -> None:
    """The files that users put into a store or a model go on in its successor."""
    if not (manifest := manifest_of(old)):
        return
    names = [name for name in names_below(old) if not CLAIM.fullmatch(name)]
    for name in sorted(set(names).difference(own_files(old, manifest, names))):
        if os.path.lexists(draft / name):
            raise InputError(f"{old / name} would be lost, and rpdask did not write it. Move it elsewhere.")
        (draft / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(old / name, draft / name, follow_symlinks=False)


def _move(draft: Path, target: Path, overwrite: bool) -> None:
    """A folder is replaced in one step where Linux can. Elsewhere the old one first moves beside the draft."""
    if draft.is_file() and not overwrite:
        with suppress(OSError):  # unlike a rename, a link replaces nothing; but not all file systems have links
            return os.link(draft, target)
        if target.exists():
            raise already_exists(target)
    try:
        draft.rename(target)
        return
    except OSError as error:
        if error.errno not in (errno.ENOTEMPTY, errno.EEXIST, errno.ENOTDIR, errno.EISDIR):
            raise
        if not overwrite:
            raise already_exists(target) from None
    swap = getattr(ctypes.CDLL(None), "renameat2", None) if sys.platform == "linux" else None
    if swap is None or swap(_AT_FDCWD, bytes(draft), _AT_FDCWD, bytes(target), _RENAME_EXCHANGE):
        target.rename(draft.with_name("old"))
        draft.rename(target)
