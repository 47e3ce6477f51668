"""On a worker: convert a part of a frame, put it in scratch files, and report what its columns hold."""

import pickle
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rpdask.errors import InputError
from rpdask.native.jit import Array
from rpdask.readers.cells import NUMBERS, PLAIN, SPELLINGS, TEXT, disputed_cell, read_cells

MAX_LEVELS = 256  # a text column with more values is hashed, so that its width has a limit
CARRIED = "carried"
"""Beside the spellings and `TEXT`, how a column may be read: as it is, for labels, ids and kept columns."""


@dataclass
class Facts:
    """About one column, over some rows."""

    fitting: list[str] = field(default_factory=lambda: list(SPELLINGS))
    ambiguous: str | None = None
    misfit: str = ""
    levels: set[str] = field(default_factory=set)
    total: float = 0.0
    n_present: int = 0
    width: int | None = None
    """Of a list column."""
    like_id: bool = True
    """Text that never repeats, or numbers that rise by one."""

    def add(self, other: "Facts", name: str) -> None:
        if self.width and other.width and self.width != other.width:
            raise InputError(f"The lists in the column {name!r} are of unequal length: {self.width} and {other.width}.")
        self.fitting = [spelling for spelling in self.fitting if spelling in other.fitting]
        self.ambiguous, self.misfit = self.ambiguous or other.ambiguous, self.misfit or other.misfit
        self.levels |= other.levels if len(self.levels) <= MAX_LEVELS else set()
        self.total, self.n_present = self.total + other.total, self.n_present + other.n_present
        self.width, self.like_id = self.width or other.width, self.like_id and other.like_id


Plan = dict[int, str]
"""For each column that is used, by its place: a spelling, `TEXT` or `CARRIED`."""
Parts = list[tuple[Path, Path, int, dict[int, Facts]]]
"""For each part: its source, its scratch file, its number of rows, and its columns' facts."""
Survey = Callable[[Plan, bool], Parts]
"""Reads all parts by a plan, or only the first rows."""


class Frame(NamedTuple):
    """Files with named, typed columns, which have yet to be read."""

    names: list[str]
    survey: Survey
    dtype_for: Callable[[Plan], Any]
    headless: bool = False


class Spooled(NamedTuple):
    numbers: Array
    """The number columns side by side, with NaN where a cell is missing."""
    others: dict[int, Any]


def as_text(column: Any) -> Any:
    return pc.utf8_trim_whitespace(pc.fill_null(column.cast(pa.string()), ""))


def _numbers(column: Any, spelling: str, name: str) -> tuple[Array, Facts]:
    kind = column.type
    if pa.types.is_string(kind) or pa.types.is_large_string(kind):
        readings, misfit = read_cells(column.cast(pa.string()), list(SPELLINGS))
        facts, values = Facts(list(readings), misfit=misfit), readings.get(spelling, np.full(len(column), np.nan))
        facts.ambiguous = disputed_cell(column, readings, values)
    elif pa.types.is_temporal(kind) and not (pa.types.is_time(kind) or pa.types.is_duration(kind)):
        moments = column.cast(pa.timestamp("ms"), safe=False).to_numpy(zero_copy_only=False)
        facts, values = Facts(["date, year first"]), (moments - np.datetime64(0, "ms")) / np.timedelta64(1, "D")
    elif hasattr(kind, "value_type"):
        lengths = pc.unique(pc.list_value_length(column)).to_pylist()
        if len(lengths) > 1 or not lengths[0]:
            raise InputError(f"The lists in the column {name!r} are empty or of unequal length: {lengths[:5]}.")
        return column.flatten().to_numpy(zero_copy_only=False).reshape(len(column), -1), Facts(
            [PLAIN], width=lengths[0]
        )
    else:
        values = (column if pa.types.is_floating(kind) else column.cast(pa.float64(), safe=False)).to_numpy(
            zero_copy_only=False
        )
        whole = not (
            (np.floor(values[:100]) < values[:100]).any() or (np.floor(values) < values).any()
        )  # these suit any spelling of numbers
        fitting = [spelling for spelling in NUMBERS if whole or spelling != "decimal comma"]
        facts = Facts(fitting if column.null_count < len(column) else list(SPELLINGS))
    total = values.sum(dtype=np.float64)
    present = values[~np.isnan(values)] if np.isnan(total) else values
    facts.total, facts.n_present = float(present.sum(dtype=np.float64) if np.isnan(total) else total), len(present)
    facts.like_id = bool(len(values) > 1 and values[1] - values[0] == 1 and (np.diff(values) == 1).all())
    return values[:, None], facts


def survey(
    batches: Iterable[Any], plan: dict[int, str], names: list[str], dtype: Any, file: Path
) -> tuple[int, dict[int, Facts]]:
    """``batches`` hold the columns of ``plan``, in its order. Returns the number of rows, and each column's facts."""
    n_rows, facts = 0, {place: Facts() for place in plan}
    with file.open("wb") as out:
        for batch in (batch for batch in batches if batch.num_rows):
            numbers, others = [], {}
            for (place, how), column in zip(plan.items(), batch.columns, strict=True):
                column = column.dictionary_decode() if pa.types.is_dictionary(column.type) else column
                try:
                    if how == CARRIED:
                        others[place] = column
                    elif how == TEXT:
                        others[place] = as_text(column)
                        values = pc.unique(others[place])
                        levels = set(values[: MAX_LEVELS + 2].to_pylist()) - {""}
                        facts[place].add(Facts([], levels=levels, like_id=len(values) == len(column)), names[place])
                    else:
                        values, found = _numbers(column, how, names[place])
                        numbers.append(values.T)
                        facts[place].add(found, names[place])
                except (pa.ArrowNotImplementedError, pa.ArrowInvalid):
                    raise InputError(
                        f"The column {names[place]!r} has the type {column.type}, which is not read. Use --drop."
                    ) from None
            block = (
                np.vstack(numbers, dtype=dtype, casting="unsafe").T if numbers else np.empty((batch.num_rows, 0), dtype)
            )
            pickle.dump(Spooled(np.ascontiguousarray(block), others), out, protocol=5)
            n_rows += batch.num_rows
    return n_rows, facts
