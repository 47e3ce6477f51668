"""All that the driver knows between passes. The multipliers themselves stay with their rows."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from rpdask.native.jit import TINY, Array
from rpdask.solvers.linear.preconditioner import Preconditioner
from rpdask.solvers.linear.problem import Problem


class Start(NamedTuple):
    weights: Array
    intercepts: Array


@dataclass
class Certificate:
    """The best model so far, and for each problem bounds on the least objective that hold for all rows."""

    weights: Array
    intercepts: Array
    upper: Array
    lower: Array
    tied: Array
    """Whether the last gap pass found many rows of both sides on one margin."""

    @property
    def gaps(self) -> Array:
        return np.maximum(0, 1 - self.lower / np.maximum(self.upper, TINY))


@dataclass
class AdmmState:
    """What only ADMM needs. Its intercepts and sums are for rows less the preconditioner's centre."""

    preconditioner: Preconditioner
    dtype: Any
    """Of the weights in the shards."""
    intercepts: Array
    extrapolated_weights: Array
    extrapolated_intercepts: Array
    dual_weights: Array
    """``X' beta``."""
    multiplier_sums: Array
    """Of each column. The intercept drives them to zero."""
    most_over_relaxation: float
    # For each problem:
    step_scales: Array
    """The factor on the preconditioner's steps, which is 1 / rho."""
    scale_is_rising: Array
    n_scale_reversals: Array
    # Likewise, but for the present rows only:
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
    certificate: Certificate
    centre: Array
    """Near dense rows, so that sums about it lose no digits to a large offset. It is empty for sparse rows."""
    postponed: Array
    """The problems that count as solved for now."""
    weights: Array = field(init=False)
    intercepts: Array = field(init=False)
    """With ``weights``: the current iterate, for the rows as they are."""
    dual_weights: Array = field(init=False)
    """``X' beta`` about that centre, as of the last gap pass."""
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
    # What the next pass has to do to the rows' state:
    multiplier_factors: Array | None = None
    """For each column, a factor on all its multipliers."""
    norms_are_for: tuple[int, Any] | None = None
    """The number of shards and the precision. If those change, the row norms are computed anew."""

    @classmethod
    def at(cls, start: Start, problem: Problem, centre: Array, tol: float) -> "SolverState":
        count = problem.count
        certificate = Certificate(
            weights=start.weights.copy(),
            intercepts=start.intercepts.copy(),
            upper=np.full(count, np.inf),
            lower=np.zeros(count),
            tied=np.zeros(count, bool),
        )
        state = cls(problem, tol, certificate, centre, postponed=np.zeros(count, bool))
        state.restart(start)
        return state

    def restart(self, start: Start) -> None:
        """Go on from these weights, with all multipliers at zero. The certificate stays."""
        problem = self.problem
        self.weights = start.weights.copy()
        self.intercepts = start.intercepts.copy()
        self.dual_weights = np.zeros(start.weights.shape)
        self.class_sums = np.zeros((len(problem.class_costs), problem.n_columns))
        self.shrinking_thresholds = np.zeros(problem.count)
        self.n_active = np.full(problem.count, problem.n_rows)
        self.n_violators = np.full(problem.count, problem.n_rows)
        self.sweep_gaps = np.zeros(problem.count)
        self.gap_estimates = np.full(problem.count, np.inf)
        self.admm = None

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

    def checkpoint(self) -> list[Array]:
        """Return what a restart needs. The multipliers follow nearly from the weights."""
        return [self.weights, self.intercepts, *vars(self.certificate).values()]

    def restore(self, weights: Array, intercepts: Array, *certificate: Array) -> None:
        self.weights = weights.copy()
        self.intercepts = intercepts.copy()
        self.certificate = Certificate(*map(np.array, certificate))
