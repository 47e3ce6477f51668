"""Fields. Each gives a row one whole number, its *code*, from one of the input's columns."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import ClassVar

import numpy as np
from scipy.sparse import issparse

from rpdask.native.jit import Array, Matrix, compiled
from rpdask.native.matrices import csr

N_RANKS = 256
MISSING_RANK = 2 * N_RANKS - 1  # so far from the others that no grid joins it with them
CODE_MODULUS = 2**24 - 3  # a prime, and the code of a missing cell. Times `N_RANKS`, it still fits in 32 bits.
DATE_PARTS = ("month", "day", "weekday", "hour")
_DAYS_IN_400_YEARS = 146_097  # after which the calendar repeats
_FIRST_WEEKDAY = 3  # 1970 began on a Thursday
HALF_A_SECOND = 0.5 / 86_400  # in days. Rounding must not put a full hour before itself.


@cache
def date_cycle(part: str) -> tuple[int, Array]:
    """Return the steps in a day, and the part's value at each step from 1970 on, until they repeat."""
    if part == "hour":
        return 24, np.arange(24, dtype=np.uint8)
    if part == "weekday":
        return 1, (np.arange(7, dtype=np.uint8) + _FIRST_WEEKDAY) % 7
    days = np.arange(_DAYS_IN_400_YEARS).astype("datetime64[D]")
    months = days.astype("datetime64[M]")
    return 1, (1 + (months.astype(int) % 12 if part == "month" else (days - months).astype(int))).astype(np.uint8)


def date_part(days: Array, part: str) -> Array:
    steps_in_a_day, values = date_cycle(part)
    return values[(np.floor((days + HALF_A_SECOND) * steps_in_a_day) % len(values)).astype(np.intp)]


@dataclass
class Field:
    feature: int
    """Of the input: its only one, or its first."""
    is_ordered: ClassVar[bool] = False

    @property
    def largest_code(self) -> int:
        raise NotImplementedError


@dataclass
class Ranks(Field):
    """A number's rank among the training rows' values, or that of a ``part`` of a date."""

    fill: float
    """What missing cells hold, or NaN if they have no rank of their own."""
    edges: Sequence[float]
    ranks: Sequence[int]
    """Of the values below the first edge, and of those from each edge on."""
    part: str = ""
    is_ordered = True

    @property
    def largest_code(self) -> int:
        return N_RANKS - 1 if np.isnan(self.fill) else MISSING_RANK


@dataclass
class Codes(Field):
    """A whole number that names something."""

    fill: float

    @property
    def largest_code(self) -> int:
        return CODE_MODULUS


@dataclass
class Levels(Field):
    """Which of a run of indicators is 1, counted from 1; or else 0."""

    width: int

    @property
    def largest_code(self) -> int:
        return self.width


def as_sparse(X: Matrix) -> Matrix:
    """SciPy takes ten times as long."""
    if issparse(X):
        return X
    values, features, starts = _nonzero_entries(np.require(X, requirements=["C", "W"]))
    return csr(values, features, starts, X.shape[1])


class FieldReader:
    """Reads the codes of all fields from sparse rows."""

    def __init__(self, fields: Sequence[Field]) -> None:
        self.fields = fields
        runs = sorted({(field.feature, field.width if isinstance(field, Levels) else 0) for field in fields})
        self._firsts, self._widths = np.array([(-1, 0), *runs], np.int64).T.copy()
        self._runs = np.searchsorted(self._firsts, [field.feature for field in fields])
        self._fills = np.array([getattr(field, "fill", np.nan) for field in fields], np.float32)
        self._parts = [
            (index, field.part) for index, field in enumerate(fields) if isinstance(field, Ranks) and field.part
        ]
        self._is_ordered = np.array([field.is_ordered for field in fields], bool)
        self._edges = np.full((len(fields), N_RANKS), np.inf)
        self._ranks = np.zeros((len(fields), N_RANKS), np.uint32)
        for index, field in enumerate(fields):
            if isinstance(field, Ranks):
                self._edges[index, : len(field.edges)] = field.edges
                self._ranks[index, : len(field.ranks)] = field.ranks

    def __call__(self, X: Matrix) -> Array:
        """Return a line for each field."""
        cells = _cells_of_runs(X.data, X.indices, X.indptr, self._firsts, self._widths)[self._runs]
        is_missing = _are_fills(cells, self._fills)
        for index, part in self._parts:
            cells[index] = date_part(cells[index], part)
        return _codes(cells, is_missing, self._is_ordered, self._edges, self._ranks)


@compiled
def _nonzero_entries(X: Array) -> tuple[Array, Array, Array]:
    values = np.empty(np.count_nonzero(X) + 1, X.dtype)
    features = np.empty(len(values), np.int32)
    starts = np.zeros(len(X) + 1, np.int32)
    count = 0
    for row in range(len(X)):
        for feature in range(X.shape[1]):
            values[count] = X[row, feature]
            features[count] = feature
            count += X[row, feature] != 0
        starts[row + 1] = count
    return values[:count], features[:count], starts


@compiled
def _cells_of_runs(values: Array, features: Array, starts: Array, firsts: Array, widths: Array) -> Array:
    """Return for each run of features the level of each row; or, if the run has no width, the first one's value."""
    cells = np.zeros((len(firsts), len(starts) - 1))
    for row in range(len(starts) - 1):
        run = 0
        for entry in range(starts[row], starts[row + 1]):
            feature = features[entry]
            while firsts[run] > feature:
                run -= 1
            while run + 1 < len(firsts) and firsts[run + 1] <= feature:
                run += 1
            offset = feature - firsts[run]
            if offset == widths[run] == 0:
                cells[run, row] = values[entry]
            elif offset < widths[run] and values[entry] == 1:
                cells[run, row] = max(cells[run, row], offset + 1)
    return cells


@compiled
def _are_fills(cells: Array, fills: Array) -> Array:
    """They are compared in single precision, which the rows may have had in training or have now."""
    are_fills = np.empty(cells.shape, np.bool_)
    for field in range(len(cells)):
        for row in range(cells.shape[1]):
            are_fills[field, row] = np.float32(cells[field, row]) == fills[field]
    return are_fills


@compiled
def _codes(cells: Array, is_missing: Array, is_ordered: Array, edges: Array, ranks: Array) -> Array:
    codes = np.empty(cells.shape, np.uint32)
    for field in range(len(cells)):
        for row in range(cells.shape[1]):
            value = cells[field, row]
            if is_missing[field, row]:
                codes[field, row] = MISSING_RANK if is_ordered[field] else CODE_MODULUS
            elif is_ordered[field]:
                n_below = np.uint64(0)
                for step in (128, 64, 32, 16, 8, 4, 2, 1):  # a binary search without branches
                    n_below += np.uint64(step * (edges[field, n_below + np.uint64(step - 1)] <= value))
                codes[field, row] = ranks[field, n_below]
            else:
                codes[field, row] = np.rint(value) if 0 <= value < CODE_MODULUS - 1 else np.rint(value) % CODE_MODULUS
    return codes
