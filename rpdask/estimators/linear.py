"""Classifiers that are linear in the rows, with or without a projection."""

from typing import Any

import numpy as np

from rpdask.engine.dataset import Dataset
from rpdask.engine.rows import Rows
from rpdask.errors import check_choice
from rpdask.estimators.base import Classifier
from rpdask.estimators.projection import RandomProjection
from rpdask.maps.projections import PROJECTIONS
from rpdask.maps.projections.base import Precise
from rpdask.maps.scores import LinearScores
from rpdask.maps.step import Step
from rpdask.native.jit import Array

_MAX_STORED_WEIGHTS, _MAX_LIFTED_WEIGHTS = 2**24, 2**29


class LinearClassifier(Classifier):
    projection: Any
    projection_: RandomProjection | None

    def _compress(self, data: Rows, n_components: Any, seed: int) -> Rows:
        check_choice("The projection", self.projection, PROJECTIONS)
        self.projection_ = None
        if n_components is None:
            return data
        self.projection_ = RandomProjection(n_components, kind=self.projection, random_state=seed).fit(Dataset(data))
        return data.map(Precise(self.projection_._step()))

    def _set_model(self, classes: Array, weights: Array, intercepts: Array) -> None:
        """``weights`` are in the projected space. They are lifted unless that would make the model huge."""
        self._compressed = self.projection_ is not None
        if self.projection_ and self.n_features_in_ * weights.shape[1] <= _MAX_STORED_WEIGHTS:
            weights, self._compressed = self.projection_._step().lift(weights), False
        self.classes_, self._weights, self.intercept_ = classes, np.ascontiguousarray(weights), intercepts

    @property
    def coef_(self) -> Array:
        """The weights in the input space, one row a class; a single row for two classes."""
        if not (self._compressed and self.projection_):
            return self._weights.T
        if self.n_features_in_ * self._weights.shape[1] > _MAX_LIFTED_WEIGHTS:
            raise AttributeError(
                f"coef_ for {self.n_features_in_:,} features would have more than {_MAX_LIFTED_WEIGHTS:,} entries. "
                "The model predicts without it."
            )
        return self.projection_._step().lift(self._weights).T

    def _scoring(self) -> list[Step]:
        scores = LinearScores(self._weights, self.intercept_)
        return [Precise(self.projection_._step()), scores] if self._compressed and self.projection_ else [scores]

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "classes_")
