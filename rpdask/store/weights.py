"""Row weights: for how many rows each row counts."""

from typing import Any

import numpy as np

from rpdask.errors import InputError
from rpdask.native.jit import Array

_LARGEST = 1e100  # solvers multiply sums of weights


def as_weights(values: Any, first_row: int = 0) -> Array:
    """A float64 vector. It may be the caller's own, and is never written to."""
    try:
        weights = np.ma.filled(np.ma.asarray(values, np.float64), np.nan)
    except (TypeError, ValueError) as error:
        raise InputError(f"Weights must be numbers ({error}).") from None
    if weights.ndim != 1:
        raise InputError(f"There must be one weight a row, in a 1d array; these have the shape {weights.shape}.")
    if not (fine := (weights >= 0) & (weights <= _LARGEST)).all():
        row = int(fine.argmin())
        raise bad_weight(first_row + row, "missing" if np.isnan(weights[row]) else f"{weights[row]:g}")
    return np.ascontiguousarray(weights)


def bad_weight(row: int, shown: str) -> InputError:
    return InputError(
        f"The weight of row {row} (counting from 0) is {shown}. A weight is a number from 0 to {_LARGEST:g}; "
        "0 leaves the row out."
    )
