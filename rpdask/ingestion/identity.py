"""Identifying source files, so that no row is appended or learnt twice. `rpdask.store.provenance` has the rule."""

import os
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np

from rpdask.datasets.subsets import Mask, subset
from rpdask.encoding.names import folded
from rpdask.engine.rows import Provenance, Rows
from rpdask.errors import InputError
from rpdask.native.jit import Array
from rpdask.runtime import progress
from rpdask.runtime.graph import active_client, map_in_order, only_here
from rpdask.runtime.workers import find_unseen
from rpdask.store.paths import Location, Remote, digest
from rpdask.store.provenance import KnownFiles, SourceFile, beginnings, possible_heads
from rpdask.store.remote_sources import Source, of_each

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


_CONSEQUENCE = (
    "are in the model already. To correct the model, fit it anew. If all the file's rows are new, give it a name of "
    "its own."
)


def _selections(provenance: Provenance) -> Iterator[tuple[SourceFile, Array]]:
    """Yield each file, with a Boolean for each of its rows that tells whether it is among the present ones."""
    for file in provenance.files:
        start = file.start
        selected = np.ones(file.n_rows, bool)
        for mask in provenance.masks:
            selected[selected.copy()] = mask.bits(start, start + int(np.count_nonzero(selected)))
            start = mask.chosen_before(start)
        yield file, selected


class Learnt:
    def __init__(self, plain: dict[str, Any] | None = None) -> None:
        self.known = KnownFiles(map(SourceFile.from_json, plain["files"] if plain else []))
        self.partly: dict[int, Array] = {}
        """For the files of which some rows are lacking, by their numbers: a Boolean for each row."""
        if plain and plain["partly"]:
            rows = np.unpackbits(np.frombuffer(zlib.decompress(plain["rows"]), np.uint8)).view(bool)
            stops = np.cumsum([self.known.files[number].n_rows for number in plain["partly"]])
            self.partly = dict(zip(plain["partly"], np.split(rows, stops), strict=False))

    def plain(self) -> dict[str, Any]:
        plain: dict[str, Any] = {"files": [file.as_json() for file in self.known.files], "partly": list(self.partly)}
        if self.partly:
            packed = zlib.compress(np.packbits(np.concatenate(list(self.partly.values()))).tobytes())
            plain["rows"] = np.frombuffer(packed, np.uint8)
        return plain

    def _rows_of(self, number: int, n_rows: int) -> Array:
        rows = self.partly.get(number)
        return rows if rows is not None and len(rows) == n_rows else np.ones(n_rows, bool)

    def add(self, data: Rows) -> None:
        for file, selected in _selections(data.provenance) if data.provenance else ():
            if not selected.any():
                continue
            number = self.known.find(file)
            if number is None:
                number = len(self.known.files)
                self.known.add(SourceFile(file.fingerprint, None, file.n_rows, 0, file.paths, file.keys, file.choice))
            else:
                selected |= self._rows_of(number, file.n_rows)
            self.partly.pop(number, None)
            if not selected.all():
                self.partly[number] = selected

    def new_rows(self, data: Rows) -> Rows | None:
        """Return the rows that are not learnt yet, if there are any. Refuse a file that has changed since."""
        provenance = data.provenance
        if not provenance:
            return data
        is_new = []
        unknown = {}
        for index, (file, selected) in enumerate(_selections(provenance)):
            path = provenance.paths[index] if provenance.paths else None
            name = path or f"A file of {data.name or 'the store'}"
            number = self.known.find(file) if selected.any() else None
            if number is not None:
                is_new.append(~self._learnt_rows(number, file, name)[selected])
                continue
            is_new.append(selected[selected])
            if path and selected.any():
                unknown[path] = file
            elif selected.any() and self.known.has_rows_from_path_of(file):
                raise InputError(f"{name} has changed, and its rows from before {_CONSEQUENCE}")
        check_unchanged(unknown, self.known, _CONSEQUENCE)
        mask = Mask(is_new)
        n_new = mask.n_chosen
        if n_new == data.n_rows:
            return data
        progress.note(f"{data.n_rows - n_new:,} of the {data.n_rows:,} rows are in the model already, and are skipped")
        return subset(data, mask) if n_new else None

    def _learnt_rows(self, number: int, file: SourceFile, name: object) -> Array:
        choice = self.known.files[number].choice
        if choice != file.choice and (choice or number in self.partly):
            raise InputError(f"{name} is in the model already, but with another `where` or `last`. Fit the model anew.")
        return self._rows_of(number, file.n_rows)
