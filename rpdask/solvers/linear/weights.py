"""What the solver keeps for each weight, and all its arithmetic on that. Each of the `Ranges` has one `Weights`.

A method returns only sums over its features, which the driver adds up.
"""

from typing import Any

import numpy as np

from rpdask.engine.ranges import Sums
from rpdask.native.jit import Array
from rpdask.solvers.linear.feature_statistics import FeatureStatistics
from rpdask.solvers.linear.global_step import GlobalStep, centre_times
from rpdask.solvers.linear.local_step import SweepResult
from rpdask.solvers.linear.penalties import Penalty, squared_lengths
from rpdask.solvers.linear.preconditioner import (
    Preconditioner,
    SparsePreconditioner,
    SparseTotals,
    StepSizes,
    for_sparse_rows,
)
from rpdask.solvers.linear.problem import Problem
from rpdask.solvers.linear.rounding import round_weights
from rpdask.solvers.linear.sweep import N_VIOLATORS


class Weights:
    statistics: FeatureStatistics
    """Of sparse rows."""
    preconditioner: Preconditioner
    weights: Array
    """W, the current iterate."""
    best: Array
    """Those of the certificate."""
    dual_weights: Array
    """``U = X' beta``, for dense rows about their centre. It is exact after a gap pass."""
    extrapolated: Array
    """ADMM's V, in the shards' precision."""
    changes: Array
    """What a sweep has added to U, until the global step."""
    base: Array
    """W as of the last reading, if the rows are sampled."""

    def __sizeof__(self) -> int:
        """For Dask, which counts what its workers hold."""
        return sum(getattr(value, "nbytes", 0) for value in vars(self).values())

    def __setstate__(self, values: dict[str, Any]) -> None:
        """What came from another worker may be read-only."""
        for name, value in values.items():
            setattr(self, name, np.require(value, requirements="W") if isinstance(value, np.ndarray) else value)

    def take_statistics(self, pass_sums: Sums, n_rows: int, dtype: Any) -> float:
        """Return the mean square of a row."""
        sums = pass_sums.by_feature["entries"]
        self.statistics = FeatureStatistics.of(sums, n_rows, dtype)
        return float(sums[:, 2].sum() / n_rows)

    def begin(self, weights: Array, best: Array) -> bool:
        """Start from these weights, with all multipliers at zero. Return whether any weight is not zero."""
        self.weights = _copy(weights)
        self.best = _copy(best)
        return self.restart()

    def restart(self, best_factors: Array | None = None) -> bool:
        """The same from the present weights, or from the best ones times a factor for each column."""
        if best_factors is not None:
            self.weights = self.best * best_factors
        self.dual_weights = np.zeros(self.weights.shape)
        self.extrapolated = self.base = np.empty(0)
        return bool(self.weights.any())

    # ADMM:

    def choose_sparse_steps(self, n_rows: int, cost: float, n_shards: int, dtype: Any) -> SparseTotals:
        self.preconditioner, totals = for_sparse_rows(self.statistics, n_rows, cost, n_shards, dtype)
        if self.statistics.means.dtype == dtype:
            self.statistics = self.statistics._replace(means=self.preconditioner.centre)  # one copy serves
        return totals

    def take_step_sizes(self, sizes: StepSizes) -> None:
        """They follow from the totals of all ranges."""
        self.preconditioner.sizes = sizes

    def take_preconditioner(self, preconditioner: Preconditioner) -> None:
        self.preconditioner = preconditioner

    def for_shards(self) -> Preconditioner:
        return self.preconditioner.for_shards()

    def stop_extrapolating(self, dtype: Any) -> Array:
        """Return what `global_step` does of W and V."""
        self.extrapolated = self.weights.astype(dtype)
        return self._at_centre()

    def global_step(self, step: GlobalStep, swept: SweepResult) -> Array:
        """Return each column's primal and dual residual, and the centre's product with W and with V."""
        self.extrapolated = self.extrapolated.astype(step.dtype, copy=False)
        arrays = self.dual_weights, self.weights, self.extrapolated, self.changes
        del self.changes
        preconditioner = self.preconditioner
        column_steps = step.after(swept.class_sums, swept.totals[:, N_VIOLATORS])
        primal_residuals, dual_residuals = preconditioner.global_step(column_steps, *arrays)
        if step.least_residuals is not None and isinstance(preconditioner, SparsePreconditioner):
            scales = step.scales / preconditioner.sizes.n_shards
            residuals = np.maximum(dual_residuals, step.least_residuals)
            round_weights(self.weights, self.extrapolated, preconditioner.steps_and_centre, scales, residuals)
        return np.vstack([primal_residuals, dual_residuals, self._at_centre()])

    def take_sweep(self, sums: Sums, step: GlobalStep) -> Array:
        """Take the global step at once, after a pass that only swept."""
        self.changes = sums.by_feature["changes"]
        return self.global_step(step, sums.totals)

    def _at_centre(self) -> Array:
        return np.array([centre_times(self.preconditioner.centre, W) for W in (self.weights, self.extrapolated)])

    def dual_products(self, multiplier_sums: Array) -> Array:
        """Return each column's ``U'W``, ``U'U`` and ``W'W``, with U about the centre."""
        U = self.preconditioner.centred(self.dual_weights, multiplier_sums)
        return np.array([np.einsum("jk,jk->k", U, self.weights), squared_lengths(U), squared_lengths(self.weights)])

    def scale_dual_weights(self, factors: Array) -> None:
        self.dual_weights *= factors

    # The duality gap:

    def take_exact_sums(self, sums: Sums, penalty: Penalty) -> Array:
        """Return each column's penalty, its conjugate at the balanced sums, the running sums' drift, and the largest.

        Any sweep's changes wait, since the present weights may yet be kept as the best.
        """
        if "changes" in sums.by_feature:
            self.changes = sums.by_feature["changes"]
        exact, excess = np.hsplit(np.require(sums.by_feature["exact"], requirements="W"), 2)
        drifts = squared_lengths(np.subtract(self.dual_weights, exact, out=self.dual_weights)) / 2
        self.dual_weights[:] = exact
        balanced = np.subtract(exact, excess, out=excess)
        largest = np.abs(balanced).max(axis=0, initial=0) if penalty.free_dual_weight else 0 * drifts
        return np.array([penalty.values(self.weights), penalty.conjugates(balanced), drifts, largest])

    def keep_best(self, multiples: Array, is_better: Array) -> None:
        np.multiply(self.weights, multiples, out=self.best, where=is_better)
        self.best[:, is_better & (multiples == 0)] = 0  # without a sign

    # Working sets and samples:

    def of_columns(self, columns: slice) -> Array:
        """Return W and U side by side."""
        return np.hstack([self.weights[:, columns], self.dual_weights[:, columns]])

    def take_solutions(self, sums: Sums, problem: Problem) -> None:
        for index, solution in sums.by_feature.items():
            self.weights[:, problem.columns_of(index)] = solution

    def take_reading(self, sums: Sums, penalty: Penalty) -> Array:
        """As `take_exact_sums`, but U becomes that of the next sample's base."""
        of_columns = self.take_exact_sums(sums, penalty)
        self.dual_weights[:] = sums.by_feature["base"]
        return of_columns

    def rebase(self, going_on: Array) -> None:
        """Start on a new sample. The other columns rest at zero, where no step moves them."""
        self.base = self.weights
        self.weights = self.base * going_on
        self.dual_weights *= going_on

    def move_from_base(self, going_on: Array) -> Array:
        return (self.weights - self.base) * going_on if len(self.base) else self.weights


def _copy(values: Array) -> Array:
    """Fresh zeros take no memory until they are written."""
    return np.array(values, order="C") if values.any() else np.zeros(values.shape)
