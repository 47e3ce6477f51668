"""Kernel values between rows and *landmarks*, such as support vectors, and the scores that follow from them."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import issparse

from rpdask.errors import InputError
from rpdask.native.elementary import decay
from rpdask.native.jit import Array, Matrix, compiled
from rpdask.transforms.distances import Exponents, pairs_with
from rpdask.transforms.step import Step

Values = Callable[[Matrix], Array]
_TILE_ENTRIES, _LEAST_TILE_SIDE = 2**20, 256  # a tile stays in the cache, but is still an efficient product
_PANELS = 12  # of a Gram matrix. More waste less on the diagonal, but each prepares the rows again.
_MIRRORED_ROWS = 64  # at a time, so that a column of them stays in the first-level cache


def tile_height(width: int) -> int:
    return max(_LEAST_TILE_SIDE, _TILE_ENTRIES // max(1, width))


class Kernel(NamedTuple):
    name: Any
    """A key of `KERNELS`, or a function of two matrices."""
    gamma: float = 1.0
    degree: int = 3
    coef0: float = 0.0
    dtype: Any = "float64"

    def landmarks(self, X: Matrix, row_numbers: Array) -> Matrix:
        """What stands for these training rows later: themselves, or for a precomputed kernel their numbers."""
        return row_numbers if self.name == "precomputed" else X

    def _values(self, landmarks: Matrix) -> Values:
        values = (_callable if callable(self.name) else KERNELS[self.name])(self, landmarks)
        return lambda X: np.ascontiguousarray(values(X), self.dtype)

    def against(self, X: Matrix, rows: Array) -> Values:
        """Takes landmarks, and gives for each a line of values with these rows of X."""
        if self.name == "precomputed":  # its rows are too long to copy
            return lambda landmarks: self._values(landmarks)(X).T.take(rows, axis=1)
        return self._values(X[rows])

    def tiles(self, X: Matrix, landmarks: Matrix) -> Iterator[tuple[slice, Array]]:
        values, height = self._values(landmarks), tile_height(landmarks.shape[0])
        for start in range(0, X.shape[0], height):
            rows = slice(start, min(start + height, X.shape[0]))
            yield rows, values(X[rows])

    def matrix(self, X: Matrix, landmarks: Matrix) -> Array:
        out = np.empty((X.shape[0], landmarks.shape[0]), self.dtype)
        for rows, tile in self.tiles(X, landmarks):
            out[rows] = tile
        return out

    def gram(self, X: Matrix, landmarks: Matrix, map_panels: Callable[..., Iterable[bool]] = map) -> Array:
        """`matrix` for rows that are their own landmarks, at about half the cost."""
        n = X.shape[0]
        out, width = np.empty((n, n), self.dtype), max(_LEAST_TILE_SIDE, n // _PANELS)

        def fill(start: int) -> bool:
            finite = True
            for rows, tile in self.tiles(X[start:], landmarks[start : start + width]):
                _place_twice(tile, start + rows.start, start, out)
                finite &= bool(np.isfinite(tile.max() - tile.min()))
            return finite

        if not all(map_panels(fill, range(0, n, width))):
            raise InputError("The kernel's values are not finite. Scale the features, or lower gamma or degree.")
        return out


@compiled
def _place_twice(tile: Array, row: int, column: int, out: Array) -> None:
    """At this position of a symmetric matrix, and mirrored."""
    height, width = tile.shape
    for first in range(0, height, _MIRRORED_ROWS):
        rows = tile[first : first + _MIRRORED_ROWS]
        for j in range(width):
            mirrored = out[column + j, row + first :]
            for i in range(len(rows)):
                mirrored[i] = rows[i, j]
        for i in range(len(rows)):
            placed = out[row + first + i, column:]
            for j in range(width):
                placed[j] = rows[i, j]


@dataclass
class KernelCombinations(Step):
    """``kernel(X, landmarks) @ dual_coef.T + intercepts``, in float64."""

    kernel: Kernel
    landmarks: Matrix
    dual_coef: Array
    intercepts: Array | float = 0.0

    def __post_init__(self) -> None:
        self.width = len(self.dual_coef)

    def __call__(self, X: Matrix) -> Array:
        out = np.empty((X.shape[0], self.width))
        for rows, tile in self.kernel.tiles(X, self.landmarks):
            np.matmul(tile, self.dual_coef.T, out=out[rows])
        out += self.intercepts
        return out


def _linear(kernel: Kernel, Z: Matrix) -> Values:
    pairs = pairs_with(Z, kernel.dtype, centred=False)
    return lambda X: pairs.products(pairs.prepare(X))


def _poly(kernel: Kernel, Z: Matrix) -> Values:
    products = _linear(kernel, Z)

    def values(X: Matrix) -> Array:
        base = kernel.gamma * products(X) + kernel.coef0
        power = base.copy()
        with np.errstate(over="ignore"):
            for _ in range(kernel.degree - 1):  # much faster than a general power
                power *= base
        return power

    return values


def _rbf(kernel: Kernel, Z: Matrix) -> Values:
    exponents = Exponents(Z, kernel.gamma, kernel.dtype, manhattan=False)
    return lambda X: decay(exponents(X))


def _laplacian(kernel: Kernel, Z: Matrix) -> Values:
    exponents = Exponents(Z, kernel.gamma, kernel.dtype, manhattan=True)
    return lambda X: decay(exponents(X))


def _precomputed(_: Kernel, row_numbers: Array) -> Values:
    return lambda X: X[:, row_numbers].toarray() if issparse(X) else X[:, row_numbers]


def _callable(kernel: Kernel, Z: Matrix) -> Values:
    def values(X: Matrix) -> Array:
        result = kernel.name(X, Z)
        if np.shape(result) != (X.shape[0], Z.shape[0]):
            raise InputError("A kernel function takes two matrices, and must return one value for each pair of rows.")
        return result.toarray() if issparse(result) else result

    return values


KERNELS: dict[str, Callable[[Kernel, Matrix], Values]] = {
    "linear": _linear,
    "poly": _poly,
    "rbf": _rbf,
    "laplacian": _laplacian,
    "precomputed": _precomputed,
}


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
