"""The SVM's loss, ``max(0, 1 - sign * score)``, for one class against the rest."""

from typing import NamedTuple

import numpy as np

from rpdask.algorithms.linear.losses import register
from rpdask.algorithms.linear.sides import balance_sides, signs_of
from rpdask.native.jit import Array, inlined


class Hinge(NamedTuple):
    positives: Array

    @property
    def columns_a_problem(self) -> int:
        return 1

    @property
    def has_margin(self) -> bool:
        return True

    @property
    def curvature(self) -> float:
        return 1.0

    def multipliers(self, scores: Array, y: Array, costs: Array) -> Array:
        signs = signs_of(y, self.positives)
        return np.where((signs * scores < 1) & np.isfinite(costs), signs * costs, 0)

    def balancing(self, flows: Array) -> Array:
        return balance_sides(flows, self.positives)


@inlined
def _leeway(alpha: float, cost: float, residual: float) -> float:
    return -residual if alpha <= 0 else residual if alpha >= cost else -abs(residual)


def _step(
    loss: Hinge, problem: int, y: int, cost: float, stiffness: float, scores: Array, beta: Array, new: Array
) -> tuple[float, float]:
    sign = 1.0 if y == loss.positives[problem] else -1.0
    alpha, residual = sign * beta[problem], 1 - sign * scores[problem]
    moved = min(max(alpha + residual / stiffness, 0.0), cost)
    new[problem] = sign * moved
    target = 0.0 if residual < 0 else cost if cost < np.inf else 2 * moved
    return residual * (target - alpha), _leeway(alpha, cost, residual)


def _judge(
    loss: Hinge, problem: int, y: int, cost: float, scores: Array, beta: Array, factor: float
) -> tuple[float, float, float]:
    sign = 1.0 if y == loss.positives[problem] else -1.0
    alpha, residual = sign * beta[problem], 1 - sign * scores[problem]
    return cost * residual if residual > 0 else 0.0, factor * alpha, _leeway(alpha, cost, residual)


register(Hinge, _step, _judge)
