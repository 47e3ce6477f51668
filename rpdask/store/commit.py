"""The one way in which an output takes its place, be it a file, a store, a model or a folder of parts.

1. The output is written as a draft, which no reader sees.
2. On a disk, the draft gets the old output's permissions and is flushed.
3. The job takes the output's lease, finishes what a killed job has committed, and checks the place once more.
4. One atomic write commits. On a disk that is a rename, and at a URL the upload of the file, or of a pointer to the
   draft. Where none of these can make the whole change, it is the record of a `Journal`.

So a kill leaves the old output or the new one, and a call that has returned leaves the new one even after a power cut.
"""

import errno
import json
import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from pathlib import Path, PurePosixPath

from rpdask.errors import InputError, already_exists
from rpdask.store.disk import copy_permissions, exchange, flush, flush_name, tree_of
from rpdask.store.journal import RECORD, Journal
from rpdask.store.leases import LEASE, Lease, leased
from rpdask.store.manifest import Archive, node, open_archive
from rpdask.store.ownership import (
    MARKER,
    SUCCESS,
    PartWriter,
    is_part,
    is_rewritten,
    is_transient,
    manifest_of,
    new_version_name,
    own_files,
    remove_archive,
    users_files,
    version_in,
)
from rpdask.store.paths import (
    Location,
    PathLike,
    Remote,
    folders_of,
    hidden_name,
    locate,
    names_below,
    names_in,
    new_draft_name,
    remove_files,
    remove_if_empty,
)
from rpdask.store.staging import (
    Draft,
    check_output,
    check_parts,
    draft_at,
    local_draft,
    remove_abandoned,
    remove_uncommitted,
)
from rpdask.store.uploads import abort_uploads, upload

Check = Callable[[], None]
Hook = Callable[[Location, Location], None]
_hook: ContextVar[Hook] = ContextVar("pre-commit hook", default=lambda target, draft: None)


@contextmanager
def before_commit(hook: Hook) -> Iterator[None]:
    """Call ``hook(target, draft)`` with each finished draft, just before its commit."""
    token = _hook.set(hook)
    try:
        yield
    finally:
        _hook.reset(token)


@contextmanager
def new_file(path: PathLike, overwrite: bool) -> Iterator[Path]:
    """Yield a local file to write, and commit it to ``path`` if all goes well."""
    target = locate(path).resolve()
    check = partial(check_output, path, overwrite, folder=False)
    check()
    with local_draft(target) as draft:
        file = Path(str(draft.path))
        yield file
        _finish(draft, target)
        if isinstance(target, Path):
            check()
            _rename_file(file, target, overwrite)
        else:
            _upload_file(file, target, check)


@contextmanager
def new_archive(path: PathLike, overwrite: bool, grown_from: Archive | None = None) -> Iterator[Location]:
    """Yield a folder to make, and commit it to ``path`` as a store or a model if all goes well."""
    target = locate(path).resolve()

    def check() -> None:
        if grown_from:
            check_current(path, grown_from)
        check_output(path, overwrite, folder=True)

    check()
    with local_draft(target) if isinstance(target, Path) else draft_at(target / new_version_name()) as draft:
        yield draft.path
        _finish(draft, target, MARKER)
        if _rename_folder(draft, target):
            return
        with _turn(target, check) as lease:
            if isinstance(target, Remote):
                _point_to(draft, target, lease)
                return
            obsolete = own_files(target, manifest_of(target), names_below(target))
            if not grown_from:  # an append writes the users' arrays anew on purpose
                _check_nothing_is_buried(draft, target, obsolete)
            _replace_files(draft, target, MARKER, obsolete, lease)


@contextmanager
def extension(path: PathLike, store: Archive) -> Iterator[Location]:
    """Yield a folder to make, and add its files to the ``store`` at ``path`` if all goes well."""
    target = locate(path).resolve()
    check = partial(check_current, path, store)
    check()
    with local_draft(target) if isinstance(target, Path) else draft_at(store.folder / new_draft_name()) as draft:
        yield draft.path
        _finish(draft, target, MARKER)
        with _turn(target, check) as lease:
            if isinstance(store.folder, Path):
                _flush_users_files(store.folder, users_files(store.folder, store.manifest))
            _journal(draft, store.folder, MARKER, [], lease)


@contextmanager
def new_parts(path: PathLike, overwrite: bool) -> Iterator[PartWriter]:
    """Yield a writer of Parquet parts, and commit them to ``path`` if all goes well."""
    target = locate(path).resolve()
    check = partial(check_parts, path, overwrite)
    check()
    with local_draft(target) if isinstance(target, Path) else draft_at(target / new_draft_name()) as draft:
        writer = PartWriter.begin(draft.path)
        yield writer
        writer.close()
        _finish(draft, target, SUCCESS)
        if _rename_folder(draft, target):
            return
        with _turn(target, check) as lease:
            obsolete = [name for name in names_in(target) if is_part(name) or name == SUCCESS]
            _replace_files(draft, target, SUCCESS, obsolete, lease)


def check_current(path: PathLike, store: Archive) -> None:
    if open_archive(path).checksum != store.checksum:
        raise InputError(f"{path} was changed by another job meanwhile. Append again.")


def recover(path: PathLike) -> None:
    """Finish the commit of a job that was killed, if there is one. Each commit does this too."""
    target = locate(path).resolve()
    names = [name for folder in _folders_of(target) for name in names_in(folder)]
    if any(RECORD.fullmatch(name) or LEASE.fullmatch(name) for name in names):
        with _turn(target, lambda: None):
            pass


def _finish(draft: Draft, target: Location, marker: str = "") -> None:
    """Make the draft ready to be committed."""
    _hook.get()(target, draft.path)
    if isinstance(draft.path, Path) and isinstance(target, Path):
        paths = tree_of(draft.path)
        for path in paths:
            old = target if path.is_dir() else target / marker
            with suppress(FileNotFoundError, NotADirectoryError):
                if old.is_dir() == path.is_dir():
                    copy_permissions(old, path)
        flush(paths)


def _folders_of(target: Location) -> list[Location]:
    """Return the output's folder, and the version that it points to."""
    version = version_in(manifest_of(target))
    return [target, target / version] if version else [target]


@contextmanager
def _turn(target: Location, check: Check) -> Iterator[Lease]:
    """Hold the lease of a folder in which no commit is under way, and that may still be changed."""
    with leased(target) as lease:
        if isinstance(target, Remote):
            abort_uploads(target, is_rewritten)
        folders = _folders_of(target)
        for folder in folders:
            if isinstance(folder, Remote) and folder != target:
                abort_uploads(folder, is_rewritten)
            if journal := Journal.pending_in(folder, names_in(folder)):
                journal.apply(lease)
            if isinstance(folder, Path):
                remove_uncommitted(folder)
        check()
        yield lease
        for folder in folders:
            if isinstance(folder, Remote):
                remove_abandoned(folder)


def _rename_file(draft: Path, target: Path, overwrite: bool) -> None:
    if not overwrite:
        with suppress(OSError):  # unlike a rename, a link replaces nothing; but not all file systems have links
            os.link(draft, target)
        if target.exists() and not target.samefile(draft):
            raise already_exists(target)
    if target.is_dir():
        target.rmdir()
    draft.rename(target)
    flush_name(target)


def _upload_file(draft: Path, target: Remote, check: Check) -> None:
    lease_folder = target.parent / hidden_name(target, "lease")
    try:
        with leased(lease_folder) as lease:
            abort_uploads(target.parent, target.name.__eq__, prefix=target.name)
            check()
            upload(draft, target, lease.check)
    finally:
        remove_if_empty(lease_folder)


def _rename_folder(draft: Draft, target: Location) -> bool:
    """Commit a folder whose place on a disk is free, and return whether it was."""
    if not isinstance(target, Path) or target.is_dir():
        return False
    if target.is_file() and not target.stat().st_size:  # as mktemp leaves it
        target.unlink()
    try:
        os.rename(str(draft.path), target)
    except OSError as error:
        if error.errno in (errno.ENOTEMPTY, errno.EEXIST):  # another job was quicker
            return False
        raise
    flush_name(target)
    return True


def _check_nothing_is_buried(draft: Draft, target: Path, obsolete: list[str]) -> None:
    new = [name.casefold() for name in names_below(draft.path)]
    taken = {*new, *folders_of(new)}
    for name in sorted(set(names_below(target)).difference(obsolete)):
        if name.casefold() in taken or not folders_of([name.casefold()]).isdisjoint(new):
            raise InputError(f"{target / name} would be lost, and rpdask did not write it. Move it elsewhere.")


def _replace_files(draft: Draft, target: Location, marker: str, obsolete: list[str], lease: Lease) -> None:
    """Put the draft's files in the place of the ``obsolete`` ones. Any others stay where they are."""
    if isinstance(target, Path):
        others = set(names_below(target)).difference(obsolete, [lease.file.name])
        lease.check()
        if not others and exchange(Path(str(draft.path)), target):
            flush_name(target)
            return
        _flush_users_files(target, [name for name in others if not is_transient(name)])
    _journal(draft, target, marker, obsolete, lease)


def _flush_users_files(folder: Path, names: list[str]) -> None:
    files = [folder / name for name in names]
    files = [file for file in files if file.is_file() and os.access(file, os.R_OK)]
    flush({*files, *(parent for file in files for parent in file.parents if parent.is_relative_to(folder))})


def _journal(draft: Draft, folder: Location, marker: str, obsolete: list[str], lease: Lease) -> None:
    if isinstance(draft.path, Path):
        draft.path = draft.path.rename(str(folder / new_draft_name()))
    # A node's metadata follows its chunks, so that zarr finds every chunk that a shape promises.
    files = sorted(names_below(draft.path), key=lambda name: (name == marker, PurePosixPath(name).name == MARKER))
    journal = Journal(draft.path, [name for name in files if not is_transient(name)], obsolete)
    with draft.committing():
        journal.commit(lease)
    try:
        journal.apply(lease)
    except (OSError, InputError) as error:
        warnings.warn(
            f"{folder} is written, but only rpdask reads all of it until the next write moves its files into place: "
            f"{error}",
            stacklevel=2,
        )


def _point_to(draft: Draft, target: Remote, lease: Lease) -> None:
    """Commit a version at a URL, where a folder cannot be renamed."""
    old = manifest_of(target)
    pointer = {"current": draft.path.name, "replaced": version_in(old)}
    with draft.committing():
        upload(json.dumps(node("group", {"rpdask": pointer})).encode(), target / MARKER, lease.check)
    with suppress(OSError):
        # The second is still there if the job that replaced it was killed.
        for version in filter(None, (version_in(old), version_in(old, "replaced"))):
            remove_archive(target / version)
        if old and not version_in(old):  # it was copied here from a disk
            remove_files(target, [name for name in own_files(target, old, names_below(target)) if name != MARKER])
