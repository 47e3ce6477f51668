"""Telling the columns of whole numbers that only count or name the rows."""

import re
from typing import NamedTuple

import numpy as np

from rpdask.native.jit import Array
from rpdask.native.random import stream, uniforms

NAMED_LIKE_AN_ID = re.compile(r"(^|[ _.])(?i:id)$|[a-z]I[dD]$")
FEWEST_IDS = 21  # rows. Fewer may well differ by chance.
NEARLY_ALL = 0.98  # of an id column's cells are there and differ. A row may have been entered twice.
_FIRST_ROWS = 64  # nearly all other columns are ruled out by so few,
_MOST_EARLY_REPEATS = 6  # since they have more repeats than this
_OUTER_COLUMNS = 500  # at either end of a table. No id lies in the midst of thousands of measurements.
_SAMPLED_VALUES = 1024
_SPARSEST_COUNT = 5  # times the rows: the range of a count of which most rows were deleted
_EXPECTED_REPEATS = 10  # if the numbers were random. That there are none then shows that they are not.


class WholeNumbers(NamedTuple):
    """Of a column that may be an id."""

    n_present: int
    least: float
    greatest: float
    hashes: Array
    """The lowest hashes of its values, with their repeats."""

    def joined(self, other: "WholeNumbers") -> "WholeNumbers":
        return WholeNumbers(
            n_present=self.n_present + other.n_present,
            least=min(self.least, other.least),
            greatest=max(self.greatest, other.greatest),
            hashes=_lowest(np.append(self.hashes, other.hashes)),
        )

    def are_ids(self, name: str, n_rows: int) -> bool:
        if n_rows < FEWEST_IDS or self.n_present < NEARLY_ALL * n_rows - 1:
            return False
        widest = min(_SPARSEST_COUNT * n_rows, n_rows**2 / (2 * _EXPECTED_REPEATS))
        counts = self.greatest - self.least < widest
        differ = len(np.unique(self.hashes)) >= NEARLY_ALL * len(self.hashes)
        return differ and (counts or bool(NAMED_LIKE_AN_ID.search(name)))


def _lowest(hashes: Array) -> Array:
    return np.partition(hashes, _SAMPLED_VALUES)[:_SAMPLED_VALUES] if len(hashes) > _SAMPLED_VALUES else hashes


def possible_ids(numbers: Array) -> dict[int, WholeNumbers]:
    """Summarise the columns that hold whole numbers, and whose first ones hardly repeat."""
    columns = np.arange(numbers.shape[1])
    columns = columns[np.minimum(columns, columns[::-1]) < _OUTER_COLUMNS]
    head = np.sort(numbers[:_FIRST_ROWS, columns], axis=0).astype(float)
    fractional = (np.floor(head) < head).any(axis=0)
    n_repeats = (head[1:] == head[:-1]).sum(axis=0)
    found = {}
    for index in columns[~fractional & (n_repeats <= _MOST_EARLY_REPEATS)].tolist():
        values = numbers[:, index].astype(float)
        values = values[np.isfinite(values)]
        if (np.floor(values) == values).all():
            hashes = _lowest(uniforms(stream(0, "ids"), values.view(np.int64)))
            found[index] = WholeNumbers(len(values), values.min(initial=np.inf), values.max(initial=-np.inf), hashes)
    return found
