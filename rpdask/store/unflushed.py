"""Appends that may not be on the disk yet.

An append waits for the disk only for the files that it replaces. Its other chunks are written out in the system's own
time, as those of a new store are. So it first keeps the root's file of the version before, with the sizes that those
chunks should have. A power cut leaves some of them short, and the store is then that earlier version.
"""

import json
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from rpdask.store.chunks import CHECKSUM_BYTES
from rpdask.store.local_drafts import flush, replace_durably
from rpdask.store.locations import Location
from rpdask.store.ownership import EARLIER, MARKER, Manifest

_WRITTEN_OUT_SECONDS = 60  # Linux starts after 30. Before that, flushing means waiting for all the bytes.
_MOST_UNFLUSHED = 2000  # chunks, which readers look at. Of so many, most have been written out anyway.


class Unflushed(NamedTuple):
    root: dict[str, Any]
    """The root's file of the last version that is wholly on the disk."""
    versions: list[int]
    """The checksums of the manifests since."""
    sizes: dict[str, int]
    began: float
    booted: float
    """When the writer's machine started. That tells whether it is this one, and still running."""

    @property
    def manifest(self) -> Manifest:
        return self.root["attributes"]["rpdask"]

    @property
    def may_wait(self) -> bool:
        return self.booted == psutil.boot_time() and 0 <= time.time() - self.began < _WRITTEN_OUT_SECONDS

    def cut_short(self, folder: Path) -> Path | None:
        """A chunk as a power cut leaves it. That loses no name, so a missing chunk is an error when it is read."""
        if self.booted != psutil.boot_time():
            for name, size in self.sizes.items():
                with suppress(FileNotFoundError), (folder / name).open("rb", buffering=0) as opened:
                    opened.seek(size - CHECKSUM_BYTES)
                    if len(checksum := opened.read(CHECKSUM_BYTES)) < CHECKSUM_BYTES or not any(checksum):
                        return folder / name
        return None


def _unflushed(folder: Path, manifest: Manifest) -> Unflushed | None:
    try:
        found = Unflushed(**json.loads((folder / EARLIER).read_bytes()))
    except (FileNotFoundError, NotADirectoryError, ValueError, TypeError):
        return None
    return found if manifest.get("checksum") in found.versions else None


def surviving(folder: Location, manifest: Manifest) -> tuple[Manifest, Path | None]:
    """The store's ``manifest``; or the one before, and a chunk that a power cut has cost. A server loses none."""
    if (
        isinstance(folder, Path)
        and (unflushed := _unflushed(folder, manifest))
        and (chunk := unflushed.cut_short(folder))
    ):
        return unflushed.manifest, chunk
    return manifest, None


@contextmanager
def moving_in(draft: Path, chunks: list[str], folder: Path, version: int) -> Iterator[None]:
    """Around moving the draft's chunks into the store, which is then to have the checksum ``version``."""
    root = json.loads((folder / MARKER).read_bytes())
    unflushed = _unflushed(folder, root["attributes"]["rpdask"])
    if unflushed and unflushed.cut_short(folder):
        root, unflushed = unflushed.root, None
        replace_durably(folder / MARKER, json.dumps(root).encode(), draft)
        flush([folder])
    if unflushed and not unflushed.may_wait:
        flush(filter(Path.exists, (folder / name for name in unflushed.sizes)))
        unflushed = None
    unflushed = unflushed or Unflushed(root, [], {}, time.time(), psutil.boot_time())
    replacing = {name for name in chunks if (folder / name).exists()}
    flush(draft / name for name in replacing)
    sizes = unflushed.sizes | {name: (draft / name).stat().st_size for name in chunks}
    sizes = {name: size for name, size in sizes.items() if name not in replacing}
    yield
    flush({(folder / name).parent for name in chunks})
    _record(unflushed._replace(versions=[*unflushed.versions, version], sizes=sizes), folder, draft)


def _record(unflushed: Unflushed, folder: Path, scratch: Path) -> None:
    """Only once the chunks have moved: until then, the record of the append before must hold."""
    if 0 < len(unflushed.sizes) <= _MOST_UNFLUSHED:
        replace_durably(folder / EARLIER, json.dumps(unflushed._asdict()).encode(), scratch)
        flush([(folder / EARLIER).parent])
    else:
        flush(folder / name for name in unflushed.sizes)
        (folder / EARLIER).unlink(missing_ok=True)
