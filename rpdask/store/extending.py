"""Making a store longer where it lies.

The draft holds only the new chunks and the new metadata. The chunks move in first. Readers do not see them yet: they
lie beyond the end, or fill up a last chunk, whose first rows a reader can still verify. Replacing the root's file then
makes the whole change.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from rpdask.errors import InputError
from rpdask.store.archive import Archive, open_archive
from rpdask.store.atomic import check_output, witness
from rpdask.store.claims import claimed
from rpdask.store.local_drafts import flush, naming_a_full_disk
from rpdask.store.locations import Location, hidden_name, locate, move, names_below
from rpdask.store.overlapping import is_distant, overlapped
from rpdask.store.ownership import MARKER, manifest_of, remove_draft
from rpdask.store.remote_drafts import new_version, remove_abandoned
from rpdask.store.temporary import locked_folder


def check_current(store: Location, archive: Archive) -> None:
    if open_archive(store).checksum != archive.checksum:
        raise InputError(f"{store} was changed by another job meanwhile. Append again.")


def lies_together(archive: Archive) -> bool:
    """Not if a link leads to another disk, to which no file can be moved in one step."""
    if not isinstance(folder := archive.folder, Path):
        return True
    return (
        len({own.stat().st_dev for own in (folder.parent, *(folder / name for name in archive.manifest["arrays"]))})
        == 1
    )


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

        _flush(draft / name for name in chunks)
        with claimed(target) as claim:
            check_current(target, archive)
            overlapped(move_in, chunks, is_distant(draft))
            _flush({(archive.folder / name).parent for name in chunks})
            claim.renew()
            _commit(
                lambda: _replace(draft / MARKER, archive.folder / MARKER, root), archive.folder, manifest["checksum"]
            )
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


def _replace(draft: Location, target: Location, content: bytes) -> None:
    if is_distant(target):
        target.write_bytes(content)
        return
    draft.write_bytes(content)
    _flush([draft])
    move(draft, target)


def _commit(replace: Callable[[], None], folder: Location, checksum: int) -> None:
    try:
        replace()
    except OSError:
        if manifest_of(folder).get("checksum") != checksum:  # else only the reply was lost
            raise


def _flush(paths: Iterable[Location]) -> None:
    """So that after a power cut no manifest names what is not there."""
    flush(path for path in paths if isinstance(path, Path))
