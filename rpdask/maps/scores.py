"""The scores of a linear model."""

from dataclasses import dataclass

from rpdask.maps.step import Step
from rpdask.native.jit import Array, Matrix
from rpdask.native.rows import times


@dataclass
class LinearScores(Step):
    """``X @ weights + intercepts``, in float64 so that float32 rows far from the origin lose nothing."""

    weights: Array
    intercepts: Array
    linear = True

    def __post_init__(self) -> None:
        self.width = len(self.intercepts)

    def __call__(self, X: Matrix) -> Array:
        scores = times(X, self.weights)
        scores += self.intercepts
        return scores
