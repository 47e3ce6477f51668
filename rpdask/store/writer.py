"""Writing a store: tasks write partitions of rows, and the driver closes it with its manifest.

A `StoreDesign` says what the store is to hold. The driver's `StoreWriter` makes a `WritePlan` of that, with which each
task fills a `PartitionWriter`. Those are joined in the order of their rows.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any, NamedTuple
from unicodedata import normalize

import numpy as np
import scipy.sparse as sp
from numpy.typing import DTypeLike

from rpdask.encoding.columns import Number, OneHot
from rpdask.encoding.schema import Schema
from rpdask.encoding.targets import as_weights
from rpdask.native.jit import Array, Matrix
from rpdask.native.matrices import float_type, rows_in
from rpdask.store.additions import Additions
from rpdask.store.chunks import ArrayLayout, Grid, Put, RegionWriter, Sink, array_metadata
from rpdask.store.manifest import (
    CHUNK_BYTES,
    MAX_ARRAY_NAME_BYTES,
    Archive,
    Permutation,
    new_manifest,
    node,
    renumbered,
    with_inserted,
    write_nodes,
)
from rpdask.store.ownership import MARKER
from rpdask.store.paths import folders_of, is_distant, overlapped
from rpdask.store.provenance import SourceFile
from rpdask.store.reader import (
    CLASSES,
    CODES,
    DENSE,
    EXTRAS,
    FEATURE_NAMES,
    INDICES,
    INDPTR,
    VALUES,
    WEIGHTS,
    gaps_of,
    has_names,
    lineage_of,
)
from rpdask.store.table import HASHES, ID, TAGS, Batch, gaps_in

# Small chunks for what is cut at arbitrary rows, so that little is read twice. Both are in bytes.
_PER_ROW_CHUNK = 2**18
_PER_ENTRY_CHUNK = 2**21
# Decompressing runs at about 2 GB/s. So it pays from a disk if it halves the bytes, and from a server much sooner.
# Sparse rows and vectors that shrink at all shrink much.
_MIN_SAVING = 0.2
_MIN_SAVING_OF_DENSE_ROWS_ON_DISK = 0.5
# New categories widen dense rows by panels of chunks. All panels' chunks of some rows are in memory together, so a
# narrow table gets chunks as low as a wider one would, and a store is written anew when they outgrow their room.
_MIN_WIDTH_WITH_CATEGORIES = 32
_MAX_CHUNKS_OF_ROOM = 16
_MAX_NUMBERED_FEATURES = 2**24  # the index of a wider store's ``var`` has no chunks, and reads as zeros
_PLAIN_NAME = re.compile(r"[^\W_]([\w .()-]{0,98}[\w()-])?")


class Inexact(Exception):
    """The rows' narrow type does not hold their values, or they have another number of entries than was thought."""


class WritePlan(NamedTuple):
    """All that tasks need to know of the store."""

    sink: Sink
    grids: dict[str, Grid]
    obs: dict[str, str]
    """From the names of columns to those of their arrays."""
    fillable: frozenset[int]
    """The features that may have missing cells."""
    order: Permutation | None
    """The map from the stored columns to the features, if they differ."""

    def writer_from(self, row: int, entry: int) -> "PartitionWriter":
        """Return an empty writer that begins at this row and this sparse entry."""
        starts = {VALUES: entry, INDICES: entry, INDPTR: row + 1}
        regions = {}
        for name, grid in self.grids.items():
            start = starts.get(name, row)
            regions[name] = RegionWriter(grid, start, start)
        return PartitionWriter(regions)


@dataclass
class PartitionWriter:
    """Writes consecutive rows to all the arrays that grow with the rows."""

    regions: dict[str, RegionWriter]
    gaps: set[int] = field(default_factory=set)

    @property
    def end(self) -> tuple[int, int]:
        """The next row, and the next sparse entry."""
        return self.regions[f"obs/{ID}"].stop, self.regions[VALUES].stop if VALUES in self.regions else 0

    def __sizeof__(self) -> int:
        """Return the bytes of the unwritten rows, for Dask, which counts what its workers hold."""
        return sum(rows.nbytes for region in self.regions.values() for rows in (*region.head, *region.tail))

    def add(self, batch: Batch, write_plan: WritePlan, put: Put) -> None:
        row, entry = self.end
        X = batch.X
        self.gaps |= gaps_in(X, write_plan.fillable, batch.start)
        if VALUES in self.regions:
            X = X if sp.issparse(X) else sp.csr_array(X.astype(np.promote_types(X.dtype, np.float32), copy=False))
            arrays = _sparse_arrays(X, entry, write_plan)
        else:
            arrays = _dense_arrays(X.toarray() if sp.issparse(X) else X, write_plan)
        arrays[f"obs/{ID}"] = np.arange(row, row + X.shape[0])
        arrays |= {f"obs/{key}": batch.obs[name] for name, key in write_plan.obs.items()}
        arrays |= {CODES: batch.codes, WEIGHTS: as_weights(batch.weights, batch.start)}
        for name, region in self.regions.items():
            region.add(arrays[name], put)

    def joined(self, following: "PartitionWriter", sink: Sink) -> "PartitionWriter":
        with sink.opened() as put:
            regions = {name: region.joined(following.regions[name], put) for name, region in self.regions.items()}
        return PartitionWriter(regions, self.gaps | following.gaps)


def _sparse_arrays(X: Matrix, first_entry: int, write_plan: WritePlan) -> dict[str, Array]:
    """Return the CSR arrays. A row's entries keep the order of their features, so that readers get sorted rows."""
    indices = X.indices[: X.nnz]
    if write_plan.order:
        indices = indices.copy()
        write_plan.order.inverse.move(indices)
    values = _cast_exactly(X.data[: X.nnz], write_plan.grids[VALUES])
    return {VALUES: values, INDICES: indices, INDPTR: X.indptr[1:] + np.int64(first_entry)}


def _dense_arrays(X: Array, write_plan: WritePlan) -> dict[str, Array]:
    X = _cast_exactly(X, write_plan.grids[DENSE])
    panels = [grid.key for grid in write_plan.grids.values() if grid.name == DENSE]
    if len(panels) == 1:
        return {DENSE: X}
    stored = np.zeros((len(X), len(panels) * write_plan.grids[DENSE].row_shape[0]), X.dtype)
    stored[:, : X.shape[1]] = X.take(write_plan.order.table, axis=1) if write_plan.order else X
    return dict(zip(panels, np.hsplit(stored, len(panels)), strict=True))


def _cast_exactly(values: Array, grid: Grid) -> Array:
    with np.errstate(invalid="ignore", over="ignore"):
        narrow = values.astype(grid.dtype, copy=False)
    if not (np.can_cast(values.dtype, grid.dtype) or np.array_equal(narrow, values, equal_nan=True)):
        raise Inexact
    return narrow


def _folded(name: str) -> str:
    """Return a name without what macOS and SMB ignore: its letter case, and how its accents are encoded."""
    return normalize("NFKC", name).casefold()


class StoreDesign(NamedTuple):
    """What a store is to hold."""

    n_features: int
    dtype: np.dtype[Any]
    sparse: bool
    obs: dict[str, Any]
    """The type of each kept column."""
    weighted: bool
    classes: Array | None
    class_counts: list[int]
    schema: Schema
    compression: str

    def keys(self, old: Archive | None) -> dict[str, str]:
        """Return each kept column's path. Its name is the user's text, so only a plain one becomes a path."""
        if old and old.manifest["obs"].keys() == self.obs.keys():
            return old.manifest["obs"]
        keys = {ID: ID, TAGS: "_tags"}
        taken = {"label", MARKER}
        for number, name in enumerate(self.obs):
            is_plain = _PLAIN_NAME.fullmatch(name) and len(name.encode()) <= MAX_ARRAY_NAME_BYTES
            if is_plain and _folded(name) not in taken:
                keys[name] = name
                taken.add(_folded(name))
            keys.setdefault(name, f"_{'hashes' if name.startswith(HASHES) else 'kept'}-{number}")
        return {name: keys[name] for name in self.obs}

    def vector_grid(self, name: str, dtype: DTypeLike, chunk_bytes: int) -> Grid:
        width = 8 if np.dtype(dtype).kind in "UOT" else np.dtype(dtype).itemsize
        return Grid.of(name, dtype, (), rows_in(chunk_bytes, width), self.compression)

    def _dense_grid(self) -> Grid:
        """Return the grid of dense rows. A chunk's size is that in memory, however narrow its type."""
        has_categories = bool(self.schema.of_kind(OneHot))
        room = max(self.n_features, _MIN_WIDTH_WITH_CATEGORIES) if has_categories else self.n_features
        height = rows_in(CHUNK_BYTES, room * float_type(self.dtype).itemsize)
        return Grid.of(DENSE, self.dtype, (self.n_features,), height, self.compression)

    def grids(self, old: Archive | None) -> dict[str, Grid]:
        """Return the grids of the arrays that grow with the rows."""
        if self.sparse:
            chunk_entries = rows_in(_PER_ENTRY_CHUNK, float_type(self.dtype).itemsize)
            grids = [
                Grid.of(VALUES, self.dtype, (), chunk_entries, self.compression),
                self.vector_grid(INDICES, np.int32 if self.n_features < 2**31 else np.int64, _PER_ENTRY_CHUNK),
            ]
        else:
            grids = [self._dense_grid()]
        vectors: dict[str, DTypeLike] = {f"obs/{ID}": np.int64}
        vectors |= {f"obs/{key}": self.obs[name] for name, key in self.keys(old).items()}
        if self.sparse:
            vectors[INDPTR] = np.int64
        if self.classes is not None:
            vectors[CODES] = np.int32
        if self.weighted:
            vectors[WEIGHTS] = np.float64
        grids += [self.vector_grid(name, dtype, _PER_ROW_CHUNK) for name, dtype in vectors.items()]
        return {grid.name: grid for grid in grids}

    def fixed_arrays(self) -> dict[str, Array]:
        """Return the arrays that do not grow with the rows."""
        arrays: dict[str, Any] = {
            f"{EXTRAS}/{name}": values
            for name, values in self.schema.as_plain().items()
            if isinstance(values, np.ndarray)
        }
        arrays[FEATURE_NAMES] = arrays.pop(f"{EXTRAS}/feature_names", None)
        arrays[CLASSES] = self.classes
        return {name: values for name, values in arrays.items() if values is not None}

    def fits_onto(self, old: Archive) -> bool:
        """Return whether the chunks of the store's rows can stay as they are."""
        grids = self.grids(old)
        if grids.keys() != old.manifest["arrays"].keys() - {FEATURE_NAMES, *self.fixed_arrays()}:
            return False
        if not all(grid.has_type_of(old.layout(name)) for name, grid in grids.items()):
            return False
        values = grids[VALUES if self.sparse else DENSE]
        layout = old.layout(values.name)
        if values.height > layout["chunk_rows"]:  # the store would come to have too many chunks
            return False
        if self.sparse or self.n_features == old.manifest["shape"][1]:
            return True
        row_bytes = self.n_features * float_type(self.dtype).itemsize
        return layout["shape"][1] > 0 and layout["chunk_rows"] * row_bytes <= _MAX_CHUNKS_OF_ROOM * CHUNK_BYTES


class Earlier(NamedTuple):
    """The store that an append continues."""

    archive: Archive
    files: Sequence[SourceFile]
    additions: Additions
    in_place: bool
    """Its chunks stay where they are. Else its rows are written again, first."""
    inserted: list[int] | None
    """The features that it lacks; or None if its readers could not make out their rows in the new one."""


def _encoding(kind: str, version: str = "0.2.0", /, **more: Any) -> dict[str, Any]:
    return {"encoding-type": kind, "encoding-version": version, **more}


class StoreWriter:
    def __init__(
        self, sink: Sink, design: StoreDesign, files: Sequence[SourceFile], earlier: Earlier | None = None
    ) -> None:
        """Begin a store whose new rows come from ``files``, in their order."""
        self.sink = sink
        self.design = design
        self.earlier = earlier
        old = earlier.archive if earlier else None
        self.kept = old if earlier and earlier.in_place else None  # the store whose chunks stay
        self.inserted: list[int] = []
        self.order: Permutation | None = None
        if earlier and self.kept:
            self.inserted = earlier.inserted or []
            self.order = with_inserted(self.kept.order, self.kept.manifest["shape"][1], self.inserted)
        starts = accumulate((file.n_rows for file in files), initial=old.manifest["shape"][0] if old else 0)
        self.new_files = [file._replace(start=start) for file, start in zip(files, starts, strict=False)]
        self.has_var = not (earlier and "var" in earlier.additions.nodes)
        grids = {grid.key: grid for grid in self._grids(old)}
        fillable = frozenset(column.first for column in design.schema.of_kind(Number))
        self.write_plan = WritePlan(sink, grids, obs=design.keys(old), fillable=fillable, order=self.order)
        self._make_folders([*design.grids(old), *design.fixed_arrays(), FEATURE_NAMES])
        self.written = self._before_any_rows(grids)

    def _grids(self, old: Archive | None) -> Iterator[Grid]:
        for grid in self.design.grids(old).values():
            on_disk = grid.name == DENSE and not is_distant(self.sink.folder)
            grid = grid._replace(min_saving=_MIN_SAVING_OF_DENSE_ROWS_ON_DISK if on_disk else _MIN_SAVING)
            if self.kept:
                grid = grid.like(self.kept.layout(grid.name))
            yield grid
            if self.kept and grid.name == DENSE:
                yield from self._panels_beside(grid, self.kept)

    def _panels_beside(self, first: Grid, kept: Archive) -> Iterator[Grid]:
        """Yield the grids of the dense features that the chunks of the ``first`` have no room for."""
        for layout in kept.panels:
            yield first.like(layout)
        n_panels = -(-self.design.n_features // max(1, first.row_shape[0]))
        for panel in range(1 + len(kept.panels), n_panels):
            yield first._replace(panel=panel, n_absent=kept.manifest["shape"][0] // first.height)

    def _make_folders(self, arrays: list[str]) -> None:
        self.sink.folder.mkdir()
        for name in sorted(folders_of(f"{name}/{MARKER}" for name in arrays)):
            (self.sink.folder / name).mkdir()

    def _before_any_rows(self, grids: dict[str, Grid]) -> PartitionWriter:
        begun = overlapped(self._begin_region, grids.values(), is_distant(self.sink.folder))
        regions = dict(zip(grids, begun, strict=True))
        if self.design.sparse and not self.kept:
            with self.sink.opened() as put:
                regions[INDPTR].add(np.zeros(1, np.int64), put)
        gaps = np.array(gaps_of(self.kept).features if self.kept else [], int)
        return PartitionWriter(regions, set(renumbered(gaps, self.inserted).tolist()))

    def _begin_region(self, grid: Grid) -> RegionWriter:
        if not self.kept:
            return RegionWriter(grid, 0, 0)
        if grid.panel > len(self.kept.panels):
            return RegionWriter.of_zeros(grid, self.kept.manifest["shape"][0])
        layout = self.kept.panels[grid.panel - 1] if grid.panel else self.kept.layout(grid.name)
        return RegionWriter.after(grid, self.kept.folder, layout)

    def take(self, following: PartitionWriter) -> None:
        self.written = self.written.joined(following, self.sink)

    def _write_fixed_arrays(self, put: Put) -> dict[str, ArrayLayout]:
        arrays = self.design.fixed_arrays()
        names = arrays.pop(FEATURE_NAMES, None)
        if self.has_var and names is not None:
            arrays[FEATURE_NAMES] = names[self.order.table] if self.order else names
        layouts = {name: self._write_fixed_array(name, values, put) for name, values in arrays.items()}
        if self.has_var and names is None:
            layouts[FEATURE_NAMES] = self._write_feature_numbers(put)
        return layouts

    def _write_fixed_array(self, name: str, values: Array, put: Put) -> ArrayLayout:
        grid = self.design.vector_grid(name, values.dtype, _PER_ROW_CHUNK)._replace(min_saving=_MIN_SAVING)
        kept = self.kept
        if kept and name in kept and grid.has_type_of(kept.layout(name)):
            if np.array_equal(kept.read(name), values):
                return kept.layout(name)
            grid = grid.like(kept.layout(name))
        return RegionWriter.write_whole(grid, values, put)

    def _write_feature_numbers(self, put: Put) -> ArrayLayout:
        """Number the features that have no names, since AnnData wants a ``var``."""
        width = self.design.n_features
        kept = self.kept
        if kept and FEATURE_NAMES in kept and not has_names(kept) and kept.manifest["shape"][1] == width:
            return kept.layout(FEATURE_NAMES)
        height = rows_in(_PER_ENTRY_CHUNK if 8 * width > _PER_ROW_CHUNK else _PER_ROW_CHUNK, 8)
        if width > _MAX_NUMBERED_FEATURES:
            return ArrayLayout(dtype="<i8", shape=[width], chunk_rows=height, checksums=[], compression="auto")
        numbers = self.order.table if self.order else np.arange(width)
        return RegionWriter.write_whole(Grid.of(FEATURE_NAMES, np.int64, (), height, "auto"), numbers, put)

    def _nodes(self, layouts: dict[str, ArrayLayout], shape: list[int]) -> dict[str, dict[str, Any]]:
        """Return what makes the arrays an AnnData."""
        order = [key for key in self.write_plan.obs.values() if key != ID]
        if CODES in layouts:
            order.insert(0, "label")
        if WEIGHTS in layouts:
            order.append(WEIGHTS.removeprefix("obs/"))
        groups = {
            "": _encoding("anndata", "0.1.0"),
            "X": _encoding("csr_matrix", "0.1.0", shape=shape),
            "obs": _encoding("dataframe", _index=ID, **{"column-order": order}),
            "obs/label": _encoding("categorical", ordered=False),
            "var": _encoding("dataframe", _index=ID, **{"column-order": []}),
            EXTRAS: _encoding("dict", "0.1.0"),
        }
        nodes = {name: node("group", groups[name]) for name in ("", *sorted(folders_of(layouts)))}
        for name, layout in layouts.items():
            metadata = array_metadata(layout) | ({"shape": shape} if name == DENSE else {})
            kind = "string-array" if metadata["data_type"] == "string" else "array"
            nodes[name] = node("array", _encoding(kind), **metadata)
        return nodes

    def _history(self) -> dict[str, Any]:
        earlier = self.earlier
        files = [*(earlier.files if earlier else ()), *self.new_files]
        history: dict[str, Any] = {"files": [file.as_json() for file in files]}
        if earlier and earlier.inserted is not None:
            history["extends"] = [*lineage_of(earlier.archive), [earlier.archive.checksum, earlier.inserted]]
        return history

    def close(self, marks: Mapping[str, str]) -> None:
        """Write the last chunks, the other arrays and all metadata, the manifest last."""
        design = self.design
        rewritable = not self.kept  # an append's files are only staged
        with self.sink.opened(rewritable) as put:
            finished = [(region.grid, region.finish(put)) for region in self.written.regions.values()]
            layouts = {grid.name: layout for grid, layout in finished if not grid.panel} | self._write_fixed_arrays(put)
        shape = [self.written.end[0], design.n_features]
        content = {
            "shape": shape,
            "class_counts": design.class_counts,
            "schema": {
                name: value for name, value in design.schema.as_plain().items() if not isinstance(value, np.ndarray)
            },
            "obs": self.write_plan.obs,
            "gaps": sorted(self.written.gaps),
            "order": self.order.runs if self.order else [],
            "panels": [layout for grid, layout in finished if grid.panel],
        }
        manifest = new_manifest("store", layouts, content | self._history()) | {"marks": dict(marks)}
        ours = self._nodes(layouts, shape)
        nodes = self.earlier.additions.merged(ours, shape, self.sink) if self.earlier else dict(ours)
        root = nodes.pop("")
        write_nodes(self.sink, {name: nodes[name] for name in ours if name}, rewritable)
        # The root's file has all metadata once more, so that for zarr, too, replacing it alone makes an append.
        in_order = dict(sorted(nodes.items()))  # zarr needs the members of a group side by side
        root["consolidated_metadata"] = {"kind": "inline", "must_understand": False, "metadata": in_order}
        root["attributes"]["rpdask"] = manifest
        write_nodes(self.sink, {"": root}, rewritable)
