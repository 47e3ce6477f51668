"""Splitting the rows into cells of like sizes, by a tree of k-means on a sample. Wide rows are projected for that."""

from collections import deque

import numpy as np

from rpdask.engine.outputs import random_rows
from rpdask.engine.persist import max_rows_to_sample
from rpdask.engine.rows import Rows
from rpdask.native.jit import Array
from rpdask.native.matrices import check_squarable
from rpdask.native.random import stream
from rpdask.solvers.kmeans import rough_centres
from rpdask.transforms.cells import Cells, leaves_of, members_of
from rpdask.transforms.panels import as_dense
from rpdask.transforms.projections.sparse import KaneNelson

_MOST_COLUMNS = 256  # keep distances within about a tenth
_SAMPLED_FOR_A_CELL = 200
_FEWEST_SAMPLED = 20_000
_ROWS_FOR_A_CENTRE = 100
_MOST_CHILDREN = 16  # so that finding a row's cell takes hardly longer as they grow in number
_CELLS_OF_A_CHILD = 3  # at least, on average. Large children can then get more than small ones.
_FEW_CELLS = 4  # are split off at once


def find_cells(data: Rows, count: int, seed: int) -> Cells:
    """There are fewer cells only if the sample has too few different rows."""
    is_wide = data.n_features > _MOST_COLUMNS
    projection = KaneNelson(seed, _MOST_COLUMNS, data.n_features) if is_wide else None
    data = data.map(projection) if projection else data
    size = min(data.n_rows, max(_SAMPLED_FOR_A_CELL * count, _FEWEST_SAMPLED), max_rows_to_sample(data))
    X = random_rows(data, size, seed, "cells")[0]
    check_squarable(X, 0)
    centres = [np.zeros((1, data.n_features))]
    first_children = [1]
    nodes = deque([(as_dense(X, X.dtype), count)])
    while nodes:
        of_children, children = _split(*nodes.popleft(), stream(seed, "cells", len(first_children)))
        centres.append(of_children)
        nodes += children
        first_children.append(first_children[-1] + len(children))
    return Cells(projection, np.vstack(centres), np.array(first_children))


def _split(X: Array, count: int, key: np.uint64) -> tuple[Array, list[tuple[Array, int]]]:
    """Return the centres of a node's children, and each one's rows and number of cells."""
    n_children = min(count if count <= _FEW_CELLS else -(-count // _CELLS_OF_A_CHILD), _MOST_CHILDREN, len(X))
    if n_children > 1:
        centres = rough_centres(X[:: max(1, len(X) // (_ROWS_FOR_A_CENTRE * n_children))], n_children, key)
        first_children = np.array([1] + [1 + n_children] * (1 + n_children))
        nodes, members = zip(*members_of(leaves_of(X, np.vstack([centres[0], centres]), first_children)), strict=True)
        if len(nodes) > 1:
            counts = _shared_out(count, np.array(list(map(len, members))))
            return centres[np.array(nodes) - 1], [(X[rows], n) for rows, n in zip(members, counts, strict=True)]
    return np.empty((0, X.shape[1])), []


def _shared_out(count: int, sizes: Array) -> list[int]:
    """Each child gets one cell, and each further one goes to that whose cells are largest."""
    counts = np.ones(len(sizes), int)
    for _ in range(count - len(sizes)):
        counts[(sizes / counts).argmax()] += 1
    return counts.tolist()
