"""The loop of `sampling`: solve the sample, read all rows, and again until the gap is proven or stops falling.

A problem that samples do not serve is *postponed*, and left to rounds of ADMM that each read all rows.
"""

from contextlib import suppress
from functools import partial
from time import monotonic

import numpy as np

from rpdask.engine.ranges import Joined
from rpdask.engine.reduce import add_each
from rpdask.engine.stateful import Lost
from rpdask.native.jit import Array
from rpdask.native.random import stream
from rpdask.solvers.linear import admm, duality_gap
from rpdask.solvers.linear.local_step import SweepResult
from rpdask.solvers.linear.profile import Profiler
from rpdask.solvers.linear.sampling import (
    Base,
    Dropping,
    Reading,
    ReadingSums,
    Release,
    Releasing,
    SamplePlan,
    SampleRound,
)
from rpdask.solvers.linear.state import SolverState
from rpdask.solvers.linear.weights import Weights

# A sample is solved to a share of what the last one gained, since the next will gain far less; within these bounds.
_ACCURACY = 0.003
_ROUGHEST = 0.01  # of the objective
_FINEST = 0.1  # of the tolerance
_MOST_EPOCHS = 10  # visits to a sample's rows, over all rows: about as long as a few readings from a fast disk
_MOST_ROUNDS = 300  # on one sample
_ROUNDS_PER_REACTIVATION = 8  # of the sampled rows that shrinking dropped

_FIRST_MOVE = 0.3  # of the scores, after a uniform sample or a warm start
_NEXT_MOVE = 0.5  # times the last one's mean size
_MOVE_RANGE = 1e-9, 1.0

_CLEARLY_SMALLER = 0.8  # gap
_MOST_FAILURES = 5  # readings in a row that lower neither the gap clearly, nor the objective by the tolerance
_READINGS_TO_BEAT_A_CONSTANT = 3  # or most rows will tie on the margin, and no sample can hold those
_MOST_READINGS = 25  # about what ADMM needs by itself


class Readings:
    def __init__(self, state: SolverState, profiler: Profiler, plan: SamplePlan) -> None:
        self.shards = profiler.shards
        self.state = state
        self.profiler = profiler
        self.plan = plan
        count = state.problem.count
        self.n_sampled = round(plan.share * state.problem.n_rows)
        self._n_readings = 0
        self._n_failures = np.zeros(count, int)
        self._base: Base | None = None
        self._moves = np.full(count, _FIRST_MOVE)
        self._goals = np.full(count, np.inf if plan.share < 1 else 0.0)
        """For each problem, the absolute gap to which the next sample is solved."""

    def draw_first_sample(self) -> None:
        """Also after a worker was lost. Without weights to go by, a part of the partitions serves."""
        state = self.state
        self.shards.forget()
        self._base = None
        has_weights = state.restart()
        admm.start(state, self.profiler)
        if has_weights:
            self.read()
        else:
            self._run_reading(None, *self.shards.spread(self.plan.share))

    def solve(self, deadline: float) -> None:
        """Run ADMM on the sample."""
        state = self.state
        assert state.admm
        first_intercepts = state.intercepts.copy()
        base_sums = state.class_sums
        unsolved = state.unsolved
        admm.restart(state, state.admm)
        reactivates = True
        n_visits = 0
        for number in range(1, _MOST_ROUNDS + 1):
            key = stream(self.shards.seed, "order", self._n_readings, number)
            inputs = admm.sweep_inputs(state, state.admm, key)
            job = SampleRound(state.problem, inputs, reactivates)
            step = admm.plan_global_step(state, state.admm)
            shared = state.admm.preconditioner, state.joined("extrapolated")
            swept, of_ranges = self.shards.sum(job, SweepResult.merged, partial(Weights.take_sweep, step=step), *shared)
            admm.finish_round(state, state.admm, step, swept, of_ranges, unsolved)
            n_visits += swept.n_visits

            goals = np.clip(self._goals, _FINEST * state.tol * state.objectives, _ROUGHEST * state.objectives)
            seems_solved = bool((state.sweep_gaps <= goals)[unsolved].all())
            if seems_solved and (reactivates or not state.problem.loss.shrinks):
                break
            if n_visits > _MOST_EPOCHS * state.problem.n_rows or monotonic() > deadline:
                break
            reactivates = seems_solved or number % _ROUNDS_PER_REACTIVATION == 0
        self._release(first_intercepts, base_sums)

    def read(self) -> None:
        """Certify the weights, and draw the next sample about them."""
        state = self.state
        assert state.admm
        certificate = state.certificate
        last_upper = certificate.upper.copy()
        last_gaps = certificate.gaps
        candidate, sums, of_ranges = self._run_reading(self._moves)
        objectives, _ = duality_gap.certify(state, candidate, sums.gap, of_ranges)
        self._goals = _ACCURACY * np.minimum(np.abs(last_upper - objectives), certificate.upper - certificate.lower)
        self._postpone_failures(last_upper, last_gaps)

        self._base = Base(state.intercepts.copy(), self._moves)
        going_on = state.problem.for_columns(state.unsolved)
        state.ranges.run(Weights.rebase, going_on)
        state.intercepts = state.intercepts * going_on
        state.class_sums = sums.class_sums * going_on
        admm.take_weights(state, state.admm)

    def hand_over(self) -> bool:
        """Let the postponed problems start from their best weights, or from zero if a constant is better.

        Return whether any weight is not zero.
        """
        state = self.state
        is_worth_it = state.problem.for_columns(state.postponed & ~self._constant_is_best)
        has_weights = state.restart(is_worth_it)
        state.postponed = np.zeros_like(state.postponed)
        with suppress(Lost):
            self.shards.run(Dropping(), lambda *_: None)
        self.shards.forget()
        return has_weights

    def _run_reading(
        self, moves: Array | None, partitions: frozenset[int] | None = None, share_read: float = 1.0
    ) -> tuple[duality_gap.Candidate, ReadingSums, list[Array]]:
        state = self.state
        assert state.admm
        candidate = duality_gap.candidate_of(state, np.zeros(state.problem.count, bool), guesses_multipliers=False)
        job = Reading(
            problem=state.problem,
            candidate=candidate,
            last=self._base,
            moves=moves,
            unsolved=state.unsolved,
            plan=self.plan,
            dtype=state.admm.dtype,
            key=stream(self.shards.seed, "sample", self._n_readings, moves is None),
            partitions=partitions,
            share_read=share_read,
        )
        shared = state.admm.preconditioner, state.joined("weights"), state.joined("base")
        take = partial(Weights.take_reading, penalty=state.problem.penalty)
        sums, of_ranges = self.shards.sum(job, ReadingSums.merged, take, *shared)
        state.last_sent = shared[1], candidate.intercepts
        self._n_readings += moves is not None
        return candidate, sums, of_ranges

    def _release(self, first_intercepts: Array, base_sums: Array) -> None:
        state = self.state
        problem = state.problem
        assert state.admm
        job = Releasing(problem, state.intercepts - first_intercepts)
        moves = Joined(state.ranges, partial(Weights.move_from_base, going_on=problem.for_columns(state.unsolved)))
        release = Release(*self.shards.run(job, add_each, state.admm.preconditioner, moves))
        state.class_sums = base_sums + release.class_sum_changes
        mean_moves = problem.sum_columns(release.moves) / np.maximum(problem.sum_columns(release.n_measured), 1)
        self._moves = np.clip(_NEXT_MOVE * mean_moves, *_MOVE_RANGE)
        if not self._base:  # the move from zero tells little of the next
            self._moves = np.minimum(self._moves, _FIRST_MOVE)

    @property
    def _constant_is_best(self) -> Array:
        return self.state.problem.constant_objectives <= self.state.certificate.upper

    def _postpone_failures(self, last_upper: Array, last_gaps: Array) -> None:
        state = self.state
        certificate = state.certificate
        has_gained = certificate.gaps < _CLEARLY_SMALLER * last_gaps
        has_gained |= certificate.upper < (1 - state.tol) * last_upper
        self._n_failures = np.where(has_gained, 0, self._n_failures + 1)
        is_hopeless = (self._n_failures >= _MOST_FAILURES) | (self._n_readings >= _MOST_READINGS)
        is_hopeless |= self._constant_is_best & (self._n_readings >= _READINGS_TO_BEAT_A_CONSTANT)
        if state.problem.is_hinge_svm:  # so few rows violate the margin that a working set holds them all
            is_hopeless |= certificate.upper < state.problem.typical_costs * state.ranges.n_features
        state.postponed = state.postponed | (state.unsolved & is_hopeless)
