"""How well a model classifies labelled data."""

from dataclasses import dataclass, field, replace
from math import isnan
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from rpdask.datasets.subsets import gathered, sample_in_runs
from rpdask.engine.rows import Rows
from rpdask.engine.sources import Chunked
from rpdask.errors import InputError
from rpdask.estimators.base import fitted_of
from rpdask.estimators.classifier import positive_class
from rpdask.estimators.pipelines import (
    after_foreign_steps,
    classifier_of,
    estimators_of,
    first_rows,
    n_foreign,
    scoring_after,
)
from rpdask.models.head import UNASSIGNED
from rpdask.native.jit import Array
from rpdask.presenting import MOST_ROWS, html_facts, html_paragraph, html_table, interval, with_intervals
from rpdask.validation.curves import Curve, Reliability, reliability_of
from rpdask.validation.intervals import RowWeights, Sampling, intervals_of, row_weights_of
from rpdask.validation.metrics import (
    Evaluator,
    Fold,
    Margins,
    Outcome,
    baseline_of,
    class_figures,
    metrics_of,
    significance_of,
    verdict_of,
)
from rpdask.validation.tallies import sampled

OF_THE_TOP = ("top_k_accuracy", "precision_at_k")
OF_TWO_CLASSES = ("precision", "recall")
METRICS = (
    "accuracy",
    "balanced_accuracy",
    *OF_TWO_CLASSES,
    "f1",
    "f1_micro",
    "roc_auc",
    "average_precision",
    "log_loss",
    *OF_THE_TOP,
)
OF_A_CLASS = ("precision", "recall", "f1", "roc_auc", "average_precision", UNASSIGNED)
Interval = tuple[float, float]
_CURVE_POINTS = 200  # as many as a plot shows
_SAMPLED_ROWS = 2000  # enough for a plot of each column
_SAMPLED_BYTES = 2**22
_LARGEST_DENSE = 4096  # classes: a confusion matrix of 128 MB

SHOWN_APART = (*METRICS, UNASSIGNED, "intervals", "baseline", "verdict", "per_class", "class_intervals")


class Drawn(NamedTuple):
    """What a report draws."""

    curves: dict[int, Curve]
    """By the class's index."""
    row_weights: dict[int, RowWeights]
    watched: int | None
    """Of two classes, the one that thresholds are about."""
    reliability: Reliability | None
    sample: tuple[Array, Array] | None
    """Some rows' scores, and their classes' indices."""
    rows: Rows | None = None
    """Some of a table's, in memory, on which the columns' effects are measured."""


@dataclass(frozen=True)
class Evaluation:
    """The metrics are scikit-learn's. One that is undefined, such as a log loss without probabilities, is None.

    If the rows have weights, all metrics and the confusion matrix go by those.
    """

    n_rows: int
    accuracy: float
    """With tags, a row is right only if all of them are."""
    balanced_accuracy: float
    """The mean recall of the classes in the data. With tags, the mean of each tag's own."""
    unseen_classes: list[Any]
    """Classes in the data that the model does not know. Their rows count as errors."""
    f1: float
    """Of two classes, that of ``positive_class``. Else the mean over the classes that occur or are predicted."""
    roc_auc: float | None
    average_precision: float | None
    """With ``roc_auc``: of ``positive_class``; else the mean of each class against the rest."""
    log_loss: float | None
    per_class: dict[Any, dict[str, Any]]
    """``n_rows``, ``precision``, ``recall``, ``f1``, ``roc_auc`` and ``average_precision``; unseen classes last."""
    confusion_matrix: Any = field(compare=False, repr=False)
    """By true class, then predicted class, in the order of ``per_class``. Past 4,096 classes it is sparse.

    A model that rejects rows has one more column, for the unassigned. Tags have a 2 x 2 matrix each.
    """
    _drawn: Drawn | None = field(compare=False, repr=False)
    total_weight: float | None = None
    """Of the rows, if they have weights."""
    f1_micro: float | None = None
    """Of all classes or tags together."""
    top: int | None = None
    top_k_accuracy: float | None = None
    """The share of the rows that have one of their ``top`` likeliest classes or tags."""
    precision_at_k: float | None = None
    """The share of those classes or tags that are right."""
    unassigned: float | None = None
    """The share of the rows that the model rejects. They count as errors. ``per_class`` has it for each class."""
    baseline: dict[str, float | None] = field(default_factory=dict, repr=False)
    """The metrics of always guessing the base rates of these rows."""
    verdict: str | None = None
    """A warning, if the model is no better than that."""
    data_name: str | None = field(default=None, compare=False, repr=False)
    missing_features: list[str] = field(default_factory=list, repr=False)
    """The model's columns that the data lacks, and that counted as zero."""
    folds: list["Evaluation"] = field(default_factory=list, repr=False)
    """Each by itself, if the rows of several were pooled."""
    positive_class: Any = None
    """Of two classes, the one that the metrics and thresholds are about: 1 or True, or else the rarer in training."""
    precision: float | None = None
    recall: float | None = None
    """With ``precision``: of ``positive_class``."""
    intervals: dict[str, Interval] = field(default_factory=dict, compare=False, repr=False)
    """For each metric that is defined, its 95% confidence interval."""
    class_intervals: dict[Any, dict[str, Interval]] = field(default_factory=dict, compare=False, repr=False)
    """The same for the figures in ``per_class``."""

    def _repr_html_(self) -> str:
        summary = summary_of(self)
        facts = html_facts("Evaluation", {name: summary[name] for name in summary if name not in SHOWN_APART})
        classes = html_table(class_table(summary), n_more=len(self.per_class) - MOST_ROWS)
        return html_paragraph(self.verdict) + facts + html_table(beside_guessing(summary)) + classes


def summary_of(evaluation: Evaluation) -> dict[str, Any]:
    optional = ("total_weight", "positive_class", "top", "unassigned", "missing_features")
    present = [name for name in optional if getattr(evaluation, name) not in (None, [])]
    always = (*METRICS, "intervals", "unseen_classes", "baseline", "verdict", "per_class", "class_intervals")
    return {name: getattr(evaluation, name) for name in ("n_rows", *present, *always)}


def beside_guessing(summary: dict[str, Any]) -> list[dict[str, Any]]:
    """Return a row for each metric that is defined, and that says more than the accuracy."""
    repeats = summary["f1_micro"] == summary["accuracy"] or UNASSIGNED in summary
    names = [name for name in (*METRICS, UNASSIGNED) if summary.get(name) is not None]
    return [
        {
            "metric": name,
            "model": summary[name],
            "guessing": summary["baseline"].get(name),
            "95% interval": interval(summary["intervals"][name]),
        }
        for name in names
        if not (repeats and name == "f1_micro")
    ]


def class_table(summary: dict[str, Any], heading: str = "class") -> list[dict[str, Any]]:
    """Return the rows of a table of the first classes' figures, with their intervals."""
    classes = list(summary["per_class"].items())[:MOST_ROWS]
    return with_intervals([({heading: name} | figures, summary["class_intervals"][name]) for name, figures in classes])


def drawn_of(evaluation: Evaluation) -> Drawn:
    if drawn := evaluation._drawn:  # noqa: SLF001
        return drawn
    raise InputError("A saved model's validation has only its figures. For a report, evaluate the model.")


def with_sample(evaluation: Evaluation, data: Rows) -> Evaluation:
    """Return it with some of the rows, if they are a table's."""
    if not data.schema.columns or isinstance(data.features, Chunked):  # whose chunks may be costly to compute again
        return evaluation
    n_rows = int(np.clip(_SAMPLED_BYTES / data.source_row_bytes, 1, _SAMPLED_ROWS))
    rows = gathered(replace(sample_in_runs(data, n_rows), labels=None, obs={}))
    return replace(evaluation, _drawn=drawn_of(evaluation)._replace(rows=rows))


def as_plain(evaluation: Evaluation) -> dict[str, Any]:
    """Return its figures, for saving. Those of the classes become arrays, with NaN for none."""
    rows = evaluation.per_class.values()
    figures = {name: np.array([row[name] for row in rows], float) for name in next(iter(rows))}
    intervals = {
        name: np.array([bounds.get(name, (np.nan, np.nan)) for bounds in evaluation.class_intervals.values()])
        for name in figures.keys() - {"n_rows"}
    }
    cells = evaluation.confusion_matrix
    return vars(evaluation) | {
        "per_class": [list(evaluation.per_class), figures],
        "class_intervals": dict(sorted(intervals.items())),
        "confusion_matrix": sp.csr_array(cells, dtype=float) if cells.ndim == 2 else cells,
        "_drawn": None,
        "data_name": None,
        "folds": list(map(as_plain, evaluation.folds)),
    }


def from_plain(plain: dict[str, Any]) -> Evaluation:
    classes, figures = plain["per_class"]
    per_class: dict[Any, dict[str, Any]] = {name: {} for name in classes}
    class_intervals: dict[Any, dict[str, Interval]] = {name: {} for name in classes}
    for figure, values in figures.items():
        for name, value in zip(classes, values.tolist(), strict=True):
            per_class[name][figure] = None if isnan(value) else int(value) if figure == "n_rows" else value
    for figure, bounds in plain["class_intervals"].items():
        for name, (lower, upper) in zip(classes, bounds.tolist(), strict=True):
            if not isnan(lower):
                class_intervals[name][figure] = lower, upper
    cells = plain["confusion_matrix"].astype(float if plain["total_weight"] else np.int64)
    return replace(
        Evaluation(**plain),
        per_class=per_class,
        class_intervals=class_intervals,
        confusion_matrix=cells.toarray() if sp.issparse(cells) and cells.shape[0] <= _LARGEST_DENSE else cells,
        folds=list(map(from_plain, plain["folds"])),
    )


def evaluate(model: Any, data: Any, y: Any = None, *, sample_weight: Any = None, top: int | None = None) -> Evaluation:
    """Score a classifier, or a Pipeline, in one pass.

    A `Dataset` brings its own labels and weights. ``top`` is the K of ``top_k_accuracy`` and ``precision_at_k``.
    """
    if n_foreign(estimators_of(model)):
        model, data = after_foreign_steps(estimators_of(model), data)
    classifier = classifier_of(model)
    given = first_rows(model, data, y, sample_weight)
    last, rows = scoring_after(model, given)
    fold = Fold.of([last], rows)
    evaluator = Evaluator.of([fold], top, positive_class(fitted_of(classifier)))
    return with_sample(evaluation_of(evaluator.outcomes(fold)[0][0], fold.rows, top, Sampling()), given)


def evaluation_of(outcome: Outcome, data: Rows, top: int | None, sampling: Sampling) -> Evaluation:
    """Return the figures of an outcome on ``data``."""
    class_list = outcome.class_list
    tally = outcome.tally
    curves = outcome.curves()
    figures = class_figures(outcome, curves)
    metrics = metrics_of(outcome, figures, top)
    baseline = baseline_of(outcome, top)
    intervals = intervals_of(outcome, curves, figures, top, sampling)
    per_class = {name: {"n_rows": count} for name, count in zip(class_list.names, tally.counts.tolist(), strict=True)}
    class_intervals: dict[Any, dict[str, Interval]] = {name: {} for name in class_list.names}
    for figure in (figure for figure in OF_A_CLASS if figure in figures):
        bounds = intervals.of_classes[figure].T.tolist()
        for name, value, (lower, upper) in zip(class_list.names, figures[figure].tolist(), bounds, strict=True):
            per_class[name][figure] = None if isnan(value) else value
            if not isnan(value):
                class_intervals[name][figure] = lower, upper
    tagged = outcome.model.head.tagged
    return Evaluation(
        n_rows=tally.n_rows,
        unseen_classes=class_list.unseen,
        per_class=per_class,
        confusion_matrix=Margins.of(outcome).cells(tally.mass) if tagged else _confusion_matrix(outcome),
        _drawn=_drawn(outcome, curves),
        total_weight=tally.mass if data.weights else None,
        top=top,
        baseline={name: baseline.get(name) if name in metrics else None for name in METRICS},
        verdict=verdict_of(significance_of(outcome, metrics, baseline), outcome),
        data_name=data.name,
        missing_features=list(data.lacking),
        positive_class=None if class_list.positive is None else class_list.names[class_list.positive],
        intervals={name: (float(lower), float(upper)) for name, (lower, upper) in intervals.overall.items()},
        class_intervals=class_intervals,
        **(dict.fromkeys(METRICS) | metrics),  # type: ignore[arg-type]
    )


def covering(evaluation: Evaluation, other: Evaluation) -> Evaluation:
    """Return the evaluation, with intervals that also cover those of another on the same rows."""
    of_classes = {
        name: _hulls(bounds, other.class_intervals[name]) for name, bounds in evaluation.class_intervals.items()
    }
    return replace(evaluation, intervals=_hulls(evaluation.intervals, other.intervals), class_intervals=of_classes)


def _hulls(first: dict[str, Interval], second: dict[str, Interval]) -> dict[str, Interval]:
    ends = {name: interval + second.get(name, ()) for name, interval in first.items()}
    return {name: (min(values), max(values)) for name, values in ends.items()}


def _confusion_matrix(outcome: Outcome) -> Any:
    cells = outcome.tally.confusions if outcome.model.head.rejection else outcome.tally.confusions[:, :-1]
    return cells.toarray() if cells.shape[0] <= _LARGEST_DENSE else cells


def _drawn(outcome: Outcome, curves: dict[int, Curve]) -> Drawn:
    judged = outcome.model
    positive = outcome.class_list.positive
    shown = {index: curve for index, curve in curves.items() if positive in (None, index)}
    reliability = None
    if judged.head.probabilities and shown:
        reliability = reliability_of(judged.head, judged.n_known, shown, outcome.tally.counts[list(shown)].sum())
    sample = None
    if outcome.tally.sample:
        scores, y, _ = sampled(outcome.tally.sample)
        sample = scores, judged.indices[y]
    thinned = {index: curve.thinned(_CURVE_POINTS) for index, curve in curves.items()}
    return Drawn(thinned, row_weights_of(outcome, curves), positive, reliability, sample)
