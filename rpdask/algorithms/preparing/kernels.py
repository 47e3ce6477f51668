"""Fitting a kernel: its default gamma follows from the scale of the data."""

from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import issparse

from rpdask.engine.blocks import Block
from rpdask.engine.passes import Reduction
from rpdask.engine.rows import Rows
from rpdask.errors import InputError
from rpdask.maps.kernels import Kernel
from rpdask.native.jit import Array, compiled_sums
from rpdask.native.matrices import too_large

KERNELS_WITH_GAMMA = ("poly", "rbf", "laplacian")


class KernelChoice(NamedTuple):
    """A `Kernel` whose gamma may still depend on the data."""

    name: Any
    gamma: float | str
    degree: int
    coef0: float

    def fit(self, data: Rows) -> Kernel:
        if self.name == "precomputed" and data.n_rows != data.n_features:
            shape = f"{data.n_rows:,} x {data.n_features:,}"
            raise InputError(f"A precomputed kernel must be a square matrix; this is {shape}.")
        gamma = resolve_gamma(self.gamma, data) if self.name in KERNELS_WITH_GAMMA else 1.0
        return Kernel(self.name, float(gamma), int(self.degree), float(self.coef0))


class _Spread(NamedTuple):
    count: float  # type: ignore[assignment]
    mean: float
    squares: float


@compiled_sums
def _mean_and_squares(values: Array, count: float) -> tuple[float, float]:
    """Of ``count`` numbers: these, and zeros."""
    total = squares = 0.0
    for i in range(len(values)):
        total += values[i]
    mean = total / count
    for i in range(len(values)):
        squares += (values[i] - mean) ** 2
    return mean, squares + (count - len(values)) * mean**2


def _spread(block: Block) -> _Spread:
    count = float(block.X.shape[0]) * block.X.shape[1]
    mean, squares = _mean_and_squares(block.X.data if issparse(block.X) else block.X.ravel(), count)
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
