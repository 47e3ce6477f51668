"""The kernel SVM, by sampling violators (Clarkson, 1995; Balcázar, Dai and Watanabe, 2001).

Classes are learnt one against one, and in each pair the earlier class is the positive one. Its dual is

    maximise  sum(alpha) - beta' K beta / 2,   subject to  0 <= alpha <= cost  and  sum(beta) = 0,  beta = sign * alpha

Each round takes three steps:

1. A pass brings every row's scores up to date, bounds the duality gap, and samples the rows (`violators`).
2. Each unsolved pair gets a working set from that: its free rows, its violators, and some rows near the margin.
3. The driver fetches those rows, and solves the dual on them with all others held fixed (`smo`).
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from math import ceil, isqrt
from typing import NamedTuple

import numpy as np

from rpdask.engine.outputs import take
from rpdask.engine.persist import max_rows_to_copy
from rpdask.engine.renewed_rows import FetchedRows, SentRows
from rpdask.engine.rows import Rows
from rpdask.engine.stateful import Lost, Shards
from rpdask.native.jit import Array
from rpdask.native.matrices import size_of
from rpdask.native.random import stream
from rpdask.runtime.memory import working_set_memory, working_sets_at_once
from rpdask.runtime.resources import local_threads, map_here
from rpdask.solvers.kernel_svm.cache import CacheLimits, Changes, gram_of
from rpdask.solvers.kernel_svm.decomposition import solve_in_chunks
from rpdask.solvers.kernel_svm.smo import MAX_FACTORED, KernelProblem, KernelSolution, solve_kernel_svm
from rpdask.solvers.kernel_svm.violators import Pair, PairBounds, ViolatorPass, ViolatorScan, WorkingSetSample, of_pairs
from rpdask.solvers.rounds import Rounds, not_separable
from rpdask.transforms.kernels import Kernel, PairVotes, model_sign
from rpdask.transforms.step import NoColumns

_WORKING_BYTES_PER_CLASS = 64  # that the pass makes of each row

# A larger working set saves passes, but its kernel matrix grows as the square.
_LEAST_FIRST_SIZE = 768
_FIRST_SHARE = 1 / 8
_SMALL_PAIR = 2 * _LEAST_FIRST_SIZE  # rows, which are solved whole
_SPARE_FACTOR = 1.25  # over the free rows and violators, for those that the solve will disturb
_GROWTH = 1.5  # of a working set from round to round, at most, but for the first
_SPARE_ROWS = 150
_SAMPLED_IN_ALL = 2**20  # rows of all pairs' samples, where no kernel matrix limits those
_NEW_SHARE_IF_CACHED = 1 / 30  # passes are then cheap, and several small solves beat a large one

# What a solve aims for, in tolerances:
_GOAL_OF_SAMPLE = 1 / 4
_GOAL_OF_ALL_ROWS = 1 / 20
_GOAL_OF_TINY = 1e-7  # the exact answer costs a millisecond more
_TINY_ROWS = 100
_ROUGH_GOAL = 0.01  # of the gap: a sample that leaves much out need not be solved finely
_SOLVES_OF_ALL_ROWS = 3  # after so many, only rounding keeps a pair from its tolerance


class Support(NamedTuple):
    """The multipliers that are not zero, with a column for every class. All row state follows from them."""

    rows: Array
    """Sorted."""
    beta: Array

    def after(self, changes: Changes) -> "Support":
        rows = np.union1d(self.rows, changes.rows)
        beta = np.zeros((len(rows), self.beta.shape[1]))
        beta[np.searchsorted(rows, self.rows)] = self.beta
        index, opponent = np.nonzero(changes.change)
        beta[np.searchsorted(rows, changes.rows[index]), opponent] = changes.beta[index, opponent]
        stays = beta.any(axis=1)
        return Support(rows[stays], beta[stays])

    def from_zero(self, data: Rows, kernel: Kernel) -> Changes | None:
        """Return the changes that lead a blank state to these multipliers."""
        if not len(self.rows):
            return None
        X, y = _vectors(data, kernel, self.rows)
        return Changes(self.rows, y, kernel.landmarks(X, data.given_numbers(self.rows)), self.beta, self.beta)


@dataclass
class _PairStates:
    """What is known of each pair of classes between rounds."""

    intercepts: Array
    n_free: Array
    full_solves: Array
    diagonal: Array
    """The typical kernel value of a row with itself. Pairs are solved side by side, so each has its own."""


class KernelDriver:
    def __init__(self, data: Rows, kernel: Kernel, class_costs: Array, working_set_size: int | None, seed: int) -> None:
        n_classes = len(class_costs)
        self.data = data
        self.kernel = kernel
        self.class_costs = class_costs
        self.seed = seed
        self.pair_sizes = np.add.outer(data.labelled.counts, data.labelled.counts)
        self.max_fetched = working_set_size or max_rows_to_copy(data)
        largest_matrix = isqrt(working_set_memory() // np.dtype(kernel.dtype).itemsize)
        self.has_panels = kernel.has_panels(data.n_features)
        self.most_whole = min(largest_matrix, MAX_FACTORED) if self.has_panels else np.inf
        """The rows of a working set whose kernel matrix is formed."""
        most_sampled = _SAMPLED_IN_ALL // n_classes**2 if self.has_panels else 0
        self.max_sample = working_set_size or min(self.max_fetched, max(largest_matrix, most_sampled))
        self._sample_size = min(self.max_sample, max(largest_matrix, ceil(_FIRST_SHARE * self.pair_sizes.max())))
        """Of the next pass. What it samples must travel, so it is no larger than is likely to be needed."""
        self._least_sample_size = min(self.max_sample, largest_matrix)
        self.cache_limits = CacheLimits.of(data, kernel)
        working_bytes = _WORKING_BYTES_PER_CLASS * n_classes
        self.shards = Shards(data, 2 * 8 * n_classes, seed, working_bytes=working_bytes, is_costly=self.has_panels)
        shape = n_classes, n_classes
        self.pairs = _PairStates(np.zeros(shape), np.zeros(shape), np.zeros(shape), np.ones(shape))
        self.support = Support(np.empty(0, np.int64), np.empty((0, n_classes)))
        self._working_rows = FetchedRows(data)
        self._landmarks = SentRows(data)

    def run(self, rounds: Rounds, start: PairVotes | None, share_of_time: float) -> tuple[PairVotes, float]:
        """Return the model, and its largest gap."""
        size = self._begin(rounds, start, share_of_time)
        changes = self.support.from_zero(self.data, self.kernel)
        pairs = np.triu_indices(len(self.class_costs), 1)
        while True:
            scan = self._scan(changes, rounds.number)
            bounds = scan.bounds(self.class_costs)
            n_violators = scan.n_violators[of_pairs(bounds.gaps) > 0].sum()
            rounds.record("smo", [bounds.lower[pairs], bounds.upper[pairs]], bounds.gaps.max(), n_violators, size)
            if np.isinf(self.class_costs).any() and scan.hulls_touch(self.pairs.diagonal):
                raise not_separable()
            unsolved = (bounds.gaps > rounds.tol) & (self.pairs.full_solves < _SOLVES_OF_ALL_ROWS)
            if not unsolved.any() or rounds.should_stop():
                break

            is_first = changes is None
            samples = self._sample(scan, unsolved, is_first)
            changes = self._solve(samples, bounds, rounds)
            self.support = self.support.after(changes)

            size = max(len(sample.rows) for sample in samples.values())
            self._set_next_sample_size(size, is_first)
            rounds.save(
                partial(dict, sample_size=self._sample_size, support=self.support, size=size, pairs=vars(self.pairs))
            )
            rounds.start_clock()
        if np.isinf(bounds.upper[pairs]).any():
            raise not_separable(rounds.number - 1)
        return _to_model(self.data, self.kernel, self.support, self.pairs.intercepts, bounds), float(bounds.gaps.max())

    @property
    def _has_cheap_passes(self) -> bool:
        return self.has_panels or self.cache_limits.n_landmarks > 0

    def _begin(self, rounds: Rounds, start: PairVotes | None, share_of_time: float) -> int:
        """Start from a checkpoint or an earlier model, if there is one. Return the last working set's size."""
        if saved := rounds.begin(share_of_time):
            self.pairs = _PairStates(**saved["pairs"])
            self.support = Support(*saved["support"])
            self._sample_size = int(saved["sample_size"])
            return int(saved["size"])
        if start and self.kernel.name != "precomputed" and (warm := _from_model(start, self.data, self.class_costs)):
            self.support, self.pairs.intercepts = warm
        return 0

    def _set_next_sample_size(self, last_size: int, was_first: bool) -> None:
        growth = 1 / _FIRST_SHARE if was_first else _GROWTH
        self._sample_size = int(np.clip(growth * last_size, self._least_sample_size, self.max_sample))

    def _scan(self, changes: Changes | None, round_number: int) -> ViolatorScan:
        job = ViolatorPass(
            kernel=self.kernel,
            cache_limits=self.cache_limits,
            changes=changes and changes._replace(landmarks=None),
            class_costs=self.class_costs,
            intercepts=self.pairs.intercepts.copy(),
            n_free=self.pairs.n_free,
            sample_size=self._sample_size,
            key=stream(self.seed, "violators", round_number),
        )
        landmarks = changes and self._landmarks.renewed(changes.rows, changes.landmarks)
        try:
            scan = self.shards.run(job, ViolatorScan.merged, landmarks)
        except Lost:
            self._landmarks.forget()
            self.shards.forget()
            return self._scan(self.support.from_zero(self.data, self.kernel), round_number)
        self.pairs.n_free = of_pairs(scan.n_free)
        return scan

    def _sample(self, scan: ViolatorScan, unsolved: Array, is_first: bool) -> dict[Pair, WorkingSetSample]:
        n_violators = of_pairs(scan.n_violators)
        samples = {}
        for pair in zip(*np.nonzero(unsolved), strict=True):
            n_rows = self.pair_sizes[pair]
            n_free = self.pairs.n_free[pair]
            size = _FIRST_SHARE * n_rows if is_first else _SPARE_FACTOR * (n_free + n_violators[pair]) + _SPARE_ROWS
            if self.cache_limits.n_landmarks > 2 * n_free:
                size = min(size, n_free + max(_SMALL_PAIR, _NEW_SHARE_IF_CACHED * n_rows))
            if is_first:
                size = max(size, _LEAST_FIRST_SIZE)
            if n_rows <= max(size, _SMALL_PAIR):
                size = n_rows
            samples[pair] = scan.working_set(pair, int(min(size, self._sample_size)))
        return samples

    def _solve(self, samples: dict[Pair, WorkingSetSample], bounds: PairBounds, rounds: Rounds) -> Changes:
        is_alone = len(samples) == 1
        groups = _fetched_together(samples, self.max_fetched)
        return Changes.joined([self._solve_together(rows, group, bounds, rounds, is_alone) for group, rows in groups])

    def _solve_together(
        self, rows: Array, samples: dict[Pair, WorkingSetSample], bounds: PairBounds, rounds: Rounds, is_alone: bool
    ) -> Changes:
        """Solve pairs whose samples lie within ``rows``, side by side. One that ``is_alone`` gets all the cores."""
        X, y, weights = self._working_rows.take(rows)
        numbers = self.data.given_numbers(rows)
        members = {pair: np.searchsorted(rows, sample.rows) for pair, sample in samples.items()}
        caches = [cache for of_block in self.shards.caches_here() for cache in of_block]

        def solve_one(pair: Pair) -> Array:
            chosen = members[pair]
            vectors = X if len(chosen) == len(rows) else X[chosen]
            if len(chosen) > self.most_whole:
                solve = partial(solve_in_chunks, self.kernel, vectors, n_threads=local_threads() if is_alone else 1)
            else:
                K = gram_of(self.kernel, caches, rows[chosen], vectors, numbers[chosen], map_here if is_alone else map)
                self.pairs.diagonal[pair] = self.pairs.diagonal[pair[::-1]] = K.diagonal().mean()
                solve = partial(solve_kernel_svm, K)
            return self._solve_pair(pair, samples[pair], solve, y[chosen], weights[chosen], bounds, rounds)

        solutions = map_here(solve_one, list(samples), working_sets_at_once(size_of(X)))
        beta, change = np.zeros((2, len(rows), len(self.class_costs)))
        for (pair, sample), solution in zip(samples.items(), solutions, strict=True):
            opponents = sum(pair) - y[members[pair]].astype(np.intp)
            beta[members[pair], opponents] = solution
            change[members[pair], opponents] = solution - sample.beta
        moved = np.flatnonzero(change.any(axis=1))
        landmarks = self.kernel.landmarks(X[moved], numbers[moved])
        return Changes(rows[moved], y[moved], landmarks, beta[moved], change[moved])

    def _solve_pair(
        self,
        pair: Pair,
        sample: WorkingSetSample,
        solve: Callable[..., KernelSolution],
        y: Array,
        weights: Array,
        bounds: PairBounds,
        rounds: Rounds,
    ) -> Array:
        """Return the sample's new multipliers."""
        has_all_rows = len(sample.rows) == self.pair_sizes[pair]
        self.pairs.full_solves[pair] += has_all_rows
        goal = rounds.tol * _GOAL_OF_SAMPLE
        if has_all_rows:
            goal = rounds.tol * (_GOAL_OF_TINY if self.data.n_rows <= _TINY_ROWS else _GOAL_OF_ALL_ROWS)
        elif not bounds.lower[pair] or len(sample.rows) == self._sample_size or self._has_cheap_passes:
            goal = max(goal, _ROUGH_GOAL * bounds.gaps[pair])
        signs = np.where(y == pair[0], 1.0, -1.0)
        problem = KernelProblem(signs, self.class_costs[y] * weights, sample.scores, bounds.lower[pair], has_all_rows)
        start = KernelSolution(sample.beta, self.pairs.intercepts[pair])
        beta, intercept = solve(problem, start, goal, rounds.deadline)
        self.pairs.intercepts[pair] = self.pairs.intercepts[pair[::-1]] = intercept
        return beta


def _fetched_together(
    samples: dict[Pair, WorkingSetSample], most_rows: int
) -> Iterator[tuple[dict[Pair, WorkingSetSample], Array]]:
    """Yield groups of pairs whose working sets fit on the driver together, and the rows that each group needs."""
    group: dict[Pair, WorkingSetSample] = {}
    rows = np.empty(0, np.int64)
    for pair, sample in samples.items():
        both = np.sort(np.concatenate([rows, sample.rows]), kind="stable")  # it merges runs, where union1d would hash
        union = both[np.append(True, both[1:] != both[:-1])]
        if group and len(union) > most_rows:
            yield group, rows
            group = {}
            union = sample.rows
        group[pair] = sample
        rows = union
    yield group, rows


def _vectors(data: Rows, kernel: Kernel, rows: Array) -> tuple[Array, Array]:
    """Fetch rows and their classes. Those of a precomputed kernel are as long as the data, and are not needed."""
    return take(data.map(NoColumns()) if kernel.name == "precomputed" else data, rows, "support")[:2]


def _to_model(data: Rows, kernel: Kernel, support: Support, intercepts: Array, bounds: PairBounds) -> PairVotes:
    """Return it in LIBSVM's layout, which leaves out each row's own class, and sorts the rows by class."""
    n_classes = len(intercepts)
    sign = model_sign(n_classes)
    vectors, y = _vectors(data, kernel, support.rows)
    order = np.argsort(y, kind="stable")
    dual_coef = (support.beta * bounds.scale[y])[np.arange(n_classes) != y[:, None]].reshape(len(y), -1)
    return PairVotes(
        kernel=kernel,
        support=data.given_numbers(support.rows[order]),
        vectors=vectors[order],
        n_support=np.bincount(y, minlength=n_classes),
        dual_coef=sign * dual_coef[order].T.copy(),
        intercepts=sign * ((intercepts + bounds.shift) * bounds.scale)[np.triu_indices(n_classes, 1)],
    )


def _from_model(model: PairVotes, data: Rows, class_costs: Array) -> tuple[Support, Array] | None:
    """Return its multipliers and intercepts. They are a feasible start only if its vectors are still these rows."""
    n_classes = len(class_costs)
    order = np.argsort(model.support)
    if not len(order) or model.support.max() >= data.n_given:
        return None
    rows = data.chosen_numbers(model.support[order])
    if rows[-1] >= data.n_rows or not np.array_equal(data.given_numbers(rows), model.support[order]):
        return None
    X, y, weights = take(data, rows)
    same_classes = np.array_equal(y, np.repeat(np.arange(n_classes), model.n_support)[order])
    same_form = type(X) is type(model.vectors) and X.shape == model.vectors.shape
    if not (same_classes and same_form) or (model.vectors[order] != X).sum():
        return None
    beta = np.zeros((len(y), n_classes))
    beta[np.arange(n_classes) != y[:, None]] = model_sign(n_classes) * model.dual_coef.T[order].ravel()
    beta *= min(1.0, (class_costs[y] * weights / np.abs(beta).max(axis=1)).min())
    intercepts = np.zeros((n_classes, n_classes))
    intercepts[np.triu_indices(n_classes, 1)] = model_sign(n_classes) * model.intercepts
    return Support(rows, beta), of_pairs(intercepts)
