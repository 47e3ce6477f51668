"""What all estimators share: checking input against the fit, and holding what was fitted.

An estimator's state is one `Fitted`. The functions at the end are the only way in which other code reaches it.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import is_dataclass, replace
from functools import reduce
from inspect import signature
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import check_array, column_or_1d
from sklearn.utils.validation import check_is_fitted, validate_data

from rpdask.datasets.alignment import rows_of_model
from rpdask.datasets.dataset import Dataset
from rpdask.datasets.inputs import is_lazy
from rpdask.datasets.training_columns import with_training_means, without_rare_values
from rpdask.encoding.columns import Number, Words
from rpdask.encoding.schema import NO_SCHEMA, Schema, trained_columns
from rpdask.encoding.tags import are_tags
from rpdask.engine import outputs
from rpdask.engine.rows import Rows
from rpdask.errors import InputError, check_count
from rpdask.ingestion.ingest import dataset_at
from rpdask.ingestion.objects import frame_names, given_rows, is_path, is_table, is_text_column
from rpdask.models.model import Fitted, Model
from rpdask.native.matrices import is_sparse
from rpdask.readers.matrices.anndata import is_anndata
from rpdask.readers.options import Options
from rpdask.store.paths import matches


class FittedField:
    """A public attribute that is a field of the `Fitted`, found by a path such as "model.head.classes".

    Its value lies in the estimator's ``vars``, as scikit-learn's tools expect. Setting it changes the model.
    """

    def __init__(self, path: str, optional: bool = False) -> None:
        """An ``optional`` one is None where the fit has no such field. Any other is then absent."""
        self.path = path.split(".")
        self.optional = optional

    def __set_name__(self, _: type, name: str) -> None:
        self.name = name

    def __get__(self, estimator: Any, _: type | None = None) -> Any:
        if estimator is not None and self.name not in vars(estimator):
            raise AttributeError(f"{type(estimator).__name__!r} object has no attribute {self.name!r}")
        return self if estimator is None else vars(estimator)[self.name]

    def __set__(self, estimator: Any, value: Any) -> None:
        state = vars(estimator)
        state[self.name] = value
        with suppress(AttributeError, KeyError, TypeError):  # it is not fitted, or its fit has no such field
            state["_fitted"] = _with_field(state["_fitted"], self.path, value)


def fitted_attributes(kind: type, fitted: Fitted) -> dict[str, Any]:
    """Return what an estimator of this class shows of its fit."""
    schema = fitted.model.schema
    names = [column.name for column in schema.columns] or schema.feature_names
    found: dict[str, Any] = {"n_features_in_": len(schema.columns) or fitted.model.n_features}
    if names is not None:
        found["feature_names_in_"] = np.array(names, object)
    for name, view in _views_of(kind).items():
        found |= {name: None} if view.optional else {}
        with suppress(AttributeError, KeyError):
            found[name] = reduce(_field_of, view.path, fitted)
    return found


def _views_of(kind: type) -> dict[str, FittedField]:
    return {name: view for base in kind.__mro__ for name, view in vars(base).items() if isinstance(view, FittedField)}


def _field_of(whole: Any, name: str) -> Any:
    if isinstance(whole, dict):
        return whole[name]
    return whole[int(name)] if name.isdecimal() else getattr(whole, name)


def _with_field(whole: Any, path: list[str], value: Any) -> Any:
    name, *rest = path
    part = _with_field(_field_of(whole, name), rest, value) if rest else value
    if isinstance(whole, dict):
        return whole | {name: part}
    if name.isdecimal():
        return (*whole[: int(name)], part, *whole[int(name) + 1 :])
    return replace(whole, **{name: part}) if is_dataclass(whole) else whole._replace(**{name: part})  # type: ignore[type-var]


class Estimator(BaseEstimator):
    _fitted: Fitted
    _hides_rare_values = True

    def _check_settings(self) -> None:
        """Refuse what is wrong whatever the data."""
        if isinstance(seed := getattr(self, "random_state", None), int):
            check_count("random_state", seed, least=0)

    def _adopt(self, fitted: Fitted) -> None:
        self._fitted = fitted
        self.__dict__.update(fitted_attributes(type(self), fitted))

    def _as_rows(self, X: Any, y: Any, weights: Any = None, model: Model | None = None) -> Rows:
        """X, y and the weights as the engine takes them. X's values are checked later, block by block."""
        if is_path(X):
            X = opened(X, model)
        if not (_is_plain_matrix(X) or is_sparse(X) or _brings_its_columns(X)):
            X = check_array(X, dtype="numeric", ensure_all_finite=False, estimator=self)
        if y is not None and not is_lazy(y) and not are_tags(y) and np.asarray(y).shape[1:] == (1,):
            y = column_or_1d(y, warn=True)
        return given_rows(X, y, weights, model)

    def _training_rows(self, X: Any, y: Any = None, weights: Any = None) -> Rows:
        """Return the rows of a fit, before anything is learnt from them."""
        self._check_settings()
        data = self._as_rows(X, y, weights)
        names = frame_names(X)
        columns = data.schema.columns
        if names is None or any(type(column) is not Number for column in columns) or 0 < len(columns) < len(names):
            return data
        return replace(data, schema=replace(data.schema, from_frame=True)) if _has_names(X) else data

    def _forget_fit(self) -> None:
        """So that a failure leaves no stale step in a Pipeline."""
        for name in [name for name in vars(self) if name == "_fitted" or (name[-1] == "_" and name[0] != "_")]:
            del self.__dict__[name]

    def _begin_fit(self, data: Rows) -> Rows:
        """Fit the table's encoding."""
        self._forget_fit()
        data = with_training_means(data)
        return without_rare_values(data) if self._hides_rare_values else data

    def _new_rows(self, X: Any, y: Any = None, weights: Any = None) -> Rows:
        return self._begin_fit(self._training_rows(X, y, weights))

    def _model_for(self, X: Any) -> Model:
        """A table's columns go by name. Those of a frame of numbers go by position, once scikit-learn has agreed."""
        model = fitted_of(self).model
        schema = model.schema
        names = frame_names(X)
        is_matrix = _is_plain_matrix(X) or not _brings_its_columns(X)
        if (names or is_matrix) if schema.from_frame else (names and not schema.is_named):
            validate_data(self, X._meta if is_lazy(X) else X, reset=False, skip_check_array=True)
        if names and schema.from_frame and names != [column.name for column in model.encoder.columns]:
            return replace(model, schema=replace(schema, headless=True))
        return model

    def _known_rows(self, X: Any, y: Any = None, weights: Any = None) -> Rows:
        """X with the columns of the fit."""
        model = self._model_for(X)
        return rows_of_model(self._as_rows(X, y, weights, model), model, type(self).__name__)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_fitted")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.pairwise = getattr(self, "kernel", None) == "precomputed"
        return tags


def given_settings(estimator: Estimator, names: Iterable[str]) -> list[str]:
    """Return those of these parameters that do not have their defaults, as ``name=value``."""
    defaults = signature(type(estimator)).parameters
    values = {name: getattr(estimator, name) for name in names}
    return [f"{name}={value!r}" for name, value in values.items() if value != defaults[name].default]


def check_unused(estimator: Estimator, names: Iterable[str], reason: str) -> None:
    """Refuse these parameters, unless they have their defaults. ``reason`` says when they have no effect."""
    for setting in given_settings(estimator, names):
        raise InputError(f"{setting} has no effect {reason}. Leave it out.")


def opened(path: Any, model: Model | None, keep: Sequence[str] = ()) -> Dataset:
    """Return the rows of a store, or of files that are read as the model's training file was."""
    if model and model.schema.of_kind(Words) and isinstance(path, str) and not matches(path):
        raise InputError(f"There is no file {path[:80]!r}. To classify one text, put it in a list.")
    return dataset_at(path, Options(keep=keep, trained=model.schema if model else NO_SCHEMA))


def _brings_its_columns(X: Any) -> bool:
    return is_table(X) or is_anndata(X) or is_lazy(X) or is_path(X) or is_text_column(X)


def _is_plain_matrix(X: Any) -> bool:
    return isinstance(X, np.ndarray) and X.ndim == 2 and X.size > 0 and X.dtype.kind in "biuf"


def _has_names(frame: Any) -> bool:
    """Return whether scikit-learn takes its columns for names."""
    probe = BaseEstimator()
    validate_data(probe, frame._meta if is_lazy(frame) else frame, skip_check_array=True)
    return hasattr(probe, "feature_names_in_")


def output(X: Any, data: Rows, name: str, finish: outputs.Finish = outputs.unchanged) -> Any:
    """Return the mapped rows: lazy for lazy X, else in memory."""
    return outputs.lazy(data, name, finish) if is_lazy(X) else outputs.in_memory(data, finish)


def check_settings(estimator: Estimator) -> None:
    """Commands call this before they read any data."""
    estimator._check_settings()


def fitted_of(estimator: Estimator) -> Fitted:
    if not estimator.__sklearn_is_fitted__():
        check_is_fitted(estimator)
    return estimator._fitted


def training_rows(estimator: Estimator, X: Any, y: Any = None, weights: Any = None) -> Rows:
    """Return the rows as its ``fit`` would take them. The estimator is left as it is."""
    return estimator._training_rows(X, y, weights)


def rows_for(estimator: Estimator, X: Any, y: Any = None, weights: Any = None) -> Rows:
    return estimator._known_rows(X, y, weights)


def adopt(estimator: Estimator, fitted: Fitted) -> Any:
    """Return the estimator, which is now fitted."""
    estimator._adopt(fitted)
    return estimator


@trained_columns.register
def _(estimator: Estimator) -> tuple[Schema, int]:
    model = fitted_of(estimator).model
    return model.schema, model.n_features
