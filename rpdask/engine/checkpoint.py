"""Checkpoints, so that a fit that was killed goes on from its last round.

A fit is a fixed sequence of stages, and each stage claims the next numbered checkpoint. They lie in a folder named
after the data, the settings and the versions, so those of another fit or of another format are never seen.
"""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from itertools import count
from time import monotonic
from typing import Any

from rpdask import __version__
from rpdask.errors import InputError
from rpdask.runtime import progress
from rpdask.runtime.memory import working_set_memory
from rpdask.store.commit import new_archive
from rpdask.store.manifest import FORMAT_VERSIONS, ArchiveWriter, decode, encode, open_archive
from rpdask.store.ownership import Manifest, is_ours, manifest_of, remove_archive
from rpdask.store.paths import Location, PathLike, digest, hidden_name, locate, names_in, remove_if_empty

_WORK_PER_SAVE = 19  # so that saving takes at most a twentieth of the time
_locations: ContextVar[Iterator[Location] | None] = ContextVar("checkpoints", default=None)


@contextmanager
def checkpointing(output: PathLike, identity: object) -> Iterator[None]:
    """Keep checkpoints beside ``output`` until all has succeeded. ``identity`` tells the data and the settings."""
    target = locate(output).resolve()
    folder = target.parent / hidden_name(target, "checkpoint")
    of_this_fit = folder / digest((identity, __version__, FORMAT_VERSIONS["checkpoint"], working_set_memory()))
    superseded = _checkpoints_in(folder)
    token = _locations.set(of_this_fit / str(number) for number in count())
    try:
        yield
    finally:
        _locations.reset(token)
    for location, manifest in _checkpoints_in(folder).items():
        if (
            location.parent == of_this_fit or superseded.get(location) == manifest
        ):  # a fit that is still running saves anew
            remove_archive(location)
            remove_if_empty(location.parent)
    remove_if_empty(folder)


def _checkpoints_in(folder: Location) -> dict[Location, Manifest]:
    """Return those of any fit. Failing to tidy up must not fail this one."""
    found: dict[Location, Manifest] = {}
    with suppress(OSError, InputError):
        for fit in (folder / name for name in names_in(folder)):
            for location in (fit / name for name in names_in(fit) if name.isdecimal() and is_ours(fit / name)):
                found[location] = manifest_of(location)
    return found


@dataclass
class Checkpoint:
    """One stage's. With no ``location``, nothing is kept."""

    location: Location | None
    not_before: float = 0.0

    @classmethod
    def claim(cls) -> "Checkpoint":
        locations = _locations.get()
        return cls(next(locations) if locations else None)

    def save(self, values: Callable[[], Any]) -> None:
        """``values`` gives what to save. That is skipped where saving would take more than a twentieth of the time."""
        if self.location is None or (started := monotonic()) < self.not_before:
            return
        to_save = values()
        try:
            with new_archive(self.location, overwrite=True) as staging:
                archive = ArchiveWriter(staging)
                archive.close("checkpoint", {"values": encode(to_save, archive, "values")})
        except (OSError, InputError) as error:
            warnings.warn(f"The fit goes on without checkpoints, since saving one failed: {error}", stacklevel=2)
            self.location = None
        self.not_before = monotonic() + _WORK_PER_SAVE * (monotonic() - started)

    def load(self) -> Any:
        """Return the saved values, or None."""
        if self.location is None or not is_ours(self.location):
            return None
        try:
            archive = open_archive(self.location, "checkpoint")
            return decode(archive.manifest["values"], archive)
        except (InputError, FileNotFoundError) as error:
            warnings.warn(f"A checkpoint is ignored: {error}", stacklevel=2)
            return None


def remembered(compute: Callable[[], Any]) -> Any:
    """The result of a stage, which keeps no checkpoints within. Tuples come back as lists."""
    checkpoint = Checkpoint.claim()
    result = checkpoint.load()
    if result is None:
        token = _locations.set(None)
        try:
            result = compute()
        finally:
            _locations.reset(token)
        checkpoint.save(lambda: result)
    else:
        progress.note("resuming: a pass is taken from its checkpoint")
    return result
