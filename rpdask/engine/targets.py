"""What rows are to teach: one class each, or any number of tags.

Methods that take a block's ``y`` are static, so that a task is sent the class and not all rows' labels.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import ClassVar, NamedTuple

import numpy as np

from rpdask.encoding.tags import as_indicators
from rpdask.encoding.targets import decode
from rpdask.engine.sources import RowSource, recoded
from rpdask.native.jit import Array

_ONE_LABEL = np.empty(0, int)


class Sides(NamedTuple):
    """How a batch of linear problems divides the rows."""

    positives: Array
    """For each column of weights, the class that it scores."""
    tags: Array
    """For each problem, if it has a tag. Its classes are then 0 without the tag, and 1 with it."""
    costs: Array
    masses: Array
    """With ``costs``: a line for each class, and a column for each problem."""
    label_columns: Array = _ONE_LABEL
    """For each problem, its column of the rows' codes, if they have several."""


@dataclass(frozen=True)
class Target(ABC):
    is_multilabel: ClassVar[bool]
    codes: RowSource
    """They give each block's ``y``."""
    classes: Array
    counts: Array
    masses: Array
    """The total weight of the rows of each of the ``classes``. Until the rows that count are chosen, their number."""

    @property
    @abstractmethod
    def scored(self) -> Array:
        """For each of a model's scores, the index of its class."""

    @property
    @abstractmethod
    def fixed_intercepts(self) -> Array:
        """For each score, zero if it has to be learnt."""

    @property
    @abstractmethod
    def cost_masses(self) -> Array:
        """The total weight of the rows that each of a model's costs applies to."""

    @property
    @abstractmethod
    def light_row(self) -> float:
        """The weight of a typical row of the class whose rows weigh least."""

    @abstractmethod
    def costs(self, factors: Array) -> Array:
        """Return a model's costs, from a factor for each class."""

    @abstractmethod
    def sides(self, scored: Array, costs: Array, models: Array) -> Sides:
        """``scored`` has an entry for each column, and the others one for each problem: its model's."""

    @abstractmethod
    def decoder(self) -> tuple[Callable[[Array], Array], Array]:
        """Return the function from codes to what users see, and an empty result."""

    @staticmethod
    @abstractmethod
    def indicators(y: Array, scored: Array) -> Array:
        """Return for each row and score whether the row has that score's class."""

    @staticmethod
    @abstractmethod
    def row_costs(y: Array, costs: Array) -> Array:
        """Return each row's cost for each score, in a form that broadcasts."""

    @staticmethod
    @abstractmethod
    def costs_by_row(y: Array, costs: Array) -> Array:
        """Return one factor of `row_costs`, which is the same for all scores."""

    @abstractmethod
    def costs_by_side(self, costs: Array) -> Array:
        """Return the other: a line for the rows without each class, and one for those with it."""

    @staticmethod
    @abstractmethod
    def listed(y: Array) -> tuple[Array, Array]:
        """Return where each row's classes start in a list of all, and that list."""


@dataclass(frozen=True)
class Classes(Target):
    """A row's code is the index of its class, or -1 if it has none."""

    is_multilabel = False

    @property
    def scored(self) -> Array:
        """Two classes share one score."""
        return np.arange(len(self.classes)) if len(self.classes) > 2 else np.array([1])

    @property
    def fixed_intercepts(self) -> Array:
        return np.zeros(len(self.scored))

    @property
    def cost_masses(self) -> Array:
        return self.masses

    @property
    def light_row(self) -> float:
        return (self.masses / self.counts).min()

    def costs(self, factors: Array) -> Array:
        return factors

    def sides(self, scored: Array, costs: Array, models: Array) -> Sides:
        return Sides(scored, scored[:0], costs.T.copy(), self.masses[:, None])

    def decoder(self) -> tuple[Callable[[Array], Array], Array]:
        return partial(decode, self.classes), self.classes[:0]

    @staticmethod
    def indicators(y: Array, scored: Array) -> Array:
        return y[:, None] == scored

    @staticmethod
    def row_costs(y: Array, costs: Array) -> Array:
        return costs[y][:, None]

    @staticmethod
    def costs_by_row(y: Array, costs: Array) -> Array:
        return costs[y]

    def costs_by_side(self, costs: Array) -> Array:
        return np.ones((2, len(costs)))

    @staticmethod
    def listed(y: Array) -> tuple[Array, Array]:
        return np.arange(len(y) + 1), y.astype(np.int64)

    @classmethod
    def among(cls, target: Target, classes: Array, indices: Array) -> "Classes":
        """Return the target's labels, whose classes have these ``indices`` among more."""
        counts = np.zeros(len(classes), np.int64)
        masses = np.zeros(len(classes))
        counts[indices] = target.counts
        masses[indices] = target.masses
        return cls(recoded(target.codes, indices), classes, counts, masses)


@dataclass(frozen=True)
class Tags(Target):
    """A row's code is a line of bits, in NumPy's ``packbits`` order.

    A model's costs have two lines: for the rows without each tag, and for those with it.
    """

    is_multilabel = True
    mass: float
    """The total weight of all rows."""

    @property
    def scored(self) -> Array:
        return np.arange(len(self.classes))

    @property
    def fixed_intercepts(self) -> Array:
        """A tag that no row has, or every row, gets the odds of half a row."""
        n_rows = self.codes.n_rows
        return np.log(2 * n_rows + 1) * ((self.counts == n_rows).astype(float) - (self.counts == 0))

    @property
    def cost_masses(self) -> Array:
        return np.array([np.maximum(self.mass - self.masses, 0), self.masses])

    @property
    def light_row(self) -> float:
        return self.mass / self.codes.n_rows

    def costs(self, factors: Array) -> Array:
        return np.array([np.ones(len(factors)), factors])

    def sides(self, scored: Array, costs: Array, models: Array) -> Sides:
        of_tags = costs[np.arange(len(scored)), :, scored]
        return Sides(np.ones_like(scored), scored, of_tags.T.copy(), self.cost_masses[:, scored])

    def decoder(self) -> tuple[Callable[[Array], Array], Array]:
        return partial(as_indicators, len(self.classes)), np.empty((0, len(self.classes)), np.int64)

    @staticmethod
    def indicators(y: Array, scored: Array) -> Array:
        return np.unpackbits(y, axis=1, count=len(scored)).view(bool)

    @staticmethod
    def row_costs(y: Array, costs: Array) -> Array:
        return np.where(Tags.indicators(y, costs[0]), costs[1], costs[0])

    @staticmethod
    def costs_by_row(y: Array, costs: Array) -> Array:
        return np.ones(len(y))

    def costs_by_side(self, costs: Array) -> Array:
        return costs

    @staticmethod
    def listed(y: Array) -> tuple[Array, Array]:
        rows, octets = np.nonzero(y)
        entries, bits = np.nonzero(np.unpackbits(y[rows, octets][:, None], axis=1))
        return np.searchsorted(rows[entries], np.arange(len(y) + 1)), 8 * octets[entries] + bits
