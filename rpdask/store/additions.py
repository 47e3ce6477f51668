"""What users have added to a store with zarr or anndata: attributes, arrays and groups. An append keeps it all.

AnnData wants some of those arrays to have an entry for each row or feature. They grow by missing values.
"""

import json
import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from rpdask.errors import InputError
from rpdask.presenting import readable
from rpdask.store.chunks import Sink
from rpdask.store.manifest import Archive, write_nodes
from rpdask.store.ownership import MARKER, users_files
from rpdask.store.paths import Location, folders_of, is_distant, names_below, open_zarr, overlapped
from rpdask.store.reader import FEATURE_NAMES, has_names

Node = dict[str, Any]
"""The metadata of a zarr array or group."""
Growth = Sequence[tuple[int, int]]
"""For each of an array's first axes, its old and its new length."""
_ROWS, _FEATURES = range(2)
# What the axes of each group's members run over.
_AXES = {
    "obs": (_ROWS,),
    "obsm": (_ROWS,),
    "obsp": (_ROWS, _ROWS),
    "var": (_FEATURES,),
    "varm": (_FEATURES,),
    "varp": (_FEATURES, _FEATURES),
    "layers": (_ROWS, _FEATURES),
}


def _read_node(folder: Location, name: str) -> Node | None:
    with suppress(FileNotFoundError, ValueError):
        node = json.loads((folder / name / MARKER).read_bytes())
        if isinstance(node, dict) and "node_type" in node:
            node.pop("consolidated_metadata", None)
            return {"attributes": {}} | node
    return None


@dataclass
class Additions:
    store: Archive
    files: list[str]
    nodes: dict[str, Node]
    """The users' own arrays and groups."""
    attributes: dict[str, dict[str, Any]]
    """The present attributes of rpdask's arrays and groups."""

    @classmethod
    def of(cls, store: Archive) -> "Additions":
        files = users_files(store.folder, store.manifest)
        ours = {"", *store.manifest["arrays"], *folders_of(store.manifest["arrays"])}
        names = sorted(ours | {name.removesuffix(f"/{MARKER}") for name in files if name.endswith(f"/{MARKER}")})
        found = overlapped(lambda name: _read_node(store.folder, name), names, is_distant(store.folder))
        nodes = {name: node for name, node in zip(names, found, strict=True) if node}
        # Where rpdask only numbered the features, users may have put in a table of their own.
        if FEATURE_NAMES in store and not has_names(store) and nodes.get(FEATURE_NAMES, {}).get("data_type") != "int64":
            ours -= {"var", FEATURE_NAMES}
            files += [
                f"var/{MARKER}",
                *(f"{FEATURE_NAMES}/{name}" for name in names_below(store.folder / FEATURE_NAMES)),
            ]
        theirs = {name: node for name, node in nodes.items() if name not in ours}
        return cls(store, files, theirs, {name: nodes[name]["attributes"] for name in ours & nodes.keys()})

    def _aligned(self) -> Iterator[tuple[str, Sequence[int]]]:
        """Yield the arrays and groups that run over the rows or the features, with their axes."""
        for name in self.nodes:
            group, _, member = name.partition("/")
            if group in _AXES and member and "/" not in member:
                yield name, _AXES[group]
            elif name == "raw/X":
                yield name, (_ROWS,)

    def check_can_grow(self, features_move: bool) -> None:
        for name, axes in self._aligned():
            node = self.nodes[name]
            can_pad = node["node_type"] == "array" or node["attributes"].get("encoding-type") in _PADDINGS
            if not can_pad or (features_move and _FEATURES in axes):
                raise InputError(
                    f"{self.store.folder / name} was added by another program, and would not fit the store after this "
                    "append. Move it out of the store first."
                )

    def copy_to(self, folder: Location) -> None:
        def copy(name: str) -> None:
            if (self.store.folder / name).is_file():
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (folder / name).write_bytes((self.store.folder / name).read_bytes())

        overlapped(copy, self.files, is_distant(folder))

    def merged(self, ours: dict[str, Node], shape: Sequence[int], sink: Sink) -> dict[str, Node]:
        """Return all nodes of the grown store. Those of the users that must grow are written to ``sink``."""
        old_shape = self.store.manifest["shape"]
        padding = _Padding(self.store.folder, sink, dict(self.nodes))
        for name in self.nodes.keys() & {"var", FEATURE_NAMES}:  # a commit would take the old files for rpdask's
            padding.write(name, self.nodes[name])
        for name, axes in self._aligned():
            padding.pad(name, [(old_shape[axis], shape[axis]) for axis in axes])
        if padded := [name for name, _ in self._aligned() if padding.nodes[name] is not self.nodes[name]]:
            warnings.warn(
                f"Another program added {readable(padded)} to the store. Their new entries are missing values, or "
                "zeros where the type has none.",
                stacklevel=2,
            )
        nodes = padding.nodes | {name: self._with_their_attributes(name, node) for name, node in ours.items()}
        return {name: node for name, node in nodes.items() if folders_of([name]) <= nodes.keys()}

    def _with_their_attributes(self, name: str, node: Node) -> Node:
        theirs = self.attributes.get(name) or self.nodes.get(name, {}).get("attributes", {})
        attributes = theirs | node["attributes"]
        if "column-order" in node["attributes"]:
            added = [column for column in theirs.get("column-order", []) if f"{name}/{column}" in self.nodes]
            attributes["column-order"] = [*node["attributes"]["column-order"], *added]
        return node | {"attributes": attributes}


@dataclass
class _Padding:
    """Writes the metadata and the last chunks of arrays that grow."""

    folder: Location
    sink: Sink
    nodes: dict[str, Node]

    def pad(self, name: str, growth: Growth) -> None:
        node = self.nodes[name]
        if all(old == new for old, new in growth):
            return
        if node["node_type"] == "array":
            self.pad_array(name, growth, np.nan if str(node["data_type"]).startswith("float") else None)
            return
        self.write(name, dict(node))
        _PADDINGS[node["attributes"]["encoding-type"]](self, name, growth)

    def write(self, name: str, node: Node) -> None:
        (self.sink.folder / name).mkdir(parents=True, exist_ok=True)
        write_nodes(self.sink, {name: node})
        self.nodes[name] = node

    def pad_array(self, name: str, growth: Growth, missing: float | None) -> None:
        """Grow an array by ``missing`` values, or by its fill value if that is None."""
        shape = self.nodes[name]["shape"]
        if shape[: len(growth)] != [old for old, _ in growth]:  # it did not fit before either
            return
        self.write(name, self.nodes[name] | {"shape": [new for _, new in growth] + shape[len(growth) :]})
        if missing is None:
            return
        before = open_zarr(self.folder / name)
        after = open_zarr(self.sink.folder / name, "r+")
        growing = [(axis, old) for axis, (old, new) in enumerate(growth) if new > old]
        for axis, old in growing:
            last_chunks = [slice(length) for length in shape]
            last_chunks[axis] = slice(old - old % (before.shards or before.chunks)[axis], old)
            after[*last_chunks] = before[*last_chunks]
        for axis, old in growing:
            earlier_axes = [slice(None)] * axis
            after[*earlier_axes, old:] = missing

    def pad_categorical(self, name: str, growth: Growth) -> None:
        self.pad_array(f"{name}/codes", growth, -1)

    def pad_nullable(self, name: str, growth: Growth) -> None:
        self.pad_array(f"{name}/values", growth, None)
        self.pad_array(f"{name}/mask", growth, True)

    def pad_sparse(self, name: str, growth: Growth) -> None:
        attributes = self.nodes[name]["attributes"]
        shape = [new for _, new in growth] + attributes["shape"][len(growth) :]
        major = 0 if attributes["encoding-type"] == "csr_matrix" else 1
        n_entries = self.nodes[f"{name}/data"]["shape"][0]
        self.pad_array(f"{name}/indptr", [(attributes["shape"][major] + 1, shape[major] + 1)], n_entries)
        self.write(name, self.nodes[name] | {"attributes": attributes | {"shape": shape}})


_PADDINGS = {
    "categorical": _Padding.pad_categorical,
    "nullable-integer": _Padding.pad_nullable,
    "nullable-boolean": _Padding.pad_nullable,
    "nullable-string-array": _Padding.pad_nullable,
    "csr_matrix": _Padding.pad_sparse,
    "csc_matrix": _Padding.pad_sparse,
}
