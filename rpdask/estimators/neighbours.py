"""Nearest neighbours as an estimator."""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np

from rpdask.algorithms.neighbours.index import Index
from rpdask.algorithms.neighbours.queries import Found, search
from rpdask.algorithms.preparing.units import warn_of_units
from rpdask.datasets.inputs import is_lazy
from rpdask.engine.outputs import check_values
from rpdask.errors import InputError, check_choice, check_count
from rpdask.estimators.attributes import FittedField
from rpdask.estimators.base import Estimator, fitted_of, rows_for
from rpdask.estimators.projection import compressed_width
from rpdask.models.model import Fitted, Model
from rpdask.native.random import seed_from

METRICS = "euclidean", "cosine"
MAX_NEIGHBOURS = 10_000  # each query keeps them in order, which takes their number squared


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
        width, seed = compressed_width(self.n_components), seed_from(self.random_state)
        index = Index.of(data, self.metric == "cosine", width, seed)
        self._adopt(Fitted(Model(data.n_features, data.schema), {"index": index}))
        return self

    def kneighbors(self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True) -> Any:
        """The distances and the row numbers, in memory, with one line for each query and the nearest first.

        Without X, each fitted row is a query, and is not its own neighbour. Of equally near rows, the first wins.
        """
        parts = [(found.distances, found.rows) for found in neighbours_of(self, X, n_neighbors)]
        distances, rows = map(np.vstack, zip(*parts, strict=True))
        return (distances, rows) if return_distance else rows


def neighbours_of(model: NearestNeighbors, X: Any, count: int | None = None) -> Iterator[Found]:
    """Some queries at a time."""
    index: Index = fitted_of(model).facts["index"]
    count = check_count("n_neighbors", model.n_neighbors if count is None else count, most=MAX_NEIGHBOURS)
    if count > (n_rows := index.data.n_rows - (X is None)):
        raise InputError(f"There are only {n_rows:,} rows to choose from, so a query cannot have {count:,} neighbours.")
    return search(index, None if X is None else rows_for(model, X).features_only(), count)
