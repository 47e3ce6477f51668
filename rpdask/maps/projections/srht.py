"""The subsampled randomised Hadamard transform (Ailon and Liberty; Krahmer and Ward)."""

import numpy as np

from rpdask.maps.projections.sampled_hadamard import SampledHadamard
from rpdask.native.jit import Array
from rpdask.native.random import distinct, stream


class SRHT(SampledHadamard):
    """P picks k different rows of H."""

    def sampler(self, order: int) -> tuple[Array, Array]:
        picks = distinct(stream(self.seed, "srht"), self.width, order)
        return picks[None], np.ones((1, self.width), np.float32)
