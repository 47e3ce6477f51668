"""A model as a chain: any transformers, then a classifier."""

from typing import Any

from rpdask.datasets.dataset import Dataset, estimators_of
from rpdask.engine.rows import Rows
from rpdask.errors import InputError
from rpdask.estimators.base import Classifier, Estimator


def classifier_of(model: Any) -> Classifier:
    *_, last = steps = estimators_of(model)
    if foreign := [step for step in steps if not isinstance(step, Estimator)]:
        raise InputError(f"The model holds a {type(foreign[0]).__name__}, which is not one of rpdask's estimators.")
    if not isinstance(last, Classifier):
        raise InputError(f"The model is a {type(last).__name__}, which does not classify.")
    return last


def scoring_chain(model: Any, data: Any, y: Any = None) -> tuple[Classifier, Rows]:
    """The classifier, and the lazy rows that reach it."""
    classifier, (*transformers, _) = classifier_of(model), estimators_of(model)
    if transformers:
        data, y = Dataset(transformers[0]._rows(data, y)), None
    for transformer in transformers:
        data = transformer.transform(data)
    return classifier, classifier._rows(data, y)
