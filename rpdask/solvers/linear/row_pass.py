"""The shards' part of the linear solver's pass: storing a working set's answer, bounding the gap, and sweeping."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from rpdask.engine.buffers import RowState, ShardBlock
from rpdask.engine.ranges import Sums
from rpdask.engine.stateful import ShardPass
from rpdask.native.jit import Array
from rpdask.native.matrices import check_squarable
from rpdask.solvers.linear.duality_gap import Candidate, GapScan, GapSums
from rpdask.solvers.linear.global_step import GlobalStep
from rpdask.solvers.linear.local_step import LocalStep, SweepInputs, SweepResult
from rpdask.solvers.linear.problem import Problem, active_rows, prepare_state, rows_as
from rpdask.solvers.linear.weights import Weights
from rpdask.solvers.linear.working_set.solve import MultiplierUpdate


class _ShardWork(NamedTuple):
    updates: Sequence[MultiplierUpdate]
    scan: GapScan | None
    local_step: LocalStep | None


_PassResult = tuple[GapSums | None, SweepResult | None]


@dataclass
class RowPass(ShardPass[_ShardWork]):
    """What each shard does in `LinearDriver._run_pass`."""

    problem: Problem
    sparse: bool
    candidate: Candidate | None
    inputs: SweepInputs | None
    multiplier_factors: Array | None
    renews_norms: bool
    backs_up: bool

    def __post_init__(self) -> None:
        self.name = "descent" if self.inputs else "violators"
        self.exchanges = self.inputs is not None
        self.all_rows = self.candidate is not None or self.renews_norms

    def active_rows(self, state: RowState) -> Array:
        return active_rows(state)

    def begin(self, shard: int, *shared: Any) -> _ShardWork:
        W, V, preconditioner, *updates = shared
        scan = GapScan(self.candidate, self.problem, W) if self.candidate else None
        local_step = LocalStep(self.inputs, shard, self.problem, preconditioner, V) if self.inputs else None
        return _ShardWork(updates, scan, local_step)

    def visit(self, work: _ShardWork, blocks: list[ShardBlock]) -> None:
        blocks = [each._replace(block=each.block._replace(y=self.problem.classes_of(each.block.y))) for each in blocks]
        for shard_block in blocks:
            was_blank = self._update_state(work, shard_block)
            if work.scan:
                work.scan.add_block(shard_block.block, shard_block.state, was_blank)
        if work.local_step:
            work.local_step.visit(blocks)

    def end(self, work: _ShardWork) -> Sums:
        _, scan, local_step = work
        by_feature = {}
        if scan:
            by_feature["exact"] = scan.exact
        if local_step:
            by_feature["changes"] = local_step.dual_changes()
        return Sums((scan and scan.sums, local_step and local_step.result()), by_feature)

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
            dtype = work.local_step.inputs.dtype
            state["norms"] = work.local_step.preconditioner.row_norms(rows_as(block.X, self.sparse), dtype)
        return was_blank


def take_sweep(weights: Weights, sums: Sums, step: GlobalStep) -> Array:
    _, swept = sums.totals
    return weights.take_sweep(sums._replace(totals=swept), step)


def merge_results(a: _PassResult, b: _PassResult) -> _PassResult:
    sums = a[0].merged(b[0]) if a[0] and b[0] else None
    swept = a[1].merged(b[1]) if a[1] and b[1] else None
    return sums, swept
