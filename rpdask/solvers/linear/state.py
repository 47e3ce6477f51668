"""All that the driver knows between passes. The multipliers stay with their rows, and the weights in their ranges."""

from copy import deepcopy
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from rpdask.engine.ranges import Joined, JoinedOnce, Ranges
from rpdask.native.jit import TINY, Array, Matrix
from rpdask.solvers.linear.preconditioner import StepSizes
from rpdask.solvers.linear.problem import Problem
from rpdask.solvers.linear.weights import Weights


class Start(NamedTuple):
    weights: Matrix
    intercepts: Array


@dataclass
class Certificate:
    """For each problem, bounds on the least objective that hold for all rows. The best model so far has the upper."""

    intercepts: Array
    upper: Array
    lower: Array
    tied: Array
    """Whether the last gap pass found many rows of both sides on one margin."""

    @property
    def gaps(self) -> Array:
        return np.maximum(0, 1 - self.lower / np.maximum(self.upper, TINY))


class Snapshot(NamedTuple):
    """What a fit needs to go on. The multipliers follow nearly from the weights."""

    iterate: Start
    best_weights: Array
    certificate: Certificate

    @classmethod
    def at(cls, start: Start, n_problems: int) -> "Snapshot":
        bounds = np.full(n_problems, np.inf), np.zeros(n_problems)
        return cls(start, start.weights, Certificate(start.intercepts, *bounds, tied=np.zeros(n_problems, bool)))

    @classmethod
    def of_arrays(cls, weights: Array, intercepts: Array, best_weights: Array, *certificate: Array) -> "Snapshot":
        return cls(Start(weights, intercepts), best_weights, Certificate(*certificate))

    def arrays(self) -> list[Array]:
        return [*self.iterate, self.best_weights, *vars(self.certificate).values()]


@dataclass
class AdmmState:
    """What only ADMM needs. Its intercepts and sums are for rows less the preconditioner's centre."""

    sizes: StepSizes
    preconditioner: JoinedOnce
    dtype: Any
    """Of the weights in the shards."""
    most_over_relaxation: float
    # For each problem:
    step_scales: Array
    """The factor on the preconditioner's steps, which is 1 / rho."""
    scale_is_rising: Array
    n_scale_reversals: Array
    # For each column:
    intercepts: Array = field(init=False)
    extrapolated_intercepts: Array = field(init=False)
    extrapolated_at_centre: Array = field(init=False)
    """The centre's product with V."""
    # For each problem, but for the present rows only:
    over_relaxations: Array = field(init=False)
    """By what share of a step the weights go further."""
    shrinking_thresholds: Array = field(init=False)
    last_dual_residuals: Array = field(init=False)
    least_row_gaps: Array = field(init=False)
    n_rounds: int = 0


@dataclass
class SolverState:
    problem: Problem
    tol: float
    ranges: Ranges[Weights]
    centre: Array
    """Near dense rows, so that sums about it lose no digits to a large offset. It is empty for sparse rows."""
    certificate: Certificate
    postponed: Array
    """The problems that count as solved for now."""
    intercepts: Array = field(init=False)
    """Of the current iterate, for the rows as they are."""
    class_sums: Array = field(init=False)
    """Of the multipliers, for each class and column."""
    # For each problem:
    shrinking_thresholds: Array = field(init=False)
    """A row at a bound stays active while its slack squared, over its squared norm, is below this."""
    n_active: Array = field(init=False)
    n_violators: Array = field(init=False)
    sweep_gaps: Array = field(init=False)
    """The absolute gap that the last ADMM round met on its way."""
    gap_estimates: Array = field(init=False)
    """The absolute gap that it is expected to have left."""
    admm: AdmmState | None = None
    last_sent: tuple[Joined, Array] | None = None
    """The weights of the last pass, with their intercepts. Each worker has a copy."""
    # What the next pass has to do to the rows' state:
    multiplier_factors: Array | None = None
    """For each column, a factor on all its multipliers."""
    norms_are_for: tuple[int, Any] | None = None
    """The number of shards and the precision. If those change, the row norms are computed anew."""

    def __post_init__(self) -> None:
        self._forget_multipliers()

    def resume(self, snapshot: Snapshot) -> bool:
        """Go on from there, with all multipliers at zero. Return whether any weight is not zero."""
        self.intercepts = snapshot.iterate.intercepts.copy()
        self.certificate = deepcopy(snapshot.certificate)
        self._forget_multipliers()
        return any(self.ranges.give(Weights.begin, snapshot.iterate.weights, snapshot.best_weights))

    def restart(self, best_factors: Array | None = None) -> bool:
        """The same from the current iterate, or from the best model times a factor for each column."""
        if best_factors is not None:
            self.intercepts = self.certificate.intercepts * best_factors
        self._forget_multipliers()
        return any(self.ranges.run(Weights.restart, best_factors))

    def snapshot(self) -> Snapshot:
        """Weights that are on the driver anyway are not copied, so they change as the fit goes on."""
        iterate = Start(self.joined("weights").fetch(), self.intercepts.copy())
        return Snapshot(iterate, self.joined("best").fetch(), deepcopy(self.certificate))

    def joined(self, name: str) -> Joined:
        """Return one of the arrays of `Weights`."""
        return Joined(self.ranges, attrgetter(name))

    def _forget_multipliers(self) -> None:
        problem = self.problem
        self.class_sums = np.zeros((len(problem.class_costs), problem.n_columns))
        self.shrinking_thresholds = np.zeros(problem.count)
        self.n_active = np.full(problem.count, problem.n_rows)
        self.n_violators = np.full(problem.count, problem.n_rows)
        self.sweep_gaps = np.zeros(problem.count)
        self.gap_estimates = np.full(problem.count, np.inf)
        self.admm = None
        self.multiplier_factors = None
        self.norms_are_for = None

    @property
    def unsolved(self) -> Array:
        return (self.certificate.gaps > self.tol) & ~self.postponed

    @property
    def objectives(self) -> Array:
        """Before the first gap pass, a guess: the multipliers' total is between one and two times the optimum."""
        upper = self.certificate.upper
        return np.where(np.isinf(upper), self.problem.sum_columns(np.abs(self.class_sums).sum(axis=0)), upper)

    @property
    def estimated_gap(self) -> float:
        estimates = self.gap_estimates / np.maximum(self.objectives, TINY)
        return float(np.minimum(estimates, self.certificate.gaps).max())

    @property
    def multiplier_sums(self) -> Array:
        """Of each column. The intercept drives them to zero."""
        return self.class_sums.sum(axis=0)
