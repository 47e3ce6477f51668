"""The compressive Fisher linear discriminant."""

from numbers import Real
from typing import Any, Self

import numpy as np

from rpdask.engine.seeds import seed_from
from rpdask.errors import InputError
from rpdask.estimators.base import output
from rpdask.estimators.linear import LinearClassifier
from rpdask.estimators.loops import decisions
from rpdask.estimators.loops.class_statistics import class_statistics
from rpdask.native.jit import Array
from rpdask.solvers.discriminant import discriminant, ledoit_wolf

AUTO_COMPONENTS = 1024


class CompressiveFLD(LinearClassifier):
    """Fisher's linear discriminant on randomly projected rows, learnt in one pass (Kabán and Durrant).

    Classes are modelled as Gaussians with one covariance: the pooled one, with divisor n.

    Parameters
    ----------
    n_components : int, "auto" or None
        The projected width k. "auto" is 1,024, or no projection if X is no wider. None never projects.
    projection : str, RandomProjection or RandomFeatures
        A kind of `RandomProjection`, or a map to apply. A map keeps its width unless ``n_components`` is a number.
    shrinkage : float or "auto"
        From 0 to 1: how far the covariance is blended towards a multiple of the identity. "auto" is Ledoit and
        Wolf's estimate.
    priors : array or "balanced", optional
        The classes' probabilities, in sorted order. By default, their frequencies.
    random_state : int, RandomState, Generator or None

    Attributes
    ----------
    classes_, priors_, intercept_ : array
    coef_ : array
        The weights in the input space.
    shrinkage_ : float
    projection_ : RandomProjection, RandomFeatures or None

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> X, y = load_digits(return_X_y=True)
    >>> CompressiveFLD(48, random_state=0).fit(X, y).score(X, y) > 0.94
    True
    """

    def __init__(
        self,
        n_components: int | str | None = "auto",
        *,
        projection: Any = "sparse",
        shrinkage: float | str = "auto",
        priors: Any = None,
        random_state: Any = None,
    ) -> None:
        self.n_components = n_components
        self.projection = projection
        self.shrinkage = shrinkage
        self.priors = priors
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn from X and its labels; a `Dataset` brings its own."""
        automatic = self.shrinkage == "auto"
        if not automatic and not (isinstance(self.shrinkage, Real) and 0 <= float(self.shrinkage) <= 1):
            raise InputError(f"shrinkage must be 'auto' or a number from 0 to 1; got {self.shrinkage!r}.")
        data = self._training_rows(X, y)
        self.priors_ = _priors(self.priors, data.labelled.counts)
        k = self.n_components
        if k == "auto" and isinstance(self.projection, str):
            k = AUTO_COMPONENTS if data.n_features > AUTO_COMPONENTS else None
        projected = self._compress(data, k, seed_from(self.random_state))
        # The floor of the automatic shrinkage lies above the rounding of float32 products, which take half the time.
        moments = class_statistics(projected, data.dtype if automatic else np.float64)
        self.shrinkage_ = ledoit_wolf(moments) if automatic else float(self.shrinkage)
        weights, offsets = discriminant(moments, self.shrinkage_)
        offsets += np.log(np.maximum(self.priors_, np.finfo(float).tiny))
        if len(offsets) == 2:
            weights, offsets = np.diff(weights), np.diff(offsets)
        self._set_model(data.labelled.classes, weights, offsets)
        return self

    def predict_proba(self, X: Any) -> Any:
        """Each class's probability under the model and the priors."""
        return output(X, self._scores(X), "probabilities", decisions.probabilities)


def _priors(given: Any, counts: Array) -> Array:
    if isinstance(given, str) and given != "balanced":
        raise InputError(f"priors must be 'balanced' or one number a class; got {given!r}.")
    priors = counts if given is None else np.ones(len(counts)) if isinstance(given, str) else np.asarray(given, float)
    if priors.shape != counts.shape or not (np.isfinite(priors).all() and priors.min() >= 0 and priors.sum() > 0):
        raise InputError(f"priors must be {len(counts)} numbers, one a class, none negative; got {given!r}.")
    return priors / priors.sum()
