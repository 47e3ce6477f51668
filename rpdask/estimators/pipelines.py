"""An estimator or a Pipeline, as the chain of its steps.

A Pipeline may have *foreign* steps, of other libraries. Those take rows in memory, in whatever form the user has them.
All steps up to the last of them are run as they are, and rpdask takes over from their output. If the classifier itself
is foreign, that output is its scores.
"""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any
from zlib import crc32

import numpy as np
from sklearn.base import BaseEstimator, is_classifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.utils import _safe_indexing

from rpdask.datasets.alignment import warn_of_lacking, without_hashes
from rpdask.datasets.dataset import Dataset, rows_of
from rpdask.datasets.inputs import as_rows, is_lazy
from rpdask.encoding.schema import NO_SCHEMA, Schema, trained_columns
from rpdask.engine.outputs import in_memory
from rpdask.engine.rows import Rows
from rpdask.errors import InputError
from rpdask.estimators.base import Estimator, adopt, fitted_of, rows_for
from rpdask.estimators.classifier import Classifier, fit_together
from rpdask.estimators.transformers import Transformer, origin_of
from rpdask.ingestion.objects import given_rows, is_path
from rpdask.models.head import Head, Probabilities
from rpdask.models.io import to_spec
from rpdask.models.model import Fitted, Model, chained, not_a_classifier
from rpdask.native.jit import TINY, Array
from rpdask.store.paths import digest
from rpdask.transforms.step import LinearScores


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
    steps = estimators_of(model)
    if isinstance(steps[0], ForeignSteps):
        return scoring_chain(make_pipeline(*steps[1:]), steps[0].transform(data))
    return scoring_after(model, first_rows(model, data, y, weights))


def scoring_after(model: Any, rows: Rows) -> tuple[Model, Rows]:
    """The same for its `first_rows`."""
    last = fitted_of(classifier_of(model)).model
    warn_of_lacking(rows, last.required_head)
    return last, rows.map(*whole_model(model).steps[: len(estimators_of(model)) - 1])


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


def n_foreign(steps: Sequence[Any]) -> int:
    """Return the number of steps up to the last one that is not rpdask's."""
    return max((number for number, step in enumerate(steps, 1) if not isinstance(step, Estimator)), default=0)


def after_foreign_steps(steps: Sequence[Any], X: Any) -> tuple[Any, Any]:
    """Return a model of rpdask's own that does the rest of what these fitted steps do, and the rows to give it."""
    count = n_foreign(steps)
    _check_in_memory(steps[count - 1], X)
    foreign = make_pipeline(*steps[:count])
    if count < len(steps):
        return make_pipeline(*steps[count:]), foreign.transform(X)
    rest = GivenScores.after(steps[-1])
    return adopt(rest, rest.fitted_for(np.asarray(steps[-1].classes_))), _scores(foreign, X)


def on_row_numbers(steps: Sequence[Any], X: Any, y: Any, weights: Any) -> tuple[Pipeline, Rows]:
    """Return a Pipeline that fits these very steps to the rows of X whose numbers it is given; and all such numbers."""
    count = n_foreign(steps)
    _check_in_memory(steps[count - 1], X)
    first = ForeignSteps(make_pipeline(*steps[:count]), _Given(X, y, weights), gives_scores=count == len(steps))
    rest = steps[count:] or [GivenScores.after(steps[-1])]
    n_rows = X.shape[0] if hasattr(X, "shape") else len(X)
    return make_pipeline(first, *rest), as_rows(np.arange(n_rows, dtype=float)[:, None], y, weights)


def _check_in_memory(step: Any, X: Any) -> None:
    if is_lazy(X) or is_path(X):
        raise InputError(f"A {type(step).__name__} is not one of rpdask's estimators, and needs the rows in memory.")


@dataclass(eq=False, repr=False)
class _Given:
    X: Any
    y: Any
    weights: Any

    def __sklearn_clone__(self) -> "_Given":
        return self


class ForeignSteps(BaseEstimator):
    """Maps a `Dataset` of row numbers to one of what the ``steps`` make of those rows."""

    def __init__(self, steps: Pipeline, given: _Given, gives_scores: bool) -> None:
        self.steps = steps
        self.given = given
        self.gives_scores = gives_scores

    def fit_transform(self, numbers: Dataset) -> Dataset:
        given = self.given
        X, y, weights = _chosen(numbers, given.X, given.y, given.weights)
        if not self.gives_scores:
            return _with_features(numbers, self.steps.fit_transform(X, y))
        weighing = {} if weights is None else {f"{self.steps.steps[-1][0]}__sample_weight": weights}
        return _with_features(numbers, _scores(self.steps.fit(X, y, **weighing), X))

    def transform(self, numbers: Dataset) -> Dataset:
        (X,) = _chosen(numbers, self.given.X)
        return _with_features(numbers, _scores(self.steps, X) if self.gives_scores else self.steps.transform(X))


def _chosen(numbers: Dataset, *values: Any) -> list[Any]:
    rows = in_memory(rows_of(numbers).features_only())[:, 0].astype(np.intp)
    return [None if of_rows is None else _safe_indexing(of_rows, rows) for of_rows in values]


def _with_features(numbers: Dataset, X: Any) -> Dataset:
    rows = rows_of(numbers)
    features = given_rows(X)
    return Dataset(
        replace(features, labels=rows.labels, obs=rows.obs, weights=rows.weights, known_tags=rows.known_tags)
    )


def _has_probabilities(classifier: Any) -> bool:
    """Those of an SVC are fitted afterwards, and it does not predict by them."""
    return hasattr(classifier, "predict_proba") and getattr(classifier, "probability", False) is not True


def _scores(pipeline: Pipeline, X: Any) -> Array:
    """Return a fitted classifier's scores, in the form of a `Head`'s."""
    if _has_probabilities(pipeline[-1]):
        scores = np.log(np.maximum(pipeline.predict_proba(X), TINY, dtype=float))
        scores = np.diff(scores) if scores.shape[1] == 2 else scores
    else:
        scores = np.column_stack([pipeline.decision_function(X)])
    indices = scores.argmax(axis=1) if scores.shape[1] > 1 else (scores[:, 0] > 0).astype(np.intp)
    if not np.array_equal(np.take(pipeline.classes_, indices, mode="clip"), pipeline.predict(X)):
        name = type(pipeline[-1]).__name__
        raise InputError(f"The {name} does not always predict its best-scoring class, so rpdask cannot judge it.")
    return scores


class GivenScores(Classifier):
    """A classifier whose rows are another's scores, so that it has nothing to learn."""

    _cheap_to_vary = ""

    def __init__(self, probability: bool) -> None:
        self.probability = probability

    @classmethod
    def after(cls, classifier: Any) -> "GivenScores":
        if not is_classifier(classifier):
            raise not_a_classifier(type(classifier).__name__)
        return cls(_has_probabilities(classifier))

    def fitted_for(self, classes: Array) -> Fitted:
        width = len(classes) if len(classes) > 2 else 1
        probabilities = Probabilities.of_log_odds(len(classes)) if self.probability else None
        head = Head(np.array(classes.tolist()), LinearScores(np.eye(width), np.zeros(width)), probabilities)
        return Fitted(Model(width, NO_SCHEMA, head=head))

    def _learn(self, data: Rows, variants: Sequence[Any], last: Fitted | None) -> list[Fitted]:
        return [self.fitted_for(data.labelled.classes)]
