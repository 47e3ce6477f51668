"""Johnson and Lindenstrauss's own map: onto a uniformly random subspace."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import scipy  # which imports its parts on first use

from rpdask.errors import InputError
from rpdask.maps.projections.base import Projection
from rpdask.maps.projections.gaussian import Gaussian
from rpdask.native.jit import Array, Matrix

MAX_FEATURES, MAX_WIDTH = 2**18, 4096  # each process then spends about a minute on its factor of 128 MB


@lru_cache(maxsize=1)
def _orthogonaliser(seed: int, width: int, n_features: int) -> Array:
    """T such that the rows of ``T' G`` are those of the Gaussian G after Gram-Schmidt, each of length sqrt(d / k)."""
    products = np.zeros((width, width))
    for _, entries in Gaussian(seed, width, n_features).tiles(np.arange(n_features), np.float64):
        products += entries.T @ entries
    return scipy.linalg.solve_triangular(scipy.linalg.cholesky(products), np.eye(width)) * n_features**0.5


@dataclass
class Orthogonal(Projection):
    """Only a k x k matrix is kept, but each process spends ``d k^2`` operations on it."""

    def __post_init__(self) -> None:
        if self.width > min(self.n_features, MAX_WIDTH) or self.n_features > MAX_FEATURES:
            raise InputError(
                f"The orthogonal projection takes at most {MAX_FEATURES:,} columns to at most as many, and at most "
                f"{MAX_WIDTH:,}; not {self.n_features:,} to {self.width:,}. Choose another kind."
            )
        self.gaussian = Gaussian(self.seed, self.width, self.n_features)

    def _orthogonalise(self, projected: Array, out: Array) -> None:
        factor = _orthogonaliser(self.seed, self.width, self.n_features)
        out[:] = projected @ factor.astype(projected.dtype, copy=False)

    def _precise(self, X: Matrix) -> Matrix:
        """A nearly square Gaussian matrix is ill conditioned."""
        return X.astype(np.float64, copy=False) if 2 * self.width > self.n_features else X

    def project_dense(self, X: Array, origin: Array, out: Array) -> None:
        self._orthogonalise(self.gaussian.relative_to(self._precise(X), origin), out)

    def project_sparse(self, X: Matrix, out: Array) -> None:
        self._orthogonalise(self.gaussian(self._precise(X)), out)

    def lift(self, V: Array) -> Array:
        return self.gaussian.lift(_orthogonaliser(self.seed, self.width, self.n_features) @ V)
