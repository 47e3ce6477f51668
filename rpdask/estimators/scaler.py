"""Scaling as an estimator."""

from typing import Any, Self

from sklearn.base import OneToOneFeatureMixin

from rpdask.algorithms.preparing.scalers import SCALERS, fit_scaler
from rpdask.engine.rows import Rows
from rpdask.errors import InputError, check_choice
from rpdask.estimators.attributes import FittedField
from rpdask.estimators.transformer import MapOfAKind
from rpdask.maps.columns import Densify
from rpdask.maps.step import Step
from rpdask.native.jit import Array


class Scaler(MapOfAKind):
    """Rescale columns or rows, with statistics from at most one pass. Sparse rows stay sparse.

    Parameters
    ----------
    kind : str
        "standard": each number column to unit variance; indicators and a table's word counts stay as they are.
        "maxabs": each column into -1 to 1. "l2": each row to unit length.
        "tfidf": ``1 + log(count)`` times the smoothed inverse document frequency, then unit length.
        "lognorm": each row to a total of 10,000, then ``log1p``. "log": for a table of counts, the signed ``log1p``
        of each number column, then unit variance; indicators stay as they are.
    center : bool or "auto"
        Whether "standard" also subtracts the means. "auto" does, but among more than 256 sparse number columns
        only for those that are mostly not zero. True makes sparse rows dense.

    Attributes
    ----------
    mean_ : array or None
        What is subtracted from each column.
    scale_ : array or None
        What each column is divided by.
    idf_ : array or None

    Examples
    --------
    >>> Scaler().fit_transform([[1, 10], [3, 10]])
    array([[-1.,  0.],
           [ 1.,  0.]])
    """

    mean_ = FittedField("model.steps.0.means", optional=True)
    scale_ = FittedField("model.steps.0.scales", optional=True)
    idf_ = FittedField("model.steps.0.idf", optional=True)

    def __init__(self, kind: str = "standard", *, center: bool | str = "auto") -> None:
        self.kind = kind
        self.center = center

    def set_params(self, **params: Any) -> Self:
        """``with_mean`` stands for ``center``: scikit-learn's checks set it on any class of this name."""
        return super().set_params(
            **{"center" if name == "with_mean" else name: value for name, value in params.items()}
        )

    def _check_settings(self) -> None:
        check_choice("The kind of scaling", self.kind, SCALERS)
        if self.center not in (True, False, "auto") or (self.center is True and self.kind != "standard"):
            raise InputError(f"center must be 'auto' or False, or with 'standard' also True; got {self.center!r}.")

    def _fit_step(self, data: Rows) -> Step:
        return fit_scaler(self.kind, None if self.center == "auto" else bool(self.center), data)

    def _serves_a_classifier(self, y: Any) -> bool:
        return True

    def _mapped(self, data: Rows) -> Rows:
        mapped = super()._mapped(data)
        return mapped.map(Densify(mapped.n_features)) if self.center is True else mapped

    def _kind_of(self, step: Step) -> str:
        return self.kind

    def get_feature_names_out(self, input_features: object = None) -> Array:
        """The input's names."""
        return OneToOneFeatureMixin.get_feature_names_out(self, input_features)
