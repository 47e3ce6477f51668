"""Outputs that appear whole or not at all."""

import ctypes
import os
import shutil
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import mkdtemp
from typing import TypeAlias

from rpdask.errors import InputError

PathLike: TypeAlias = str | os.PathLike[str]
MARKER = "zarr.json"


def check_output(path: PathLike, overwrite: bool, inputs: Iterable[PathLike] = ()) -> None:
    """Refuse, before any work, an output that would destroy something."""
    target = Path(path).resolve()
    for source in inputs:
        resolved = Path(source).resolve()
        if target.is_relative_to(resolved) or resolved.is_relative_to(target):
            raise InputError(f"{path}: this output is, holds or lies inside the input {source}. Choose another.")
    if not target.exists():
        return
    if not overwrite:
        raise FileExistsError(f"{path} already exists. Choose another name, or ask to overwrite it (--overwrite).")
    if target.is_dir() and any(target.iterdir()) and not is_ours(target):
        raise InputError(f"{path} is a folder that rpdask did not write, so it is not replaced. Choose another.")


def is_ours(path: PathLike) -> bool:
    """Whether ``path`` is a store or a model."""
    marker = Path(path) / MARKER
    return marker.is_file() and b'"rpdask"' in marker.read_bytes()


@contextmanager
def new_output(path: PathLike, overwrite: bool) -> Iterator[Path]:
    """Yield a hidden place beside ``path`` for a file or folder, and move it there if all goes well."""
    check_output(path, overwrite)
    target = Path(path).resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    workshop = Path(mkdtemp(prefix=f".{target.name[:100]}.partial-", dir=target.parent))
    draft = workshop / target.name
    try:
        yield draft
        check_output(path, overwrite)
        if target.exists():
            _flush(draft)  # or a power cut could lose both the old output and the new
            _exchange(draft, target)
        else:
            draft.rename(target)
    finally:
        shutil.rmtree(workshop, ignore_errors=True)


def _flush(draft: Path) -> None:
    for file in filter(Path.is_file, [draft, *draft.rglob("*")]):
        with file.open("rb+") as opened:
            os.fsync(opened.fileno())


def _exchange(draft: Path, target: Path) -> None:
    """Put ``draft`` at ``target`` and the old output in the draft's folder; in one step where Linux can."""
    current_folder, exchange_flag = -100, 2
    swap = getattr(ctypes.CDLL(None), "renameat2", None) if sys.platform == "linux" else None
    if swap is None or swap(current_folder, bytes(draft), current_folder, bytes(target), exchange_flag):
        old = target.rename(draft.with_name(f"{draft.name}.old"))
        try:
            draft.rename(target)
        except BaseException:
            old.rename(target)
            raise
