"""Appends that may not be on the disk yet.

An append waits for the disk only for the files that it replaces. Its other chunks are written out in the system's own
time, as those of a new store are. So it first keeps the root's file of the version before, with the sizes that those
chunks should have. A power cut leaves some of them short, and the store is then that earlier version.
"""

import json
import time
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from rpdask.store.local_drafts import flush, replace_durably
from rpdask.store.ownership import EARLIER, MARKER, Manifest

_WRITTEN_OUT_SECONDS = 60  # Linux starts after 30. Before that, flushing means waiting for all the bytes.


class Unflushed(NamedTuple):
    root: dict[str, Any]
    """The root's file of the last version that is wholly on the disk."""
    versions: list[int]
    """The checksums of the manifests since."""
    sizes: dict[str, int]
    began: float


def _unflushed(folder: Path, manifest: Manifest) -> Unflushed | None:
    try:
        found = Unflushed(**json.loads((folder / EARLIER).read_bytes()))
    except (FileNotFoundError, ValueError, TypeError):
        return None
    return found if manifest.get("checksum") in found.versions else None


def _is_cut_short(folder: Path, unflushed: Unflushed) -> bool:
    """A power cut loses no chunk's name, and needs a restart. Any other damage is an error when the chunk is read."""
    if psutil.boot_time() < unflushed.began:
        return False
    try:
        return bool([name for name, size in unflushed.sizes.items() if (folder / name).stat().st_size < size])
    except FileNotFoundError:
        return False


def surviving(folder: Path, manifest: Manifest) -> Manifest:
    """The store's ``manifest``, or the one before if a power cut has cost it rows."""
    unflushed = _unflushed(folder, manifest)
    return unflushed.root["attributes"]["rpdask"] if unflushed and _is_cut_short(folder, unflushed) else manifest


def prepare_move(draft: Path, chunks: list[str], folder: Path, version: int) -> None:
    """Make it safe to move the draft's chunks into the store, which then has the checksum ``version``."""
    root = json.loads((folder / MARKER).read_bytes())
    unflushed, now = _unflushed(folder, root["attributes"]["rpdask"]), time.time()
    if unflushed and _is_cut_short(folder, unflushed):
        root, unflushed = unflushed.root, None
        replace_durably(folder / MARKER, json.dumps(root).encode(), draft)
    if unflushed and not max(now - _WRITTEN_OUT_SECONDS, psutil.boot_time()) < unflushed.began <= now:
        flush(filter(Path.exists, (folder / name for name in unflushed.sizes)))
        unflushed = None
    unflushed = unflushed or Unflushed(root, [], {}, now)
    replacing = {name for name in chunks if (folder / name).exists()}
    flush(draft / name for name in replacing)
    sizes = unflushed.sizes | {name: (draft / name).stat().st_size for name in chunks}
    if sizes := {name: size for name, size in sizes.items() if name not in replacing}:
        unflushed = unflushed._replace(versions=[*unflushed.versions, version], sizes=sizes)
        replace_durably(folder / EARLIER, json.dumps(unflushed._asdict()).encode(), draft)
    else:
        (folder / EARLIER).unlink(missing_ok=True)
