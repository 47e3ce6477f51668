"""Independent normal entries."""

from rpdask.maps.projections.entrywise import Entrywise
from rpdask.native.jit import Array
from rpdask.native.random import normals, stream


class Gaussian(Entrywise):
    takes_any_width = True

    def draw(self, columns: Array) -> Array:
        return normals(stream(self.seed, "gaussian"), columns, self.width)
