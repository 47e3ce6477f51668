"""A table's column of row weights, as numbers."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rpdask.errors import InputError
from rpdask.native.jit import Array
from rpdask.readers.cells import NUMBERS, choose_spelling, disputed_cell, read_cells
from rpdask.readers.typed import as_text
from rpdask.store.weights import bad_weight


class WeightCells:
    """Reads the column batch by batch, all in one spelling. Those that are ``known`` from other columns decide."""

    def __init__(self, name: str, known: set[str]) -> None:
        self.name, self.known, self.fitting, self.n_rows = name, known & set(NUMBERS), list(NUMBERS), 0

    def __call__(self, column: Any) -> Array:
        """NaN where a cell is missing."""
        first_row, self.n_rows = self.n_rows, self.n_rows + len(column)
        if pa.types.is_nested(column.type) or pa.types.is_temporal(column.type):
            raise InputError(f"The weights in the column {self.name!r} have the type {column.type}, not numbers.")
        if pa.types.is_primitive(column.type):
            return column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
        readings, misfit = read_cells(cells := as_text(column), self.fitting)
        if not readings:
            raise bad_weight(first_row + pc.index(cells, misfit).as_py(), repr(misfit))
        example = disputed_cell(cells, readings, next(iter(readings.values())))
        spelling = choose_spelling(self.name, list(readings), example, self.known, final=True)
        self.fitting = list(readings) if example is None else [spelling]
        return np.asarray(readings[spelling])
