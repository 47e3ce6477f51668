"""An archive: a zarr group with a manifest. It is the container of stores, models and checkpoints.

The manifest has the archive's kind, its format version, each array's layout, the content, and a checksum of all that.
`encode` turns plain values into such content: what JSON lacks is an object with one key, which begins with a dollar
sign, and arrays lie beside it in the archive.

A store's manifest also has the order of its features. A new category's feature belongs among those of its column. It is
stored after all others instead, so that no old row changes, and a `Permutation` moves it as rows are read.
"""

import json
import math
import re
import zlib
from dataclasses import dataclass, field
from functools import cached_property
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp

from rpdask.encoding.targets import text_array
from rpdask.errors import InputError
from rpdask.native.jit import Array, Matrix, compiled
from rpdask.native.matrices import as_block, by_rows, csr, rows_in
from rpdask.store.chunks import ArrayLayout, Grid, RegionWriter, Sink, array_metadata, read_rows
from rpdask.store.migrations import upgrade
from rpdask.store.ownership import (
    MARKER,
    VERSION,
    check_marker,
    committed_state,
    files_of_manifest,
    is_ours,
    manifest_of,
    version_in,
)
from rpdask.store.paths import Location, PathLike, locate, names_below

FORMAT_VERSIONS = {"store": 3, "model": 3, "checkpoint": 3}
CHUNK_BYTES = 8 * 2**20  # large enough for S3 to run at its speed, and small enough to fetch a few rows from
MAX_ARRAY_NAME_BYTES = 200  # of the 255 that a file's name may have
_FIELD = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,39}")  # safe in a file's name
_WORTH_COMPRESSING = 2**18  # bytes
_SAMPLED_VALUES = 251
_SHARE_OF_REPEATS = 0.7
_PAGE_BITS = 10  # a table of all features of a hashed store would not stay in the processor's cache


def _checksum(manifest: dict[str, Any]) -> int:
    return zlib.crc32(json.dumps(manifest, sort_keys=True, allow_nan=False).encode())


def node(kind: str, attributes: dict[str, Any], **more: Any) -> dict[str, Any]:
    """Return the metadata of a zarr "group" or "array"."""
    return {"zarr_format": 3, "node_type": kind, **more, "attributes": attributes}


def write_nodes(sink: Sink, nodes: dict[str, dict[str, Any]], rewritable: bool = False) -> None:
    with sink.opened(rewritable) as put:
        for name, metadata in nodes.items():
            put(f"{name}/{MARKER}".lstrip("/"), json.dumps(metadata).encode())


def new_manifest(kind: str, layouts: dict[str, ArrayLayout], content: dict[str, Any]) -> dict[str, Any]:
    manifest = {"kind": kind, "format_version": FORMAT_VERSIONS[kind], "arrays": layouts, **content}
    return manifest | {"checksum": _checksum(manifest)}


def _is_mostly_one_value(values: Array) -> bool:
    """As the scales of hashed columns are, most of which no row has."""
    if values.dtype.kind != "f" or values.nbytes < _WORTH_COMPRESSING:
        return False
    sample = np.sort(values.flat[:: values.size // _SAMPLED_VALUES])
    return bool(np.mean(sample[1:] == sample[:-1]) > _SHARE_OF_REPEATS)


class ArchiveWriter:
    """Writes an archive of arrays that this process holds, and that never grow."""

    def __init__(self, folder: Location) -> None:
        folder.mkdir()
        self.sink = Sink(folder, durable=False)  # the commit flushes all files side by side
        self.layouts: dict[str, ArrayLayout] = {}

    def put(self, name: str, values: Array) -> str:
        """Write an array, and return its name. That is ``name``, if all file systems tell it from the others."""
        if len(name.encode()) > MAX_ARRAY_NAME_BYTES or name.casefold() in map(str.casefold, self.layouts):
            name = f"array-{len(self.layouts)}"
        grid = Grid.of(name, values.dtype, values.shape[1:], 1, "zstd" if _is_mostly_one_value(values) else "none")
        height = rows_in(CHUNK_BYTES, prod(grid.row_shape) * grid.dtype.itemsize)
        grid = grid._replace(height=min(height, len(values) or height))
        (self.sink.folder / name).mkdir(parents=True)
        with self.sink.opened() as put:
            self.layouts[name] = RegionWriter.write_whole(grid, values, put)
        return name

    def close(self, kind: str, content: dict[str, Any]) -> None:
        """Write the manifest, last: without it the folder does not open."""
        arrays = {name: node("array", {}, **array_metadata(layout)) for name, layout in self.layouts.items()}
        write_nodes(self.sink, arrays)
        write_nodes(self.sink, {"": node("group", {"rpdask": new_manifest(kind, self.layouts, content)})})


@dataclass
class Archive:
    """An open archive, with its verified manifest."""

    folder: Location
    manifest: dict[str, Any]
    checksum: int
    marks: dict[str, str] = field(default_factory=dict)
    """The fingerprints of source files, by the marks that show them unchanged. They are no part of the content."""
    staging: Location | None = None
    """The staging folder of a commit that is not yet applied. Its files take precedence."""

    @cached_property
    def order(self) -> "Permutation | None":
        """The map from a store's columns to its features, if they differ."""
        runs = self.manifest.get("order")
        return Permutation(runs, self.manifest["shape"][1]) if runs else None

    @property
    def panels(self) -> list[ArrayLayout]:
        """The columns of chunks that appends added beside the first of a dense store."""
        return self.manifest.get("panels", [])

    def layout(self, name: str) -> ArrayLayout:
        return self.manifest["arrays"][name]

    def __contains__(self, name: str) -> bool:
        return name in self.manifest["arrays"]

    def read(
        self, name: str, start: int = 0, stop: int | None = None, known: Array | None = None, panel: int = 0
    ) -> Array:
        layout = self.panels[panel - 1] if panel else self.layout(name)
        folders = [folder / name for folder in (self.staging, self.folder) if folder]
        try:
            rows = read_rows(folders, layout, start, layout["shape"][0] if stop is None else stop, known)
        except InputError:
            check_unchanged(self.folder, self.checksum)
            raise
        if rows.dtype != object:
            return rows
        return rows.astype(np.str_) if stop is None else text_array(rows.tolist())


def root_of(folder: Location) -> Location:
    """Return the path that users know. At a URL, it holds the archive as a version."""
    return folder.parent if VERSION.fullmatch(folder.name) and is_ours(folder.parent) else folder


def check_unchanged(folder: Location, checksum: int) -> None:
    """Refuse an archive that another has replaced since it was opened."""
    root = root_of(folder)
    manifest = manifest_of(root)
    if not manifest:
        raise InputError(f"{root} is gone, or a worker cannot see it. Put it where every worker can.") from None
    if manifest.get("checksum") != checksum and version_in(manifest) != folder.name:
        raise InputError(f"{root} has changed since it was opened. Open it again.") from None


def open_archive(path: PathLike, kind: str | None = None) -> Archive:
    """Open a ``"store"``, a ``"model"``, or either."""
    folder = locate(path)
    wanted = kind or "store or model"
    manifest, staging = committed_state(folder)
    if not manifest:
        if not folder.exists():
            raise FileNotFoundError(f"{folder}: there is no such {wanted}.")
        check_marker(folder)
        raise InputError(f"{path} is not a complete rpdask {wanted}: it has no {MARKER} that says so.")
    if current := version_in(manifest):
        return open_archive(folder / current, kind)
    marks = manifest.pop("marks", {})
    try:
        checksum = manifest.pop("checksum")
        version = manifest["format_version"]
        newer = version > FORMAT_VERSIONS.get(manifest["kind"], 0)
        intact = checksum == _checksum(manifest)
    except (ValueError, KeyError, TypeError):
        newer = intact = False
    if newer:
        raise InputError(f"{path} has format version {version}, from a newer rpdask. Upgrade rpdask to read it.")
    if not intact:
        raise InputError(f"{folder / MARKER} is damaged. Restore it, or write the {wanted} again.")
    if kind and manifest["kind"] != kind:
        raise InputError(f"{path} is a {manifest['kind']}, where a {kind} is needed. Check the order of the paths.")
    if manifest["kind"] == "store":
        upgrade(manifest)
    return Archive(folder.resolve(), manifest, checksum, marks=marks, staging=staging and staging.resolve())


def size_of_archive(path: PathLike) -> int:
    """Return the bytes of the files that rpdask wrote."""
    archive = open_archive(path)
    names = files_of_manifest(archive.folder, archive.manifest, names_below(archive.folder))
    files = [archive.folder / name for name in names]
    return sum(file.stat().st_size if isinstance(file, Path) else int(file.info()["size"]) for file in files)


def copy_archive(path: PathLike, staging: Location) -> None:
    """Copy the files that rpdask wrote, the marker last."""
    archive = open_archive(path)
    names = files_of_manifest(archive.folder, archive.manifest, names_below(archive.folder))
    for name in sorted(names, key=MARKER.__eq__):
        (staging / name).parent.mkdir(parents=True, exist_ok=True)
        (staging / name).write_bytes((archive.folder / name).read_bytes())


def encode(value: Any, archive: ArchiveWriter, path: str) -> Any:
    """Return a value as JSON. Tuples become lists, and an array is named after the ``path`` of fields to it."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return {"$float": str(value)}
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, list | tuple):
        return [encode(item, archive, f"{path}.{number}") for number, item in enumerate(value)]
    if isinstance(value, dict) and all(isinstance(key, str) and _FIELD.fullmatch(key) for key in value):
        return {key: encode(item, archive, f"{path}.{key}") for key, item in value.items()}
    if isinstance(value, dict):  # its keys are users' text, or numbers
        return {"$pairs": encode(list(value.items()), archive, path)}
    if isinstance(value, np.ndarray):
        return {"$array": archive.put(path, value)}
    if sp.issparse(value):
        parts = {"data": value.data, "indices": value.indices, "indptr": value.indptr, "n_features": value.shape[1]}
        return {"$csr": encode(parts, archive, path)}
    name = type(value).__name__
    raise InputError(f"A {name} cannot be saved: a model holds only rpdask's estimators and plain values.")


def decode(value: Any, archive: Archive) -> Any:
    match value:
        case list():
            return [decode(item, archive) for item in value]
        case {"$float": text}:
            return float(text)
        case {"$pairs": pairs}:
            return dict(decode(pairs, archive))
        case {"$array": name}:
            return archive.read(name)
        case {"$csr": parts}:
            return checked_csr(**decode(parts, archive))
        case dict():
            return {key: decode(item, archive) for key, item in value.items()}
    return value


def checked_csr(data: Array, indices: Array, indptr: Array, n_features: int) -> Matrix:
    X = by_rows(csr(data, indices, indptr, n_features))
    return as_block(X, X.dtype)


@dataclass(frozen=True)
class Permutation:
    """A permutation of ``width`` numbers that moves them in long runs."""

    runs: list[list[int]]
    """Each run's first number, in rising order, and where that goes."""
    width: int

    @classmethod
    def of(cls, table: Array) -> "Permutation":
        starts = np.flatnonzero(np.diff(table, prepend=-2) != 1)
        return cls(np.column_stack([starts, table[starts]]).tolist(), len(table))

    @cached_property
    def inverse(self) -> "Permutation":
        return Permutation(sorted([target, start] for start, target in self.runs), self.width)

    @cached_property
    def table(self) -> Array:
        numbers = np.arange(self.width)
        return numbers + self._shifts_of(numbers)

    def _shifts_of(self, numbers: Array) -> Array:
        starts, targets = np.array(self.runs).T
        return (targets - starts)[np.searchsorted(starts, numbers, "right") - 1]

    @cached_property
    def _page_table(self) -> tuple[Array, Array]:
        """Return each page's row in a table of shifts, and that table. The pages within one run share a row."""
        starts = np.array(self.runs)[:, 0]
        page_size = 2**_PAGE_BITS
        firsts = np.arange(0, self.width, page_size)
        runs_met = np.searchsorted(starts, firsts[:, None] + [0, page_size - 1], "right")
        _, examples, page_rows = np.unique(runs_met, axis=0, return_index=True, return_inverse=True)
        shifts = self._shifts_of(firsts[examples, None] + np.arange(page_size))
        return page_rows.astype(np.int32), shifts.astype(np.int32)

    def move(self, numbers: Array) -> None:
        """Permute ``numbers`` in place."""
        _shift(numbers, *self._page_table)


@compiled
def _shift(numbers: Array, page_rows: Array, shifts: Array) -> None:
    for i in range(len(numbers)):
        numbers[i] += shifts[page_rows[numbers[i] >> _PAGE_BITS], numbers[i] & ((1 << _PAGE_BITS) - 1)]


def renumbered(features: Array, inserted: list[int]) -> Array:
    """Return the numbers that old ``features`` have once others are ``inserted``, which count in the new way."""
    return features + np.searchsorted(np.array(inserted, int) - np.arange(len(inserted)), features, "right")


def with_inserted(order: Permutation | None, old_width: int, inserted: list[int]) -> Permutation | None:
    """Return the map from a store's columns to its features after an append."""
    if not inserted:
        return order
    old = order.table if order else np.arange(old_width)
    grown = Permutation.of(np.append(renumbered(old, inserted), inserted))
    return grown if len(grown.runs) > 1 else None
