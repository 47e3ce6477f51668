"""Classifiers that are linear in the rows, with or without projections."""

from typing import Any

import numpy as np

from rpdask.engine.rows import Rows
from rpdask.errors import InputError, check_choice, check_count
from rpdask.estimators.base import Classifier
from rpdask.estimators.compression import Compression, fit_compressions, step_of
from rpdask.estimators.features import RandomFeatures
from rpdask.estimators.projection import RandomProjection, check_width
from rpdask.maps.columns import SideBySide
from rpdask.maps.projections import PROJECTIONS
from rpdask.maps.scores import LinearScores
from rpdask.maps.step import Step
from rpdask.native.jit import Array

_MAX_STORED_WEIGHTS, MAX_LIFTED_WEIGHTS = 2**24, 2**29


class LinearClassifier(Classifier):
    n_components: Any
    projection: Any
    refine: int
    _maps: list[Compression]

    def _check_settings(self) -> None:
        super()._check_settings()
        if not isinstance(self.projection, Compression):
            check_choice("The projection", self.projection, PROJECTIONS)
        if self.n_components not in (None, "auto"):
            check_width(self.n_components)
        if check_count("refine", self.refine, least=0) and isinstance(self.projection, RandomFeatures):
            raise InputError("Refining undoes a linear projection. Put random features in a Pipeline instead.")

    def _fit_maps(self, data: Rows, n_components: Any, seed: int, count: int = 1) -> None:
        self._maps = fit_compressions(self.projection, n_components, seed, count, data)

    @property
    def projection_(self) -> Compression | None:
        return self._maps[0] if self._maps else None

    def _will_refine(self, data: Rows) -> bool:
        """Without a projection the first answer is the uncompressed one."""
        if not (self.refine and self._maps):
            return False
        data.check_width("Refining")
        return True

    def _lift(self, weights: Array) -> Array:
        """From the maps' outputs, side by side, to the input space."""
        parts = zip(self._maps, np.split(weights, len(self._maps)), strict=True)
        return sum(projection._step().lift(own) for projection, own in parts)  # type: ignore[attr-defined, return-value]

    def _set_model(self, classes: Array, weights: Array, intercepts: Array, lifted: bool = False) -> None:
        """Weights are kept in the input space, unless that is impossible or would make the model huge."""
        self._compressed = bool(self._maps) and not lifted
        small = self.n_features_in_ * weights.shape[1] <= _MAX_STORED_WEIGHTS
        if self._compressed and small and isinstance(self.projection_, RandomProjection):
            weights, self._compressed = self._lift(weights), False
        self.classes_, self._weights, self.intercept_ = classes, np.ascontiguousarray(weights), intercepts

    @property
    def coef_(self) -> Array:
        """The weights in the input space, one row a class; a single row for two classes."""
        if not self._compressed:
            return self._weights.T
        if not isinstance(self.projection_, RandomProjection):
            raise AttributeError("A model on random features is not linear in the input, so it has no coef_.")
        if self.n_features_in_ * self._weights.shape[1] > MAX_LIFTED_WEIGHTS:
            raise AttributeError(
                f"coef_ for {self.n_features_in_:,} features would have more than {MAX_LIFTED_WEIGHTS:,} entries. "
                "The model predicts without it."
            )
        return self._lift(self._weights).T

    def _scoring(self) -> list[Step]:
        scores = LinearScores(self._weights, self.intercept_)
        return [SideBySide(list(map(step_of, self._maps))), scores] if self._compressed else [scores]
