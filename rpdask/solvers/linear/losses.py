"""The losses.

To add one, write a NamedTuple with the methods of `Loss` under `@compiled_loss`, and give the class to `LinearModel`.
It must be in this folder, since the cache of compiled code notices no change elsewhere. If it has a second derivative,
even piecewise, also write the methods of `SmoothLoss`, so that small problems get Newton's method.

A row's multiplier at the optimum is ``beta = -cost * loss'(score)``. With the convex conjugate ``loss*``, its term of
the dual is ``-cost * loss*(-beta / cost)``. A cost is positive, and infinite only for the hinge.

For two classes, ``sign`` is 1 for a row of the positive class and else -1, and ``beta = sign * alpha`` with
``alpha >= 0``.
"""

from typing import Any, NamedTuple, Protocol, Self, TypeVar, runtime_checkable

import numpy as np
from scipy.special import expit

from rpdask.native.jit import TINY, Array, by_type, compiled, inlined

AnyLoss = TypeVar("AnyLoss", bound="type[Loss]")
_ALWAYS_ACTIVE = 1.0  # the violation of a row whose multiplier never reaches a bound
_SHORT_STEP = 0.5  # of the way. For a longer one, a second look is not worth its logarithms.
_MOST_OF_THE_REST = 0.8  # near a probability of 0, Newton's method overshoots
_RAMP_WIDTH = 3.0  # in moves: about where a normal move may or may not take a row across the margin
_DEFERRED_SHARE = 0.05  # of a softmax row's largest change. A smaller one waits, which spares updating most columns.


class Loss(Protocol):
    """The last two methods are compiled by numba, so they may use only fields and `inlined` functions.

    They get one row's ``scores`` and multipliers in all columns, its class ``y`` in the problem of the index
    ``problem``, and its ``cost``. Both end their results with its *violation*: the size of the dual's projected
    gradient; or, for a multiplier that rightly lies at a bound, minus the distance that its score may move before that
    changes. Rows far below zero leave the active set.
    """

    @property
    def positives(self) -> Array:
        """The one field: for each column of W, the class that it scores."""

    @property
    def columns_per_problem(self) -> int: ...

    @property
    def shrinks(self) -> bool:
        """Whether many multipliers end at a bound, so that ADMM's sweeps can skip their rows."""

    @property
    def curvature(self) -> float:
        """About a typical row's second derivative, or else 1. It sets the first step sizes, and affects only speed."""

    def _replace(self, *, positives: Array) -> Self: ...

    def multipliers(self, scores: Array, y: Array, costs: Array) -> Array:
        """Return ``-cost * loss'(score)``, in the shape of ``scores``: rows by columns.

        ``costs`` are rows by problems. ``y`` has each row's class; as a matrix it may have one for each problem.
        """

    def balancing_factors(self, class_sums: Array) -> Array:
        """Return a factor of at most 1 for each class and problem, under which each column's multipliers sum to zero.

        ``class_sums`` are their sums for each class and column.
        """

    def dual_step(
        self, problem: int, y: int, cost: float, step_norm: float, scores: Array, beta: Array, new_beta: Array
    ) -> tuple[float, float]:
        """Write to ``new_beta`` the ``beta + d`` that maximises ``dual_term(beta + d) - d score - step_norm d^2 / 2``.

        ``step_norm`` is the row's squared norm times its step size.
        Return about the row's share of the duality gap before the step, ``cost * loss - dual_term + beta * score``, and
        its violation.
        """

    def objective_terms(
        self, problem: int, y: int, cost: float, scores: Array, beta: Array, factor: float
    ) -> tuple[float, float, float]:
        """Return the cost times the loss, the row's term of the dual at ``factor * beta``, and its violation."""


@runtime_checkable
class SmoothLoss(Loss, Protocol):
    def values(self, scores: Array, y: Array) -> Array:
        """Return each row's loss, without its cost. Here the batch is one problem, and ``y`` and ``costs`` vectors."""

    def second_derivatives(self, scores: Array, y: Array, costs: Array) -> tuple[Array, Array]:
        """Return each row's Hessian times its cost: its diagonal, and for a softmax v of the rest, ``-v v'``.

        Both are rows by columns. Any other loss has an empty v.
        """


@runtime_checkable
class SampledLoss(Loss, Protocol):
    """A loss with these methods gets by with a few readings of rows that do not fit in memory."""

    def sensitivities(self, scores: Array, y: Array, moves: Array) -> Array:
        """Return about each row's mean second derivative in each problem, if its scores may yet move so far."""

    def expected_multipliers(self, scores: Array, y: Array, costs: Array, moves: Array) -> Array:
        """Return about the mean of `multipliers`, if each problem's scores may yet move so far."""

    def clipped(self, beta: Array, y: Array, costs: Array) -> Array:
        """Return multipliers near these at which each row's term of the dual is finite."""


@by_type
def dual_step(loss: Any, *arguments: Any) -> tuple[float, float]:
    """Call the loss's method of this name from compiled code."""
    raise NotImplementedError


@by_type
def objective_terms(loss: Any, *arguments: Any) -> tuple[float, float, float]:
    """Call the loss's method of this name from compiled code."""
    raise NotImplementedError


def compiled_loss(kind: AnyLoss) -> AnyLoss:
    dual_step.register(kind, kind.dual_step)
    objective_terms.register(kind, kind.objective_terms)
    return kind


def signs_of(y: Array, positives: Array) -> Array:
    """Return the sign of each row in each problem."""
    return np.where(y.reshape(len(y), -1) == positives, 1.0, -1.0)


def balance_sides(class_sums: Array, positives: Array) -> Array:
    """Return the balancing factors of one class against the rest: the heavier side is scaled down."""
    is_positive = signs_of(np.arange(len(class_sums)), positives) > 0
    up = np.abs(class_sums).sum(axis=0, where=is_positive)
    down = np.abs(class_sums).sum(axis=0, where=~is_positive)
    return np.minimum(up, down) / np.maximum(np.where(is_positive, up, down), TINY)


def _clipped_to_box(beta: Array, signs: Array, costs: Array) -> Array:
    return signs * np.clip(signs * beta, 0, costs)


@inlined
def _violation_in_box(alpha: float, cost: float, residual: float) -> float:
    if alpha <= 0:
        return residual
    return -residual if alpha >= cost else abs(residual)


@compiled_loss
class Hinge(NamedTuple):
    """``max(0, 1 - sign * score)``. The dual term is ``alpha``, for ``0 <= alpha <= cost``."""

    positives: Array

    @property
    def columns_per_problem(self) -> int:
        return 1

    @property
    def shrinks(self) -> bool:
        return True

    @property
    def curvature(self) -> float:
        return 1.0

    def multipliers(self, scores: Array, y: Array, costs: Array) -> Array:
        signs = signs_of(y, self.positives)
        return np.where((signs * scores < 1) & np.isfinite(costs), signs * costs, 0)

    def balancing_factors(self, class_sums: Array) -> Array:
        return balance_sides(class_sums, self.positives)

    def sensitivities(self, scores: Array, y: Array, moves: Array) -> Array:
        squared_distances = np.square((1 - signs_of(y, self.positives) * scores) / moves)
        return 1 / (moves * np.square(1 + squared_distances / 2))

    def expected_multipliers(self, scores: Array, y: Array, costs: Array, moves: Array) -> Array:
        signs = signs_of(y, self.positives)
        return signs * costs * np.clip(0.5 + (1 - signs * scores) / (_RAMP_WIDTH * moves), 0, 1)

    def clipped(self, beta: Array, y: Array, costs: Array) -> Array:
        return _clipped_to_box(beta, signs_of(y, self.positives), costs)

    def dual_step(
        self, problem: int, y: int, cost: float, step_norm: float, scores: Array, beta: Array, new_beta: Array
    ) -> tuple[float, float]:
        sign = 1.0 if y == self.positives[problem] else -1.0
        alpha = sign * beta[problem]
        residual = 1 - sign * scores[problem]
        new_alpha = min(max(alpha + residual / step_norm, 0.0), cost)
        new_beta[problem] = sign * new_alpha
        upper = cost if cost < np.inf else 2 * new_alpha
        implied_alpha = 0.0 if residual < 0 else upper
        return residual * (implied_alpha - alpha), _violation_in_box(alpha, cost, residual)

    def objective_terms(
        self, problem: int, y: int, cost: float, scores: Array, beta: Array, factor: float
    ) -> tuple[float, float, float]:
        sign = 1.0 if y == self.positives[problem] else -1.0
        alpha = sign * beta[problem]
        residual = 1 - sign * scores[problem]
        loss = cost * residual if residual > 0 else 0.0
        return loss, factor * alpha, _violation_in_box(alpha, cost, residual)


@inlined
def _largest_curvature(p: float, q: float) -> float:
    """Return that of the logistic loss on the way from one probability to another."""
    nearest_half = min(max(0.5, min(p, q)), max(p, q))
    return nearest_half * (1 - nearest_half)


@inlined
def _lengthened(share: float, slope: float, bend: float, proximal_bend: float) -> float:
    """Return a better share of the way to the probabilities that the scores imply, by a step of Newton's method.

    The safe ``share`` goes by the probabilities alone, so it is far too short for a long row whose score is far off.
    ``slope`` and ``bend`` are the derivatives there of the entropy plus the scores, without the step's own square.
    """
    further = (slope - share * proximal_bend) / (bend + proximal_bend)
    return share + min(further, _MOST_OF_THE_REST * (1 - share)) if further > 0 else share


@inlined
def _entropy_term(p: float) -> float:
    return -p * np.log(p) if p > 0 else 0.0


@compiled_loss
class Logistic(NamedTuple):
    """``log(1 + exp(-sign * score))``.

    ``alpha / cost`` is the probability of the wrong class, and the dual term is the cost times its entropy.
    """

    positives: Array

    @property
    def columns_per_problem(self) -> int:
        return 1

    @property
    def shrinks(self) -> bool:
        return False

    @property
    def curvature(self) -> float:
        return 0.1

    def multipliers(self, scores: Array, y: Array, costs: Array) -> Array:
        signs = signs_of(y, self.positives)
        return signs * costs * expit(-signs * scores)

    def balancing_factors(self, class_sums: Array) -> Array:
        return balance_sides(class_sums, self.positives)

    def values(self, scores: Array, y: Array) -> Array:
        margins = (signs_of(y, self.positives) * scores)[:, 0]
        return np.maximum(-margins, 0) + np.log1p(np.exp(-np.abs(margins)))

    def second_derivatives(self, scores: Array, y: Array, costs: Array) -> tuple[Array, Array]:
        odds = np.exp(-np.abs(scores))
        return costs[:, None] * odds / np.square(1 + odds), np.empty((0, 0))

    def sensitivities(self, scores: Array, y: Array, moves: Array) -> Array:
        return expit(-np.abs(scores) / np.hypot(1, moves))

    def expected_multipliers(self, scores: Array, y: Array, costs: Array, moves: Array) -> Array:
        return self.multipliers(scores, y, costs)

    def clipped(self, beta: Array, y: Array, costs: Array) -> Array:
        return _clipped_to_box(beta, signs_of(y, self.positives), costs)

    def dual_step(
        self, problem: int, y: int, cost: float, step_norm: float, scores: Array, beta: Array, new_beta: Array
    ) -> tuple[float, float]:
        sign = 1.0 if y == self.positives[problem] else -1.0
        old = sign * beta[problem] / cost
        implied = 1 / (1 + np.exp(sign * scores[problem]))
        curvature = _largest_curvature(old, implied)
        change = implied - old
        share = 1 / (1 + step_norm * cost * curvature)
        if share < _SHORT_STEP:
            wrong = old + share * change
            slope = change * (-sign * scores[problem] - np.log(wrong / (1 - wrong)))
            bend = change * change / (wrong * (1 - wrong))
            share = _lengthened(share, slope, bend, step_norm * cost * change * change)
        new_beta[problem] = sign * cost * (old + share * change)
        return cost * change**2 / (2 * curvature + TINY), _ALWAYS_ACTIVE

    def objective_terms(
        self, problem: int, y: int, cost: float, scores: Array, beta: Array, factor: float
    ) -> tuple[float, float, float]:
        sign = 1.0 if y == self.positives[problem] else -1.0
        margin = sign * scores[problem]
        loss = max(-margin, 0.0) + np.log1p(np.exp(-abs(margin)))
        wrong = factor * sign * beta[problem] / cost
        entropy = _entropy_term(wrong) - ((1 - wrong) * np.log1p(-wrong) if wrong < 1 else 0.0)
        return cost * loss, cost * entropy, _ALWAYS_ACTIVE


@compiled_loss
class Softmax(NamedTuple):
    """``log(sum(exp(scores))) - scores[y]``. A problem has a column for each class, in their order.

    ``-beta / cost`` is the probability of another class. The multiplier of the row's own class makes their sum zero.
    """

    positives: Array

    @property
    def columns_per_problem(self) -> int:
        return int(self.positives[-1]) + 1

    @property
    def shrinks(self) -> bool:
        return False

    @property
    def curvature(self) -> float:
        return float(np.clip(0.6 / self.columns_per_problem, 0.03, 0.1))  # among many, most classes are unlikely

    def multipliers(self, scores: Array, y: Array, costs: Array) -> Array:
        beta = -costs[..., None] * _softmax(scores.reshape(costs.size, -1))[0].reshape(*costs.shape, -1)
        true_class = _true_classes(y, costs)
        beta[true_class] = 0
        beta[true_class] = -beta.sum(axis=2)
        return beta.reshape(scores.shape)

    def balancing_factors(self, class_sums: Array) -> Array:
        by_problem = np.hsplit(class_sums, class_sums.shape[1] // len(class_sums))
        return np.column_stack([_stationary_shares(-sums) for sums in by_problem])

    def values(self, scores: Array, y: Array) -> Array:
        return _softmax(scores)[1] - scores[np.arange(len(y)), y]

    def second_derivatives(self, scores: Array, y: Array, costs: Array) -> tuple[Array, Array]:
        p, _ = _softmax(scores)
        return costs[:, None] * p * (1 - p), np.sqrt(costs[:, None]) * p

    def sensitivities(self, scores: Array, y: Array, moves: Array) -> Array:
        softened = scores.reshape(*moves.shape, -1) / np.hypot(1, moves)[..., None]
        p, _ = _softmax(softened.reshape(-1, self.columns_per_problem))
        return (1 - np.einsum("ik,ik->i", p, p)).reshape(moves.shape)

    def expected_multipliers(self, scores: Array, y: Array, costs: Array, moves: Array) -> Array:
        return self.multipliers(scores, y, costs)

    def clipped(self, beta: Array, y: Array, costs: Array) -> Array:
        others = np.minimum(beta, 0).reshape(*costs.shape, -1)
        true_class = _true_classes(y, costs)
        others[true_class] = 0
        others /= np.maximum(1, -others.sum(axis=2) / np.maximum(costs, TINY))[..., None]
        others[true_class] = -others.sum(axis=2)
        return others.reshape(beta.shape)

    def dual_step(
        self, problem: int, y: int, cost: float, step_norm: float, scores: Array, beta: Array, new_beta: Array
    ) -> tuple[float, float]:
        n_classes = self.positives[-1] + 1
        first = problem * n_classes
        last = first + n_classes
        true = first + y
        highest = -np.inf
        for c in range(first, last):
            highest = max(highest, scores[c])
        changes = new_beta  # until the last loop: first the exponentials, and then the changes in the probabilities
        total = 0.0
        for c in range(first, last):
            changes[c] = np.exp(scores[c] - highest)
            total += changes[c]
        curvature = gap = largest_change = 0.0
        inverse_cost = 1 / cost
        inverse_total = 1 / total
        for c in range(first, last):
            old = (c == true) - beta[c] * inverse_cost
            implied = changes[c] * inverse_total
            curvature = max(curvature, _largest_curvature(old, implied))
            largest_change = max(largest_change, abs(implied - old) * (c != true))
            gap += (implied - old) ** 2 / (abs(implied + old) + TINY)
            changes[c] = implied - old
        share = 1 / (1 + 2 * step_norm * cost * curvature)
        if share < _SHORT_STEP:
            slope = bend = squares = 0.0
            for c in range(first, last):
                probability = (c == true) - beta[c] * inverse_cost + share * changes[c]
                if probability > TINY:
                    slope += changes[c] * (scores[c] - highest - np.log(probability))
                    bend += changes[c] ** 2 / probability
                    squares += changes[c] ** 2
            share = _lengthened(share, slope, bend, step_norm * cost * squares)
        # The true class makes up for the changes that are put off, so it must have enough to give.
        least = min(
            _DEFERRED_SHARE * largest_change, (1 - beta[true] * inverse_cost + share * changes[true]) / n_classes
        )
        others = 0.0
        for c in range(first, last):
            moved = min(0.0, beta[c] - share * cost * changes[c]) if abs(changes[c]) > least else beta[c]
            new_beta[c] = 0.0 if c == true else moved
            others += new_beta[c]
        new_beta[true] = -others
        return cost * gap, _ALWAYS_ACTIVE

    def objective_terms(
        self, problem: int, y: int, cost: float, scores: Array, beta: Array, factor: float
    ) -> tuple[float, float, float]:
        n_classes = self.positives[-1] + 1
        first = problem * n_classes
        true = first + y
        highest = -np.inf
        for c in range(first, first + n_classes):
            highest = max(highest, scores[c])
        total = entropy = 0.0
        for c in range(first, first + n_classes):
            total += np.exp(scores[c] - highest)
            entropy += _entropy_term((c == true) - factor * beta[c] / cost)
        return cost * (highest - scores[true] + np.log(total)), cost * entropy, _ALWAYS_ACTIVE


def _true_classes(y: Array, costs: Array) -> tuple[Array, Array, Array]:
    """Return the index of each row's own class, in an array of rows by problems by classes."""
    n_rows, n_problems = costs.shape
    return np.arange(n_rows)[:, None], np.arange(n_problems), y.reshape(n_rows, -1)


def _softmax(scores: Array) -> tuple[Array, Array]:
    """Return the probabilities, and the log of each row's sum of exponentials. SciPy is slow on such short rows."""
    highest = _row_maxima(scores)
    exponentials = np.exp(scores - highest[:, None])
    totals = exponentials @ np.ones(scores.shape[1])
    exponentials /= totals[:, None]
    return exponentials, highest + np.log(totals)


@compiled
def _row_maxima(scores: Array) -> Array:
    highest = np.full(len(scores), -np.inf)
    for i in range(len(scores)):
        for score in scores[i]:
            highest[i] = max(highest[i], score)
    return highest


def _stationary_shares(rates: Array) -> Array:
    """Return factors under which each class passes on as much as it gets, as in a Markov chain at rest.

    Grassmann, Taksar and Heyman's elimination subtracts nothing, so even the smallest rates are met to rounding.
    """
    rates = np.maximum(rates, 0)
    for last in range(len(rates) - 1, 0, -1):
        leaving = rates[last, :last].sum()
        if not leaving > TINY:
            return np.zeros(len(rates))
        rates[:last, last] /= leaving
        rates[:last, :last] += np.outer(rates[:last, last], rates[last, :last])
    shares = np.ones(len(rates))
    for state in range(1, len(rates)):
        shares[state] = shares[:state] @ rates[:state, state]
    return shares / shares.max()


def logistic_loss(n_classes: int) -> type[Logistic | Softmax]:
    return Logistic if n_classes == 2 else Softmax
