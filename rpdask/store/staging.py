"""Before a commit: checking an output's destination, and the staging folder in which it is written."""

import os
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from os import W_OK, X_OK, access
from pathlib import Path
from tempfile import gettempdir
from typing import Any

from rpdask.errors import InputError, already_exists
from rpdask.store.disk import ABANDONED_SECONDS, is_mount_point, locked_folder, naming_a_full_disk
from rpdask.store.journal import committed_staging
from rpdask.store.migrations import restore_moved_output
from rpdask.store.ownership import (
    SUCCESS,
    VERSION,
    check_marker,
    is_ours,
    is_part,
    is_transient,
    manifest_of,
    remove_archive,
    remove_unfinished,
    version_in,
)
from rpdask.store.paths import (
    STAGING,
    Location,
    PathLike,
    Remote,
    hidden_name,
    is_litter,
    locate,
    matches,
    names_below,
    names_in,
    remove_tree,
)
from rpdask.store.uploads import NotWritten, abort_uploads

_MAX_NAME_BYTES = 255  # on all common file systems
_TIMES_OF_WRITING = "LastModified", "mtime", "last_modified", "created"  # as fsspec's file systems name it


def overlap(a: PathLike, b: PathLike) -> bool:
    """Return whether one is, holds or lies inside the other."""
    first = locate(a).resolve()
    second = locate(b).resolve()
    return _holds(first, second) or _holds(second, first)


def _holds(outer: Location, inner: Location) -> bool:
    if isinstance(outer, Path) and isinstance(inner, Path):
        # Two paths can be one file: in another letter case, or through a bind mount.
        folders = filter(Path.exists, (inner, *inner.parents)) if outer.exists() else ()
        return inner.is_relative_to(outer) or any(map(outer.samefile, folders))
    if isinstance(outer, Remote) and isinstance(inner, Remote):
        return f"{inner.url}/".startswith(outer.url.rstrip("/") + "/")
    return False


def check_place(path: PathLike, inputs: Iterable[PathLike]) -> Location:
    """Refuse an output that cannot be written, or that overlaps an input. Inputs may be patterns."""
    target = locate(path)
    _check_writable(target)
    for pattern in inputs:
        for source in pattern, *matches(pattern):
            if overlap(path, source):
                raise InputError(f"{path}: this output is, holds or lies inside the input {source}. Choose another.")
    return target


def check_output(path: PathLike, overwrite: bool, inputs: Iterable[PathLike] = (), *, folder: bool) -> None:
    """Refuse, before any work, a file or a ``folder`` that would destroy something."""
    target = check_place(path, inputs)
    if not target.exists():
        return
    is_file = target.is_file()
    ours = not is_file and is_ours(target)
    holds_files = not is_file and (ours or _holds_files(target))
    if not overwrite and (is_file or holds_files or isinstance(target, Path)):
        raise already_exists(path)
    if holds_files and not ours:
        check_marker(target)
        raise InputError(f"{path} is a folder that rpdask did not write, so it is not replaced. Choose another.")
    if holds_files and not folder:
        raise InputError(f"{path} is a store or a model, so a file does not replace it. Choose another name.")
    if is_file and folder and (target.stat().st_size if isinstance(target, Path) else target.info().get("size")):
        raise InputError(f"{path} is a file, so a store or a model does not replace it. Check the order of the paths.")


def check_parts(path: PathLike, overwrite: bool, inputs: Iterable[PathLike] = ()) -> None:
    """Refuse a folder of parts that would destroy anything but earlier parts."""
    target = check_place(path, inputs)
    names = names_in(target)
    exists = SUCCESS in names or committed_staging(target, names) or (isinstance(target, Path) and target.exists())
    if exists and not overwrite:
        raise already_exists(path)
    others = [name for name in names if not (is_part(name) or name == SUCCESS or is_transient(name) or is_litter(name))]
    if others or target.is_file():
        raise InputError(f"{path} is not a folder of only rpdask's parts, so it is not replaced. Choose another.")


def _check_local(target: Path) -> None:
    if any(len(bytes(Path(name))) > _MAX_NAME_BYTES for name in target.parts):
        raise InputError(f"{target} cannot be written, since a name may have at most {_MAX_NAME_BYTES} bytes.")
    target = target.resolve()
    if target.is_file() and is_mount_point(target):
        raise InputError(f"{target} is mounted as a single file, so it cannot be replaced. Mount its folder instead.")
    folder = target if target.is_dir() else next(filter(Path.exists, target.parents))
    if not (folder.is_dir() and access(folder, W_OK | X_OK)):
        raise InputError(f"{target} cannot be written, since {folder} is not a writable folder. Choose another.")


def _check_writable(target: Location) -> None:
    if isinstance(target, Path):
        _check_local(target)
    elif target.on_the_web:
        raise InputError(f"{target} cannot be written, since a web server is only read. Choose another.")
    elif target.on_s3:
        bucket = Remote("/".join(target.url.split("/")[:3]))
        with suppress(OSError):  # credentials may allow only a part of the bucket
            if not bucket.exists():
                raise InputError(f"{target} cannot be written, since there is no bucket {bucket}.")


def _holds_files(folder: Location) -> bool:
    """Return whether a folder holds more than what jobs write on their way to making it an output."""
    names = [name for name in names_in(folder) if not (is_transient(name) or is_litter(name))]
    if isinstance(folder, Path):
        return bool(names)
    others = (folder / name for name in names if not VERSION.fullmatch(name))
    return any(other.is_file() or names_below(other) for other in others)


@dataclass
class Staging:
    """The file or folder in which an output is written before its commit. No reader sees it."""

    path: Location
    may_be_committed: bool = False

    @contextmanager
    def committing(self) -> Iterator[None]:
        """Enclose the write that commits. A request that failed may still take effect, so the files then stay."""
        self.may_be_committed = True
        try:
            yield
        except NotWritten:
            self.may_be_committed = False
            raise


@contextmanager
def staging_at(path: Location) -> Iterator[Staging]:
    """Stage an output at ``path``, and remove it afterwards unless it may have been committed."""
    staging = Staging(path)
    try:
        yield staging
    finally:
        if not staging.may_be_committed:
            with suppress(OSError):
                remove_tree(staging.path)


@contextmanager
def local_staging(target: Location) -> Iterator[Staging]:
    """Stage an output on this machine, from where it can be renamed to ``target`` if that is local too."""
    if isinstance(target, Remote):
        with locked_folder(Path(gettempdir()), "rpdask-") as folder:
            yield Staging(folder / f"new{target.suffix}")
        return

    restore = partial(restore_moved_output, target)
    inside = target.is_dir() and (is_mount_point(target) or not os.access(target.parent, os.W_OK))
    with (
        naming_a_full_disk(target),
        locked_folder(target if inside else target.parent, hidden_name(target, "partial-"), restore) as folder,
        staging_at(folder / f"new{target.suffix}") as staging,
    ):
        yield staging


def remove_uncommitted(folder: Path) -> None:
    """Remove all staging folders. On a disk, one lies inside its output only under the lease that the caller holds."""
    for name in filter(STAGING.fullmatch, names_in(folder)):
        with suppress(OSError):
            remove_tree(folder / name)


def remove_abandoned(folder: Remote) -> None:
    """Remove the staging folders and versions that were idle for long. The caller holds the lease and has recovered."""
    with suppress(OSError):
        limit = time.time() - ABANDONED_SECONDS
        for name in names_in(folder):
            match = STAGING.fullmatch(name) or VERSION.fullmatch(name)
            if not match or int(match["began"]) >= limit:
                continue
            if match.re is VERSION:
                _remove_abandoned_version(folder / name, limit)
            elif _is_idle_since(folder / name, limit):
                remove_tree(folder / name)


def _remove_abandoned_version(version: Remote, limit: float) -> None:
    may_be_current = version_in(manifest_of(version.parent)) in (None, version.name)
    if may_be_current or not _is_idle_since(version, limit):
        return
    abort_uploads(version, lambda _: True)
    if manifest_of(version):
        remove_archive(version)
    else:
        remove_unfinished(version)


def _is_idle_since(folder: Remote, limit: float) -> bool:
    return all(_time_of_writing(info) < limit for info in folder.call("find", detail=True).values())


def _time_of_writing(info: dict[str, Any]) -> float:
    """Return when a file was last written, or now if the file system does not tell."""
    moment = next((info[key] for key in _TIMES_OF_WRITING if key in info), None)
    if isinstance(moment, datetime):
        return moment.timestamp()
    return moment if isinstance(moment, float) else time.time()
