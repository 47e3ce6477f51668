"""All that the driver knows between passes. The multipliers themselves stay with their rows."""

from dataclasses import dataclass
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
    over_relaxations: Array
    """By what share of a step the weights go further."""
    shrinking_thresholds: Array
    last_dual_residuals: Array
    least_row_gaps: Array
    scale_is_rising: Array
    n_scale_reversals: Array
    n_rounds: int = 0


@dataclass
class SolverState:
    problem: Problem
    tol: float
    weights: Array
    intercepts: Array
    """With ``weights``: the current iterate, for the rows as they are."""
    certificate: Certificate
    centre: Array
    """Near dense rows, so that sums about it lose no digits to a large offset. It is empty for sparse rows."""
    dual_weights: Array
    """``X' beta`` about that centre, as of the last gap pass."""
    class_sums: Array
    """Of the multipliers, for each class and column."""
    # For each problem:
    shrinking_thresholds: Array
    """A row at a bound stays active while its slack squared, over its squared norm, is below this."""
    n_active: Array
    n_violators: Array
    sweep_gaps: Array
    """The absolute gap that the last ADMM round met on its way."""
    gap_estimates: Array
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
        return cls(
            problem=problem,
            tol=tol,
            weights=start.weights.copy(),
            intercepts=start.intercepts.copy(),
            certificate=certificate,
            centre=centre,
            dual_weights=np.zeros_like(start.weights),
            class_sums=np.zeros((len(problem.class_costs), problem.n_columns)),
            shrinking_thresholds=np.zeros(count),
            n_active=np.full(count, problem.n_rows),
            n_violators=np.full(count, problem.n_rows),
            sweep_gaps=np.zeros(count),
            gap_estimates=np.full(count, np.inf),
        )

    @property
    def unsolved(self) -> Array:
        return self.certificate.gaps > self.tol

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
