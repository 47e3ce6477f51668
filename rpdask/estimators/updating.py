"""Bringing a fitted model or Pipeline up to date."""

import warnings
from typing import Any

from rpdask.datasets.aligning import labelled_like
from rpdask.datasets.counting import judged_rows
from rpdask.datasets.dataset import Dataset, rows_of
from rpdask.errors import InputError
from rpdask.estimators.base import adopt, fitted_of
from rpdask.estimators.chains import estimators_of, settings_changed
from rpdask.estimators.fld import learnt_by
from rpdask.estimators.iterative import IterativeClassifier
from rpdask.estimators.kept_decisions import with_decisions_of
from rpdask.native.jit import Array
from rpdask.presenting import readable
from rpdask.store.labels import places_among


def updated(model: Any, dataset: Dataset) -> Any:
    """An FLD takes the rows that it has not learnt yet. Any other takes all the rows, and starts from where it is."""
    *transformers, classifier = estimators_of(model)
    if isinstance(classifier, IterativeClassifier):
        old = fitted_of(classifier)
        _check_no_class_is_lost(old.model.required_head.classes, dataset)
        with settings_changed(classifier, {"warm_start": True}):
            model.fit(dataset)
        adopt(classifier, with_decisions_of(old, fitted_of(classifier)))
        return model
    new_rows = learnt_by(fitted_of(classifier)).new_rows(rows_of(dataset))
    if not (new_rows and (new_rows.labels or new_rows.tagged)):
        return model
    dataset = Dataset(new_rows)
    for step in transformers:
        has_statistics = any(getattr(step, name, None) is not None for name in ("scale_", "idf_"))
        if has_statistics or getattr(step, "gamma", None) == "scale":
            warnings.warn(f"The {type(step).__name__} keeps the statistics of the first fit's rows.", stacklevel=2)
        dataset = step.transform(dataset)
    classifier.partial_fit(dataset)
    return model


def _check_no_class_is_lost(classes: Array, dataset: Dataset) -> None:
    with warnings.catch_warnings(action="ignore"):  # the fit gives them
        present = judged_rows(labelled_like(rows_of(dataset), classes)).labelled.classes
    lost = classes[places_among(classes, present) < 0].tolist()
    if lost:
        raise InputError(
            f"The data has no rows of {readable(lost)}, which the model would forget. An SVM or a logistic regression "
            "is updated with all its rows, old and new. To drop classes on purpose, fit without --update."
        )
