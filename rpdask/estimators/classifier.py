"""What all classifiers share."""

from collections.abc import Sequence
from typing import Any, ClassVar, Self

from sklearn.base import ClassifierMixin
from sklearn.utils.metaestimators import available_if

from rpdask.algorithms.scoring.baseline_check import warn_if_no_better
from rpdask.algorithms.scoring.tallies import accuracy
from rpdask.algorithms.scoring.trials import rows_to_judge
from rpdask.datasets.counting import labelled_rows
from rpdask.datasets.giveaways import warn_of_giveaways
from rpdask.datasets.inputs import is_lazy
from rpdask.engine.rows import Rows
from rpdask.errors import InputError
from rpdask.estimators.attributes import FittedField
from rpdask.estimators.base import Estimator, adopt, check_settings, fitted_of, output
from rpdask.estimators.kept_decisions import with_positive_class
from rpdask.models.heads import decision_values
from rpdask.models.model import Fitted


class Classifier(ClassifierMixin, Estimator):
    """A subclass hands its settings to an algorithm in ``_learn``."""

    classes_ = FittedField("model.head.classes")
    intercept_ = FittedField("model.head.scores.intercepts")
    thresholds_ = FittedField("model.head.thresholds", optional=True)
    _cheap_to_vary: ClassVar[str]
    """The one setting in which models that are fitted together may differ."""

    def _learn(self, data: Rows, variants: Sequence[Any], last: Fitted | None) -> list[Fitted]:
        """A fit for each of ``variants``, the first of which is this estimator. ``last`` is its earlier fit."""
        raise NotImplementedError

    def _labelled(self, data: Rows) -> Rows:
        return labelled_rows(data)

    def _gives_probabilities(self) -> bool:
        return True

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn from X and its labels. A row of weight 3 counts as three rows. A `Dataset` brings its own of both."""
        train = fit_together([self], X, y, sample_weight)
        if not is_lazy(X):  # or the check would cost another reading
            warn_if_no_better(self._fitted.model, train)
        return self

    def _scores(self, X: Any) -> Rows:
        return self._known_rows(X).map(*self._fitted.model.scoring)

    def decision_function(self, X: Any) -> Any:
        """One score a class, highest for the predicted one; for two classes, one score, positive for the second."""
        return output(X, self._scores(X), "scores", decision_values)

    def predict(self, X: Any) -> Any:
        """Each row's class, or a 0 or 1 for each tag. It is a lazy Dask array for a Dask array or a `Dataset`."""
        return output(X, self._scores(X), "predict", self._fitted.model.required_head.predict)

    @available_if(lambda self: self._gives_probabilities())
    def predict_proba(self, X: Any) -> Any:
        """Each class's probability."""
        scores, head = self._scores(X), self._fitted.model.required_head
        if head.probabilities is None:
            raise InputError("The model was fitted without probability=True. Fit it again.")
        return output(X, scores, "probabilities", head.chances)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The accuracy."""
        data = rows_to_judge(self._known_rows(X, y, sample_weight), self._fitted.model.required_head)
        return accuracy(data, self._fitted.model)


def fit_together(variants: Sequence[Classifier], X: Any, y: Any = None, weights: Any = None) -> Rows:
    """Fit classifiers that differ only in their `cheap_setting`, in shared passes. Return the training rows."""
    first = variants[0]
    last = fitted_of(first) if getattr(first, "warm_start", False) and first.__sklearn_is_fitted__() else None
    for variant in variants[1:]:
        check_settings(variant)
    data = first._labelled(first._new_rows(X, y, weights))
    warn_of_giveaways(data)
    if len(classes := data.labelled.classes) < 2:
        raise InputError(f"Training needs two classes or more, but there is only one class, {classes[0].item()!r}.")
    for variant, fitted in zip(variants, first._learn(data, variants, last), strict=True):
        adopt(variant, with_positive_class(fitted, data.labelled))
    return data


def cheap_setting(estimator: Any) -> str | None:
    return estimator._cheap_to_vary if isinstance(estimator, Classifier) else None
