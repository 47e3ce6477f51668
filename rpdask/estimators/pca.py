"""Principal components as an estimator."""

from typing import Any, cast

from rpdask.algorithms.components.fit import principal_axes
from rpdask.engine.rows import Rows
from rpdask.estimators.attributes import FittedField
from rpdask.estimators.base import fitted_of
from rpdask.estimators.projection import check_width
from rpdask.estimators.transformer import MapOfAKind
from rpdask.maps.projections.principal import Principal
from rpdask.maps.step import Step
from rpdask.native.jit import Array
from rpdask.native.random import seed_from

PRINCIPAL = "pca"


class PCA(MapOfAKind):
    """Project rows onto the directions in which they vary most. Sparse rows are centred without being made dense.

    Narrow rows take one or two passes. Wide ones take about ten, and no matrix of their width squared is formed.

    Parameters
    ----------
    n_components : int
        The width of the result, which is at most that of X.
    random_state : int, RandomState, Generator or None

    Attributes
    ----------
    components_ : array
        One orthonormal row for each component. Together they hold about 99.95% of what the exact ones hold.
    explained_variance_, explained_variance_ratio_ : array
        The variance of all rows along each component, and its share of their whole variance.
    mean_ : array
    n_components_ : int

    Examples
    --------
    >>> PCA(1).fit_transform([[0, 0], [3, 4], [6, 8]]).round(6)
    array([[-5.],
           [ 0.],
           [ 5.]])
    """

    mean_ = FittedField("model.steps.0.mean")
    explained_variance_ = FittedField("model.steps.0.variances")
    explained_variance_ratio_ = FittedField("model.steps.0.shares")

    def __init__(self, n_components: int = 50, *, random_state: Any = None) -> None:
        self.n_components = n_components
        self.random_state = random_state

    def _check_settings(self) -> None:
        super()._check_settings()
        check_width(self.n_components)

    def _mixer(self, lazy: bool) -> str:
        return "the components"

    def _passes_over_rows(self) -> bool:
        return True

    def _serves_a_classifier(self, y: Any) -> bool:
        return y is not None  # the components of a partly labelled Dataset are mostly wanted for all its rows

    def _fit_step(self, data: Rows) -> Principal:
        return principal_axes(data, int(self.n_components), seed_from(self.random_state))

    def _kind_of(self, step: Step) -> str:
        return PRINCIPAL

    @property
    def components_(self) -> Array:
        return cast(Principal, fitted_of(self).model.as_step()).axes.T
