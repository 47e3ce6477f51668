"""How well a model classifies labelled data."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from rpdask.algorithms.scoring.curves import Curve
from rpdask.algorithms.scoring.metrics import Margins, Standing, baseline_of, metrics_of, standing_of
from rpdask.algorithms.scoring.reliability import Reliability, reliability_of
from rpdask.algorithms.scoring.tallies import sampled
from rpdask.algorithms.scoring.thresholds import watched
from rpdask.algorithms.scoring.trials import Fold, Outcome, of_all_folds, outcomes
from rpdask.engine.rows import Rows
from rpdask.errors import check_count
from rpdask.estimators.chains import scoring_chain
from rpdask.models.heads import UNASSIGNED
from rpdask.native.jit import TINY, Array
from rpdask.presenting import html_facts, html_paragraph, html_table

OF_THE_TOP = ("top_k_accuracy", "precision_at_k")
METRICS = ("accuracy", "balanced_accuracy", "f1", "f1_micro", "roc_auc", "average_precision", "log_loss", *OF_THE_TOP)
NO_BETTER = "The model's predictions are no better than always guessing the base rates."
_CURVE_POINTS = 200  # as many as a plot shows
_LARGEST_DENSE = 4096  # classes: a confusion matrix of 128 MB


class Drawn(NamedTuple):
    """What a report draws."""

    curves: dict[int, Curve]
    """By the class's place."""
    watched: int | None
    """Of two classes, the one that thresholds are about."""
    reliability: Reliability | None
    sample: tuple[Array, Array] | None
    """Some rows' scores, and their classes' places."""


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
    """The mean over the classes that occur or are predicted."""
    roc_auc: float | None
    average_precision: float | None
    """With ``roc_auc``: of the second of two classes; else the mean of each class against the rest."""
    log_loss: float | None
    per_class: dict[Any, dict[str, Any]]
    """``n_rows``, ``precision``, ``recall``, ``f1``, ``roc_auc`` and ``average_precision``; unseen classes last."""
    confusion_matrix: Any = field(compare=False, repr=False)
    """By true class, then predicted class, in the order of ``per_class``. Past 4,096 classes it is sparse.

    A model that rejects rows has one more column, for the unassigned. Tags have a 2 x 2 matrix each.
    """
    _drawn: Drawn = field(compare=False, repr=False)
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

    def _repr_html_(self) -> str:
        summary, classes = summary_of(self), [{"class": name, **own} for name, own in self.per_class.items()]
        facts = html_facts("Evaluation", {name: summary[name] for name in summary if name not in _SHOWN_APART})
        return html_paragraph(self.verdict) + facts + html_table(beside_guessing(summary)) + html_table(classes)


_SHOWN_APART = (*METRICS, "baseline", "verdict")


def summary_of(evaluation: Evaluation) -> dict[str, Any]:
    optional = ("total_weight", "top", "unassigned", "missing_features")
    present = [name for name in optional if getattr(evaluation, name) not in (None, [])]
    return {
        name: getattr(evaluation, name)
        for name in ("n_rows", *present, *METRICS, "unseen_classes", "baseline", "verdict")
    }


def beside_guessing(summary: dict[str, Any]) -> list[dict[str, Any]]:
    """A row for each metric that is defined, and that says more than the accuracy."""
    repeats = summary["f1_micro"] == summary["accuracy"] or "unassigned" in summary
    names = [name for name in METRICS if summary[name] is not None and not (repeats and name == "f1_micro")]
    return [{"metric": name, "model": summary[name], "guessing": summary["baseline"][name]} for name in names]


def drawn_of(evaluation: Evaluation) -> Drawn:
    return evaluation._drawn  # noqa: SLF001


def evaluate(model: Any, data: Any, y: Any = None, *, sample_weight: Any = None, top: int | None = None) -> Evaluation:
    """Score a classifier, or a Pipeline of rpdask's estimators, in one pass.

    A `Dataset` brings its own labels and weights. ``top`` is the K of ``top_k_accuracy`` and ``precision_at_k``.
    """
    last, rows = scoring_chain(model, data, y, sample_weight)
    return evaluate_together([Fold.of([last], rows)], top)[0]


def evaluate_together(folds: Sequence[Fold], top: int | None = None) -> list[Evaluation]:
    """One for each of a fold's models."""
    if top is not None:
        check_count("top", top, most=len(folds[0].models[0].required_head.classes))
    found = []
    for parts in outcomes(folds, top):
        each = [_evaluation(own, folds[0].rows, top) for own in parts]
        found.append(replace(_evaluation(of_all_folds(parts), folds[0].rows, top), folds=each) if each[1:] else each[0])
    return found


def _evaluation(outcome: Outcome, data: Rows, top: int | None) -> Evaluation:
    head, curves, mass = outcome.judged.head, outcome.curves(), outcome.tally.sums.mass
    found, baseline, margins = metrics_of(outcome, curves, top), baseline_of(outcome, curves, top), Margins.of(outcome)
    columns = {"n_rows": outcome.counts, "precision": margins.precision, "recall": margins.recall, "f1": margins.f1}
    areas = {
        key: [getattr(curves.get(c), key, None) for c in range(len(margins.true))]
        for key in ("roc_auc", "average_precision")
    }
    listed = {key: column.tolist() for key, column in columns.items()} | areas
    if head.rejection:
        rejected = outcome.tally.confusions[:, [-1]].toarray()[:, 0]
        found[UNASSIGNED], listed[UNASSIGNED] = (
            float(rejected.sum() / mass),
            (rejected / np.maximum(margins.true, TINY)).tolist(),
        )
    return Evaluation(
        n_rows=outcome.n_rows,
        unseen_classes=outcome.roster.unseen,
        per_class={name: {key: own[c] for key, own in listed.items()} for c, name in enumerate(outcome.roster.names)},
        confusion_matrix=margins.cells(mass) if head.tagged else _confusion_matrix(outcome),
        _drawn=_drawn(outcome, curves, margins),
        total_weight=float(mass) if data.weights else None,
        top=top,
        baseline={name: None if found[name] is None else baseline[name] for name in METRICS},
        verdict=_verdict(standing_of(outcome, found, baseline), outcome),
        data_name=data.name,
        missing_features=list(data.lacking),
        **found,
    )


def _confusion_matrix(outcome: Outcome) -> Any:
    cells = outcome.tally.confusions if outcome.judged.head.rejection else outcome.tally.confusions[:, :-1]
    return cells.toarray() if cells.shape[0] <= _LARGEST_DENSE else cells


def _drawn(outcome: Outcome, curves: dict[int, Curve], margins: Margins) -> Drawn:
    (_, head, _, places, n_known, _), sample = outcome.judged, None
    place = watched(head.classes, margins.true) if n_known == 2 and not head.tagged else None
    shown = {own: curve for own, curve in curves.items() if place in (None, own)}
    n_hits = outcome.counts[list(shown)].sum()
    reliability = reliability_of(head, n_known, shown, n_hits) if head.probabilities and shown else None
    if outcome.tally.sample:
        scores, y, _ = sampled(outcome.tally.sample)
        sample = scores, places[y]
    return Drawn({own: curve.thinned(_CURVE_POINTS) for own, curve in curves.items()}, place, reliability, sample)


def _verdict(standing: Standing | None, outcome: Outcome) -> str | None:
    if not standing or standing.surely:
        return None
    if standing.gains:
        return "On so few rows, the model cannot be told from always guessing the base rates."
    has_threshold = outcome.judged.head.tagged or outcome.judged.n_known == 2
    remedy = f" Its scores do rank the rows, so fit it with {'--threshold f1 or ' * has_threshold}--balanced."
    return NO_BETTER + remedy * standing.ranks
