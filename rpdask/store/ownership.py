"""Which files rpdask wrote. Nothing else is ever removed.

A store, a model or a checkpoint is a folder whose marker holds a manifest, and that names every file in it. At a URL
the marker points to a version instead, which is such a folder.
"""

import json
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import PurePosixPath
from typing import Any

from rpdask.errors import InputError
from rpdask.store.locations import (
    Location,
    PathLike,
    folders_of,
    locate,
    names_below,
    names_in,
    remove_files,
    remove_if_empty,
)

MARKER = "zarr.json"
EARLIER = "obs/_index/earlier.json"  # see `rpdask.store.unflushed`; zarr warns of an unknown file in a group
VERSION = re.compile(r"version-(?P<began>\d+)-[0-9a-f]{12}")
_CHUNK = re.compile(r"c\.\d+(\.0)*")
_OF_A_MODEL = re.compile(r"array-0|head\.classes|steps\.0\.\w+")  # an array that a model of format 1 or 2 has
Manifest = dict[str, Any]


def manifest_of(folder: Location) -> Manifest:
    """A manifest or a pointer, not verified. It is empty if the folder has neither."""
    with suppress(FileNotFoundError, ValueError, KeyError, TypeError, RecursionError):
        found = (
            json.loads((folder / MARKER).read_bytes())["attributes"]["rpdask"] if (folder / MARKER).is_file() else {}
        )
        if isinstance(found, dict) and ({"kind", "format_version"} <= found.keys() or version_in(found)):
            return found
    return {}


def version_in(pointer: Manifest, key: str = "current") -> str | None:
    """The subfolder that a pointer names."""
    return name if VERSION.fullmatch(name := str(pointer.get(key))) else None


def is_ours(path: PathLike) -> bool:
    """Whether ``path`` is a store or a model, whole or not."""
    return bool(manifest_of(locate(path)))


def check_marker(folder: Location) -> None:
    """Refuse a folder that looks like a store or a model, but has lost what says so."""
    names = names_in(folder)
    if MARKER in names:
        with suppress(ValueError, TypeError, RecursionError):
            if "node_type" in json.loads((folder / MARKER).read_bytes()):
                return
    else:
        inner = [name for name in names if VERSION.fullmatch(name) or _OF_A_MODEL.fullmatch(name)]
        if not any((folder / name / MARKER).is_file() for name in inner + ["obs/_index"] * ("obs" in names)):
            return
    raise InputError(
        f"{folder / MARKER} is {'empty or damaged' if MARKER in names else 'missing'}, so the folder is incomplete. "
        "Restore that file, or remove the folder and write it again."
    )


def own_files(folder: Location, manifest: Manifest, names: Iterable[str]) -> list[str]:
    """Those of the files below ``folder`` that its manifest accounts for."""
    if version := version_in(manifest):
        inner = (name.removeprefix(f"{version}/") for name in names if name.startswith(f"{version}/"))
        found = own_files(folder / version, manifest_of(folder / version), inner)
        return [MARKER, *(f"{version}/{name}" for name in found)]
    arrays = manifest.get("arrays", {})
    groups = {".", *arrays, *folders_of(arrays)}

    def is_own(file: PurePosixPath) -> bool:
        if _CHUNK.fullmatch(file.name) and str(file.parent) in arrays:  # also what a killed append left beyond the end
            return True
        if file.name == MARKER:
            return str(file.parent) in groups
        return str(file) in groups or str(file) == EARLIER  # the first is a link

    return [name for name in names if is_own(PurePosixPath(name))]


def remove_archive(folder: Location) -> None:
    """What others put into it stays. The marker goes last, so that a kill leaves the proof for the rest."""
    with suppress(OSError):
        if manifest := manifest_of(folder):
            own = own_files(folder, manifest, names := names_below(folder))
            remove_files(folder, [name for name in own if name != MARKER])
            if len(own) == len(names) or not VERSION.fullmatch(folder.name):  # else it would pass for a draft
                remove_files(folder, [MARKER])
                remove_if_empty(folder)


def remove_draft(version: Location) -> None:
    """A version that never became current. Its name is the proof, since it may have no manifest yet."""
    with suppress(OSError):
        files = map(PurePosixPath, names_below(version))
        remove_files(version, [str(file) for file in files if file.name == MARKER or _CHUNK.fullmatch(file.name)])
        remove_if_empty(version)
