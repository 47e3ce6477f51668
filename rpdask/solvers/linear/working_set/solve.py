"""Solving a working set: a problem's active rows go to one task, and all other multipliers are held fixed."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from functools import cached_property
from time import monotonic
from typing import NamedTuple, cast

import numpy as np

from rpdask.engine.buffers import RowState, ShardBlock
from rpdask.engine.stateful import GatherPass
from rpdask.native.jit import Array, Matrix
from rpdask.native.products import times
from rpdask.native.random import uniforms
from rpdask.solvers.linear.losses import SmoothLoss, signs_of
from rpdask.solvers.linear.problem import LEFT_OUT, Problem, active_rows, prepare_state, rows_as
from rpdask.solvers.linear.state import SolverState
from rpdask.solvers.linear.working_set.compaction import compacted
from rpdask.solvers.linear.working_set.dual_descent import descend
from rpdask.solvers.linear.working_set.hinge_newton import MAX_FACTORED, HingeNewton
from rpdask.solvers.linear.working_set.smooth_newton import SmoothNewton
from rpdask.solvers.linear.working_set.subproblem import Solution, Subproblem
from rpdask.solvers.rounds import Budget

ALWAYS_NEWTON = 256  # up to this rank, a Newton step costs less than the sweeps that it saves
_HIGH_COST = 300  # times a row's squared length. Beyond it, descent on dense rows rarely ends in its time.
_LEAST_EPOCHS = 20  # of descent,
_RANK_PER_EPOCH = 8  # which gets about the time that Newton's method would take
_TALL = 4  # sparse rows a column. Few of their multipliers are then free, so Newton's steps are cheap,
_EPOCHS_IF_TALL = 60  # and together take about so long
_ENTRIES_PER_SOLVE = 3e10  # about 20 s. Then a round ends, is shown and saved, and the next goes on from it.

# What a solver aims for, in tolerances. The rest is for any rows that are held fixed, and for balancing.
_CHEAP_NEWTON_GOAL = 1e-4
_NEWTON_GOAL = 0.1
_DESCENT_GOAL = 0.4
_DESCENT_GOAL_ON_ALL_ROWS = 0.9

_NEXT_MOVE = 0.4  # the next solve moves the scores by about this share of the last one's move
# A working set of little more than the support vectors overshoots, and activates many. So the shrinking distance grows
# by a factor until the working set is so full, up to some margins.
_FULLNESS = 0.6
_MOST_WIDENING = 2.0
_FARTHEST = 1.0
_MEASURED_ROWS = 256  # enough for a median
_MEDIAN_TO_DEVIATION = 1.5  # of normal values


class _SelectedRows(NamedTuple):
    X: Matrix
    rows: Array
    y: Array
    weights: Array
    beta: Array


@dataclass
class Selection(GatherPass):
    """The pass that picks each working set's rows."""

    problem: Problem
    indices: list[int]
    """Of the problems that get one."""
    shares: Array
    """For each problem, the share of its active rows to take, beside all support vectors."""
    sparse: bool
    key: np.uint64
    all_rows: bool
    name = "working-set"

    def active_rows(self, state: RowState) -> Array:
        return active_rows(state)

    def select(self, shard_block: ShardBlock) -> Iterator[tuple[Hashable, _SelectedRows]]:
        block, _, state, _ = shard_block
        prepare_state(state, len(block.y), self.problem)
        X = rows_as(block.X, self.sparse)
        weights = block.row_weights
        for index in self.indices:
            beta = state["beta"][:, self.problem.columns_of(index)]
            y = self.problem.only(index).classes_of(block.y)
            rows = np.flatnonzero((state["active"][:, index] | self.all_rows) & (y[:, 0] != LEFT_OUT))
            share = self.shares[index]
            if share < 1:
                rows = rows[(uniforms(self.key, block.start + rows) < share) | beta[rows].any(axis=1)]
            if len(rows):
                chosen = X if len(rows) == X.shape[0] else X[shard_block.positions(rows)]
                yield index, _SelectedRows(chosen, block.start + rows, y[rows], weights[rows], beta[rows])


@dataclass
class WorkingSet:
    """Rows in a compact basis, with the start and with sums over all rows in the same."""

    problem: Problem
    X: Matrix
    y: Array
    costs: Array
    beta: Array
    weights: Array
    intercepts: Array
    dual_weights: Array
    class_sums: Array
    tol: float
    budget: Budget
    follows_a_solve: bool
    key: np.uint64

    @cached_property
    def svm(self) -> Subproblem:
        signs = signs_of(self.y, self.problem.loss.positives)[:, 0]
        return Subproblem(
            X=self.X,
            signs=signs,
            costs=self.costs[:, 0],
            alpha=signs * self.beta[:, 0],
            total_w=self.dual_weights[:, 0],
            total_balance=self.class_sums.sum(),
            total_mass=np.abs(self.class_sums).sum(),
            budget=self.budget,
        )

    @property
    def svm_start(self) -> Solution:
        return self.svm.centred(Solution(self.svm.alpha, self.weights[:, 0], self.intercepts[0]))


class _Solved(NamedTuple):
    solver: str
    beta: Array
    weights: Array
    intercepts: Array
    is_inseparable: bool = False
    """It has proven that there is no hard margin."""


def choose_solver(working_set: WorkingSet) -> Callable[[WorkingSet], _Solved]:
    """Return the solver of a working set. Rows that do not fit in one are left to ADMM."""
    if not working_set.problem.is_hinge_svm:
        return _by_smooth_newton
    svm = working_set.svm
    rank = min(svm.shape)
    if rank <= ALWAYS_NEWTON or len(svm.large_columns):
        return _by_hinge_newton
    if svm.costs.mean() * svm.typical_squared_norm > _HIGH_COST and rank <= MAX_FACTORED and not svm.very_sparse:
        return _by_hinge_newton
    return _by_dual_descent


def _by_smooth_newton(rows: WorkingSet) -> _Solved:
    loss = cast(SmoothLoss, rows.problem.loss)
    newton = SmoothNewton(loss, rows.X, rows.y[:, 0], rows.costs[:, 0], rows.budget)
    solution = newton.solve(rows.weights, rows.intercepts, rows.tol, may_restart=not rows.follows_a_solve)
    return _Solved("newton", *solution)


def _by_dual_descent(rows: WorkingSet) -> _Solved:
    """Newton's method finishes what descent leaves unsolved."""
    svm = rows.svm
    goal = _DESCENT_GOAL_ON_ALL_ROWS if svm.shape[0] == rows.problem.n_rows else _DESCENT_GOAL
    n_epochs = _LEAST_EPOCHS + min(*svm.shape, MAX_FACTORED) / _RANK_PER_EPOCH
    if svm.very_sparse and svm.shape[0] > _TALL * np.count_nonzero(svm.variances):
        n_epochs = min(n_epochs, _EPOCHS_IF_TALL)
    solution, is_solved = descend(svm, rows.svm_start, goal * rows.tol, n_epochs, rows.key)
    if not is_solved and not svm.budget.is_spent:
        return _by_hinge_newton(rows, solution)
    if not is_solved or svm.has_hard_margin:
        solution = svm.with_best_intercept(solution)
    return _svm_solved("dual_descent", svm, solution)


def _by_hinge_newton(rows: WorkingSet, start: Solution | None = None) -> _Solved:
    svm = rows.svm
    goal = _CHEAP_NEWTON_GOAL if min(svm.shape) <= ALWAYS_NEWTON else _NEWTON_GOAL
    solution = HingeNewton(svm).solve(start or rows.svm_start, rows.tol * goal)
    return _svm_solved("newton", svm, svm.with_best_intercept(solution))


def _svm_solved(solver: str, svm: Subproblem, solution: Solution) -> _Solved:
    is_inseparable = svm.has_hard_margin and svm.hulls_touch(solution.alpha, *svm.dual_weights(solution.alpha))
    alpha, w, b = svm.uncentred(solution)
    return _Solved(solver, (svm.signs * alpha)[:, None], w[:, None], np.array([b]), is_inseparable)


class Answer(NamedTuple):
    """What the driver learns of a solve."""

    solver: str
    intercepts: Array
    class_sum_changes: Array
    movement: float
    """How far a typical row's score moved."""
    is_inseparable: bool


class MultiplierUpdate(NamedTuple):
    """What the shards learn of it: the new multipliers of some sorted rows."""

    columns: slice
    rows: Array
    beta: Array

    def store(self, beta: Array, first_row: int) -> None:
        """Write those of one block's rows to its multipliers."""
        inside = slice(*np.searchsorted(self.rows, [first_row, first_row + len(beta)]))
        beta[self.rows[inside] - first_row, self.columns] = self.beta[inside]


@dataclass(frozen=True)
class WorkingSetTask:
    """The task that gets a working set's rows from all shards, with its part of the driver's state."""

    problem: Problem
    columns: slice
    intercepts: Array
    centre: Array
    class_sums: Array
    tol: float
    seconds: float
    follows_a_solve: bool
    key: np.uint64

    @classmethod
    def of(
        cls, state: SolverState, index: int, seconds: float, follows_a_solve: bool, key: np.uint64
    ) -> "WorkingSetTask":
        columns = state.problem.columns_of(index)
        return cls(
            problem=state.problem.only(index),
            columns=columns,
            intercepts=state.intercepts[columns],
            centre=state.centre,
            class_sums=state.class_sums[:, columns],
            tol=state.tol,
            seconds=seconds,
            follows_a_solve=follows_a_solve,
            key=key,
        )

    def __call__(self, parts: list[_SelectedRows], of_columns: Array) -> tuple[Answer, Array, MultiplierUpdate]:
        """It gets `Weights.of_columns`, and gives the new weights too."""
        all_weights, all_dual_weights = np.hsplit(of_columns, 2)
        if not parts:
            unchanged = Answer("", self.intercepts, 0 * self.class_sums, 0.0, False)
            no_update = MultiplierUpdate(self.columns, np.empty(0, int), all_weights[:0])
            return unchanged, all_weights, no_update
        parts.sort(key=lambda part: part.rows[0])
        X, basis = compacted([part.X for part in parts])
        rows, y, row_weights, old_beta = map(np.concatenate, zip(*(part[1:] for part in parts), strict=True))
        parts.clear()
        dual_weights = basis.into(all_dual_weights)
        if len(self.centre):
            dual_weights = dual_weights + np.outer(self.centre, self.class_sums.sum(axis=0))
        working_set = WorkingSet(
            problem=self.problem,
            X=X,
            y=y,
            costs=np.take_along_axis(self.problem.class_costs, y, 0) * row_weights[:, None],
            beta=old_beta,
            weights=basis.into(np.ascontiguousarray(all_weights)),
            intercepts=self.intercepts,
            dual_weights=dual_weights,
            class_sums=self.class_sums,
            tol=self.tol,
            budget=Budget(monotonic() + self.seconds, _ENTRIES_PER_SOLVE),
            follows_a_solve=self.follows_a_solve,
            key=self.key,
        )

        solved = choose_solver(working_set)(working_set)

        by_column = zip(np.broadcast_to(y, old_beta.shape).T, (solved.beta - old_beta).T, strict=True)
        sum_changes = [np.bincount(classes, changes, len(self.class_sums)) for classes, changes in by_column]
        some_rows = X[:: 1 + len(y) // _MEASURED_ROWS]
        moves = times(some_rows, solved.weights - working_set.weights) + (solved.intercepts - self.intercepts)
        answer = Answer(
            solver=solved.solver,
            intercepts=solved.intercepts,
            class_sum_changes=np.column_stack(sum_changes),
            movement=_MEDIAN_TO_DEVIATION * float(np.median(np.abs(moves))),
            is_inseparable=solved.is_inseparable,
        )
        changed = (solved.beta != old_beta).any(axis=1)
        weights = basis.replacing(all_dual_weights, solved.weights)
        return answer, weights, MultiplierUpdate(self.columns, rows[changed], solved.beta[changed])


def take_answers(state: SolverState, answers: dict[int, Answer], capacity: int) -> None:
    """Follow the solutions that the ranges took, and set how far from the margin the next active set reaches."""
    norm = state.admm.sizes.typical_norm if state.admm else 1.0
    state.class_sums = state.class_sums.copy()
    thresholds = state.shrinking_thresholds = state.shrinking_thresholds.copy()
    for index, answer in answers.items():
        columns = state.problem.columns_of(index)
        state.intercepts[columns] = answer.intercepts
        state.class_sums[:, columns] += answer.class_sum_changes
        widening = min(_FULLNESS * capacity / max(state.n_active[index], 1), _MOST_WIDENING)
        to_fill = min(thresholds[index] * widening**2, _FARTHEST**2 / norm)
        to_move = (_NEXT_MOVE * min(answer.movement, 1.0)) ** 2 / norm
        thresholds[index] = max(to_move, to_fill)
