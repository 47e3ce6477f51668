"""Rows beyond memory: sample, solve, and check on all rows.

A *reading* scores all rows at the weights W0, which imply a multiplier ``base_i`` for each. It also draws a sample that
fits in memory, in which a row's chance ``p_i`` goes with its curvature: its doubt, or its nearness to the margin.
Rounds of ADMM on that sample alone then minimise

    penalty(W)  -  sum over all rows of  base_i * score_i
                +  sum over the sample of  (cost_i * loss_i + base_i * score_i) / p_i

That has the true gradient at W0, and about the true curvature. To ADMM it is the sample with costs over ``p_i``, whose
multipliers start at ``base_i / p_i`` while ``X' beta`` starts at that of all rows.

The sample's changes, added to its base and clipped, give multipliers for all rows. The next reading bounds the optimum
with those on the exact rows, so dense rows can be held in 8 bits. Only the sampled rows have any state.

Sources: Johnson and Zhang (2013) and Shamir, Srebro and Zhang (2014) for the corrected gradient; Xu, Yang,
Roosta-Khorasani, Re and Mahoney (2016) for sampling by curvature.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import numpy as np

from rpdask.engine.buffers import BlockCache, RowState, ShardBlock
from rpdask.engine.partitions import Block
from rpdask.engine.persist import room_for_samples
from rpdask.engine.ranges import Sums
from rpdask.engine.stateful import SamplePass, ShardPass
from rpdask.native.jit import TINY, Array, Matrix, row_by_row
from rpdask.native.matrices import check_squarable
from rpdask.native.products import add_transposed_times, times
from rpdask.native.random import uniforms
from rpdask.runtime.resources import return_freed_memory
from rpdask.solvers.linear.duality_gap import Candidate, GapScan, GapSums
from rpdask.solvers.linear.local_step import LocalStep, SweepInputs
from rpdask.solvers.linear.losses import SampledLoss
from rpdask.solvers.linear.preconditioner import MOST_DIRECTIONS, DensePreconditioner, Preconditioner
from rpdask.solvers.linear.problem import Problem, prepare_state, rows_as, state_bytes
from rpdask.solvers.linear.profile import Profiler
from rpdask.solvers.linear.sweep import COORDINATES, CodedRows

_LARGEST_CODE = 127
_ROUNDING_OF_CODES = 1e-4  # a row's squared error over its squared length
_BYTES_BESIDE_A_ROW = 40  # its number, class, weight, chance and scale
_LEAST_CHANCE = 0.03  # of the mean. It bounds the costs in the sample, and covers rows that the weights misjudge.
_DAMPING = 0.7  # more curvature for uncertain rows at a kink, where few cross it and a noisy step would overshoot
_NEXT_ROW_MOVE = 0.5  # times a row's last move
_FIRST_ROW_MOVE = 0.2  # times its score
_LEAST_ROWS_PER_FEATURE = 20  # of a sample. With fewer, its curvature is too unlike that of all rows.
_MEASURED_ROWS = 64  # of each sample, to tell how far the scores moved


class SamplePlan(NamedTuple):
    share: float
    """Of the rows."""
    code_type: Any
    """Of dense rows."""

    @classmethod
    def of(cls, profiler: Profiler, problem: Problem) -> "SamplePlan | None":
        """Return None if the rows fit in memory, or if no sample of them would serve.

        Rows are held in 8 bits if their rounding errors add less curvature than the penalty does.
        """
        data = profiler.data
        if not (profiler.shards.rereads and isinstance(problem.loss, SampledLoss)) or problem.has_hard_margin.any():
            return None
        curvature = problem.loss.curvature * problem.typical_costs.max() * profiler.mean_square()
        code_type = np.dtype(np.int8 if curvature * _ROUNDING_OF_CODES <= 1 else data.dtype)
        row_bytes = data.row_bytes if data.sparse else data.n_features * code_type.itemsize + 4 * problem.n_columns
        n_norms = COORDINATES if data.sparse else COORDINATES + min(MOST_DIRECTIONS, data.n_features)
        row_bytes += state_bytes(2 * problem.n_columns, problem.count, n_norms) + _BYTES_BESIDE_A_ROW
        n_rows = min(data.n_rows, room_for_samples(profiler.shards.model_bytes) / row_bytes)
        holds_all_narrowed = n_rows == data.n_rows and not data.sparse
        if n_rows < _LEAST_ROWS_PER_FEATURE * data.n_features and not holds_all_narrowed:
            return None
        return cls(n_rows / data.n_rows, code_type)


def chances_for(sensitivities: Array, share: float) -> Array:
    """Return chances whose mean is ``share``. Between a floor and 1, they are proportional to the sensitivities."""
    if share >= 1:
        return np.ones(len(sensitivities))
    sensitivities = sensitivities + 1e-30 * (sensitivities.max() or 1)
    floor = _LEAST_CHANCE * share
    ranked = np.sort(sensitivities)
    # With the k largest certain, the others share what is left.
    factors = ((share - floor) / (1 - floor) * len(ranked) - np.arange(len(ranked))) / np.cumsum(ranked)[::-1]
    factor = factors[np.argmax(factors * ranked[::-1] <= 1)]
    return np.minimum(1, floor + (1 - floor) * factor * sensitivities)


class Base(NamedTuple):
    """With the weights of the last reading, this implies a multiplier for every row."""

    intercepts: Array
    moves: Array
    """How far a typical score near the margin may yet move, in each problem."""


class ReadingSums(NamedTuple):
    gap: GapSums
    class_sums: Array
    """Of the base."""

    def merged(self, other: "ReadingSums") -> "ReadingSums":
        return ReadingSums(self.gap.merged(other.gap), self.class_sums + other.class_sums)


class _ReadingWork(NamedTuple):
    preconditioner: Preconditioner
    scan: GapScan
    last_weights: Array
    dual_weights: Array
    """``X' base``."""
    class_sums: Array


@dataclass
class Reading(ShardPass[_ReadingWork]):
    """The pass that certifies the weights, and draws the next sample."""

    problem: Problem
    candidate: Candidate
    last: Base | None
    """Of the last sample, or None if its base was zero."""
    moves: Array | None
    """How far each problem's scores may yet move. Without them, it only draws a uniform sample, with a base of zero."""
    unsolved: Array
    plan: SamplePlan
    dtype: Any
    key: np.uint64
    partitions: frozenset[int] | None = None
    share_read: float = 1.0
    name = "reading"
    has_samples = True

    def begin(self, shard: int, *shared: Any) -> _ReadingWork:
        return_freed_memory()
        preconditioner, weights, last_weights = shared
        scan = GapScan(self.candidate, self.problem, weights)
        dual_weights = np.zeros_like(scan.exact[:, : self.problem.n_columns])
        return _ReadingWork(preconditioner, scan, last_weights, dual_weights, np.zeros_like(scan.sums.class_sums))

    def visit(self, work: _ReadingWork, blocks: list[ShardBlock]) -> None:
        for block, _, sample, _ in blocks:
            X = rows_as(block.X, sparse=not len(self.candidate.centre))
            check_squarable(X, block.start)
            block = block._replace(X=X, y=self.problem.classes_of(block.y))
            if self.moves is None:
                self._draw_first(work, block, sample)
            else:
                self._check_and_draw(work, block, sample, self.moves)

    def end(self, work: _ReadingWork) -> Sums:
        return Sums(ReadingSums(work.scan.sums, work.class_sums), {"exact": work.scan.exact, "base": work.dual_weights})

    def _draw_first(self, work: _ReadingWork, block: Block, sample: RowState) -> None:
        chance = min(1.0, self.plan.share / self.share_read)
        rows = self._drawn(block, chance)
        base = np.zeros((len(rows), self.problem.n_columns))
        self._hold(work, block, rows, np.full(len(rows), chance * self.share_read), base, sample)

    def _check_and_draw(self, work: _ReadingWork, block: Block, sample: RowState, moves: Array) -> None:
        problem = self.problem
        loss = cast(SampledLoss, problem.loss)
        costs = problem.row_costs(block)
        state: RowState = {}
        prepare_state(state, len(block.y), problem)
        last_scores = None
        if self.last:
            last_scores = times(block.X, work.last_weights) + self.last.intercepts
            state["beta"][:] = loss.expected_multipliers(last_scores, block.y, costs, self.last.moves)
        if sample:
            state["beta"][sample["rows"]] = sample["beta"]
        scores = work.scan.add_block(block, state, was_blank=False)

        chances = self._chances(block, costs, scores, last_scores, moves)
        base = loss.expected_multipliers(scores, block.y, costs, moves)
        if sample:  # a row that is sure to be held may have any base, and its last multiplier is the best start
            stay = sample["rows"][(sample["chances"] == 1) & (chances[sample["rows"]] == 1)]
            base[stay] = state["beta"][stay]
        add_transposed_times(block.X, self.candidate.centre, base, work.dual_weights)
        _add_by_class(block.y, base, work.class_sums)
        rows = self._drawn(block, chances)
        damped = chances[rows] / (1 + _DAMPING * loss.shrinks * (1 - chances[rows]))
        self._hold(work, block, rows, damped, base[rows], sample)

    def _chances(self, block: Block, costs: Array, scores: Array, last_scores: Array | None, moves: Array) -> Array:
        """A row whose score has just moved far has features that few sampled rows pin down, so it may do so again."""
        problem = self.problem
        row_moves = _FIRST_ROW_MOVE * scores if last_scores is None else _NEXT_ROW_MOVE * (scores - last_scores)
        row_moves = np.abs(row_moves).reshape(len(scores), problem.count, -1).mean(axis=2)
        sensitivities = cast(SampledLoss, problem.loss).sensitivities(scores, block.y, np.hypot(moves, row_moves))
        sensitivities = (sensitivities * costs / problem.typical_costs)[:, self.unsolved]
        equal_parts = 1 / (sensitivities.sum(axis=0) + TINY)  # each problem has as many weights to pin down
        return chances_for(sensitivities @ equal_parts, self.plan.share)

    def _drawn(self, block: Block, chances: Array | float) -> Array:
        return np.flatnonzero(uniforms(self.key, block.start + np.arange(len(block.y))) < chances)

    def _hold(
        self, work: _ReadingWork, block: Block, rows: Array, chances: Array, base: Array, sample: RowState
    ) -> None:
        """Put these rows in the place of the block's sample."""
        sample.clear()
        if not len(rows):
            return
        X = block.X[rows]
        preconditioner = work.preconditioner
        if isinstance(preconditioner, DensePreconditioner):
            coded = _coded(X, preconditioner, work.scan.weights, self.plan.code_type)
            sample |= coded._asdict()
        else:
            sample["X"] = X
        sample |= {
            "rows": rows,
            "y": block.y[rows],
            "weights": block.row_weights[rows] / chances,
            "chances": chances,
            "base": base,
            "beta": base / chances[:, None],
            "active": np.ones((len(rows), self.problem.count), bool),
            "norms": preconditioner.row_norms(X, self.dtype),
        }


def _coded(X: Array, preconditioner: DensePreconditioner, W: Array, code_type: Any) -> CodedRows:
    """Return the rows' codes, and round X itself to what those stand for."""
    codes = np.empty(X.shape, code_type)
    scales = np.ones(len(X), np.float32)
    errors = np.empty(X.shape, np.float32)
    largest_code = _LARGEST_CODE if code_type == np.int8 else 0
    roots = preconditioner.roots
    _round_rows(X, preconditioner.centre, roots, 1 / roots, largest_code, codes, scales, errors)
    return CodedRows(codes, scales, errors @ W.astype(np.float32))


@row_by_row
def _round_rows(
    X: Array, centre: Array, roots: Array, units: Array, largest_code: int, codes: Array, scales: Array, errors: Array
) -> None:
    for i in range(len(X)):
        if largest_code:
            largest = 0.0
            for j in range(X.shape[1]):
                largest = max(largest, abs((X[i, j] - centre[j]) * roots[j]))
            scales[i] = max(largest / largest_code, 1e-30)
        scale = np.float64(scales[i])
        inverse = 1 / scale
        for j in range(X.shape[1]):
            exact = (X[i, j] - centre[j]) * roots[j] * inverse
            codes[i, j] = np.rint(exact) if largest_code else exact
            errors[i, j] = (exact - codes[i, j]) * scale * units[j]
            X[i, j] -= errors[i, j]


@row_by_row
def _add_by_class(y: Array, beta: Array, class_sums: Array) -> None:
    columns_per_label = beta.shape[1] // y.shape[1]
    for i in range(len(y)):
        for c in range(beta.shape[1]):
            class_sums[y[i, c // columns_per_label], c] += beta[i, c]


def _block_of(sample: RowState) -> Block:
    X = sample["X"] if "X" in sample else CodedRows._make(sample[name] for name in CodedRows._fields)
    return Block(X, sample["y"], 0, sample["weights"])


@dataclass
class SampleRound(SamplePass[LocalStep]):
    """The shards' part of a round of ADMM."""

    problem: Problem
    inputs: SweepInputs
    reactivates: bool
    name = "descent"

    def begin(self, shard: int, *shared: Any) -> LocalStep:
        return LocalStep(self.inputs, shard, self.problem, *shared)

    def visit_samples(self, work: LocalStep, samples: list[RowState]) -> None:
        for sample in samples:
            prepare_state(sample, len(sample["rows"]), self.problem)
            sample["active"] |= self.reactivates
        work.visit([ShardBlock(_block_of(sample), None, sample, BlockCache()) for sample in samples])

    def end(self, work: LocalStep) -> Sums:
        return Sums(work.result(), {"changes": work.dual_changes()})


class Release(NamedTuple):
    """Sums over the sample."""

    class_sum_changes: Array
    """From the base to the multipliers that the next reading certifies."""
    moves: Array
    """The sizes of those of some active rows' scores, in each column."""
    n_measured: Array


@dataclass
class Releasing(SamplePass[tuple[Preconditioner, Array, Release]]):
    """The pass that turns the sample's solution into multipliers of single rows, and lets go of those rows."""

    problem: Problem
    intercept_moves: Array
    """Those of the weights are shared."""
    name = "release"

    def begin(self, shard: int, *shared: Any) -> tuple[Preconditioner, Array, Release]:
        n_columns = self.problem.n_columns
        preconditioner, weight_moves = shared
        return (
            preconditioner,
            weight_moves,
            Release(np.zeros((len(self.problem.class_costs), n_columns)), np.zeros(n_columns), np.zeros(n_columns)),
        )

    def visit_samples(self, work: tuple[Preconditioner, Array, Release], samples: list[RowState]) -> None:
        preconditioner, weight_moves, (class_sum_changes, total_moves, n_measured) = work
        loss = cast(SampledLoss, self.problem.loss)
        for sample in samples:
            block = _block_of(sample)
            moves = times(_first_rows(block.X, preconditioner), weight_moves) + self.intercept_moves
            counts = self.problem.for_columns(sample["active"][: len(moves)])
            total_moves += np.abs(moves).sum(axis=0, where=counts)
            n_measured += counts.sum(axis=0)

            rows, chances, base = sample["rows"], sample["chances"], sample["base"]
            costs = self.problem.row_costs(block) * chances[:, None]
            beta = loss.clipped(base + (sample["beta"] - base / chances[:, None]), block.y, costs)
            _add_by_class(block.y, beta - base, class_sum_changes)
            sample.clear()
            sample |= {"rows": rows, "chances": chances, "beta": beta}

    def end(self, work: tuple[Preconditioner, Array, Release]) -> Release:
        return work[-1]


class Dropping(SamplePass[None]):
    """The pass that frees the last samples, so that other passes have their memory."""

    name = "release"

    def begin(self, shard: int, *shared: Any) -> None:
        return None

    def visit_samples(self, work: None, samples: list[RowState]) -> None:
        for sample in samples:
            sample.clear()
        return_freed_memory()


def _first_rows(X: Matrix, preconditioner: Preconditioner) -> Matrix:
    if not isinstance(preconditioner, DensePreconditioner):
        return X[:_MEASURED_ROWS]
    return preconditioner.centre + X.codes[:_MEASURED_ROWS] * X.scales[:_MEASURED_ROWS, None] / preconditioner.roots
