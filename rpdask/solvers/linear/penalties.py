"""The penalties. Each is a sum of one convex term for each weight.

To add one, write a NamedTuple with the methods of `Penalty` under `@compiled_penalty`, and give it to `LinearModel`.
As with a loss, it must be in this folder.
"""

from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np
from scipy.sparse import issparse

from rpdask.native.jit import Array, Matrix, by_type

AnyPenalty = TypeVar("AnyPenalty", bound="type[Penalty]")
_LEAST_RIDGE = 1e-200  # stands in for none, whose conjugate is infinite


class Penalty(Protocol):
    @property
    def is_quadratic(self) -> bool:
        """Whether it is ``|W|^2 / 2``. Only that allows rotating the columns, and the solvers of working sets."""

    @property
    def free_dual_weight(self) -> float:
        """Up to this size, an entry of U adds nothing to the conjugate."""

    def values(self, W: Matrix) -> Array:
        """Return the penalty of each column, dense or sparse."""

    def conjugates(self, U: Array) -> Array:
        """Return the convex conjugate at each column of ``U = X' beta``."""

    def proximal_step(self, weight: float, dual_weight: float, step_size: float) -> tuple[float, float]:
        """Return ``prox(t * penalty)(w + t * u) - w``, and about ``penalty(w) + penalty*(u) - w u``, compiled."""


@by_type
def proximal_step(penalty: Any, weight: float, dual_weight: float, step_size: float) -> tuple[float, float]:
    """Call the penalty's method of this name from compiled code."""
    raise NotImplementedError


def compiled_penalty(kind: AnyPenalty) -> AnyPenalty:
    proximal_step.register(kind, kind.proximal_step)
    return kind


def squared_lengths(W: Matrix) -> Array:
    """Return that of each column."""
    return (W * W).sum(axis=0) if issparse(W) else np.einsum("jk,jk->k", W, W)


@compiled_penalty
class Ridge(NamedTuple):
    """``|W|^2 / 2``, which is its own conjugate."""

    is_quadratic: bool = True
    free_dual_weight: float = 0.0

    def values(self, W: Matrix) -> Array:
        return squared_lengths(W) / 2

    def conjugates(self, U: Array) -> Array:
        return squared_lengths(U) / 2

    def proximal_step(self, weight: float, dual_weight: float, step_size: float) -> tuple[float, float]:
        residual = dual_weight - weight
        return residual * step_size / (1 + step_size), residual * residual / 2


@compiled_penalty
class ElasticNet(NamedTuple):
    """``l1_ratio * |W|_1 + (1 - l1_ratio) * |W|^2 / 2``"""

    l1_ratio: float
    is_quadratic: bool = False

    @property
    def free_dual_weight(self) -> float:
        return self.l1_ratio

    def values(self, W: Matrix) -> Array:
        return self.l1_ratio * abs(W).sum(axis=0) + (1 - self.l1_ratio) * squared_lengths(W) / 2

    def conjugates(self, U: Array) -> Array:
        excesses = np.abs(U)
        excesses -= self.l1_ratio
        return squared_lengths(np.maximum(excesses, 0, out=excesses)) / 2 / max(1 - self.l1_ratio, _LEAST_RIDGE)

    def proximal_step(self, weight: float, dual_weight: float, step_size: float) -> tuple[float, float]:
        moved = weight + step_size * dual_weight
        threshold = step_size * self.l1_ratio
        damping = 1 + step_size * (1 - self.l1_ratio)
        step = (moved - min(max(moved, -threshold), threshold)) / damping - weight
        residual = step * damping / step_size
        return step, residual * residual / 2
