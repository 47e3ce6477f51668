"""The table that the command ``neighbours`` writes."""

from collections.abc import Iterator
from functools import reduce
from typing import Any

import numpy as np

from rpdask.datasets.dataset import Dataset, rows_of
from rpdask.datasets.exporting import write_pieces
from rpdask.datasets.subsets import ids_at
from rpdask.estimators.chains import estimators_of
from rpdask.estimators.neighbours import neighbours_of
from rpdask.native.jit import Array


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
