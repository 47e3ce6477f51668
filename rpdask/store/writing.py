"""On the driver: laying out a store, and closing it with its manifest. It is new, or goes on from another."""

import re
from collections.abc import Mapping, Sequence
from itertools import accumulate, islice
from typing import Any, NamedTuple

import numpy as np

from rpdask.native.jit import Array
from rpdask.native.matrices import float_type, rows_in
from rpdask.store.archive import CHUNK_BYTES, Archive, node, sealed, write_nodes
from rpdask.store.chunks import ArrayLayout, array_metadata
from rpdask.store.locations import Location, folders_of
from rpdask.store.overlapping import is_distant, overlapped
from rpdask.store.ownership import MARKER
from rpdask.store.portions import Blueprint, Portion
from rpdask.store.provenance import SourceFile
from rpdask.store.reading import (
    CLASSES,
    CODES,
    DENSE,
    EXTRAS,
    FEATURE_NAMES,
    INDICES,
    STARTS,
    VALUES,
    WEIGHTS,
    gaps_of,
    lineage_of,
)
from rpdask.store.stretches import Grid, Sink, Stretch
from rpdask.store.table import HASHES, ID, TAGS

# Small chunks for what is cut at arbitrary places, so that little is read twice.
_PER_ROW_CHUNK, _PER_ENTRY_CHUNK = 2**18, 2**21
# Unpacking runs at about 2 GB/s. So it pays from a disk if it halves the bytes, and from a server much sooner. Sparse
# rows and vectors that shrink at all shrink much.
_LEAST_SAVING, _LEAST_SAVING_OF_DENSE_ROWS_ON_DISK = 0.2, 0.5
_PLAIN_NAME = re.compile(r"(?!label$|zarr\.json$)[^\W_][\w .()-]{0,99}")


class Design(NamedTuple):
    """What a store is to hold."""

    n_features: int
    dtype: np.dtype[Any]
    sparse: bool
    obs: dict[str, Any]
    """The type of each kept column."""
    weighted: bool
    classes: Array | None
    class_counts: list[int]
    schema: dict[str, Any]
    compression: str

    def keys(self, old: Archive | None) -> dict[str, str]:
        """A column's name is the user's text, so only a plain one becomes a path."""
        if old and old.manifest["obs"].keys() == self.obs.keys():
            return old.manifest["obs"]
        hidden = {name: f"_{'hashes' if name.startswith(HASHES) else 'kept'}-{i}" for i, name in enumerate(self.obs)}
        hidden |= {ID: ID, TAGS: "_tags"}
        return {name: name if _PLAIN_NAME.fullmatch(name) else hidden[name] for name in self.obs}

    def _vector(self, name: str, dtype: Any, chunk_bytes: int) -> Grid:
        width = 8 if np.dtype(dtype).kind in "UOT" else np.dtype(dtype).itemsize
        return Grid.of(name, dtype, (), rows_in(chunk_bytes, width), self.compression)

    def grids(self, old: Archive | None) -> dict[str, Grid]:
        """Of the arrays that grow with the rows. A chunk's size is that in memory, however narrow its type."""
        width, item_bytes = self.n_features, float_type(self.dtype).itemsize
        if self.sparse:
            grids = [
                Grid.of(VALUES, self.dtype, (), rows_in(_PER_ENTRY_CHUNK, item_bytes), self.compression),
                self._vector(INDICES, np.int32 if width < 2**31 else np.int64, _PER_ENTRY_CHUNK),
            ]
        else:
            grids = [Grid.of(DENSE, self.dtype, (width,), rows_in(CHUNK_BYTES, width * item_bytes), self.compression)]
        vectors = {f"obs/{ID}": np.int64} | {f"obs/{key}": self.obs[name] for name, key in self.keys(old).items()}
        wanted = (STARTS, np.int64, self.sparse), (CODES, np.int32, self.classes is not None)
        vectors |= {name: dtype for name, dtype, has in (*wanted, (WEIGHTS, np.float64, self.weighted)) if has}
        grids += [self._vector(name, dtype, _PER_ROW_CHUNK) for name, dtype in vectors.items()]
        return {grid.name: grid for grid in grids}

    def lists(self) -> dict[str, tuple[Grid, Array]]:
        """The other arrays."""
        arrays: dict[str, Any] = {
            f"{EXTRAS}/{name}": own for name, own in self.schema.items() if isinstance(own, np.ndarray)
        }
        arrays |= {FEATURE_NAMES: arrays.pop(f"{EXTRAS}/feature_names", None), CLASSES: self.classes}
        found = {name: own for name, own in arrays.items() if own is not None}
        return {name: (self._vector(name, own.dtype, _PER_ROW_CHUNK), own) for name, own in found.items()}

    def fits_onto(self, old: Archive) -> bool:
        """Whether each of the store's arrays can stay as it is, and only grow.

        Small stores of version 1 have small chunks, and would come to have too many.
        """
        grids, lists = self.grids(old), self.lists()
        every = grids | {name: grid for name, (grid, _) in lists.items()}
        if every.keys() != old.manifest["arrays"].keys() or not all(
            own.suits(old.layout(own.name)) for own in every.values()
        ):
            return False
        if (values := grids[VALUES if self.sparse else DENSE]).height > old.layout(values.name)["chunk_rows"]:
            return False
        return all(np.array_equal(known := old.read(name), own[: len(known)]) for name, (_, own) in lists.items())


class Earlier(NamedTuple):
    """A store that a new one goes on from."""

    archive: Archive
    files: Sequence[SourceFile]
    in_place: bool
    """Its chunks stay where they are. Else its rows are written again, first."""
    inserted: list[int] | None
    """The features that it lacks; or None if its readers could not make out their rows in the new one."""


def _encoding(kind: str, version: str = "0.2.0", /, **more: Any) -> dict[str, Any]:
    return {"encoding-type": kind, "encoding-version": version, **more}


class StoreWriter:
    def __init__(
        self, folder: Location, design: Design, files: Sequence[SourceFile], earlier: Earlier | None = None
    ) -> None:
        """The new rows come from ``files``, in their order."""
        self.design, self.earlier, old = design, earlier, earlier.archive if earlier else None
        self.kept = old if earlier and earlier.in_place else None
        starts = accumulate((file.n_rows for file in files), initial=old.manifest["shape"][0] if old else 0)
        self.new_files = [file._replace(start=start) for file, start in zip(files, starts, strict=False)]
        self.passing_files = [*(earlier.files if earlier and not self.kept else ()), *self.new_files]
        self.sink = Sink(folder)
        grids = {name: self._adapted(grid) for name, grid in design.grids(old).items()}
        fillable = frozenset(column["first"] for column in design.schema.get("columns", ()) if "fill" in column)
        sampled = np.concatenate([np.empty(0, int), *(file.sampled_rows for file in self.passing_files)])
        self.blueprint = Blueprint(self.sink, grids, design.keys(old), fillable, sampled)
        self.probe = folder / "obs" / MARKER
        """A file by which workers can find out whether they may write here."""
        self._make_folders([*grids, *design.lists()])
        self.written = self._before_any_rows(grids)

    def _make_folders(self, arrays: list[str]) -> None:
        self.sink.folder.mkdir()
        for name in sorted(folders_of(f"{name}/{MARKER}" for name in arrays)):
            (self.sink.folder / name).mkdir()
        write_nodes(self.sink, {"obs": node("group", {})})

    def _before_any_rows(self, grids: dict[str, Grid]) -> Portion:
        begun = overlapped(self._begun, grids.values(), is_distant(self.sink.folder))
        stretches = dict(zip(grids, begun, strict=True))
        if self.design.sparse and not self.kept:
            with self.sink.opened() as put:
                stretches[STARTS].add(np.zeros(1, np.int64), put)
        return Portion(stretches, set(gaps_of(self.kept).features if self.kept else ()))

    def _adapted(self, grid: Grid) -> Grid:
        on_disk = grid.name == DENSE and not is_distant(self.sink.folder)
        grid = grid._replace(least_saving=_LEAST_SAVING_OF_DENSE_ROWS_ON_DISK if on_disk else _LEAST_SAVING)
        return grid.like(self.kept.layout(grid.name)) if self.kept else grid

    def _begun(self, grid: Grid) -> Stretch:
        return Stretch.after(grid, self.kept.folder, self.kept.layout(grid.name)) if self.kept else Stretch(grid, 0, 0)

    def take(self, portion: Portion) -> None:
        self.written = self.written.joined(portion, self.sink)

    def _finish_arrays(self) -> dict[str, ArrayLayout]:
        with self.sink.opened() as put:
            layouts = {name: stretch.finish(put) for name, stretch in self.written.stretches.items()}
            for name, (grid, values) in self.design.lists().items():
                if self.kept and self.kept.layout(name)["shape"][0] == len(values):
                    layouts[name] = self.kept.layout(name)
                    continue
                (stretch := self._begun(self._adapted(grid))).add(values[stretch.stop :], put)
                layouts[name] = stretch.finish(put)
        return layouts

    def _nodes(self, layouts: dict[str, ArrayLayout], shape: list[int]) -> dict[str, dict[str, Any]]:
        """What makes the arrays an AnnData."""
        order = ["label"] * (CODES in layouts) + [key for key in self.blueprint.obs.values() if key != ID]
        order += [WEIGHTS.removeprefix("obs/")] * (WEIGHTS in layouts)
        groups = {
            "X": _encoding("csr_matrix", "0.1.0", shape=shape),
            "obs": _encoding("dataframe", _index=ID, **{"column-order": order}),
            "obs/label": _encoding("categorical", ordered=False),
            "var": _encoding("dataframe", _index=ID, **{"column-order": []}),
            EXTRAS: _encoding("dict", "0.1.0"),
        }
        nodes = {name: node("group", groups[name]) for name in sorted(folders_of(layouts))}
        for name, layout in layouts.items():
            kind = "string-array" if (metadata := array_metadata(layout))["data_type"] == "string" else "array"
            nodes[name] = node("array", _encoding(kind), **metadata)
        return nodes

    def _history(self) -> dict[str, Any]:
        hashes, earlier = iter(self.written.hashes), self.earlier
        files = [file._replace(sample=tuple(islice(hashes, len(file.sampled_rows)))) for file in self.passing_files]
        files = [*(earlier.files if earlier and self.kept else ()), *files]
        sources = (earlier.archive.manifest["sources"] if earlier else []) + [own.fingerprint for own in self.new_files]
        history = {"sources": sources, "files": [file._asdict() for file in files]}
        if earlier and earlier.inserted is not None:
            history["extends"] = [*lineage_of(earlier.archive), [earlier.archive.checksum, earlier.inserted]]
        return history

    def close(self, marks: Mapping[str, str]) -> None:
        """The root's file has all metadata once more, so that for zarr, too, replacing it alone makes an append."""
        design, layouts = self.design, self._finish_arrays()
        content = {
            "shape": (shape := [self.written.end[0], design.n_features]),
            "class_counts": design.class_counts,
            "schema": {name: own for name, own in design.schema.items() if not isinstance(own, np.ndarray)},
            "obs": self.blueprint.obs,
            "gaps": sorted(self.written.gaps),
        }
        manifest = sealed("store", layouts, content | self._history()) | {"marks": dict(marks)}
        write_nodes(self.sink, nodes := self._nodes(layouts, shape))
        in_order = dict(sorted(nodes.items()))  # zarr needs the members of a group side by side
        consolidated = {"kind": "inline", "must_understand": False, "metadata": in_order}
        root = node("group", _encoding("anndata", "0.1.0", rpdask=manifest), consolidated_metadata=consolidated)
        write_nodes(self.sink, {"": root})
