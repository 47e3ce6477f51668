"""The one loop of the linear models: descend on the awake rows in shards, scan all rows, and finish on a working set."""

from collections.abc import Sequence
from time import monotonic
from typing import Any

import numpy as np

from rpdask.engine.stateful import Lost, Shards
from rpdask.native.jit import Array
from rpdask.native.random import stream
from rpdask.solvers.linear.duality_gap import Certificate
from rpdask.solvers.linear.passes import Pass, merge_results
from rpdask.solvers.linear.profile import Surveyor
from rpdask.solvers.linear.schedule import Schedule
from rpdask.solvers.linear.state import Problems
from rpdask.solvers.linear.working_set.solve import Picking
from rpdask.solvers.rounds import Rounds, not_separable


class Loop:
    def __init__(
        self, shards: Shards, surveyor: Surveyor, problems: Problems, working_set: int | None, rounds: Rounds
    ) -> None:
        self.shards, self.surveyor, self.problems, self.rounds = shards, surveyor, problems, rounds
        self.schedule = Schedule(surveyor, problems, working_set)
        self.shrinkage: Array | None = None
        """What the next pass is to apply to the multipliers."""
        self.noted: Any = None
        """The metric and precision that the rows' notes are for."""

    def run(self, share_of_time: float) -> Certificate:
        """No problem ends worse than its start."""
        problems, schedule, rounds = self.problems, self.schedule, self.rounds
        if saved := rounds.begin(share_of_time):
            problems.restore(*saved)
        self.shards.forget()
        if problems.W.any():
            schedule.lose_track()  # the multipliers are to be guessed from the weights
        if not rounds.number:
            self.record()
        while problems.open.any() and not (schedule.fresh and self.must_stop()):
            try:
                self.step()
            except Lost:
                schedule.lose_track()
                self.noted = None
        if np.isinf(problems.certificate.upper).any():
            raise not_separable(rounds.number - 1)
        return problems.certificate

    def step(self) -> None:
        """A round, or else the scan that must come before the next one or the end."""
        problems, schedule = self.problems, self.schedule
        if not schedule.few_are_awake() and problems.n_shards != self.shards.count:
            problems.begin_descent(self.surveyor.survey, self.shards.count)
        if schedule.lost or schedule.needs_a_look() or self.must_stop():
            self.look()
            return
        if schedule.few_are_awake():
            self.solve()
        else:
            self.run_pass(scans=schedule.scan_is_due(), descends=True)
        self.rounds.save(problems.snapshot())
        self.record()

    def must_stop(self) -> bool:
        return self.rounds.should_stop(self.schedule.patience)

    def look(self) -> None:
        guesses = self.schedule.lost and not self.schedule.few_are_awake()
        self.run_pass(scans=True, descends=False, guesses=guesses)
        if guesses:
            self.schedule.note_guesses()
            self.shrinkage = self.problems.shrink_guesses(self.schedule.wide)
        self.rounds.amend(self.problems.certificate.gaps.max())

    def run_pass(self, scans: bool, descends: bool, guesses: bool = False, solved: Sequence[Any] = ()) -> None:
        problems, was_open = self.problems, self.problems.open
        candidate = problems.candidate(self.schedule.keeps, guesses) if scans else None
        orders = problems.orders(stream(self.shards.seed, "order", self.rounds.number)) if descends else None
        noted = (problems.n_shards, orders.W.dtype) if orders else self.noted
        rest = candidate, orders, self.shrinkage, noted != self.noted
        job, self.shrinkage = Pass(problems.loss, problems.targets, self.shards.data.sparse, *rest), None
        found, progress = self.shards.run(job, merge_results, problems.metric, *solved)
        self.noted = noted
        if candidate:
            problems.take_findings(candidate, found, tracked=self.schedule.tracked)
            self.schedule.note_scan()
        if orders:
            problems.take_progress(progress, was_open)
            self.schedule.note_descent(progress.n_visits)

    def solve(self) -> None:
        problems, data, shares = self.problems, self.shards.data, self.schedule.working_set_shares()
        key = stream(self.shards.seed, "working set", self.rounds.number)
        groups, all_rows = self.schedule.groups(self.shards.n_threads), self.schedule.takes_resting_rows
        seconds = (self.rounds.deadline - monotonic()) / -(-len(groups) // self.shards.n_threads)
        picking = Picking(groups, shares, all_rows, len(problems.b), problems.targets.tags, data.sparse, key)
        solvers: dict[Any, Any] = {group: problems.solver(group, seconds, key) for group in groups}
        n_rows = sum((shares * problems.n_awake)[group.start] for group in groups)
        answers, solved = self.shards.regroup(picking, data.row_bytes * n_rows, solvers)
        if any(answer.inseparable for answer in answers):
            raise not_separable()
        problems.take_answers(dict(zip(groups, answers, strict=True)), self.schedule.capacity)
        self.schedule.note_solve()
        self.rounds.start_clock()
        self.run_pass(scans=True, descends=False, solved=solved)

    def record(self) -> None:
        problems, certificate = self.problems, self.problems.certificate
        counts = problems.n_violators.sum(), self.schedule.n_visited
        estimate = None if self.schedule.fresh else problems.estimated_gap()
        self.rounds.record([certificate.lower, certificate.upper], certificate.gaps.max(), *counts, estimate)
        self.rounds.start_clock()
