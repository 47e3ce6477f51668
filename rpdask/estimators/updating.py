"""Bringing a fitted model or Pipeline up to date."""

import warnings
from typing import Any

from rpdask.datasets.dataset import Dataset, estimators_of
from rpdask.estimators.svc import SamplingSVC


def updated(model: Any, dataset: Dataset) -> Any:
    """An SVM takes all the rows, and starts from where it is. An FLD takes only the new ones."""
    *transformers, classifier = estimators_of(model)
    if isinstance(classifier, SamplingSVC):
        classifier.set_params(warm_start=True)
        model.fit(dataset)
        classifier.set_params(warm_start=False)
        return model
    for step in transformers:
        has_statistics = any(getattr(step, name, None) is not None for name in ("scale_", "idf_"))
        if has_statistics or getattr(step, "gamma", None) == "scale":
            warnings.warn(f"The {type(step).__name__} keeps the statistics of the first fit's rows.", stacklevel=2)
        dataset = step.transform(dataset)
    classifier.partial_fit(dataset)
    return model
