"""What a fitted model has learnt, and its predictions as tables."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import reduce
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.utils.validation import check_is_fitted

from rpdask.datasets.dataset import Dataset, rows_of
from rpdask.datasets.export import PredictionRequest, gathered, with_kept, write_pieces
from rpdask.datasets.subsets import ids_at
from rpdask.encoding.schema import trained_columns
from rpdask.errors import InputError, check_choice, check_count, extra
from rpdask.estimators.auto import AutoClassifier
from rpdask.estimators.base import fitted_of, opened
from rpdask.estimators.classifier import RULES
from rpdask.estimators.pipelines import classifier_of, estimators_of, first_model, first_rows, whole_model
from rpdask.estimators.transformers import RandomProjection, Scaler
from rpdask.estimators.unsupervised import PCA, neighbours_of
from rpdask.ingestion.objects import carried_columns, given_rows, is_path
from rpdask.models.head import Head
from rpdask.models.model import MAX_LIFTED_WEIGHTS, Model
from rpdask.native.jit import Array, Matrix
from rpdask.transforms.bins.step import Bins
from rpdask.transforms.projections.base import lift
from rpdask.transforms.sparse_scores import Linear, SparseScores, dense
from rpdask.validation.thresholds import Rule

_MOST_DESCRIBED_WEIGHTS = 2**26  # lifting and sorting more would keep `info` for many seconds


def top_features(model: Any, n: int = 10) -> dict[Any, list[tuple[str, float]]]:
    """Return for each class, the ``n`` features that speak for it most, as names and weights, the strongest first.

    The model is linear, perhaps after a `Scaler`; the weights are then those of the scaled features, which makes
    them comparable. Features without names go by their number in the training file. Hashed words go by
    the commonest term of their bucket, and those too rare to have been noted are left out.
    """
    check_is_fitted(model)
    classes = classifier_of(model).classes_
    n = check_count("n", n)
    schema, width = trained_columns(model)
    has_name = schema.has_meaningful_name(width)
    by_score = sp.csc_array(_weights(model))
    top = {}
    for number, label in enumerate(classes.tolist()):
        score, sign = (number, 1) if by_score.shape[1] > 1 else (0, 2 * number - 1)
        entries = slice(*by_score.indptr[score : score + 2])
        features = by_score.indices[entries]
        weights = by_score.data[entries] * sign
        best = np.flatnonzero(has_name[features] & (weights > 0))
        best = best[np.lexsort((features[best], -weights[best]))[:n]]
        names = map(str, schema.names_of(features[best].tolist()))
        top[label] = list(zip(names, weights[best].tolist(), strict=True))
    return top


def _weights(model: Any) -> Matrix:
    *transformers, classifier = estimators_of(model)
    if isinstance(first := next(iter(first_model(model).steps), None), Bins):
        return _weights_of_words(first, whole_model(model))
    scores: Any = fitted_of(classifier).model.required_head.scores
    try:
        is_plain = isinstance(classifier, AutoClassifier) or isinstance(scores, SparseScores)
        weights = scores.weights if is_plain else classifier.coef_.T
    except AttributeError as error:
        raise InputError(f"The model has no weight for each feature: {error}") from None
    if transformers and isinstance(transformers[0], Scaler):
        del transformers[0]
    for step in reversed(transformers):
        if (
            isinstance(step, RandomProjection | PCA)
            and trained_columns(step)[1] * weights.shape[1] <= MAX_LIFTED_WEIGHTS
        ):
            weights = lift(fitted_of(step).model.steps, dense(weights))
        elif isinstance(step, Scaler):
            weights = weights if step.scale_ is None else weights * (1 / step.scale_[:, None])
        else:
            raise InputError(f"The model has no weight for each feature, because of its {type(step).__name__}.")
    return weights


def _weights_of_words(bins: Bins, model: Model) -> Matrix:
    """Bins and crosses take most of what other features tell."""
    scores = model.required_head.scores
    words = bins.scaling.counts
    if not (len(words) and len(model.steps) == 1 and isinstance(scores, Linear)):
        raise InputError("A model with bins has no single weight for a feature. Use `column_importance`.")
    found = sp.coo_array(scores.weights[np.searchsorted(bins.passed_features, words)])
    return sp.coo_array((found.data, (words[found.row], found.col)), (model.n_features, scores.width))


def _decisions(head: Head, facts: dict[str, Any]) -> dict[str, Any]:
    found: dict[str, Any] = {"multilabel": True} if head.tagged else {}
    found |= {name: facts[name] for name in RULES if name in facts}
    if head.thresholds is None:
        return found
    names = head.classes.tolist()
    cuts = np.asarray(head.thresholds, float)
    shown: dict[str, Any] = {"threshold": dict(zip(names, cuts.tolist(), strict=True)) if head.tagged else cuts.item()}
    if head.probabilities and np.isfinite(cuts).all():
        chances = dict(zip(names, head.chances(cuts[None])[0].tolist(), strict=True))
        about = Rule.parse(facts["threshold_rule"]).label if "threshold_rule" in facts else None
        shown["threshold_probability"] = {name: chances[name] for name in names if about in (None, str(name))}
    return found | shown


def describe(model: Any, with_features: bool = False) -> dict[str, Any]:
    steps = estimators_of(model)
    _, n_features = trained_columns(model)
    last = steps[-1]
    facts: dict[str, Any] = {
        "model": " -> ".join(" ".join(repr(step).split()) for step in steps),
        "n_features": n_features,
    }
    if hasattr(last, "classes_"):
        facts["classes"] = last.classes_.tolist()
    if isinstance(last, AutoClassifier):
        facts["choices"] = last.choices_
    if projection := getattr(last, "projection_", None):
        facts |= {"k": projection.n_components_, "projection": projection.kind_}
    fitted = ("shrinkage", "residual", "duality_gap", "converged", "inertia")
    facts |= {name: getattr(last, f"{name}_") for name in fitted if hasattr(last, f"{name}_")}
    if head := fitted_of(last).model.head:
        facts |= _decisions(head, fitted_of(last).facts)
    if hasattr(last, "support_"):
        facts["n_support_vectors"] = len(last.support_)
        if last.n_support_.ndim == 2:
            facts["cells"] = (
                f"{len(last.n_support_):,}, each with its own SVM. The duality gap is the largest of theirs."
            )
    if hasattr(last, "history_"):
        facts["n_rounds"] = len(last.history_)
    is_sparse = head and isinstance(head.scores, SparseScores)
    if with_features and (is_sparse or n_features * len(facts.get("classes", ())) <= _MOST_DESCRIBED_WEIGHTS):
        with suppress(InputError):
            facts["top_features"] = top_features(model)
    return facts


def predict_table(
    model: Any,
    data: Any,
    *,
    probability: bool = False,
    scores: bool = False,
    top: int | None = None,
    reasons: int | None = None,
    keep: str | Sequence[str] = (),
    missing: str = "error",
) -> Any:
    """Return what the command ``predict`` writes, as a pandas frame in memory.

    It has the index of a pandas frame or of an AnnData's ``obs``, so ``obs.join(predict_table(model, cells))`` works.

    Parameters
    ----------
    model : classifier, KMeans or Pipeline
    data : Dataset, table, path, AnnData or array
    probability, scores : bool
        Add a column for each class or tag.
    top : int, optional
        Add each row's likeliest classes or tags, with their probabilities or else their scores.
    reasons : int, optional
        Add so many of the input's columns as ``reason_1`` and so on, the strongest first, and as ``effect_1`` what each
        adds to the ``typical_score``. That is the likeliest class's; of two classes, the second's.
    keep : columns
        Add these columns of the data.
    missing : {"error", "zero"}
        For the model's columns that a `Dataset` or an AnnData lacks, as in `Dataset.align`.
    """
    check_choice("missing", missing, ["error", "zero"])
    pandas = extra("pandas", "tables")
    keep = [keep] if isinstance(keep, str) else list(keep)
    if is_path(data):
        data = opened(data, first_model(model), keep)
    index, ids, kept = carried_columns(data, first_model(model).schema, keep)
    if missing == "zero":
        data = Dataset(given_rows(data, model=first_model(model))).align(model, missing)
    asked = PredictionRequest(probability, scores, top, [] if kept else keep, reasons)
    table = asked.table(whole_model(model), first_rows(model, data), type(estimators_of(model)[-1]).__name__)
    return pandas.DataFrame(with_kept(ids | gathered(*table), kept), index)


def write_neighbours(model: Any, data: Dataset, queries: Dataset, out: str, overwrite: bool) -> float:
    """Write a line for each query and rank. Returns the share of all pairs that had to be measured in full."""
    *scalers, search = estimators_of(model)
    scaled = reduce(lambda rows, scaler: scaler.transform(rows), scalers, queries)
    n_measured = 0

    def tables() -> Iterator[dict[str, Array]]:
        nonlocal n_measured
        for found in neighbours_of(search, scaled):
            n_queries, count = found.rows.shape
            n_measured = n_measured + found.n_measured
            yield {
                "query": ids_at(rows_of(queries), found.start + np.arange(n_queries)).repeat(count),
                "rank": np.tile(np.arange(1, count + 1), n_queries),
                "neighbour": ids_at(rows_of(data), found.rows.ravel()),
                "distance": found.distances.ravel(),
            }

    write_pieces(tables(), out, overwrite)
    return n_measured / (len(data) * len(queries))
