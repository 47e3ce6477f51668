"""How well a model classifies labelled data."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from rpdask.engine.dataset import Dataset, estimators_of
from rpdask.engine.rows import Rows
from rpdask.engine.subsets import with_labels
from rpdask.errors import InputError
from rpdask.estimators.base import Classifier, same_class
from rpdask.estimators.loops.confusion import count_confusions


@dataclass(frozen=True)
class Evaluation:
    n_rows: int
    accuracy: float
    balanced_accuracy: float
    """The mean recall of the classes in the data."""
    unseen_classes: list[Any]
    """Classes in the data that the model does not know. Their rows count as errors."""


def scored(model: Any, data: Any, y: Any = None) -> tuple[Classifier, Rows]:
    """A classifier or a Pipeline's last step, and the lazy scores that it gives the rows."""
    *transformers, classifier = estimators_of(model)
    if not isinstance(classifier, Classifier):
        raise InputError(f"The model is a {type(classifier).__name__}, which does not classify.")
    if not transformers:
        return classifier, classifier._scores(data, y)
    data = Dataset(transformers[0]._rows(data, y))
    for transformer in transformers:
        data = transformer.transform(data)
    return classifier, classifier._scores(data)


def evaluate(model: Any, data: Any, y: Any = None) -> Evaluation:
    """Score a classifier, or a Pipeline of rpdask's estimators, in one pass. A `Dataset` brings its own labels."""
    classifier, scores = scored(model, data, y)
    scores = with_labels(scores)
    labels = scores.labelled
    hits = same_class(labels.classes, classifier.classes_)
    correct = np.where(hits, count_confusions(scores, classifier._decide, len(classifier.classes_)), 0).sum(axis=1)
    return Evaluation(
        n_rows=scores.n_rows,
        accuracy=float(correct.sum() / scores.n_rows),
        balanced_accuracy=float(np.mean(correct / labels.counts)),
        unseen_classes=labels.classes[~hits.any(axis=1)].tolist(),
    )
