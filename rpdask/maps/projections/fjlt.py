"""Ailon and Chazelle's fast Johnson-Lindenstrauss transform."""

import numpy as np

from rpdask.maps.projections.sampled_hadamard import SampledHadamard
from rpdask.native.jit import Array
from rpdask.native.random import normals, stream, words

# With m entries a row, a squared length varies by at most (2 + 6/m) / k, against 2/k for the Gaussian matrix.
_ENTRIES = 16
_GRID = 2**18  # few enough binary digits that sums are exact, so that dense and sparse rows get the same R


class FJLT(SampledHadamard):
    """P has normal entries at random places."""

    def sampler(self, order: int) -> tuple[Array, Array]:
        picks = words(stream(self.seed, "fjlt places"), _ENTRIES * self.width) & np.uint64(order - 1)
        values = normals(stream(self.seed, "fjlt values"), np.arange(_ENTRIES), self.width) * np.float32(_ENTRIES**-0.5)
        return picks.reshape(_ENTRIES, self.width), np.rint(values * _GRID) / _GRID
