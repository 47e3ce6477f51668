"""The interface of a projection, principal axes, and several projections side by side."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import TypeGuard

import numpy as np
from scipy.sparse import issparse

from rpdask.errors import InputError
from rpdask.native.jit import Array, Matrix
from rpdask.native.matrices import stack_columns
from rpdask.transforms.step import DenseStep, LinearScores, Step

_ROWS_FOR_ORIGIN = 5  # their median is safe from two outliers
_MOST_INVERTED = 2**27  # entries: 1 GB
_FAR = 100  # a squared offset over the variance. From here, a float32 product loses a digit.


@dataclass
class Projection(DenseStep):
    """``x -> R x`` for a ``width`` by ``n_features`` matrix R with ``E |R x|^2 = |x|^2``.

    R is regenerated from the seed wherever it is needed.
    """

    seed: int
    width: int
    n_features: int
    linear = True
    takes_any_width = False
    """Whether the columns of R stay the same when more are added."""

    @abstractmethod
    def project_dense(self, X: Array, origin: Array, out: Array) -> None:
        """Write ``(X - origin) R'``. An empty origin is zero."""

    @abstractmethod
    def project_sparse(self, X: Matrix, out: Array) -> None:
        """Write ``X R'``."""

    @abstractmethod
    def lift(self, V: Array) -> Array:
        """Return ``R' V``: directions of the projected space as directions of the input space."""

    @property
    def n_entries(self) -> int:
        """The number of entries that `matrix` has to make."""
        return self.width * self.n_features

    def matrix(self) -> Matrix:
        """Return R."""
        return self.lift(np.eye(self.width)).T

    def inverse(self) -> Step:
        """Return the map to the shortest row that has a given image."""
        if self.width * self.n_features > _MOST_INVERTED:
            raise InputError(f"The inverse would have more than {_MOST_INVERTED:,} entries.")
        return LinearScores(np.linalg.pinv(self.lift(np.eye(self.width))), np.zeros(self.n_features))

    def into(self, X: Matrix, out: Array) -> None:
        if issparse(X):
            self.project_sparse(X, out)
        else:
            self.project_dense(X, np.empty(0, X.dtype), out)

    def relative_to(self, X: Array, origin: Array) -> Array:
        """Return ``(X - origin) R'``, which keeps the digits that float32 rows far from zero would lose."""
        out = np.empty((len(X), self.width), X.dtype)
        self.project_dense(X, origin.astype(X.dtype), out)
        return out

    def of_point(self, point: Array) -> Array:
        return self(point[None].astype(np.float64))[0]


def typical_row(X: Matrix) -> Array | None:
    """Return an origin for float32 rows that lie far from zero compared with their spread, and else None."""
    if issparse(X) or X.dtype != np.float32:
        return None
    rows = X[:: max(1, len(X) // _ROWS_FOR_ORIGIN)][:_ROWS_FOR_ORIGIN].astype(np.float64)
    with np.errstate(invalid="ignore"):  # where a value is not finite, the comparison fails
        sums = rows.sum(axis=0)
        offset = np.einsum("j,j->", sums, sums) / len(rows)
        far = offset > _FAR * (np.einsum("j,j->", rows.ravel(), rows.ravel()) - offset)
    return np.median(rows, axis=0).astype(np.float32) if far else None


@dataclass
class Precise(Step):
    """A projection for learning: rows far from zero are projected about a typical row, and come out float64."""

    projection: Projection
    linear = uses_room = True

    def __post_init__(self) -> None:
        self.width = self.projection.width

    def __call__(self, X: Matrix) -> Array:
        origin = typical_row(X)
        if origin is None:
            return self.projection(X)
        return self.projection.relative_to(X, origin) + self.projection.of_point(origin)

    def placed(self, X: Matrix, out: Array) -> Array:
        return self.projection.placed(X, out) if typical_row(X) is None else self(X)


def precise(step: Step) -> Step:
    return Precise(step) if isinstance(step, Projection) else step


@dataclass
class Principal(Projection):
    """``x -> (x - mean) @ axes``, for orthonormal columns. It never lengthens a distance."""

    axes: Array
    mean: Array
    variances: Array
    """Along each axis."""
    shares: Array | None = None
    """Of the rows' whole variance."""

    def project_dense(self, X: Array, origin: Array, out: Array) -> None:
        near = origin if len(origin) else self.mean.astype(X.dtype)
        with np.errstate(invalid="ignore", over="ignore"):  # the engine reports what is not finite
            np.matmul(X - near, self.axes.astype(X.dtype, copy=False), out=out)
        if not len(origin):
            out += (near - self.mean) @ self.axes

    def project_sparse(self, X: Matrix, out: Array) -> None:
        out[:] = X @ self.axes - self.mean @ self.axes

    def lift(self, V: Array) -> Array:
        return self.axes @ V

    def inverse(self) -> Step:
        return LinearScores(np.ascontiguousarray(self.axes.T, float), self.mean)


@dataclass
class SideBySide(Step):
    """The dense outputs of several maps of one width."""

    maps: Sequence[Step]

    def __post_init__(self) -> None:
        self.width = sum(step.width for step in self.maps)

    def __call__(self, X: Matrix) -> Array:
        return stack_columns([precise(step)(X) for step in self.maps])


def are_projections(maps: Sequence[Step]) -> TypeGuard[Sequence[Projection]]:
    return all(isinstance(step, Projection) for step in maps)


def lift(maps: Sequence[Step], weights: Array) -> Array:
    """Turn weights on the outputs of projections into weights on their input."""
    assert are_projections(maps)
    parts = zip(maps, np.split(weights, len(maps)), strict=True)
    return reduce(add, (projection.lift(part) for projection, part in parts))
