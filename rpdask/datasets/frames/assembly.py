"""In a task: from cells to features."""

from typing import Any, NamedTuple

import numpy as np

from rpdask.datasets.frames.cells import Cells, Plan, in_one_buffer
from rpdask.errors import InputError
from rpdask.maps.encoder import Encoder
from rpdask.native.jit import Matrix
from rpdask.native.matrices import stack_rows
from rpdask.readers.frames import Part


class Assembler(NamedTuple):
    plan: Plan
    encoder: Encoder
    dtype: Any = None
    """By default, that of the numbers."""
    unused: tuple[int, ...] = ()
    """Among the plan's numbers."""

    def features(self, cells: Cells, fill: bool) -> Matrix:
        numbers, encoder = cells.numbers, self.encoder
        if self.unused:
            numbers = np.delete(numbers, self.unused, axis=1)
        if numbers.shape[1] != len(encoder.places):
            name, had, has = next(
                (column["name"], column["width"], width)
                for column, width in zip(encoder.numbers, cells.widths, strict=True)
                if column["width"] != max(1, width)
            )
            raise InputError(f"The column {name!r} had {had:,} values a row in training, but here has {max(1, has):,}.")
        numbers = numbers.astype(self.dtype or numbers.dtype, copy=False)
        return encoder(encoder.filled(numbers) if fill else numbers, in_one_buffer(cells.texts))

    def rows(self, part: Part) -> Matrix:
        """With the missing cells filled."""
        found = [self.features(cells, fill=True) for cells in self.plan.cells(part)]
        return stack_rows(found) if found else np.empty((0, self.encoder.width), self.dtype)
