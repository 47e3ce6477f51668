"""Which rows of which files a model has learnt, so that an update learns none of them twice."""

import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from rpdask.datasets.identity import check_unchanged
from rpdask.datasets.subsets import Mask, subset
from rpdask.engine.rows import Provenance, Rows
from rpdask.errors import InputError
from rpdask.native.jit import Array
from rpdask.runtime import progress
from rpdask.store.provenance import KnownFiles, SourceFile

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
            raise InputError(f"{name} is in the model already, but with another --where or --last. Fit the model anew.")
        return self._rows_of(number, file.n_rows)
