"""Where a file lies: a local path, or a URL that fsspec opens."""

import os
from collections.abc import Collection, Iterable
from contextlib import suppress
from glob import glob, has_magic
from hashlib import blake2b
from pathlib import Path, PurePosixPath
from typing import TypeAlias

from rpdask.store.remote import Remote

_LONGEST_STEM = 100  # so that a name with more added to it stays within what file systems take


Location: TypeAlias = Path | Remote
PathLike: TypeAlias = str | os.PathLike[str] | Remote


def locate(path: PathLike) -> Location:
    if isinstance(path, str) and "://" in path:
        if path.startswith("file://"):
            return Path(path.removeprefix("file://"))
        return Remote(path if path.endswith("://") else path.rstrip("/"))
    return path if isinstance(path, Remote) else Path(path)


def hidden_name(target: Location, purpose: str) -> str:
    """Of something that lies beside ``target`` for a while."""
    return f".{target.name[:_LONGEST_STEM]}.{purpose}"


def matches(pattern: PathLike) -> list[Location]:
    """The path itself if it exists, and otherwise what it matches as a pattern."""
    place = locate(pattern)
    if place.exists() or (isinstance(place, Remote) and place.on_the_web and (place / "zarr.json").exists()):
        return [place]  # a web server need not show its folders
    return sorted(place.glob() if isinstance(place, Remote) else map(Path, glob(str(place), recursive=True)))


def names_in(folder: Location) -> list[str]:
    """Of its files and folders."""
    if isinstance(folder, Remote):
        return sorted({name.rstrip("/") for name in folder.listed(deep=False)})
    return sorted(os.listdir(folder)) if folder.is_dir() else []


def names_below(folder: Location) -> list[str]:
    """Of the files at any depth. A link is not followed, and the marker of a folder on S3 is no file."""
    if isinstance(folder, Path):
        found = (own for own in folder.rglob("*") if own.is_symlink() or not own.is_dir())
        return sorted(own.relative_to(folder).as_posix() for own in found)
    names = folder.listed(deep=True)
    folders = folders_of(names)
    return [name for name in names if not name.endswith("/") and name not in folders]


def folders_of(names: Iterable[str]) -> set[str]:
    """All that hold one of these files."""
    return {str(parent) for name in names for parent in PurePosixPath(name).parents} - {"."}


def files_in(place: Location) -> list[Location]:
    """A file itself, or all the files below a folder."""
    if isinstance(place, Path):
        return [file for file in (place, *sorted(place.rglob("*"))) if file.is_file()]
    return [place] if place.is_file() else [place / name for name in names_below(place)]


def digest(value: object) -> str:
    return blake2b(repr(value).encode(), digest_size=12).hexdigest()


def move(source: Location, target: Location) -> None:
    """In one step. An object store copies instead, by itself, and the source stays."""
    if isinstance(source, Path):
        source.replace(str(target))
        return
    with Remote(str(target)).system() as (_, path):
        source.call("mv" if source.has_folders else "cp_file", path)


def remove_files(folder: Location, names: Collection[str]) -> None:
    """As many of these as can be removed, and the folders below ``folder`` that this leaves empty."""
    with suppress(OSError):
        if isinstance(folder, Remote) and names and not any(map(has_magic, [folder.url, *names])):
            with folder.system() as (system, path):
                system.rm([f"{path}/{name}" for name in names])  # many in one request, but it would expand patterns
        else:
            for name in names:
                (folder / name).unlink(missing_ok=True)
    for name in sorted(folders_of(names), reverse=True):
        remove_if_empty(folder / name)


def remove_if_empty(folder: Location) -> None:
    with suppress(OSError):
        folder.rmdir()
