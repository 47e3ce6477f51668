"""The table of predictions, a few blocks at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from rpdask.datasets.dataset import Dataset
from rpdask.engine.outputs import in_order
from rpdask.errors import InputError
from rpdask.estimators.chains import scoring_chain
from rpdask.models.heads import class_scores
from rpdask.native.jit import Array
from rpdask.readers.names import match
from rpdask.store.table import ID, kept_names


def prediction_columns(
    model: Any, data: Dataset, probability: bool, with_scores: bool, keep: Sequence[str] = ()
) -> Iterator[dict[str, Array]]:
    last, rows = scoring_chain(model, data)
    head = last.required_head
    if probability and not head.probabilities:
        raise InputError("This model gives no probabilities. Use --scores, or fit it with --probability.")
    stored = kept_names(rows.obs)
    if len(found := match(keep, stored)) < len(set(keep)):
        raise InputError(f"Of {list(keep)}, not all are kept columns; those are {stored}. Ingest with --keep.")
    kept = [stored[place] for place in found.values()]
    rows = replace(rows, obs={name: own for name, own in rows.obs.items() if name in (ID, *kept)})
    for scores, *_, obs in in_order(rows.features_only().map(*last.scoring), "predict"):
        columns = {"id": obs[ID]} if ID in obs else {}
        columns["prediction"] = head.predict(scores)
        if probability and head.probabilities:
            columns |= _by_class("prob", head.classes, head.probabilities(scores))
        if with_scores:
            columns |= _by_class("score", head.classes, class_scores(scores))
        yield columns | {f"kept_{name}" if name in columns else name: obs[name] for name in kept}


def _by_class(prefix: str, classes: Array, values: Array) -> dict[str, Array]:
    return {f"{prefix}_{name}": column for name, column in zip(classes, values.T, strict=True)}
