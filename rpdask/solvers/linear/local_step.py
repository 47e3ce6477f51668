"""A shard's part of a round of `admm`."""

from typing import Any, NamedTuple

import numpy as np

from rpdask.engine.buffers import ShardBlock
from rpdask.engine.reduce import add_each
from rpdask.native.jit import Array
from rpdask.native.products import operand
from rpdask.native.random import bits
from rpdask.native.vectors import zeros_apart
from rpdask.solvers.linear import sweep
from rpdask.solvers.linear.preconditioner import Preconditioner, SparsePreconditioner
from rpdask.solvers.linear.problem import Problem, active_rows, rows_as


class SweepInputs(NamedTuple):
    """What the shards are told. A problem whose step scale is zero is left alone."""

    intercepts: Array
    step_scales: Array
    shrinking_thresholds: Array
    resolutions: Array
    """To which each problem's changes in U may be rounded."""
    dtype: Any
    key: np.uint64


class SweepResult(NamedTuple):
    """What the shards have changed, and met. Each is a sum over them."""

    class_sums: Array
    totals: Array
    n_visits: int

    def merged(self, other: "SweepResult") -> "SweepResult":
        return SweepResult(*add_each(self, other))


class LocalStep:
    """One shard's sweep over its active rows."""

    def __init__(
        self, inputs: SweepInputs, shard: int, problem: Problem, preconditioner: Preconditioner, V: Array
    ) -> None:
        self.inputs = inputs
        self.problem = problem
        self.V = V.astype(inputs.dtype, copy=False)
        self.preconditioner = preconditioner
        self.sparse = isinstance(preconditioner, SparsePreconditioner)
        self.key = np.uint64(bits(inputs.key, shard))
        self.n_visits = 0
        self.weights: Any = None
        multiplier_sums, along_centre, scores, new_beta, changes = zeros_apart((5, problem.n_columns))
        self.workspace = sweep.Workspace(
            class_costs=np.array(problem.class_costs),
            step_scales=np.array(inputs.step_scales),
            shrinking_thresholds=np.array(inputs.shrinking_thresholds),
            intercepts=np.array(inputs.intercepts),
            intercept_step=preconditioner.sizes.local_intercept_step,
            multiplier_sums=multiplier_sums,
            along_centre=along_centre,
            class_sums=zeros_apart((len(problem.class_costs), problem.n_columns)),
            totals=zeros_apart((problem.count, sweep.N_TOTALS)),
            columns=zeros_apart(problem.n_columns, np.int64),
            scores=scores,
            new_beta=new_beta,
            changes=changes,
        )

    def visit(self, blocks: list[ShardBlock]) -> None:
        unsolved = slice(None) if self.inputs.step_scales.all() else self.inputs.step_scales > 0
        parts = []
        for shard_block in blocks:
            block, _, state, _ = shard_block
            is_coded = isinstance(block.X, sweep.CodedRows)
            X = block.X if is_coded else rows_as(block.X, self.sparse)
            if self.weights is None:
                row_type = self.V.dtype if is_coded else X.dtype
                self.weights = self.preconditioner.local_weights(self.V, row_type)
            rows = np.flatnonzero(active_rows(state, unsolved))
            if len(rows):
                given = rows, shard_block.positions(rows), block.y, block.weights, state["norms"]
                values = _read_only(X if is_coded else operand(X))
                parts.append((values, *_read_only(given), state["beta"], state["active"]))
                self.n_visits += len(rows)
        if parts:
            self.key = np.uint64(bits(self.key, 0))
            sweep.sweep_blocks(self.problem.loss, self.weights, self.workspace, parts, self.key)

    def result(self) -> SweepResult:
        return SweepResult(self.workspace.class_sums, self.workspace.totals, self.n_visits)

    def dual_changes(self) -> Array:
        """Return what the sweep has added to ``U = X' beta``."""
        if self.weights is None:
            return np.zeros_like(self.V)
        scales, resolutions = map(self.problem.for_columns, (self.inputs.step_scales, self.inputs.resolutions))
        return self.preconditioner.dual_changes(self.weights, self.V, scales, resolutions)


def _read_only(values: Any) -> Any:
    """Return such views, since all parts must have one type in compiled code."""
    if isinstance(values, tuple):
        return getattr(values, "_make", tuple)(map(_read_only, values))
    view = np.ascontiguousarray(values).view()
    view.flags.writeable = False
    return view
