"""Where an output is written before its commit, and the removal of drafts that killed jobs have left."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from tempfile import gettempdir
from typing import Any

from rpdask.store.disk import is_mount_point, naming_a_full_disk
from rpdask.store.locations import DRAFT, Location, hidden_name, names_in, remove_tree
from rpdask.store.ownership import VERSION, manifest_of, remove_archive, remove_unfinished, version_in
from rpdask.store.remote import Remote
from rpdask.store.temporary import ABANDONED_SECONDS, locked_folder
from rpdask.store.uploads import NotWritten, abort_uploads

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

    def restore(folder: Path) -> None:
        """Releases up to 0.2 moved an output aside to replace it, so a leftover may hold its only copy."""
        if (folder / "old").exists() and not target.exists():
            (folder / "old").rename(target)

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
