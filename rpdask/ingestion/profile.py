"""In a task: profiling a table's columns. The result does not depend on how the rows were cut into parts."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from enum import IntFlag
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse as sp

from rpdask.encoding.columns import PLAIN, Column, Date, Number
from rpdask.encoding.text import Strings, crc32s
from rpdask.errors import InputError
from rpdask.ingestion.row_ids import WholeNumbers, possible_ids
from rpdask.native.jit import Array, Matrix
from rpdask.native.matrices import joint_type
from rpdask.readers.options import MAX_LINE_BYTES, BatchSink, too_long
from rpdask.readers.tables.cells import as_numbers, as_text, is_text, narrow_type, simplified, spelt_weights, utf8_of
from rpdask.readers.tables.frames import ColumnRequest, FramePart, Misjudged
from rpdask.readers.tables.text_formats import DATES, DECIMAL_COMMA, EMPTY, TEXT, WHOLE, Spelt, are_one_unit
from rpdask.store.table import EXACT_IN_FLOAT

WORDS = "words"  # in a plan, beside `TEXT` and the spellings of numbers
NUMBERS_KEY = "numbers"
SAMPLED_VALUES = 1024  # which tell the number of all to about 3%
_ALL_PRIORITIES = 2**32
_TIME_ZONE = r"(:\d\d(\.\d+)?)[-+]\d\d:?\d\d\s*$"  # after a time, as far as release 0.2 allowed and ignored one
_TRANSPOSED_ROWS = 256  # at a time, so that they stay in the cache


class Cells(NamedTuple):
    """Of some rows."""

    numbers: Matrix
    """The number columns side by side, with NaN where a cell is missing."""
    texts: list[Any]
    carried: dict[int, Any]
    widths: list[int]
    """For each number column: the length of its lists, or zero."""
    spelt: list[Spelt]
    came_as: np.dtype[Any] = np.dtype(np.float32)
    """A type of up to 16 bits, if one holds all the numbers."""


def in_one_buffer(texts: list[Any]) -> Strings:
    if not texts:
        return Strings.of([])
    return Strings.over(*utf8_of(texts[0] if len(texts) == 1 else pa.concat_arrays(texts)))


@dataclass(frozen=True)
class ReadPlan:
    names: list[str]
    features: dict[int, str]
    """For each column, by its index: a spelling of numbers, `TEXT` or `WORDS`."""
    carried: list[int]
    """Labels, ids, weights and kept columns, which stay as they are."""
    class_names: dict[int, list[str]]
    weight: int | None = None
    trained: dict[int, Column] = field(default_factory=dict)
    """For each feature, the training file's column, if it had one."""
    longest_cell: int = MAX_LINE_BYTES

    @cached_property
    def numbers(self) -> list[int]:
        return [index for index, spelling in self.features.items() if spelling not in (TEXT, WORDS)]

    @cached_property
    def texts(self) -> list[int]:
        """In the encoder's order."""
        return [index for kind in (TEXT, WORDS) for index, spelling in self.features.items() if spelling == kind]

    def cells(self, part: FramePart, head_only: bool = False) -> Iterator[Cells]:
        """Where commas are decimal, a point may part thousands, so nothing is parsed as a plain number."""
        indices = list(dict.fromkeys([*self.features, *self.carried]))
        quick = not head_only and DECIMAL_COMMA not in self.features.values()
        plain = [quick and self.features.get(index) == PLAIN and index not in self.carried for index in indices]
        for columns in part.batches(ColumnRequest(indices, plain, head_only)):
            if n_rows := len(columns[0]):
                yield self._converted(dict(zip(indices, columns, strict=True)), n_rows)

    def _converted(self, columns: dict[int, Any], n_rows: int) -> Cells:
        numbers = []
        texts = []
        try:
            for index in columns:
                columns[index] = simplified(columns[index])
            for index in self.numbers:
                numbers.append(numbers_like(self.trained.get(index), columns[index], self.features[index]))
            for index in self.texts:
                texts.append(as_text(self._named(index, columns[index])))
                if np.diff(utf8_of(texts[-1])[1]).max() > self.longest_cell:
                    raise InputError(too_long("a cell", self.longest_cell))
        except (pa.ArrowException, InputError) as error:
            cause = error if isinstance(error, InputError) else f"its type is {columns[index].type}."
            remedy = "" if index in self.trained or index in self.carried else " Use `drop`, or `text`."
            raise InputError(f"The column {self.names[index]!r} cannot be read: {cause}{remedy}") from None
        values = [column for column, _ in numbers]
        return Cells(
            numbers=side_by_side(values, n_rows),
            texts=texts,
            carried={index: self._named(index, columns[index]) for index in self.carried},
            widths=[column.shape[1] if column.ndim == 2 else 0 for column in values],
            spelt=[spelt for _, spelt in numbers],
            came_as=joint_type(np.bool_, *map(narrow_type, {columns[index].type for index in self.numbers})),
        )

    def for_spilling(self, cells: Cells) -> dict[Hashable, Any]:
        """A slice would be pickled with the whole of its array."""
        batch: dict[Hashable, Any] = {NUMBERS_KEY: (cells.numbers, cells.widths)}
        batch |= {("text", index): column for index, column in zip(self.texts, cells.texts, strict=True)}
        return batch | {("carried", index): pa.concat_arrays([column]) for index, column in cells.carried.items()}

    def _named(self, index: int, column: Any) -> Any:
        """A number with no name, such as -1, is missing."""
        if (names := self.class_names.get(index)) is None or not pa.types.is_integer(column.type):
            return column
        codes = column.fill_null(-1).to_numpy()
        return pa.array(names).take(pa.array(codes, mask=(codes < 0) | (codes >= len(names))))


def numbers_like(trained: Column | None, cells: Any, format_name: str) -> tuple[Matrix, Spelt]:
    """Return what `as_numbers` does, but refuse cells that do not measure what those of the ``trained`` column did."""
    if not isinstance(trained, Number) or trained.empty:
        return as_numbers(cells, format_name)
    if isinstance(trained, Date) and not trained.canonical and is_text(cells):
        cells = pc.replace_substring_regex(cells, _TIME_ZONE, r"\1")
    values, spelt = as_numbers(cells, format_name)
    if spelt is EMPTY or not spelt.fitting:
        return values, spelt
    are_dates = spelt.fitting[0] in DATES
    if isinstance(trained, Date) and not are_dates:
        raise InputError("it held dates in training, but here has bare numbers. Write dates such as 2024-01-31.")
    if are_dates != isinstance(trained, Date) or (spelt.unit and not are_one_unit(spelt.unit, trained.unit)):
        raise InputError(f"it was {trained.settings} in training, but here has {spelt.example or 'dates'!r}.")
    return values, spelt


def side_by_side(columns: list[Matrix], n_rows: int) -> Matrix:
    if any(map(sp.issparse, columns)):
        return sp.hstack([sp.csr_array(column.reshape(n_rows, -1)) for column in columns], format="csr")
    if len(columns) < 2:
        return columns[0].reshape(n_rows, -1) if columns else np.empty((n_rows, 0), np.float32)
    if any(column.ndim == 2 for column in columns):
        return np.column_stack(columns)
    by_column = np.array(columns)
    block = np.empty(by_column.shape[::-1], by_column.dtype)
    for start in range(0, n_rows, _TRANSPOSED_ROWS):
        block[start : start + _TRANSPOSED_ROWS] = by_column[:, start : start + _TRANSPOSED_ROWS].T
    return block


class ValueSample(NamedTuple):
    """A fair sample of a column's different values: all whose priority, a hash, lies below a bound."""

    texts: Any
    priorities: Array
    counts: Array
    """The number of rows that have each."""
    bound: int
    n_present: int

    @classmethod
    def of(cls, column: Any) -> "ValueSample":
        texts, counts = pc.value_counts(column).flatten()
        present = pc.binary_length(texts).cast(pa.bool_())
        texts = texts.filter(present)
        counts = counts.filter(present).to_numpy()
        priorities = crc32s(*in_one_buffer([texts])) * np.uint32(0x9E3779B1)  # a CRC alone follows the patterns of ids
        priorities = (priorities ^ priorities >> 16) * np.uint32(0x85EBCA6B)
        return cls(texts, priorities, counts, _ALL_PRIORITIES, int(counts.sum()))

    def as_counts(self) -> dict[str, int]:
        return dict(zip(self.texts.to_pylist(), self.counts.tolist(), strict=True))

    def below(self, bound: int) -> "ValueSample":
        kept = self.priorities.astype(np.int64) < bound
        return self._replace(
            texts=self.texts.filter(kept),
            priorities=self.priorities[kept],
            counts=self.counts[kept],
            bound=min(bound, self.bound),
        )

    def thinned(self, n_bytes: float = 0) -> "ValueSample":
        most = max(SAMPLED_VALUES, int(n_bytes * len(self.priorities) / max(1, self.texts.nbytes)))
        return self if len(self.priorities) <= most else self.below(int(np.partition(self.priorities, most)[most]))

    def joined(self, other: "ValueSample") -> "ValueSample":
        a = self.below(other.bound)
        b = other.below(self.bound)
        indices = pc.index_in(b.texts, a.texts).fill_null(-1).to_numpy()
        new = indices < 0
        counts = np.append(a.counts, b.counts[new])
        counts[indices[~new]] += b.counts[~new]
        return ValueSample(
            texts=pa.concat_arrays([a.texts, b.texts.filter(new)]),
            priorities=np.append(a.priorities, b.priorities[new]),
            counts=counts,
            bound=a.bound,
            n_present=a.n_present + b.n_present,
        )

    @property
    def n_different(self) -> int:
        """It is exact for as long as all are in the sample."""
        return round(len(self.priorities) * _ALL_PRIORITIES / max(1, self.bound))


class KeptType(IntFlag):
    """The narrowest type that holds a column which is kept. Only text holds both gaps and LONG whole numbers."""

    WHOLE, FLOAT, LONG, TEXT = range(4)

    @classmethod
    def of(cls, column: Any) -> "KeptType":
        if pa.types.is_integer(kind := column.type):
            low, high = (end or 0 for end in pc.min_max(column).as_py().values())
            size = cls.TEXT if high >= 2**63 else cls.LONG if max(high, -low) > EXACT_IN_FLOAT else cls.WHOLE
            return size | cls.FLOAT if column.null_count else size
        return cls.FLOAT if pa.types.is_floating(kind) or pa.types.is_null(kind) else cls.TEXT


class TableProfile(NamedTuple):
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
    values: list[ValueSample]
    """For each text column."""
    carried: dict[int, KeptType]
    came_as: np.dtype[Any]
    weights: Spelt


@dataclass(frozen=True)
class TableProfiler:
    plan: ReadPlan
    head_only: bool
    sampled_bytes: float
    """Of each column of words."""

    def __call__(self, spill: BatchSink | None, part: FramePart) -> tuple[TableProfile | None, list[int]] | Exception:
        """Return the part's profile, and the number of rows in each batch."""
        profile = None
        heights = []
        try:
            for cells in self.plan.cells(part, self.head_only):
                profile = self.joined(profile, self._of(cells))
                heights.append(cells.numbers.shape[0])
                if spill:
                    spill.add(self.plan.for_spilling(cells))
        except (InputError, Misjudged) as error:
            return error
        return profile, heights

    def _of(self, cells: Cells) -> TableProfile:
        numbers = cells.numbers
        single = np.array(cells.widths) == 0
        n_rows = numbers.shape[0]
        sparse = sp.issparse(numbers)
        if not single.all():
            sizes = np.maximum(cells.widths, 1)
            numbers = numbers[:, np.cumsum(sizes) - sizes]  # a list stands in by its first value
        numbers = numbers.toarray() if sparse else numbers
        with np.errstate(invalid="ignore", over="ignore"):
            totals = numbers.sum(axis=0, dtype=np.float64)
            n_present = np.full(len(single), n_rows)
            gaps = np.isnan(totals)
            totals[gaps] = np.nansum(numbers[:, gaps], axis=0, dtype=np.float64)
            n_present[gaps] -= np.isnan(numbers[:, gaps]).sum(axis=0)
        weight = self.plan.weight
        return TableProfile(
            n_rows=n_rows,
            widths=cells.widths,
            spelt=cells.spelt,
            totals=totals,
            n_present=n_present,
            possible_ids=possible_ids(numbers),
            narrow=numbers.dtype == np.float32,
            sparse=sparse,
            values=self._thinned(list(map(ValueSample.of, cells.texts))),
            carried={index: KeptType.of(column) for index, column in cells.carried.items()},
            came_as=cells.came_as,
            weights=WHOLE if weight is None else spelt_weights(self.plan.names[weight], cells.carried[weight]),
        )

    def _thinned(self, values: list[ValueSample]) -> list[ValueSample]:
        kinds = map(self.plan.features.__getitem__, self.plan.texts)
        return [
            sample.thinned(self.sampled_bytes * (spelling == WORDS))
            for sample, spelling in zip(values, kinds, strict=True)
        ]

    def joined(self, a: TableProfile | None, b: TableProfile | None) -> TableProfile | None:
        if not (a and b):
            return a or b
        for index, first, second in zip(self.plan.numbers, a.widths, b.widths, strict=True):
            if first != second:
                name = self.plan.names[index]
                raise InputError(f"The lists in the column {name!r} are of unequal length: {first} and {second}.")
        shared_ids = [index for index in a.possible_ids if index in b.possible_ids]
        return TableProfile(
            n_rows=a.n_rows + b.n_rows,
            widths=a.widths,
            spelt=list(map(Spelt.joined, a.spelt, b.spelt)),
            totals=a.totals + b.totals,
            n_present=a.n_present + b.n_present,
            possible_ids={index: a.possible_ids[index].joined(b.possible_ids[index]) for index in shared_ids},
            narrow=a.narrow and b.narrow,
            sparse=a.sparse or b.sparse,
            values=self._thinned(list(map(ValueSample.joined, a.values, b.values))),
            carried={index: kept_type | b.carried[index] for index, kept_type in a.carried.items()},
            came_as=joint_type(a.came_as, b.came_as),
            weights=a.weights.joined(b.weights),
        )
