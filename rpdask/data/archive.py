"""A zarr group with a manifest: the container of stores and of models."""

import json
import zlib
from dataclasses import dataclass
from typing import Any

import numpy as np

from rpdask.data.atomic import MARKER, current_version, is_ours
from rpdask.data.chunks import ArrayWriter, Layout, read_rows, write_metadata
from rpdask.data.locations import Location, PathLike, files_stamp, locate
from rpdask.errors import InputError
from rpdask.native.jit import Array

FORMAT_VERSION = 1
CHUNK_BYTES = 8 * 2**20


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
        manifest = {"kind": kind, "format_version": FORMAT_VERSION, "arrays": layouts, **content}
        self.group("", {**(attributes or {}), "rpdask": {**manifest, "checksum": _checksum(manifest)}})


@dataclass
class Archive:
    folder: Location
    manifest: dict[str, Any]
    checksum: int

    def layout(self, name: str) -> Layout:
        return self.manifest["arrays"][name]

    def __contains__(self, name: str) -> bool:
        return name in self.manifest["arrays"]

    def read(self, name: str, start: int = 0, stop: int | None = None) -> Array:
        layout = self.layout(name)
        rows = read_rows(self.folder / name, layout, start, layout["shape"][0] if stop is None else stop)
        return rows.astype(np.str_) if rows.dtype == object else rows


def open_archive(path: PathLike, kind: str | None = None) -> Archive:
    """Open a ``"store"``, a ``"model"``, or either."""
    folder, wanted = locate(path), kind or "store or model"
    if not folder.exists():
        raise FileNotFoundError(f"{path}: there is no such {wanted}.")
    if not (folder / MARKER).is_file():
        raise InputError(f"{path} is not a complete rpdask {wanted}: it has no {MARKER}.")
    if version := current_version(marker := (folder / MARKER).read_bytes()):
        return open_archive(folder / version, kind)
    try:
        manifest = json.loads(marker)["attributes"]["rpdask"]
        checksum, version = manifest.pop("checksum"), manifest["format_version"]
        newer, intact = version > FORMAT_VERSION, checksum == _checksum(manifest)
    except (ValueError, KeyError, TypeError, AttributeError):
        newer = intact = False
    if newer:
        raise InputError(f"{path} has format version {version}, from a newer rpdask. Upgrade rpdask to read it.")
    if not intact:
        raise InputError(f"{folder / MARKER} is damaged, or is not that of an rpdask {wanted}.")
    if kind and manifest["kind"] != kind:
        raise InputError(f"{path} is a {manifest['kind']}, where a {kind} is needed. Check the order of the paths.")
    return Archive(folder.resolve(), manifest, checksum)


def stamp(path: PathLike) -> str:
    """Changes when the content may have changed. That of a store or a model depends on its content alone."""
    return (
        f"{(found := open_archive(path)).manifest['kind']}-{found.checksum:08x}" if is_ours(path) else files_stamp(path)
    )
