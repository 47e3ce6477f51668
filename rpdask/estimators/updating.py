"""Bringing a fitted model or Pipeline up to date."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np

from rpdask.datasets.dataset import Dataset
from rpdask.estimators.base import adopt, fitted_of
from rpdask.estimators.chains import classifier_of, estimators_of, settings_changed
from rpdask.estimators.decisions import RULES
from rpdask.estimators.iterative import IterativeClassifier


def updated(model: Any, dataset: Dataset) -> Any:
    """No rows are held out, so thresholds and rejection can only stay as they were."""
    old = fitted_of(classifier := classifier_of(model))
    head, new = old.model.required_head, fitted_of(classifier_of(_refitted(model, dataset)))
    if head.thresholds is None and not head.rejection:
        return model
    if not np.array_equal(head.classes, new.model.required_head.classes):
        warnings.warn("The classes have changed, so the new model has no threshold, and rejects no row.", stacklevel=2)
        return model
    warnings.warn(
        "The new model keeps the old one's --threshold and --reject. Only a new fit sets them anew.", stacklevel=2
    )
    new = new.with_facts(**{name: old.facts[name] for name in old.facts.keys() & set(RULES)})
    adopt(classifier, replace(new, model=new.model.with_head(thresholds=head.thresholds, rejection=head.rejection)))
    return model


def _refitted(model: Any, dataset: Dataset) -> Any:
    """An FLD takes only the new rows. Any other takes all the rows, and starts from where it is."""
    *transformers, classifier = estimators_of(model)
    if isinstance(classifier, IterativeClassifier):
        with settings_changed(classifier, {"warm_start": True}):
            return model.fit(dataset)
    for step in transformers:
        has_statistics = any(getattr(step, name, None) is not None for name in ("scale_", "idf_"))
        if has_statistics or getattr(step, "gamma", None) == "scale":
            warnings.warn(f"The {type(step).__name__} keeps the statistics of the first fit's rows.", stacklevel=2)
        dataset = step.transform(dataset)
    classifier.partial_fit(dataset)
    return model
