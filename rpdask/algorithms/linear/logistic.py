"""The logistic loss of two classes, ``log(1 + exp(-sign * score))``.

A row's multiplier, over its cost, is the probability that it gives to the wrong class.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import expit

from rpdask.algorithms.linear.losses import register
from rpdask.algorithms.linear.sides import balance_sides, signs_of
from rpdask.native.jit import TINY, Array, inlined


class Logistic(NamedTuple):
    positives: Array

    @property
    def columns_a_problem(self) -> int:
        return 1

    @property
    def has_margin(self) -> bool:
        return False

    @property
    def curvature(self) -> float:
        return 0.1

    def multipliers(self, scores: Array, y: Array, costs: Array) -> Array:
        signs = signs_of(y, self.positives)
        return signs * costs * expit(-signs * scores)

    def values(self, scores: Array, y: Array) -> Array:
        return np.logaddexp(0, -signs_of(y, self.positives) * scores)[:, 0]

    def curvatures(self, scores: Array, costs: Array) -> tuple[Array, Array]:
        return costs[:, None] * expit(scores) * expit(-scores), np.zeros_like(scores)

    def balancing(self, flows: Array) -> Array:
        return balance_sides(flows, self.positives)


@inlined
def steepest_between(p: float, q: float) -> float:
    """The largest curvature on the way from one probability to another."""
    nearest_half = min(max(0.5, min(p, q)), max(p, q))
    return nearest_half * (1 - nearest_half)


@inlined
def surprise(p: float) -> float:
    """A term of the entropy."""
    return -p * np.log(p) if p > 0 else 0.0


def _step(
    loss: Logistic, problem: int, y: int, cost: float, stiffness: float, scores: Array, beta: Array, new: Array
) -> tuple[float, float]:
    sign = 1.0 if y == loss.positives[problem] else -1.0
    old, wanted = sign * beta[problem] / cost, 1 / (1 + np.exp(sign * scores[problem]))
    curvature = steepest_between(old, wanted)
    new[problem] = sign * cost * (old + (wanted - old) / (1 + stiffness * cost * curvature))
    return cost * (wanted - old) ** 2 / (2 * curvature + TINY), -1.0


def _judge(
    loss: Logistic, problem: int, y: int, cost: float, scores: Array, beta: Array, factor: float
) -> tuple[float, float, float]:
    sign = 1.0 if y == loss.positives[problem] else -1.0
    margin, wrong = sign * scores[problem], factor * sign * beta[problem] / cost
    value = max(-margin, 0.0) + np.log1p(np.exp(-abs(margin)))
    return cost * value, cost * (surprise(wrong) - ((1 - wrong) * np.log1p(-wrong) if wrong < 1 else 0.0)), -1.0


register(Logistic, _step, _judge)
