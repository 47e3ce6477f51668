"""Features of a shift-invariant kernel: the cosine and the sine of each random frequency (Rahimi and Recht)."""

from abc import abstractmethod
from functools import lru_cache

import numpy as np
import scipy

from rpdask.maps.features.design import Design, FeatureMap
from rpdask.maps.step import DenseStep
from rpdask.native.elementary import write_waves
from rpdask.native.jit import Array, Matrix
from rpdask.native.random import stream, uniforms


def chi_squared(key: np.uint64, count: int, degrees: float) -> Array:
    return 2 * scipy.special.gammaincinv(degrees / 2, uniforms(key, np.arange(count)))


@lru_cache(maxsize=4)
def turns_per_unit(design: Design) -> Array:
    """For each frequency, the factor from a standard draw to the kernel's spectrum, in turns.

    The spectrum is normal with variance ``2 gamma`` for RBF, Student's t with ``2 nu`` degrees of freedom and
    the same scale for Matérn, and Cauchy with scale ``gamma`` for the Laplacian.
    """
    scales = np.full(design.n_frequencies, design.gamma if design.kernel == "laplacian" else (2 * design.gamma) ** 0.5)
    if design.kernel == "matern":
        scales *= np.sqrt(2 * design.nu / chi_squared(stream(design.seed, "matern"), len(scales), 2 * design.nu))
    return scales / (2 * np.pi)


class Waves(FeatureMap, DenseStep):
    @abstractmethod
    def phases(self, X: Matrix) -> tuple[Array, Array | float]:
        """The rows' products with the frequencies, and what makes those frequencies standard."""

    def into(self, X: Matrix, out: Array) -> None:
        phases, scales = self.phases(X)
        write_waves(phases, (scales * turns_per_unit(self.design)).astype(X.dtype), out)
