"""The first pass over the rows, from which the step sizes follow."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from operator import add
from typing import Any

import numpy as np

from rpdask.engine.buffers import RowState, ShardBlock
from rpdask.engine.ranges import Ranges, Sums
from rpdask.engine.stateful import Lost, ShardPass, Shards, Work
from rpdask.native.jit import Array, row_by_row
from rpdask.native.matrices import check_squarable
from rpdask.native.products import operand, squared_norms
from rpdask.native.random import stream, uniforms
from rpdask.native.vectors import prefetch
from rpdask.solvers.linear.preconditioner import centre_of
from rpdask.solvers.linear.problem import active_rows, rows_as
from rpdask.solvers.linear.weights import Weights

_SAMPLED_ROWS = 64, 2048  # the fewest and the most, which tell the top directions
_SAMPLED_ENTRIES = 2**22  # 32 MB
_AHEAD = 64  # entries, whose loads from memory overlap


class Profiler:
    """Dense rows are known by a sample, and sparse ones by statistics of each feature, which the ranges hold.

    It runs a pass only when asked, since wide sparse rows that are solved at once need no such statistics.
    """

    def __init__(self, shards: Shards, ranges: Ranges[Weights]) -> None:
        self.shards = shards
        self.ranges = ranges
        self.data = shards.data
        self._mean_square: float | None = None

    @cached_property
    def sample(self) -> Array:
        data = self.data
        share = np.clip(_SAMPLED_ENTRIES // data.n_features, *_SAMPLED_ROWS) / data.n_rows
        partitions, share_read = self.shards.spread(share)
        job = _SamplePass(data.n_features, share / share_read, stream(self.shards.seed, "profile"), partitions)
        return np.concatenate(self._run(job))

    @cached_property
    def squared_norm(self) -> float:
        """Of a typical row."""
        return sum(self._run(_LengthPass())) / self.data.n_rows

    @property
    def centre(self) -> Array:
        """Near dense rows, and empty for sparse ones."""
        return np.empty(0) if self.data.sparse else centre_of(self.sample).astype(float)

    def mean_square(self) -> float:
        """Return that of a row's distance from the centre, or for sparse rows from zero.

        After this, the ranges have their statistics.
        """
        data = self.data
        if not data.sparse:
            return float(self.sample.var(axis=0, dtype=float).sum())
        if self._mean_square is None:
            take = partial(Weights.take_statistics, n_rows=data.n_rows, dtype=data.dtype)
            self._mean_square = sum(self.shards.sum(_SumsPass(data.n_features), add, take)[1])
        return self._mean_square

    def note_blank_ranges(self) -> None:
        self._mean_square = None

    def _run(self, job: ShardPass[Any]) -> Any:
        while True:
            with suppress(Lost):  # the shards give up if that happens again and again
                return self.shards.run(job, add)


class _ProfilePass(ShardPass[Work]):
    name = "profile"

    def active_rows(self, state: RowState) -> Array:
        return active_rows(state)


@dataclass
class _SamplePass(_ProfilePass[list[Array]]):
    width: int
    share: float
    key: np.uint64
    partitions: frozenset[int] | None

    def begin(self, shard: int, *_: Any) -> list[Array]:
        return [np.empty((0, self.width), np.float32)]

    def visit(self, work: list[Array], blocks: list[ShardBlock]) -> None:
        for block, *_ in blocks:
            X = rows_as(block.X, sparse=False)
            check_squarable(X, block.start)
            work.append(X[uniforms(self.key, block.start + np.arange(len(X))) < self.share])

    def end(self, work: list[Array]) -> list[Array]:
        return [np.concatenate(work)]


@dataclass
class _SumsPass(_ProfilePass[Array]):
    width: int

    def begin(self, shard: int, *_: Any) -> Array:
        return np.zeros((self.width, 3))

    def visit(self, work: Array, blocks: list[ShardBlock]) -> None:
        for block, *_ in blocks:
            X = rows_as(block.X, sparse=True)
            check_squarable(X, block.start)
            _add_entries(*operand(X)[:2], work)

    def end(self, work: Array) -> Sums:
        return Sums(0, {"entries": work})


class _LengthPass(_ProfilePass[list[float]]):
    """It lists each block's sum of squares."""

    def begin(self, shard: int, *_: Any) -> list[float]:
        return []

    def visit(self, work: list[float], blocks: list[ShardBlock]) -> None:
        for block, *_ in blocks:
            check_squarable(block.X, block.start)
            work.append(squared_norms(block.X).sum())


@row_by_row
def _add_entries(values: Array, features: Array, sums: Array) -> None:
    for entry in range(len(values)):
        prefetch(sums, features[min(entry + _AHEAD, len(values) - 1)] * sums.shape[1])
        value = np.float64(values[entry])
        of_feature = sums[features[entry]]
        of_feature[0] += 1
        of_feature[1] += value
        of_feature[2] += value * value
