"""Rows on their way into a store."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from rpdask.native.jit import Array, Matrix

ID, HASHES = "_index", "_hashes of "


def hashes_name(column: str) -> str:
    """Of the vector with each cell's CRC-32. With it, a hashed column can be encoded anew for any model."""
    return HASHES + column


def kept_names(obs: Iterable[str]) -> list[str]:
    return [name for name in obs if name != ID and not name.startswith(HASHES)]


class Batch(NamedTuple):
    X: Matrix
    """NaN where a number column of a table has no value."""
    labels: Array | None = None
    """Masked, or empty text, where a row has none."""
    obs: Mapping[str, Array] = {}
    """The kept columns, and under `ID` the rows' ids; and those of `hashes_name`."""
    weights: Array | None = None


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
