"""Bounds on each pair's optimum, from the sums of a scan."""

from typing import NamedTuple

import numpy as np

from rpdask.algorithms.kernel_svm.violators import LENGTH, LOSS, MASS, Findings
from rpdask.native.jit import Array

_TOUCHING = 1e-7  # of a row's length: classes whose hulls are nearer than this cannot be told from overlapping ones


class Certificate(NamedTuple):
    """One entry for each pair of classes. ``scale`` and ``shift`` turn the candidate into the model certified."""

    lower: Array
    upper: Array
    scale: Array
    shift: Array

    @property
    def gaps(self) -> Array:
        return np.triu(np.clip(1 - self.lower / self.upper, 0, 1), 1)


@np.errstate(divide="ignore", invalid="ignore")
def certify(found: Findings, class_costs: Array) -> Certificate:
    """The multipliers' dual objective lies below the optimum, and the candidate's own above it."""
    mass, length = found.of_pairs(MASS), found.of_pairs(LENGTH)
    loss = np.where(found.sums[LOSS] > 0, class_costs[:, None] * found.sums[LOSS], 0)
    upper = length / 2 + loss + loss.T
    # If it separates, scaling removes all loss. That must keep the multipliers within their costs.
    room = (found.edges + found.edges.T) / 2
    if_scaled = length / 2 / room**2
    scaled = (room > 0) & (if_scaled < upper) & (mass / 2 / room <= np.minimum.outer(class_costs, class_costs))
    return Certificate(
        lower=mass - length / 2,
        upper=np.where(scaled, if_scaled, upper),
        scale=np.where(scaled, 1 / room, 1.0),
        shift=np.where(scaled, (found.edges.T - found.edges) / 2, 0.0),
    )


def hulls_of_a_pair_touch(found: Findings, diagonal: Array) -> bool:
    """``diagonal`` is each pair's typical kernel value of a row with itself."""
    mass, length = found.of_pairs(MASS), found.of_pairs(LENGTH)
    return bool(((mass > 0) & (length < diagonal * (_TOUCHING * mass) ** 2)).any())
