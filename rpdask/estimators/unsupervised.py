"""Principal components, k-means and nearest neighbours."""

from collections.abc import Iterator
from functools import partial
from typing import Any, Self, cast

import numpy as np
from sklearn.base import ClusterMixin

from rpdask.datasets.inputs import is_lazy
from rpdask.datasets.subsets import rows_with_weight
from rpdask.engine.outputs import check_values
from rpdask.engine.rows import Rows
from rpdask.errors import InputError, check_choice, check_count
from rpdask.estimators.base import Estimator, FittedField, fitted_of, output, rows_for
from rpdask.estimators.transformers import MapOfAKind, Transformer, check_width, compressed_width
from rpdask.models.model import Fitted, Model
from rpdask.native.jit import Array, Matrix
from rpdask.native.random import seed_from
from rpdask.solvers.kmeans import inertia_of, k_means
from rpdask.solvers.neighbours import Found, Index, search
from rpdask.solvers.pca import principal_axes
from rpdask.solvers.preprocessing import warn_of_units
from rpdask.transforms.distances import CentreDistances
from rpdask.transforms.projections.base import Principal
from rpdask.transforms.step import Step

PRINCIPAL = "pca"

MAX_CLUSTERS = 2**14  # the start compares each with a sample that grows with them

METRICS = "euclidean", "cosine"
MAX_NEIGHBOURS = 10_000  # each query keeps them in order, which takes their number squared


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
    n_iter_ : int
        The steps of Lloyd's iteration on all rows.
    labels_ : array
        Each training row's cluster; lazy if the rows are. It is not saved.

    Examples
    --------
    >>> KMeans(2, random_state=0).fit([[0, 0], [0, 2], [9, 0], [9, 2]]).inertia_
    4.0
    """

    cluster_centers_ = FittedField("model.steps.0.centres")
    inertia_ = FittedField("model.steps.0.inertia")
    n_iter_ = FittedField("facts.n_iter")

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
        self._adopt(self._fitted.with_facts(n_iter=centres_of(self).n_steps))
        self.labels_ = self._labels(X, data)
        return data

    def _labels(self, X: Any, data: Rows) -> Any:
        return output(X, data, "predict", partial(_clusters, centres_of(self)))

    def predict(self, X: Any) -> Any:
        """Return each row's cluster: a lazy Dask array for lazy rows."""
        return self._labels(X, self._known_rows(X))

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Return minus the inertia of these rows."""
        return -inertia_of(rows_with_weight(self._known_rows(X, None, sample_weight)), centres_of(self))


def centres_of(model: KMeans) -> CentreDistances:
    return cast(CentreDistances, fitted_of(model).model.as_step())


def _clusters(centres: CentreDistances, X: Matrix) -> Array:
    return centres.nearest(X)[0].astype(np.int32)


class NearestNeighbors(Estimator):
    """Find each query's nearest rows, exactly, in one pass over the rows.

    A projection onto a few principal axes never lengthens a distance. So it proves that most rows are too far, and
    only the others are measured in full. Where that would not pay, the search is a plain one. The estimator refers to
    the rows and does not copy them, so it cannot be saved; fitting anew is quick.

    Parameters
    ----------
    n_neighbors : int
    metric : {"euclidean", "cosine"}
    n_components : int, "auto" or None
        The number of axes for dense rows. It changes the speed, and never the answer. "auto" tries some queries on
        a sample. None is a plain search, which sparse rows always get.
    random_state : int, RandomState, Generator or None

    Attributes
    ----------
    n_samples_fit_ : int

    Examples
    --------
    >>> NearestNeighbors(2).fit([[0, 0], [3, 4], [9, 9]]).kneighbors([[0, 0]])
    (array([[0., 5.]]), array([[0, 1]]))
    """

    n_samples_fit_ = FittedField("facts.index.given.n_rows")

    _hides_rare_values = False  # it is never saved, and its distances are exact

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        metric: str = "euclidean",
        n_components: int | str | None = "auto",
        random_state: Any = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.metric = metric
        self.n_components = n_components
        self.random_state = random_state

    def _check_settings(self) -> None:
        super()._check_settings()
        check_count("n_neighbors", self.n_neighbors, most=MAX_NEIGHBOURS)
        check_choice("The metric", self.metric, METRICS)
        compressed_width(self.n_components)

    def fit(self, X: Any, y: Any = None) -> Self:
        """Note the rows to search, and sample them. ``y`` is ignored. A `Dataset`'s rows of weight 0 are left out."""
        data = self._new_rows(X)
        if not is_lazy(X):
            check_values(data)
        warn_of_units(data, "the distances")
        width = compressed_width(self.n_components)
        seed = seed_from(self.random_state)
        index = Index.of(data, self.metric == "cosine", width, seed)
        self._adopt(Fitted(Model(data.n_features, data.schema), {"index": index}))
        return self

    def kneighbors(self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True) -> Any:
        """Return the distances and the row numbers, in memory, with one line for each query and the nearest first.

        Without X, each fitted row is a query, and is not its own neighbour. Of equally near rows, the first wins.
        """
        parts = [(found.distances, found.rows) for found in neighbours_of(self, X, n_neighbors)]
        distances, rows = map(np.vstack, zip(*parts, strict=True))
        return (distances, rows) if return_distance else rows


def neighbours_of(model: NearestNeighbors, X: Any, count: int | None = None) -> Iterator[Found]:
    """Yield the neighbours of some queries at a time."""
    index: Index = fitted_of(model).facts["index"]
    count = check_count("n_neighbors", model.n_neighbors if count is None else count, most=MAX_NEIGHBOURS)
    if count > (n_rows := index.data.n_rows - (X is None)):
        raise InputError(f"There are only {n_rows:,} rows to choose from, so a query cannot have {count:,} neighbours.")
    return search(index, None if X is None else rows_for(model, X).features_only(), count)
