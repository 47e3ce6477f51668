"""The tables that the commands ``neighbours`` and ``cluster`` write."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from rpdask.datasets.dataset import Dataset, rows_of
from rpdask.datasets.exporting import with_kept, write_pieces
from rpdask.datasets.subsets import ids_at
from rpdask.engine.rows import Rows
from rpdask.estimators.chains import estimators_of, first_rows, whole_model
from rpdask.estimators.kmeans import centres_of
from rpdask.estimators.neighbours import neighbours_of
from rpdask.estimators.predictions import keeping
from rpdask.maps.centres import CentreDistances
from rpdask.native.jit import Array
from rpdask.store.table import ID, Batch, kept_names


@dataclass(frozen=True)
class _ClusterColumns:
    centres: CentreDistances

    def __call__(self, batch: Batch) -> dict[str, Array]:
        places, squares = self.centres.nearest(batch.X)
        columns = {"id": batch.obs[ID]} if ID in batch.obs else {}
        columns |= {"cluster": places, "distance": np.sqrt(squares)}
        return with_kept(columns, {name: batch.obs[name] for name in kept_names(batch.obs)})


def cluster_columns(model: Any, data: Dataset, keep: Sequence[str]) -> tuple[Rows, _ClusterColumns]:
    """As `prediction_columns`, for a `KMeans` or a Pipeline that ends in one."""
    rows, _ = keeping(first_rows(model, data), keep)
    return rows.features_only().map(*whole_model(model).steps[:-1]), _ClusterColumns(
        centres_of(estimators_of(model)[-1])
    )


def write_neighbours(model: Any, data: Dataset, queries: Dataset, out: str, overwrite: bool) -> float:
    """One line for each query and rank. Returns the share of all pairs that had to be measured in full."""
    *scalers, search = estimators_of(model)
    scaled, n_measured = reduce(lambda rows, scaler: scaler.transform(rows), scalers, queries), 0

    def tables() -> Iterator[dict[str, Array]]:
        nonlocal n_measured
        for found in neighbours_of(search, scaled):
            (n_queries, count), n_measured = found.rows.shape, n_measured + found.n_measured
            yield {
                "query": ids_at(rows_of(queries), found.start + np.arange(n_queries)).repeat(count),
                "rank": np.tile(np.arange(1, count + 1), n_queries),
                "neighbour": ids_at(rows_of(data), found.rows.ravel()),
                "distance": found.distances.ravel(),
            }

    write_pieces(tables(), out, overwrite)
    return n_measured / (len(data) * len(queries))
