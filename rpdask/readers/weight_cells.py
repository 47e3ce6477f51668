"""A table's column of row weights, as numbers."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rpdask.errors import InputError
from rpdask.native.jit import Array
from rpdask.readers.cells import NUMBERS, PLAIN, WHOLE, Spelt, choose_spelling, disputed_cell, read_cells
from rpdask.readers.typed import as_text
from rpdask.store.weights import bad_weight


def spelt_weights(name: str, column: Any) -> Spelt:
    if pa.types.is_nested(column.type) or pa.types.is_temporal(column.type):
        raise InputError(f"The weights in the column {name!r} have the type {column.type}, not numbers.")
    if pa.types.is_primitive(column.type):
        return WHOLE
    readings, misfit = read_cells(cells := as_text(column), list(NUMBERS))
    if not readings:
        return Spelt((), None, misfit)
    return Spelt(tuple(readings), disputed_cell(cells, readings, next(iter(readings.values()))))


class WeightCells(NamedTuple):
    """Reads the column batch by batch, all in one spelling."""

    spelling: str
    misfit: str
    """A cell that is a number in no spelling."""

    @classmethod
    def of(cls, name: str, spelt: Spelt, known: set[str]) -> "WeightCells":
        """Spellings that are ``known`` from other columns decide."""
        if not spelt.fitting:
            return cls(PLAIN, spelt.misfit)
        return cls(choose_spelling(name, spelt.fitting, spelt.ambiguous, known & set(NUMBERS), final=True), "")

    def __call__(self, column: Any, first_row: int) -> Array:
        """NaN where a cell is missing."""
        if pa.types.is_primitive(column.type):
            return column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
        cells = as_text(column)
        readings, misfit = ({}, self.misfit) if self.misfit else read_cells(cells, [self.spelling])
        if not readings and (row := pc.index(cells, misfit).as_py()) >= 0:
            raise bad_weight(first_row + row, repr(misfit))
        return np.asarray(readings.get(self.spelling, np.ones(len(cells))))  # another batch holds the misfit
