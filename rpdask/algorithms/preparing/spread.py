"""The scale of the data, for a kernel's default gamma; and a few of its rows."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import issparse

from rpdask.engine.blocks import Block
from rpdask.engine.passes import run_pass, take
from rpdask.engine.rows import Rows
from rpdask.native.jit import Array, Matrix, compiled_sums
from rpdask.native.matrices import too_large
from rpdask.native.random import distinct, stream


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
    spread = run_pass(data, _spread, _merge, name="variance")
    return spread.count / (data.n_features * spread.squares) if spread.squares else 1.0


def random_rows(data: Rows, count: int, seed: int, name: str) -> tuple[Matrix, Array]:
    """Up to ``count`` different rows in random order, and their numbers."""
    numbers = distinct(stream(seed, name), min(count, data.n_rows), data.n_rows).astype(np.int64)
    ordered = np.sort(numbers)
    return take(data, ordered, name)[0][np.searchsorted(ordered, numbers)], numbers
