"""In a task: from cells to a batch of features, labels and kept columns."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from rpdask.datasets.frames.cells import Cells, Plan, in_one_buffer
from rpdask.datasets.frames.survey import Carried, unspool
from rpdask.errors import InputError
from rpdask.maps.encoder import Encoder
from rpdask.maps.strings import crc32s
from rpdask.native.jit import Array, Matrix
from rpdask.native.matrices import stack_rows
from rpdask.readers.frames import Part
from rpdask.readers.roles import Roles
from rpdask.readers.typed import as_labels, as_strings
from rpdask.store.table import ID, Batch, hashes_name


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


@dataclass(frozen=True)
class Batcher:
    assembler: Assembler
    roles: Roles
    types: dict[int, Carried]

    def __call__(self, source: Part | Path) -> list[Batch]:
        """The weights are still Arrow's."""
        found = [unspool(source)] if isinstance(source, Path) else self.assembler.plan.cells(source)
        return list(map(self._batch, found))

    def _batch(self, cells: Cells) -> Batch:
        roles, carried, (plan, encoder, *_) = self.roles, cells.carried, self.assembler
        obs = {plan.names[place]: self._kept(place, carried[place]) for place in roles.keep}
        obs |= {} if roles.id is None else {ID: as_strings(carried[roles.id])}
        for column, texts in zip([*encoder.categories, *encoder.words], cells.texts, strict=True):
            if column["kind"] != "text":
                obs[hashes_name(column["name"])] = crc32s(*in_one_buffer([texts]))
        labels = None if roles.label is None else as_labels(carried[roles.label])
        weights = None if roles.weight is None else carried[roles.weight]
        return Batch(self.assembler.features(cells, fill=False), labels, obs, weights)

    def _kept(self, place: int, column: Any) -> Array:
        if self.types[place] == Carried.TEXT:
            return as_strings(column)
        kind = pa.int64() if self.types[place] == Carried.WHOLE else pa.float64()
        return column.cast(kind, safe=False).to_numpy(zero_copy_only=False)
