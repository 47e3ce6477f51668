"""The order in which a store holds its features.

A new category's feature belongs among those of its column. It is stored after all others instead, so that no old row
changes, and it moves to its place as rows are read.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rpdask.native.jit import Array, compiled

_PAGE_BITS = 10  # a table of all features of a hashed store would not stay in the processor's cache


@dataclass(frozen=True)
class Permutation:
    """A permutation of ``width`` numbers that moves them in long runs."""

    runs: list[list[int]]
    """Each run's first number, in rising order, and where that goes."""
    width: int

    @classmethod
    def of(cls, table: Array) -> "Permutation":
        starts = np.flatnonzero(np.diff(table, prepend=-2) != 1)
        return cls(np.column_stack([starts, table[starts]]).tolist(), len(table))

    @cached_property
    def inverse(self) -> "Permutation":
        return Permutation(sorted([target, start] for start, target in self.runs), self.width)

    @cached_property
    def table(self) -> Array:
        numbers = np.arange(self.width)
        return numbers + self._shifts_of(numbers)

    def _shifts_of(self, numbers: Array) -> Array:
        starts, targets = np.array(self.runs).T
        return (targets - starts)[np.searchsorted(starts, numbers, "right") - 1]

    @cached_property
    def _page_table(self) -> tuple[Array, Array]:
        """Return each page's line in a table of shifts, and that table. The pages within one run share a line."""
        starts = np.array(self.runs)[:, 0]
        page_size = 2**_PAGE_BITS
        firsts = np.arange(0, self.width, page_size)
        runs_met = np.searchsorted(starts, firsts[:, None] + [0, page_size - 1], "right")
        _, examples, lines = np.unique(runs_met, axis=0, return_index=True, return_inverse=True)
        shifts = self._shifts_of(firsts[examples, None] + np.arange(page_size))
        return lines.astype(np.int32), shifts.astype(np.int32)

    def move(self, numbers: Array) -> None:
        """Permute ``numbers`` in place."""
        _shift(numbers, *self._page_table)


@compiled
def _shift(numbers: Array, lines: Array, shifts: Array) -> None:
    for i in range(len(numbers)):
        numbers[i] += shifts[lines[numbers[i] >> _PAGE_BITS], numbers[i] & (1 << _PAGE_BITS) - 1]


def renumbered(features: Array, inserted: list[int]) -> Array:
    """Return the numbers that old ``features`` have once others are ``inserted``, which count in the new way."""
    return features + np.searchsorted(np.array(inserted, int) - np.arange(len(inserted)), features, "right")


def with_inserted(order: Permutation | None, old_width: int, inserted: list[int]) -> Permutation | None:
    """Return a store's order after an append: from the stored places to the features."""
    if not inserted:
        return order
    old = order.table if order else np.arange(old_width)
    grown = Permutation.of(np.append(renumbered(old, inserted), inserted))
    return grown if len(grown.runs) > 1 else None
