"""What the linear and the kernel discriminant share: priors, probabilities and discriminant coordinates."""

from numbers import Real
from typing import Any

import numpy as np

from rpdask.algorithms.fisher.discriminant import Discriminant, coordinates
from rpdask.errors import InputError
from rpdask.estimators.base import Classifier, LazyTransformerMixin, transformed
from rpdask.maps.scores import LinearScores
from rpdask.native.jit import Array

AUTO_COMPONENTS = 1024


class FisherClassifier(LazyTransformerMixin, Classifier):
    shrinkage: float | str
    priors: Any
    _cheap_to_vary = "shrinkage"

    def _check_settings(self) -> None:
        super()._check_settings()
        if self.shrinkage != "auto" and not (isinstance(self.shrinkage, Real) and 0 <= float(self.shrinkage) <= 1):
            raise InputError(f"shrinkage must be 'auto' or a number from 0 to 1; got {self.shrinkage!r}.")

    def _given_shrinkage(self) -> float | None:
        return None if self.shrinkage == "auto" else float(self.shrinkage)

    def _set_priors(self, counts: Array) -> None:
        given = np.ones(len(counts)) if isinstance(self.priors, str) and self.priors == "balanced" else self.priors
        priors = np.asarray(counts if given is None else given)
        if priors.shape != counts.shape or not (np.isfinite(priors).all() and priors.min() >= 0 and priors.sum() > 0):
            raise InputError(
                f"priors must be 'balanced' or {len(counts)} numbers, one a class, none negative; got {given!r}."
            )
        self.priors_ = priors * (counts > 0) / priors[counts > 0].sum()

    def _finish(self, model: Discriminant, counts: Array, biases: Array | float = 0.0) -> tuple[Array, Array]:
        """Set the way from scores to coordinates, and return the weights and intercepts of the scores."""
        weights, offsets = (
            model.weights,
            model.offsets + biases + np.log(np.maximum(self.priors_, np.finfo(float).tiny)),
        )
        axes, at_mean = coordinates(model, counts, min(len(counts) - 1, len(weights))), model.at_mean + offsets
        if len(counts) == 2:  # each class's weights are a multiple of their difference
            shares = np.array([[-counts[1], counts[0]]]) / counts.sum()
            weights, offsets, at_mean, axes = np.diff(weights), np.diff(offsets), np.diff(at_mean), shares @ axes
        self._axes, self._axes_offsets = axes, -at_mean @ axes
        return weights, offsets

    def transform(self, X: Any) -> Any:
        """Fisher's discriminant coordinates, one fewer than the classes, with the best separation first."""
        return transformed(X, self._scores(X).map(LinearScores(self._axes, self._axes_offsets)))

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        return self.fit(X, y).transform(X)

    @property
    def _n_features_out(self) -> int:
        return self._axes.shape[1]
