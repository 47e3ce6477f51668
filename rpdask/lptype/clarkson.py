"""Clarkson's sampling loop."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import count
from typing import Any, NamedTuple, Protocol

import numpy as np

from rpdask.datasets.inputs import as_rows
from rpdask.engine.outputs import take
from rpdask.engine.partitions import Block
from rpdask.engine.reduce import Reduction
from rpdask.engine.rows import Rows
from rpdask.errors import InputError, check_count
from rpdask.native.jit import Array
from rpdask.native.random import distinct, seed_from, stream
from rpdask.runtime import progress
from rpdask.stats.priority_sampling import PrioritySample, merge_priority_samples, priority_sample_of
from rpdask.transforms.step import Densify

MAX_COLUMNS = 2048  # the driver's sample then reaches some GB
_LEAST_SAMPLE, _SAMPLED_A_COLUMN = 4000, 20  # a larger sample saves rounds, but its basis takes longer
_GROWTH_LIMIT = 4  # samples' worth of rows, beyond which solving takes longer than reweighting
_MAX_ROUNDS = 500  # far more than the theory needs, so that a faulty violation test ends


class Problem(Protocol):
    """The two operations of an LP-type problem. Both get rows as a float64 NumPy matrix."""

    def basis(self, X: Array) -> tuple[Any, Any]:
        """The optimum for these rows, and the positions of the few that fix it."""

    def violates(self, solution: Any, X: Array) -> Array:
        """For each row, whether adding it would change the solution. Allow for rounding."""


@dataclass(frozen=True)
class Result:
    solution: Any
    basis: Array
    n_rounds: int


class _Scan(NamedTuple):
    problem: Problem
    solution: Any
    earlier: list[Any]
    """The solutions whose violators have had their weight doubled."""
    size: int
    key: np.uint64


def _as_points(X: Any) -> Array:
    return Densify(X.shape[1])(X).astype(np.float64, copy=False)


def _violators(block: Block, scan: _Scan, offset: int) -> tuple[int, PrioritySample]:
    """The number of violators, with two draws: among them, and among all rows by weight."""
    X = _as_points(block.X)
    violates = np.asarray(scan.problem.violates(scan.solution, X))
    if violates.dtype != bool or violates.shape != (len(X),):
        raise InputError("violates must return a vector with one Boolean for each row.")
    doublings = [scan.problem.violates(solution, X) for solution in scan.earlier]
    weights = np.array([violates, 2.0 ** np.sum(doublings, axis=0)] if doublings else [violates], float)
    return int(violates.sum()), priority_sample_of(weights, weights, offset + block.start, scan.size, scan.key)


def _merge(a: tuple[int, PrioritySample], b: tuple[int, PrioritySample]) -> tuple[int, PrioritySample]:
    return a[0] + b[0], merge_priority_samples(a[1], b[1])


def clarkson(problem: Problem, parts: Sequence[Rows], size: int | None = None, seed: int = 0) -> Result:
    """Solve over the rows of all ``parts``, numbered one after another.

    The sample grows by up to ``size`` violators a round. Once it is several times that, it shrinks to its basis,
    and reweighting takes over: each round doubles its violators' weights, and rows are also drawn by weight.
    """
    width = parts[0].n_features
    if width > MAX_COLUMNS:
        raise InputError(f"LP-type problems take at most {MAX_COLUMNS:,} columns; got {width:,}. Project first.")
    size = size or max(_LEAST_SAMPLE, _SAMPLED_A_COLUMN * width)
    parts = [part.features_only() for part in parts]
    find_violators = Reduction("violators", _violators, _merge, working_bytes=8 * width)
    offsets = np.cumsum([0, *(part.n_rows for part in parts)]).tolist()
    located = list(zip(parts, offsets, strict=False))
    firsts = [
        offset + distinct(stream(seed, "sample"), min(size, part.n_rows), part.n_rows).astype(np.int64)
        for part, offset in located
    ]
    rows, X = np.empty(0, np.int64), np.empty((0, width))
    new = np.sort(np.concatenate(firsts))
    earlier: list[Any] = []
    for n_rounds in count(1):
        owned = [(part, new[(new >= offset) & (new < offset + part.n_rows)] - offset) for part, offset in located]
        rows = np.append(rows, new)
        X = np.vstack([X, *(_as_points(take(part, own).X) for part, own in owned if len(own))])
        solution, basis = problem.basis(X)
        basis = np.unique(np.arange(len(X))[np.asarray(basis)] if len(basis) else np.empty(0, np.intp))
        crowded = len(rows) > _GROWTH_LIMIT * size
        earlier += [solution] if crowded or earlier else []
        scan = _Scan(problem, solution, earlier, size, stream(seed, "violators", n_rounds))
        found = (find_violators.over(part, scan, offset) for part, offset in located)
        n_violators, lottery = reduce(_merge, found)
        progress.note(f"round {n_rounds}: {n_violators:,} violators")
        if not n_violators:
            break
        if n_rounds == _MAX_ROUNDS or np.isin(lottery.winners(0)[0], rows).all():
            raise InputError(
                f"After {n_rounds} rounds, rows still violate a solution that was computed from them. "
                "The violation test may need to allow more for rounding."
            )
        if crowded:
            rows, X = rows[basis], X[basis]
        new = np.setdiff1d(np.concatenate([lottery.winners(draw)[0] for draw in range(len(lottery.tickets))]), rows)
    return Result(solution, np.sort(rows[basis]), n_rounds)


def solve(problem: Problem, X: Any, *, sample_size: int | None = None, random_state: Any = 0) -> Result:
    """Solve a problem of your own over the rows of X. The result has ``solution``, ``basis`` and ``n_rounds``.

    ``sample_size`` should be many times the size of a basis. By default it is 4,000, or 20 a column.
    """
    size = None if sample_size is None else check_count("sample_size", sample_size)
    return clarkson(problem, [as_rows(X)], size, seed_from(random_state))
