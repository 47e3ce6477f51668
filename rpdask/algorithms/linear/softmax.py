"""The logistic loss of many classes, ``log(sum(exp(scores))) - scores[y]``. A problem has a column for each class.

A row's multiplier for another class, over minus its cost, is the probability that it gives to that class. The one for
its own class makes their sum zero.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, softmax

from rpdask.algorithms.linear.logistic import steepest_between, surprise
from rpdask.algorithms.linear.losses import register
from rpdask.native.jit import TINY, Array

# Of a row's largest change for another class: a smaller one waits, which spares adding the row to most columns.
_PUT_OFF = 0.05


class Softmax(NamedTuple):
    positives: Array
    """The classes in order, once for each problem."""

    @property
    def has_margin(self) -> bool:
        return False

    @property
    def curvature(self) -> float:
        return float(np.clip(0.6 / self.columns_a_problem, 0.03, 0.1))  # among many, most classes are unlikely

    @property
    def columns_a_problem(self) -> int:
        return int(self.positives[-1]) + 1

    def multipliers(self, scores: Array, y: Array, costs: Array) -> Array:
        y, others = y.ravel(), -costs[..., None] * softmax(scores.reshape(*costs.shape, -1), axis=2)
        others[np.arange(len(y)), :, y] = 0
        others[np.arange(len(y)), :, y] = -others.sum(axis=2)
        return others.reshape(scores.shape)

    def values(self, scores: Array, y: Array) -> Array:
        return logsumexp(scores - scores[np.arange(len(y)), y, None], axis=1)

    def curvatures(self, scores: Array, costs: Array) -> tuple[Array, Array]:
        p = softmax(scores, axis=1)
        return costs[:, None] * p * (1 - p), np.sqrt(costs[:, None]) * p

    def balancing(self, flows: Array) -> Array:
        return np.column_stack([_stationary(-own) for own in np.hsplit(flows, flows.shape[1] // len(flows))])


def _stationary(rates: Array) -> Array:
    """Each class must pass on as much as it gets, as in a Markov chain at rest.

    Grassmann, Taksar and Heyman's elimination subtracts nothing, so even the smallest rates are met to rounding.
    """
    rates, shares = np.maximum(rates, 0), np.ones(len(rates))
    for last in range(len(rates) - 1, 0, -1):
        if not (leaving := rates[last, :last].sum()) > TINY:
            return np.zeros(len(rates))
        rates[:last, last] /= leaving
        rates[:last, :last] += np.outer(rates[:last, last], rates[last, :last])
    for state in range(1, len(rates)):
        shares[state] = shares[:state] @ rates[:state, state]
    return shares / shares.max()


def _step(
    loss: Softmax, problem: int, y: int, cost: float, stiffness: float, scores: Array, beta: Array, new: Array
) -> tuple[float, float]:
    n_classes = loss.positives[-1] + 1
    first, last, own = problem * n_classes, (problem + 1) * n_classes, problem * n_classes + y
    highest, total = -np.inf, 0.0
    for c in range(first, last):
        highest = max(highest, scores[c])
    for c in range(first, last):
        new[c] = np.exp(scores[c] - highest)
        total += new[c]
    curvature = gap = largest = 0.0
    inverse_cost, inverse_total = 1 / cost, 1 / total
    for c in range(first, last):
        old, wanted = (c == own) - beta[c] * inverse_cost, new[c] * inverse_total
        curvature = max(curvature, steepest_between(old, wanted))
        largest = max(largest, abs(wanted - old) * (c != own))
        gap += (wanted - old) ** 2 / (abs(wanted + old) + TINY)
        new[c] = wanted - old
    share, rest = 1 / (1 + 2 * stiffness * cost * curvature), 0.0
    # The own class makes up for the changes that are put off, so it must have enough to give.
    least = min(_PUT_OFF * largest, (1 - beta[own] * inverse_cost + share * new[own]) / n_classes)
    for c in range(first, last):
        new[c] = 0.0 if c == own else min(0.0, beta[c] - share * cost * new[c]) if abs(new[c]) > least else beta[c]
        rest += new[c]
    new[own] = -rest
    return cost * gap, -1.0


def _judge(
    loss: Softmax, problem: int, y: int, cost: float, scores: Array, beta: Array, factor: float
) -> tuple[float, float, float]:
    n_classes = loss.positives[-1] + 1
    first, last, own = problem * n_classes, (problem + 1) * n_classes, problem * n_classes + y
    highest = -np.inf
    for c in range(first, last):
        highest = max(highest, scores[c])
    total = entropy = 0.0
    for c in range(first, last):
        total += np.exp(scores[c] - highest)
        entropy += surprise((c == own) - factor * beta[c] / cost)
    return cost * (highest - scores[own] + np.log(total)), cost * entropy, -1.0


register(Softmax, _step, _judge)
