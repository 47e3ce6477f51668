"""Clarkson's algorithms for LP-type problems ("Las Vegas algorithms for linear and integer programming", 1995).

1. Solve the problem on a sample of the rows.
2. In one pass, find the rows that violate that solution. If there are none, it is the optimum of all rows.
3. Add a random sample of the violators, and repeat.

That is his first algorithm. If the sample grows too large, it shrinks to its basis and his second takes over: each
round doubles the weights of its violators, and rows are also drawn by weight. A weight is not stored, but computed
as 2 to the number of earlier solutions that the row violates.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import accumulate, count
from typing import Any, NamedTuple, Protocol

import numpy as np

from rpdask.datasets.inputs import as_rows
from rpdask.engine.outputs import take
from rpdask.engine.partitions import Block
from rpdask.engine.reduce import Reduction
from rpdask.engine.rows import Rows
from rpdask.errors import InputError, check_count
from rpdask.native.jit import Array, Matrix
from rpdask.native.random import distinct, seed_from, stream
from rpdask.runtime import progress
from rpdask.stats.priority_sampling import PrioritySample, merge_priority_samples, priority_sample_of
from rpdask.transforms.step import Densify

_MAX_COLUMNS = 2048  # the driver's sample then reaches some GB
_MIN_SAMPLE_SIZE = 4000  # a larger sample saves rounds, but its basis takes longer
_SAMPLE_ROWS_PER_COLUMN = 20  # many times the size of a basis
_GROWTH_LIMIT = 4  # samples' worth of rows, beyond which solving takes longer than reweighting
_MAX_ROUNDS = 500  # far more than the theory needs, so that a faulty violation test ends


class Problem(Protocol):
    """The two operations of an LP-type problem. Both get rows as a float64 NumPy matrix."""

    def basis(self, X: Array) -> tuple[Any, Any]:
        """Return the optimum for these rows, and the positions of the few that fix it."""

    def violates(self, solution: Any, X: Array) -> Array:
        """Return for each row whether adding it would change the solution. Allow for rounding."""


@dataclass(frozen=True)
class Result:
    solution: Any
    basis: Array
    n_rounds: int


class _Round(NamedTuple):
    """What the workers need to test their rows."""

    problem: Problem
    solution: Any
    reweighted: list[Any]
    """The solutions whose violators have had their weight doubled."""
    sample_size: int
    key: np.uint64


class _Violators(NamedTuple):
    n_rows: int
    sample: PrioritySample
    """A draw among the violators; and once there are weights, a second among all rows, by weight."""

    def merge(self, other: "_Violators") -> "_Violators":
        return _Violators(self.n_rows + other.n_rows, merge_priority_samples(self.sample, other.sample))


def _as_points(X: Matrix) -> Array:
    return Densify(X.shape[1])(X).astype(np.float64, copy=False)


def _find_violators(block: Block, current: _Round, offset: int) -> _Violators:
    X = _as_points(block.X)
    violates = np.asarray(current.problem.violates(current.solution, X))
    if violates.dtype != bool or violates.shape != (len(X),):
        raise InputError("violates must return a vector with one Boolean for each row.")
    doublings = [current.problem.violates(solution, X) for solution in current.reweighted]
    weights = np.array([violates, 2.0 ** np.sum(doublings, axis=0)] if doublings else [violates], float)
    sample = priority_sample_of(weights, weights, offset + block.start, current.sample_size, current.key)
    return _Violators(int(violates.sum()), sample)


def _fetch(sources: dict[int, Rows], numbers: Array) -> Iterator[Array]:
    """Yield the points with these sorted row numbers. ``sources`` are keyed by the number of their first row."""
    for offset, rows in sources.items():
        inside = numbers[(numbers >= offset) & (numbers < offset + rows.n_rows)]
        if len(inside):
            yield _as_points(take(rows, inside - offset).X)


def clarkson(problem: Problem, inputs: Sequence[Rows], sample_size: int | None = None, seed: int = 0) -> Result:
    """Solve over the rows of all ``inputs``, numbered one after another. A round adds ``sample_size`` rows a draw."""
    width = inputs[0].n_features
    if width > _MAX_COLUMNS:
        raise InputError(f"LP-type problems take at most {_MAX_COLUMNS:,} columns; got {width:,}. Project first.")
    sample_size = sample_size or max(_MIN_SAMPLE_SIZE, _SAMPLE_ROWS_PER_COLUMN * width)
    offsets = accumulate((rows.n_rows for rows in inputs), initial=0)
    sources = {offset: rows.features_only() for offset, rows in zip(offsets, inputs, strict=False)}
    find_violators = Reduction("violators", _find_violators, _Violators.merge, working_bytes=8 * width)
    first_draws = [
        offset + distinct(stream(seed, "sample"), min(sample_size, rows.n_rows), rows.n_rows).astype(np.int64)
        for offset, rows in sources.items()
    ]
    added = np.sort(np.concatenate(first_draws))
    sampled = np.empty(0, np.int64)
    X = np.empty((0, width))
    reweighted: list[Any] = []
    for n_rounds in count(1):
        sampled = np.append(sampled, added)
        X = np.vstack([X, *_fetch(sources, added)])
        solution, basis = problem.basis(X)
        basis = np.unique(np.arange(len(X))[np.asarray(basis)] if len(basis) else np.empty(0, np.intp))
        too_large = len(sampled) > _GROWTH_LIMIT * sample_size
        if too_large or reweighted:
            reweighted.append(solution)

        current = _Round(problem, solution, reweighted, sample_size, stream(seed, "violators", n_rounds))
        found = (find_violators.over(rows, current, offset) for offset, rows in sources.items())
        n_violators, sample = reduce(_Violators.merge, found)
        progress.note(f"round {n_rounds}: {n_violators:,} violators")
        if not n_violators:
            break

        draws = [sample.drawn(draw)[0] for draw in range(2 if reweighted else 1)]
        if n_rounds == _MAX_ROUNDS or np.isin(draws[0], sampled).all():
            raise InputError(
                f"After {n_rounds} rounds, rows still violate a solution that was computed from them. "
                "The violation test may need to allow more for rounding."
            )
        if too_large:
            sampled, X = sampled[basis], X[basis]
        added = np.setdiff1d(np.concatenate(draws), sampled)
    return Result(solution, np.sort(sampled[basis]), n_rounds)


def solve(problem: Problem, X: Any, *, sample_size: int | None = None, random_state: Any = 0) -> Result:
    """Solve a problem of your own over the rows of X. The result has ``solution``, ``basis`` and ``n_rounds``.

    ``sample_size`` should be many times the size of a basis. By default it is 4,000, or 20 a column.
    """
    size = None if sample_size is None else check_count("sample_size", sample_size)
    return clarkson(problem, [as_rows(X)], size, seed_from(random_state))
