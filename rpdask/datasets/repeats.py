"""Telling whether a store holds a file's rows already.

A file with the same bytes and the same labels is skipped. With other labels it is refused, and so is a file that was
edited since. Any other file is new. `rpdask.store.provenance` has what a store records for this.
"""

import warnings
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

import numpy as np

from rpdask.datasets.aligning import unfilled
from rpdask.datasets.sources import Files
from rpdask.datasets.stores import stored_rows
from rpdask.datasets.subsets import PIECE_ROWS, Mask, pieces, subset
from rpdask.engine.outputs import in_order
from rpdask.engine.rows import Rows
from rpdask.errors import InputError
from rpdask.native.jit import Array
from rpdask.readers.names import folded
from rpdask.readers.options import Options
from rpdask.runtime import progress
from rpdask.store.archive import Archive
from rpdask.store.listed import Source
from rpdask.store.provenance import SAMPLED_ROWS, SourceFile, row_hashes
from rpdask.store.reading import files_of
from rpdask.store.table import TAGS, Batch

_REMEDY = (
    "To correct the store, ingest all its files anew with --overwrite. To add the rows a second time, ingest them "
    "to a store of their own, and append that."
)


class Contents:
    """A store's rows, and the files that they came from."""

    def __init__(self, archive: Archive) -> None:
        self.rows = stored_rows(archive)
        self.fingerprints = set(archive.manifest["sources"])
        self.files = files_of(archive) or self._unrecorded_files(archive.manifest["sources"])

    def _unrecorded_files(self, fingerprints: list[str]) -> list[SourceFile]:
        """Older stores have only fingerprints. Their first rows then stand for their first file."""
        if not fingerprints:
            return []
        first = SourceFile(fingerprints[0], None, min(SAMPLED_ROWS, self.rows.n_rows))
        sample = [hashes for _, hashes in in_order(rows_from([first], unfilled(self.rows)), "compare", _hashes)]
        return [first._replace(sample=tuple(np.concatenate(sample).tolist()))]

    def _holds_bytes_of(self, file: SourceFile) -> bool:
        """In older stores, the fingerprint of a folder lacks its last part. That of some chosen rows has one more."""
        whole = file.fingerprint.partition(" ")[0]
        return not self.fingerprints.isdisjoint([file.fingerprint, whole, whole.rpartition("-")[0]])

    def worth_reading(self, files: Files, options: Options) -> Files:
        """Those that are new, or whose labels now come from elsewhere. A label file may count the rows of all."""
        partly = {own.partition(" ")[0] for own in self.fingerprints if " " in own}
        for path, file in files.items():
            if file.fingerprint.partition(" ")[0] in partly and not self._holds_bytes_of(file):
                raise InputError(f"{path} is in the store already, but with another --where or --last. {_REMEDY}")
        usual_labels = (None, folded(self.rows.schema.get("label")))
        recorded = {(file.fingerprint, file.labels) for file in self.files}
        unchanged = {
            path
            for path, file in files.items()
            if self._holds_bytes_of(file)
            and (file.labels in usual_labels or (file.fingerprint, file.labels) in recorded)
        }
        if options.label_file and len(unchanged) < len(files):
            return files
        for path in sorted(unchanged):
            _note_skipped(path)
        return {path: file for path, file in files.items() if path not in unchanged}

    def new_among(self, files: Files, rows: Rows) -> list[SourceFile]:
        """Of the files that were read into ``rows``. Any that has changed is refused."""
        held = {path: file for path, file in files.items() if self._holds_bytes_of(file)}
        for path, file in held.items():
            self._check_labels(path, file, rows)
        new = {path: file for path, file in files.items() if path not in held}
        if not (filled := {path: file for path, file in new.items() if file.n_rows}):
            return []
        if any(file.sample for file in self.files):
            self._check_not_edited(filled, rows)
        return list(new.values())  # also those of which no row was chosen, or the next run would choose among them

    def _check_labels(self, path: Source, file: SourceFile, rows: Rows) -> None:
        start = next((stored.start for stored in self.files if stored.fingerprint == file.fingerprint), None)
        if start is None:
            warnings.warn(f"{path} is skipped: the store holds it, though perhaps with other labels.", stacklevel=2)
            return
        new, old = (bool(own.labels or own.tagged) for own in (rows, self.rows))
        if not (new and old) or start + file.n_rows > self.rows.n_rows:
            same = not (new or old)
        else:
            both = _spelt(rows, file.start, file.n_rows), _spelt(self.rows, start, file.n_rows)
            same = all(map(np.array_equal, *both))
        if not same:
            raise InputError(f"{path} is in the store already, with other labels. {_REMEDY}")
        _note_skipped(path)

    def _check_not_edited(self, files: Files, rows: Rows) -> None:
        """An edited file still has most of the rows that were sampled from it when it was added."""
        sampled_from = defaultdict[int, list[SourceFile]](list)
        for stored in self.files:
            for row_hash in set(stored.sample):
                sampled_from[row_hash].append(stored)
        counts, samples = _search(files, rows, np.array(list(sampled_from), np.int64))
        for path, found in counts.items():
            file = files[path]._replace(sample=tuple(samples[path]))
            suspects = {stored for row_hash in found for stored in sampled_from[row_hash]}
            if any(stored.is_repeated_by(file, found) for stored in suspects):
                raise InputError(f"{path} has changed, but the store holds its rows from before. {_REMEDY}")


def _note_skipped(path: Source) -> None:
    progress.note(f"{path} is in the store already, and is skipped")


def _spelt(rows: Rows, start: int, count: int) -> Iterator[Array]:
    """These rows' labels as text, in pieces."""
    if rows.tagged:
        return pieces(rows.obs[TAGS], start, count)
    names = np.append(rows.labelled.classes.astype(str), "").astype(object)
    return (names[codes] for codes in pieces(rows.labelled.codes, start, count))


def _hashes(batch: Batch) -> tuple[int, Array]:
    return batch.start, row_hashes(batch.X, batch.obs)


def _search(files: Files, rows: Rows, sought: Array) -> tuple[dict[Source, Counter[int]], dict[Source, list[int]]]:
    """In one pass: how often each file has each of the ``sought`` hashes, and the hashes of its own sample."""
    counts, samples = defaultdict[Source, Counter[int]](Counter), defaultdict[Source, list[int]](list)
    paths, (starts, stops) = list(files), _edges(files.values()).T
    for start, hashes in in_order(rows.features_only(), "compare", _hashes):
        stop = start + len(hashes)
        for path in (paths[i] for i in np.flatnonzero((starts < stop) & (stops > start))):
            file = files[path]
            of_file = hashes[max(file.start - start, 0) : file.start + file.n_rows - start]
            counts[path].update(of_file[np.isin(of_file, sought)].tolist())
            sampled = file.sampled_rows
            samples[path] += hashes[sampled[(sampled >= start) & (sampled < stop)] - start].tolist()
    return counts, samples


def _edges(files: Iterable[SourceFile]) -> Array:
    return np.array([(file.start, file.start + file.n_rows) for file in files])


def rows_from(files: list[SourceFile], rows: Rows) -> Rows:
    """Those of the rows that came from these files."""
    if sum(file.n_rows for file in files) == rows.n_rows:
        return rows
    edges, starts = _edges(files).ravel(), range(0, rows.n_rows, PIECE_ROWS)
    numbers = (np.arange(start, min(start + PIECE_ROWS, rows.n_rows)) for start in starts)
    return subset(rows, Mask(np.searchsorted(edges, piece, "right") % 2 == 1 for piece in numbers))
