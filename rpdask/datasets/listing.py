"""The files that paths, folders and patterns stand for."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from glob import glob, has_magic
from itertools import takewhile
from pathlib import Path

from rpdask.datasets.formats import format_of
from rpdask.errors import InputError, not_found
from rpdask.readers.names import natural_order
from rpdask.store.listed import Listed, Source, of_each
from rpdask.store.locations import Location, is_litter, locate, matches, names_in, spelt
from rpdask.store.overlapping import is_distant, overlapped
from rpdask.store.parts import committed_parts
from rpdask.store.remote import Remote

# What Spark, Dask and Hadoop leave beside their parts.
_BESIDE_PARTS = re.compile(r"_(SUCCESS|metadata|common_metadata|temporary|(committed|started)_\d+)|.*\.crc")
# Tables that keep overwritten and deleted rows in their files, and only a log says which count.
_LOGS = {"_delta_log": "Delta", ".hoodie": "Hudi"}


def listed(place: Location) -> Sequence[Source]:
    """What a URL or a pattern of URLs stands for. A local pattern is left as it is."""
    if isinstance(place, Path):
        return [place]
    if not (found := matches(place)):
        raise not_found(place)
    return overlapped(Listed.of, [Remote(match.url) for match in found if isinstance(match, Remote)], is_distant(place))


def expand(sources: Iterable[Source]) -> list[Source]:
    """In natural order. Hidden files in folders are left out."""
    inside = of_each(_inside, sources := list(sources))
    if empty := [source for source, own in inside.items() if not own]:
        raise InputError(f"{empty[0]} is a folder with no data in it.")
    found = {spelt(path): path for own in inside.values() for path in own}.values()
    files = sorted([path for path in found if not _BESIDE_PARTS.fullmatch(path.name)] or found, key=natural_order)
    if files != sources[:1]:
        _check_no_log({path.absolute().parent for path in files})
    return files


def _expanded(sources: Sequence[Source]) -> list[Source]:
    return [path for own in of_each(_inside, sources).values() for path in own]


def _inside(source: Source) -> list[Source]:
    if source.is_dir() and not format_of(source):
        if parts := committed_parts(source if isinstance(source, Path) else Remote(source.url)):
            return [found for part in parts for found in listed(part)]
        inside = [child for child in source.iterdir() if child.name[0] != "_" or "=" in child.name]
        return _expanded([child for child in inside if child.name[0] != "." and not is_litter(child.name)])
    if source.exists() or not (found := glob(str(source), recursive=True)):
        source.stat()
        return [source]
    return _expanded([path for path in map(Path, found) if path.name != "_temporary"])


def _kind_of_log(root: Location) -> str | None:
    with suppress(OSError):  # a folder above the source may not be the user's to list
        if "metadata" in (names := names_in(root)) and any(
            own.endswith(".metadata.json") for own in names_in(root / "metadata")
        ):
            return "Iceberg"
        return next((kind for name, kind in _LOGS.items() if name in names), None)
    return None


def _check_no_log(folders: set[Location]) -> None:
    """The log lies beside the files, or above their ``key=value`` folders."""
    roots = {next((own for own in (folder, *folder.parents) if "=" not in own.name), folder) for folder in folders}
    for root in roots | {root.parent for root in roots if root.name == "data"}:
        if not (isinstance(root, Remote) and root.on_the_web) and (kind := _kind_of_log(root)):
            raise InputError(
                f"{root} is a {kind} table, whose files may hold rows that were deleted since. Open it with its own "
                "library and pass rpdask.ingest the Arrow data set, as DeltaTable(path).to_pyarrow_dataset() gives."
            )


def _fixed_part(source: Source) -> Location:
    if isinstance(source, Path) and not source.exists():
        return Path(*takewhile(lambda own: not has_magic(own), source.absolute().parts))
    return source.absolute()


def common_root(sources: Sequence[Source]) -> Location:
    """The folder that holds all that was given, or the one source itself."""
    levels = zip(*(spelt(_fixed_part(source)).split("/") for source in sources), strict=False)
    return locate("/".join(names[0] for names in takewhile(lambda names: len(set(names)) == 1, levels)) or "/")
