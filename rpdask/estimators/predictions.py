"""The table of predictions."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from rpdask.datasets.dataset import Dataset
from rpdask.datasets.exporting import with_kept
from rpdask.datasets.given import carried_columns, given_rows
from rpdask.datasets.predicted import PredictedColumns
from rpdask.engine.rows import Rows
from rpdask.errors import InputError, check_choice, check_count, extra
from rpdask.estimators.chains import first_model, scoring_chain
from rpdask.readers.names import match
from rpdask.store.table import ID, kept_names


def predict_table(
    model: Any,
    data: Any,
    *,
    probability: bool = False,
    scores: bool = False,
    top: int | None = None,
    keep: str | Sequence[str] = (),
    missing: str = "error",
) -> Any:
    """What the command ``predict`` writes, as a pandas frame in memory.

    It has the index of a pandas frame or of an AnnData's ``obs``, so ``obs.join(predict_table(model, cells))`` works.

    Parameters
    ----------
    model : classifier or Pipeline
    data : Dataset, table, AnnData or array
    probability, scores : bool
        Add a column for each class or tag.
    top : int, optional
        Add each row's likeliest classes or tags, with their probabilities or else their scores.
    keep : columns
        Add these columns of the data.
    missing : {"error", "zero"}
        For the model's columns that a `Dataset` or an AnnData lacks, as in `Dataset.align`.
    """
    check_choice("missing", missing, ["error", "zero"])
    pandas, keep = extra("pandas", "tables"), [keep] if isinstance(keep, str) else list(keep)
    index, ids, kept = carried_columns(data, first_model(model).schema, keep)
    if missing == "zero":
        data = Dataset(given_rows(data, model=first_model(model))).align(model, missing)
    rows, columns = prediction_columns(model, data, probability, scores, top, [] if kept else keep)
    return pandas.DataFrame(with_kept(ids | columns.gathered(rows), kept), index)


def prediction_columns(
    model: Any, data: Any, probability: bool, with_scores: bool, top: int | None, keep: Sequence[str]
) -> tuple[Rows, PredictedColumns]:
    """The lazy scores, and what makes the table's columns of each batch of them."""
    last, rows = scoring_chain(model, data)
    if probability and not last.required_head.probabilities:
        raise InputError("This model gives no probabilities. Use --scores, or fit it with --probability.")
    if top is not None:
        check_count("top", top, most=len(last.required_head.classes))
    rows, kept = keeping(rows, keep)
    columns = PredictedColumns(last.required_head, probability, with_scores, top, kept)
    return rows.features_only().map(*last.scoring), columns


def keeping(rows: Rows, keep: Sequence[str]) -> tuple[Rows, list[str]]:
    """With only their ids and these kept columns; and the names of those as the rows spell them."""
    stored = kept_names(rows.obs)
    if len(found := match(keep, stored)) < len(set(keep)):
        raise InputError(f"Of {list(keep)}, not all are kept columns; those are {stored}. Ingest with --keep.")
    kept = [stored[place] for place in found.values()]
    return replace(rows, obs={name: own for name, own in rows.obs.items() if name in (ID, *kept)}), kept
