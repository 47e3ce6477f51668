"""What a reader hands to the store."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rpdask.native.jit import Array, Matrix


class Batch(NamedTuple):
    X: Matrix
    labels: Array | None = None


@dataclass
class Table:
    """Rows of a known width and type, to be gone through once."""

    n_features: int
    dtype: np.dtype[Any]
    sparse: bool
    batches: Iterable[Batch]
    schema: dict[str, Any] = field(default_factory=dict)
    """How the columns were derived from the file. A model keeps it, to read a second file alike."""


@dataclass
class Reading:
    """The circumstances of one read."""

    scratch: Path
    """An empty folder that lasts until the table has been used."""
    map: Callable[[Callable[..., Any], Iterable[Sequence[Any]]], Iterable[Any]]
    """Calls a function on each tuple of arguments, in parallel, and yields the results in order."""
    label_file: Path | None = None
