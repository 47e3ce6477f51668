"""Identifying source files, and refusing those that have changed. `rpdask.store.provenance` has the rule."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from rpdask.errors import InputError
from rpdask.readers.names import folded
from rpdask.runtime.scheduling import active_client, map_in_order, only_here
from rpdask.runtime.shared_files import find_unseen
from rpdask.store.fingerprints import beginnings, possible_heads
from rpdask.store.listed import Source, of_each
from rpdask.store.locations import Location, digest
from rpdask.store.provenance import KnownFiles, SourceFile
from rpdask.store.remote import Remote

Files = dict[Source, SourceFile]


def on_workers_that_see(paths: Sequence[Source]) -> Callable[..., Iterator[Any]]:
    """Return a map over jobs that read these paths. It runs here if the workers cannot see them."""

    def run(function: Callable[..., Any], jobs: Iterable[Sequence[Any]]) -> Iterator[Any]:
        jobs = list(jobs)
        if not jobs:
            return iter(())
        client = active_client()
        with only_here(len(jobs) < 2 or not client or bool(find_unseen(client, places_to_try(paths)))):
            return iter(list(map_in_order(function, jobs, "fingerprint")))

    return run


def places_to_try(places: Sequence[Location]) -> list[Location]:
    """Return those that tell whether a worker sees all. One stands for all at URLs."""
    urls = [Remote(place.url) for place in places if isinstance(place, Remote)]
    return [*(place for place in places if isinstance(place, Path)), *urls[:1]]


def keys_of(file: Location) -> tuple[str, ...]:
    """Return the digests of the ``key=value`` folders above a file, whether or not they become columns."""
    folders = Path(os.path.abspath(file)).parents if isinstance(file, Path) else file.parents
    pairs = [unquote(folder.name).partition("=") for folder in folders]
    keys = {folded(key): value for key, sign, value in reversed(pairs) if key and sign}
    return tuple(f"{digest(key)[:8]}={digest(value)}" for key, value in keys.items())


def paths_of(file: Location, store: Location | None) -> tuple[str, ...]:
    """Return the digests of the path that links lead to, and of that path as the store's folder sees it."""
    if isinstance(file, Remote):
        return (digest(file.without_user),)
    target = file.resolve()
    relative = [os.path.relpath(target, store.resolve().parent)] if isinstance(store, Path) else []
    return tuple(map(digest, [str(target), *relative]))


def check_unchanged(files: Mapping[Source, SourceFile], known: KnownFiles, consequence: str) -> None:
    """Refuse any of these files, of which none is known, that is a known one after a change."""
    plain_files = [path for path in files if known.files and path.is_file()]
    suspects = {
        path: found
        for path, heads in of_each(possible_heads, plain_files).items()
        if (found := known.possible_beginnings(files[path], heads))
    }
    jobs = [(path.absolute(), [size for size, _ in found]) for path, found in suspects.items()]
    for path, found in zip(suspects, on_workers_that_see(list(suspects))(beginnings, jobs), strict=True):
        if found & suspects[path]:
            raise InputError(f"{path} has changed: it has grown from a file whose rows {consequence}")
    for path, file in files.items():
        if known.has_rows_from_path_of(file):
            raise InputError(f"{path} has changed, and its rows from before {consequence}")
