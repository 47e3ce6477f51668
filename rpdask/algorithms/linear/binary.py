"""One two-class problem over the rounds: its candidate, its dual sums, and its certificate."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from rpdask.algorithms.linear.descent import descend
from rpdask.algorithms.linear.hessian import MAX_FACTORED
from rpdask.algorithms.linear.newton import Newton, typical_size
from rpdask.algorithms.linear.subproblem import Solution, Subproblem, hulls_touch
from rpdask.native.jit import TINY, Array, Matrix
from rpdask.native.rows import dots, group_sums

_ALWAYS_NEWTON = 256  # up to this rank, a Newton step costs less than the epochs of descent that it saves
_MAX_SMOOTHED_ROUNDS = 30  # smoothed rounds give no lower bound, so exact ones must follow
_FEW_SUPPORT_VECTORS = 1 / 8  # of a working set. They all fit in one, so exact rounds can begin.
_NEARLY_EXACT = 0.05  # the share of moved rows that a sample may have missed, for its model to count as exact
_SHORTENED = 0.3  # what is kept of a step that made matters worse
# The next step moves the residuals by about this share of the last; the estimate shrinks no faster than the second.
_NEXT_REACH, _FASTEST_FALL, _LEAST_REACH = 0.4, 0.1, 1e-9
_SMOOTHING_A_REACH, _TRUSTED_REACHES = 0.7, 4  # how wide the hinge is rounded, and how far a step may go
_FIRST_TOL = 0.1  # of the first sample's solution, which is only a start
_FINE_SHARE, _ROUGH_SHARE = 1e-4, 0.1  # of the tolerance, for Newton's method where it is cheap, and where it is not
_LEAST_EPOCHS, _RANK_AN_EPOCH, _QUICK_EPOCHS = 20, 8, 6  # descent gets about the time that Newton's method would take


@dataclass
class WorkingSet:
    X: Matrix
    signs: Array
    costs: Array
    alpha: Array
    copies: Array
    """For how many rows of the data each row stands."""
    thorough: bool
    """Solve it fully. Otherwise a few epochs do, since the next working set will undo much of the detail."""
    deadline: float


class _Step(NamedTuple):
    """Where the last smoothed step began."""

    w: Array
    b: float
    reach: float
    objective: float
    shortened: bool = False


class BinarySVM:
    """Arrays of length two hold the negative class first.

    On tall data with overlapping classes, a fixed share of the rows are support vectors, and a working set of
    them says little. There the early rounds are *smoothed*: each row's multiplier follows from its residual, and
    each sampled row is counted as often as it stands for. That is an unbiased model of the whole objective with
    the exact gradient. The smoothing narrows with the steps, until a step changes only rows that stand for themselves.
    From then on, and on all other data, rounds are exact: the other rows' multipliers are held fixed.
    """

    def __init__(self, n_features: int, tall: bool, hard: bool) -> None:
        self.w, self.b = np.zeros(n_features), 0.0
        self.best_w, self.best_b, self.upper, self.lower = self.w, self.b, np.inf, 0.0
        self.pulls, self.masses = np.zeros((2, n_features)), np.zeros(2)
        self.hard, self.tall, self.n_solves, self.n_free = hard, tall, 0, 0
        self.smoothing = 0.0
        self.reach = 1.0
        """How far residuals are expected to move in the next round."""
        self.last_step: _Step | None = None
        self.inseparable = False

    @property
    def gap(self) -> float:
        return max(0.0, 1 - self.lower / self.upper)

    @property
    def next_smoothing(self) -> float:
        return min(self.smoothing, _SMOOTHING_A_REACH * self.reach)

    @property
    def misled(self) -> bool:
        """The last sample was too small: the step that it suggested made matters worse."""
        return bool(self.smoothing and self.last_step and self.last_step.shortened)

    def _start_smoothing(self, n_rows: float) -> None:
        """The candidate is as good as the solution for this many rows."""
        self.smoothing = self.reach = min(1.0, 2 * np.sqrt(len(self.w) / n_rows))

    def start_from(self, w: Array, b: float, worth_rows: float = 0) -> None:
        """A candidate that is worth more rows than a sample takes the place of the first sample's solution."""
        self.w, self.b = w.copy(), b
        if worth_rows and self.tall and not self.hard:
            self.n_solves = 1
            self._start_smoothing(worth_rows)

    def restore(self, attributes: dict[str, Any]) -> None:
        vars(self).update(attributes, last_step=attributes["last_step"] and _Step(*attributes["last_step"]))

    def certify(self, loss: float, edges: Array) -> None:
        """Take the candidate's loss on all rows, and each class's smallest signed score."""
        length, room = float(self.w @ self.w) / 2, edges.sum() / 2
        if length + loss < self.upper:
            self.best_w, self.best_b, self.upper = self.w, self.b, length + loss
        if room > 0 and length / room**2 < self.upper:  # it separates, so scaling removes all loss
            self.best_w, self.best_b = self.w / room, (self.b + (edges[0] - edges[1]) / 2) / room
            self.upper = length / room**2
        if self.masses.min() > 0:  # scaling the heavier class's multipliers down makes them feasible
            mass = self.masses.min()
            w = self.pulls[1] * (mass / self.masses[1]) - self.pulls[0] * (mass / self.masses[0])
            scale = min(np.inf if self.hard else 1.0, 2 * mass / max(w @ w, TINY))
            self.lower = max(self.lower, scale * (2 * mass - scale * (w @ w) / 2))

    def solve(self, working: WorkingSet, smoothed_losses: Array, tol: float, key: np.uint64) -> Array | None:
        """Find the next candidate. After an exact round, returns the working set's new multipliers.

        ``smoothed_losses`` are the candidate's on all rows, with this smoothing and the next.
        """
        old_w, old_b, start = self.w, self.b, working.alpha
        objective, next_objective = self.w @ self.w / 2 + smoothed_losses
        self.n_solves += 1
        if self.tall and not self.hard and self.n_solves == 1:
            problem = self.subproblem(working, working.copies)
            _, self.w, self.b = problem.uncentred(
                Newton(problem).exact(problem.centred(Solution(start, self.w, self.b)), _FIRST_TOL)
            )
            self._start_smoothing(problem.shape[0])
            return None
        if self.smoothing and (last := self.last_step) and objective > last.objective:
            kept = 0.0 if last.shortened else _SHORTENED  # shorten the step, then give it up
            self.w, self.b, self.reach = (
                last.w + kept * (self.w - last.w),
                last.b + kept * (self.b - last.b),
                last.reach,
            )
            self.last_step = None if last.shortened else last._replace(shortened=True)
            return None
        if self.smoothing:
            self.last_step = _Step(self.w, self.b, self.reach, next_objective)
            start, model_is_exact = self._solve_smoothed(working)
        few_support_vectors = self.masses.sum() / working.costs.min() < _FEW_SUPPORT_VECTORS * len(working.costs)
        exact = not self.smoothing or model_is_exact or few_support_vectors or self.n_solves > _MAX_SMOOTHED_ROUNDS
        alpha = self._solve_exactly(working, start, tol, key) if exact else None
        size = typical_size(dots(working.X, self.w - old_w) + (self.b - old_b))
        self.reach = float(np.clip(_NEXT_REACH * size, max(_FASTEST_FALL * self.reach, _LEAST_REACH), 1.0))
        return alpha

    def _solve_smoothed(self, working: WorkingSet) -> tuple[Array, bool]:
        problem, radius = self.subproblem(working, working.copies), _TRUSTED_REACHES * self.reach + self.smoothing
        start, self.smoothing = problem.centred(Solution(working.alpha, self.w, self.b)), self.next_smoothing
        solution, cut_short = Newton(problem).smoothed(start, self.smoothing, radius)
        alpha, self.w, self.b = problem.uncentred(solution)
        moved = (alpha != working.alpha) | ((alpha > 0) & (alpha < working.costs))
        return alpha, not cut_short and (working.copies[moved] - 1).sum() <= _NEARLY_EXACT * np.count_nonzero(moved)

    def subproblem(self, working: WorkingSet, copies: Array) -> Subproblem:
        totals = self.pulls[1] - self.pulls[0], self.masses[1] - self.masses[0], self.masses.sum()
        return Subproblem(working.X, working.signs, working.costs, copies, working.alpha, *totals, working.deadline)

    def _solve_exactly(self, working: WorkingSet, start: Array, tol: float, key: np.uint64) -> Array:
        problem = self.subproblem(working, np.ones(len(working.signs)))
        solution, rank, solved = problem.centred(Solution(start, self.w, self.b)), min(problem.shape), False
        thorough, epochs = working.thorough, 0.0
        if not self.tall and ((rank > _ALWAYS_NEWTON and not len(problem.large)) or not thorough):
            epochs = (_LEAST_EPOCHS + min(rank, MAX_FACTORED) / _RANK_AN_EPOCH) if thorough else _QUICK_EPOCHS
            solution, solved = descend(problem, solution, tol / 2, epochs, key)
        if thorough and not solved and not (epochs and problem.time_left < 0):
            solution = Newton(problem).exact(
                solution, tol * (_FINE_SHARE if rank <= _ALWAYS_NEWTON else _ROUGH_SHARE), self.smoothing
            )
        if thorough:
            held_balance = problem.total_balance - problem.signs @ problem.alpha
            solution = solution._replace(b=problem.best_intercept(solution.w, solution.b, held_balance))
        alpha, self.w, self.b = problem.uncentred(solution)
        change, sides = alpha - working.alpha, working.signs > 0
        self.pulls += group_sums(working.X, change, sides, 2)
        self.masses += np.bincount(sides, change, 2)
        self.n_free += _count_free(alpha, working.costs) - (
            0 if self.smoothing else _count_free(working.alpha, working.costs)
        )
        self.smoothing = 0.0
        if self.hard and self.masses.min() > 0:
            between = self.pulls[1] / self.masses[1] - self.pulls[0] / self.masses[0]
            self.inseparable = hulls_touch(between, 2.0, 0.0, problem.ordinary_length)
        return alpha


def _count_free(alpha: Array, costs: Array) -> int:
    return int(np.count_nonzero((alpha > 0) & (alpha < costs)))
