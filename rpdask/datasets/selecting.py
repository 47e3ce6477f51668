"""Choosing rows by the values in a kept column, and files by those in the names of their folders."""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from rpdask.datasets.conditions import Condition, greatest, in_order_of_time
from rpdask.datasets.subsets import PART_ROWS, Mask, of_each_part, subset
from rpdask.engine.columns import Column, InMemory
from rpdask.engine.rows import Rows
from rpdask.errors import InputError, check_count
from rpdask.native.jit import Array
from rpdask.native.random import distinct, stream
from rpdask.readers.names import folded, folder_keys, match
from rpdask.store.listed import Source
from rpdask.store.table import ID, kept_names

_MOST_COUNTED_VALUES, _FEWEST_OF_A_PART = 2**18, 64  # on the driver. They tell a share of the rows to 0.1%.


class Last(NamedTuple):
    column: str
    number: int

    @classmethod
    def parse(cls, text: str) -> "Last":
        column, _, number = str(text).rpartition(":")
        if not (column.strip() and number.strip().isdecimal()):
            raise InputError(f"--last takes a column and how many of its values, as in day:7; got {text!r}.")
        return cls(column.strip(), check_count("--last", int(number)))

    def __str__(self) -> str:
        return f"a value in {self.column}"

    def among(self, cells: Any) -> Condition:
        """What the rows with the greatest of these cells meet."""
        if not (found := greatest(self.column, self.number, cells)):
            raise InputError(f"No row has {self}.")
        return Condition(self.column, ">=", found[0])


Choice = Condition | Last


def choices(where: str | Sequence[str] | None, last: str | None) -> list[Choice]:
    """In the order in which they apply. Only conditions on its own column bear on which values are the last."""
    conditions = list(map(Condition.parse, [where] if isinstance(where, str) else where or ()))
    if last is None:
        return [*conditions]
    own = Last.parse(last)
    before = [condition for condition in conditions if folded(condition.column) == folded(own.column)]
    return [*before, own, *(condition for condition in conditions if condition not in before)]


def kept_column(rows: Rows, name: str) -> Column:
    """The ids go by the name of the column that they came from."""
    kept = {key: rows.obs[key] for key in kept_names(rows.obs)}
    kept = kept | {rows.schema.get("id") or ID: rows.obs[ID]} if ID in rows.obs else kept
    if not (found := match([name], kept)):
        raise InputError(
            f"{name!r} is not a kept column; those are {kept_names(rows.obs)}. Ingest with --keep, or keep=."
        )
    return list(kept.values())[found[0]]


def column_for(rows: Rows, given: Any) -> Column:
    """From a kept column's name, or a vector."""
    if isinstance(given, str) and not rows.obs:
        raise InputError(f"{given!r} is not a kept column. Give the column's values, or ingest with --keep or keep=.")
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


def rows_by_time(column: Column, name: str) -> list[tuple[Any, float]]:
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


def greatest_in(column: Column, last: Last) -> list[Any]:
    """In rising order."""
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
    """With what becomes of these row numbers."""
    for choice in wanted:
        mask = mask_for(rows, choice)
        rows, edges = subset(rows, mask), list(map(mask.chosen_before, edges))
    return rows, edges


def chosen_files(paths: list[Source], wanted: Sequence[Choice]) -> tuple[list[Source], list[Choice]]:
    """By their ``key=value`` folders. Also gives the choices that are left for the rows."""
    left = list[Choice]()
    for choice in wanted:
        name = folded(choice.column)
        keys = (folder_keys(own := path.absolute(), own, {name}) for path in paths)
        values = [[*own.values()][-1] for own in keys if own]
        if len(values) < len(paths):
            left.append(choice)
            continue
        condition = choice.among(values) if isinstance(choice, Last) else choice
        if not (paths := [path for path, value in zip(paths, values, strict=True) if condition.holds_for(value)]):
            raise InputError(f"No folder has {condition}.")
    return paths, left
