"""What all estimators share: checking input against the fit, and lazy or eager output."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial, wraps
from operator import add
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import check_array, column_or_1d
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted, validate_data

from rpdask.algorithms.preparing.units import end_rows, warn_of_units
from rpdask.algorithms.scoring.tallies import count_correct
from rpdask.datasets.dataset import Dataset
from rpdask.datasets.inputs import as_rows, is_lazy
from rpdask.datasets.subsets import with_labels
from rpdask.engine import outputs
from rpdask.engine.passes import run_pass
from rpdask.engine.rows import Rows
from rpdask.errors import InputError, check_count
from rpdask.maps.columns import NoColumns
from rpdask.maps.step import Step
from rpdask.models import heads as decisions
from rpdask.native.jit import Array
from rpdask.native.matrices import is_sparse


class Estimator(BaseEstimator):
    n_features_in_: int
    _schema: dict[str, Any]
    _names_from_file = False
    """Then a frame's columns are matched by name, as a file's are. Otherwise scikit-learn's rules hold."""

    def _check_settings(self) -> None:
        """Refuse what is wrong whatever the data. Commands call this before they read any."""
        if isinstance(seed := getattr(self, "random_state", None), int):
            check_count("random_state", seed, least=0)

    def _as_rows(self, X: Any, y: Any) -> Rows:
        """Values are checked block by block, later."""
        values = X
        if not (_is_plain_matrix(X) or is_sparse(X) or is_lazy(X)):
            values = check_array(X, dtype="numeric", ensure_all_finite=False, estimator=self)
        if y is not None and not is_lazy(y) and np.asarray(y).shape[1:] == (1,):
            y = column_or_1d(y, warn=True)
        return as_rows(values, y)

    def _new_rows(self, X: Any, y: Any = None) -> Rows:
        """Begin a fit: forget the last one, and remember X's columns."""
        self._check_settings()
        data = self._as_rows(X, y)
        for name in [name for name in vars(self) if name.endswith("_") and not name.startswith("_")]:
            delattr(self, name)  # a fit with other settings may not set it again
        self.n_features_in_, self._schema = data.n_features, data.schema
        self._names_from_file = "feature_names" in data.schema
        if self._names_from_file:
            self.feature_names_in_ = data.schema["feature_names"].astype(object)
        elif hasattr(X, "columns"):
            validate_data(self, X._meta if is_lazy(X) else X, skip_check_array=True)
            if hasattr(self, "feature_names_in_"):
                self._schema = {"feature_names": self.feature_names_in_.astype(str)}
        return data

    def _warn_of_units(self, data: Rows, cause: str) -> None:
        warn_of_units(end_rows(data), self._schema, cause)

    def _rows(self, X: Any, y: Any = None) -> Rows:
        """X with the columns of the fit."""
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        data, is_frame = self._as_rows(X, y), hasattr(X, "columns")
        strict = hasattr(self, "feature_names_in_") and not self._names_from_file
        if is_frame and not strict and "feature_names" in self._schema:
            data = replace(data, schema={"feature_names": np.array(list(map(str, X.columns)))})
        elif is_frame or (strict and not is_lazy(X)):
            validate_data(self, X._meta if is_lazy(X) else X, reset=False, skip_check_array=True)
        data = Dataset(data).align(self)._rows if data.schema else data
        if data.n_features != self.n_features_in_:
            expected = f"{type(self).__name__} is expecting {self.n_features_in_} features as input"
            raise InputError(f"X has {data.n_features} features, but {expected}.")
        return data

    def __sklearn_is_fitted__(self) -> bool:
        raise NotImplementedError

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.pairwise = getattr(self, "kernel", None) == "precomputed"
        return tags


def _is_plain_matrix(X: Any) -> bool:
    return isinstance(X, np.ndarray) and X.ndim == 2 and X.size > 0 and X.dtype.kind in "biuf"


def output(X: Any, data: Rows, name: str, finish: outputs.Finish = outputs.unchanged) -> Any:
    """Lazy for lazy X, else in memory."""
    return outputs.lazy(data, name, finish) if is_lazy(X) else outputs.in_memory(data, finish)


def transformed(X: Any, data: Rows) -> Any:
    return Dataset(replace(data, schema={})) if isinstance(X, Dataset) else output(X, data, "transform")


def _lazy_stays_lazy(wrapped: Any) -> Any:
    """scikit-learn's ``set_output`` would gather a lazy result into a frame."""

    @wraps(wrapped)
    def method(self: Any, X: Any, *args: Any, **kwargs: Any) -> Any:
        return (wrapped.__wrapped__ if is_lazy(X) else wrapped)(self, X, *args, **kwargs)

    return method


class LazyTransformerMixin(ClassNamePrefixFeaturesOutMixin, TransformerMixin):
    def __init_subclass__(cls, **settings: Any) -> None:
        super().__init_subclass__(**settings)
        for name in {"transform", "fit_transform"} & vars(cls).keys():
            setattr(cls, name, _lazy_stays_lazy(vars(cls)[name]))


class Transformer(LazyTransformerMixin, Estimator):
    """A subclass fits its settings in ``_fit``, and builds its map from them in ``_step``."""

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "n_components_")

    def _fit(self, data: Rows) -> None:
        raise NotImplementedError

    def _step(self) -> Step:
        raise NotImplementedError

    def _mixer(self, lazy: bool) -> str | None:
        """What to call this map in a warning about the columns' units, if it looks for them."""
        return None

    def _checked_rows(self, X: Any) -> Rows:
        data = self._new_rows(X)
        if mixer := self._mixer(is_lazy(X)):
            self._warn_of_units(data, mixer)
        return data

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fix the map for data like X. ``y`` is ignored."""
        data = self._checked_rows(X)
        if not is_lazy(X):
            outputs.in_memory(data.map(NoColumns()))  # only to check the values
        self._fit(data)
        return self

    def _fit_quietly(self, data: Rows) -> Self:
        """For a classifier, which gives any warning once."""
        self._fit(self._new_rows(Dataset(replace(data, schema={}))))
        return self

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        data = self._checked_rows(X)
        self._fit(data)
        return transformed(X, data.map(self._step()))

    def transform(self, X: Any) -> Any:
        """The mapped rows: a lazy Dask array for a Dask array, a lazy `Dataset` for a `Dataset`."""
        return transformed(X, self._rows(X).map(self._step()))

    @property
    def _n_features_out(self) -> int:
        return self._step().width

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


class Classifier(ClassifierMixin, Estimator):
    """A subclass gives, in ``_scoring``, the maps from rows to scores."""

    classes_: Array
    _cheap_to_vary: ClassVar[str | None] = None
    """The one setting in which models may differ in ``_fit_together``."""

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "classes_")

    def _fit_together(self, models: Sequence[Any], X: Any, y: Any = None) -> None:
        """Fit ``models``, the first of which is this one."""
        raise NotImplementedError

    def _scoring(self) -> list[Step]:
        raise NotImplementedError

    @property
    def _decide(self) -> decisions.Rule:
        return decisions.best_codes

    @property
    def _probabilities(self) -> Callable[[Array], Array] | None:
        """From scores to probabilities."""
        return decisions.probabilities

    def _gives_probabilities(self) -> bool:
        return True

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn from X and its labels; a `Dataset` brings its own."""
        self._fit_together([self], X, y)
        return self

    def _training_rows(self, models: Sequence[Any], X: Any, y: Any) -> Rows:
        data, *_ = [model._new_rows(X, y) for model in models]
        if len(classes := data.labelled.classes) < 2:
            raise InputError(f"Training needs two classes or more, but there is only one class, {classes[0].item()!r}.")
        return with_labels(data)

    def _scores(self, X: Any, y: Any = None) -> Rows:
        return self._rows(X, y).map(*self._scoring())

    def decision_function(self, X: Any) -> Any:
        """One score a class, highest for the predicted one; for two classes, one score, positive for the second."""
        return output(X, self._scores(X), "scores", decisions.decision_values)

    def predict(self, X: Any) -> Any:
        """Each row's class: a lazy Dask array for a Dask array or a `Dataset`, else a NumPy array."""
        return output(X, self._scores(X), "predict", partial(decisions.classes_by, self._decide, self.classes_))

    @available_if(lambda self: self._gives_probabilities())
    def predict_proba(self, X: Any) -> Any:
        """Each class's probability."""
        scores = self._scores(X)
        if self._probabilities is None:
            raise InputError("The model was fitted without probability=True. Fit it again.")
        return output(X, scores, "probabilities", self._probabilities)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The accuracy."""
        if sample_weight is not None:
            return super().score(X, X.y if y is None and isinstance(X, Dataset) else y, sample_weight)
        scores = with_labels(self._scores(X, y))
        places = places_among(scores.labelled.classes, self.classes_)
        return run_pass(scores, count_correct, add, self._decide, places, name="evaluate") / scores.n_rows


def places_among(true: Array, known: Array) -> Array:
    """For each of the data's classes its place among the model's, or -1."""
    if "U" not in (true.dtype.kind, known.dtype.kind):
        true, known = (own.astype(np.result_type(true, known)) for own in (true, known))
    by_text, by_number = {str(name): place for place, name in enumerate(known.tolist())}, {}
    with suppress(ValueError):  # a number may be spelt another way, such as 1.0 or +1
        by_number = {number: place for place, number in enumerate(known.astype(float).tolist())}

    def place_of(name: Any) -> int:
        with suppress(ValueError):
            if str(name) not in by_text and "U" in (true.dtype.kind, known.dtype.kind):
                return by_number.get(float(name), -1)
        return by_text.get(str(name), -1)

    return np.array(list(map(place_of, true.tolist())))
