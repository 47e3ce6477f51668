"""Telling which files a store holds already, so that an append adds no file's rows twice.

Recognising an edit of a file that a store took in format 1 or 2, and that no append has seen since.

Those formats recorded no path. Format 2 has the hashes of up to 32 of the file's rows, without their labels. In format
1 the store's first rows stand for its first file. An edited file still has most of those rows.
"""

import warnings
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
from scipy.sparse import issparse

from rpdask.datasets.alignment import unfilled
from rpdask.datasets.stores import stored_rows
from rpdask.datasets.subsets import PIECE_ROWS, Mask, pieces, subset
from rpdask.encoding.names import folded
from rpdask.engine.outputs import in_order
from rpdask.engine.rows import Rows
from rpdask.errors import InputError
from rpdask.ingestion.identity import Files, check_unchanged
from rpdask.native.jit import Array, compiled
from rpdask.native.matrices import float_type
from rpdask.native.random import bits, stream
from rpdask.readers.options import Options
from rpdask.runtime import progress
from rpdask.store.manifest import Archive
from rpdask.store.provenance import UNKNOWN_ROWS, KnownFiles, SourceFile
from rpdask.store.reader import files_of
from rpdask.store.remote_sources import Source
from rpdask.store.table import ID, TAGS, Batch, kept_names

_SAMPLED_ROWS = 32
# An unrelated file holds a given row exactly once with a chance of at most 1 / e. So it passes for the old file with
# a chance of at most 0.002 given 16 different rows, and of 0.00001 given 32.
_FEWEST_TELLING_ROWS, _SHARE_FOUND = 16, 0.75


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


_TO_CORRECT = "To correct the store, ingest all its files anew with `overwrite=True`."
_TO_REPEAT = "To add the rows a second time, ingest them to a store of their own, and append that."
_TO_DELIVER = "If all its rows are new, give it a name of its own, or ingest it to a store of its own and append that."
_CONSEQUENCE = f"are in the store already. {_TO_CORRECT} {_TO_DELIVER}"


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
        check_unchanged({path: file for path, file in files.items() if path not in self.held}, self.known, _CONSEQUENCE)
        usual_labels = None, folded(self.rows.schema.get("label"))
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
        check_not_edited(filled, rows, self.known.files, self.rows, _CONSEQUENCE)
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
