"""The linear models' pass over the shards: it scans, descends, or does both on one reading of the rows."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from rpdask.engine.buffers import Chunk, State
from rpdask.engine.reduce import add_each
from rpdask.native.jit import Array
from rpdask.solvers.linear.admm import Descent, Orders, Progress
from rpdask.solvers.linear.duality_gap import Candidate, Findings, merge_findings, no_findings, scan
from rpdask.solvers.linear.losses import Loss
from rpdask.solvers.linear.preconditioner import Metric
from rpdask.solvers.linear.problem import Targets, awake_rows, classes_in, fill_blank, rows_as
from rpdask.solvers.rounds import VIOLATION


class Solved(NamedTuple):
    """A working set's new multipliers, for the columns from ``first`` on."""

    first: int
    rows: Array
    beta: Array


class Result(NamedTuple):
    findings: Findings | None
    progress: Progress | None


def merge_results(a: Result, b: Result) -> Result:
    return Result(
        a.findings and b.findings and merge_findings(a.findings, b.findings),
        a.progress and b.progress and Progress(*add_each(a.progress, b.progress)),
    )


class _Work(NamedTuple):
    metric: Metric | None
    solved: tuple[Solved, ...]
    findings: Findings | None
    descent: Descent | None


@dataclass(frozen=True)
class Pass:
    loss: Loss
    targets: Targets
    sparse: bool
    candidate: Candidate | None
    orders: Orders | None
    shrinkage: Array | None = None
    """For each column, a factor on all its multipliers, which is applied first."""
    notes_anew: bool = False
    """The metric or the precision is new."""

    @property
    def name(self) -> str:
        return "descent" if self.orders else "violators"

    @property
    def all_rows(self) -> bool:
        return self.candidate is not None or self.notes_anew

    def matters(self, state: State) -> Array:
        return awake_rows(state)

    def begin(self, shard: int, *shared: Any) -> _Work:
        metric, *solved = shared
        descent = self.orders and Descent(self.orders, shard, self.loss, self.targets.class_costs, metric, self.sparse)
        return _Work(metric, tuple(solved), self.candidate and no_findings(self.candidate), descent)

    def visit(self, work: _Work, chunks: list[Chunk]) -> None:
        chunks = [
            Chunk(own._replace(y=classes_in(own.y, self.targets.tags)), held, state) for own, held, state in chunks
        ]
        for chunk in chunks:
            blank = self._prepare(work, chunk)
            if self.candidate and work.findings:
                scan(chunk, blank, self.candidate, self.loss, self.targets.class_costs, VIOLATION, work.findings)
        if work.descent:
            work.descent.visit(chunks)

    def _prepare(self, work: _Work, chunk: Chunk) -> bool:
        """Whether the state was blank."""
        block, _, state = chunk
        blank = fill_blank(state, len(block.y), len(self.loss.positives), self.targets.class_costs.shape[1])
        if self.shrinkage is not None:
            state["beta"] *= self.shrinkage
        for first, rows, beta in work.solved:
            own = slice(*np.searchsorted(rows, [block.start, block.start + len(block.y)]))
            state["beta"][rows[own] - block.start, first : first + beta.shape[1]] = beta[own]
        if self.orders and work.metric and (self.notes_anew or "notes" not in state):
            state["notes"] = work.metric.notes(rows_as(block.X, self.sparse), self.orders.W.dtype)
        return blank

    def end(self, work: _Work) -> Result:
        return Result(work.findings, work.descent.end() if work.descent else None)
