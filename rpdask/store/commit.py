"""Committing an output, be it a file, a store, a model or a folder of parts.

1. The output is written to a staging file or folder, which no reader sees.
2. On a disk, that gets the old output's permissions and is flushed.
3. The job takes the output's lease, finishes what a killed job has committed, and checks the destination once more.
4. One atomic write commits. On a disk that is a rename, and at a URL the upload of the file, or of a pointer to the
   staged version. Where none of these can make the whole change, it is the record of a `Journal`.

So a kill leaves the old output or the new one, and a call that has returned leaves the new one even after a power cut.
"""

import errno
import json
import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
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
    files_of_manifest,
    is_part,
    is_rewritten,
    is_transient,
    manifest_of,
    new_version_name,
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
    new_staging_name,
    remove_files,
    remove_if_empty,
)
from rpdask.store.staging import (
    Staging,
    check_output,
    check_parts,
    local_staging,
    remove_abandoned,
    remove_uncommitted,
    staging_at,
)
from rpdask.store.uploads import abort_uploads, upload

Check = Callable[[], None]
Hook = Callable[[Location, Location], None]
_hook: ContextVar[Hook] = ContextVar("pre-commit hook", default=lambda target, staging: None)


@contextmanager
def before_commit(hook: Hook) -> Iterator[None]:
    """Call ``hook(target, staged)`` with the path of each staged output, just before its commit."""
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
    with local_staging(target) as staging:
        file = Path(str(staging.path))
        yield file
        _prepare(staging, target)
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
    with _stage_folder(target, target / new_version_name()) as staging:
        yield staging.path
        _prepare(staging, target, MARKER)
        if _rename_folder(staging, target):
            return
        with _exclusive(target, check) as lease:
            if isinstance(target, Remote):
                _commit_pointer(staging, target, lease)
                return
            obsolete = files_of_manifest(target, manifest_of(target), names_below(target))
            if not grown_from:  # an append writes the users' arrays anew on purpose
                _check_no_users_file_is_lost(staging, target, obsolete)
            _replace_files(staging, target, MARKER, obsolete, lease)


@contextmanager
def extension(path: PathLike, store: Archive) -> Iterator[Location]:
    """Yield a folder to make, and add its files to the ``store`` at ``path`` if all goes well."""
    target = locate(path).resolve()
    check = partial(check_current, path, store)
    check()
    with _stage_folder(target, store.folder / new_staging_name()) as staging:
        yield staging.path
        _prepare(staging, target, MARKER)
        with _exclusive(target, check) as lease:
            if isinstance(store.folder, Path):
                _flush_users_files(store.folder, users_files(store.folder, store.manifest))
            _commit_by_journal(staging, store.folder, MARKER, [], lease)


@contextmanager
def new_parts(path: PathLike, overwrite: bool) -> Iterator[PartWriter]:
    """Yield a writer of Parquet parts, and commit them to ``path`` if all goes well."""
    target = locate(path).resolve()
    check = partial(check_parts, path, overwrite)
    check()
    with _stage_folder(target, target / new_staging_name()) as staging:
        writer = PartWriter.begin(staging.path)
        yield writer
        writer.close()
        _prepare(staging, target, SUCCESS)
        if _rename_folder(staging, target):
            return
        with _exclusive(target, check) as lease:
            obsolete = [name for name in names_in(target) if is_part(name) or name == SUCCESS]
            _replace_files(staging, target, SUCCESS, obsolete, lease)


def check_current(path: PathLike, store: Archive) -> None:
    """Refuse to append if the store at ``path`` is no longer the one that was opened."""
    if open_archive(path).checksum != store.checksum:
        raise InputError(f"{path} was changed by another job meanwhile. Append again.")


def recover(path: PathLike) -> None:
    """Finish the commit of a job that was killed, if there is one. Each commit does this too."""
    target = locate(path).resolve()
    names = [name for folder in _with_current_version(target) for name in names_in(folder)]
    if any(RECORD.fullmatch(name) or LEASE.fullmatch(name) for name in names):
        with _exclusive(target, lambda: None):
            pass


def _prepare(staging: Staging, target: Location, marker: str = "") -> None:
    """Run the pre-commit hook, and on a disk give the staged files their permissions and flush them."""
    _hook.get()(target, staging.path)
    if isinstance(staging.path, Path) and isinstance(target, Path):
        paths = tree_of(staging.path)
        for path in paths:
            old = target if path.is_dir() else target / marker
            with suppress(FileNotFoundError, NotADirectoryError):
                if old.is_dir() == path.is_dir():
                    copy_permissions(old, path)
        flush(paths)


def _stage_folder(target: Location, remote_path: Location) -> AbstractContextManager[Staging]:
    """Stage a folder beside a local ``target``, or else at ``remote_path``, since no folder at a URL can be renamed."""
    return local_staging(target) if isinstance(target, Path) else staging_at(remote_path)


def _with_current_version(target: Location) -> list[Location]:
    """Return the output's folder, and the version that it points to."""
    version = version_in(manifest_of(target))
    return [target, target / version] if version else [target]


@contextmanager
def _exclusive(target: Location, check: Check) -> Iterator[Lease]:
    """Hold the output's lease, after recovering from killed jobs and checking that it may still be changed."""
    with leased(target) as lease:
        if isinstance(target, Remote):
            abort_uploads(target, is_rewritten)
        folders = _with_current_version(target)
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


def _rename_file(file: Path, target: Path, overwrite: bool) -> None:
    if not overwrite:
        with suppress(OSError):  # unlike a rename, a link replaces nothing; but not all file systems have links
            os.link(file, target)
        if target.exists() and not target.samefile(file):
            raise already_exists(target)
    if target.is_dir():
        target.rmdir()
    file.rename(target)
    flush_name(target)


def _upload_file(file: Path, target: Remote, check: Check) -> None:
    lease_folder = target.parent / hidden_name(target, "lease")
    try:
        with leased(lease_folder) as lease:
            abort_uploads(target.parent, target.name.__eq__, prefix=target.name)
            check()
            upload(file, target, lease.check)
    finally:
        remove_if_empty(lease_folder)


def _rename_folder(staging: Staging, target: Location) -> bool:
    """Commit a folder by a rename if no folder is at its local path, and return whether that was done."""
    if not isinstance(target, Path) or target.is_dir():
        return False
    if target.is_file() and not target.stat().st_size:  # as mktemp leaves it
        target.unlink()
    try:
        os.rename(str(staging.path), target)
    except OSError as error:
        if error.errno in (errno.ENOTEMPTY, errno.EEXIST):  # another job was quicker
            return False
        raise
    flush_name(target)
    return True


def _check_no_users_file_is_lost(staging: Staging, target: Path, obsolete: list[str]) -> None:
    """Refuse to put a staged file or folder where a user's is, even in another letter case."""
    new = [name.casefold() for name in names_below(staging.path)]
    taken = {*new, *folders_of(new)}
    for name in sorted(set(names_below(target)).difference(obsolete)):
        if name.casefold() in taken or not folders_of([name.casefold()]).isdisjoint(new):
            raise InputError(f"{target / name} would be lost, and rpdask did not write it. Move it elsewhere.")


def _replace_files(staging: Staging, target: Location, marker: str, obsolete: list[str], lease: Lease) -> None:
    """Replace the ``obsolete`` files by the staged ones. Any others stay where they are."""
    if isinstance(target, Path):
        others = set(names_below(target)).difference(obsolete, [lease.file.name])
        lease.check()
        if not others and exchange(Path(str(staging.path)), target):
            flush_name(target)
            return
        _flush_users_files(target, [name for name in others if not is_transient(name)])
    _commit_by_journal(staging, target, marker, obsolete, lease)


def _flush_users_files(folder: Path, names: list[str]) -> None:
    files = [folder / name for name in names]
    files = [file for file in files if file.is_file() and os.access(file, os.R_OK)]
    flush({*files, *(parent for file in files for parent in file.parents if parent.is_relative_to(folder))})


def _commit_by_journal(staging: Staging, folder: Location, marker: str, obsolete: list[str], lease: Lease) -> None:
    if isinstance(staging.path, Path):
        staging.path = staging.path.rename(str(folder / new_staging_name()))
    # A node's metadata follows its chunks, so that zarr finds every chunk that a shape promises.
    files = sorted(names_below(staging.path), key=lambda name: (name == marker, PurePosixPath(name).name == MARKER))
    journal = Journal(staging.path, [name for name in files if not is_transient(name)], obsolete)
    with staging.committing():
        journal.commit(lease)
    try:
        journal.apply(lease)
    except (OSError, InputError) as error:
        warnings.warn(
            f"{folder} is written, but only rpdask reads all of it until the next write moves its files into place: "
            f"{error}",
            stacklevel=2,
        )


def _commit_pointer(staging: Staging, target: Remote, lease: Lease) -> None:
    """Commit a version at a URL, where a folder cannot be renamed."""
    old = manifest_of(target)
    pointer = {"current": staging.path.name, "replaced": version_in(old)}
    with staging.committing():
        upload(json.dumps(node("group", {"rpdask": pointer})).encode(), target / MARKER, lease.check)
    with suppress(OSError):
        # The second is still there if the job that replaced it was killed.
        for version in filter(None, (version_in(old), version_in(old, "replaced"))):
            remove_archive(target / version)
        if old and not version_in(old):  # it was copied here from a disk
            remove_files(
                target, [name for name in files_of_manifest(target, old, names_below(target)) if name != MARKER]
            )
