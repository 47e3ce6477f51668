"""The table of predictions."""

from collections.abc import Sequence
from typing import Any

from rpdask.datasets.dataset import Dataset
from rpdask.datasets.exporting import with_kept
from rpdask.datasets.given import carried_columns, given_rows
from rpdask.datasets.predicted import Asked, gathered
from rpdask.errors import check_choice, extra
from rpdask.estimators.chains import estimators_of, first_model, first_rows, whole_model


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
    model : classifier, KMeans or Pipeline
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
    asked = Asked(probability, scores, top, [] if kept else keep)
    table = asked.table(whole_model(model), first_rows(model, data), type(estimators_of(model)[-1]).__name__)
    return pandas.DataFrame(with_kept(ids | gathered(*table), kept), index)
