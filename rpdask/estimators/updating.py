"""Bringing a fitted model or Pipeline up to date."""

import warnings
from typing import Any

from rpdask.datasets.dataset import Dataset
from rpdask.estimators.base import adopt, fitted_of
from rpdask.estimators.chains import estimators_of, settings_changed
from rpdask.estimators.iterative import IterativeClassifier
from rpdask.estimators.kept_decisions import with_decisions_of


def updated(model: Any, dataset: Dataset) -> Any:
    """An FLD takes only the new rows. Any other takes all the rows, and starts from where it is."""
    *transformers, classifier = estimators_of(model)
    if isinstance(classifier, IterativeClassifier):
        old = fitted_of(classifier)
        with settings_changed(classifier, {"warm_start": True}):
            model.fit(dataset)
        adopt(classifier, with_decisions_of(old, fitted_of(classifier)))
        return model
    for step in transformers:
        has_statistics = any(getattr(step, name, None) is not None for name in ("scale_", "idf_"))
        if has_statistics or getattr(step, "gamma", None) == "scale":
            warnings.warn(f"The {type(step).__name__} keeps the statistics of the first fit's rows.", stacklevel=2)
        dataset = step.transform(dataset)
    classifier.partial_fit(dataset)
    return model
