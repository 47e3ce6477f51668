"""Bounds on each pair's optimum, from the sums of a scan."""

from typing import NamedTuple

import numpy as np

from rpdask.algorithms.kernel_svm.violators import Findings, of_pairs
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
    alpha_sum, squared_norm = of_pairs(found.alpha_sum), of_pairs(found.squared_norm)
    loss = np.where(found.hinge_sum > 0, class_costs[:, None] * found.hinge_sum, 0)
    upper = squared_norm / 2 + loss + loss.T
    # If it separates, scaling removes all loss. That must keep the multipliers within their costs.
    margin = (found.least_margin + found.least_margin.T) / 2
    if_scaled, least_cost = squared_norm / 2 / margin**2, np.minimum(found.least_cost, found.least_cost.T)
    scaled = (margin > 0) & (if_scaled < upper) & (alpha_sum / 2 / margin <= least_cost)
    return Certificate(
        lower=alpha_sum - squared_norm / 2,
        upper=np.where(scaled, if_scaled, upper),
        scale=np.where(scaled, 1 / margin, 1.0),
        shift=np.where(scaled, (found.least_margin.T - found.least_margin) / 2, 0.0),
    )


def hulls_of_a_pair_touch(found: Findings, diagonal: Array) -> bool:
    """``diagonal`` is each pair's typical kernel value of a row with itself."""
    alpha_sum, squared_norm = of_pairs(found.alpha_sum), of_pairs(found.squared_norm)
    return bool(((alpha_sum > 0) & (squared_norm < diagonal * (_TOUCHING * alpha_sum) ** 2)).any())
