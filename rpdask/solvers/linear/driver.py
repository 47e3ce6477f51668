"""The linear solver's loop.

    until the duality gap on all rows is below tol:
        if the active rows fit in one task:   solve them exactly, with the others held fixed   (`working_set`)
        else:                                 take a round of consensus ADMM on them           (`admm`)
        when the `schedule` says so:          bound the gap, and renew the active set          (`duality_gap`)

Only a ridge allows working sets. A smooth loss has all rows in its own, if they are few or once ADMM has stalled.
Every step is one pass over the shards, and changes one `SolverState`. A gap pass shares a reading of the rows with the
next ADMM round, if they are not in memory.

A large model's weights lie in ranges on the workers (`weights`). When a worker is lost, the loop goes on from a
`Snapshot`, and missing multipliers are restored from a backup or guessed.

Rows that do not fit in memory first go through the loop of `readings`, which runs ADMM on samples of them.
"""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from math import ceil
from time import monotonic
from typing import Any

import numpy as np

from rpdask.engine.ranges import Joined, TakeSums
from rpdask.engine.stateful import Lost, kept_dying
from rpdask.native.jit import Array
from rpdask.native.random import stream
from rpdask.solvers.linear import admm, duality_gap
from rpdask.solvers.linear.duality_gap import Candidate
from rpdask.solvers.linear.local_step import SweepInputs
from rpdask.solvers.linear.problem import Problem
from rpdask.solvers.linear.profile import Profiler
from rpdask.solvers.linear.readings import Readings
from rpdask.solvers.linear.row_pass import RowPass, merge_results, take_sweep
from rpdask.solvers.linear.sampling import SamplePlan
from rpdask.solvers.linear.schedule import Schedule
from rpdask.solvers.linear.state import AdmmState, Certificate, Snapshot, SolverState, Start
from rpdask.solvers.linear.weights import Weights
from rpdask.solvers.linear.working_set import solve
from rpdask.solvers.rounds import Rounds, not_separable

_ROUNDS_PER_BACKUP = 4  # of an SVM's multipliers. Those on the margin cannot be guessed from the weights.
_MOST_ATTEMPTS = 20  # at one round. Several workers that die together may be noticed one by one.
_SECONDS_BETWEEN_SNAPSHOTS = 60  # of weights on workers: what is lost if all die at once, as at a queue's time limit


class LinearDriver:
    def __init__(
        self, profiler: Profiler, problem: Problem, start: Start, rounds: Rounds, working_set_size: int | None
    ) -> None:
        self.shards = profiler.shards
        self.profiler = profiler
        self.rounds = rounds
        self._snapshot = Snapshot.at(start, problem.count)
        self._snapshot_time = monotonic()
        postponed = np.zeros(problem.count, bool)
        certificate = self._snapshot.certificate
        self.state = SolverState(problem, rounds.tol, profiler.ranges, profiler.centre, certificate, postponed)
        self.schedule = Schedule(self.state, profiler, working_set_size)
        self._readings: Readings | None = None
        self._was_lost = False
        self._interrupted: AdmmState | None = None
        """That of an SVM whose multipliers come back from a backup, so that it can go on at its old pace."""
        self._may_sample = not (self.schedule.solves_all_rows or problem.penalty.free_dual_weight)

    def run(self, share_of_time: float) -> tuple[Array, Certificate]:
        """Return the best weights and their bounds. No problem ends worse than its start."""
        self._begin(share_of_time)
        is_under_way = False
        n_attempts = Counter[int]()
        while n_attempts[self.rounds.number] < _MOST_ATTEMPTS:
            n_attempts[self.rounds.number] += 1
            with suppress(Lost):
                if is_under_way:
                    is_under_way = False
                    self._rescue()
                if self.state.ranges.replan():
                    self.profiler.note_blank_ranges()
                has_weights = self.state.resume(self._snapshot)
                is_under_way = True
                self._solve(has_weights)
                return self.state.joined("best").fetch(), self.state.certificate
        raise kept_dying()

    def _solve(self, has_weights: bool) -> None:
        if self._may_sample:
            if not self._readings and (plan := SamplePlan.of(self.profiler, self.state.problem)):
                self._readings = Readings(self.state, self.profiler, plan)
            if self._readings:
                has_weights = self._solve_by_samples(self._readings)
            self._may_sample = False
        if has_weights or self._was_lost:
            self.schedule.note_lost_multipliers()  # those that are missing are to be guessed from the weights
        while self.state.unsolved.any() and not (self.schedule.is_certified and self._must_stop()):
            self._step()
        if np.isinf(self.state.certificate.upper).any():
            raise not_separable(self.rounds.number - 1)

    def _rescue(self) -> None:
        """Renew the snapshot after a loss. Weights that went with their worker are as the others last got them."""
        state = self.state
        if state.admm and state.problem.loss.shrinks and state.admm.n_rounds >= _ROUNDS_PER_BACKUP:
            self._interrupted = state.admm
        self._was_lost |= bool(state.class_sums.any() or state.admm or state.last_sent)
        try:
            self._take_snapshot()
        except Lost:
            self._snapshot.certificate.lower = state.certificate.lower
            if state.last_sent and (weights := state.last_sent[0].rescued()) is not None:
                self._snapshot = self._snapshot._replace(iterate=Start(weights.astype(float), state.last_sent[1]))

    def _take_snapshot(self) -> list[Array]:
        self._snapshot = self.state.snapshot()
        self._snapshot_time = monotonic()
        return self._snapshot.arrays()

    def _save(self) -> None:
        self.rounds.save(self._take_snapshot)
        if monotonic() > self._snapshot_time + _SECONDS_BETWEEN_SNAPSHOTS:
            self._take_snapshot()

    def _solve_by_samples(self, readings: Readings) -> bool:
        """Take rounds of one reading each, until no problem is left that samples serve. Return as `hand_over` does."""
        has_sample = False
        while self.state.unsolved.any() and not self._must_stop():
            if not has_sample:
                readings.draw_first_sample()
                has_sample = True
                continue
            readings.solve(self.rounds.deadline)
            self.rounds.start_clock()
            readings.read()
            self._save()
            self.schedule.n_last_visited = readings.n_sampled
            self._record("sampled_admm")
        return readings.hand_over()

    def _step(self) -> None:
        """Take a round, or else the gap pass that must come before the next one or the end."""
        state = self.state
        fits = self.schedule.active_set_fits()
        if not fits and not (state.admm and state.admm.sizes.n_shards == self.shards.count):
            admm.start(state, self.profiler, self._interrupted)
        if self.schedule.needs_gap_pass() or self._must_stop():
            self._gap_pass(guesses_multipliers=self.schedule.lacks_multipliers and not fits)
            return
        solver = self._solve_working_sets() if fits else self._admm_round()
        self._save()
        self._record(solver)

    def _admm_round(self) -> str:
        state = self.state
        assert state.admm
        unsolved = state.unsolved
        inputs = admm.sweep_inputs(state, state.admm, stream(self.shards.seed, "order", self.rounds.number))
        certifies = self.schedule.gap_pass_is_due()
        if certifies and self.shards.rereads:
            swept = self._certify(inputs)
            step = admm.plan_global_step(state, state.admm)
            of_ranges = state.ranges.run(Weights.global_step, step, swept)
        else:
            if certifies:  # two passes over rows in memory take no longer than one, and less memory
                self._certify()
                inputs = inputs._replace(dtype=state.admm.dtype)
            step = admm.plan_global_step(state, state.admm)
            (_, swept), of_ranges = self._run_pass(partial(take_sweep, step=step), None, inputs)
        admm.finish_round(state, state.admm, step, swept, of_ranges, unsolved)
        self.schedule.note_admm_round(swept.n_visits)
        return "admm"

    def _solve_working_sets(self) -> str:
        """Return the names of the solvers that ran."""
        state = self.state
        schedule = self.schedule
        data = self.shards.data
        key = stream(self.shards.seed, "working set", self.rounds.number)
        unsolved = np.flatnonzero(state.unsolved).tolist()
        shares = schedule.sampled_shares()
        selection = solve.Selection(state.problem, unsolved, shares, data.sparse, key, schedule.takes_inactive_rows)
        seconds = (self.rounds.deadline - monotonic()) / ceil(len(unsolved) / self.shards.n_threads)
        tasks: dict[int, Any] = {}
        for index in unsolved:
            task = solve.WorkingSetTask.of(state, index, seconds, schedule.last_was_a_solve, key)
            tasks[index] = task, Joined(state.ranges, partial(Weights.of_columns, columns=task.columns))

        take = partial(Weights.take_solutions, problem=state.problem)
        answers, updates = self.shards.gather(selection, data.row_bytes * (shares @ state.n_active), tasks, take)
        if any(answer.is_inseparable for answer in answers.values()):
            raise not_separable()
        solve.take_answers(state, answers, schedule.capacity)
        if state.admm:
            admm.take_weights(state, state.admm)
        schedule.note_solve()

        self.rounds.start_clock()
        self._certify(updates=updates)
        return "+".join(sorted({answer.solver for answer in answers.values() if answer.solver}))

    def _gap_pass(self, guesses_multipliers: bool) -> None:
        self._certify(guesses_multipliers=guesses_multipliers)
        if guesses_multipliers:
            self.schedule.note_guessed_multipliers()
            admm.scale_guessed_multipliers(self.state, self.schedule.is_wide and not self._interrupted)
        self._interrupted = None
        self.rounds.amend(self.state.certificate.gaps.max())

    def _certify(
        self, inputs: SweepInputs | None = None, guesses_multipliers: bool = False, updates: Sequence[Any] = ()
    ) -> Any:
        """Take a gap pass. With ``inputs`` it also sweeps, and returns what was swept."""
        state = self.state
        candidate = duality_gap.candidate_of(state, self.schedule.keeps_active, guesses_multipliers)
        take = partial(Weights.take_exact_sums, penalty=state.problem.penalty)
        if state.admm and not inputs:
            state.admm.preconditioner.keep_only_parcels()  # to make room for the exact sums
        (sums, swept), of_ranges = self._run_pass(take, candidate, inputs, updates)
        _, drifts = duality_gap.certify(state, candidate, sums, of_ranges)
        if state.admm and self.schedule.only_admm_ran:
            admm.check_drifts(state, state.admm, drifts)
        self.schedule.note_gap_pass()
        return swept

    def _run_pass(
        self, take: TakeSums, candidate: Candidate | None, inputs: SweepInputs | None, updates: Sequence[Any] = ()
    ) -> tuple[Any, list[Array]]:
        """Read the rows once: to store ``updates``, to certify a ``candidate``, and to sweep."""
        state = self.state
        norms_are_for = (self.shards.count, inputs.dtype) if inputs else state.norms_are_for
        job = RowPass(
            problem=state.problem,
            sparse=self.shards.data.sparse,
            candidate=candidate,
            inputs=inputs,
            multiplier_factors=state.multiplier_factors,
            backs_up=bool(inputs) and state.problem.loss.shrinks and self.rounds.number % _ROUNDS_PER_BACKUP == 0,
            renews_norms=norms_are_for != state.norms_are_for,
        )
        state.multiplier_factors = None
        weights = state.joined("weights") if candidate else None
        extrapolated = state.joined("extrapolated") if inputs else None
        preconditioner = state.admm.preconditioner if inputs and state.admm else None
        result = self.shards.sum(job, merge_results, take, weights, extrapolated, preconditioner, *updates)
        if weights:
            state.last_sent = weights, state.intercepts.copy()
        elif extrapolated and state.admm:
            state.last_sent = extrapolated, state.admm.extrapolated_intercepts - state.admm.extrapolated_at_centre
        state.norms_are_for = norms_are_for
        if job.renews_norms:
            self.shards.forget_twins()
        return result

    def _begin(self, share_of_time: float) -> None:
        if saved := self.rounds.begin(share_of_time):
            self._snapshot = Snapshot.of_arrays(*saved)
        self.shards.forget()
        if not self.rounds.number:
            self._record(solver="")

    def _must_stop(self) -> bool:
        return self.rounds.should_stop(self.schedule.patience)

    def _record(self, solver: str) -> None:
        certificate = self.state.certificate
        self.rounds.record(
            solver=solver,
            bounds=[certificate.lower, certificate.upper],
            gap=certificate.gaps.max(),
            n_violators=self.state.n_violators.sum(),
            working_set=self.schedule.n_last_visited,
            estimate=None if self.schedule.is_certified else self.state.estimated_gap,
        )
        self.rounds.start_clock()
