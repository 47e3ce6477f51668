"""The table of predictions."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from rpdask.datasets.dataset import Dataset
from rpdask.datasets.exporting import Columns, predicted_columns
from rpdask.engine.rows import Rows
from rpdask.errors import InputError
from rpdask.estimators.chains import scoring_chain
from rpdask.readers.names import match
from rpdask.store.table import ID, kept_names


def prediction_columns(
    model: Any, data: Dataset, probability: bool, with_scores: bool, keep: Sequence[str] = ()
) -> tuple[Rows, Columns]:
    """The lazy scores, and what makes the table's columns of each batch of them."""
    last, rows = scoring_chain(model, data)
    if probability and not last.required_head.probabilities:
        raise InputError("This model gives no probabilities. Use --scores, or fit it with --probability.")
    stored = kept_names(rows.obs)
    if len(found := match(keep, stored)) < len(set(keep)):
        raise InputError(f"Of {list(keep)}, not all are kept columns; those are {stored}. Ingest with --keep.")
    kept = [stored[place] for place in found.values()]
    rows = replace(rows, obs={name: own for name, own in rows.obs.items() if name in (ID, *kept)})
    return rows.features_only().map(*last.scoring), partial(
        predicted_columns, last.required_head, probability, with_scores, kept
    )
