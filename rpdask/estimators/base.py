"""What all estimators share: checking input against the fit, and holding what was fitted.

An estimator's state is one `Fitted`. The functions at the end are the only way in which other code reaches it.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import check_array, column_or_1d
from sklearn.utils.validation import check_is_fitted, validate_data

from rpdask.datasets.dataset import aligned
from rpdask.datasets.inputs import as_rows, is_lazy
from rpdask.engine import outputs
from rpdask.engine.rows import Rows
from rpdask.errors import InputError, check_count
from rpdask.estimators.attributes import fitted_attributes
from rpdask.models.model import Fitted
from rpdask.models.schemas import Schema, trained_columns
from rpdask.native.jit import Array
from rpdask.native.matrices import is_sparse


class Estimator(BaseEstimator):
    _fitted: Fitted

    def _check_settings(self) -> None:
        """Refuse what is wrong whatever the data."""
        if isinstance(seed := getattr(self, "random_state", None), int):
            check_count("random_state", seed, least=0)

    def _adopt(self, fitted: Fitted) -> None:
        self._fitted = fitted
        self.__dict__.update(fitted_attributes(type(self), fitted))

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_schema" in state:
            raise InputError("This pickle is of an older rpdask. Load it with that version, and use rpdask.save.")
        super().__setstate__(state)

    def _as_rows(self, X: Any, y: Any, weights: Any = None) -> Rows:
        """X, y and the weights as the engine takes them. X's values are checked later, block by block."""
        if not (_is_plain_matrix(X) or is_sparse(X) or is_lazy(X)):
            X = check_array(X, dtype="numeric", ensure_all_finite=False, estimator=self)
        if y is not None and not is_lazy(y) and np.asarray(y).shape[1:] == (1,):
            y = column_or_1d(y, warn=True)
        return as_rows(X, y, weights)

    def _new_rows(self, X: Any, y: Any = None, weights: Any = None) -> Rows:
        """Begin a fit. The last one is forgotten, so that a failure leaves no stale step in a Pipeline."""
        self._check_settings()
        data = self._as_rows(X, y, weights)
        for name in [name for name in vars(self) if name == "_fitted" or (name[-1] == "_" and name[0] != "_")]:
            del self.__dict__[name]
        if (names := _names_of_frame(X)) is None:
            return data
        return replace(data, schema={"feature_names": names, "from_frame": True})

    def _known_rows(self, X: Any, y: Any = None, weights: Any = None) -> Rows:
        """X with the columns of the fit. A frame's are matched by name if the fit's came from a file."""
        model, data, is_frame = fitted_of(self).model, self._as_rows(X, y, weights), hasattr(X, "columns")
        from_frame = "from_frame" in model.schema
        if is_frame and "feature_names" in model.schema and not from_frame:
            data = replace(data, schema={"feature_names": np.array(list(map(str, X.columns)))})
        elif is_frame or (from_frame and not is_lazy(X)):
            validate_data(self, X._meta if is_lazy(X) else X, reset=False, skip_check_array=True)
        data = aligned(data, model.schema, model.n_features) if data.schema else data
        if data.n_features != model.n_features:
            expected = f"{type(self).__name__} is expecting {model.n_features} features as input"
            raise InputError(f"X has {data.n_features} features, but {expected}.")
        return data

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_fitted")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.pairwise = getattr(self, "kernel", None) == "precomputed"
        return tags


def _is_plain_matrix(X: Any) -> bool:
    return isinstance(X, np.ndarray) and X.ndim == 2 and X.size > 0 and X.dtype.kind in "biuf"


def _names_of_frame(X: Any) -> Array | None:
    """If scikit-learn takes its columns for names."""
    if not hasattr(X, "columns"):
        return None
    validate_data(probe := BaseEstimator(), X._meta if is_lazy(X) else X, skip_check_array=True)
    return probe.feature_names_in_.astype(str) if hasattr(probe, "feature_names_in_") else None


def output(X: Any, data: Rows, name: str, finish: outputs.Finish = outputs.unchanged) -> Any:
    """Lazy for lazy X, else in memory."""
    return outputs.lazy(data, name, finish) if is_lazy(X) else outputs.in_memory(data, finish)


def check_settings(estimator: Estimator) -> None:
    """Commands call this before they read any data."""
    estimator._check_settings()


def fitted_of(estimator: Estimator) -> Fitted:
    if not estimator.__sklearn_is_fitted__():
        check_is_fitted(estimator)
    return estimator._fitted


def rows_for(estimator: Estimator, X: Any, y: Any = None, weights: Any = None) -> Rows:
    return estimator._known_rows(X, y, weights)


def adopt(estimator: Estimator, fitted: Fitted) -> Any:
    """Returns the estimator, which is now fitted."""
    estimator._adopt(fitted)
    return estimator


@trained_columns.register
def _(estimator: Estimator) -> tuple[Schema, int]:
    model = fitted_of(estimator).model
    return model.schema, model.n_features
