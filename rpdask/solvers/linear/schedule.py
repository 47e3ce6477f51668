"""When to scan, and when to solve a working set. It counts work and never time, so that a fit can be repeated."""

import numpy as np

from rpdask.engine.persist import max_rows_to_solve
from rpdask.engine.rows import Rows
from rpdask.native.jit import TINY, Array
from rpdask.solvers.linear.profile import Surveyor
from rpdask.solvers.linear.state import Problems
from rpdask.solvers.linear.working_set.dual_descent import BUNDLE, is_gentle
from rpdask.solvers.linear.working_set.newton import MAX_FACTORED, is_cheap
from rpdask.solvers.linear.working_set.solve import ALWAYS_NEWTON

# A working set that is quick to solve: so many rows, or so many for each number that a row stores.
_LEAST_ROWS, _ROWS_A_FEATURE, _MOST_SPARSE_ENTRIES = 6000, 10, 2**20
_WHOLE = 2  # working sets: no more rows than this are solved at once
_GROWTH = 4  # of a working set after a solve, since descent would undo much of what that found
_TALL = 4  # rows a feature, from which samples of the violators find a hard margin in a few rounds
_FEW = 1 / 4  # of a working set, which then has room for many others
# A scan is due when the gap seems to have fallen by this much, or after this many visits a row, or rounds.
_FALL, _EPOCHS_A_SCAN, _ROUNDS_A_SCAN = 30, 5, 12
_NEARLY, _PUT_OFF = 3, 1.5  # within so many tolerances the last look is near, so a scan may be that much later
_EPOCHS_A_SMOOTH_SCAN = 12  # no row waits to be woken
_FIRST_ROUNDS_IF_SPARSE = 30  # most wide sparse problems end within them, and sooner than a working set would
# Rounds without progress. Descent is certified only now and then; solves of all rows soon show how far they can get.
_PATIENCE, _PATIENCE_WITH_FULL_SOLVES = 10 * _ROUNDS_A_SCAN, 5
_WORTH_A_BUNDLE = 3  # problems, which take as long one by one, with resting rows
_FAILED_SOLVES = 0.7  # of the gap before it: a solve that leaves more is followed by descent, or by a larger solve
_ROOM_TO_GROW = 1 / 2  # of the largest working set, since a solve may wake as many rows as it had


def _quick_to_solve(data: Rows) -> int:
    entries = max(1.0, data.row_bytes / (data.dtype.itemsize + 4))
    rows = max(_LEAST_ROWS, _MOST_SPARSE_ENTRIES / entries if data.sparse else _ROWS_A_FEATURE * data.n_features)
    return data.n_rows if data.n_rows <= _WHOLE * rows else int(rows)


class Schedule:
    def __init__(self, surveyor: Surveyor, problems: Problems, working_set: int | None) -> None:
        data = surveyor.data
        self.problems, self.n_rows, width = problems, data.n_rows, data.n_features
        room, slow_to_solve = working_set or max_rows_to_solve(data, MAX_FACTORED), False
        if not problems.loss.has_margin:
            self.capacity = data.n_rows * is_cheap(data.n_rows, width, problems.loss.columns_a_problem)
        else:
            slow_to_solve = data.sparse and min(data.n_rows, width) > ALWAYS_NEWTON
            self.capacity = working_set or min(_quick_to_solve(data), room)
        self.bundles = False
        if data.sparse and room >= data.n_rows:  # which also refuses values that are too large
            length, cost = surveyor.squared_length, problems.typical_costs.max()
            if slow_to_solve and is_gentle(cost, length):
                self.capacity, slow_to_solve, self.bundles = data.n_rows, False, True
        self.most_rows = max(self.capacity, min(_GROWTH * self.capacity, room))
        self.solved = False
        """No descent has followed the last solve."""
        self.solves_all_rows = self.capacity >= data.n_rows
        self.wide = data.n_rows < _ROWS_A_FEATURE * width
        self.tall = problems.loss.has_margin and self.capacity >= _TALL * (width + 1)
        self.fresh, self.lost, self.tracked = True, False, False
        """The last pass only scanned; some state is gone; and only descent has changed it since the last scan."""
        self.n_solves = self.n_visited = self.n_visits = self.n_descents = 0
        self.scanned_estimates = np.zeros(problems.count)
        self.optimism = np.ones(problems.count)
        self.waking, self.awake_before_scan = np.ones(problems.count), problems.n_awake
        """By what factor a scan adds to the awake rows."""
        self.gaps_before_solve: Array | None = None
        self.descents_owed = _FIRST_ROUNDS_IF_SPARSE * slow_to_solve

    @property
    def patience(self) -> int:
        thorough = self.solves_all_rows and not self.descents_owed and self.n_solves > 1
        return _PATIENCE_WITH_FULL_SOLVES if thorough else _PATIENCE

    @property
    def takes_resting_rows(self) -> bool:
        """A working set with room for all rows has them all, unless descent has just shown which matter."""
        return self.solves_all_rows and (self.n_solves > 0 or not self.problems.n_shards)

    @property
    def samples(self) -> Array:
        """The problems for which a sample of the awake rows will do: tall ones with few support vectors."""
        problems = self.problems
        n_at_cost = (np.abs(problems.flows) / problems.class_costs).sum(axis=0) if self.tall else np.inf
        few = (n_at_cost <= _FEW * self.capacity) & (problems.n_violators <= _FEW * self.capacity)
        return self.tall & (problems.hard | few)

    @property
    def keeps(self) -> Array:
        """The problems whose last working set stays awake, or solves could drop and fetch the same rows for ever."""
        return (self.gaps_before_solve is not None and self.n_solves > 1) & ~self.samples & self._may_grow

    @property
    def _may_grow(self) -> Array:
        return self.problems.n_awake <= _ROOM_TO_GROW * self.most_rows

    def note_scan(self) -> None:
        problems, certificate = self.problems, self.problems.certificate
        if self.tracked and (known := np.isfinite(problems.estimates * certificate.upper)).any():
            ratios = (certificate.upper - certificate.lower)[known] / np.maximum(problems.estimates[known], TINY)
            self.optimism[known] = np.clip(ratios, 0.01, 20)
        if self.n_descents:
            self.waking = np.maximum(1, problems.n_awake / np.maximum(self.awake_before_scan, 1))
        if self.gaps_before_solve is not None:
            failed = (certificate.gaps > _FAILED_SOLVES * self.gaps_before_solve) & (self.gaps_before_solve < 1)
            grows = self._may_grow & (problems.n_awake > self.awake_before_scan)
            failed &= problems.open & ~self.samples & ~grows & (not self.solves_all_rows)
            self.descents_owed = _ROUNDS_A_SCAN * bool(failed.any())
        self.scanned_estimates, self.gaps_before_solve = np.nan_to_num(problems.estimates, posinf=0), None
        self.fresh, self.lost, self.tracked, self.n_visits, self.n_descents = True, False, True, 0, 0

    def note_descent(self, n_visits: int) -> None:
        self.fresh, self.n_visited, self.n_visits = False, n_visits, self.n_visits + n_visits
        self.awake_before_scan, self.solved = self.problems.n_awake, False
        self.n_descents, self.descents_owed = self.n_descents + 1, max(0, self.descents_owed - 1)

    def note_solve(self) -> None:
        problems = self.problems
        self.n_visited = round((self.working_set_shares() * problems.n_awake).max())
        self.n_solves, self.solved, self.awake_before_scan = self.n_solves + 1, True, problems.n_awake
        self.fresh, self.tracked, self.gaps_before_solve = False, False, problems.certificate.gaps

    def note_guesses(self) -> None:
        """Guessed multipliers violate nothing, so it takes a descent to tell how things stand."""
        self.descents_owed = max(self.descents_owed, 1)

    def lose_track(self) -> None:
        self.fresh, self.lost, self.tracked = False, True, False

    @property
    def _room(self) -> int:
        return self.most_rows if self.solved else self.capacity

    def _would_fit(self) -> bool:
        problems = self.problems
        n_awake = np.minimum(problems.n_awake * (1 if self.fresh else self.waking), self.n_rows)
        fits = (n_awake <= self._room) | self.samples
        return bool(fits[problems.open].all() and not self.descents_owed)

    def few_are_awake(self) -> bool:
        return (self.fresh or self.solves_all_rows) and self._would_fit()

    def working_set_shares(self) -> Array:
        problems = self.problems
        room = np.where(self.samples, self.capacity, self._room)
        return problems.open * np.minimum(1, room / np.maximum(problems.n_awake, 1))

    def groups(self, n_threads: int) -> list[range]:
        """The problems of each working set. What a bundle leaves open is then solved by itself."""
        count, is_open = self.problems.count, self.problems.open
        if not (self.bundles and not self.n_solves and is_open.all() and count >= _WORTH_A_BUNDLE * n_threads):
            return [range(p, p + 1) for p in np.flatnonzero(is_open)]
        n_bundles = n_threads * -(-count // (BUNDLE * n_threads))
        return [range(own[0], own[-1] + 1) for own in np.array_split(np.arange(count), n_bundles)]

    def scan_is_due(self) -> bool:
        """Along with the next descent."""
        problems = self.problems
        fallen = (problems.estimates * _FALL < self.scanned_estimates)[problems.open].all()
        if not problems.loss.has_margin:
            return self.n_visits >= _EPOCHS_A_SMOOTH_SCAN * self.n_rows
        overdue = max(self.n_visits / (_EPOCHS_A_SCAN * self.n_rows), self.n_descents / _ROUNDS_A_SCAN)
        if self._seem_within(_NEARLY * problems.tol):
            return overdue >= _PUT_OFF
        return self.n_descents > 2 and bool(fallen or overdue >= 1)

    def _seem_within(self, gap: float) -> bool:
        problems = self.problems
        return bool((self.optimism * problems.estimates <= gap * problems.objectives())[problems.open].all())

    def needs_a_look(self) -> bool:
        """By itself, since the fit may be over or a working set may do the rest."""
        return not self.fresh and (self._seem_within(self.problems.tol) or self._would_fit())
