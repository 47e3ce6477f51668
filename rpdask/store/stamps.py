"""Short texts that change when a file, a store or a model does."""

from typing import Any

from rpdask.store.archive import open_archive
from rpdask.store.locations import Location, PathLike, digest, files_in, matches
from rpdask.store.ownership import is_ours
from rpdask.store.remote import Remote


def files_stamp(pattern: PathLike) -> str:
    """Changes when a file is added, removed or written. No file is read."""
    return digest([file_mark(file, file) for place in matches(pattern) for file in files_in(place)])


def file_mark(file: Location, name: Location) -> tuple[Any, ...]:
    """A file's part of a stamp, when it has this name. It leaves out the time of change, which renaming sets."""
    if isinstance(file, Remote):
        return str(name), file.mark()
    return str(name.resolve()), file.stat().st_size, file.stat().st_mtime_ns


def stamp_of_draft(draft: Location, target: Location) -> str:
    """The `stamp` that ``target`` will have."""
    if is_ours(draft):
        return stamp(draft)
    return digest([file_mark(file, target if file == draft else target / file.name) for file in files_in(draft)])


def stamp(path: PathLike) -> str:
    """Changes when the content may have changed. That of a store or a model depends on its content alone."""
    return (
        f"{(found := open_archive(path)).manifest['kind']}-{found.checksum:08x}" if is_ours(path) else files_stamp(path)
    )
