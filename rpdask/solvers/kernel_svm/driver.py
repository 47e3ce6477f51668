"""The kernel SVM: find the violators, sample a working set from them, solve it, repeat.

The multipliers that are not zero. They are as large as the model, and all row state follows from them.

The loop has a column for every class. A model has LIBSVM's layout, which leaves out each row's own class, and sorts
the rows by class.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import isqrt
from typing import Any, NamedTuple, TypeVar

import numpy as np

from rpdask.engine.outputs import take
from rpdask.engine.persist import max_rows_to_copy, persisted
from rpdask.engine.reduce import Lost, Reduction
from rpdask.engine.rows import Rows
from rpdask.errors import InputError
from rpdask.models.head import Head
from rpdask.models.model import Fitted, Model
from rpdask.native.jit import Array
from rpdask.native.matrices import size_of
from rpdask.native.random import stream
from rpdask.runtime.memory import working_set_memory, working_sets_at_once
from rpdask.runtime.resources import map_here
from rpdask.solvers.kernel_svm.cache import Changes, gram_of, joined, room_for
from rpdask.solvers.kernel_svm.smo import KernelProblem, KernelSolution, solve_kernel_svm
from rpdask.solvers.kernel_svm.violators import (
    Pair,
    PairBounds,
    ScanRequest,
    ViolatorScan,
    WorkingSetSample,
    certify,
    draw,
    find_violators,
    hulls_of_a_pair_touch,
    merge_findings,
    of_pairs,
    sample_size,
    weight_of_free_rows,
)
from rpdask.solvers.preprocessing import KernelChoice
from rpdask.solvers.rounds import Rounds, are_tied, not_separable, tie_width
from rpdask.transforms.kernels import Kernel, PairVotes
from rpdask.transforms.projections.base import SideBySide, precise
from rpdask.transforms.step import NoColumns, Step

Name = TypeVar("Name")


def _union(a: Array, b: Array) -> Array:
    """Of sorted rows. A stable sort merges the two runs, where ``union1d`` would hash them."""
    both = np.sort(np.concatenate([a, b]), kind="stable")
    return both[np.append(True, both[1:] != both[:-1])]


def held_together(samples: dict[Name, Array], most_rows: int) -> Iterator[tuple[list[Name], Array]]:
    """Groups of problems whose working sets fit on the driver together, and the rows that each group needs."""
    group: list[Name] = []
    rows = np.empty(0, np.int64)
    for name, own in samples.items():
        joined = rows if np.array_equal(rows, own) else _union(rows, own)
        if group and len(joined) > most_rows:
            yield group, rows
            group, joined = [], own
        group, rows = [*group, name], joined
    yield group, rows


class Support(NamedTuple):
    rows: Array
    """Sorted."""
    beta: Array
    """One line a row."""

    @classmethod
    def empty(cls, n_classes: int) -> "Support":
        return cls(np.empty(0, np.int64), np.empty((0, n_classes)))

    def after(self, changes: Changes) -> "Support":
        rows = np.union1d(self.rows, changes.rows)
        beta = np.zeros((len(rows), self.beta.shape[1]))
        beta[np.searchsorted(rows, self.rows)] = self.beta
        place, opponent = np.nonzero(changes.change)
        beta[np.searchsorted(rows, changes.rows[place]), opponent] = changes.beta[place, opponent]
        held = beta.any(axis=1)
        return Support(rows[held], beta[held])

    def from_zero(self, data: Rows, kernel: Kernel) -> Changes | None:
        """The changes that lead a blank state to these multipliers."""
        if not len(self.rows):
            return None
        X, y = _vectors(data, kernel, self.rows)
        return Changes(self.rows, y, kernel.landmarks(X, data.given_numbers(self.rows)), self.beta, self.beta)


def _vectors(data: Rows, kernel: Kernel, rows: Array) -> tuple[Array, Array]:
    """With their classes. The rows of a precomputed kernel are as long as the data, and are not needed."""
    return take(data.map(NoColumns()) if kernel.name == "precomputed" else data, rows, "support")[:2]


def _sign(n_classes: int) -> int:
    """As in scikit-learn, a model of two classes scores for the second."""
    return -1 if n_classes == 2 else 1


def to_model(data: Rows, kernel: Kernel, support: Support, intercepts: Array, certificate: PairBounds) -> PairVotes:
    n_classes, (vectors, y) = len(intercepts), _vectors(data, kernel, support.rows)
    dual_coef = (support.beta * certificate.scale[y])[np.arange(n_classes) != y[:, None]].reshape(len(y), -1)
    intercepts = ((intercepts + certificate.shift) * certificate.scale)[np.triu_indices(n_classes, 1)]
    order, sign = np.argsort(y, kind="stable"), _sign(n_classes)
    rows, n_support = data.given_numbers(support.rows[order]), np.bincount(y, minlength=n_classes)
    return PairVotes(kernel, rows, vectors[order], n_support, sign * dual_coef[order].T.copy(), sign * intercepts)


def from_model(model: PairVotes, data: Rows, class_costs: Array) -> tuple[Support, Array] | None:
    """Its multipliers, and its intercepts.

    They are feasible only if its support vectors are still these rows, so otherwise there is no start.
    """
    n_classes, order = len(class_costs), np.argsort(model.support)
    if not len(order) or model.support.max() >= data.n_given:
        return None
    rows = data.own_numbers(model.support[order])
    if rows[-1] >= data.n_rows or not np.array_equal(data.given_numbers(rows), model.support[order]):
        return None
    X, y, weights = take(data, rows)
    same_classes = np.array_equal(y, np.repeat(np.arange(n_classes), model.n_support)[order])
    same_form = type(X) is type(model.vectors) and X.shape == model.vectors.shape
    if not (same_classes and same_form) or (model.vectors[order] != X).sum():
        return None
    beta, intercepts = np.zeros((len(y), n_classes)), np.zeros((n_classes, n_classes))
    beta[np.arange(n_classes) != y[:, None]] = _sign(n_classes) * model.dual_coef.T[order].ravel()
    beta *= min(1.0, (class_costs[y] * weights / np.abs(beta).max(axis=1)).min())
    intercepts[np.triu_indices(n_classes, 1)] = _sign(n_classes) * model.intercepts
    return Support(rows, beta), intercepts + intercepts.T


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


class KernelDriver:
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

    def scan(self, changes: Changes | None, number: int) -> ViolatorScan:
        request = ScanRequest(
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

    def sample(self, found: ViolatorScan, unsolved: Array, first: bool) -> dict[Pair, WorkingSetSample]:
        samples, n_violators = {}, of_pairs(found.n_violators)
        for pair in zip(*np.nonzero(unsolved), strict=True):
            counts = self.pair_rows[pair], self.pairs.n_free[pair], n_violators[pair]
            size = min(sample_size(*counts, first, self.room.landmarks), self.max_sample)
            samples[pair] = draw(found.samples, self.n_classes, pair, int(size))
        return samples

    def solve(self, samples: dict[Pair, WorkingSetSample], certificate: PairBounds, rounds: Rounds) -> Changes:
        groups = held_together({pair: sample.rows for pair, sample in samples.items()}, self.max_fetched)
        parts = [
            self.solve_together(rows, {pair: samples[pair] for pair in group}, certificate, rounds, len(samples) == 1)
            for group, rows in groups
        ]
        return joined(parts)

    def solve_together(
        self, rows: Array, samples: dict[Pair, WorkingSetSample], certificate: PairBounds, rounds: Rounds, alone: bool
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
        self,
        pair: Pair,
        sample: WorkingSetSample,
        K: Array,
        y: Array,
        weights: Array,
        certificate: PairBounds,
        rounds: Rounds,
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


MAX_CLASSES = 500  # 125,000 pairs, and 8 kB of state a row
_SAMPLED_VECTORS = 64  # of each class, in which ties are looked for
# Rounding a kernel value to float32 moves the gap in proportion to the cost.
_LARGEST_FLOAT32_COST_OVER_TOL = 3e5


@dataclass(frozen=True)
class KernelSVM:
    maps: Sequence[Step]
    kernel: KernelChoice
    gamma_from_input: bool
    """A projection keeps distances, so the scale of its input will do."""
    working_set: int | None
    seed: int

    def fit(self, data: Rows, costs: Array, rounds: Rounds, last: Fitted | None) -> list[Fitted]:
        """Each model starts from the one with the next smaller costs."""
        if costs.shape[1] > MAX_CLASSES:
            raise InputError(
                f"The kernel SVM learns every pair of classes, and takes at most {MAX_CLASSES}. Use random features."
            )
        mapped = data.map(*map(precise, self.maps))
        kernel = self.kernel.fit(data if self.gamma_from_input else mapped)
        steps = (SideBySide(self.maps),) if self.maps else ()
        votes, results = _votes_of(last), dict[int, Fitted]()
        with persisted(mapped) as rows:
            for number in np.argsort(costs[:, 0], kind="stable").tolist():
                largest_cost = (costs[number] * data.labelled.masses / data.labelled.counts).max()
                precise_enough = _as_precise_as_needed(kernel, data.dtype, largest_cost / rounds.tol)
                loop = KernelDriver(rows, precise_enough, costs[number], self.working_set, self.seed)
                first_round = len(rounds.history)
                votes, gap = loop.run(rounds, votes, share_of_time=1 / (len(costs) - len(results)))
                model = Model(data.n_features, data.schema, steps, Head(data.labelled.classes, votes))
                facts = {"duality_gap": gap, "history": rounds.history[first_round:]}
                tied = _has_ties(votes, data.labelled.counts, max(gap, rounds.tol))
                results[number] = Fitted(model, facts, self.maps, tied=np.array([tied]))
                del loop  # with its cache, before the next one fills its own
        return [results[number] for number in range(len(costs))]


def _has_ties(votes: PairVotes, n_rows: Array, gap: float) -> bool:
    """Return whether many rows of two classes lie on the other's margin. Any that do are support vectors."""
    if votes.width > 1 or votes.kernel.name == "precomputed":
        return False
    n_tied = np.zeros(2)
    for side, indices in enumerate(np.split(np.arange(len(votes.support)), votes.n_support[:1])):
        sample = indices[:: max(1, len(indices) // _SAMPLED_VECTORS)]
        if len(sample):
            margins = (2 * side - 1) * votes(votes.vectors[sample])
            n_tied[side] = len(indices) * np.mean(np.abs(margins + 1) < tie_width(gap))
    return bool(are_tied(n_rows, n_tied))


def _votes_of(last: Fitted | None) -> PairVotes | None:
    scores = last and last.model.required_head.scores
    return scores if isinstance(scores, PairVotes) else None


def _as_precise_as_needed(kernel: Kernel, dtype: np.dtype[Any], cost_over_tol: float) -> Kernel:
    """Kernels whose values lie between 0 and 1 may have the rows' own type."""
    bounded = kernel.name in ("rbf", "laplacian")
    return kernel._replace(dtype=dtype.name) if bounded and cost_over_tol <= _LARGEST_FLOAT32_COST_OVER_TOL else kernel
