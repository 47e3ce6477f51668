"""The linear SVM by sampling: solve a working set, find the violators, sample them, repeat."""

from collections.abc import Sequence
from dataclasses import replace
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
from rpdask.engine.columns import InMemory
from rpdask.engine.passes import run_pass, take
from rpdask.engine.rows import Rows
from rpdask.engine.state import RowState
from rpdask.engine.working_sets import held_together, rows_held
from rpdask.native.jit import Array, Matrix
from rpdask.native.random import stream, uniforms
from rpdask.runtime.resources import working_sets_at_once
from rpdask.runtime.scheduling import map_here

_PROBLEMS_AT_ONCE, _WEIGHTS_AT_ONCE = 64, 2**24
_SCANNED_PER_CHOSEN = 4
_SLOW = 8
_WORTH_OF_WARM_START = 16


class Sizes(NamedTuple):
    sample: int
    """Rows in one problem's working set."""
    held: int
    """Rows that the driver holds at a time."""
    tall: bool
    """A working set has many more rows than features, but is still only a part of the data."""


class LinearSVM(NamedTuple):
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
        return Sizes(min(requested, n), requested, 4 * (d + 1) <= requested < n and d <= MAX_FACTORED)
    held = rows_held(data)
    sample = max(8 * d, min(held, max(6000, 30 * d)))
    if d <= MAX_FACTORED and 2 * sample < n + (sample if n > held else 0):
        return Sizes(sample, max(held, sample), True)
    at_hand = isinstance(data.features, InMemory) and not data.steps
    held = n if at_hand or (d <= MAX_FACTORED and n <= sample) else held
    return Sizes(min(held, n), held, False)


def fit_linear_svms(
    data: Rows, costs: Array, working_set: int | None, seed: int, rounds: Rounds, starts: Sequence[Start] = ()
) -> list[LinearSVM]:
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
        for problem, model, column in zip(loop.problems, models, columns, strict=True) if starts else ():
            W, b, near = starts[model]
            problem.start_from(W[:, column], b[column], near * _WORTH_OF_WARM_START * sizes.sample)
        problems = loop.run(rounds, len(own) / (len(todo) - first))
        solved += [(problem.best_w, problem.best_b, problem.gap) for problem in problems]
    by_model = (zip(*solved[i : i + len(positives)], strict=True) for i in range(0, len(todo), len(positives)))
    return [LinearSVM(np.column_stack(W), np.array(b), max(gaps)) for W, b, gaps in by_model]


class _Loop:
    def __init__(self, data: Rows, positives: Array, class_costs: Array, sizes: Sizes, seed: int) -> None:
        """Each problem has its positive class, and its row of ``class_costs``."""
        self.data = replace(data, working_bytes=32 * len(positives))
        self.positives, self.class_costs, self.sizes, self.seed = positives, class_costs, sizes, seed
        self.problems = [BinarySVM(data.n_features, sizes.tall, bool(np.isinf(own).any())) for own in class_costs]
        self.multipliers = RowState(self.data.spans, len(positives) + 1)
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
            rounds.certified(bounds, gaps.max(), found.n_violators.sum(), self.sizes.sample)
            if gaps.max() <= rounds.tol or rounds.over(self.sizes.sample == self.data.n_rows):
                break
            self.solve(found, gaps > rounds.tol, rounds, (sweep,))
            self.adapt(gaps, rounds)
            for part, spans in enumerate(self.partial_scans(sweep)):
                if monotonic() < rounds.deadline:
                    self.solve(self.scan((sweep, part), spans), gaps > rounds.tol, rounds, (sweep, part))
            if any(problem.inseparable for problem in self.problems):
                raise not_separable()
            rounds.solved(self.snapshot())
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
        if rounds.number > _SLOW + 1:
            self.thorough |= gaps.sum() > 0.7 * sum(1 - lower / upper for lower, upper in rounds.bounds[-_SLOW])
        if any(self.problems[p].misled for p in self.unsolved):
            self.sizes = self.sizes._replace(sample=min(2 * self.sizes.sample, self.sizes.held, self.data.n_rows))

    def partial_scans(self, sweep: int) -> list[list[int]]:
        """With a small working set, reading everything to fill it once is a waste: go through the spans in groups."""
        n_spans = len(self.data.spans)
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
        emphasis = 1 / np.maximum(
            weights, (0.03 if problem.smoothing else 1e-3) * weights.sum() if problem.n_solves else 1.0
        )
        if problem.smoothing:
            emphasis[FREE] = max(emphasis[FREE], np.median(emphasis[:FREE]))
        else:  # the free rows fix the solution, so if they are few they all stay
            emphasis[FREE] = (1e6 if problem.n_free <= self.sizes.sample / 4 else 1.5) / max(problem.n_free, 1)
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
        found = run_pass(
            self.data,
            find_violators,
            merge_findings,
            candidates,
            name="violators",
            state=self.multipliers,
            writes=bool(smoothed),
            spans=spans,
        )
        for problem, pulls, masses in zip(smoothed, found.pulls, found.masses, strict=True):
            problem.pulls, problem.masses = problem.pulls + pulls, problem.masses + masses
        if spans is None:
            self.weights[chosen] = found.weights
            if not self.data.trusted and isinstance(self.data.features, InMemory) and not self.data.source_sparse:
                self.data = replace(self.data, trusted=self.data.features.values.dtype == self.data.dtype)
        return found

    def solve(self, found: Findings, wanted: Array, rounds: Rounds, when: tuple[int, ...]) -> None:
        samples = {
            p: (*found.sample.winners(place), found.losses[place, 1:])
            for place, p in enumerate(self.unsolved)
            if wanted[p]
        }
        changes = []
        for group, rows in held_together({p: sample[0] for p, sample in samples.items()}, self.sizes.held):
            solve_one = partial(self.solve_one, *take(self.data, rows), rows, samples, rounds, when)
            changes += map_here(solve_one, group, working_sets_at_once())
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
