"""Achlioptas' two matrices of signs."""

import numpy as np
import scipy.sparse as sp

from rpdask.maps.projections.entrywise import Entrywise
from rpdask.native.jit import Array, Matrix
from rpdask.native.random import choices, stream


class Achlioptas(Entrywise):
    """Zero with probability 2/3, else +-sqrt(3)."""

    takes_any_width = True

    def draw(self, columns: Array) -> Array:
        values = np.float32(3**0.5) * np.array([1, -1, 0, 0, 0, 0], np.float32)
        return choices(stream(self.seed, "achlioptas"), columns, self.width, values)

    def matrix(self) -> Matrix:
        return sp.csr_array(super().matrix())


class Rademacher(Entrywise):
    """+-1."""

    takes_any_width = True

    def draw(self, columns: Array) -> Array:
        return choices(stream(self.seed, "rademacher"), columns, self.width, np.array([1, -1], np.float32))
