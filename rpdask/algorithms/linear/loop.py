"""The linear SVM by sampling: solve a working set, find the violators, sample them, repeat."""

from collections.abc import Sequence
from functools import partial
from time import monotonic
from typing import Any, NamedTuple

import numpy as np

from rpdask.algorithms.linear.binary import BinarySVM, WorkingSet
from rpdask.algorithms.linear.hessian import MAX_FACTORED
from rpdask.algorithms.linear.leverage import leverage_probes
from rpdask.algorithms.linear.violators import (
    AT_COST,
    FREE,
    N_KINDS,
    Candidates,
    Findings,
    find_violators,
    merge_findings,
)
from rpdask.algorithms.rounds import Rounds, not_separable
from rpdask.algorithms.working_sets import held_together
from rpdask.engine.keeping import max_rows_on_driver, max_rows_to_copy
from rpdask.engine.passes import Reduction
from rpdask.engine.rows import Rows
from rpdask.engine.taking import take
from rpdask.native.jit import Array, Matrix
from rpdask.native.matrices import size_of
from rpdask.native.random import stream, uniforms
from rpdask.runtime.memory import working_sets_at_once
from rpdask.runtime.threads import map_here

_PROBLEMS_AT_ONCE, _WEIGHTS_AT_ONCE = 64, 2**24  # in one scan: each is a column of state, and of 128 MB that is sent
_BYTES_A_PROBLEM = 32  # that a scan makes of each row
_LEAST_SAMPLE = 6000  # a smaller one would be quicker to solve, but need more scans
# Rows a column: at which a sample is tall, the fewest that fix a hyperplane well, and as many as pay.
_TALL, _FEWEST_A_COLUMN, _ROWS_A_COLUMN = 4, 8, 30
_SCANNED_PER_CHOSEN = 4  # in a partial scan, so that a working set is chosen and not just taken
_SLOW_ROUNDS, _SLOW_FALL = 8, 0.7  # gaps that fall to no less than this, in so many rounds, call for full solves
_WORTH_OF_WARM_START = 16  # in samples: it was solved on nearly all the rows
# The least share of all weight that a kind of row is taken to have, so that a rare kind does not fill the sample.
_LEAST_SHARE_SMOOTHED, _LEAST_SHARE_EXACT = 0.03, 1e-3
_FEW_FREE, _FREE_SHARES, _CERTAIN = (
    1 / 4,
    1.5,
    1e6,
)  # of the sample; for more, their shares of it; for few, their weight


class Sizes(NamedTuple):
    sample: int
    """Rows in one problem's working set."""
    held: int
    """Rows that the driver holds at a time."""
    tall: bool
    """A working set has many more rows than features, but is still only a part of the data."""


class Hyperplanes(NamedTuple):
    W: Array
    b: Array
    gap: float


class Start(NamedTuple):
    W: Array
    b: Array
    near: bool
    """It solves almost the same problem."""


def choose_sizes(data: Rows, requested: int | None) -> Sizes:
    n, d = data.n_rows, data.n_features
    if requested:
        return Sizes(min(requested, n), requested, _TALL * (d + 1) <= requested < n and d <= MAX_FACTORED)
    fetched = max_rows_to_copy(data)
    sample = max(_FEWEST_A_COLUMN * d, min(fetched, max(_LEAST_SAMPLE, _ROWS_A_COLUMN * d)))
    if d <= MAX_FACTORED and 2 * sample < n + (sample if n > fetched else 0):
        return Sizes(sample, max(fetched, sample), True)
    held = n if d <= MAX_FACTORED and n <= sample else max_rows_on_driver(data)
    return Sizes(min(held, n), held, False)


def find_hyperplanes(
    data: Rows, costs: Array, working_set: int | None, seed: int, rounds: Rounds, starts: Sequence[Start | None]
) -> list[Hyperplanes]:
    """One model for each row of ``costs``, which has one column a class. All share the same passes.

    A model is one problem for two classes; else one a class, against the rest. It is no worse than its start.
    """
    data.check_width("The exact SVM")
    positives = range(costs.shape[1]) if costs.shape[1] > 2 else [1]
    todo = [(model, column, positive) for model in range(len(costs)) for column, positive in enumerate(positives)]
    at_once = int(np.clip(_WEIGHTS_AT_ONCE // data.n_features, 1, _PROBLEMS_AT_ONCE))
    sizes, solved = choose_sizes(data, working_set), []
    for first in range(0, len(todo), at_once):
        models, columns, own = np.array(todo[first : first + at_once]).T
        loop = _Loop(data, own, costs[models], sizes, seed)
        for problem, model, column in zip(loop.problems, models, columns, strict=True):
            if start := starts[model]:
                problem.start_from(
                    start.W[:, column], start.b[column], start.near * _WORTH_OF_WARM_START * sizes.sample
                )
        problems = loop.run(rounds, len(own) / (len(todo) - first))
        solved += [(problem.best_w, problem.best_b, problem.gap) for problem in problems]
    by_model = (zip(*solved[i : i + len(positives)], strict=True) for i in range(0, len(todo), len(positives)))
    return [Hyperplanes(np.column_stack(W), np.array(b), max(gaps)) for W, b, gaps in by_model]


class _Loop:
    def __init__(self, data: Rows, positives: Array, class_costs: Array, sizes: Sizes, seed: int) -> None:
        """Each problem has its positive class, and its row of ``class_costs``."""
        self.data = data
        self.violators = Reduction("violators", find_violators, merge_findings, _BYTES_A_PROBLEM * len(positives))
        self.positives, self.class_costs, self.sizes, self.seed = positives, class_costs, sizes, seed
        self.problems = [BinarySVM(data.n_features, sizes.tall, bool(np.isinf(own).any())) for own in class_costs]
        self.multipliers = self.violators.new_state(data, len(positives) + 1)
        self.probes: Array | None = None
        self.thorough = sizes.tall or sizes.sample == data.n_rows
        self.unsolved: Array = np.arange(len(positives))
        counts = data.labelled.counts[positives]
        self.weights = np.zeros((len(positives), N_KINDS))
        self.weights[:, :AT_COST] = np.column_stack([data.n_rows - counts, counts])

    def run(self, rounds: Rounds, share_of_time: float) -> list[BinarySVM]:
        if saved := rounds.begin(self.multipliers, share_of_time):
            self.restore(*saved)
        while True:
            sweep, found = rounds.number, self.scan((rounds.number,))
            for place, p in enumerate(self.unsolved):
                self.problems[p].certify(found.losses[place, 0], found.edges[place])
            gaps = np.array([problem.gap for problem in self.problems])
            bounds = [(problem.lower, problem.upper) for problem in self.problems]
            rounds.record_scan(bounds, gaps.max(), found.n_violators.sum(), self.sizes.sample)
            if gaps.max() <= rounds.tol or rounds.should_stop(self.sizes.sample == self.data.n_rows):
                break
            self.solve(found, gaps > rounds.tol, rounds, (sweep,))
            self.adapt(gaps, rounds)
            for part, spans in enumerate(self.partial_scans(sweep)):
                if monotonic() < rounds.deadline:
                    self.solve(self.scan((sweep, part), spans), gaps > rounds.tol, rounds, (sweep, part))
            if any(problem.inseparable for problem in self.problems):
                raise not_separable()
            rounds.save(self.snapshot())
        if any(np.isinf(problem.upper) for problem in self.problems):
            raise not_separable(sweep)
        return self.problems

    def snapshot(self) -> list[Any]:
        return [list(map(vars, self.problems)), self.sizes, self.probes, self.thorough, self.unsolved, self.weights]

    def restore(self, problems: list[dict[str, Any]], sizes: list[Any], *rest: Any) -> None:
        self.sizes, (self.probes, self.thorough, self.unsolved, self.weights) = Sizes(*sizes), rest
        for problem, attributes in zip(self.problems, problems, strict=True):
            problem.restore(attributes)

    def adapt(self, gaps: Array, rounds: Rounds) -> None:
        """Solve more finely if the gaps fall slowly, and sample more if a sample misled."""
        self.unsolved = np.flatnonzero(gaps > rounds.tol)
        if rounds.number > _SLOW_ROUNDS + 1:
            self.thorough |= gaps.sum() > _SLOW_FALL * sum(
                1 - lower / upper for lower, upper in rounds.bounds[-_SLOW_ROUNDS]
            )
        if any(self.problems[p].misled for p in self.unsolved):
            self.sizes = self.sizes._replace(sample=min(2 * self.sizes.sample, self.sizes.held, self.data.n_rows))

    def partial_scans(self, sweep: int) -> list[list[int]]:
        """With a small working set, reading everything to fill it once is a waste: go through the spans in groups."""
        n_spans = len(self.multipliers.spans)
        n_groups = min(n_spans // 2, self.data.n_rows // (_SCANNED_PER_CHOSEN * self.sizes.sample))
        if self.thorough or n_groups < 2:
            return []
        orders = (
            np.argsort(uniforms(stream(self.seed, "spans", sweep, turn), np.arange(n_spans))) for turn in range(2)
        )
        return [sorted(group.tolist()) for order in orders for group in np.array_split(order, n_groups)]

    def emphasis(self, p: int) -> Array:
        """About equal shares of the sample for each kind of row, going by the last scan."""
        problem, weights = self.problems[p], self.weights[p]
        if problem.smoothing and problem.n_solves == 1:
            return np.ones(N_KINDS)
        least_share = _LEAST_SHARE_SMOOTHED if problem.smoothing else _LEAST_SHARE_EXACT
        emphasis = 1 / np.maximum(weights, least_share * weights.sum() if problem.n_solves else 1.0)
        if problem.smoothing:
            emphasis[FREE] = max(emphasis[FREE], np.median(emphasis[:FREE]))
        else:  # the free rows fix the solution, so if they are few they all stay
            few = problem.n_free <= _FEW_FREE * self.sizes.sample
            emphasis[FREE] = (_CERTAIN if few else _FREE_SHARES) / max(problem.n_free, 1)
        return emphasis

    def scan(self, when: tuple[int, ...], spans: Sequence[int] | None = None) -> Findings:
        chosen, problems = self.unsolved, [self.problems[p] for p in self.unsolved]
        candidates = Candidates(
            W=np.column_stack([problem.w for problem in problems]),
            b=np.array([problem.b for problem in problems]),
            positive_class=self.positives[chosen],
            state_column=chosen,
            smoothing=np.array([(problem.smoothing, problem.next_smoothing) for problem in problems]),
            reach=np.array([problem.reach for problem in problems]),
            emphasis=np.array([self.emphasis(p) for p in chosen]),
            class_costs=self.class_costs[chosen],
            sample_size=self.sizes.sample,
            shared_sample=not self.thorough or self.sizes.sample == self.data.n_rows,
            key=stream(self.seed, "violators", *when),
            probes=self.probes,
            first=when == (0,),
        )
        self.probes = None
        smoothed = [problem for problem in problems if problem.smoothing]
        found = self.violators.with_state(self.multipliers, candidates, writes=bool(smoothed), spans=spans)
        for problem, pulls, masses in zip(smoothed, found.pulls, found.masses, strict=True):
            problem.pulls, problem.masses = problem.pulls + pulls, problem.masses + masses
        if spans is None:
            self.weights[chosen] = found.weights
        return found

    def solve(self, found: Findings, wanted: Array, rounds: Rounds, when: tuple[int, ...]) -> None:
        samples = {
            p: (*found.sample.winners(place), found.losses[place, 1:])
            for place, p in enumerate(self.unsolved)
            if wanted[p]
        }
        changes = []
        for group, rows in held_together({p: sample[0] for p, sample in samples.items()}, self.sizes.held):
            X, y = take(self.data, rows)
            solve_one = partial(self.solve_one, X, y, rows, samples, rounds, when)
            changes += map_here(solve_one, group, working_sets_at_once(size_of(X)))
            del X, solve_one  # before the next group's rows are fetched
        self.multipliers.assign(*map(np.concatenate, zip(*changes, strict=True)))

    def solve_one(
        self, X: Matrix, y: Array, rows: Array, samples: dict[int, Any], rounds: Rounds, when: tuple[int, ...], p: int
    ) -> tuple[Array, Array, Array]:
        """The rows whose multipliers changed, their column of the state, and their new values."""
        problem, (own, alpha, copies, losses) = self.problems[p], samples[p]
        places = np.searchsorted(rows, own)
        signs, costs = np.where(y[places] == self.positives[p], 1.0, -1.0), self.class_costs[p, y[places]]
        X = X if len(own) == len(rows) else X[places]
        working = WorkingSet(X, signs, costs, alpha, copies, self.thorough, rounds.deadline)
        if self.sizes.tall and not problem.hard and when == (0,) and p == 0:
            self.probes = leverage_probes(problem.subproblem(working, copies), stream(self.seed, "probes"))
        new = problem.solve(working, losses, rounds.tol, stream(self.seed, "order", self.positives[p], *when))
        new = alpha if new is None else new
        return own[new != alpha], np.full(np.count_nonzero(new != alpha), p), new[new != alpha]
