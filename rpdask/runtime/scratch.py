"""Scratch space: temporary folders, and values that lie on the disk of the process that holds them."""

import os
import pickle
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import gettempdir
from threading import Lock
from typing import IO, Any
from uuid import uuid4
from weakref import WeakValueDictionary, finalize

from rpdask.runtime.settings import setting
from rpdask.store.disk import naming_a_full_disk
from rpdask.store.temporary import locked_folder

FULL_SCRATCH_REMEDY = ". Free some space, or give --scratch another folder"


@contextmanager
def scratch_folder(wish: str | None = None) -> Iterator[Path]:
    """An empty folder under Dask's ``temporary-directory``, removed afterwards."""
    with locked_folder(scratch_parent(wish), "rpdask-") as folder:
        yield folder


def scratch_parent(wish: str | None = None) -> Path:
    """A worker follows the driver's ``wish`` if it has that folder too."""
    if wish and os.access(wish, os.W_OK):
        return Path(wish)
    (folder := Path(setting("temporary-directory") or gettempdir())).mkdir(parents=True, exist_ok=True)
    return folder


class TemporaryFolder:
    """It lasts as long as this object. Other processes get None for it."""

    def __init__(self, wish: str | None = None) -> None:
        finalize(self, (stack := ExitStack()).close)
        self.path = stack.enter_context(scratch_folder(wish))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()

    def __deepcopy__(self, _: Any) -> "TemporaryFolder":
        return self


_opening, _folders = Lock(), WeakValueDictionary[Path, TemporaryFolder]()


class ScratchFile:
    """It goes with this object."""

    def __init__(self, wish: str | None = None) -> None:
        with _opening:
            parent = scratch_parent(wish)
            self.folder = _folders.get(parent) or _folders.setdefault(parent, TemporaryFolder(wish))
        self.file = self.folder.path / uuid4().hex
        finalize(self, self.file.unlink, missing_ok=True)

    @contextmanager
    def writing(self) -> Iterator[IO[bytes]]:
        with naming_a_full_disk(self.folder.path.parent, FULL_SCRATCH_REMEDY), self.file.open("wb") as out:
            yield out

    def value_at(self, start: int) -> Any:
        with self.file.open("rb") as opened:
            opened.seek(start)
            return pickle.load(opened)  # written by this process, in a private folder


class Spilled(ScratchFile):
    """A value in a file. Sent to another worker, it moves to that one's disk."""

    def __init__(self, value: Any) -> None:
        super().__init__()
        with self.writing() as out:
            pickle.dump(value, out, protocol=5)

    def load(self) -> Any:
        return self.value_at(0)

    def __reduce__(self) -> tuple[Any, ...]:
        return Spilled, (self.load(),)
