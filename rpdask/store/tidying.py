"""Finishing an append that was killed just after its commit."""

import json
from contextlib import suppress
from itertools import compress
from typing import Any

from rpdask.errors import InputError
from rpdask.store.archive import Archive, write_nodes
from rpdask.store.claims import CLAIM, claimed
from rpdask.store.extending import check_current
from rpdask.store.locations import Location, folders_of, locate, names_in
from rpdask.store.overlapping import is_distant, overlapped
from rpdask.store.ownership import MARKER
from rpdask.store.stretches import Sink


def finish_killed_append(path: Location, archive: Archive) -> None:
    """It has left its claim, and the nodes' own files with their old shapes."""
    target, folder = locate(path), archive.folder
    if _outdated_nodes(folder) or any(map(CLAIM.fullmatch, names_in(target))):
        with suppress(OSError, InputError), claimed(target):  # the next append does it otherwise
            check_current(target, archive)
            write_nodes(Sink(folder), _outdated_nodes(folder))


def _outdated_nodes(folder: Location) -> dict[str, dict[str, Any]]:
    root = json.loads((folder / MARKER).read_bytes())
    nodes = (root.get("consolidated_metadata") or {}).get("metadata", {})
    arrays = root["attributes"]["rpdask"]["arrays"]

    def shape_in(node: dict[str, Any]) -> Any:
        return node.get("shape", node["attributes"].get("shape"))

    def is_outdated(name: str) -> bool:
        try:
            return bool(shape_in(json.loads((folder / name / MARKER).read_bytes())) != shape_in(nodes[name]))
        except (FileNotFoundError, ValueError):
            return True

    names = sorted(nodes.keys() & {*arrays, *folders_of(arrays)})
    return {name: nodes[name] for name in compress(names, overlapped(is_outdated, names, is_distant(folder)))}
