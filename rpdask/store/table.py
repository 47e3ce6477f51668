"""Rows between readers and stores: a reader gives a `Table` of pieces, and a writer takes a `Batch` at a time."""

from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from rpdask.encoding.schema import NO_SCHEMA, Schema
from rpdask.native.jit import Array, Matrix
from rpdask.native.matrices import check_finite, is_finite, slice_rows

ID = "_index"
TAGS = "_tags of each row"
TEXTS = "_text of each row"
HASHES = "_hashes of "
EXACT_IN_FLOAT = 2**53  # a kept column with longer whole numbers, such as ids, never becomes float64


def hashes_name(column: str) -> str:
    """Return the name of the vector of each cell's CRC-32, from which a hashed column can be encoded for any model."""
    return HASHES + column


def kept_names(obs: Iterable[str]) -> list[str]:
    return [name for name in obs if name not in (ID, TAGS) and not name.startswith(HASHES)]


class Role(Enum):
    """With the names of kept columns, `ID` and `hashes_name`, these name a table's columns."""

    FEATURES = "NaN where a number column of a table has no value"
    LABELS = "masked, or empty text, where a row has none"
    WEIGHTS = "numbers, which have yet to be checked"


class Piece(NamedTuple):
    """Consecutive rows. A task gets some of them, in one column, as ``read(batch, column, rows)``."""

    n_rows: int
    read: Callable[[Any, Hashable, slice], Any]
    spill: Any = None
    """A node of a task graph that gives a list of spilled batches. Without one, the batch is None."""
    batch_index: int = 0
    """The index of this piece's batch in that list."""
    n_entries: int | None = None
    """The number of sparse entries, where that is known."""


def from_batch(batch: Any, column: Hashable, rows: slice) -> Any:
    return slice_rows(batch[column], rows.start, rows.stop)


@dataclass
class Table:
    n_features: int
    dtype: np.dtype[Any]
    """The type of the features in their source."""
    sparse: bool
    pieces: Sequence[Piece]
    vectors: dict[Hashable, Any]
    """The other columns: each an array, or else its type if the pieces give it."""
    schema: Schema = NO_SCHEMA
    """How the features were derived from the file. A model keeps it, to read a second file alike."""
    n_rows: Mapping[Any, int] = field(default_factory=dict)
    """How many rows come from each path."""
    gaps: Sequence[int] = ()
    """The features that have missing cells."""


class Batch(NamedTuple):
    """Consecutive rows, with all that is known of them."""

    X: Matrix
    codes: Array
    weights: Array
    obs: dict[str, Array]
    start: int
    """The number of the first row."""


def gaps_in(X: Matrix, allowed: Collection[int], first_row: int) -> set[int]:
    """Return those of the ``allowed`` features that hold NaN. Any other value that is not finite is refused."""
    if is_finite(X):
        return set()
    found = X.indices[np.isnan(X.data)] if sp.issparse(X) else np.flatnonzero(np.isnan(X).any(axis=0))
    gaps = set(allowed).intersection(np.unique(found).tolist())
    X = X.copy()
    values, columns = (X.data, X.indices) if sp.issparse(X) else (X, np.arange(X.shape[1]))
    values[np.isnan(values) & np.isin(columns, list(gaps))] = 0
    check_finite(X, first_row)
    return gaps
