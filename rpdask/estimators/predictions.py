"""The table of predictions."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from rpdask.datasets.dataset import Dataset
from rpdask.datasets.exporting import Columns, with_kept
from rpdask.engine.rows import Rows
from rpdask.errors import InputError
from rpdask.estimators.chains import scoring_chain
from rpdask.models.heads import Head, class_scores
from rpdask.native.jit import Array
from rpdask.readers.names import match
from rpdask.store.table import ID, Batch, kept_names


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
        _columns, last.required_head, probability, with_scores, kept
    )


def _columns(head: Head, probability: bool, with_scores: bool, kept: list[str], batch: Batch) -> dict[str, Array]:
    columns = {"id": batch.obs[ID]} if ID in batch.obs else {}
    columns["prediction"] = head.predict(batch.X)
    if probability and head.probabilities:
        columns |= _by_class("prob", head.classes, head.probabilities(batch.X))
    if with_scores:
        columns |= _by_class("score", head.classes, class_scores(batch.X))
    return with_kept(columns, {name: batch.obs[name] for name in kept})


def _by_class(prefix: str, classes: Array, values: Array) -> dict[str, Array]:
    return {f"{prefix}_{name}": column for name, column in zip(classes, values.T, strict=True)}
