"""The scores of a one-against-one kernel SVM."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from rpdask.maps.kernels import Kernel
from rpdask.maps.step import Step
from rpdask.native.jit import Array, Matrix


@dataclass
class PairVotes(Step):
    """For two classes, the one decision value. For more, as in scikit-learn: each class's votes, plus the sum of
    its decision values squeezed to less than a third of a vote."""

    kernel: Kernel
    support: Array
    """The training rows' numbers, by class."""
    vectors: Matrix
    n_support: Array
    dual_coef: Array
    intercepts: Array

    def __post_init__(self) -> None:
        self.width = len(self.n_support) if len(self.n_support) > 2 else 1

    def __call__(self, X: Matrix) -> Array:
        out = np.empty((X.shape[0], self.width))
        for rows, tile in self.kernel.tiles(X, self.kernel.landmarks(self.vectors, self.support)):
            out[rows] = tile @ self.dual_coef.T + self.intercepts if self.width == 1 else self._votes(tile)
        return out

    def _votes(self, tile: Array) -> Array:
        edges = pairwise(np.cumsum([0, *self.n_support]))
        pulls = np.array([self.dual_coef[:, start:stop] @ tile[:, start:stop].T for start, stop in edges])
        first, second = np.triu_indices(self.width, 1)
        values = pulls[first, second - 1] + pulls[second, first] + self.intercepts[:, None]
        table = np.zeros((self.width, self.width, len(tile)))
        table[first, second], table[second, first] = values, -values
        confidence = table.sum(axis=1)
        table[first, second], table[second, first] = values > 0, values <= 0
        return (table.sum(axis=1) + confidence / (3 * (np.abs(confidence) + 1))).T
