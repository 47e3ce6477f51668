"""In a task: from cells to features."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from rpdask.datasets.frames.cells import Cells, Plan, in_one_buffer
from rpdask.errors import InputError
from rpdask.maps.encoder import Encoder
from rpdask.native.jit import Matrix
from rpdask.native.matrices import stack_rows
from rpdask.readers.frames import Part
from rpdask.store.table import gaps_in


class Assembler(NamedTuple):
    plan: Plan
    encoder: Encoder
    dtype: Any = None
    """By default, that of the numbers."""
    unused: tuple[int, ...] = ()
    """Among the plan's numbers."""
    ids: tuple[int, ...] = ()
    """The places of the plan's columns that turned out to be ids."""

    @property
    def texts(self) -> list[int]:
        """The places of the encoder's text columns, in its order."""
        return [place for place in self.plan.texts if place not in self.ids]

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
        texts = [own for place, own in zip(self.plan.texts, cells.texts, strict=True) if place not in self.ids]
        return encoder(encoder.filled(numbers) if fill else numbers, in_one_buffer(texts))

    def rows(self, part: Part, gaps: Sequence[int] = ()) -> Matrix:
        """Return the part's features. Missing cells are filled, unless ``gaps`` lists the features that have them."""
        found = [self.features(cells, fill=not gaps) for cells in self.plan.cells(part)]
        X = stack_rows(found) if found else np.empty((0, self.encoder.width), self.dtype)
        if gaps:
            gaps_in(X, gaps, 0)  # which refuses other values that are not finite
        return X
