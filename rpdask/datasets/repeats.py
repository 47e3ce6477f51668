"""Telling which files a store holds already, so that an append adds no file's rows twice."""

import warnings
from collections.abc import Iterable, Iterator

import numpy as np

from rpdask.datasets.format_2_files import check_not_edited
from rpdask.datasets.identity import Files, check_unchanged
from rpdask.datasets.stores import stored_rows
from rpdask.datasets.subsets import PIECE_ROWS, Mask, pieces, subset
from rpdask.engine.rows import Rows
from rpdask.errors import InputError
from rpdask.native.jit import Array
from rpdask.readers.names import folded
from rpdask.readers.options import Options
from rpdask.runtime import progress
from rpdask.store.archive import Archive
from rpdask.store.listed import Source
from rpdask.store.provenance import UNKNOWN_ROWS, KnownFiles, SourceFile
from rpdask.store.reading import files_of
from rpdask.store.table import TAGS

_TO_CORRECT = "To correct the store, ingest all its files anew with --overwrite."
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
                    f"{path} is in the store already, but with another --where or --last. {_TO_CORRECT} {_TO_REPEAT}"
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
