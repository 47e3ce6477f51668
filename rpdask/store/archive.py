"""A zarr group with a manifest: the container of stores and of models."""

import json
import warnings
import zlib
from dataclasses import dataclass, field
from math import prod
from typing import Any

import numpy as np

from rpdask.errors import InputError
from rpdask.native.jit import Array
from rpdask.native.matrices import rows_in
from rpdask.store.chunks import ArrayLayout, array_metadata, read_rows
from rpdask.store.labels import text_array
from rpdask.store.locations import Location, PathLike, locate, names_below
from rpdask.store.ownership import MARKER, VERSION, Manifest, check_marker, is_ours, manifest_of, own_files, version_in
from rpdask.store.stretches import Grid, Sink, Stretch
from rpdask.store.unflushed import surviving

FORMAT_VERSIONS = {"store": 2, "model": 2, "checkpoint": 2}
CHUNK_BYTES = 8 * 2**20  # large enough for S3 to run at its speed, and small enough to fetch a few rows from


def _checksum(manifest: dict[str, Any]) -> int:
    return zlib.crc32(json.dumps(manifest, sort_keys=True, allow_nan=False).encode())


def node(kind: str, attributes: dict[str, Any], **more: Any) -> dict[str, Any]:
    """The metadata of a zarr "group" or "array"."""
    return {"zarr_format": 3, "node_type": kind, **more, "attributes": attributes}


def write_nodes(sink: Sink, nodes: dict[str, dict[str, Any]]) -> None:
    with sink.opened() as put:
        for name, metadata in nodes.items():
            put(f"{name}/{MARKER}".lstrip("/"), json.dumps(metadata, allow_nan=False).encode())


def sealed(kind: str, layouts: dict[str, ArrayLayout], content: dict[str, Any]) -> dict[str, Any]:
    """A manifest."""
    manifest = {"kind": kind, "format_version": FORMAT_VERSIONS[kind], "arrays": layouts, **content}
    return manifest | {"checksum": _checksum(manifest)}


class ArchiveWriter:
    """For arrays that this process holds, and that never grow."""

    def __init__(self, folder: Location) -> None:
        folder.mkdir()
        self.sink, self.layouts = Sink(folder), dict[str, ArrayLayout]()

    def put(self, name: str, values: Array) -> None:
        grid = Grid.of(name, values.dtype, values.shape[1:], 1)
        height = rows_in(CHUNK_BYTES, prod(grid.row_shape) * grid.dtype.itemsize)
        stretch = Stretch(grid._replace(height=min(height, len(values) or height)), 0, 0)
        (self.sink.folder / name).mkdir(parents=True)
        with self.sink.opened() as put:
            stretch.add(values, put)
            self.layouts[name] = stretch.finish(put)

    def close(self, kind: str, content: dict[str, Any]) -> None:
        """Write the manifest, last: without it the folder does not open."""
        write_nodes(self.sink, {name: node("array", {}, **array_metadata(own)) for name, own in self.layouts.items()})
        write_nodes(self.sink, {"": node("group", {"rpdask": sealed(kind, self.layouts, content)})})


@dataclass
class Archive:
    folder: Location
    manifest: dict[str, Any]
    checksum: int
    marks: dict[str, str] = field(default_factory=dict)
    """From what tells that a source file is unchanged to its fingerprint. They are no part of the content."""

    def layout(self, name: str) -> ArrayLayout:
        return self.manifest["arrays"][name]

    def __contains__(self, name: str) -> bool:
        return name in self.manifest["arrays"]

    def read(self, name: str, start: int = 0, stop: int | None = None, known: Array | None = None) -> Array:
        layout = self.layout(name)
        try:
            rows = read_rows(self.folder / name, layout, start, layout["shape"][0] if stop is None else stop, known)
        except InputError:
            check_unchanged(self.folder, self.checksum)
            raise
        if rows.dtype != object:
            return rows
        return rows.astype(np.str_) if stop is None else text_array(rows.tolist())


def root_of(folder: Location) -> Location:
    """The path that users know. At a URL, it holds the archive as a version."""
    return folder.parent if VERSION.fullmatch(folder.name) and is_ours(folder.parent) else folder


def check_unchanged(folder: Location, checksum: int) -> None:
    """Refuse an archive that another has replaced since it was opened."""
    if not (manifest := manifest_of(root := root_of(folder))):
        raise InputError(f"{root} is gone, or a worker cannot see it. Put it where every worker can.") from None
    manifest = surviving(root, manifest)[0]
    if manifest.get("checksum") != checksum and version_in(manifest) != folder.name:
        raise InputError(f"{root} has changed since it was opened. Open it again.") from None


def _on_the_disk(folder: Location, manifest: Manifest) -> Manifest:
    whole, chunk = surviving(folder, manifest)
    if chunk:
        n_left, n_rows = whole["shape"][0], manifest["shape"][0]
        warnings.warn(
            f"{folder} has its first {n_left:,} rows only. The last {n_rows - n_left:,} are left out, since {chunk} "
            "is cut short, as by a power cut. Append them again, or restore the files.",
            stacklevel=3,
        )
    return whole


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
    manifest = _on_the_disk(folder, manifest)
    marks = manifest.pop("marks", {})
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
    return Archive(folder.resolve(), manifest, checksum, marks)


def copy_archive(path: PathLike, draft: Location) -> None:
    archive = open_archive(path)
    names = own_files(archive.folder, archive.manifest, names_below(archive.folder))
    for name in sorted(names, key=MARKER.__eq__):
        (draft / name).parent.mkdir(parents=True, exist_ok=True)
        (draft / name).write_bytes((archive.folder / name).read_bytes())
