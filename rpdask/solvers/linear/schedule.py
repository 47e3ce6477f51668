"""When to bound the gap, and when to solve a working set. It counts work and never time, so that a fit repeats."""

import numpy as np

from rpdask.engine.persist import max_rows_to_solve
from rpdask.engine.rows import Rows
from rpdask.native.jit import TINY, Array
from rpdask.runtime.memory import MAX_WORKING_SET
from rpdask.solvers.linear.problem import Problem
from rpdask.solvers.linear.profile import Profiler
from rpdask.solvers.linear.state import SolverState
from rpdask.solvers.linear.working_set.hinge_newton import MAX_FACTORED
from rpdask.solvers.linear.working_set.smooth_newton import beats_admm
from rpdask.solvers.linear.working_set.solve import ALWAYS_NEWTON

# A working set that is quick to solve:
_LEAST_ROWS = 6000
_ROWS_PER_FEATURE = 10  # of dense rows
_MOST_SPARSE_ENTRIES = 2**20
_LOW_COST = 2.0  # times a row's squared length: coordinate descent then solves any number. Unit rows at C = 1 have 1.
_WHOLE = 2  # working sets: no more rows than this are solved at once
_GROWTH = 4  # of a working set after a solve, since ADMM would undo much of what that found
_ROOM_TO_GROW = 1 / 2  # of the largest working set, since a solve may activate as many rows as it had
_TALL = 4  # rows a feature, from which samples of the violators find a hard margin in a few rounds
_FEW = 1 / 4  # of a working set, which then has room for many others
_FAILED_SOLVE = 0.7  # of the gap before it: a solve that leaves more is followed by a larger one, or by ADMM
_FIRST_ROUNDS_IF_WIDE = 30  # of ADMM. Wide working sets are slow to solve, and many problems end without one.

# ADMM has stalled if, at its recent pace, it needs more rounds than solving in one task would take.
_ROUNDS_PER_SOLVE = 50  # for each shard
# The pace is judged only after a warm-up. An SVM's is longer on many active entries, since its rounds speed up as its
# rows shrink, and Newton's method takes more steps on many.
_LEAST_WARM_UP_ROUNDS = 20  # the gap may even rise in the first few
_MOST_WARM_UP_ROUNDS = 100  # fewer than the patience
_ACTIVE_ENTRIES_PER_WARM_UP_ROUND = 60_000

# A gap pass is due when the gap seems to have fallen by this factor, or after so many visits a row, or rounds.
_FALL = 30
_EPOCHS_PER_GAP_PASS = 5
_EPOCHS_WITHOUT_SHRINKING = 12  # no row waits to be activated
_ROUNDS_PER_GAP_PASS = 12
_NEARLY = 3  # tolerances. The last gap pass is then near,
_LATER_IF_NEAR = 1.5  # so another may be this much later.
_GAP_RATIO_RANGE = 0.01, 20  # the range of the true gap over its estimate

_PATIENCE = 10 * _ROUNDS_PER_GAP_PASS  # rounds without progress. ADMM is certified only now and then.
_PATIENCE_WITH_FULL_SOLVES = 5  # those soon show how far they can get


class Schedule:
    def __init__(self, state: SolverState, profiler: Profiler, working_set_size: int | None) -> None:
        problem = state.problem
        data = profiler.data
        n_columns = problem.loss.columns_per_problem
        room = working_set_size or max_rows_to_solve(data, MAX_FACTORED, n_columns, MAX_WORKING_SET)
        self._room_if_stalled = working_set_size or max_rows_to_solve(data, MAX_FACTORED, n_columns)
        self._shards = profiler.shards
        self.state = state
        self.capacity = 0
        """The rows of a working set."""
        self._admm_rounds_owed = 0
        if problem.is_hinge_svm:
            self.capacity = working_set_size or min(_quick_to_solve(data), room)
            if min(data.n_rows, data.n_features) > ALWAYS_NEWTON:
                if data.sparse and room >= data.n_rows and _is_low_cost(problem, profiler):
                    self.capacity = data.n_rows
                elif data.sparse or self.capacity < data.n_rows:
                    self._admm_rounds_owed = _FIRST_ROUNDS_IF_WIDE
        elif problem.is_smooth and beats_admm(problem, data.n_features, _entries_per_row(data)):
            self.capacity = data.n_rows if data.n_rows <= max(self._room_if_stalled, _LEAST_ROWS) else 0
        if data.sparse and room >= data.n_rows:
            _ = profiler.squared_norm  # which refuses values that are too large
        self._largest_capacity = max(self.capacity, min(_GROWTH * self.capacity, room))
        self.solves_all_rows = self.capacity >= data.n_rows
        self._is_tall = problem.is_hinge_svm and self.capacity >= _TALL * (data.n_features + 1)
        self.is_wide = data.n_rows < _ROWS_PER_FEATURE * data.n_features

        self.is_certified = True
        """Nothing has changed since the last gap pass."""
        self.only_admm_ran = False
        """Since then."""
        self.lacks_multipliers = False
        self.n_last_visited = 0
        self._n_solves = 0
        self._least_gaps: list[float] = []
        """After each ADMM round, the least that the worst problem's has seemed to be."""
        self.last_was_a_solve = False
        self._gaps_before_solve: Array | None = None
        # Since the last gap pass, or as of it:
        self._n_visits = 0
        self._n_admm_rounds = 0
        self._certified_estimates = np.zeros(problem.count)
        self._gap_ratios = np.ones(problem.count)
        self._n_active_before = state.n_active
        self._reactivation = np.ones(problem.count)
        """By what factor a gap pass adds to the active rows."""

    def active_set_fits(self) -> bool:
        """Return whether the next round is to solve working sets."""
        return (self.is_certified or self.solves_all_rows) and self._would_fit()

    def needs_gap_pass(self) -> bool:
        """Return whether one must come by itself, since the fit may be over or a working set may do the rest."""
        if self.lacks_multipliers:
            return True
        return not self.is_certified and (self._seem_within(self.state.tol) or self._would_fit())

    def gap_pass_is_due(self) -> bool:
        """Return whether one is to share the next ADMM round's reading."""
        state = self.state
        n_rows = state.problem.n_rows
        if not state.problem.loss.shrinks:
            return self._n_visits >= _EPOCHS_WITHOUT_SHRINKING * n_rows
        overdue = max(self._n_visits / (_EPOCHS_PER_GAP_PASS * n_rows), self._n_admm_rounds / _ROUNDS_PER_GAP_PASS)
        if self._seem_within(_NEARLY * state.tol):
            return overdue >= _LATER_IF_NEAR
        has_fallen = (state.gap_estimates * _FALL < self._certified_estimates)[state.unsolved].all()
        return self._n_admm_rounds > 2 and bool(has_fallen or overdue >= 1)

    def sampled_shares(self) -> Array:
        """Return the share of each problem's active rows that its working set takes."""
        room = np.where(self._sample_will_do, self.capacity, self._room)
        return self.state.unsolved * np.minimum(1, room / np.maximum(self.state.n_active, 1))

    @property
    def takes_inactive_rows(self) -> bool:
        """A working set with room for all rows has them all, unless ADMM has just shown which matter."""
        return self.solves_all_rows and (self._n_solves > 0 or not self.state.admm)

    @property
    def keeps_active(self) -> Array:
        """The problems whose last working set stays active, or solves could drop and fetch the same rows for ever."""
        follows_solves = self._gaps_before_solve is not None and self._n_solves > 1
        return follows_solves & ~self._sample_will_do & self._may_grow

    @property
    def patience(self) -> int:
        is_thorough = self.solves_all_rows and not self._admm_rounds_owed and self._n_solves > 1
        return _PATIENCE_WITH_FULL_SOLVES if is_thorough else _PATIENCE

    def note_gap_pass(self) -> None:
        state = self.state
        certificate = state.certificate
        if self.only_admm_ran:
            known = np.isfinite(state.gap_estimates * certificate.upper)
            ratios = (certificate.upper - certificate.lower)[known] / np.maximum(state.gap_estimates[known], TINY)
            self._gap_ratios[known] = np.clip(ratios, *_GAP_RATIO_RANGE)
        if self._n_admm_rounds:
            self._reactivation = np.maximum(1, state.n_active / np.maximum(self._n_active_before, 1))
        if self._gaps_before_solve is not None:
            failed = (certificate.gaps > _FAILED_SOLVE * self._gaps_before_solve) & (self._gaps_before_solve < 1)
            grows = self._may_grow & (state.n_active > self._n_active_before)
            failed &= state.unsolved & ~self._sample_will_do & ~grows
            needs_admm = failed.any() and not self.solves_all_rows and not self._widen()
            self._admm_rounds_owed = _ROUNDS_PER_GAP_PASS if needs_admm else 0
        self._certified_estimates = np.nan_to_num(state.gap_estimates, posinf=0)
        self._gaps_before_solve = None
        self.is_certified = self.only_admm_ran = True
        self.lacks_multipliers = False
        self._n_visits = self._n_admm_rounds = 0

    def note_admm_round(self, n_visits: int) -> None:
        self.is_certified = self.last_was_a_solve = False
        self.n_last_visited = n_visits
        self._n_visits += n_visits
        self._n_admm_rounds += 1
        have_few_violators = self._sample_will_do[self.state.unsolved].all()
        self._admm_rounds_owed = 0 if have_few_violators else max(0, self._admm_rounds_owed - 1)
        self._n_active_before = self.state.n_active
        self._least_gaps.append(min([self._seeming_gap, *self._least_gaps[-1:]]))
        if self._has_stalled() and self._widen():
            self._admm_rounds_owed = 0
            self._least_gaps = []

    def note_solve(self) -> None:
        self.n_last_visited = round((self.sampled_shares() * self.state.n_active).max())
        self.is_certified = self.only_admm_ran = False
        self.last_was_a_solve = True
        self._n_solves += 1
        self._n_active_before = self.state.n_active
        self._gaps_before_solve = self.state.certificate.gaps

    def note_lost_multipliers(self) -> None:
        self.is_certified = self.only_admm_ran = False
        self.lacks_multipliers = True
        self._n_admm_rounds = 0  # the next gap pass tells nothing of what shrinking drops

    def note_guessed_multipliers(self) -> None:
        """They violate nothing, so it takes an ADMM round to tell how things stand."""
        self._admm_rounds_owed = max(self._admm_rounds_owed, 1)

    @property
    def _seeming_gap(self) -> float:
        """Of the worst problem. Unlike a proven one it may exceed 1, and then still shows progress."""
        state = self.state
        gaps = self._gap_ratios * state.gap_estimates / np.maximum(state.objectives, TINY)
        return float(gaps[state.unsolved].max(initial=0))

    @property
    def _warm_up_rounds(self) -> float:
        if not self.state.problem.is_hinge_svm:
            return _LEAST_WARM_UP_ROUNDS
        n_active_entries = self.state.n_active.max() * _entries_per_row(self._shards.data)
        n_rounds = n_active_entries / _ACTIVE_ENTRIES_PER_WARM_UP_ROUND
        return float(np.clip(n_rounds, _LEAST_WARM_UP_ROUNDS, _MOST_WARM_UP_ROUNDS))

    def _has_stalled(self) -> bool:
        gaps = np.maximum(self._least_gaps, self.state.tol)
        if len(gaps) < self._warm_up_rounds:
            return False
        n_recent = len(gaps) // 2
        fall_per_round = np.log(gaps[-1 - n_recent] / gaps[-1]) / n_recent
        return bool(np.log(gaps[-1] / self.state.tol) > fall_per_round * _ROUNDS_PER_SOLVE * self._shards.count)

    def _widen(self) -> bool:
        """Let a working set have all the rows that memory allows, and if it has, the inactive ones too.

        Return whether that changed anything.
        """
        problem = self.state.problem
        room = min(self._room_if_stalled, problem.n_rows)
        if self.solves_all_rows or not (problem.is_hinge_svm or problem.is_smooth):
            return False
        if room == problem.n_rows and (self.capacity == room or problem.is_smooth):
            self.solves_all_rows = True
        elif self.capacity >= room:
            return False
        self.capacity = self._largest_capacity = room
        return True

    @property
    def _sample_will_do(self) -> Array:
        """The problems that need only a sample of their active rows: tall ones with few support vectors."""
        state = self.state
        if not self._is_tall:
            return np.zeros(state.problem.count, bool)
        n_at_cost = (np.abs(state.class_sums) / state.problem.class_costs).sum(axis=0)
        are_few = np.maximum(n_at_cost, state.n_violators) <= _FEW * self.capacity
        return state.problem.has_hard_margin | are_few

    @property
    def _may_grow(self) -> Array:
        return self.state.n_active <= _ROOM_TO_GROW * self._largest_capacity

    @property
    def _room(self) -> int:
        return self._largest_capacity if self.last_was_a_solve else self.capacity

    def _would_fit(self) -> bool:
        state = self.state
        if not self.capacity or self._admm_rounds_owed:
            return False
        n_active = state.n_active if self.is_certified else state.n_active * self._reactivation
        fits = (np.minimum(n_active, state.problem.n_rows) <= self._room) | self._sample_will_do
        return bool(fits[state.unsolved].all())

    def _seem_within(self, gap: float) -> bool:
        state = self.state
        return bool((self._gap_ratios * state.gap_estimates <= gap * state.objectives)[state.unsolved].all())


def _is_low_cost(problem: Problem, profiler: Profiler) -> bool:
    return problem.typical_costs.max() * profiler.squared_norm <= _LOW_COST


def _entries_per_row(data: Rows) -> float:
    return max(1.0, data.row_bytes / (data.dtype.itemsize + 4)) if data.sparse else data.n_features


def _quick_to_solve(data: Rows) -> int:
    """Return the rows of an SVM's working set that is quick to solve."""
    n_rows = _MOST_SPARSE_ENTRIES / _entries_per_row(data) if data.sparse else _ROWS_PER_FEATURE * data.n_features
    n_rows = max(_LEAST_ROWS, n_rows)
    return data.n_rows if data.n_rows <= _WHOLE * n_rows else int(n_rows)
