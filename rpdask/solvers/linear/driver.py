"""The linear solver's loop.

    until the duality gap on all rows is below tol:
        if the active rows fit in one task:   solve them exactly, with the others held fixed   (`working_set`)
        else:                                 take a round of consensus ADMM on them           (`admm`)
        when the `schedule` says so:          bound the gap, and renew the active set          (`duality_gap`)

Only a ridge allows working sets. A smooth loss has all rows in its own, if they are few or once ADMM has stalled.
Every step is one pass over the shards, and changes one `SolverState`. A gap pass shares a reading of the rows with the
next ADMM round where it can.

Rows that do not fit in memory first go through the loop of `readings`, which runs ADMM on samples of them.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil
from time import monotonic
from typing import Any, NamedTuple

import numpy as np

from rpdask.engine.buffers import RowState, ShardBlock
from rpdask.engine.reduce import add_each_in_place
from rpdask.engine.stateful import Lost, ShardPass, Shards
from rpdask.native.jit import Array
from rpdask.native.matrices import check_squarable
from rpdask.native.random import stream
from rpdask.solvers.linear import admm, duality_gap
from rpdask.solvers.linear.admm import LocalStep, SweepInputs, SweepResult
from rpdask.solvers.linear.duality_gap import Candidate, GapSums
from rpdask.solvers.linear.problem import Problem, active_rows, prepare_state, rows_as
from rpdask.solvers.linear.profile import Profiler
from rpdask.solvers.linear.readings import Readings
from rpdask.solvers.linear.sampling import SamplePlan
from rpdask.solvers.linear.schedule import Schedule
from rpdask.solvers.linear.state import Certificate, SolverState
from rpdask.solvers.linear.working_set import solve
from rpdask.solvers.linear.working_set.solve import MultiplierUpdate
from rpdask.solvers.rounds import Rounds, not_separable


@dataclass
class LinearDriver:
    shards: Shards
    profiler: Profiler
    state: SolverState
    schedule: Schedule
    rounds: Rounds

    def run(self, share_of_time: float) -> Certificate:
        """Return the best model and its bounds. No problem ends worse than its start."""
        self._begin(share_of_time)
        plan = None if self.schedule.solves_all_rows else SamplePlan.of(self.profiler, self.state.problem)
        if plan:
            self._solve_by_samples(Readings(self.shards, self.state, self.profiler.features, plan))
        if self.state.weights.any():
            self.schedule.note_lost_multipliers()  # they are to be guessed from the weights
        while self.state.unsolved.any() and not (self.schedule.is_certified and self._must_stop()):
            try:
                self._step()
            except Lost:
                self.schedule.note_lost_multipliers()
                self.state.norms_are_for = None
        if np.isinf(self.state.certificate.upper).any():
            raise not_separable(self.rounds.number - 1)
        return self.state.certificate

    def _solve_by_samples(self, readings: Readings) -> None:
        """Take rounds of one reading each, until no problem is left that samples serve."""
        while self.state.unsolved.any() and not self._must_stop():
            try:
                if not readings.has_sample:
                    readings.draw_first_sample()
                    continue
                readings.solve(self.rounds.deadline)
                self.rounds.start_clock()
                readings.read()
            except Lost:
                readings.has_sample = False
                continue
            self.rounds.save(self.state.checkpoint())
            self.schedule.n_last_visited = readings.n_sampled
            self._record("sampled_admm")
        readings.hand_over()

    def _step(self) -> None:
        """Take a round, or else the gap pass that must come before the next one or the end."""
        state = self.state
        fits = self.schedule.active_set_fits()
        if not fits and not (state.admm and state.admm.preconditioner.n_shards == self.shards.count):
            admm.start(state, self.profiler.features, self.shards.count)
        if self.schedule.needs_gap_pass() or self._must_stop():
            self._gap_pass(guesses_multipliers=self.schedule.lacks_multipliers and not fits)
            return
        solver = self._solve_working_sets() if fits else self._admm_round()
        self.rounds.save(state.checkpoint())
        self._record(solver)

    def _admm_round(self) -> str:
        state = self.state
        assert state.admm
        unsolved = state.unsolved
        inputs = admm.sweep_inputs(state, state.admm, stream(self.shards.seed, "order", self.rounds.number))
        swept = self._run_pass(certifies=self.schedule.gap_pass_is_due(), inputs=inputs)
        admm.finish_round(state, state.admm, swept, unsolved)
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
        tasks: dict[int, Any] = {
            index: solve.WorkingSetTask.of(state, index, seconds, schedule.last_was_a_solve, key) for index in unsolved
        }

        answers, updates = self.shards.gather(selection, data.row_bytes * (shares @ state.n_active), tasks)
        if any(answer.is_inseparable for answer in answers):
            raise not_separable()
        solve.take_answers(state, dict(zip(unsolved, answers, strict=True)), schedule.capacity)
        if state.admm:
            admm.take_weights(state, state.admm)
        schedule.note_solve()

        self.rounds.start_clock()
        self._run_pass(certifies=True, updates=updates)
        return "+".join(sorted({answer.solver for answer in answers if answer.solver}))

    def _gap_pass(self, guesses_multipliers: bool) -> None:
        self._run_pass(certifies=True, guesses_multipliers=guesses_multipliers)
        if guesses_multipliers:
            assert self.state.admm
            self.schedule.note_guessed_multipliers()
            admm.scale_guessed_multipliers(self.state, self.state.admm, self.schedule.is_wide)
        self.rounds.amend(self.state.certificate.gaps.max())

    def _run_pass(
        self,
        certifies: bool,
        inputs: SweepInputs | None = None,
        guesses_multipliers: bool = False,
        updates: Sequence[Any] = (),
    ) -> Any:
        """Read the rows once: to store ``updates``, to certify the iterate, and to sweep. Return what was swept."""
        state = self.state
        schedule = self.schedule
        candidate = duality_gap.candidate_of(state, schedule.keeps_active, guesses_multipliers) if certifies else None
        norms_are_for = (self.shards.count, inputs.weights.dtype) if inputs else state.norms_are_for
        job = _RowPass(
            problem=state.problem,
            sparse=self.shards.data.sparse,
            candidate=candidate,
            inputs=inputs,
            multiplier_factors=state.multiplier_factors,
            renews_norms=norms_are_for != state.norms_are_for,
        )
        state.multiplier_factors = None
        preconditioner = state.admm.preconditioner if state.admm else ()
        sums, swept = self.shards.run(job, _merge_results, *updates, constant=preconditioner)
        state.norms_are_for = norms_are_for
        if candidate:
            duality_gap.certify(state, candidate, sums)
            if state.admm:
                admm.take_exact_sums(state, state.admm, schedule.only_admm_ran)
            schedule.note_gap_pass()
        return swept

    def _begin(self, share_of_time: float) -> None:
        if saved := self.rounds.begin(share_of_time):
            self.state.restore(*saved)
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


class _ShardWork(NamedTuple):
    updates: Sequence[MultiplierUpdate]
    sums: GapSums | None
    local_step: LocalStep | None


_PassResult = tuple[GapSums | None, SweepResult | None]


@dataclass
class _RowPass(ShardPass[_ShardWork]):
    """What each shard does in `LinearDriver._run_pass`."""

    problem: Problem
    sparse: bool
    candidate: Candidate | None
    inputs: SweepInputs | None
    multiplier_factors: Array | None
    renews_norms: bool

    def __post_init__(self) -> None:
        self.name = "descent" if self.inputs else "violators"
        self.all_rows = self.candidate is not None or self.renews_norms

    def active_rows(self, state: RowState) -> Array:
        return active_rows(state)

    def begin(self, shard: int, *shared: Any) -> _ShardWork:
        preconditioner, *updates = shared
        sums = GapSums.zeros(self.candidate) if self.candidate else None
        local_step = LocalStep(self.inputs, shard, self.problem, preconditioner, self.sparse) if self.inputs else None
        return _ShardWork(updates, sums, local_step)

    def visit(self, work: _ShardWork, blocks: list[ShardBlock]) -> None:
        blocks = [each._replace(block=each.block._replace(y=self.problem.classes_of(each.block.y))) for each in blocks]
        for shard_block in blocks:
            was_blank = self._update_state(work, shard_block)
            if self.candidate and work.sums:
                duality_gap.add_block(
                    work.sums, shard_block.block, shard_block.state, was_blank, self.candidate, self.problem
                )
        if work.local_step:
            work.local_step.visit(blocks)

    def end(self, work: _ShardWork) -> _PassResult:
        return work.sums, work.local_step.result() if work.local_step else None

    def _update_state(self, work: _ShardWork, shard_block: ShardBlock) -> bool:
        """Return whether the state was blank."""
        block, _, state, _ = shard_block
        was_blank = prepare_state(state, len(block.y), self.problem)
        if was_blank:  # the profile may have skipped these rows
            check_squarable(block.X, block.start)
        if self.multiplier_factors is not None:
            state["beta"] *= self.multiplier_factors
        for update in work.updates:
            update.store(state["beta"], block.start)
        if work.local_step and (self.renews_norms or "norms" not in state):
            dtype = work.local_step.inputs.weights.dtype
            state["norms"] = work.local_step.preconditioner.row_norms(rows_as(block.X, self.sparse), dtype)
        return was_blank


def _merge_results(a: _PassResult, b: _PassResult) -> _PassResult:
    sums = a[0].merged(b[0]) if a[0] and b[0] else None
    swept = SweepResult(*add_each_in_place(a[1], b[1])) if a[1] and b[1] else None
    return sums, swept
