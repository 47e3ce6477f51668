"""The top eigenvalues of the pooled covariance, by the block Lanczos method. Each product is a pass."""

import numpy as np
from scipy import linalg

from rpdask.algorithms.fisher.refinement import covariance_times
from rpdask.engine.rows import Rows
from rpdask.native.jit import Array

_FEWEST_PASSES, _MAX_PASSES = 4, 10  # each brings the estimates nearer, and reads all rows again
_MAX_BASIS_ENTRIES = 2**27  # 1 GB on the driver
_SETTLED = 0.005  # of the top eigenvalue, which the bounds need only roughly


def top_eigenvalues(data: Rows, class_means: Array, start: Array) -> Array:
    """One for each column of ``start``, largest first. The estimates rise towards the true values from below."""
    width, values = start.shape[1], np.zeros(start.shape[1])
    n_passes = int(np.clip(_MAX_BASIS_ENTRIES // start.size, _FEWEST_PASSES, _MAX_PASSES))
    blocks, small = [linalg.qr(start, mode="economic")[0]], np.zeros((n_passes * width,) * 2)
    for size in range(width, len(small) + 1, width):
        product = covariance_times(data, class_means, blocks[-1])
        small[:size, size - width : size] = np.vstack([block.T @ product for block in blocks])
        last, values = values, linalg.eigvalsh(small[:size, :size], lower=False)[::-1][:width]
        if (values - last <= _SETTLED * values[0]).all() or size + width > data.n_features:
            break
        for _ in range(2):  # once more, since a nearly exhausted space leaves only rounding
            product = linalg.qr(product - sum(block @ (block.T @ product) for block in blocks), mode="economic")[0]
        blocks.append(product)
    return np.maximum(values, 0)
