"""A quick look at a model on some of its own training rows, for a fit that holds out none."""

import warnings
from typing import Any

from rpdask.datasets.dataset import Dataset, rows_of
from rpdask.datasets.subsets import stretches
from rpdask.estimators.evaluation import NO_BETTER, evaluate

_ROWS = 20_000  # a small part of a fit's time, from a few chunks of a store


def warn_if_no_better(model: Any, data: Dataset) -> None:
    rows = stretches(rows_of(data), _ROWS)
    if not (rows.labels or rows.tagged):
        return
    with warnings.catch_warnings(action="ignore"):  # the fit has given them
        verdict = evaluate(model, Dataset(rows)).verdict or ""
    if verdict.startswith(NO_BETTER):
        warnings.warn(f"Even on its training rows, t{verdict[1:]}", stacklevel=2)
