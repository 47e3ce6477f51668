"""Choosing rows by conditions on a kept column, such as ``day>=2026-12-01``, and files by their folders' names.

CSV files and the names of folders hold only text. So a cell is compared by what it means: a number, a moment or words.
"""

import math
import operator
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from rpdask.datasets.subsets import PART_ROWS, Mask, of_each_part, subset
from rpdask.encoding.dates import MONTH, WEEKDAY, moment, period
from rpdask.encoding.names import folded, match, natural_order
from rpdask.encoding.values import MISSING, NUMBER, canonical, identity
from rpdask.engine.rows import Rows
from rpdask.engine.sources import InMemory, RowSource
from rpdask.errors import InputError, check_count
from rpdask.native.jit import Array
from rpdask.native.random import distinct, stream
from rpdask.readers.options import folder_keys
from rpdask.store.remote_sources import Source
from rpdask.store.table import ID, kept_names

_SIGNS = {"==": operator.eq, "=": operator.eq, "!=": operator.ne}
_ORDERINGS = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt}
_CONDITION = re.compile(r"\s*([^<>=]*?[^<>=!\s])\s*(==|!=|>=|<=|=|>|<)\s*([^<>=\s].*?)\s*", re.DOTALL)
_OTHER_DATE = re.compile(rf"\d+[-/.]\d+[-/.]\d\d|(?=.*\d).*(?<![a-z])({MONTH})(?![a-z])", re.IGNORECASE)
_NAME_OF_A_TIME = re.compile(f"{MONTH}|{WEEKDAY}", re.IGNORECASE)
# A month and a year, or a day too, that look like one number: 11.2025, 112025, 31122025.
_YEAR_LAST_NUMBER = re.compile(r"([0-3]?\d[01]\d|(0?[1-9]|1[0-2])\.?)(19|20)\d\d")
_YEAR_FIRST_NUMBER = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])(\d\d)?")
_NUMBERS = "a number"
_DATES = "a date"
_WORDS = "text"
_MOST_COUNTED_VALUES = 2**18  # on the driver. They tell a share of the rows to 0.1%.
_FEWEST_OF_A_PART = 64


class Meaning(NamedTuple):
    kind: str
    value: Any
    """Those of one kind can be compared."""


def meaning(cell: Any) -> Meaning:
    if not isinstance(cell, str):
        return Meaning(_NUMBERS, cell)
    text = canonical(cell)
    if NUMBER.fullmatch(text) and math.isfinite(float(text)):
        return Meaning(_NUMBERS, float(text) if "." in text else int(text))
    if found := moment(text):
        return Meaning(_DATES, found)
    if part := period(text):
        return Meaning(part.kind, (part.year, part.number))
    return Meaning(_WORDS, natural_order(identity(text)))


def group_of(cell: Any) -> str:
    """Return a name that all spellings of a value share, such as 7, 7.0 and "007". Missing cells have the empty one."""
    text = canonical(cell)
    return "" if text in MISSING else str(period(text) or text).casefold()


def _is_missing(cell: Any) -> bool:
    return cell is None or cell != cell or cell in MISSING


def _check_has_order(column: str, cell: Any, kind: str) -> None:
    """Refuse a cell that would be put in the wrong place among those of that ``kind``."""
    cell_kind = meaning(cell).kind
    if cell_kind == _WORDS and (_OTHER_DATE.match(cell) or _NAME_OF_A_TIME.fullmatch(cell)):
        raise InputError(f"{cell!r} cannot be put in order, for the column {column!r}. Write dates as 2026-12-01.")
    if cell_kind != kind:
        raise InputError(
            f"The column {column!r} holds {cell!r}, which is {cell_kind}, and cannot be compared with {kind}."
        )


class Condition(NamedTuple):
    column: str
    sign: str
    value: Any
    quoted: bool = False
    """Then "007" is not 7, and letter case counts."""

    @classmethod
    def parse(cls, text: str) -> "Condition":
        if not (isinstance(text, str) and (found := _CONDITION.fullmatch(text))):
            raise InputError(
                f'A condition is a column, one of == != < <= > >= and a value: "day>=2026-12-01". Got {text!r}.'
            )
        column, sign, value = found.groups()
        if quoted := re.fullmatch(r"""'([^']*)'|"([^"]*)\"""", value):
            value = quoted[1] or quoted[2] or ""
        elif re.search(r"[<>=]", value):
            raise InputError(f"{text!r} holds several conditions. Give each by itself, or quote the value.")
        if sign in _ORDERINGS:
            _check_has_order(column, value, meaning(value).kind)
        return cls(column, sign, value, bool(quoted))

    def __str__(self) -> str:
        return f"{self.column}{self.sign}{self.value}"

    def holds_for(self, cell: Any, wanted: Meaning | None = None) -> bool:
        """Return whether the cell meets it, which a missing one never does."""
        wanted = wanted or meaning(self.value)
        may_be_a_word = cell and isinstance(cell, str) and wanted.kind == _WORDS and self.sign in _SIGNS  # as NA is
        if _is_missing(cell) and not may_be_a_word:
            return False
        found = meaning(cell)
        if self.sign in _ORDERINGS:
            _check_has_order(self.column, cell, wanted.kind)
            return _ORDERINGS[self.sign](found.value, wanted.value)
        if found.kind == _DATES or (wanted.kind == _DATES and _OTHER_DATE.match(cell)):
            _check_has_order(self.column, cell, wanted.kind)
        if self.quoted and wanted.kind == _NUMBERS:
            return _SIGNS[self.sign](cell, self.value)
        if self.quoted and wanted.kind == _WORDS:
            return _SIGNS[self.sign](canonical(cell), canonical(self.value))
        return _SIGNS[self.sign](found, wanted)

    def mask(self, cells: Array) -> Array:
        wanted = meaning(self.value)
        if cells.dtype.kind in "UO":
            texts = cells.tolist()
            verdicts = {cell: self.holds_for(cell, wanted) for cell in dict.fromkeys(texts)}
            return np.fromiter(map(verdicts.__getitem__, texts), bool, len(texts))
        if wanted.kind != _NUMBERS:
            raise InputError(f"The column {self.column!r} holds numbers, but {self.value!r} is {wanted.kind}.")
        if wanted.value % 1:  # the column may have been float32, which has only a number near this one
            cells = np.where(cells == float(np.float32(wanted.value)), wanted.value, cells)
        return (_SIGNS | _ORDERINGS)[self.sign](cells, wanted.value) & (cells == cells)


def in_order_of_time(column: str, n_rows: Mapping[Any, float]) -> list[tuple[Any, float]]:
    """Return a cell for each different value, the newest last, with the rows of all its spellings."""
    meanings = {cell: meaning(cell) for cell in n_rows if not _is_missing(cell)}
    kinds = {kind for kind, _ in meanings.values()}
    for cell in meanings if len(kinds) > 1 or _WORDS in kinds else ():
        _check_has_order(column, cell, min(kinds))
    cells = list(map(str, meanings))
    if len(cells) > 1 and (_may_end_in_years(cells) or (_WORDS in kinds and not _count_upwards(cells))):
        raise InputError(
            f"{cells[0]!r} and {cells[-1]!r} cannot be put in order of time, for the column {column!r}. Write numbers, "
            "or dates such as 2026-12-01."
        )
    spellings: dict[Any, Any] = {}
    totals: dict[Any, float] = defaultdict(float)
    for cell, (kind, value) in meanings.items():
        spelling = spellings.setdefault(cell if kind == _WORDS else value, cell)
        totals[spelling] += n_rows[cell]
    return sorted(totals.items(), key=lambda pair: meanings[pair[0]].value)


def _may_end_in_years(cells: list[str]) -> bool:
    return all(map(_YEAR_LAST_NUMBER.fullmatch, cells)) and not all(map(_YEAR_FIRST_NUMBER.fullmatch, cells))


def _count_upwards(cells: list[str]) -> bool:
    """Return whether texts differ only in one number, as day9 and day10 do, or in numbers that follow a year."""
    pieces = [re.split(r"([0-9]+)", cell) for cell in cells]
    if len({tuple(of_cell[::2]) for of_cell in pieces}) > 1:
        return False
    fields = list(zip(*(of_cell[1::2] for of_cell in pieces), strict=True))
    n_varying = sum(len(set(field)) > 1 for field in fields)
    return n_varying == 1 or all(re.match(r"(19|20)\d\d", number) for number in fields[0])


def greatest(column: str, count: int, cells: Iterable[Any]) -> list[Any]:
    """Return up to so many cells that mean different values, the greatest last."""
    return [cell for cell, _ in in_order_of_time(column, dict.fromkeys(cells, 1))[-count:]]


class Last(NamedTuple):
    column: str
    number: int

    @classmethod
    def parse(cls, text: str) -> "Last":
        column, _, number = str(text).rpartition(":")
        if not (column.strip() and number.strip().isdecimal()):
            raise InputError(f"`last` takes a column and how many of its values, as in day:7; got {text!r}.")
        return cls(column.strip(), check_count("`last`", int(number)))

    def __str__(self) -> str:
        return f"a value in {self.column}"

    def among(self, cells: Any) -> Condition:
        """Return what the rows with the greatest of these cells meet."""
        if not (found := greatest(self.column, self.number, cells)):
            raise InputError(f"No row has {self}.")
        return Condition(self.column, ">=", found[0])


Choice = Condition | Last


def choices(where: str | Sequence[str] | None, last: str | None) -> list[Choice]:
    """Return the filters in their order. Only conditions on its own column bear on which values are the last."""
    conditions = list(map(Condition.parse, [where] if isinstance(where, str) else where or ()))
    if last is None:
        return [*conditions]
    newest = Last.parse(last)
    before = [condition for condition in conditions if folded(condition.column) == folded(newest.column)]
    return [*before, newest, *(condition for condition in conditions if condition not in before)]


def kept_column(rows: Rows, name: str) -> RowSource:
    """The ids go by the name of the column that they came from."""
    kept = {key: rows.obs[key] for key in kept_names(rows.obs)}
    kept = kept | {rows.schema.id or ID: rows.obs[ID]} if ID in rows.obs else kept
    if not (found := match([name], kept)):
        raise InputError(f"{name!r} is not a kept column; those are {kept_names(rows.obs)}. Ingest with `keep`.")
    return list(kept.values())[found[0]]


def column_for(rows: Rows, given: Any) -> RowSource:
    """Return the kept column of this name, or else this vector."""
    if isinstance(given, str) and not rows.obs:
        raise InputError(f"{given!r} is not a kept column. Give the column's values, or ingest with `keep`.")
    if isinstance(given, str):
        return kept_column(rows, given)
    values = np.asarray(given)
    if values.shape != (rows.n_rows,):
        raise InputError(f"by must have one value for each of {rows.n_rows:,} rows; its shape is {values.shape}.")
    if getattr(getattr(given, "dtype", None), "ordered", False):  # pandas' categories, in their own order
        codes = getattr(given, "cat", given).codes
        return InMemory(np.where(codes < 0, np.nan, codes))
    if values.dtype.kind == "m":
        return InMemory(values / np.timedelta64(1, "s"))
    return InMemory(values if values.dtype.kind in "biufU" else values.astype(str))


def rows_by_time(column: RowSource, name: str) -> list[tuple[Any, float]]:
    """Return the column's different values, the newest last, with their rows. Of very many, it is a sample."""
    most = max(_FEWEST_OF_A_PART, _MOST_COUNTED_VALUES // (len(column.edges(PART_ROWS)) - 1))
    n_rows: Counter[Any] = Counter()
    for counted in of_each_part(column, partial(_count_values, most)):
        n_rows.update(counted)
    return in_order_of_time(name, n_rows)


def _count_values(most: int, cells: Array) -> dict[Any, float]:
    cells = cells[cells == cells]
    counts = Counter(cells.tolist())
    if len(counts) <= most:
        return dict(counts)
    sample = Counter(cells[distinct(stream(0, "values"), most, len(cells))].tolist())
    return {cell: count * len(cells) / most for cell, count in sample.items()}


def greatest_in(column: RowSource, last: Last) -> list[Any]:
    """Return the column's last values, in rising order."""
    return greatest(last.column, last.number, chain.from_iterable(of_each_part(column, partial(_greatest, last))))


def _greatest(last: Last, cells: Array) -> list[Any]:
    if cells.dtype.kind not in "UO":
        cells = np.unique(cells[cells == cells])[-last.number :]
    return greatest(last.column, last.number, cells.tolist())


def mask_for(rows: Rows, choice: Choice) -> Mask:
    column = kept_column(rows, choice.column)
    if isinstance(choice, Last):
        choice = choice.among(greatest_in(column, choice))
    mask = Mask(of_each_part(column, choice.mask))
    if not mask.n_chosen:
        raise InputError(f"No row has {choice}.")
    return mask


def chosen_rows(rows: Rows, wanted: Sequence[Choice], edges: Sequence[int] = ()) -> tuple[Rows, Sequence[int]]:
    """Return the rows that pass the filters, and what becomes of these row numbers."""
    for choice in wanted:
        mask = mask_for(rows, choice)
        rows = subset(rows, mask)
        edges = list(map(mask.chosen_before, edges))
    return rows, edges


def chosen_files(paths: list[Source], wanted: Sequence[Choice]) -> tuple[list[Source], list[Choice]]:
    """Return the files whose ``key=value`` folders pass. Also gives the choices that are left for the rows."""
    left = list[Choice]()
    for choice in wanted:
        name = folded(choice.column)
        keys = (folder_keys(path.absolute(), path.absolute(), {name}) for path in paths)
        values = [[*of_path.values()][-1] for of_path in keys if of_path]
        if len(values) < len(paths):
            left.append(choice)
            continue
        condition = choice.among(values) if isinstance(choice, Last) else choice
        paths = [path for path, value in zip(paths, values, strict=True) if condition.holds_for(value)]
        if not paths:
            raise InputError(f"No folder has {condition}.")
    return paths, left
