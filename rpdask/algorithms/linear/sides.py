"""What the losses of one class against the rest share."""

import numpy as np

from rpdask.native.jit import TINY, Array


def signs_of(y: Array, positives: Array) -> Array:
    """For each row and problem."""
    return np.where(y.reshape(len(y), -1) == positives, 1.0, -1.0)


def balance_sides(flows: Array, positives: Array) -> Array:
    """The heavier side's multipliers are scaled down."""
    positive = signs_of(np.arange(len(flows)), positives) > 0
    up, down = (np.abs(flows).sum(axis=0, where=side) for side in (positive, ~positive))
    return np.minimum(up, down) / np.maximum(np.where(positive, up, down), TINY)
