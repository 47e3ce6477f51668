"""Fourier features with Kane and Nelson's matrix in place of the Gaussian one."""

import numpy as np

from rpdask.maps.features.waves import Waves
from rpdask.maps.projections.kane_nelson import KaneNelson
from rpdask.native.hadamard import padded
from rpdask.native.jit import Array, Matrix

DENSEST = 1 / 3  # where the entries' fourth moment is the normal one's


class SparseFourier(Waves):
    def phases(self, X: Matrix) -> tuple[Array, Array]:
        design = self.design
        matrix = KaneNelson(design.seed, design.n_frequencies, design.n_features, design.nonzeros)
        sizes = np.diff(matrix.group_edges())  # a row of a larger group is hit less often
        return matrix(X), np.sqrt(np.repeat(sizes, sizes) * len(sizes))


def nonzeros_for(differences: Matrix, gamma: float, n_frequencies: int) -> int:
    """Entries a column that keep the bias at half the sampling error, given differences of typical rows.

    If a share q of the entries is not zero, the RBF kernel K of a difference z comes out too large by about
    ``K gamma^2 sum(z^4) / (6 q)``: a difference in few features mostly misses the matrix.
    """
    squares = gamma * differences.astype(np.float64) ** 2
    spikiness = np.mean(np.exp(-squares.sum(axis=1)) * (squares**2).sum(axis=1))
    share = spikiness / 3 * (2 * n_frequencies) ** 0.5
    return min(padded(max(KaneNelson.nonzeros, int(share * n_frequencies))), max(1, int(DENSEST * n_frequencies)))
