"""Kernel values between rows and *landmarks*, such as support vectors, and the scores that follow from them."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import issparse

from rpdask.errors import InputError
from rpdask.native.elementary import decay
from rpdask.native.jit import Array, Matrix, compiled
from rpdask.transforms.distances import Exponents, pairs_with
from rpdask.transforms.panels import MOST_COLUMNS, MOST_SUMS, Panels, as_dense, sums_over
from rpdask.transforms.step import Step

Values = Callable[[Matrix], Array]  # from rows to their kernel values with fixed landmarks
_TILE_ENTRIES = 2**20  # so that a tile stays in the cache
_LEAST_TILE_SIDE = 256  # so that it is still an efficient product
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
        """Return what stands for these training rows later: themselves, or for a precomputed kernel their numbers."""
        return row_numbers if self.name == "precomputed" else X

    def has_panels(self, width: int, n_sums: int = 1) -> bool:
        """Return whether the values of rows so wide are quicker to compute than to store."""
        return self.name == "rbf" and 0 < width <= MOST_COLUMNS and n_sums <= MOST_SUMS

    def times(self, X: Matrix, landmarks: Matrix, coefficients: Array) -> Array:
        """Return ``matrix(X, landmarks) @ coefficients``, in float64."""
        if not len(coefficients):
            return np.zeros((X.shape[0], coefficients.shape[1]))
        if self.has_panels(X.shape[1], coefficients.shape[1]):
            return sums_over(as_dense(X, self.precision(X, landmarks)), self.gamma, landmarks, coefficients)
        out = np.empty((X.shape[0], coefficients.shape[1]))
        for rows, tile in self.tiles(X, landmarks):
            np.matmul(tile, coefficients, out=out[rows])
        return out

    def precision(self, *matrices: Matrix) -> Any:
        """Return the type of panels. Rounding the rows themselves could lose all that tells them apart."""
        return np.result_type(self.dtype, *(matrix.dtype for matrix in matrices))

    def _values(self, landmarks: Matrix) -> Values:
        build = _callable if callable(self.name) else KERNELS[self.name]
        values = build(self, landmarks)
        return lambda X: np.ascontiguousarray(values(X), self.dtype)

    def against(self, X: Matrix, rows: Array) -> Values:
        """Return a function from landmarks to their values with these rows of X, one row for each landmark."""
        if self.name == "precomputed":  # its rows are too long to copy
            return lambda landmarks: self._values(landmarks)(X).T.take(rows, axis=1)
        return self._values(X[rows])

    def tiles(self, X: Matrix, landmarks: Matrix) -> Iterator[tuple[slice, Array]]:
        values = self._values(landmarks)
        height = tile_height(landmarks.shape[0])
        for start in range(0, X.shape[0], height):
            rows = slice(start, min(start + height, X.shape[0]))
            yield rows, values(X[rows])

    def matrix(self, X: Matrix, landmarks: Matrix) -> Array:
        out = np.empty((X.shape[0], landmarks.shape[0]), self.dtype)
        for rows, tile in self.tiles(X, landmarks):
            out[rows] = tile
        return out

    def gram(self, X: Matrix, landmarks: Matrix, map_panels: Callable[..., Iterable[bool]] = map) -> Array:
        """Return `matrix` for rows that are their own landmarks, at about half the cost."""
        n = X.shape[0]
        if self.has_panels(X.shape[1]):  # mirroring would take longer
            return self._values(landmarks)(X)
        out = np.empty((n, n), self.dtype)
        width = max(_LEAST_TILE_SIDE, n // _PANELS)

        def fill_panel(start: int) -> bool:
            finite = True
            for rows, tile in self.tiles(X[start:], landmarks[start : start + width]):
                _write_symmetric(tile, start + rows.start, start, out)
                finite &= bool(np.isfinite(tile.max() - tile.min()))
            return finite

        if not all(map_panels(fill_panel, range(0, n, width))):
            raise InputError("The kernel's values are not finite. Scale the features, or lower gamma or degree.")
        return out


@compiled
def _write_symmetric(tile: Array, row: int, column: int, out: Array) -> None:
    """Write a tile at this position of a symmetric matrix, and its transpose across the diagonal."""
    height, width = tile.shape
    for first in range(0, height, _MIRRORED_ROWS):
        rows = tile[first : first + _MIRRORED_ROWS]
        for j in range(width):
            mirrored = out[column + j, row + first :]
            for i in range(len(rows)):
                mirrored[i] = rows[i, j]
        for i in range(len(rows)):
            target = out[row + first + i, column:]
            for j in range(width):
                target[j] = rows[i, j]


@dataclass
class KernelCombinations(Step):
    """``kernel(X, landmarks) @ dual_coef.T + intercepts``, in float64."""

    kernel: Kernel
    landmarks: Matrix
    dual_coef: Array
    intercepts: Array | float = 0.0
    is_costly = True

    def __post_init__(self) -> None:
        self.width = len(self.dual_coef)

    def __call__(self, X: Matrix) -> Array:
        return self.kernel.times(X, self.landmarks, self.dual_coef.T) + self.intercepts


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


def _exponential(kernel: Kernel, Z: Matrix) -> Values:
    if kernel.has_panels(Z.shape[1]):
        panels = cache(lambda dtype: Panels(as_dense(Z, dtype), kernel.gamma))
        return lambda X: panels(kernel.precision(X, Z)).values(X)
    exponents = Exponents(Z, kernel.gamma, kernel.dtype, manhattan=kernel.name == "laplacian")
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
    "rbf": _exponential,
    "laplacian": _exponential,
    "precomputed": _precomputed,
}


def model_sign(n_classes: int) -> int:
    """Return the sign of a pair's first class. As in scikit-learn, a model of two classes scores for the second."""
    return -1 if n_classes == 2 else 1


@dataclass
class PairVotes(Step):
    """One-versus-one scores, as in scikit-learn. Two classes have the one decision value. With more, each class has
    its votes, plus the sum of its decision values squeezed to less than a third of a vote."""

    kernel: Kernel
    support: Array
    """The training rows' numbers, by class."""
    vectors: Matrix
    n_support: Array
    dual_coef: Array
    intercepts: Array
    is_costly = True

    def __post_init__(self) -> None:
        self.width = len(self.n_support) if len(self.n_support) > 2 else 1

    def __call__(self, X: Matrix) -> Array:
        landmarks = self.kernel.landmarks(self.vectors, self.support)
        if self.width == 1:
            return self.kernel.times(X, landmarks, self.dual_coef.T) + self.intercepts
        spans = [slice(*edges) for edges in pairwise(np.cumsum([0, *self.n_support]))]
        out = np.empty((X.shape[0], self.width))
        if self.kernel.has_panels(X.shape[1], self.width) or not len(self.support):
            height = tile_height(self.width**2)
            for rows in (slice(start, start + height) for start in range(0, len(out), height)):
                sums = [self.kernel.times(X[rows], landmarks[span], self.dual_coef[:, span].T).T for span in spans]
                out[rows] = self._votes(np.array(sums))
            return out
        for rows, tile in self.kernel.tiles(X, landmarks):
            out[rows] = self._votes(np.array([self.dual_coef[:, span] @ tile[:, span].T for span in spans]))
        return out

    def _votes(self, class_sums: Array) -> Array:
        """``class_sums`` has for each class's vectors, and each of their opponents, a sum for each row."""
        first, second = np.triu_indices(self.width, 1)
        values = class_sums[first, second - 1] + class_sums[second, first] + self.intercepts[:, None]
        table = np.zeros((self.width, self.width, class_sums.shape[2]))
        table[first, second], table[second, first] = values, -values
        confidence = table.sum(axis=1)
        table[first, second], table[second, first] = values > 0, values <= 0
        return (table.sum(axis=1) + confidence / (3 * (np.abs(confidence) + 1))).T
