"""The search for crosses: draw grids at random, and keep those that the `Residuals` violate most.

Most draws change a cross that was kept. Two fields may tell nothing but together, so all pairs are screened first.
"""

from collections.abc import Sequence
from itertools import combinations, starmap
from math import comb
from time import monotonic

import numpy as np

from rpdask.native.jit import Array
from rpdask.solvers.bins.grids import Axis, Grid, terms_of
from rpdask.solvers.bins.residuals import Residuals
from rpdask.transforms.bins.fields import N_RANKS, Field

MOST_FIELDS = 6  # of a drawn cross
_DRAWS = 24  # in a round,
_KEPT = 2  # and of those. Half as many draws, or twice as many kept, cost about 1% of the log loss.
_STEP = 0.05  # of a kept cross's predictions, so that its like are kept too, and average out its edges
_MAIN_STEP = 0.6  # of a single field's, whose several grids overlap
_MAIN_CYCLES = 2
_MAIN_DRAWS = 3  # in a round. What single fields can tell must not be credited to a cross.
_CHANCE = 3.0  # standard errors, which the best of a round's draws seldom reaches by luck
_PATIENCE = 6  # rounds in a row that keep nothing
_BIN_RANGE = 1.5, 20.0  # of a number in a cross
_FRESH = 0.25  # of the draws
_FEW_CODES = 32  # of an ordered field, which may then well be categories
_CHANGES = 0.6, 0.2, 0.2  # the chances of adding a field, of replacing one, and of only shifting the bins
_SCREENED = 2000  # crosses at most: pairs, and then triples
_SCREENED_ENTRIES = 6e7  # rows times those crosses, which take a tenth of a second
_SCREENING_BINS = 4
_SCREENING_CHANCE = 4.0  # standard errors
_MOST_SEEDS = 24
_EVEN_SHARE = 0.4  # of the chances of the fields. The rest goes by their gains so far.


class CrossDraws:
    def __init__(self, fields: Sequence[Field], n_codes: Array, seed: int) -> None:
        """``n_codes`` are those that each field has in the sample. One with fewer than two is never drawn."""
        self.rng = np.random.default_rng(seed)
        self._fields = fields
        self._n_codes = n_codes
        self._is_usable = n_codes > 1
        self._gains = np.zeros(len(fields))
        self._parents: list[Grid] = []

    @property
    def can_draw(self) -> bool:
        return len({field.feature for field, usable in zip(self._fields, self._is_usable, strict=True) if usable}) > 1

    def credit(self, grid: Grid, gain: float) -> None:
        self._gains[[axis.field for axis in grid]] += gain / len(grid)
        if len(grid) > 1:
            self._parents.append(grid)

    def draw(self, count: int) -> list[Grid]:
        weights = np.sqrt(self._gains)
        chances = _EVEN_SHARE * self._is_usable / self._is_usable.sum()
        chances += (1 - _EVEN_SHARE) * weights / (weights.sum() or 1)
        new_fields = self.rng.choice(len(chances), (count, 4 * MOST_FIELDS), p=chances / chances.sum())
        grids = (self._cross_with(fields) for fields in new_fields.tolist())
        return [grid for grid in grids if len(grid) > 1]

    def draw_different(self, count: int) -> list[Grid]:
        """There may be fewer, if the fields have few values."""
        return list(dict.fromkeys(self.draw(4 * count)))[:count]

    def coarse_crosses(self, count: int) -> list[Grid]:
        """Return all pairs and then triples of fields, or a random choice of them."""
        usable = np.flatnonzero(self._is_usable).tolist()
        chosen: list[tuple[int, ...]] = []
        for size in 2, 3:
            n_wanted = count - len(chosen)
            if comb(len(usable), size) <= n_wanted:
                chosen += combinations(usable, size)
            else:
                chosen += map(tuple, np.sort(self.rng.choice(usable, (n_wanted, size))).tolist())
        axes = {field: Axis(field, _SCREENING_BINS if self._fields[field].is_ordered else N_RANKS) for field in usable}
        different = (fields for fields in chosen if all(starmap(self._differ, combinations(fields, 2))))
        return [tuple(map(axes.__getitem__, fields)) for fields in different]

    def axis(self, field: int) -> Axis:
        is_exact = self._n_codes[field] <= _FEW_CODES and self.rng.random() < 2 / np.sqrt(self._n_codes[field] + 2)
        if is_exact or not self._fields[field].is_ordered:
            return Axis(field)
        low, high = _BIN_RANGE
        return Axis(field, round(low * (high / low) ** self.rng.random()), int(self.rng.integers(N_RANKS)))

    def _cross_with(self, new_fields: list[int]) -> Grid:
        rng = self.rng
        axes: list[Axis] = []
        size = int(rng.integers(2, 4))
        if self._parents and rng.random() > _FRESH:
            parent = self._parents[rng.integers(len(self._parents))]
            axes = [self._shifted(axis) for axis in parent]
            change = np.searchsorted(np.cumsum(_CHANGES), rng.random())
            size = min(len(axes) + (change == 0), MOST_FIELDS)
            if change == 1 or len(axes) == MOST_FIELDS:
                axes.pop(rng.integers(len(axes)))
        for field in new_fields:
            if len(axes) < size and all(self._differ(field, axis.field) for axis in axes):
                axes.append(self.axis(field))
        return tuple(sorted(axes))

    def _shifted(self, axis: Axis) -> Axis:
        if self.rng.random() < 1 / 4:
            return self.axis(axis.field)
        return axis if axis.n_bins == N_RANKS else axis._replace(offset=int(self.rng.integers(N_RANKS)))

    def _differ(self, first: int, second: int) -> bool:
        """The parts of one date do."""
        one, other = self._fields[first], self._fields[second]
        return one.feature != other.feature or getattr(one, "part", "") != getattr(other, "part", "")


class CrossSearch:
    def __init__(self, residuals: Residuals, fields: Sequence[Field], draws: CrossDraws, deadline: float) -> None:
        self._residuals = residuals
        self._fields = fields
        self._draws = draws
        self._deadline = deadline
        self._given: Sequence[Grid] = ()

    def learn(self, grids: Sequence[Grid]) -> Array:
        """Add what these grids tell to the scores, each in turn. Return their gains."""
        self._given = grids
        gains = np.zeros(len(grids))
        for _ in range(_MAIN_CYCLES):
            for number, grid in enumerate(grids):
                if monotonic() < self._deadline:
                    gains[number] += self._take(grid, _MAIN_STEP)
        return gains

    def find(self, count: int, needs_proof: bool) -> list[Grid]:
        """Return up to ``count`` crosses. If it ``needs_proof``, only those that beat chance."""
        kept: list[Grid] = []
        n_failures = 0
        seeds = self._screen()
        while len(kept) < count and n_failures < _PATIENCE and monotonic() < self._deadline:
            given = [self._given[number] for number in self._draws.rng.integers(len(self._given), size=_MAIN_DRAWS)]
            grids = list(dict.fromkeys([*self._draws.draw(_DRAWS), *given, *seeds]))
            seeds = []
            found = self._residuals.test(terms_of(grids, self._fields, self._residuals.bits, 1.0))
            n_before = len(kept)
            has_passed = found.certainties > _CHANCE if needs_proof else [grid not in given for grid in grids]
            for number in [number for number in np.argsort(-found.gains) if has_passed[number]][:_KEPT]:
                grid = grids[number]
                is_new = grid not in self._given and grid not in kept
                self._take(grid, _STEP if is_new else _MAIN_STEP)
                if is_new and len(kept) < count:
                    kept.append(grid)
            n_failures = 0 if len(kept) > n_before else n_failures + 1
        return kept

    def _screen(self) -> list[Grid]:
        """Return the coarse crosses that surely tell something. Later draws start from them."""
        grids = self._draws.coarse_crosses(min(_SCREENED, int(_SCREENED_ENTRIES / self._residuals.size)))
        if not grids or monotonic() > self._deadline:
            return []
        found = self._residuals.test(terms_of(grids, self._fields, self._residuals.bits, 1.0))
        best = [number for number in np.argsort(-found.gains) if found.certainties[number] > _SCREENING_CHANCE]
        seeds: list[Grid] = []
        for number in best:
            if len(seeds) < _MOST_SEEDS and not any(set(seed) < set(grids[number]) for seed in seeds):
                seeds.append(grids[number])
                self._draws.credit(grids[number], found.gains[number])
        return seeds

    def _take(self, grid: Grid, share: float) -> float:
        terms = terms_of([grid], self._fields, self._residuals.bits, 1.0)
        (gain,), _, (step,) = self._residuals.test(terms)
        if gain > 0:
            self._residuals.add(terms, 0, share * step)
        self._draws.credit(grid, gain)
        return float(gain)
