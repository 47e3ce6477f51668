"""For each query, the nearest rows so far. Of rows that are equally near, the earlier comes first."""

from typing import NamedTuple

import numpy as np

from rpdask.native.jit import Array, compiled


class Nearest(NamedTuple):
    squares: Array
    """Of the distances, rising along each query's line. Free places at its end hold infinity."""
    rows: Array
    n_measured: int
    """The pairs whose true distance was computed."""


def none_yet(n_queries: int, count: int) -> Nearest:
    return Nearest(np.full((n_queries, count), np.inf), np.full((n_queries, count), -1), 0)


def merge_nearest(earlier: Nearest, later: Nearest) -> Nearest:
    squares, rows = _merged(*earlier[:2], *later[:2])
    return Nearest(squares, rows, earlier.n_measured + later.n_measured)


@compiled
def _merged(squares: Array, rows: Array, later_squares: Array, later_rows: Array) -> tuple[Array, Array]:
    out, out_rows = np.empty_like(squares), np.empty_like(rows)
    for query in range(len(out)):
        i = j = 0
        for place in range(out.shape[1]):
            if squares[query, i] <= later_squares[query, j]:
                out[query, place], out_rows[query, place], i = squares[query, i], rows[query, i], i + 1
            else:
                out[query, place], out_rows[query, place], j = later_squares[query, j], later_rows[query, j], j + 1
    return out, out_rows
