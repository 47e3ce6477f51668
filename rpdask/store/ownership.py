"""Which files of an output rpdask wrote. Nothing else is ever removed.

An archive (a store, a model or a checkpoint) is a folder whose marker, ``zarr.json``, holds a manifest that names every
array in it. At a URL the marker holds a pointer instead, to a version: a subfolder that is such an archive.

In a folder of Parquet parts, the names of the files are the proof, and ``_SUCCESS`` is the marker.
"""

import json
import re
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple
from uuid import uuid4

from rpdask.errors import InputError
from rpdask.store.disk import fsync
from rpdask.store.journal import RECORD, Journal, staging_for_readers
from rpdask.store.leases import LEASE
from rpdask.store.migrations import OBSOLETE_FILES
from rpdask.store.paths import (
    STAGING,
    Location,
    PathLike,
    Remote,
    folders_of,
    is_litter,
    locate,
    names_below,
    names_in,
    remove_files,
    remove_if_empty,
)
from rpdask.store.uploads import delete

MARKER = "zarr.json"
SUCCESS = "_SUCCESS"
VERSION = re.compile(r"version-(?P<began>\d+)-[0-9a-f]{12}")
_CHUNK = re.compile(r"c(\.\d+)+")
_LOCAL_STAGING = re.compile(r"\..*\.partial-.+")
_MODEL_ARRAY = re.compile(r"array-0|head\.classes|steps\.0\.\w+")  # every model has one of these
_PART = re.compile(r"part-\d{12}(-(?P<write_id>[0-9a-f]{8}))?\.rpdask\.parquet")

Manifest = dict[str, Any]


def is_part(name: str) -> bool:
    return bool(_PART.fullmatch(name))


class PartWriter(NamedTuple):
    folder: Location
    write_id: str
    """It makes the names new, so that no late request to delete an earlier part can hit one of these."""

    @classmethod
    def begin(cls, folder: Location) -> "PartWriter":
        folder.mkdir()
        return cls(folder, uuid4().hex[:8])

    def write(self, first_row: int, content: Any) -> None:
        """Write a part, under a name that sorts in the order of the rows."""
        part = self.folder / f"part-{first_row:012d}-{self.write_id}.rpdask.parquet"
        part.write_bytes(content)
        if isinstance(part, Path):
            fsync(part)

    def close(self) -> None:
        (self.folder / SUCCESS).write_bytes(f"{self.write_id}\n".encode())


def committed_parts(folder: Location) -> list[Location] | None:
    """Return the parts of the last commit, where they lie now, if the folder does not hold just those.

    A folder of parts that is not whole is refused.
    """
    names = names_in(folder)
    journal = Journal.pending_in(folder, names)
    if journal and SUCCESS in journal.files:
        staged = set(names_in(journal.staging))
        return [(journal.staging if name in staged else folder) / name for name in filter(is_part, journal.files)]
    write_ids = {name: part["write_id"] for name in names if (part := _PART.fullmatch(name))}
    if write_ids and SUCCESS not in names:
        raise InputError(f"{folder} has no {SUCCESS}, so the job that wrote it did not end. Write it again.")
    if isinstance(folder, Remote) and len(set(write_ids.values())) > 1:  # a late request has brought one back
        current = (folder / SUCCESS).read_bytes().decode().strip()
        return [folder / name for name, write_id in write_ids.items() if write_id == current]
    return None


def _manifest_in(folder: Location) -> Manifest:
    with suppress(FileNotFoundError, ValueError, KeyError, TypeError, RecursionError):
        if not (folder / MARKER).is_file():
            return {}
        found = json.loads((folder / MARKER).read_bytes())["attributes"]["rpdask"]
        if isinstance(found, dict) and ({"kind", "format_version"} <= found.keys() or version_in(found)):
            return found
    return {}


def committed_state(folder: Location) -> tuple[Manifest, Location | None]:
    """Return the folder's manifest or pointer, and the staging folder of a commit that is not yet applied, if any."""
    manifest = _manifest_in(folder)
    if isinstance(folder, Remote) and (not manifest or version_in(manifest)):  # there, only appends use a journal
        return manifest, None
    staging = staging_for_readers(folder)
    if staging:
        return _manifest_in(staging) or _manifest_in(folder), staging
    return manifest or _manifest_in(folder), None  # a commit may have ended in between


def manifest_of(folder: Location) -> Manifest:
    """Return a manifest or a pointer, not verified. It is empty if the folder has neither."""
    return committed_state(folder)[0]


def new_version_name() -> str:
    return f"version-{int(time.time())}-{uuid4().hex[:12]}"


def version_in(pointer: Manifest, key: str = "current") -> str | None:
    """Return the subfolder that a pointer names, if that is a version."""
    name = str(pointer.get(key))
    return name if VERSION.fullmatch(name) else None


def is_ours(path: PathLike) -> bool:
    """Return whether ``path`` is a store or a model, whole or not."""
    return bool(manifest_of(locate(path)))


def is_transient(name: str) -> bool:
    """Return whether this path below an output belongs to a commit that is under way, or that was killed."""
    patterns = STAGING, RECORD, LEASE, _LOCAL_STAGING
    return any(pattern.fullmatch(part) for part in name.split("/") for pattern in patterns)


def is_rewritten(name: str) -> bool:
    """Return whether only the holder of a folder's lease writes this path below it."""
    path = PurePosixPath(name)
    if any(STAGING.fullmatch(folder) or VERSION.fullmatch(folder) for folder in path.parts[:-1]):
        return False
    return path.name in (MARKER, SUCCESS) or is_part(name) or bool(_CHUNK.fullmatch(path.name) or RECORD.match(name))


def check_marker(folder: Location) -> None:
    """Refuse a folder that looks like a store or a model, but has lost what says so."""
    names = names_in(folder)
    if MARKER in names:
        with suppress(ValueError, TypeError, RecursionError):
            if "node_type" in json.loads((folder / MARKER).read_bytes()):
                return
    else:
        inner = [name for name in names if VERSION.fullmatch(name) or _MODEL_ARRAY.fullmatch(name)]
        if "obs" in names:
            inner.append("obs/_index")
        if not any((folder / name / MARKER).is_file() for name in inner):
            return
    raise InputError(
        f"{folder / MARKER} is {'empty or damaged' if MARKER in names else 'missing'}, so the folder is incomplete. "
        "Restore that file, or remove the folder and write it again."
    )


def files_of_manifest(folder: Location, manifest: Manifest, names: Iterable[str]) -> list[str]:
    """Return those of the files below ``folder`` that its manifest accounts for."""
    if not manifest:
        return []
    if version := version_in(manifest):
        inner = (name.removeprefix(f"{version}/") for name in names if name.startswith(f"{version}/"))
        found = files_of_manifest(folder / version, manifest_of(folder / version), inner)
        return [MARKER, *(f"{version}/{name}" for name in found)]
    arrays = manifest.get("arrays", {})
    groups = {".", *arrays, *folders_of(arrays)}

    def is_accounted_for(file: PurePosixPath) -> bool:
        if _CHUNK.fullmatch(file.name) and str(file.parent) in arrays:  # also what a killed append left beyond the end
            return True
        if file.name == MARKER:
            return str(file.parent) in groups
        return str(file) in groups or str(file) in OBSOLETE_FILES  # a group that is a file is a link

    return [name for name in names if is_accounted_for(PurePosixPath(name))]


def users_files(folder: Location, manifest: Manifest) -> list[str]:
    """Return the files that others have put into a store. The time does not grow with its number of chunks."""
    groups = folders_of(manifest["arrays"])
    names = []
    for group in "", *sorted(f"{group}/" for group in groups):
        for entry in names_in(folder / group):
            name = group + entry
            is_node = name in groups or name in manifest["arrays"] or name == group + MARKER
            if not (is_node or is_transient(name) or is_litter(name) or VERSION.fullmatch(name)):
                below = names_below(folder / name)
                names += [f"{name}/{file}" for file in below] if below else [name]
    return names


def remove_archive(folder: Location) -> None:
    """Remove an archive, but not what others put into it. The marker goes last, as the proof for the rest."""
    with suppress(OSError):
        manifest = manifest_of(folder)
        if not manifest:
            return
        names = names_below(folder)
        ours = {*files_of_manifest(folder, manifest, names), *filter(is_transient, names), *filter(is_litter, names)}
        remove_files(folder, sorted(ours - {MARKER}))
        if not ours.issuperset(names) and VERSION.fullmatch(folder.name):  # or it would pass for an unfinished version
            return
        delete(folder / MARKER)
        remove_if_empty(folder)


def remove_unfinished(version: Location) -> None:
    """Remove a version that never became current. Its name is the proof, since it has no manifest."""
    files = map(PurePosixPath, names_below(version))
    ours = [file for file in files if file.name == MARKER or _CHUNK.fullmatch(file.name) or is_transient(str(file))]
    remove_files(version, list(map(str, ours)))
    remove_if_empty(version)
