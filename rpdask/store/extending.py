"""Making a store longer where it lies.

The draft holds only the new chunks and the new metadata. The chunks move in first. Readers do not see them yet: they
lie beyond the end, or fill up a last chunk, whose first rows a reader can still verify. Replacing the root's file then
makes the whole change. `rpdask.store.unflushed` has what a power cut needs.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path

from rpdask.errors import InputError
from rpdask.store.archive import Archive, open_archive
from rpdask.store.atomic import check_output, witness
from rpdask.store.claims import claimed
from rpdask.store.local_drafts import naming_a_full_disk, replace_durably
from rpdask.store.locations import Location, hidden_name, locate, move, names_below
from rpdask.store.overlapping import is_distant, overlapped
from rpdask.store.ownership import MARKER, manifest_of, remove_draft
from rpdask.store.remote_drafts import new_version, remove_abandoned
from rpdask.store.temporary import locked_folder
from rpdask.store.unflushed import moving_in


def check_current(store: Location, archive: Archive) -> None:
    if open_archive(store).checksum != archive.checksum:
        raise InputError(f"{store} was changed by another job meanwhile. Append again.")


def lies_together(archive: Archive) -> bool:
    """Not if a link leads to another disk, to which no file can be moved in one step."""
    if not isinstance(folder := archive.folder, Path):
        return True
    places = folder.parent, *(folder / name for name in archive.manifest["arrays"])
    return len({own.stat().st_dev for own in places}) == 1


@contextmanager
def extension(path: Location, archive: Archive) -> Iterator[Location]:
    """Yield a folder to make, and move its files into the store if all goes well."""
    check_output(path, overwrite=True, folder=True)
    with _draft(target := locate(path)) as draft:
        yield draft
        witness()(target, draft)
        manifest, names = manifest_of(draft), names_below(draft)
        root = (draft / MARKER).read_bytes()
        (draft / MARKER).unlink()  # at a URL, only a draft without it is ever cleared away
        chunks = [name for name in names if not name.endswith(MARKER)]
        nodes = [name for name in names if name.endswith(f"/{MARKER}")]

        def move_in(name: str) -> None:
            claim.renew()
            move(draft / name, archive.folder / name)

        with claimed(target) as claim:
            check_current(target, archive)
            with _surviving_a_power_cut(draft, chunks, archive.folder, manifest["checksum"]):
                overlapped(move_in, chunks, is_distant(draft))
            claim.renew()
            _commit(root, draft, archive.folder, manifest["checksum"])
            with suppress(OSError, InputError):  # the next append writes these again
                overlapped(move_in, nodes, is_distant(draft))


@contextmanager
def _draft(target: Location) -> Iterator[Location]:
    if isinstance(target, Path):
        target = target.resolve()
        with naming_a_full_disk(target), locked_folder(target.parent, hidden_name(target, "partial-")) as folder:
            yield folder / "new"
        return
    try:
        yield (draft := new_version(target))
    finally:
        remove_draft(draft)
    with suppress(OSError):
        remove_abandoned(target)


def _surviving_a_power_cut(
    draft: Location, chunks: list[str], folder: Location, version: int
) -> AbstractContextManager[None]:
    """A server sees to this itself."""
    if isinstance(draft, Path) and isinstance(folder, Path):
        return moving_in(draft, chunks, folder, version)
    return nullcontext()


def _commit(root: bytes, draft: Location, folder: Location, checksum: int) -> None:
    try:
        if isinstance(draft, Path) and isinstance(folder, Path):
            replace_durably(folder / MARKER, root, draft)
        elif is_distant(folder):
            (folder / MARKER).write_bytes(root)
        else:
            (draft / MARKER).write_bytes(root)
            move(draft / MARKER, folder / MARKER)
    except OSError:
        if manifest_of(folder).get("checksum") != checksum:  # else only the reply was lost
            raise
