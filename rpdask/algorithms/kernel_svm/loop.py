"""The kernel SVM by sampling: solve a working set, find the violators, sample them, repeat."""

from dataclasses import replace
from functools import partial
from operator import add
from typing import NamedTuple

import numpy as np

from rpdask.algorithms.kernel_svm import violators as scan
from rpdask.algorithms.kernel_svm.cache import KernelCache
from rpdask.algorithms.kernel_svm.smo import KernelSolution, solve_kernel_svm
from rpdask.algorithms.rounds import Rounds, not_separable
from rpdask.engine.passes import run_pass, take
from rpdask.engine.rows import Rows
from rpdask.engine.state import RowState
from rpdask.engine.working_sets import held_together, rows_held
from rpdask.errors import InputError
from rpdask.maps.columns import NoColumns
from rpdask.maps.kernels import Kernel
from rpdask.native.jit import Array, Matrix
from rpdask.native.matrices import stack_rows
from rpdask.native.random import stream
from rpdask.runtime.resources import working_set_memory, working_sets_at_once
from rpdask.runtime.scheduling import map_here

MAX_CLASSES = 500
_FIRST_SAMPLE, _SOLVES_OF_ALL_ROWS = 768, 3
Pair = tuple[int, int]


class KernelSVM(NamedTuple):
    """In LIBSVM's layout."""

    support: Array
    vectors: Matrix
    n_support: Array
    dual_coef: Array
    intercepts: Array
    gap: float


class _Sample(NamedTuple):
    rows: Array
    beta: Array
    scores: Array


class _Certificate(NamedTuple):
    """One entry for each pair of classes. ``scale`` and ``shift`` turn the candidate into the model certified."""

    lower: Array
    upper: Array
    scale: Array
    shift: Array

    @property
    def gaps(self) -> Array:
        return np.triu(np.clip(1 - self.lower / self.upper, 0, 1), 1)


def _certify(found: scan.Findings, class_costs: Array) -> _Certificate:
    mass, length = (found.sums[index] + found.sums[index].T for index in (scan.MASS, scan.LENGTH))
    with np.errstate(divide="ignore", invalid="ignore"):
        loss = np.where(found.sums[scan.LOSS] > 0, class_costs[:, None] * found.sums[scan.LOSS], 0)
        upper, room = length / 2 + loss + loss.T, (found.edges + found.edges.T) / 2
        # If it separates, scaling removes all loss. That must keep the multipliers within their costs.
        scaled = (
            (room > 0)
            & (length / 2 / room**2 < upper)
            & (mass / 2 / room <= np.minimum.outer(class_costs, class_costs))
        )
        upper, scale = np.where(scaled, length / 2 / room**2, upper), np.where(scaled, 1 / room, 1.0)
    return _Certificate(mass - length / 2, upper, scale, np.where(scaled, (found.edges.T - found.edges) / 2, 0.0))


class _Loop:
    def __init__(self, data: Rows, kernel: Kernel, class_costs: Array, working_set: int | None, seed: int) -> None:
        self.n_classes = n_classes = len(class_costs)
        self.data = replace(data, working_bytes=64 * n_classes)
        self.kernel, self.class_costs, self.seed = kernel, class_costs, seed
        self.held = working_set or rows_held(data)
        self.largest = working_set or min(
            self.held, int((working_set_memory() / np.dtype(kernel.dtype).itemsize) ** 0.5)
        )
        self.state, self.cache = RowState(self.data.spans, 2 * n_classes), KernelCache(data, kernel.dtype)
        self.intercepts, self.n_free, self.full_solves = np.zeros((3, n_classes, n_classes))
        self.pair_rows = np.add.outer(data.labelled.counts, data.labelled.counts)
        self.diagonal = np.ones((n_classes, n_classes))
        """The typical kernel value of a row with itself. Pairs are solved side by side, so each has its own."""

    def run(self, rounds: Rounds, changes: scan.Changes | None, share_of_time: float) -> KernelSVM:
        """``changes`` take the multipliers from zero to a start."""
        size = 0
        if saved := rounds.begin(self.state, share_of_time):
            last, size, self.intercepts, self.n_free, self.full_solves, self.diagonal[:] = saved
            changes = scan.Changes(*last)
        while True:
            found = self.find(changes, rounds.number)
            certificate = _certify(found, self.class_costs)
            gaps, upper = certificate.gaps, np.triu(np.ones_like(certificate.lower, bool), 1)
            n_violators = found.sums[scan.N_VIOLATORS][(gaps + gaps.T) > 0].sum()
            rounds.certified([certificate.lower[upper], certificate.upper[upper]], gaps.max(), n_violators, size)
            self.check_separable(found)
            unsolved = np.argwhere((gaps > rounds.tol) & (self.full_solves < _SOLVES_OF_ALL_ROWS)).tolist()
            if not unsolved or rounds.over():
                break
            samples = {(a, b): self.sample(found, a, b, first=changes is None) for a, b in unsolved}
            changes, size = self.solve(samples, certificate, rounds), max(len(s.rows) for s in samples.values())
            rounds.solved([changes, size, self.intercepts, self.n_free, self.full_solves, self.diagonal])
        if np.isinf(certificate.upper[upper]).any():
            raise not_separable(rounds.number - 1)
        return self.model(certificate)

    def start_from(self, start: KernelSVM) -> scan.Changes | None:
        """An earlier model's multipliers are feasible if its support vectors are still these rows."""
        order, pairs = np.argsort(start.support), np.triu_indices(self.n_classes, 1)
        if self.kernel.name == "precomputed" or not len(order) or start.support.max() >= self.data.n_rows:
            return None
        X, y = (own[np.argsort(order)] for own in take(self.data, start.support[order]))
        same_classes = np.array_equal(y, np.repeat(np.arange(self.n_classes), start.n_support))
        same_form = type(X) is type(start.vectors) and X.shape == start.vectors.shape
        if not (same_classes and same_form) or (start.vectors != X).sum():
            return None
        beta = np.zeros((len(y), self.n_classes))
        beta[np.arange(self.n_classes) != y[:, None]] = start.dual_coef.T.ravel()
        beta = beta.T.copy() * min(1.0, (self.class_costs[y] / np.abs(beta).max(axis=1)).min())
        self.intercepts[pairs] = self.intercepts[pairs[::-1]] = start.intercepts
        return scan.Changes(start.support, y, X, beta, beta)

    def check_separable(self, found: scan.Findings) -> None:
        mass, length = (found.sums[index] + found.sums[index].T for index in (scan.MASS, scan.LENGTH))
        if np.isinf(self.class_costs).any() and ((mass > 0) & (length < self.diagonal * (1e-7 * mass) ** 2)).any():
            raise not_separable()

    def find(self, changes: scan.Changes | None, number: int) -> scan.Findings:
        free_weight = np.where(self.n_free <= 0.7 * self.largest, 1e9, 1.0)  # free rows stay, if there is room
        key = stream(self.seed, "violators", number)
        request = scan.Request(
            self.kernel, self.cache, changes, self.intercepts.copy(), free_weight, self.class_costs, self.largest, key
        )
        found = run_pass(
            self.data,
            scan.find_violators,
            scan.merge_findings,
            request,
            name="violators",
            state=self.state,
            writes=True,
        )
        self.n_free = found.sums[scan.N_FREE] + found.sums[scan.N_FREE].T
        return found

    def sample(self, found: scan.Findings, a: int, b: int, first: bool) -> _Sample:
        """The free rows, the violators, and some of the rows near the margin."""
        n_rows, n_free = self.pair_rows[a, b], self.n_free[a, b]
        wanted = n_rows / 8 if first else 1.25 * (n_free + found.sums[scan.N_VIOLATORS, [a, b], [b, a]].sum()) + 150
        if self.cache.most_landmarks > 2 * n_free:  # scans are then cheap, and several small solves beat a large one
            wanted = min(wanted, n_free + max(2 * _FIRST_SAMPLE, n_rows / 30))
        wanted = max(wanted, first * _FIRST_SAMPLE)
        size = int(min(n_rows if n_rows <= max(wanted, 2 * _FIRST_SAMPLE) else wanted, self.largest))
        lines = [(found.samples[a], b), (found.samples[b], a)]
        tickets = [lottery.tickets[other].copy() for lottery, other in lines]
        for own in tickets:  # a pair can only move if both classes take part
            own[np.argsort(own)[-max(1, size // 8) :]] = np.inf
        fields = [
            (lottery.rows[other], lottery.values[other], lottery.values[self.n_classes + other])
            for lottery, other in lines
        ]
        rows, beta, scores = map(np.concatenate, zip(*fields, strict=True))
        chosen = np.argsort(np.concatenate(tickets))[-size:]
        chosen = chosen[np.argsort(rows[chosen])]
        return _Sample(rows[chosen], beta[chosen], scores[chosen])

    def solve(self, samples: dict[Pair, _Sample], certificate: _Certificate, rounds: Rounds) -> scan.Changes:
        parts = []
        for group, rows in held_together({pair: sample.rows for pair, sample in samples.items()}, self.held):
            X, y = take(self.data, rows)
            beta, change = np.zeros((2, self.n_classes, len(rows)))
            solve_pair = partial(self.solve_pair, X, y, rows, samples, certificate, rounds)
            for (a, b), new in zip(group, map_here(solve_pair, group, working_sets_at_once()), strict=True):
                places = np.searchsorted(rows, samples[a, b].rows)
                opponents = a + b - y[places].astype(np.intp)
                beta[opponents, places], change[opponents, places] = new, new - samples[a, b].beta
            moved = np.flatnonzero(change.any(axis=0))
            parts.append(
                (
                    rows[moved],
                    y[moved],
                    self.kernel.landmarks(X[moved], rows[moved]),
                    beta[:, moved].T,
                    change[:, moved].T,
                )
            )
        rows, y, landmarks, beta, change = map(stack_rows, zip(*parts, strict=True))
        order = np.argsort(y, kind="stable")
        return scan.Changes(rows[order], y[order], landmarks[order], beta[order].T.copy(), change[order].T.copy())

    def solve_pair(
        self,
        X: Matrix,
        y: Array,
        rows: Array,
        samples: dict[Pair, _Sample],
        certificate: _Certificate,
        rounds: Rounds,
        pair: Pair,
    ) -> Array:
        sample, tol = samples[pair], rounds.tol
        places, complete = np.searchsorted(rows, sample.rows), len(sample.rows) == self.pair_rows[pair]
        own = X[places]
        K = self.kernel.gram(own, self.kernel.landmarks(own, sample.rows), map_here if len(samples) == 1 else map)
        self.diagonal[pair] = self.diagonal[pair[::-1]] = K.diagonal().mean()
        self.full_solves[pair] += complete
        # A sample that leaves much out need not be solved finely.
        rough = not certificate.lower[pair] or len(sample.rows) == self.largest or self.cache.most_landmarks > 0
        goal = tol / 20 if complete else max(tol / 4, 0.01 * certificate.gaps[pair] if rough else 0)
        signs, start = np.where(y[places] == pair[0], 1.0, -1.0), KernelSolution(sample.beta, self.intercepts[pair])
        beta, b = solve_kernel_svm(
            K,
            signs,
            self.class_costs[y[places]],
            start,
            sample.scores,
            certificate.lower[pair],
            goal,
            complete,
            rounds.deadline,
        )
        self.intercepts[pair] = self.intercepts[pair[::-1]] = b
        return beta

    def model(self, certificate: _Certificate) -> KernelSVM:
        found = run_pass(self.data, scan.support_of, add, name="support", state=self.state)
        support, beta = map(np.concatenate, zip(*found, strict=True))
        precomputed = self.kernel.name == "precomputed"  # its rows are as long as the data, and are not needed
        vectors, y = take(self.data.map(NoColumns()) if precomputed else self.data, support, "support")
        order, pairs = np.argsort(y, kind="stable"), np.triu_indices(self.n_classes, 1)
        dual_coef = (beta * certificate.scale[y])[np.arange(self.n_classes) != y[:, None]].reshape(len(y), -1)
        intercepts = ((self.intercepts + certificate.shift) * certificate.scale)[pairs]
        n_support = np.bincount(y, minlength=self.n_classes)
        return KernelSVM(
            support[order], vectors[order], n_support, dual_coef[order].T.copy(), intercepts, certificate.gaps.max()
        )


def fit_kernel_svm(
    data: Rows,
    kernel: Kernel,
    class_costs: Array,
    working_set: int | None,
    seed: int,
    rounds: Rounds,
    start: KernelSVM | None,
    fits_left: int,
) -> KernelSVM:
    if len(class_costs) > MAX_CLASSES:
        raise InputError(
            f"The kernel SVM learns every pair of classes, and takes at most {MAX_CLASSES}. Use random features."
        )
    loop = _Loop(data, kernel, class_costs, working_set, seed)
    return loop.run(rounds, start and loop.start_from(start), 1 / fits_left)
