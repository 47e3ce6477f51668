"""The first pass over the rows, from which the step sizes follow."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from operator import add
from typing import Any, NamedTuple

import numpy as np

from rpdask.engine.buffers import RowState, ShardBlock
from rpdask.engine.stateful import Lost, ShardPass, Shards
from rpdask.native.jit import Array, row_by_row
from rpdask.native.matrices import check_squarable
from rpdask.native.products import operand, squared_norms
from rpdask.native.random import stream, uniforms
from rpdask.native.vectors import prefetch
from rpdask.solvers.linear.problem import active_rows, rows_as

_SAMPLED_ROWS = 64, 2048  # the fewest and the most, which tell the top directions
_SAMPLED_ENTRIES = 2**22  # 32 MB
_AHEAD = 64  # entries, whose loads from memory overlap


class FeatureProfile(NamedTuple):
    """Dense rows are known by a sample, and sparse ones by sums over all of them."""

    sample: Array
    sums: Array
    """For each feature: its stored entries, their sum, and the sum of their squares."""

    @property
    def is_sparse(self) -> bool:
        return len(self.sums) > 0

    def mean_square(self, n_rows: int) -> float:
        """Return that of a row's distance from the centre, or for sparse rows from zero."""
        if self.is_sparse:
            return float(self.sums[:, 2].sum() / n_rows)
        return float(self.sample.var(axis=0, dtype=float).sum())

    def merged(self, other: "FeatureProfile") -> "FeatureProfile":
        return FeatureProfile(np.concatenate([self.sample, other.sample]), self.sums + other.sums)


class Profiler:
    """It runs a pass only when asked, since wide sparse rows that are solved at once need no sums for each feature."""

    def __init__(self, shards: Shards) -> None:
        self.shards = shards
        self.data = shards.data

    @cached_property
    def features(self) -> FeatureProfile:
        data = self.data
        share = np.clip(_SAMPLED_ENTRIES // data.n_features, *_SAMPLED_ROWS) / data.n_rows
        partitions, share_read = self.shards.spread(1.0 if data.sparse else share)
        key = stream(self.shards.seed, "profile")
        job = _ProfilePass(data.n_features, data.sparse, share / share_read, key, partitions)
        return self._run(job, FeatureProfile.merged)

    @cached_property
    def squared_norm(self) -> float:
        """Of a typical row."""
        return sum(self._run(_LengthPass(), add)) / self.data.n_rows

    @property
    def centre(self) -> Array:
        """Near dense rows, and empty for sparse ones."""
        return np.empty(0) if self.data.sparse else self.features.sample.mean(axis=0, dtype=float)

    def _run(self, job: ShardPass[Any], merge: Callable[[Any, Any], Any]) -> Any:
        while True:
            with suppress(Lost):  # the shards give up if that happens again and again
                return self.shards.run(job, merge)


@dataclass
class _ProfilePass(ShardPass[tuple[list[Array], Array]]):
    width: int
    sparse: bool
    sampled_share: float
    key: np.uint64
    partitions: frozenset[int] | None
    name = "profile"

    def active_rows(self, state: RowState) -> Array:
        return active_rows(state)

    def begin(self, shard: int, *_: Any) -> tuple[list[Array], Array]:
        return [np.empty((0, self.width), np.float32)], np.zeros((self.width if self.sparse else 0, 3))

    def visit(self, work: tuple[list[Array], Array], blocks: list[ShardBlock]) -> None:
        samples, sums = work
        for block, *_ in blocks:
            X = rows_as(block.X, self.sparse)
            check_squarable(X, block.start)
            if self.sparse:
                _add_entries(*operand(X)[:2], sums)
            else:
                samples.append(X[uniforms(self.key, block.start + np.arange(len(X))) < self.sampled_share])

    def end(self, work: tuple[list[Array], Array]) -> FeatureProfile:
        samples, sums = work
        return FeatureProfile(np.concatenate(samples), sums)


class _LengthPass(ShardPass[list[float]]):
    """It lists each block's sum of squares."""

    name = "profile"

    def active_rows(self, state: RowState) -> Array:
        return active_rows(state)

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
