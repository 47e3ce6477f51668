"""Random Kitchen Sinks: independent frequencies."""

import numpy as np

from rpdask.maps.features.waves import Waves
from rpdask.maps.projections.entrywise import Entrywise
from rpdask.maps.projections.gaussian import Gaussian
from rpdask.native.jit import Array, Matrix
from rpdask.native.random import normals, stream

_LEAST_DIVISOR = np.float32(1e-9)  # keeps a quotient finite


class _Cauchy(Entrywise):
    def draw(self, columns: Array) -> Array:
        above, below = (normals(stream(self.seed, "cauchy", part), columns, self.width) for part in (0, 1))
        return above / np.maximum(np.abs(below), _LEAST_DIVISOR)


class Fourier(Waves):
    def phases(self, X: Matrix) -> tuple[Array, float]:
        design = self.design
        matrix = (_Cauchy if design.kernel == "laplacian" else Gaussian)(
            design.seed, design.n_frequencies, design.n_features
        )
        return matrix(X), design.n_frequencies**0.5
