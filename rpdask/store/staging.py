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
from rpdask.store.journal import committed_draft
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
    DRAFT,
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

_LONGEST_NAME = 255  # bytes, on all common file systems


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
    for source in (match for pattern in inputs for match in (pattern, *matches(pattern))):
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
    exists = SUCCESS in names or committed_draft(target, names) or (isinstance(target, Path) and target.exists())
    if exists and not overwrite:
        raise already_exists(path)
    others = [name for name in names if not (is_part(name) or name == SUCCESS or is_transient(name) or is_litter(name))]
    if others or target.is_file():
        raise InputError(f"{path} is not a folder of only rpdask's parts, so it is not replaced. Choose another.")


def _check_local(target: Path) -> None:
    if any(len(bytes(Path(name))) > _LONGEST_NAME for name in target.parts):
        raise InputError(f"{target} cannot be written, since a name may have at most {_LONGEST_NAME} bytes.")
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
        with suppress(OSError):  # credentials may allow only a part of the bucket
            if not (bucket := Remote("/".join(target.url.split("/")[:3]))).exists():
                raise InputError(f"{target} cannot be written, since there is no bucket {bucket}.")


def _holds_files(folder: Location) -> bool:
    """Other than what jobs write on their way to making it an output."""
    names = [name for name in names_in(folder) if not (is_transient(name) or is_litter(name))]
    if isinstance(folder, Path):
        return bool(names)
    others = (folder / name for name in names if not VERSION.fullmatch(name))
    return any(other.is_file() or names_below(other) for other in others)


_TIMES_OF_WRITING = "LastModified", "mtime", "last_modified", "created"  # as fsspec's file systems name it


@dataclass
class Draft:
    path: Location
    may_be_committed: bool = False

    @contextmanager
    def committing(self) -> Iterator[None]:
        """Around the write that decides. A request that failed may still take effect, so the draft then stays."""
        self.may_be_committed = True
        try:
            yield
        except NotWritten:
            self.may_be_committed = False
            raise


@contextmanager
def draft_at(path: Location) -> Iterator[Draft]:
    """Yield a draft that is removed unless it may have been committed."""
    draft = Draft(path)
    try:
        yield draft
    finally:
        if not draft.may_be_committed:
            with suppress(OSError):
                remove_tree(draft.path)


@contextmanager
def local_draft(target: Location) -> Iterator[Draft]:
    """Yield a draft on this machine, from where it can be renamed to ``target`` if that is local too."""
    if isinstance(target, Remote):
        with locked_folder(Path(gettempdir()), "rpdask-") as folder:
            yield Draft(folder / f"new{target.suffix}")
        return

    restore = partial(restore_moved_output, target)
    inside = target.is_dir() and (is_mount_point(target) or not os.access(target.parent, os.W_OK))
    with (
        naming_a_full_disk(target),
        locked_folder(target if inside else target.parent, hidden_name(target, "partial-"), restore) as folder,
        draft_at(folder / f"new{target.suffix}") as draft,
    ):
        yield draft


def remove_uncommitted(folder: Path) -> None:
    """On a disk, a draft lies inside its output only while its job holds the lease, as the caller now does."""
    for name in filter(DRAFT.fullmatch, names_in(folder)):
        with suppress(OSError):
            remove_tree(folder / name)


def remove_abandoned(folder: Remote) -> None:
    """Remove the drafts that nothing was written to for long. The caller holds the lease, and has recovered."""
    with suppress(OSError):
        names = names_in(folder)
        for draft in filter(None, map(DRAFT.fullmatch, names)):
            if _is_abandoned(folder / draft[0], int(draft["began"])):
                remove_tree(folder / draft[0])
        _remove_abandoned_versions(folder, names)


def _remove_abandoned_versions(folder: Remote, names: list[str]) -> None:
    for version in filter(None, map(VERSION.fullmatch, names)):
        path = folder / version[0]
        if _is_abandoned(path, int(version["began"]), unless_current=True):
            abort_uploads(path, lambda _: True)
            if manifest_of(path):
                remove_archive(path)
            else:
                remove_unfinished(path)


def _is_abandoned(draft: Remote, began: int, unless_current: bool = False) -> bool:
    limit = time.time() - ABANDONED_SECONDS
    if began >= limit or (unless_current and version_in(manifest_of(draft.parent)) in (None, draft.name)):
        return False
    return all(_time_of_writing(info) < limit for info in draft.call("find", detail=True).values())


def _time_of_writing(info: dict[str, Any]) -> float:
    """Return now, where the file system does not tell."""
    moment = next((info[key] for key in _TIMES_OF_WRITING if key in info), None)
    if isinstance(moment, datetime):
        return moment.timestamp()
    return moment if isinstance(moment, float) else time.time()
