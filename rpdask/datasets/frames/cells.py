"""In a task: a part's columns, converted as a plan says."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import scipy.sparse as sp

from rpdask.errors import InputError
from rpdask.maps.encoder import WORDS
from rpdask.maps.strings import Strings
from rpdask.native.jit import Matrix
from rpdask.native.matrices import joint_type
from rpdask.readers.cells import PLAIN, TEXT, Spelt
from rpdask.readers.frames import Part, Request
from rpdask.readers.typed import as_numbers, as_text, narrow_type, simplified, utf8_of

NUMBERS_KEY = "numbers"
_TRANSPOSED_ROWS = 256  # at a time, so that they stay in the cache


class Cells(NamedTuple):
    """Of some rows."""

    numbers: Matrix
    """The number columns side by side, with NaN where a cell is missing."""
    texts: list[Any]
    carried: dict[int, Any]
    widths: list[int]
    """For each number column: the length of its lists, or zero."""
    spelt: list[Spelt]
    came_as: np.dtype[Any] = np.dtype(np.float32)
    """A type of up to 16 bits, if one holds all the numbers."""


def in_one_buffer(texts: list[Any]) -> Strings:
    if not texts:
        return Strings.of([])
    return Strings.over(*utf8_of(texts[0] if len(texts) == 1 else pa.concat_arrays(texts)))


@dataclass(frozen=True)
class Plan:
    names: list[str]
    features: dict[int, str]
    """For each column, by its place: a spelling of numbers, `TEXT` or `WORDS`."""
    carried: list[int]
    """Labels, ids, weights and kept columns, which stay as they are."""
    class_names: dict[int, list[str]]
    weight: int | None = None

    @cached_property
    def numbers(self) -> list[int]:
        return [place for place, how in self.features.items() if how not in (TEXT, WORDS)]

    @cached_property
    def texts(self) -> list[int]:
        """In the encoder's order."""
        return [place for kind in (TEXT, WORDS) for place, how in self.features.items() if how == kind]

    def cells(self, part: Part, head_only: bool = False) -> Iterator[Cells]:
        """Where commas are decimal, a point may part thousands, so nothing is parsed as a plain number."""
        places = list(dict.fromkeys([*self.features, *self.carried]))
        quick = not head_only and "decimal comma" not in self.features.values()
        plain = [quick and self.features.get(place) == PLAIN and place not in self.carried for place in places]
        for columns in part.batches(Request(places, plain, head_only)):
            if n_rows := len(columns[0]):
                yield self._converted(dict(zip(places, map(simplified, columns), strict=True)), n_rows)

    def _converted(self, columns: dict[int, Any], n_rows: int) -> Cells:
        numbers, texts = [], []
        try:
            for place in self.numbers:
                numbers.append(as_numbers(columns[place], self.features[place]))
            for place in self.texts:
                texts.append(as_text(self._named(place, columns[place])))
        except (pa.ArrowException, InputError) as error:
            cause = error if isinstance(error, InputError) else f"its type is {columns[place].type}."
            raise InputError(f"The column {self.names[place]!r} cannot be read: {cause} Use --drop.") from None
        values = [own for own, _ in numbers]
        carried = {place: self._named(place, columns[place]) for place in self.carried}
        widths = [own.shape[1] if own.ndim == 2 else 0 for own in values]
        came_as = joint_type(np.bool_, *map(narrow_type, {columns[place].type for place in self.numbers}))
        return Cells(side_by_side(values, n_rows), texts, carried, widths, [spelt for _, spelt in numbers], came_as)

    def for_spool(self, cells: Cells) -> dict[Hashable, Any]:
        """A slice would be pickled with the whole of its array."""
        batch: dict[Hashable, Any] = {NUMBERS_KEY: (cells.numbers, cells.widths)}
        batch |= {("text", place): own for place, own in zip(self.texts, cells.texts, strict=True)}
        return batch | {("carried", place): pa.concat_arrays([own]) for place, own in cells.carried.items()}

    def _named(self, place: int, column: Any) -> Any:
        """A number with no name, such as -1, is missing."""
        if (names := self.class_names.get(place)) is None or not pa.types.is_integer(column.type):
            return column
        codes = column.fill_null(-1).to_numpy()
        return pa.array(names).take(pa.array(codes, mask=(codes < 0) | (codes >= len(names))))


def side_by_side(columns: list[Matrix], n_rows: int) -> Matrix:
    if any(map(sp.issparse, columns)):
        return sp.hstack([sp.csr_array(own.reshape(n_rows, -1)) for own in columns], format="csr")
    if len(columns) < 2:
        return columns[0].reshape(n_rows, -1) if columns else np.empty((n_rows, 0), np.float32)
    if any(own.ndim == 2 for own in columns):
        return np.column_stack(columns)
    by_column = np.array(columns)
    block = np.empty(by_column.shape[::-1], by_column.dtype)
    for start in range(0, n_rows, _TRANSPOSED_ROWS):
        block[start : start + _TRANSPOSED_ROWS] = by_column[:, start : start + _TRANSPOSED_ROWS].T
    return block
