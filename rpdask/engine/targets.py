"""What rows are to teach: one class each, or any number of tags."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rpdask.engine.columns import Column, recoded
from rpdask.native.jit import Array


class Sides(NamedTuple):
    """How a batch of linear problems divides the rows."""

    positives: Array
    """For each column of weights, the class that it scores."""
    tags: Array
    """For each problem, if it has a tag. Its classes are then 0 without the tag, and 1 with it."""
    costs: Array
    masses: Array
    """With ``costs``: a line for each class, and a column for each problem."""


@dataclass(frozen=True)
class Labels:
    codes: Column
    """-1 for a row without a label."""
    classes: Array
    counts: Array
    masses: Array
    """Each class's total weight. Until the rows that count are chosen, it is their number."""

    @property
    def scored(self) -> Array:
        """For each of a model's scores, the index of its class. Two classes share one score."""
        return np.arange(len(self.classes)) if len(self.classes) > 2 else np.array([1])

    @property
    def fixed_intercepts(self) -> Array:
        """For each score, zero if it has to be learnt."""
        return np.zeros(len(self.scored))

    def sides(self, scored: Array, costs: Array) -> Sides:
        """``scored`` has an entry for each column, and ``costs`` one for each problem: that of its model."""
        return Sides(scored, scored[:0], costs.T.copy(), self.masses[:, None])

    def among(self, classes: Array, indices: Array) -> "Labels":
        """Return the same labels, whose classes have these ``indices`` among more."""
        counts = np.zeros(len(classes), np.int64)
        masses = np.zeros(len(classes))
        counts[indices] = self.counts
        masses[indices] = self.masses
        return Labels(recoded(self.codes, indices), classes, counts, masses)


@dataclass(frozen=True)
class Tags(Labels):
    """A row may have any number of the ``classes``, so its code is a line of bits, in NumPy's ``packbits`` order."""

    mass: float
    """The total weight of all rows."""

    @property
    def side_masses(self) -> Array:
        """Of the rows without each tag, and of those with it."""
        return np.array([np.maximum(self.mass - self.masses, 0), self.masses])

    @property
    def scored(self) -> Array:
        return np.arange(len(self.classes))

    @property
    def fixed_intercepts(self) -> Array:
        """A tag that no row has, or every row, gets the odds of half a row."""
        n_rows = self.codes.n_rows
        return np.log(2 * n_rows + 1) * ((self.counts == n_rows).astype(float) - (self.counts == 0))

    def sides(self, scored: Array, costs: Array) -> Sides:
        of_tags = costs[np.arange(len(scored)), :, scored]
        return Sides(np.ones_like(scored), scored, of_tags.T.copy(), self.side_masses[:, scored])
