"""What the linear and the kernel discriminant share: shrinkage, priors and discriminant coordinates."""

from numbers import Real
from typing import Any

from rpdask.errors import InputError
from rpdask.estimators.attributes import FittedField
from rpdask.estimators.classifier import Classifier
from rpdask.estimators.transformer import LazyTransformerMixin, transformed

AUTO_COMPONENTS = 1024  # its covariance costs about as much as projecting does, and grows as the square


class FisherClassifier(LazyTransformerMixin, Classifier):
    shrinkage: float | str
    priors: Any
    priors_ = FittedField("facts.priors")
    shrinkage_ = FittedField("facts.shrinkage")
    _cheap_to_vary = "shrinkage"

    def _check_settings(self) -> None:
        super()._check_settings()
        if self.shrinkage != "auto" and not (isinstance(self.shrinkage, Real) and 0 <= float(self.shrinkage) <= 1):
            raise InputError(f"shrinkage must be 'auto' or a number from 0 to 1; got {self.shrinkage!r}.")

    def transform(self, X: Any) -> Any:
        """Fisher's discriminant coordinates, one fewer than the classes, with the best separation first."""
        scores, coordinates = self._scores(X), self._fitted.model.required_head.coordinates
        assert coordinates
        return transformed(X, scores.map(coordinates))

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        return self.fit(X, y, sample_weight).transform(X)


def shrinkage_of(estimator: FisherClassifier) -> float | None:
    """None for the automatic one."""
    return None if estimator.shrinkage == "auto" else float(estimator.shrinkage)
