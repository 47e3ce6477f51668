"""The distances from rows to the centres of clusters.

They come from one matrix product. Where its rounding could matter, as in a column of Unix times, they come from the
differences.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import issparse

from rpdask.maps.distances import Points
from rpdask.maps.step import Step
from rpdask.native.jit import Array, Matrix
from rpdask.native.matrices import slice_rows
from rpdask.native.rows import squared_norms, times

_TILE_ENTRIES, _LEAST_TILE_ROWS = 2**18, 64  # of centred rows and of their scores: near the cache, yet a fast product
_SINGLE_RANGE = 1e-20, 1e25  # of the centres' squared spread, within which float32 products are safe
_ROUNDING = 16  # times the machine's epsilon, of the squared lengths: several times the typical error of a product
_TOLERANCE = 1e-4  # of a squared distance to another centre than the nearest


@dataclass
class CentreDistances(Step):
    centres: Array
    inertia: float = 0.0
    """Of the training rows."""

    def __post_init__(self) -> None:
        self.width, self.points = len(self.centres), Points(self.centres)

    @cached_property
    def _columns(self) -> tuple[Array, Array]:
        """With their squared lengths."""
        return np.ascontiguousarray(self.centres.T), squared_norms(self.centres)

    def _scorer(self, X: Matrix) -> tuple[Callable[[Matrix], Array], float]:
        """What gives half the squared distances, less a number for each row; and the largest square in that."""
        if issparse(X):
            columns, lengths = self._columns
            return lambda rows: lengths / 2 - times(rows, columns), lengths.max()
        spread = squared_norms(self.centres - (mean := self.centres.mean(axis=0))).max()
        dtype: Any = X.dtype if _SINGLE_RANGE[0] < spread < _SINGLE_RANGE[1] else float
        offsets = ((origin := mean.astype(dtype)) - self.centres).astype(dtype)
        halves = (squared_norms(offsets) / 2).astype(dtype)
        return lambda rows: (rows - origin) @ offsets.T + halves, 2 * float(halves.max())

    def _by_tiles(self, X: Matrix, finish: Callable[[Matrix, Array, Array, Array], Any]) -> list[Any]:
        """``finish`` gets some rows, their scores, their squares for the best scores, and how far scores may be off."""
        (score, longest), found = self._scorer(X), []
        height = max(_LEAST_TILE_ROWS, _TILE_ENTRIES // max(self.width, 0 if issparse(X) else X.shape[1]))
        for start in range(0, max(1, X.shape[0]), height):
            scores = score(rows := slice_rows(X, start, start + height))
            squares = self.points.squares(rows, np.arange(len(scores)), scores.argmin(axis=1))
            found.append(finish(rows, scores, squares, _ROUNDING * np.finfo(scores.dtype).eps * (longest + squares)))
        return found

    def nearest(self, X: Matrix) -> tuple[Array, Array]:
        """Each row's centre, and its squared distance from that."""
        places, squares = zip(*self._by_tiles(X, self._nearest), strict=True)
        return np.concatenate(places), np.concatenate(squares)

    def _nearest(self, X: Matrix, scores: Array, squares: Array, errors: Array) -> tuple[Array, Array]:
        best = np.arange(len(scores)), scores.argmin(axis=1)
        rivals = scores <= (scores[best] + errors).astype(scores.dtype)[:, None]
        rivals[best] = False
        if len(close := np.flatnonzero(rivals.any(axis=1))):
            exact, (rows, places) = np.full((len(close), self.width), np.inf), np.nonzero(rivals[close])
            exact[np.arange(len(close)), best[1][close]] = squares[close]
            exact[rows, places] = self.points.squares(X, close[rows], places)
            best[1][close], squares[close] = exact.argmin(axis=1), exact.min(axis=1)
        return best[1], squares

    def __call__(self, X: Matrix) -> Array:
        return np.concatenate(self._by_tiles(X, self._distances))

    def _distances(self, X: Matrix, scores: Array, squares: Array, errors: Array) -> Array:
        out = squares[:, None] + 2 * (scores - scores.min(axis=1, keepdims=True))
        doubtful = np.nonzero(_TOLERANCE * out < errors[:, None])
        out[doubtful] = self.points.squares(X, *doubtful)
        return np.sqrt(out).astype(X.dtype)
