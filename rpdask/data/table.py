"""What a reader is asked, and what it hands to the store."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rpdask.errors import InputError
from rpdask.native.jit import Array, Matrix

ColumnName = str | int
ID = "_index"
MAX_DECOMPRESSED_BYTES = 4 * 2**30


class Batch(NamedTuple):
    X: Matrix
    labels: Array | None = None
    """Masked, or empty text, where a row has none."""
    obs: Mapping[str, Array] = {}
    """The kept columns, and under `ID` the rows' ids."""


@dataclass
class Table:
    """Rows of a known width and type, to be gone through once."""

    n_features: int
    dtype: np.dtype[Any]
    sparse: bool
    batches: Iterable[Batch]
    schema: dict[str, Any] = field(default_factory=dict)
    """How the features were derived from the file. A model keeps it, to read a second file alike."""
    n_rows: Mapping[Any, int] = field(default_factory=dict)
    """How many rows come from each path; from a reader of one file, under None."""


@dataclass
class Options:
    """The user's say in how a file is read."""

    label: ColumnName | None = None
    label_file: Any = None
    id: ColumnName | None = None
    keep: Sequence[ColumnName] = ()
    drop: Sequence[ColumnName] = ()
    categorical: Sequence[ColumnName] = ()
    layer: str | None = None
    transpose: bool = False

    def given(self) -> list[str]:
        return [name for name, value in vars(self).items() if value is not False and value not in (None, (), [])]


@dataclass
class Reading:
    """The circumstances of one read."""

    options: Options
    trained: dict[str, Any]
    """The schema of the training file, if this is a second one. Its choices stand in for options not given."""
    scratch: Path
    """An empty folder that all workers see, and that lasts until the table has been used."""
    map: Callable[[Callable[..., Any], Iterable[Sequence[Any]]], Iterable[Any]]
    """Calls a function on each tuple of arguments, in parallel, and yields the results in order."""
    note: Callable[[str], None]


def folded(name: object) -> str:
    return str(name).strip().casefold()


def find_column(wanted: ColumnName, names: Sequence[str]) -> int:
    """By exact name, by name without regard to case and surrounding spaces, or by position from 0."""
    for normalise in (str, folded) if isinstance(wanted, str) else ():
        matches = [place for place, name in enumerate(names) if normalise(name) == normalise(wanted)]
        if len(matches) > 1:
            raise InputError(f"Several columns are named {wanted!r}. Give its position instead: one of {matches}.")
        if matches:
            return matches[0]
    if str(wanted).removeprefix("-").isdecimal() and -len(names) <= int(wanted) < len(names):
        return int(wanted) % len(names)
    spellings = {folded(name): name for name in names}
    nearest = [spellings[name] for name in get_close_matches(folded(wanted), spellings, 3, 0.4)] or list(names[:5])
    raise InputError(f"There is no column {wanted!r}. The nearest names: {', '.join(map(repr, nearest))}.")
