"""The projections or random features that a classifier learns through, side by side."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import TypeGuard

import numpy as np

from rpdask.maps.projections.base import Precise, Projection
from rpdask.maps.step import Step
from rpdask.native.jit import Array, Matrix
from rpdask.native.matrices import stack_columns


def precise(step: Step) -> Step:
    return Precise(step) if isinstance(step, Projection) else step


@dataclass
class SideBySide(Step):
    """The dense outputs of several maps of one width."""

    maps: Sequence[Step]

    def __post_init__(self) -> None:
        self.width = sum(step.width for step in self.maps)

    def __call__(self, X: Matrix) -> Array:
        return stack_columns([precise(step)(X) for step in self.maps])


def are_projections(maps: Sequence[Step]) -> TypeGuard[Sequence[Projection]]:
    return all(isinstance(step, Projection) for step in maps)


def lift(maps: Sequence[Step], weights: Array) -> Array:
    """From weights on the outputs of projections to weights on their input."""
    assert are_projections(maps)
    parts = zip(maps, np.split(weights, len(maps)), strict=True)
    return reduce(add, (projection.lift(own) for projection, own in parts))
