"""What all estimators share: checking input against the fit, seeds, and lazy or eager output."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import check_array, column_or_1d
from sklearn.utils.validation import check_is_fitted, validate_data

from rpdask.data.matrices import is_sparse
from rpdask.engine import outputs
from rpdask.engine.dataset import Dataset
from rpdask.engine.inputs import as_rows, is_lazy
from rpdask.engine.rows import Rows
from rpdask.engine.subsets import with_labels
from rpdask.errors import InputError, check_count
from rpdask.estimators.loops import decisions
from rpdask.estimators.loops.confusion import count_confusions
from rpdask.maps.columns import NoColumns
from rpdask.maps.step import Step
from rpdask.native.jit import Array


class Estimator(BaseEstimator):
    n_features_in_: int
    _schema: dict[str, Any]

    def _check_settings(self) -> None:
        """Refuse what is wrong whatever the data. Commands call this before they read any."""
        if isinstance(seed := getattr(self, "random_state", None), int):
            check_count("random_state", seed, least=0)

    def _rows(self, X: Any, y: Any = None, *, fitting: bool = False) -> Rows:
        """Check X, and when ``fitting`` remember its columns. Values are checked block by block, later."""
        if fitting:
            self._check_settings()
        else:
            check_is_fitted(self)
            X = X.align(self) if isinstance(X, Dataset) else X
        values = X
        if not (is_lazy(X) or is_sparse(X) or _is_plain_matrix(X)):
            values = check_array(X, dtype="numeric", ensure_all_finite=False, estimator=self)
        if y is not None and not is_lazy(y):
            y = column_or_1d(y, warn=True) if np.asarray(y).shape[1:] == (1,) else y
        data = as_rows(values, y)
        if (
            not fitting
            and hasattr(X, "columns")
            and not hasattr(self, "feature_names_in_")
            and "feature_names" in self._schema
        ):
            return (
                Dataset(replace(data, schema={"feature_names": np.array(list(map(str, X.columns)))})).align(self)._rows
            )
        if fitting:
            for name in [name for name in vars(self) if name.endswith("_") and not name.startswith("_")]:
                delattr(self, name)  # a fit with other settings may not set it again
            self.n_features_in_, self._schema = data.n_features, data.schema
            if hasattr(X, "columns") and all(isinstance(name, str) for name in X.columns):
                self._schema = {"feature_names": np.array(list(X.columns))}
        elif data.n_features != self.n_features_in_ and not hasattr(X, "columns"):
            expected = f"{type(self).__name__} is expecting {self.n_features_in_} features as input"
            raise InputError(f"X has {data.n_features} features, but {expected}.")
        if hasattr(X, "columns") or (hasattr(self, "feature_names_in_") and not is_lazy(X)):
            validate_data(self, X._meta if is_lazy(X) else X, reset=fitting, skip_check_array=True)
        return data

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


def _is_plain_matrix(X: Any) -> bool:
    return isinstance(X, np.ndarray) and X.ndim == 2 and X.size > 0 and X.dtype.kind in "biuf"


def output(X: Any, data: Rows, name: str, finish: outputs.Finish = outputs.unchanged) -> Any:
    """Lazy for lazy X, else in memory."""
    return outputs.lazy(data, name, finish) if is_lazy(X) else outputs.in_memory(data, finish)


def transformed(X: Any, data: Rows) -> Any:
    return Dataset(replace(data, schema={})) if isinstance(X, Dataset) else output(X, data, "transform")


class Transformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator):
    """A subclass fits its settings in ``_fit``, and builds its map from them in ``_step``."""

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "n_components_")

    def _fit(self, data: Rows) -> None:
        raise NotImplementedError

    def _step(self) -> Step:
        raise NotImplementedError

    def fit(self, X: Any, y: Any = None) -> Any:
        """Fix the map for data like X. ``y`` is ignored."""
        data = self._rows(X, fitting=True)
        if not is_lazy(X):
            outputs.in_memory(data.map(NoColumns()))  # only to check the values
        self._fit(data)
        return self

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        data = self._rows(X, fitting=True)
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

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "classes_")

    def _scoring(self) -> list[Step]:
        raise NotImplementedError

    @property
    def _decide(self) -> decisions.Rule:
        return decisions.best_codes

    def _training_rows(self, X: Any, y: Any) -> Rows:
        data = with_labels(self._rows(X, y, fitting=True))
        if len(classes := data.labelled.classes) < 2:
            raise InputError(
                f"Training needs at least two classes, but there is only one class, {classes[0].item()!r}."
            )
        return data

    def _scores(self, X: Any, y: Any = None) -> Rows:
        return self._rows(X, y).map(*self._scoring())

    def decision_function(self, X: Any) -> Any:
        """One score a class, highest for the predicted one; for two classes, one score, positive for the second."""
        return output(X, self._scores(X), "scores", decisions.decision_values)

    def predict(self, X: Any) -> Any:
        """Each row's class: a lazy Dask array for a Dask array or a `Dataset`, else a NumPy array."""
        return output(X, self._scores(X), "predict", partial(decisions.classes_by, self._decide, self.classes_))

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The accuracy."""
        if sample_weight is not None:
            return super().score(X, y, sample_weight)
        scores = with_labels(self._scores(X, y))
        hits = same_class(scores.labelled.classes, self.classes_)
        return float(count_confusions(scores, self._decide, len(self.classes_))[hits].sum() / scores.n_rows)


def same_class(true: Array, known: Array) -> Array:
    """For each of the data's classes and each of the model's, whether they are one."""
    if (true.dtype.kind == "U") != (known.dtype.kind == "U"):
        true, known = true.astype(str), known.astype(str)
    same = true[:, None] == known
    with suppress(ValueError):  # a number may be spelt another way, such as 1.0 or +1
        return (
            np.where(same.any(axis=1)[:, None], same, true.astype(float)[:, None] == known.astype(float))
            if true.dtype.kind == "U"
            else same
        )
    return same
