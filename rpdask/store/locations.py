"""Where a file lies: a local path, or a URL that fsspec opens."""

import os
import re
import shutil
import time
from collections.abc import Collection, Iterable
from contextlib import suppress
from glob import glob, has_magic
from hashlib import blake2b
from pathlib import Path, PurePosixPath
from typing import Any, TypeAlias
from uuid import uuid4

from rpdask.store.remote import Remote

DRAFT = re.compile(r"_draft-(?P<began>\d+)-[0-9a-f]{12}")
_LITTER = re.compile(r"\.DS_Store|\._.*|Thumbs\.db|desktop\.ini|\.nfs[0-9a-f]+")
_LONGEST_STEM = 100  # bytes, so that a name with more added to it stays within what file systems take

Location: TypeAlias = Path | Remote
PathLike: TypeAlias = str | os.PathLike[str] | Remote


def locate(path: PathLike) -> Location:
    if isinstance(path, str) and "://" in path:
        if path.startswith("file://"):
            return Path(path.removeprefix("file://"))
        return Remote(path if path.endswith("://") else path.rstrip("/"))
    return path if isinstance(path, Remote) else Path(path)


def spelt(place: Location) -> str:
    """Return the text that `locate` turns into this place. Unlike ``str``, it has a URL's secrets."""
    return place.url if isinstance(place, Remote) else str(place)


def hidden_name(target: Location, purpose: str) -> str:
    """Of something that lies beside ``target`` for a while."""
    stem = os.fsencode(target.name)[:_LONGEST_STEM].decode(errors="ignore")
    return f".{stem}.{purpose}"


def new_draft_name() -> str:
    return f"_draft-{int(time.time())}-{uuid4().hex[:12]}"


def is_litter(name: str) -> bool:
    """Return whether a file browser or a file system has left this file by itself."""
    return bool(_LITTER.fullmatch(name.rpartition("/")[2]))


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


def open_zarr(path: Location, mode: str = "r") -> Any:
    import zarr

    if isinstance(path, Path):
        return zarr.open(str(path), mode=mode)
    return zarr.open(path.url, mode=mode, storage_options=path.settings() or None)


def digest(value: object) -> str:
    return blake2b(repr(value).encode(), digest_size=12).hexdigest()


def remove_files(folder: Location, names: Collection[str], strict: bool = False) -> None:
    """Remove these files, and the folders below ``folder`` that this empties. Only ``strict`` reports a failure."""
    with suppress(*() if strict else (OSError,)):
        if (
            isinstance(folder, Remote)
            and not folder.has_folders
            and names
            and not any(map(has_magic, [folder.url, *names]))
        ):
            with folder.system() as (system, path):
                system.rm([f"{path}/{name}" for name in names])  # many in one request, but it would expand patterns
        else:
            for name in names:
                (folder / name).unlink(missing_ok=True)
    for name in sorted(folders_of(names), reverse=True):
        remove_if_empty(folder / name)


def remove_tree(path: Location) -> None:
    """Remove a draft: a file, or a folder with all that it holds."""
    if isinstance(path, Path) and path.is_dir():
        shutil.rmtree(path)
    elif isinstance(path, Path) or path.is_file():
        path.unlink(missing_ok=True)
    else:
        remove_files(path, names_below(path), strict=True)
        remove_if_empty(path)


def remove_if_empty(folder: Location) -> None:
    with suppress(OSError):
        folder.rmdir()
