"""What a reader is asked."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rpdask.readers.names import ColumnName

MAX_DECOMPRESSED_BYTES = 4 * 2**30  # of a piece that a library can only read whole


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
    weight: ColumnName | None = None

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
