"""The penalties. Each is a sum of one strongly convex term for each weight.

To add one, write a NamedTuple with the methods of `Penalty` under `@compiled_penalty`, and give it to `LinearModel`.
As with a loss, it must be in this folder.
"""

from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np
from scipy.sparse import issparse

from rpdask.native.jit import Array, Matrix, by_type

AnyPenalty = TypeVar("AnyPenalty", bound="type[Penalty]")


class Penalty(Protocol):
    @property
    def is_quadratic(self) -> bool:
        """Whether it is ``|W|^2 / 2``. Only that allows rotating the columns, and the solvers of working sets."""

    def values(self, W: Matrix) -> Array:
        """Return the penalty of each column, dense or sparse."""

    def conjugates(self, U: Array) -> Array:
        """Return the convex conjugate at each column of ``U = X' beta``."""

    def proximal_step(self, weight: float, dual_weight: float, step_size: float) -> tuple[float, float]:
        """Return ``prox(t * penalty)(w + t * u) - w``, and ``penalty(w) + penalty*(u) - w * u``. It is compiled."""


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

    def values(self, W: Matrix) -> Array:
        return squared_lengths(W) / 2

    def conjugates(self, U: Array) -> Array:
        return squared_lengths(U) / 2

    def proximal_step(self, weight: float, dual_weight: float, step_size: float) -> tuple[float, float]:
        residual = dual_weight - weight
        return residual * step_size / (1 + step_size), residual * residual / 2
