"""Fitting a kernel: its default gamma follows from the scale of the data."""

from typing import Any, NamedTuple

import numpy as np

from rpdask.engine.blocks import Block
from rpdask.engine.passes import Reduction
from rpdask.engine.rows import Rows
from rpdask.errors import InputError
from rpdask.maps.kernels import Kernel
from rpdask.native.jit import Array, compiled_sums
from rpdask.native.matrices import too_large
from rpdask.native.rows import entries, operand

KERNELS_WITH_GAMMA = ("poly", "rbf", "laplacian")


class KernelChoice(NamedTuple):
    """A `Kernel` whose gamma may still depend on the data."""

    name: Any
    gamma: float | str
    degree: int
    coef0: float

    def fit(self, data: Rows) -> Kernel:
        if self.name == "precomputed" and data.n_given != data.n_features:
            shape = f"{data.n_given:,} x {data.n_features:,}"
            raise InputError(f"A precomputed kernel must be a square matrix; this is {shape}.")
        gamma = resolve_gamma(self.gamma, data) if self.name in KERNELS_WITH_GAMMA else 1.0
        return Kernel(self.name, float(gamma), int(self.degree), float(self.coef0))


class _Spread(NamedTuple):
    count: float  # type: ignore[assignment]
    mean: float
    squares: float


@compiled_sums
def _mean_and_squares(X: Any, weights: Array, width: int) -> tuple[float, float]:
    """Of all entries, with the zeros that are not stored."""
    total = squares = 0.0
    for i in range(len(weights)):
        values, own = entries(X, i), 0.0
        for j in range(len(values)):
            own += values[j]
        total += weights[i] * own
    mean = total / (weights.sum() * width)
    for i in range(len(weights)):
        values = entries(X, i)
        own = (width - len(values)) * mean**2
        for j in range(len(values)):
            own += (values[j] - mean) ** 2
        squares += weights[i] * own
    return mean, squares


def _spread(block: Block) -> _Spread:
    weights, width = np.array(block.row_weights), block.X.shape[1]
    count, (mean, squares) = weights.sum() * width, _mean_and_squares(operand(block.X), weights, width)
    if not np.isfinite(squares):
        raise too_large(block.start)
    return _Spread(count, mean, squares)


def _merge(a: _Spread, b: _Spread) -> _Spread:
    count, gap = a.count + b.count, b.mean - a.mean
    return _Spread(count, a.mean + gap * b.count / count, a.squares + b.squares + gap**2 * a.count * b.count / count)


def resolve_gamma(gamma: float | str, data: Rows) -> float:
    """As in scikit-learn: "scale" is 1 / (d var), with the variance over all entries, and "auto" is 1 / d."""
    if not isinstance(gamma, str):
        return float(gamma)
    if gamma == "auto":
        return 1 / data.n_features
    spread = Reduction("variance", _spread, _merge).over(data)
    return spread.count / (data.n_features * spread.squares) if spread.squares else 1.0
