"""What a linear model minimises beside ``|W|^2 / 2``: the interface of a loss.

The dual has one multiplier ``beta`` for each row and column of W, and ``W = X' beta`` at the optimum. A free intercept
makes each column's multipliers sum to zero. A *problem* is minimised by itself, and owns one column or several.

A loss is a NamedTuple with the methods of `Loss`, and with two compiled functions that it names to `register`.
"""

from collections.abc import Callable
from typing import Any, Protocol

from rpdask.native.jit import Array, by_type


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
