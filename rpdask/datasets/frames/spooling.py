"""A table's cells wait in a spool until the encoder is known. Then a task makes any one column of them."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from rpdask.datasets.frames.assembly import Assembler
from rpdask.datasets.frames.cells import NUMBERS_KEY, Cells, in_one_buffer
from rpdask.datasets.frames.survey import Carried
from rpdask.maps.strings import crc32s
from rpdask.native.matrices import slice_rows
from rpdask.readers.roles import Roles
from rpdask.readers.typed import as_labels, as_strings, as_tags
from rpdask.readers.weight_cells import WeightCells
from rpdask.store.table import ID, Role, hashes_name

_KEPT_TYPES = {
    Carried.WHOLE: np.dtype(np.int64),
    Carried.LONG: np.dtype(np.int64),
    Carried.FLOAT: np.dtype(np.float64),
    Carried.TEXT: object,
}


@dataclass(frozen=True)
class Unspooler:
    assembler: Assembler
    roles: Roles
    types: dict[int, Carried]
    weights: WeightCells | None
    tagged: bool

    @cached_property
    def _hashed(self) -> dict[str, int]:
        """The places of the text columns whose cells' hashes are kept."""
        encoder = self.assembler.encoder
        columns = zip([*encoder.categories, *encoder.words], self.assembler.texts, strict=True)
        return {hashes_name(column["name"]): place for column, place in columns if column["kind"] != "text"}

    @cached_property
    def _kept(self) -> dict[str, tuple[int, Any]]:
        names, roles = self.assembler.plan.names, self.roles
        kept = {names[place]: (place, _KEPT_TYPES[self.types[place]]) for place in roles.keep}
        return kept | ({} if roles.id is None else {ID: (roles.id, object)})

    def vectors(self) -> dict[Hashable, Any]:
        """With their types."""
        found: dict[Hashable, Any] = {name: dtype for name, (_, dtype) in self._kept.items()}
        found |= {name: np.dtype(np.uint32) for name in self._hashed}
        given = (Role.LABELS, self.roles.label), (Role.WEIGHTS, self.roles.weight)
        return found | {role: None for role, place in given if place is not None}

    def __call__(self, first_row: int, batch: Any, column: Any, rows: slice) -> Any:
        def cells(kind: str, place: int | None) -> Any:
            return batch[kind, place][rows]

        if column == Role.FEATURES:
            (numbers, widths), texts = batch[NUMBERS_KEY], [cells("text", own) for own in self.assembler.plan.texts]
            numbers = slice_rows(numbers, rows.start, rows.stop)
            return self.assembler.features(Cells(numbers, texts, {}, widths, []), fill=False)
        if column == Role.LABELS:
            return (as_tags if self.tagged else as_labels)(cells("carried", self.roles.label))
        if column == Role.WEIGHTS and self.weights:
            return self.weights(cells("carried", self.roles.weight), first_row + rows.start)
        if column in self._hashed:
            return crc32s(*in_one_buffer([cells("text", self._hashed[column])]))
        place, dtype = self._kept[column]
        if dtype is object:
            return as_strings(cells("carried", place))
        return cells("carried", place).cast(pa.from_numpy_dtype(dtype), safe=False).to_numpy(zero_copy_only=False)
