"""The kernel SVM's rounds: find the violators, sample a working set from them, solve it, repeat."""

from dataclasses import dataclass
from math import isqrt

import numpy as np

from rpdask.algorithms.kernel_svm.cache import room_for
from rpdask.algorithms.kernel_svm.certificate import Certificate, certify, hulls_of_a_pair_touch
from rpdask.algorithms.kernel_svm.gram import gram_of
from rpdask.algorithms.kernel_svm.grouping import held_together
from rpdask.algorithms.kernel_svm.sampling import Pair, Sample, draw, sample_size, weight_of_free_rows
from rpdask.algorithms.kernel_svm.scores import Changes, joined
from rpdask.algorithms.kernel_svm.smo import KernelProblem, KernelSolution, solve_kernel_svm
from rpdask.algorithms.kernel_svm.support import Support, from_model, to_model
from rpdask.algorithms.kernel_svm.violators import Findings, Request, find_violators, merge_findings, of_pairs
from rpdask.algorithms.rounds import Rounds, not_separable
from rpdask.engine.budgets import max_rows_to_copy
from rpdask.engine.passes import Lost, Reduction
from rpdask.engine.rows import Rows
from rpdask.engine.taking import take
from rpdask.maps.kernels import Kernel
from rpdask.maps.votes import PairVotes
from rpdask.native.jit import Array
from rpdask.native.matrices import size_of
from rpdask.native.random import stream
from rpdask.runtime.memory import working_set_memory, working_sets_at_once
from rpdask.runtime.threads import map_here

_BYTES_A_CLASS = 64  # that a scan makes of each row
_SOLVES_OF_ALL_ROWS = 3  # after so many, only rounding keeps a pair from its tolerance
# What a solve aims for: as shares of the tolerance, on all rows and on a sample; and of the gap, where it is rough.
_GOAL_OF_ALL, _GOAL_OF_SAMPLE, _ROUGH_GOAL = 1 / 20, 1 / 4, 0.01
_TINY_ROWS, _GOAL_OF_TINY = 100, 1e-7  # for so few, the exact answer costs a millisecond more


@dataclass
class _Pairs:
    """What is known of each pair of classes between rounds. Its earlier class is the positive one."""

    intercepts: Array
    n_free: Array
    full_solves: Array
    diagonal: Array
    """The typical kernel value of a row with itself. Pairs are solved side by side, so each has its own."""

    @classmethod
    def at_first(cls, n_classes: int) -> "_Pairs":
        shape = n_classes, n_classes
        return cls(np.zeros(shape), np.zeros(shape), np.zeros(shape), np.ones(shape))


class Loop:
    def __init__(self, data: Rows, kernel: Kernel, class_costs: Array, working_set: int | None, seed: int) -> None:
        self.data, self.kernel, self.class_costs, self.seed = data, kernel, class_costs, seed
        self.n_classes = n_classes = len(class_costs)
        self.pair_rows = np.add.outer(data.labelled.counts, data.labelled.counts)
        self.max_fetched = working_set or max_rows_to_copy(data)
        kernel_side = isqrt(working_set_memory() // np.dtype(kernel.dtype).itemsize)
        self.max_sample = working_set or min(self.max_fetched, kernel_side)
        self.violators = Reduction("violators", find_violators, merge_findings, _BYTES_A_CLASS * n_classes)
        self.room = room_for(data, kernel.dtype)
        self.state = self.violators.new_state(data, 2 * n_classes, large_memos=self.room.landmarks > 0)
        self.pairs, self.support = _Pairs.at_first(n_classes), Support.empty(n_classes)

    def run(self, rounds: Rounds, start: PairVotes | None, share_of_time: float) -> tuple[PairVotes, float]:
        """The model, and its largest gap."""
        size = self.begin(rounds, start, share_of_time)
        changes = self.support.from_zero(self.data, self.kernel)
        upper = np.triu_indices(self.n_classes, 1)
        while True:
            found = self.scan(changes, rounds.number)
            certificate = certify(found, self.class_costs)
            gaps = certificate.gaps
            n_violators = found.n_violators[of_pairs(gaps) > 0].sum()
            rounds.record([certificate.lower[upper], certificate.upper[upper]], gaps.max(), n_violators, size)
            if np.isinf(self.class_costs).any() and hulls_of_a_pair_touch(found, self.pairs.diagonal):
                raise not_separable()
            unsolved = (gaps > rounds.tol) & (self.pairs.full_solves < _SOLVES_OF_ALL_ROWS)
            if not unsolved.any() or rounds.should_stop():
                break
            samples = self.sample(found, unsolved, first=changes is None)
            changes = self.solve(samples, certificate, rounds)
            size = max(len(sample.rows) for sample in samples.values())
            self.support = self.support.after(changes)
            rounds.save({"support": self.support, "size": size, "pairs": vars(self.pairs)})
            rounds.start_clock()
        if np.isinf(certificate.upper[upper]).any():
            raise not_separable(rounds.number - 1)
        return to_model(self.data, self.kernel, self.support, self.pairs.intercepts, certificate), float(gaps.max())

    def begin(self, rounds: Rounds, start: PairVotes | None, share_of_time: float) -> int:
        """From a checkpoint or an earlier model, if there is one. Returns the last working set's size."""
        if saved := rounds.begin(share_of_time):
            self.pairs, self.support = _Pairs(**saved["pairs"]), Support(*saved["support"])
            return int(saved["size"])
        if start and self.kernel.name != "precomputed" and (warm := from_model(start, self.data, self.class_costs)):
            self.support, self.pairs.intercepts = warm
        return 0

    def scan(self, changes: Changes | None, number: int) -> Findings:
        request = Request(
            kernel=self.kernel,
            room=self.room,
            changes=changes,
            intercepts=self.pairs.intercepts.copy(),
            free_weight=weight_of_free_rows(self.pairs.n_free, self.max_sample),
            class_costs=self.class_costs,
            sample_size=self.max_sample,
            key=stream(self.seed, "violators", number),
        )
        try:
            found = self.violators.with_state(self.state, request)
        except Lost:
            return self.scan(self.support.from_zero(self.data, self.kernel), number)
        self.pairs.n_free = of_pairs(found.n_free)
        return found

    def sample(self, found: Findings, unsolved: Array, first: bool) -> dict[Pair, Sample]:
        samples, n_violators = {}, of_pairs(found.n_violators)
        for pair in zip(*np.nonzero(unsolved), strict=True):
            counts = self.pair_rows[pair], self.pairs.n_free[pair], n_violators[pair]
            size = min(sample_size(*counts, first, self.room.landmarks), self.max_sample)
            samples[pair] = draw(found.samples, self.n_classes, pair, int(size))
        return samples

    def solve(self, samples: dict[Pair, Sample], certificate: Certificate, rounds: Rounds) -> Changes:
        groups = held_together({pair: sample.rows for pair, sample in samples.items()}, self.max_fetched)
        parts = [
            self.solve_together(rows, {pair: samples[pair] for pair in group}, certificate, rounds, len(samples) == 1)
            for group, rows in groups
        ]
        return joined(parts)

    def solve_together(
        self, rows: Array, samples: dict[Pair, Sample], certificate: Certificate, rounds: Rounds, alone: bool
    ) -> Changes:
        """Pairs whose samples lie within ``rows``."""
        (X, y, weights), numbers = take(self.data, rows), self.data.given_numbers(rows)
        places = {pair: np.searchsorted(rows, sample.rows) for pair, sample in samples.items()}
        shelves = [shelf for memo in self.state.memos_here() for own in memo.entries.values() for shelf in own]

        def solve_one(pair: Pair) -> Array:
            chosen = X if len(own := places[pair]) == len(rows) else X[own]
            K = gram_of(self.kernel, shelves, rows[own], chosen, numbers[own], map_here if alone else map)
            return self.solve_pair(pair, samples[pair], K, y[own], weights[own], certificate, rounds)

        beta, change = np.zeros((2, len(rows), self.n_classes))
        solved = map_here(solve_one, list(samples), working_sets_at_once(size_of(X)))
        for (pair, sample), new in zip(samples.items(), solved, strict=True):
            cells = places[pair], sum(pair) - y[places[pair]].astype(np.intp)  # each row, against its opponent
            beta[cells], change[cells] = new, new - sample.beta
        moved = np.flatnonzero(change.any(axis=1))
        landmarks = self.kernel.landmarks(X[moved], numbers[moved])
        return Changes(rows[moved], y[moved], landmarks, beta[moved], change[moved])

    def solve_pair(
        self, pair: Pair, sample: Sample, K: Array, y: Array, weights: Array, certificate: Certificate, rounds: Rounds
    ) -> Array:
        complete = len(sample.rows) == self.pair_rows[pair]
        self.pairs.diagonal[pair] = self.pairs.diagonal[pair[::-1]] = K.diagonal().mean()
        self.pairs.full_solves[pair] += complete
        of_all = _GOAL_OF_TINY if self.data.n_rows <= _TINY_ROWS else _GOAL_OF_ALL
        goal = rounds.tol * (of_all if complete else _GOAL_OF_SAMPLE)
        # A sample that leaves much out need not be solved finely.
        rough = not certificate.lower[pair] or len(sample.rows) == self.max_sample or self.room.landmarks > 0
        if rough and not complete:
            goal = max(goal, _ROUGH_GOAL * certificate.gaps[pair])
        signs, costs = np.where(y == pair[0], 1.0, -1.0), self.class_costs[y] * weights
        problem = KernelProblem(K, signs, costs, sample.scores, certificate.lower[pair], complete)
        beta, b = solve_kernel_svm(
            problem, KernelSolution(sample.beta, self.pairs.intercepts[pair]), goal, rounds.deadline
        )
        self.pairs.intercepts[pair] = self.pairs.intercepts[pair[::-1]] = b
        return beta
