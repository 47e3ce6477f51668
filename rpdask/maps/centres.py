"""The distances from rows to the centres of clusters."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import issparse

from rpdask.maps.distances import dense_distances
from rpdask.maps.step import Step
from rpdask.native.jit import Array, Matrix
from rpdask.native.rows import squared_norms, times

_TILE_ENTRIES = 2**18  # centred at a time, near the cache
_SINGLE_CONTRAST = 1e4  # of the centres' squared spread over their least squared gap, which float32 still resolves
_SINGLE_RANGE = 1e-20, 1e25  # of that spread


@dataclass
class CentreDistances(Step):
    centres: Array
    inertia: float = 0.0
    """Of the training rows."""

    def __post_init__(self) -> None:
        self.width = len(self.centres)

    @cached_property
    def _columns(self) -> Array:
        return np.ascontiguousarray(self.centres.T)

    @cached_property
    def _suits_float32(self) -> bool:
        offsets = self.centres - self.centres.mean(axis=0)
        lengths = squared_norms(offsets)
        gaps = lengths[:, None] + lengths - 2 * offsets @ offsets.T + np.diag(np.full(self.width, np.inf))
        return bool(_SINGLE_RANGE[0] < lengths.max() < min(_SINGLE_RANGE[1], _SINGLE_CONTRAST * gaps.min()))

    def scores(self, X: Matrix) -> Array:
        """Half the squared distances, less a number for each row."""
        if issparse(X):
            return squared_norms(self.centres) / 2 - times(X, self._columns)
        dtype: Any = X.dtype if self._suits_float32 else float
        origin, height = self.centres.mean(axis=0).astype(dtype), max(1, _TILE_ENTRIES // X.shape[1])
        offsets, out = (origin - self.centres).astype(dtype), np.empty((len(X), self.width), dtype)
        for start in range(0, len(X), height):
            np.matmul(X[start : start + height] - origin, offsets.T, out=out[start : start + height])
        out += (squared_norms(offsets) / 2).astype(dtype)
        return out

    def nearest(self, X: Matrix) -> tuple[Array, Array]:
        """Each row's centre, and its squared distance from that."""
        places = (scores := self.scores(X)).argmin(axis=1)
        return places, self._squares(X, scores, places)

    def _squares(self, X: Matrix, scores: Array, places: Array) -> Array:
        if issparse(X):
            return np.maximum(squared_norms(X) + 2 * scores[np.arange(len(places)), places], 0)
        return dense_distances(X, self.centres, np.arange(len(X)), places)

    def __call__(self, X: Matrix) -> Array:
        places = (scores := self.scores(X)).argmin(axis=1)
        beyond = scores - scores.min(axis=1, keepdims=True)
        return np.sqrt(self._squares(X, scores, places)[:, None] + 2 * beyond).astype(X.dtype)
