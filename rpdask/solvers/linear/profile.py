"""The first look at the rows, from which the step sizes follow."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from operator import add
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import issparse

from rpdask.engine.buffers import Chunk, State
from rpdask.engine.stateful import Job, Lost, Shards
from rpdask.native.jit import Array, Matrix, row_by_row
from rpdask.native.matrices import check_squarable
from rpdask.native.products import operand, squared_norms
from rpdask.native.random import stream, uniforms
from rpdask.native.vectors import prefetch
from rpdask.solvers.linear.problem import awake_rows, rows_as

_SAMPLED_ROWS, _SAMPLED_ENTRIES, _FEWEST_SAMPLED = 2048, 2**22, 64  # tell the top directions, in 32 MB at most
_AHEAD = 64  # entries, whose loads from memory overlap


class Survey(NamedTuple):
    """Dense rows are known by a sample, and sparse ones by sums over all of them."""

    sample: Array
    sums: Array
    """For each feature: its stored entries, their sum, and the sum of their squares."""


def merge_surveys(a: Survey, b: Survey) -> Survey:
    return Survey(np.concatenate([a.sample, b.sample]), a.sums + b.sums)


@row_by_row
def _add_entries(values: Array, features: Array, sums: Array) -> None:
    for entry in range(len(values)):
        prefetch(sums, features[min(entry + _AHEAD, len(values) - 1)] * sums.shape[1])
        value, own = np.float64(values[entry]), sums[features[entry]]
        own[0] += 1
        own[1] += value
        own[2] += value * value


@dataclass
class _Work:
    sums: Array
    samples: list[Array] = field(default_factory=list)


@dataclass(frozen=True)
class Surveying:
    shape: tuple[int, int]
    sparse: bool
    key: np.uint64
    name = "survey"
    all_rows = True

    def matters(self, state: State) -> Array:
        return awake_rows(state)

    def begin(self, shard: int, *_: Any) -> _Work:
        return _Work(np.zeros((self.shape[1] * self.sparse, 3)), [np.empty((0, self.shape[1]), np.float32)])

    def visit(self, work: _Work, chunks: list[Chunk]) -> None:
        for chunk in chunks:
            self.add(work, rows_as(chunk.block.X, self.sparse), chunk.block.start)

    def add(self, work: _Work, X: Matrix, start: int) -> None:
        check_squarable(X, start)
        if issparse(X):
            _add_entries(*operand(X)[:2], work.sums)
            return
        wanted = np.clip(_SAMPLED_ENTRIES // self.shape[1], _FEWEST_SAMPLED, _SAMPLED_ROWS)
        work.samples.append(X[uniforms(self.key, np.arange(start, start + len(X))) < wanted / self.shape[0]])

    def end(self, work: _Work) -> Survey:
        return Survey(np.concatenate(work.samples), work.sums)

    def of(self, X: Matrix) -> Survey:
        """For rows that are all here."""
        self.add(work := self.begin(0), X, 0)
        return self.end(work)


class _Squaring:
    """The sum of the rows' squared lengths."""

    name = "survey"
    all_rows = True

    def matters(self, state: State) -> Array:
        return awake_rows(state)

    def begin(self, shard: int, *_: Any) -> list[float]:
        return []

    def visit(self, work: list[float], chunks: list[Chunk]) -> None:
        for block, *_ in chunks:
            check_squarable(block.X, block.start)
            work.append(squared_norms(block.X).sum())

    def end(self, work: list[float]) -> float:
        return sum(work)


class Surveyor:
    """It looks only when it is asked, since wide sparse rows that are solved at once need no sums for each feature."""

    def __init__(self, shards: Shards) -> None:
        self.shards, self.data = shards, shards.data

    @cached_property
    def survey(self) -> Survey:
        shape, key = (self.data.n_rows, self.data.n_features), stream(self.shards.seed, "survey")
        return self._run(Surveying(shape, self.data.sparse, key), merge_surveys)

    @cached_property
    def squared_length(self) -> float:
        """Of a typical row."""
        return self._run(_Squaring(), add) / self.data.n_rows

    @property
    def centre(self) -> Array:
        """Near dense rows, and empty for sparse ones."""
        return np.empty(0) if self.data.sparse else self.survey.sample.mean(axis=0, dtype=float)

    def _run(self, job: Job, merge: Callable[[Any, Any], Any]) -> Any:
        while True:
            with suppress(Lost):  # the shards give up if that happens again and again
                return self.shards.run(job, merge, None)
