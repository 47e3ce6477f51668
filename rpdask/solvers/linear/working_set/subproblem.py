"""The SVM on a working set.

The SVM is ``min |w|^2 / 2 + sum(cost * max(0, r))``, where ``r = 1 - sign * (x'w + b)`` is a row's residual. Its
dual has one multiplier ``0 <= alpha <= cost`` a row, with ``w = sum(alpha * sign * x)`` and a *balance*
``sum(alpha * sign)`` of zero.
"""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.sparse import issparse

from rpdask.native.jit import TINY, Array, Matrix
from rpdask.native.products import dots, squared_norms, weighted_sum
from rpdask.solvers.linear.working_set.newton_system import offsets
from rpdask.solvers.rounds import Budget
from rpdask.stats.columns import column_moments

_DENSE_ENOUGH = 0.05  # of the entries. Sparser rows lie near zero already, and are multiplied as they are.
_LARGE = 1e8  # a variance times the cost. Without special care, Newton's method fails from about 1e13.
_ORDINARY_COLUMN = 4  # with no cost to go by, the column a quarter of the way up sets the scale
_LEAST_SQUARED_NORM = 1e-15  # of a squared length: what centring can lose to rounding
_COST_OF_BALANCE = 4  # making the multipliers feasible changes the objective by at most about this much of it
_LENGTHENING = 1 / 3  # of the tolerance. It adds at most twice as much to the gap.
_LEVEL = 1e-9  # of the least cost: a slope that counts as zero
_TOUCHING = 1e-8  # of a row's length: the root of the rounding of a squared distance


class Solution(NamedTuple):
    alpha: Array
    w: Array
    b: float

    def times(self, multiple: float) -> "Solution":
        """Return it with all scores multiplied."""
        return self._replace(w=multiple * self.w, b=multiple * self.b)


@dataclass
class Subproblem:
    """The rows of X, while the multipliers of all other rows are held fixed.

    The intercept is free, so moving all rows changes only it. Solvers see rows about their ``centre``, which
    keeps data far from zero well conditioned; very sparse rows are near zero already, but for a few columns.
    """

    X: Matrix
    signs: Array
    costs: Array
    alpha: Array
    total_w: Array
    total_balance: float
    total_mass: float
    """With the two above: the sums of ``alpha * sign * x``, ``alpha * sign`` and ``alpha`` over all the data."""
    budget: Budget = field(default_factory=Budget)
    has_units: bool = True
    """Small columns are as precise as large ones. Not so in a factor of a kernel matrix."""

    def __post_init__(self) -> None:
        X = self.X
        self.shape = n_rows, width = X.shape
        self.has_hard_margin = bool(np.isinf(self.costs).any())
        self.very_sparse = issparse(X) and X.nnz < _DENSE_ENOUGH * n_rows * width
        self.centre = offsets(X) if self.very_sparse else weighted_sum(X, np.full(n_rows, 1 / n_rows))
        self.along_centre = dots(X, self.centre) if self.centre.any() else np.zeros(n_rows)
        uncentred = squared_norms(X)
        centred = uncentred - 2 * self.along_centre + self.centre @ self.centre
        self.row_squares = np.maximum(centred, _LEAST_SQUARED_NORM * uncentred)
        """The squared norm of each centred row."""
        self.typical_squared_norm = float(self.row_squares.mean()) or 1.0
        self.large_columns = np.empty(0, int)
        """Those in such large units that beside them, rounding hides the other columns and the penalty on w."""
        self.large_variances = np.empty(0)
        self.ordinary_squared_norm = self.typical_squared_norm
        """Without them."""
        if self.has_units and self.costs.max() * self.typical_squared_norm >= _LARGE:
            self._find_large_columns()

    @cached_property
    def variances(self) -> Array:
        """Of each column, about the centre."""
        _, means, squares = column_moments(self.X, np.zeros(self.shape[0]), 1)
        return squares / self.shape[0] + np.square(means[0] - self.centre)

    def _find_large_columns(self) -> None:
        variances = self.variances
        varying = np.sort(variances[variances > 0])
        if not len(varying):
            return
        usual = varying[(len(varying) - 1) // _ORDINARY_COLUMN] if self.has_hard_margin else 1 / self.costs.max()
        is_large = variances > _LARGE * usual
        if is_large.any():
            self.large_columns = np.flatnonzero(is_large)
            self.large_variances = variances[is_large]
            self.ordinary_squared_norm = float(variances[~is_large].sum()) or float(usual)

    @property
    def held_balance(self) -> float:
        """Of the rows that are held fixed."""
        return self.total_balance - self.signs @ self.alpha

    def scores(self, w: Array, b: float) -> Array:
        return dots(self.X, w) + (b - self.centre @ w)

    def residuals(self, w: Array, b: float) -> Array:
        return 1 - self.signs * self.scores(w, b)

    def dual_weights(self, alpha: Array) -> tuple[Array, float]:
        """Return ``X' beta`` and the balance of all the data, if these rows' multipliers were ``alpha``."""
        change = self.signs * (alpha - self.alpha)
        balance = self.total_balance + change.sum()
        return self.total_w + weighted_sum(self.X, change) - balance * self.centre, balance

    def mass(self, alpha: Array) -> float:
        """Return the sum of all the data's multipliers, likewise."""
        return float(self.total_mass + (alpha - self.alpha).sum())

    def gap(self, alpha: Array, w: Array, residuals: Array, dual_w: Array, balance: float) -> float:
        """Return these rows' share of the duality gap, relative to the objective."""
        mass = self.mass(alpha)
        if mass <= 0:
            return 1.0
        row_gaps = effective_costs(self.costs, mass) * np.maximum(residuals, 0) - alpha * residuals
        gap = row_gaps.sum() + 0.5 * np.square(w - dual_w).sum() + _COST_OF_BALANCE * abs(balance)
        return float(gap / max(mass - 0.5 * dual_w @ dual_w, mass / 2, TINY))

    def least_gap(
        self, solution: Solution, residuals: Array, dual_w: Array, balance: float, tol: float
    ) -> tuple[float, float]:
        """Return the gap of the better of two multiples of the solution, and that multiple.

        At a large cost, the rows on the margin need not lie on it to the last digit if all scores are a little larger.
        """
        return min(
            (self.gap(solution.alpha, multiple * solution.w, 1 - multiple * (1 - residuals), dual_w, balance), multiple)
            for multiple in (1.0, 1 + _LENGTHENING * tol)
        )

    def hulls_touch(self, alpha: Array, dual_w: Array, balance: float) -> bool:
        """Return whether the multipliers pick a point in each class's convex hull, with the two as good as equal."""
        mass = self.mass(alpha)
        return bool(
            mass > 0 and 4 * (dual_w @ dual_w / self.ordinary_squared_norm + balance**2) < (_TOUCHING * mass) ** 2
        )

    def with_best_intercept(self, solution: Solution) -> Solution:
        """Return it with the intercept of least objective; the middle one if a range is equally good."""
        kinks = self.signs - self.scores(solution.w, 0.0)
        if not self.has_hard_margin:
            first_slope = -self.held_balance - self.costs[self.signs > 0].sum()
            return solution._replace(b=_lowest_among(kinks, self.costs, first_slope, solution.b))
        low = kinks[self.signs > 0].max(initial=-np.inf)
        high = kinks[self.signs < 0].min(initial=np.inf)
        return solution._replace(b=float(low + high) / 2) if np.isfinite([low, high]).all() else solution

    def centred(self, solution: Solution) -> Solution:
        return solution._replace(b=solution.b + self.centre @ solution.w)

    def uncentred(self, solution: Solution) -> Solution:
        return solution._replace(b=solution.b - self.centre @ solution.w)


def _lowest_among(kinks: Array, rises: Array, first_slope: float, otherwise: float) -> float:
    """Return where a function is least whose slope rises at each kink, if it has such a point."""
    order = np.argsort(kinks)
    rounding = _LEVEL * rises.min()
    slopes = first_slope + np.cumsum(rises[order])
    if first_slope >= -rounding or slopes[-1] <= rounding:
        return otherwise
    return float(kinks[order[np.searchsorted(slopes, [-rounding, rounding])]].mean())


def effective_costs(costs: Array, mass: float) -> Array:
    """If all costs exceed the sum of the multipliers, as in the hard margin, scaling w up is cheaper than paying."""
    return np.full(len(costs), mass) if costs.min() > mass else costs
