"""How well a model classifies labelled data."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import scipy.sparse as sp

from rpdask.algorithms.scoring.tallies import Judged, Tally, sampled, tally
from rpdask.datasets.counting import labelled_rows
from rpdask.engine.rows import Rows
from rpdask.estimators.chains import scoring_chain
from rpdask.models.model import Model
from rpdask.native.jit import TINY, Array
from rpdask.presenting import html_facts, html_table
from rpdask.summaries.ranking import Curve

METRICS = ("accuracy", "balanced_accuracy", "f1", "roc_auc", "average_precision", "log_loss")
_CURVE_POINTS = 200  # as many as a plot shows
_LARGEST_DENSE = 4096  # classes: a confusion matrix of 128 MB


@dataclass(frozen=True)
class Evaluation:
    """The metrics are scikit-learn's. One that is undefined, such as a log loss without probabilities, is None.

    If the rows have weights, all metrics and the confusion matrix go by those.
    """

    n_rows: int
    accuracy: float
    balanced_accuracy: float
    """The mean recall of the classes in the data."""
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
    """By true class, then predicted class, in the order of ``per_class``. Past 4,096 classes it is sparse."""
    _curves: dict[Any, Curve] = field(compare=False, repr=False)
    _sample: tuple[Array, Array] = field(compare=False, repr=False)
    """Some rows' scores, and their classes as places in ``per_class``."""
    total_weight: float | None = None
    """Of the rows, if they have weights."""

    def _repr_html_(self) -> str:
        table = [{"class": name, **own} for name, own in self.per_class.items()]
        return html_facts("Evaluation", summary_of(self)) + html_table(table)


def summary_of(evaluation: Evaluation) -> dict[str, Any]:
    sizes = ("n_rows",) if evaluation.total_weight is None else ("n_rows", "total_weight")
    return {name: getattr(evaluation, name) for name in (*sizes, *METRICS, "unseen_classes")}


def curves_of(evaluation: Evaluation) -> dict[Any, Curve]:
    return evaluation._curves  # noqa: SLF001


def sampled_scores_of(evaluation: Evaluation) -> tuple[Array, Array]:
    return evaluation._sample  # noqa: SLF001


def evaluate(model: Any, data: Any, y: Any = None, *, sample_weight: Any = None) -> Evaluation:
    """Score a classifier, or a Pipeline of rpdask's estimators, in one pass.

    A `Dataset` brings its own labels and weights.
    """
    last, rows = scoring_chain(model, data, y, sample_weight)
    return evaluate_together([last], rows)[0]


def evaluate_together(models: Sequence[Model], data: Rows) -> list[Evaluation]:
    data = labelled_rows(data)
    judged = [Judged.on(data, model) for model in models]
    return [_evaluation(own, data, found) for own, found in zip(judged, tally(data, judged), strict=True)]


def _evaluation(model: Judged, data: Rows, found: Tally) -> Evaluation:
    known, labels, unseen = model.head.classes, data.labelled, model.places < 0
    classes = [*known.tolist(), *labels.classes[unseen].tolist()]
    places = np.where(unseen, len(known) + np.cumsum(unseen) - 1, model.places)
    cells = found.confusions.tocoo()
    confusions = sp.csr_array((cells.data, (places[cells.row], cells.col)), (len(classes),) * 2)
    correct, true, predicted = confusions.diagonal(), confusions.sum(axis=1), confusions.sum(axis=0)
    counts, mass = np.bincount(places, labels.counts, len(classes)).astype(np.int64), float(true.sum())
    columns = {
        "n_rows": counts,
        "precision": correct / np.maximum(predicted, TINY),
        "recall": correct / np.maximum(true, TINY),
        "f1": 2 * correct / np.maximum(true + predicted, TINY),
    }
    curves = {classes[c]: Curve.of(found.rankings, c) for c in range(len(known)) if 0 < counts[c] < data.n_rows}
    per_class = {name: {key: column[c].item() for key, column in columns.items()} for c, name in enumerate(classes)}
    for name, own in per_class.items():
        own |= {key: getattr(curves.get(name), key, None) for key in ("roc_auc", "average_precision")}
    ranked = [per_class[name] for name in curves if len(known) > 2 or name == classes[1]]
    scores, y, _ = sampled(found.sample)
    return Evaluation(
        n_rows=data.n_rows,
        accuracy=float(correct.sum() / mass),
        balanced_accuracy=float(columns["recall"][true > 0].mean()),
        unseen_classes=classes[len(known) :],
        f1=float(columns["f1"][true + predicted > 0].mean()),
        roc_auc=float(np.mean([own["roc_auc"] for own in ranked])) if ranked else None,
        average_precision=float(np.mean([own["average_precision"] for own in ranked])) if ranked else None,
        log_loss=float(found.log_loss / mass) if model.head.probabilities else None,
        per_class=per_class,
        confusion_matrix=confusions.toarray() if len(classes) <= _LARGEST_DENSE else confusions,
        _curves={name: curve.thinned(_CURVE_POINTS) for name, curve in curves.items()},
        _sample=(scores, places[y]),
        total_weight=mass if data.weights else None,
    )
