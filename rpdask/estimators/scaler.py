"""Scaling as an estimator."""

from typing import Any, Self

import numpy as np
from sklearn.base import OneToOneFeatureMixin

from rpdask.algorithms.preparing.scalers import document_frequencies, largest_magnitudes, means_and_deviations
from rpdask.engine.rows import Rows
from rpdask.errors import InputError, check_choice
from rpdask.estimators.base import Transformer
from rpdask.maps.scalers import LogNorm, ScaleColumns, TfIdf, UnitLength
from rpdask.maps.step import Step
from rpdask.native.jit import Array

KINDS = ("standard", "maxabs", "l2", "tfidf", "lognorm")
_WIDEST_CENTRED_SPARSE = 2**16


class Scaler(Transformer):
    """Rescale columns or rows, with statistics from at most one pass. Sparse rows stay sparse unless centred.

    Parameters
    ----------
    kind : str
        "standard": each column to unit variance. "maxabs": each column into -1 to 1. "l2": each row to unit
        length. "tfidf": ``1 + log(count)`` times the smoothed inverse document frequency, then unit length.
        "lognorm": each row to a total of 10,000, then ``log1p``.
    center : bool or "auto"
        Whether "standard" also subtracts the means. "auto" does if the training data is dense.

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

    mean_: Array | None
    scale_: Array | None
    idf_: Array | None

    def __init__(self, kind: str = "standard", *, center: bool | str = "auto") -> None:
        self.kind = kind
        self.center = center

    def set_params(self, **params: Any) -> Self:
        """``with_mean`` stands for ``center``: scikit-learn's checks set it on any class of this name."""
        return super().set_params(
            **{"center" if name == "with_mean" else name: value for name, value in params.items()}
        )

    def _check_settings(self) -> None:
        check_choice("The kind of scaling", self.kind, KINDS)
        if self.center not in (True, False, "auto") or (self.center is True and self.kind != "standard"):
            raise InputError(f"center must be 'auto' or False, or with 'standard' also True; got {self.center!r}.")

    def _fit(self, data: Rows) -> None:
        self.mean_ = self.scale_ = self.idf_ = None
        if self.kind == "standard":
            means, deviations, sparse = means_and_deviations(data)
            varies = deviations > 1e-13 * np.abs(means)  # by more than rounding
            self.scale_ = np.where(varies, deviations, 1.0)
            self.mean_ = means if (not sparse if self.center == "auto" else self.center) else None
            if sparse and self.mean_ is not None and data.n_features > _WIDEST_CENTRED_SPARSE:
                raise InputError("Centring would make these wide sparse rows dense. Leave center at 'auto'.")
        elif self.kind == "maxabs":
            largest = largest_magnitudes(data)
            self.scale_ = np.where(largest > 0, largest, 1.0)
        elif self.kind == "tfidf":
            self.idf_ = 1 + np.log((1 + data.n_rows) / (1 + document_frequencies(data)))
        self.kind_, self.n_components_ = self.kind, data.n_features

    def _step(self) -> Step:
        if self.scale_ is not None:
            return ScaleColumns(1 / self.scale_, self.mean_)
        if self.idf_ is not None:
            return TfIdf(self.idf_)
        return (UnitLength if self.kind_ == "l2" else LogNorm)(self.n_features_in_)

    def get_feature_names_out(self, input_features: object = None) -> Array:
        """The input's names."""
        return OneToOneFeatureMixin.get_feature_names_out(self, input_features)
