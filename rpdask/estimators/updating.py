"""Bringing a fitted model or Pipeline up to date."""

import warnings
from typing import Any

from rpdask.datasets.dataset import Dataset
from rpdask.estimators.chains import estimators_of, settings_changed
from rpdask.estimators.svc import SamplingSVC


def updated(model: Any, dataset: Dataset) -> Any:
    """An SVM takes all the rows, and starts from where it is. An FLD takes only the new ones."""
    *transformers, classifier = estimators_of(model)
    if isinstance(classifier, SamplingSVC):
        with settings_changed(classifier, {"warm_start": True}):
            return model.fit(dataset)
    for step in transformers:
        has_statistics = any(getattr(step, name, None) is not None for name in ("scale_", "idf_"))
        if has_statistics or getattr(step, "gamma", None) == "scale":
            warnings.warn(f"The {type(step).__name__} keeps the statistics of the first fit's rows.", stacklevel=2)
        dataset = step.transform(dataset)
    classifier.partial_fit(dataset)
    return model
