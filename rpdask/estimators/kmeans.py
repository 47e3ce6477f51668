"""k-means as an estimator."""

from functools import partial
from typing import Any, cast

import numpy as np
from sklearn.base import ClusterMixin

from rpdask.algorithms.clusters.fit import inertia_of, k_means
from rpdask.datasets.counting import weighty_rows
from rpdask.engine.rows import Rows
from rpdask.errors import check_count
from rpdask.estimators.attributes import FittedField
from rpdask.estimators.base import fitted_of, output
from rpdask.estimators.projection import compressed_width
from rpdask.estimators.transformer import Transformer
from rpdask.maps.centres import CentreDistances
from rpdask.maps.step import Step
from rpdask.native.jit import Array, Matrix
from rpdask.native.random import seed_from

MAX_CLUSTERS = 2**14  # the start compares each with a sample that grows with them


class KMeans(ClusterMixin, Transformer):
    """Find centres with a small sum of squared distances from each row to its nearest one.

    They are seeded and moved on a compressed sample, and then finished in a few passes over all rows. ``transform``
    gives the distances to all centres.

    Parameters
    ----------
    n_clusters : int
    n_components : int, "auto" or None
        The width of the compressed sample. "auto" is the number of clusters, within 32 to 128. With None, dense rows
        are not compressed.
    random_state : int, RandomState, Generator or None

    Attributes
    ----------
    cluster_centers_ : array
    inertia_ : float
        That sum, over all rows.
    labels_ : array
        Each training row's cluster; lazy if the rows are. It is not saved.

    Examples
    --------
    >>> KMeans(2, random_state=0).fit([[0, 0], [0, 2], [9, 0], [9, 2]]).inertia_
    4.0
    """

    cluster_centers_ = FittedField("model.steps.0.centres")
    inertia_ = FittedField("model.steps.0.inertia")

    def __init__(
        self, n_clusters: int = 8, *, n_components: int | str | None = "auto", random_state: Any = None
    ) -> None:
        self.n_clusters = n_clusters
        self.n_components = n_components
        self.random_state = random_state

    def _check_settings(self) -> None:
        super()._check_settings()
        check_count("n_clusters", self.n_clusters, most=MAX_CLUSTERS)
        compressed_width(self.n_components)

    def _mixer(self, lazy: bool) -> str:
        return "the clusters"

    def _passes_over_rows(self) -> bool:
        return True

    def _fit_step(self, data: Rows) -> CentreDistances:
        return k_means(data, int(self.n_clusters), compressed_width(self.n_components), seed_from(self.random_state))

    def _kind_of(self, step: Step) -> str:
        return "k-means"

    def _serves_a_classifier(self, y: Any) -> bool:
        return False

    def _fit(self, X: Any, y: Any, weights: Any, checking_values: bool) -> Rows:
        data = super()._fit(X, y, weights, checking_values)
        self.labels_ = self._labels(X, data)
        return data

    def _labels(self, X: Any, data: Rows) -> Any:
        return output(X, data, "predict", partial(_places, centres_of(self)))

    def predict(self, X: Any) -> Any:
        """Each row's cluster: a lazy Dask array for lazy rows."""
        return self._labels(X, self._known_rows(X))

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Minus the inertia of these rows."""
        return -inertia_of(weighty_rows(self._known_rows(X, None, sample_weight)), centres_of(self))


def centres_of(model: KMeans) -> CentreDistances:
    return cast(CentreDistances, fitted_of(model).model.as_step())


def _places(centres: CentreDistances, X: Matrix) -> Array:
    return centres.nearest(X)[0].astype(np.int32)
