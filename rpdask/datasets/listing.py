"""The files that paths, folders and patterns stand for."""

import os
import re
from collections.abc import Iterable, Sequence
from glob import glob, has_magic
from itertools import takewhile
from pathlib import Path

from rpdask.datasets.formats import format_of
from rpdask.errors import InputError
from rpdask.readers.names import natural_order

# What Spark, Dask and Hadoop leave beside their parts.
_BESIDE_PARTS = re.compile(r"_(SUCCESS|metadata|common_metadata|temporary|(committed|started)_\d+)|.*\.crc")
# Tables that keep overwritten and deleted rows in their files, and only a log says which count.
_LOGS = {"_delta_log": "Delta", ".hoodie": "Hudi", "metadata/*.metadata.json": "Iceberg"}


def expand(sources: Iterable[Path]) -> list[Path]:
    """In natural order. Hidden files in folders are left out."""
    found = _expanded(sources := list(sources))
    files = sorted([path for path in found if not _BESIDE_PARTS.fullmatch(path.name)] or found, key=natural_order)
    if files != sources[:1]:
        _check_no_log({path.absolute().parent for path in files})
    return files


def _expanded(sources: Iterable[Path]) -> set[Path]:
    found: set[Path] = set()
    for source in sources:
        if source.is_dir() and not format_of(source):
            if not (inside := [child for child in source.iterdir() if child.name[0] not in "._" or "=" in child.name]):
                raise InputError(f"{source} is a folder with no data in it.")
            found |= _expanded(child for child in inside if child.name[0] != ".")
        elif source.exists() or not (matches := glob(str(source), recursive=True)):
            source.stat()
            found.add(source)
        else:
            found |= _expanded(path for path in map(Path, matches) if path.name != "_temporary")
    return found


def _check_no_log(folders: set[Path]) -> None:
    """The log lies beside the files, or above their ``key=value`` folders."""
    roots = {next(own for own in (folder, *folder.parents) if "=" not in own.name) for folder in folders}
    for root in roots | {root.parent for root in roots if root.name == "data"}:
        for kind in (kind for pattern, kind in _LOGS.items() if any(root.glob(pattern))):
            raise InputError(
                f"{root} is a {kind} table, whose files may hold rows that were deleted since. Open it with its own "
                "library and pass rpdask.ingest the Arrow data set, as DeltaTable(path).to_pyarrow_dataset() gives."
            )


def common_root(sources: Sequence[Path]) -> Path:
    """The folder that holds all that was given, or the one source itself."""
    fixed = (
        source.absolute()
        if source.exists()
        else Path(*takewhile(lambda own: not has_magic(own), source.absolute().parts))
        for source in sources
    )
    return Path(os.path.commonpath(list(fixed)))
