"""A redo journal, for a change to a folder that no single rename can make.

The new files are staged in ``_draft-ID`` inside the folder. Writing the record ``_commit-ID`` beside it commits the
change. Applying the record then removes the obsolete files and moves in the new ones, the folder's marker last. If the
job is killed meanwhile, readers prefer the staged files, and the next writer applies the record again.
"""

import errno
import json
import re
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath

from rpdask.errors import InputError
from rpdask.store.disk import copy_permissions, flush
from rpdask.store.leases import Lease
from rpdask.store.paths import (
    Location,
    Remote,
    folders_of,
    is_distant,
    names_below,
    names_in,
    overlapped,
    remove_files,
    remove_tree,
)
from rpdask.store.uploads import NotWritten, delete, upload

RECORD = re.compile(r"_commit-\d+-[0-9a-f]{12}")
_CHUNK = re.compile(r"(?P<array>.+)/c\.(?P<index>\d+)(?P<panel>(\.\d+)*)")


@dataclass(frozen=True)
class Journal:
    staging: Location
    files: list[str]
    """The staged files, of which the marker is the last."""
    obsolete: list[str]
    """The folder's files that go first. If there are any, the marker is one of them."""

    @property
    def folder(self) -> Location:
        return self.staging.parent

    @property
    def record(self) -> Location:
        return _record_of(self.staging)

    @classmethod
    def pending_in(cls, folder: Location, names: list[str]) -> "Journal | None":
        """Return the change that is committed but not yet applied, given the ``names`` in the folder."""
        staging = committed_staging(folder, names)
        if staging is None:
            return None
        try:
            journal = cls(staging, **json.loads(_record_of(staging).read_bytes()))
            paths = [PurePosixPath(name) for name in journal.files + journal.obsolete]
            if journal.files and not any(path.is_absolute() or ".." in path.parts for path in paths):
                return journal
        except FileNotFoundError:  # it has just been applied
            return None
        except (ValueError, TypeError):
            pass
        raise InputError(f"{_record_of(staging)} is damaged. Restore it, or remove the folder and write it again.")

    def commit(self, lease: Lease) -> None:
        """Write the record, atomically."""
        content = json.dumps({"files": self.files, "obsolete": self.obsolete}).encode()
        if isinstance(self.record, Remote):
            upload(content, self.record, lease.check)
            return
        unfinished = Path(str(self.staging), self.record.name)
        try:
            unfinished.write_bytes(content)
            flush([unfinished, self.record.parent])
            lease.check()
            unfinished.rename(self.record)
        except OSError as error:
            if self.record.exists():  # NFS can report a rename as failed that it has made
                return
            raise NotWritten(error.errno, error.strerror, error.filename) from error
        flush([self.record.parent])

    def apply(self, lease: Lease) -> None:
        """Make the change. It may have been begun before."""
        staged = set(names_below(self.staging))
        *others, marker = self.files
        # Once a new file has moved in, an obsolete name may be its name, if only in another letter case.
        if self.obsolete and staged.issuperset(self.files):
            self._remove_obsolete(marker, lease)
        for names in others, [marker]:
            self._move_in([name for name in names if name in staged], lease)
            self._flush_folders_of(names)
        remove_tree(self.staging)
        self.record.unlink(missing_ok=True)

    def _remove_obsolete(self, marker: str, lease: Lease) -> None:
        """Remove the old files, the marker first: without it, other programs do not take the folder for whole."""
        lease.check()
        delete(self.folder / marker)
        self._flush_folders_of([marker])
        lease.check()
        remove_files(self.folder, self._obsolete_left(), strict=True)
        if left := self._obsolete_left():  # S3 reports a request to delete many as done, even if it kept some
            raise OSError(errno.EIO, "It could not be removed", str(self.folder / left[0]))
        self._flush_folders_of(self.obsolete)

    def _obsolete_left(self) -> list[str]:
        return sorted(set(self.obsolete).intersection(names_below(self.folder)))

    def _move_in(self, names: list[str], lease: Lease) -> None:
        for name in sorted(folders_of(names)):
            subfolder = self.folder / name
            if isinstance(subfolder, Remote):
                subfolder.mkdir()
            elif not subfolder.exists():
                subfolder.mkdir()
                copy_permissions(subfolder.parent, subfolder)
        overlapped(lambda name: self._move(name, lease), names, is_distant(self.folder))

    def _move(self, name: str, lease: Lease) -> None:
        source = self.staging / name
        target = self.folder / name
        lease.check()
        if isinstance(source, Path):
            source.replace(str(target))
            return
        assert isinstance(target, Remote)
        if source.has_folders:
            source.rename(target)
        elif self._is_final(name) and not target.is_file():  # a copy may fail halfway, so none replaces anything
            source.copy(target)
            if target.info().get("size") != source.info().get("size"):
                raise OSError(errno.EIO, "The server has not finished a copy", str(target))
        else:
            upload(source.read_bytes(), target, lease.check)

    def _is_final(self, name: str) -> bool:
        """Return whether no later commit writes this name, so that a late copy does no harm.

        That holds for a part, whose name is new each time, and for a chunk that is not its array's last.
        """
        chunk = _CHUNK.fullmatch(name)
        if not chunk:
            return name.endswith(".parquet")
        return f"{chunk['array']}/c.{int(chunk['index']) + 1}{chunk['panel']}" in self._all_files

    @cached_property
    def _all_files(self) -> set[str]:
        return set(self.files)

    def _flush_folders_of(self, names: list[str]) -> None:
        if isinstance(self.folder, Path):
            flush(filter(Path.is_dir, [self.folder / name for name in (".", *folders_of(names))]))


def _record_of(staging: Location) -> Location:
    return staging.parent / staging.name.replace("_draft", "_commit")


def committed_staging(folder: Location, names: list[str]) -> Location | None:
    """Return the staging folder that a record among the folder's ``names`` commits."""
    record = next(filter(RECORD.fullmatch, names), None)
    return None if record is None else folder / record.replace("_commit", "_draft")


def staging_for_readers(folder: Location) -> Location | None:
    """Return the committed staging folder, whose files take precedence over the folder's."""
    if isinstance(folder, Remote) and folder.on_the_web:
        return None
    with suppress(OSError):  # a reader need not be allowed to list
        return committed_staging(folder, names_in(folder))
    return None
