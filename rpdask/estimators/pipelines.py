"""An estimator or a Pipeline, as the chain of its steps."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any
from zlib import crc32

import numpy as np
from sklearn.pipeline import Pipeline, make_pipeline

from rpdask.datasets.alignment import warn_of_lacking, without_hashes
from rpdask.datasets.dataset import Dataset
from rpdask.encoding.schema import Schema, trained_columns
from rpdask.engine.rows import Rows
from rpdask.errors import InputError
from rpdask.estimators.base import Estimator, fitted_of, rows_for
from rpdask.estimators.classifier import Classifier, fit_together
from rpdask.estimators.foreign import ForeignSteps
from rpdask.estimators.transformers import Transformer, origin_of
from rpdask.models.io import to_spec
from rpdask.models.model import Model, chained, not_a_classifier
from rpdask.store.paths import digest


def estimators_of(model: Any) -> list[Any]:
    """Return a Pipeline's steps, with those of inner ones and without "passthrough"; or the one estimator."""
    if not isinstance(model, Pipeline):
        return [] if model is None or isinstance(model, str) else [model]
    return [estimator for _, step in model.steps for estimator in estimators_of(step)]


@trained_columns.register
def _(pipeline: Pipeline) -> tuple[Schema, int]:
    return trained_columns(estimators_of(pipeline)[0])


def first_model(model: Any) -> Model:
    """That of the step which takes the user's rows."""
    return fitted_of(_own_estimators(model)[0]).model


def _own_estimators(model: Any) -> list[Estimator]:
    steps = estimators_of(model) or [model]
    if foreign := [step for step in steps if not isinstance(step, Estimator)]:
        raise InputError(f"The model holds a {type(foreign[0]).__name__}, which is not one of rpdask's estimators.")
    return steps


def whole_model(model: Any) -> Model:
    return chained([fitted_of(step).model for step in _own_estimators(model)])


def classifier_of(model: Any) -> Classifier:
    if not isinstance(last := (estimators_of(model) or [model])[-1], Classifier):
        raise not_a_classifier(type(last).__name__)
    return last


def first_rows(model: Any, data: Any, y: Any = None, weights: Any = None) -> Rows:
    """Return the rows as the first step takes them: encoded, and in the order of its features."""
    return rows_for(_own_estimators(model)[0], data, y, weights)


def fit_chain(model: Any, data: Dataset) -> Rows:
    """Fit each step, and return the classifier's training rows. Its predictions are not yet checked."""
    *transformers, classifier = estimators_of(model)
    for transformer in transformers:
        data = transformer.fit_transform(data)
    return fit_together([classifier], data)


def scoring_chain(model: Any, data: Any, y: Any = None, weights: Any = None) -> tuple[Model, Rows]:
    """Return the last step's model, and the lazy rows that reach it."""
    last = fitted_of(classifier_of(model)).model
    steps = estimators_of(model)
    if isinstance(steps[0], ForeignSteps):
        return scoring_chain(make_pipeline(*steps[1:]), steps[0].transform(data))
    rows = first_rows(model, data, y, weights)
    warn_of_lacking(rows, last.required_head)
    return last, rows.map(*whole_model(model).steps[: len(steps) - 1])


def projected(model: Any, data: Dataset) -> Rows:
    """The lazy rows that a transformer, or a Pipeline of them, gives."""
    steps = estimators_of(model)
    if not all(isinstance(step, Transformer) for step in steps):
        raise InputError(
            f"The model is a {type(steps[-1]).__name__}, and no projection. Save a transformer to make one."
        )
    maps = whole_model(model).steps
    rows = first_rows(model, data).map(*maps)
    if len(steps) == 1 and hasattr(steps[0], "seed_"):
        origin = origin_of(steps[0])
    else:  # no seed describes what was learnt from rows
        origin = digest(json.dumps(to_spec(maps), default=lambda array: crc32(np.ascontiguousarray(array).data)))
    return replace(rows, obs=without_hashes(rows), schema=Schema(origin=origin))


@contextmanager
def settings_changed(estimator: Estimator, settings: dict[str, Any]) -> Iterator[None]:
    """Change them for one fit. The model is then saved with the settings that its user gave."""
    before = {name: getattr(estimator, name) for name in settings}
    estimator.set_params(**settings)
    try:
        yield
    finally:
        estimator.set_params(**before)
