"""Classifiers that are linear in the rows, with or without a projection."""

from typing import Any

import numpy as np

from rpdask.engine.rows import Rows
from rpdask.estimators.base import Classifier
from rpdask.estimators.compression import Compression, fit_compression, steps_of
from rpdask.estimators.projection import RandomProjection
from rpdask.maps.scores import LinearScores
from rpdask.maps.step import Step
from rpdask.native.jit import Array

_MAX_STORED_WEIGHTS, _MAX_LIFTED_WEIGHTS = 2**24, 2**29


class LinearClassifier(Classifier):
    projection: Any
    projection_: Compression | None

    def _compress(self, data: Rows, n_components: Any, seed: int) -> Rows:
        self.projection_ = fit_compression(self.projection, n_components, seed, data)
        return data.map(*steps_of(self.projection_))

    def _set_model(self, classes: Array, weights: Array, intercepts: Array) -> None:
        """``weights`` are in the projected space. They are lifted unless that would make the model huge."""
        self._compressed = self.projection_ is not None
        if (
            isinstance(self.projection_, RandomProjection)
            and self.n_features_in_ * weights.shape[1] <= _MAX_STORED_WEIGHTS
        ):
            weights, self._compressed = self.projection_._step().lift(weights), False
        self.classes_, self._weights, self.intercept_ = classes, np.ascontiguousarray(weights), intercepts

    @property
    def coef_(self) -> Array:
        """The weights in the input space, one row a class; a single row for two classes."""
        if not self._compressed:
            return self._weights.T
        if not isinstance(self.projection_, RandomProjection):
            raise AttributeError("A model on random features is not linear in the input, so it has no coef_.")
        if self.n_features_in_ * self._weights.shape[1] > _MAX_LIFTED_WEIGHTS:
            raise AttributeError(
                f"coef_ for {self.n_features_in_:,} features would have more than {_MAX_LIFTED_WEIGHTS:,} entries. "
                "The model predicts without it."
            )
        return self.projection_._step().lift(self._weights).T

    def _scoring(self) -> list[Step]:
        return [*steps_of(self.projection_ if self._compressed else None), LinearScores(self._weights, self.intercept_)]
