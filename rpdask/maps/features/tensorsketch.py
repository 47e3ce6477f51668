"""TensorSketch (Pham and Pagh): a count sketch of a row's tensor power, as a convolution of sketches of the row."""

from collections.abc import Iterator

import numpy as np
import scipy
import scipy.sparse as sp

from rpdask.maps.features.design import FeatureMap
from rpdask.maps.projections.kane_nelson import KaneNelson
from rpdask.native.jit import Array, Matrix
from rpdask.native.random import stream


class TensorSketch(FeatureMap):
    def sketches(self) -> Iterator[tuple[KaneNelson, Array]]:
        """One for each factor, with what it makes of the kernel's constant."""
        design, d = self.design, self.design.n_features
        constant = sp.csr_array(([design.coef0**0.5], [d], [0, 1]), shape=(1, d + 1))  # one more feature
        for factor in range(design.degree):
            sketch = KaneNelson(int(stream(design.seed, "tensorsketch", factor)), design.width, d, nonzeros=1)
            yield sketch, sketch(constant)

    def __call__(self, X: Matrix) -> Array:
        design, spectrum = self.design, 1
        for sketch, constant in self.sketches():
            spectrum = spectrum * scipy.fft.rfft(design.gamma**0.5 * sketch(X) + constant.astype(X.dtype))
        return np.ascontiguousarray(scipy.fft.irfft(spectrum, design.width))
