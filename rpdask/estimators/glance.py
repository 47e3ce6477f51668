"""A quick look at a model on some of its own training rows, for a fit that holds out none."""

import warnings
from typing import Any

import numpy as np

from rpdask.datasets.dataset import Dataset, rows_of
from rpdask.datasets.subsets import PIECE_ROWS, Mask, subset
from rpdask.estimators.evaluation import NO_BETTER, evaluate

_ROWS, _STRETCHES = 20_000, 8  # a small part of a fit's time, from a few chunks of a store


def warn_if_no_better(model: Any, data: Dataset) -> None:
    if not ((rows := subset(rows_of(data), stretches(len(data), _ROWS, _STRETCHES))).labels or rows.tagged):
        return
    with warnings.catch_warnings(action="ignore"):  # the fit has given them
        verdict = evaluate(model, Dataset(rows)).verdict or ""
    if verdict.startswith(NO_BETTER):
        warnings.warn(f"Even on its training rows, t{verdict[1:]}", stacklevel=2)


def stretches(n_rows: int, n_wanted: int, count: int) -> Mask:
    """About so many rows, in ``count`` runs that are spread evenly."""
    period, starts = -(-n_rows // count), range(0, n_rows, PIECE_ROWS)
    return Mask(np.arange(start, min(start + PIECE_ROWS, n_rows)) % period < n_wanted / count for start in starts)
