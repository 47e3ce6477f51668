"""A zarr group with a manifest: the container of stores and of models."""

import json
import zlib
from dataclasses import dataclass
from typing import Any

import numpy as np

from rpdask.errors import InputError
from rpdask.native.jit import Array
from rpdask.store.chunks import ArrayLayout, ArrayWriter, read_rows, write_metadata
from rpdask.store.labels import text_array
from rpdask.store.locations import Location, PathLike, digest, file_mark, files_stamp, locate, names_below
from rpdask.store.ownership import MARKER, VERSION, check_marker, is_ours, manifest_of, own_files, version_in

FORMAT_VERSIONS = {"store": 2, "model": 2, "checkpoint": 2}
CHUNK_BYTES = 8 * 2**20  # large enough for S3 to run at its speed, and small enough to fetch a few rows from


def _checksum(manifest: dict[str, Any]) -> int:
    return zlib.crc32(json.dumps(manifest, sort_keys=True, allow_nan=False).encode())


class ArchiveWriter:
    def __init__(self, folder: Location) -> None:
        folder.mkdir()
        self.folder = folder
        self.arrays: dict[str, tuple[ArrayWriter, dict[str, Any] | None]] = {}

    def group(self, name: str, attributes: dict[str, Any]) -> None:
        write_metadata(self.folder / name, "group", attributes)

    def array(
        self,
        name: str,
        dtype: Any,
        row_shape: tuple[int, ...] = (),
        *,
        chunk_bytes: int = CHUNK_BYTES,
        attributes: dict[str, Any] | None = None,
    ) -> ArrayWriter:
        writer = ArrayWriter(self.folder / name, dtype, row_shape, chunk_bytes=chunk_bytes)
        self.arrays[name] = writer, attributes
        return writer

    def put(self, name: str, values: Array, attributes: dict[str, Any] | None = None) -> None:
        self.array(name, values.dtype, values.shape[1:], attributes=attributes).append(values)

    def close(self, kind: str, content: dict[str, Any], attributes: dict[str, Any] | None = None) -> None:
        """Write the manifest, last: without it the folder does not open."""
        layouts = {name: writer.close(extra) for name, (writer, extra) in self.arrays.items()}
        manifest = {"kind": kind, "format_version": FORMAT_VERSIONS[kind], "arrays": layouts, **content}
        self.group("", {**(attributes or {}), "rpdask": {**manifest, "checksum": _checksum(manifest)}})


@dataclass
class Archive:
    folder: Location
    manifest: dict[str, Any]
    checksum: int

    def layout(self, name: str) -> ArrayLayout:
        return self.manifest["arrays"][name]

    def __contains__(self, name: str) -> bool:
        return name in self.manifest["arrays"]

    def read(self, name: str, start: int = 0, stop: int | None = None) -> Array:
        layout = self.layout(name)
        try:
            rows = read_rows(self.folder / name, layout, start, layout["shape"][0] if stop is None else stop)
        except InputError:
            check_unchanged(self.folder, self.checksum)
            raise
        if rows.dtype != object:
            return rows
        return rows.astype(np.str_) if stop is None else text_array(rows.tolist())


def check_unchanged(folder: Location, checksum: int) -> None:
    """Refuse an archive that another has replaced since it was opened."""
    root = folder.parent if VERSION.fullmatch(folder.name) and is_ours(folder.parent) else folder
    if not (manifest := manifest_of(root)):
        raise InputError(f"{root} is gone, or a worker cannot see it. Put it where every worker can.") from None
    if manifest.get("checksum") != checksum and version_in(manifest) != folder.name:
        raise InputError(f"{root} has changed since it was opened. Open it again.") from None


def open_archive(path: PathLike, kind: str | None = None) -> Archive:
    """Open a ``"store"``, a ``"model"``, or either."""
    folder, wanted = locate(path), kind or "store or model"
    if not (manifest := manifest_of(folder)):
        if not folder.exists():
            raise FileNotFoundError(f"{path}: there is no such {wanted}.")
        check_marker(folder)
        raise InputError(f"{path} is not a complete rpdask {wanted}: it has no {MARKER} that says so.")
    if current := version_in(manifest):
        return open_archive(folder / current, kind)
    try:
        checksum, version = manifest.pop("checksum"), manifest["format_version"]
        newer, intact = version > FORMAT_VERSIONS.get(manifest["kind"], 0), checksum == _checksum(manifest)
    except (ValueError, KeyError, TypeError):
        newer = intact = False
    if newer:
        raise InputError(f"{path} has format version {version}, from a newer rpdask. Upgrade rpdask to read it.")
    if not intact:
        raise InputError(f"{folder / MARKER} is damaged. Restore it, or write the {wanted} again.")
    if kind and manifest["kind"] != kind:
        raise InputError(f"{path} is a {manifest['kind']}, where a {kind} is needed. Check the order of the paths.")
    return Archive(folder.resolve(), manifest, checksum)


def stamp_of_draft(draft: Location, target: Location) -> str:
    """The `stamp` that ``target`` will have."""
    return stamp(draft) if is_ours(draft) else digest([file_mark(draft, target)])


def copy_archive(path: PathLike, draft: Location) -> None:
    archive = open_archive(path)
    names = own_files(archive.folder, archive.manifest, names_below(archive.folder))
    for name in sorted(names, key=MARKER.__eq__):
        (draft / name).parent.mkdir(parents=True, exist_ok=True)
        (draft / name).write_bytes((archive.folder / name).read_bytes())


def stamp(path: PathLike) -> str:
    """Changes when the content may have changed. That of a store or a model depends on its content alone."""
    return (
        f"{(found := open_archive(path)).manifest['kind']}-{found.checksum:08x}" if is_ours(path) else files_stamp(path)
    )
