"""The projection onto principal axes. It is learnt from the rows, so its matrix is stored."""

from dataclasses import dataclass

import numpy as np

from rpdask.maps.projections.base import Projection
from rpdask.native.jit import Array, Matrix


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
