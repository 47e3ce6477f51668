"""In a task: what a part's columns hold. What is found does not depend on how the rows were cut into parts."""

from dataclasses import dataclass
from enum import IntFlag
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse as sp

from rpdask.datasets.frames.cells import Cells, Plan, in_one_buffer
from rpdask.datasets.row_numbers import WholeNumbers, possible_ids
from rpdask.errors import InputError
from rpdask.maps.encoder import WORDS
from rpdask.maps.strings import crc32s
from rpdask.native.jit import Array
from rpdask.native.matrices import joint_type
from rpdask.readers.cells import WHOLE, Spelt
from rpdask.readers.frames import Misjudged, Part
from rpdask.readers.options import Spool
from rpdask.readers.weight_cells import spelt_weights
from rpdask.store.table import EXACT_IN_FLOAT

SAMPLED_VALUES = 1024  # which tell the number of all to about 3%
_ALL_TICKETS = 2**32


class Values(NamedTuple):
    """A fair sample of a column's different values: all whose ticket, a hash, lies below a bound."""

    texts: Any
    tickets: Array
    counts: Array
    """The number of rows that have each."""
    bound: int
    n_present: int

    @classmethod
    def of(cls, column: Any) -> "Values":
        texts, counts = pc.value_counts(column).flatten()
        present = pc.binary_length(texts).cast(pa.bool_())
        texts = texts.filter(present)
        counts = counts.filter(present).to_numpy()
        tickets = crc32s(*in_one_buffer([texts])) * np.uint32(0x9E3779B1)  # a CRC alone follows the patterns of ids
        tickets = (tickets ^ tickets >> 16) * np.uint32(0x85EBCA6B)
        return cls(texts, tickets, counts, _ALL_TICKETS, int(counts.sum()))

    def below(self, bound: int) -> "Values":
        kept = self.tickets.astype(np.int64) < bound
        return self._replace(
            texts=self.texts.filter(kept),
            tickets=self.tickets[kept],
            counts=self.counts[kept],
            bound=min(bound, self.bound),
        )

    def thinned(self, n_bytes: float = 0) -> "Values":
        most = max(SAMPLED_VALUES, int(n_bytes * len(self.tickets) / max(1, self.texts.nbytes)))
        return self if len(self.tickets) <= most else self.below(int(np.partition(self.tickets, most)[most]))

    def joined(self, other: "Values") -> "Values":
        a, b = self.below(other.bound), other.below(self.bound)
        places = pc.index_in(b.texts, a.texts).fill_null(-1).to_numpy()
        new = places < 0
        counts = np.append(a.counts, b.counts[new])
        counts[places[~new]] += b.counts[~new]
        return Values(
            texts=pa.concat_arrays([a.texts, b.texts.filter(new)]),
            tickets=np.append(a.tickets, b.tickets[new]),
            counts=counts,
            bound=a.bound,
            n_present=a.n_present + b.n_present,
        )

    @property
    def n_different(self) -> int:
        """It is exact for as long as all are in the sample."""
        return round(len(self.tickets) * _ALL_TICKETS / max(1, self.bound))


class Carried(IntFlag):
    """The narrowest type that holds a column which is kept. Only text holds both gaps and LONG whole numbers."""

    WHOLE, FLOAT, LONG, TEXT = range(4)

    @classmethod
    def of(cls, column: Any) -> "Carried":
        if pa.types.is_integer(kind := column.type):
            low, high = (own or 0 for own in pc.min_max(column).as_py().values())
            size = cls.TEXT if high >= 2**63 else cls.LONG if max(high, -low) > EXACT_IN_FLOAT else cls.WHOLE
            return size | cls.FLOAT if column.null_count else size
        return cls.FLOAT if pa.types.is_floating(kind) or pa.types.is_null(kind) else cls.TEXT


class Survey(NamedTuple):
    n_rows: int
    widths: list[int]
    """This and the next three have an entry for each number column."""
    spelt: list[Spelt]
    totals: Array
    n_present: Array
    possible_ids: dict[int, WholeNumbers]
    """By the index among the number columns."""
    narrow: bool
    """float32 holds all numbers."""
    sparse: bool
    values: list[Values]
    """For each text column."""
    carried: dict[int, Carried]
    came_as: np.dtype[Any]
    weights: Spelt


@dataclass(frozen=True)
class Surveyor:
    plan: Plan
    head_only: bool
    sampled_bytes: float
    """Of each column of words."""

    def __call__(self, spool: Spool | None, part: Part) -> tuple[Survey | None, list[int]] | Exception:
        """With the number of rows in each batch."""
        survey, heights = None, []
        try:
            for cells in self.plan.cells(part, self.head_only):
                survey = self.joined(survey, self._of(cells))
                heights.append(cells.numbers.shape[0])
                if spool:
                    spool.add(self.plan.for_spool(cells))
        except (InputError, Misjudged) as error:
            return error
        return survey, heights

    def _of(self, cells: Cells) -> Survey:
        numbers, single = cells.numbers, np.array(cells.widths) == 0
        n_rows, sparse = numbers.shape[0], sp.issparse(numbers)
        if not single.all():
            sizes = np.maximum(cells.widths, 1)
            numbers = numbers[:, np.cumsum(sizes) - sizes]  # a list stands in by its first value
        numbers = numbers.toarray() if sparse else numbers
        with np.errstate(invalid="ignore", over="ignore"):
            totals, n_present = numbers.sum(axis=0, dtype=np.float64), np.full(len(single), n_rows)
            gaps = np.isnan(totals)
            totals[gaps] = np.nansum(numbers[:, gaps], axis=0, dtype=np.float64)
            n_present[gaps] -= np.isnan(numbers[:, gaps]).sum(axis=0)
        values = self._thinned(list(map(Values.of, cells.texts)))
        carried = {place: Carried.of(own) for place, own in cells.carried.items()}
        narrow = numbers.dtype == np.float32
        weight = self.plan.weight
        weights = WHOLE if weight is None else spelt_weights(self.plan.names[weight], cells.carried[weight])
        of_numbers = cells.widths, cells.spelt, totals, n_present, possible_ids(numbers)
        return Survey(n_rows, *of_numbers, narrow, sparse, values, carried, cells.came_as, weights)

    def _thinned(self, values: list[Values]) -> list[Values]:
        kinds = map(self.plan.features.__getitem__, self.plan.texts)
        return [own.thinned(self.sampled_bytes * (how == WORDS)) for own, how in zip(values, kinds, strict=True)]

    def joined(self, a: Survey | None, b: Survey | None) -> Survey | None:
        if not (a and b):
            return a or b
        for place, first, second in zip(self.plan.numbers, a.widths, b.widths, strict=True):
            if first != second:
                name = self.plan.names[place]
                raise InputError(f"The lists in the column {name!r} are of unequal length: {first} and {second}.")
        return Survey(
            a.n_rows + b.n_rows,
            a.widths,
            list(map(Spelt.joined, a.spelt, b.spelt)),
            a.totals + b.totals,
            a.n_present + b.n_present,
            {
                index: own.joined(b.possible_ids[index])
                for index, own in a.possible_ids.items()
                if index in b.possible_ids
            },
            a.narrow and b.narrow,
            a.sparse or b.sparse,
            self._thinned(list(map(Values.joined, a.values, b.values))),
            {place: own | b.carried[place] for place, own in a.carried.items()},
            joint_type(a.came_as, b.came_as),
            a.weights.joined(b.weights),
        )
