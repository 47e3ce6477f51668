"""A tree that puts each row in a *cell*, and the scores of a kernel SVM that each cell has for itself."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from rpdask.errors import InputError
from rpdask.native.jit import Array, Matrix, compiled_sums
from rpdask.transforms.kernels import Kernel, PairVotes
from rpdask.transforms.panels import as_dense
from rpdask.transforms.step import Step


@dataclass
class Cells:
    """A row goes from each node to the child with the nearest centre. The leaves, in their order, are the cells."""

    projection: Step | None
    centres: Array
    first_children: Array
    """Of each node, and then the number of nodes."""

    def __post_init__(self) -> None:
        firsts = self.first_children
        is_a_tree = (firsts[:-1] > np.arange(len(firsts) - 1)).all() and (np.diff(firsts) >= 0).all()
        if not (is_a_tree and firsts[-1] == len(firsts) - 1 == len(self.centres)):
            raise InputError("The tree of cells is damaged.")

    @cached_property
    def of_nodes(self) -> Array:
        """Each leaf's cell."""
        return np.cumsum(np.diff(self.first_children) == 0) - 1

    @property
    def count(self) -> int:
        return int(self.of_nodes[-1]) + 1

    def __call__(self, X: Matrix) -> Array:
        X = self.projection(X) if self.projection else X
        return self.of_nodes[leaves_of(as_dense(X, X.dtype), self.centres, self.first_children)]


@compiled_sums
def leaves_of(X: Array, centres: Array, first_children: Array) -> Array:
    leaves = np.empty(len(X), np.int64)
    for row in range(len(X)):
        node = 0
        while first_children[node] < first_children[node + 1]:
            children = range(first_children[node], first_children[node + 1])
            node = first_children[node]
            least = np.inf
            for child in children:
                square = 0.0
                for j in range(X.shape[1]):
                    square += (X[row, j] - centres[child, j]) ** 2
                node = child if square < least else node
                least = min(square, least)
        leaves[row] = node
    return leaves


def members_of(cells: Array) -> list[tuple[int, Array]]:
    """Return each cell that has rows, with those."""
    order = np.argsort(cells, kind="stable")
    present, firsts = np.unique(cells[order], return_index=True)
    return list(zip(present.tolist(), np.split(order, firsts[1:]), strict=False))


@dataclass
class CellVotes(Step):
    """The `PairVotes` of each cell, end to end. ``n_support`` and ``intercepts`` have a line for each."""

    cells: Cells
    kernel: Kernel
    support: Array
    vectors: Matrix
    n_support: Array
    dual_coef: Array
    intercepts: Array
    is_costly = True

    def __post_init__(self) -> None:
        self.width = self.n_support.shape[1] if self.n_support.shape[1] > 2 else 1

    @cached_property
    def spans(self) -> list[slice]:
        """Of each cell's vectors."""
        return [slice(*edges) for edges in pairwise([0, *np.cumsum(self.n_support.sum(axis=1)).tolist()])]

    def __call__(self, X: Matrix) -> Array:
        out = np.empty((X.shape[0], self.width))
        for cell, rows in members_of(self.cells(X)):
            out[rows] = self._votes_of(cell)(X[rows])
        return out

    def _votes_of(self, cell: int) -> PairVotes:
        span = self.spans[cell]
        of_vectors = self.support[span], self.vectors[span], self.n_support[cell], self.dual_coef[:, span]
        return PairVotes(self.kernel, *of_vectors, self.intercepts[cell])
