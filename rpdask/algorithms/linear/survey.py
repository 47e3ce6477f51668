"""The first look at the rows, from which the step sizes follow."""

from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import issparse

from rpdask.algorithms.linear.state import awake_rows, rows_as
from rpdask.engine.lanes import Lanes, Lost
from rpdask.engine.sittings import Chunk, State
from rpdask.native.jit import Array, Matrix, row_by_row
from rpdask.native.matrices import check_squarable
from rpdask.native.random import stream, uniforms
from rpdask.native.rows import operand
from rpdask.native.vectors import prefetch

_SAMPLED_ROWS, _SAMPLED_ENTRIES, _FEWEST_SAMPLED = 2048, 2**22, 64  # tell the top directions, in 32 MB at most
_AHEAD = 64  # entries, whose loads from memory overlap


class Survey(NamedTuple):
    """Dense rows are known by a sample, and sparse ones by sums over all of them."""

    sample: Array
    sums: Array
    """For each feature: its stored entries, their sum, and the sum of their squares."""

    @property
    def centre(self) -> Array:
        """Near dense rows, and empty for sparse ones."""
        return self.sample.mean(axis=0, dtype=float) if len(self.sample) else np.empty(0)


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

    def begin(self, lane: int, *_: Any) -> _Work:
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


def survey_of(lanes: Lanes) -> Survey:
    data = lanes.data
    job = Surveying((data.n_rows, data.n_features), data.sparse, stream(lanes.seed, "survey"))
    while True:
        with suppress(Lost):  # the lanes give up if that happens again and again
            return lanes.run(job, merge_surveys, None)
