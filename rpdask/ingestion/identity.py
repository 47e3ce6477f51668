"""Identifying source files, so that no row is appended or learnt twice. `rpdask.store.provenance` has the rule.

A store of format 1 or 2 recorded no paths. Format 2 has the hashes of up to 32 of a file's rows, and in format 1 the
store's first rows stand for its first file. An edit of such a file is known by still having most of those rows.
"""

import os
import warnings
import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
from scipy.sparse import issparse

from rpdask.datasets.alignment import unfilled
from rpdask.datasets.stores import stored_rows
from rpdask.datasets.subsets import PIECE_ROWS, Mask, pieces, subset
from rpdask.encoding.names import folded
from rpdask.engine.outputs import in_order
from rpdask.engine.rows import Provenance, Rows
from rpdask.errors import InputError
from rpdask.native.jit import Array, compiled
from rpdask.native.matrices import float_type
from rpdask.native.random import bits, stream
from rpdask.readers.options import Options
from rpdask.runtime import progress
from rpdask.runtime.graph import active_client, map_in_order, only_here
from rpdask.runtime.workers import find_unseen
from rpdask.store.manifest import Archive
from rpdask.store.paths import Location, Remote, digest
from rpdask.store.provenance import UNKNOWN_ROWS, KnownFiles, SourceFile, beginnings, possible_heads
from rpdask.store.reader import files_of
from rpdask.store.remote_sources import Source, of_each
from rpdask.store.table import ID, TAGS, Batch, kept_names

Files = dict[Source, SourceFile]

_IF_LEARNT = (
    "are in the model already. To correct the model, fit it anew. If all the file's rows are new, give it a name of "
    "its own."
)

_SAMPLED_ROWS = 32
# An unrelated file holds a given row exactly once with a chance of at most 1 / e. So it passes for the old file with
# a chance of at most 0.002 given 16 different rows, and of 0.00001 given 32.
_FEWEST_TELLING_ROWS = 16
_SHARE_FOUND = 0.75

_TO_CORRECT = "To correct the store, ingest all its files anew with `overwrite=True`."
_TO_REPEAT = "To add the rows a second time, ingest them to a store of their own, and append that."
_TO_DELIVER = "If all its rows are new, give it a name of its own, or ingest it to a store of its own and append that."
_IF_STORED = f"are in the store already. {_TO_CORRECT} {_TO_DELIVER}"


def on_workers_that_see(paths: Sequence[Source]) -> Callable[..., Iterator[Any]]:
    """Return a map over jobs that read these paths. It runs here if the workers cannot see them."""

    def run(function: Callable[..., Any], jobs: Iterable[Sequence[Any]]) -> Iterator[Any]:
        jobs = list(jobs)
        if not jobs:
            return iter(())
        client = active_client()
        with only_here(len(jobs) < 2 or not client or bool(find_unseen(client, locations_to_try(paths)))):
            return iter(list(map_in_order(function, jobs, "fingerprint")))

    return run


def locations_to_try(locations: Sequence[Location]) -> list[Location]:
    """Return those that tell whether a worker sees all. One stands for all at URLs."""
    urls = [Remote(location.url) for location in locations if isinstance(location, Remote)]
    return [*(location for location in locations if isinstance(location, Path)), *urls[:1]]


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


def _selections(provenance: Provenance) -> Iterator[tuple[SourceFile, Array]]:
    """Yield each file, with a Boolean for each of its rows that tells whether it is among the present ones."""
    for file in provenance.files:
        start = file.start
        selected = np.ones(file.n_rows, bool)
        for mask in provenance.masks:
            selected[selected.copy()] = mask.bits(start, start + int(np.count_nonzero(selected)))
            start = mask.chosen_before(start)
        yield file, selected


class LearntFiles:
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
                raise InputError(f"{name} has changed, and its rows from before {_IF_LEARNT}")
        check_unchanged(unknown, self.known, _IF_LEARNT)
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


def check_not_edited(files: Files, rows: Rows, known: Sequence[SourceFile], stored: Rows, consequence: str) -> None:
    """Refuse any of the ``files``, which were read into ``rows``, that has the sampled rows of a ``known`` one."""
    samples = [Counter(sample) for sample in _samples(known, stored) if len(set(sample)) >= _FEWEST_TELLING_ROWS]
    if not samples:
        return
    sampled_in = defaultdict[int, set[int]](set)
    for number, sample in enumerate(samples):
        for row_hash in sample:
            sampled_in[row_hash].add(number)
    for path, found in _counts(files, rows, np.array(list(sampled_in))).items():
        for sample in (samples[number] for number in set().union(*map(sampled_in.__getitem__, found))):
            if sum(found[row_hash] == count for row_hash, count in sample.items()) >= _SHARE_FOUND * len(sample):
                raise InputError(f"{path} has changed, and its rows from before {consequence}")


def _samples(known: Sequence[SourceFile], stored: Rows) -> list[Sequence[int]]:
    samples: list[Sequence[int]] = [file.sample for file in known if not file.paths]
    if any(file.n_rows == UNKNOWN_ROWS and not file.paths for file in known):
        first_rows = subset(unfilled(stored), Mask([np.arange(stored.n_rows) < _SAMPLED_ROWS]))
        samples.append(np.concatenate([hashes for _, hashes in in_order(first_rows, "compare", _hashes)]).tolist())
    return samples


def _counts(files: Files, rows: Rows, sought: Array) -> Mapping[Source, Counter[int]]:
    """Return how often each file has each of the ``sought`` hashes."""
    counts = defaultdict[Source, Counter[int]](Counter)
    paths = list(files)
    starts = [file.start for file in files.values()]
    for first_row, hashes in in_order(rows.features_only(), "compare", _hashes):
        found = np.flatnonzero(np.isin(hashes, sought))
        for row, number in zip(found, np.searchsorted(starts, first_row + found, "right") - 1, strict=True):
            if number >= 0 and first_row + row < starts[number] + files[paths[number]].n_rows:
                counts[paths[number]][int(hashes[row])] += 1
    return counts


def _hashes(batch: Batch) -> tuple[int, Array]:
    """Return the batch's first row, and a hash of each row's features, id and kept columns."""
    hashes = np.zeros(batch.X.shape[0], np.uint64)
    kept = {name: batch.obs[name] for name in (ID, *kept_names(batch.obs)) if name in batch.obs}
    for name, values in {"": batch.X, **kept}.items():
        if issparse(values):
            columns = values.indices.astype(np.int64)
            starts = values.indptr.astype(np.int64)
            values = values.data
        else:
            if values.dtype.kind not in "biuf":
                values = np.array([zlib.crc32(text.encode()) for text in values.tolist()])
            columns = np.empty(0, np.int64)
            starts = np.arange(len(hashes) + 1) * (values.size // len(hashes))
        values = np.ascontiguousarray(values, float_type(values.dtype)).reshape(-1)
        _add_hashes(stream(0, "rows", name), values, columns, starts, hashes)
    return batch.start, (hashes >> np.uint64(11)).astype(np.int64)  # as many bits as every reader of JSON keeps


@compiled
def _add_hashes(key: np.uint64, values: Array, columns: Array, starts: Array, hashes: Array) -> None:
    """With no ``columns``, the rows are dense."""
    for i in range(len(hashes)):
        row = values[starts[i] : starts[i + 1]]
        features = columns[starts[i] :]
        for j in range(len(row)):
            if row[j]:
                pattern = np.float64(np.nan if np.isnan(row[j]) else row[j]).view(np.uint64)
                hashes[i] += bits(key ^ pattern, features[j] if len(features) else j)


class Contents:
    """A store's rows, and the files that they came from."""

    def __init__(self, archive: Archive) -> None:
        self.rows = stored_rows(archive)
        self.known = KnownFiles(files_of(archive))
        self.held: Files = {}
        """For each source that the store holds, its record there."""

    def worth_reading(self, files: Files, options: Options) -> Files:
        """Return the files that are new, or whose labels now come from elsewhere. Refuse any that has changed."""
        for path, file in files.items():
            number = self.known.find(file)
            if number is not None:
                self.held[path] = self.known.files[number]
        for path, stored in self.held.items():
            if stored.choice not in ("", files[path].choice):
                raise InputError(
                    f"{path} is in the store already, but with another `where` or `last`. {_TO_CORRECT} {_TO_REPEAT}"
                )
        check_unchanged({path: file for path, file in files.items() if path not in self.held}, self.known, _IF_STORED)
        usual_labels = None, folded(self.rows.schema.label)
        unchanged = {path for path, stored in self.held.items() if files[path].labels in (*usual_labels, stored.labels)}
        if options.label_file and len(unchanged) < len(files):  # it counts the rows of all
            return files
        for path in sorted(unchanged):
            _note_skipped(path)
        return without_copies({path: file for path, file in files.items() if path not in unchanged}, options)

    def new_among(self, files: Files, rows: Rows) -> list[SourceFile]:
        """Return the new ones of the files that were read into ``rows``. Refuse any that has other labels now."""
        for path in files.keys() & self.held.keys():
            self._check_labels(path, files[path], rows)
        new = {path: file for path, file in files.items() if path not in self.held}
        filled = {path: file for path, file in new.items() if file.n_rows}
        if not filled:
            return []
        check_not_edited(filled, rows, self.known.files, self.rows, _IF_STORED)
        return list(new.values())  # also those of which no row was chosen, or the next run would choose among them

    def _check_labels(self, path: Source, file: SourceFile, rows: Rows) -> None:
        stored = self.held[path]
        if stored.n_rows == UNKNOWN_ROWS or stored.choice != file.choice:
            warnings.warn(f"{path} is skipped: the store holds it, though perhaps with other labels.", stacklevel=2)
            return
        new_has_labels = bool(rows.labels or rows.tagged)
        old_has_labels = bool(self.rows.labels or self.rows.tagged)
        if new_has_labels and old_has_labels and stored.start + file.n_rows <= self.rows.n_rows:
            both = _spelt(rows, file.start, file.n_rows), _spelt(self.rows, stored.start, file.n_rows)
            same = all(map(np.array_equal, *both))
        else:
            same = not (new_has_labels or old_has_labels)
        if not same:
            raise InputError(f"{path} is in the store already, with other labels. {_TO_CORRECT} {_TO_REPEAT}")
        _note_skipped(path)


def _copies_among(files: Files) -> dict[Source, Source]:
    """Return each file that is an earlier one of these, with that one."""
    earlier = KnownFiles([])
    originals: list[Source] = []
    copies = {}
    for path, file in files.items():
        number = earlier.find(file)
        if number is None:
            earlier.add(file)
            originals.append(path)
        else:
            copies[path] = originals[number]
    return copies


def without_copies(files: Files, options: Options) -> Files:
    """Return the files that would be added if each were appended by itself."""
    if options.label_file:  # it gives a copy's rows labels of their own
        return files
    copies = _copies_among(files)
    for copy, original in copies.items():
        progress.note(f"{copy} is a copy of {original}, and is skipped")
    return {path: file for path, file in files.items() if path not in copies}


def warn_of_copies(files: Files) -> None:
    for copy, original in _copies_among({path: file for path, file in files.items() if file.n_rows}).items():
        warnings.warn(f"{copy} has the same bytes as {original}, so their rows count twice.", stacklevel=2)
        return


def _note_skipped(path: Source) -> None:
    progress.note(f"{path} is in the store already, and is skipped")


def _spelt(rows: Rows, start: int, count: int) -> Iterator[Array]:
    """Yield these rows' labels as text, in pieces."""
    if rows.tagged:
        return pieces(rows.obs[TAGS], start, count)
    names = np.append(rows.labelled.classes.astype(str), "").astype(object)
    return (names[codes] for codes in pieces(rows.labelled.codes, start, count))


def _edges(files: Iterable[SourceFile]) -> Array:
    return np.array([(file.start, file.start + file.n_rows) for file in files])


def rows_from(files: list[SourceFile], rows: Rows) -> Rows:
    """Return those of the rows that came from these files."""
    if sum(file.n_rows for file in files) == rows.n_rows:
        return rows
    edges = _edges(files).ravel()
    numbers = (np.arange(start, min(start + PIECE_ROWS, rows.n_rows)) for start in range(0, rows.n_rows, PIECE_ROWS))
    return subset(rows, Mask(np.searchsorted(edges, piece, "right") % 2 == 1 for piece in numbers))
