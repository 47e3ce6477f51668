"""The losses.

What a linear model minimises beside ``|W|^2 / 2``: the interface of a loss.

The dual has one multiplier ``beta`` for each row and column of W, and ``W = X' beta`` at the optimum. A free intercept
makes each column's multipliers sum to zero. A *problem* is minimised by itself, and owns one column or several.

A loss is a NamedTuple with the methods of `Loss`, and with two compiled functions that it names to `register`.

The logistic loss of two classes, ``log(1 + exp(-sign * score))``.

A row's multiplier, over its cost, is the probability that it gives to the wrong class.

The logistic loss of many classes, ``log(sum(exp(scores))) - scores[y]``. A problem has a column for each class.

A row's multiplier for another class, over minus its cost, is the probability that it gives to that class. The one for
its own class makes their sum zero.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np
from scipy.special import expit, logsumexp, softmax

from rpdask.native.jit import TINY, Array, by_type, inlined


class Loss(Protocol):
    @property
    def positives(self) -> Array:
        """For each column, the class that it scores."""

    @property
    def has_margin(self) -> bool:
        """Whether most multipliers end at a bound, so that their rows can rest. Else it is a `SmoothLoss`."""

    @property
    def columns_a_problem(self) -> int: ...

    @property
    def curvature(self) -> float:
        """The second derivative in a typical row's score, from which the first step size follows."""

    def multipliers(self, scores: Array, y: Array, costs: Array) -> Array:
        """Those that fit these scores: minus the derivative of each row's cost times its loss."""

    def balancing(self, flows: Array) -> Array:
        """Factors of at most 1, for each class and problem, under which every column's multipliers sum to zero.

        ``flows`` are their sums for each class and column.
        """


class SmoothLoss(Loss, Protocol):
    def values(self, scores: Array, y: Array) -> Array:
        """Of each row, for one problem."""

    def curvatures(self, scores: Array, costs: Array) -> tuple[Array, Array]:
        """Each row's second derivatives: the diagonal, and a vector whose outer product is minus the rest."""


@by_type
def dual_step(
    loss: Any, problem: int, y: int, cost: float, stiffness: float, scores: Array, beta: Array, new: Array
) -> tuple[float, float]:
    """Write a row's next multipliers to ``new``. A change of 1 in one of them moves its score by ``stiffness``.

    Returns about the row's share of the duality gap, and its *leeway*: how far its score may move before its
    multipliers must. That is negative if they must already.
    """
    raise TypeError("for compiled code only")


@by_type
def judge(
    loss: Any, problem: int, y: int, cost: float, scores: Array, beta: Array, factor: float
) -> tuple[float, float, float]:
    """A row's cost times its loss; its term of the dual objective, at ``factor`` times beta; and its leeway."""
    raise TypeError("for compiled code only")


def register(kind: type, step: Callable[..., Any], judgement: Callable[..., Any]) -> None:
    dual_step.register(kind, step)
    judge.register(kind, judgement)


def signs_of(y: Array, positives: Array) -> Array:
    """For each row and problem."""
    return np.where(y.reshape(len(y), -1) == positives, 1.0, -1.0)


def balance_sides(flows: Array, positives: Array) -> Array:
    """The heavier side's multipliers are scaled down."""
    positive = signs_of(np.arange(len(flows)), positives) > 0
    up, down = (np.abs(flows).sum(axis=0, where=side) for side in (positive, ~positive))
    return np.minimum(up, down) / np.maximum(np.where(positive, up, down), TINY)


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


def _hinge_step(
    loss: Hinge, problem: int, y: int, cost: float, stiffness: float, scores: Array, beta: Array, new: Array
) -> tuple[float, float]:
    sign = 1.0 if y == loss.positives[problem] else -1.0
    alpha, residual = sign * beta[problem], 1 - sign * scores[problem]
    moved = min(max(alpha + residual / stiffness, 0.0), cost)
    new[problem] = sign * moved
    target = 0.0 if residual < 0 else cost if cost < np.inf else 2 * moved
    return residual * (target - alpha), _leeway(alpha, cost, residual)


def _hinge_judge(
    loss: Hinge, problem: int, y: int, cost: float, scores: Array, beta: Array, factor: float
) -> tuple[float, float, float]:
    sign = 1.0 if y == loss.positives[problem] else -1.0
    alpha, residual = sign * beta[problem], 1 - sign * scores[problem]
    return cost * residual if residual > 0 else 0.0, factor * alpha, _leeway(alpha, cost, residual)


register(Hinge, _hinge_step, _hinge_judge)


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


def _logistic_step(
    loss: Logistic, problem: int, y: int, cost: float, stiffness: float, scores: Array, beta: Array, new: Array
) -> tuple[float, float]:
    sign = 1.0 if y == loss.positives[problem] else -1.0
    old, wanted = sign * beta[problem] / cost, 1 / (1 + np.exp(sign * scores[problem]))
    curvature = steepest_between(old, wanted)
    new[problem] = sign * cost * (old + (wanted - old) / (1 + stiffness * cost * curvature))
    return cost * (wanted - old) ** 2 / (2 * curvature + TINY), -1.0


def _logistic_judge(
    loss: Logistic, problem: int, y: int, cost: float, scores: Array, beta: Array, factor: float
) -> tuple[float, float, float]:
    sign = 1.0 if y == loss.positives[problem] else -1.0
    margin, wrong = sign * scores[problem], factor * sign * beta[problem] / cost
    value = max(-margin, 0.0) + np.log1p(np.exp(-abs(margin)))
    return cost * value, cost * (surprise(wrong) - ((1 - wrong) * np.log1p(-wrong) if wrong < 1 else 0.0)), -1.0


register(Logistic, _logistic_step, _logistic_judge)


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


def _softmax_step(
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


def _softmax_judge(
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


register(Softmax, _softmax_step, _softmax_judge)
