"""The kernel SVM's rounds: find the violators, sample a working set from them, solve it, repeat."""

from math import isqrt
from operator import add

import numpy as np

from rpdask.algorithms.kernel_svm.cache import KernelCache
from rpdask.algorithms.kernel_svm.certificate import Certificate, certify, hulls_of_a_pair_touch
from rpdask.algorithms.kernel_svm.sampling import Pair, Sample, draw, sample_size, weight_of_free_rows
from rpdask.algorithms.kernel_svm.smo import KernelProblem, KernelSolution, solve_kernel_svm
from rpdask.algorithms.kernel_svm.violators import (
    N_FREE,
    N_VIOLATORS,
    Changes,
    Findings,
    Request,
    find_violators,
    merge_findings,
    support_of,
)
from rpdask.algorithms.rounds import Rounds, not_separable
from rpdask.algorithms.working_sets import held_together
from rpdask.engine.keeping import rows_fetched
from rpdask.engine.passes import Reduction
from rpdask.engine.rows import Rows
from rpdask.engine.taking import take
from rpdask.maps.columns import NoColumns
from rpdask.maps.kernels import Kernel
from rpdask.maps.votes import PairVotes
from rpdask.native.jit import Array, Matrix
from rpdask.native.matrices import size_of, stack_rows
from rpdask.native.random import stream
from rpdask.runtime.memory import working_set_memory, working_sets_at_once
from rpdask.runtime.threads import map_here

_BYTES_A_CLASS = 64  # that a scan makes of each row
_SOLVES_OF_ALL_ROWS = 3  # after so many, only rounding keeps a pair from its tolerance
# What a solve aims for: as shares of the tolerance, on all rows and on a sample; and of the gap, where it is rough.
_GOAL_OF_ALL, _GOAL_OF_SAMPLE, _ROUGH_GOAL = 1 / 20, 1 / 4, 0.01


class Loop:
    """Arrays of the shape (classes, classes) have one entry for each pair. Its earlier class is the positive one."""

    def __init__(self, data: Rows, kernel: Kernel, class_costs: Array, working_set: int | None, seed: int) -> None:
        self.data, self.kernel, self.class_costs, self.seed = data, kernel, class_costs, seed
        self.n_classes = n_classes = len(class_costs)
        self.pairs = np.triu_indices(n_classes, 1)
        self.pair_rows = np.add.outer(data.labelled.counts, data.labelled.counts)
        self.held = working_set or rows_fetched(data)
        self.largest = working_set or min(self.held, isqrt(working_set_memory() // np.dtype(kernel.dtype).itemsize))
        self.violators = Reduction("violators", find_violators, merge_findings, _BYTES_A_CLASS * n_classes)
        self.state = self.violators.new_state(data, 2 * n_classes)
        self.cache = KernelCache(data, kernel.dtype)
        self.intercepts, self.n_free, self.full_solves = np.zeros((3, n_classes, n_classes))
        self.diagonal = np.ones((n_classes, n_classes))
        """The typical kernel value of a row with itself. Pairs are solved side by side, so each has its own."""

    def run(self, rounds: Rounds, start: PairVotes | None, share_of_time: float) -> tuple[PairVotes, float]:
        """The model, and its largest gap."""
        changes, size = self.start_from(start) if start else None, 0
        if saved := rounds.begin(self.state, share_of_time):
            last, size, self.intercepts, self.n_free, self.full_solves, self.diagonal = saved
            changes = Changes(*last)
        while True:
            found = self.scan(changes, rounds.number)
            certificate = certify(found, self.class_costs)
            self.report(found, certificate, size, rounds)
            unsolved = (certificate.gaps > rounds.tol) & (self.full_solves < _SOLVES_OF_ALL_ROWS)
            if not unsolved.any() or rounds.over():
                break
            samples = {(a, b): self.sample(found, (a, b), changes is None) for a, b in np.argwhere(unsolved).tolist()}
            changes = self.solve(samples, certificate, rounds)
            size = max(len(sample.rows) for sample in samples.values())
            rounds.solved([changes, size, self.intercepts, self.n_free, self.full_solves, self.diagonal])
        if np.isinf(certificate.upper[self.pairs]).any():
            raise not_separable(rounds.number - 1)
        return self.model(certificate), float(certificate.gaps.max())

    def scan(self, changes: Changes | None, number: int) -> Findings:
        request = Request(
            kernel=self.kernel,
            cache=self.cache,
            changes=changes,
            intercepts=self.intercepts.copy(),
            free_weight=weight_of_free_rows(self.n_free, self.largest),
            class_costs=self.class_costs,
            sample_size=self.largest,
            key=stream(self.seed, "violators", number),
        )
        found = self.violators.with_state(self.state, request, writes=True)
        self.n_free = found.of_pairs(N_FREE)
        return found

    def report(self, found: Findings, certificate: Certificate, size: int, rounds: Rounds) -> None:
        gaps, bounds = certificate.gaps, [certificate.lower[self.pairs], certificate.upper[self.pairs]]
        rounds.certified(bounds, gaps.max(), found.sums[N_VIOLATORS][(gaps + gaps.T) > 0].sum(), size)
        if np.isinf(self.class_costs).any() and hulls_of_a_pair_touch(found, self.diagonal):
            raise not_separable()

    def sample(self, found: Findings, pair: Pair, first: bool) -> Sample:
        wanted = sample_size(found, pair, self.pair_rows[pair], first, self.cache.most_landmarks)
        return draw(found, pair, int(min(wanted, self.largest)))

    def solve(self, samples: dict[Pair, Sample], certificate: Certificate, rounds: Rounds) -> Changes:
        groups = held_together({pair: sample.rows for pair, sample in samples.items()}, self.held)
        parts = [
            self.solve_together(rows, {pair: samples[pair] for pair in group}, certificate, rounds, len(samples) == 1)
            for group, rows in groups
        ]
        rows, y, landmarks, beta, change = map(stack_rows, zip(*parts, strict=True))
        order = np.argsort(y, kind="stable")
        return Changes(rows[order], y[order], landmarks[order], beta[order].T.copy(), change[order].T.copy())

    def solve_together(
        self, rows: Array, samples: dict[Pair, Sample], certificate: Certificate, rounds: Rounds, alone: bool
    ) -> tuple[Array, Array, Matrix, Array, Array]:
        """Pairs whose samples lie within ``rows``. Gives the fields of `Changes`, with one row for each that moved."""
        X, y = take(self.data, rows)
        places = {pair: np.searchsorted(rows, sample.rows) for pair, sample in samples.items()}

        def solve_one(pair: Pair) -> Array:
            own, sample = X[places[pair]], samples[pair]
            K = self.kernel.gram(own, self.kernel.landmarks(own, sample.rows), map_here if alone else map)
            return self.solve_pair(pair, sample, K, y[places[pair]], certificate, rounds)

        beta, change = np.zeros((2, len(rows), self.n_classes))
        solved = map_here(solve_one, list(samples), working_sets_at_once(size_of(X)))
        for (pair, sample), new in zip(samples.items(), solved, strict=True):
            cells = places[pair], sum(pair) - y[places[pair]].astype(np.intp)  # each row, against its opponent
            beta[cells], change[cells] = new, new - sample.beta
        moved = np.flatnonzero(change.any(axis=1))
        return rows[moved], y[moved], self.kernel.landmarks(X[moved], rows[moved]), beta[moved], change[moved]

    def solve_pair(
        self, pair: Pair, sample: Sample, K: Array, y: Array, certificate: Certificate, rounds: Rounds
    ) -> Array:
        complete = len(sample.rows) == self.pair_rows[pair]
        self.diagonal[pair] = self.diagonal[pair[::-1]] = K.diagonal().mean()
        self.full_solves[pair] += complete
        goal = rounds.tol * (_GOAL_OF_ALL if complete else _GOAL_OF_SAMPLE)
        # A sample that leaves much out need not be solved finely.
        rough = not certificate.lower[pair] or len(sample.rows) == self.largest or self.cache.most_landmarks > 0
        if rough and not complete:
            goal = max(goal, _ROUGH_GOAL * certificate.gaps[pair])
        signs = np.where(y == pair[0], 1.0, -1.0)
        problem = KernelProblem(K, signs, self.class_costs[y], sample.scores, certificate.lower[pair], complete)
        beta, b = solve_kernel_svm(problem, KernelSolution(sample.beta, self.intercepts[pair]), goal, rounds.deadline)
        self.intercepts[pair] = self.intercepts[pair[::-1]] = b
        return beta

    def start_from(self, start: PairVotes) -> Changes | None:
        """An earlier model's multipliers are feasible if its support vectors are still these rows."""
        order = np.argsort(start.support)
        if self.kernel.name == "precomputed" or not len(order) or start.support.max() >= self.data.n_rows:
            return None
        X, y = (own[np.argsort(order)] for own in take(self.data, start.support[order]))
        same_classes = np.array_equal(y, np.repeat(np.arange(self.n_classes), start.n_support))
        same_form = type(X) is type(start.vectors) and X.shape == start.vectors.shape
        if not (same_classes and same_form) or (start.vectors != X).sum():
            return None
        beta = np.zeros((len(y), self.n_classes))
        beta[np.arange(self.n_classes) != y[:, None]] = self.sign * start.dual_coef.T.ravel()
        beta = beta.T.copy() * min(1.0, (self.class_costs[y] / np.abs(beta).max(axis=1)).min())
        self.intercepts[self.pairs] = self.intercepts[self.pairs[::-1]] = self.sign * start.intercepts
        return Changes(start.support, y, X, beta, beta)

    @property
    def sign(self) -> int:
        """As in scikit-learn, a model of two classes scores for the second."""
        return -1 if self.n_classes == 2 else 1

    def model(self, certificate: Certificate) -> PairVotes:
        found = Reduction("support", support_of, add).with_state(self.state)
        support, beta = map(np.concatenate, zip(*found, strict=True))
        precomputed = self.kernel.name == "precomputed"  # its rows are as long as the data, and are not needed
        vectors, y = take(self.data.map(NoColumns()) if precomputed else self.data, support, "support")
        dual_coef = (beta * certificate.scale[y])[np.arange(self.n_classes) != y[:, None]].reshape(len(y), -1)
        intercepts = ((self.intercepts + certificate.shift) * certificate.scale)[self.pairs]
        order = np.argsort(y, kind="stable")
        return PairVotes(
            self.kernel,
            support[order],
            vectors[order],
            np.bincount(y, minlength=self.n_classes),
            self.sign * dual_coef[order].T.copy(),
            self.sign * intercepts,
        )
