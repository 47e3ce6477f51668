"""The best model so far, and bounds on each problem's least objective that hold for all rows."""

from dataclasses import dataclass

import numpy as np

from rpdask.algorithms.linear.scan import Candidate, Findings
from rpdask.algorithms.rounds import are_tied
from rpdask.native.jit import TINY, Array

_ROUNDING = 1e-11  # of the multipliers' total: an imbalance beyond it means that the factors were out of date


def by_problem(values: Array, n_problems: int) -> Array:
    """Sums over each problem's columns."""
    return values.reshape(n_problems, -1).sum(axis=1)


def squares(W: Array, n_problems: int) -> Array:
    return by_problem(np.einsum("jk,jk->k", W, W), n_problems)


@dataclass
class Certificate:
    W: Array
    b: Array
    upper: Array
    lower: Array
    tied: Array
    """For each problem, whether the last scan found many rows of both sides on one margin."""

    @classmethod
    def at_first(cls, W: Array, b: Array, n_problems: int) -> "Certificate":
        return cls(W.copy(), b.copy(), np.full(n_problems, np.inf), np.zeros(n_problems), np.zeros(n_problems, bool))

    @property
    def gaps(self) -> Array:
        return np.maximum(0, 1 - self.lower / np.maximum(self.upper, TINY))

    def take_primal(self, candidate: Candidate, found: Findings) -> None:
        size, penalties = len(self.b) // len(self.upper), squares(candidate.W, len(self.upper)) / 2
        best_stretches, shifts = np.zeros((2, len(self.upper)))  # zero where the candidate is no better
        for p, penalty in enumerate(penalties):
            stretches = np.append(1, candidate.stretches[p])
            objectives = stretches**2 * penalty + found.losses[p]
            objective, stretch, shift = objectives.min(), stretches[objectives.argmin()], 0.0
            room = found.edges[p].sum() / 2
            if 0 < room < np.inf and penalty / room**2 < objective:  # it separates, so stretching removes all loss
                objective, stretch, shift = penalty / room**2, 1 / room, (found.edges[p, 0] - found.edges[p, 1]) / 2
            if objective < self.upper[p]:
                self.upper[p], best_stretches[p], shifts[p] = objective, stretch, shift
        self.tied = are_tied(found.ties[..., 0], found.ties[..., 1])
        factors = best_stretches.repeat(size)
        np.multiply(candidate.W, factors, out=self.W, where=factors > 0)
        np.multiply(candidate.b + shifts.repeat(size), factors, out=self.b, where=factors > 0)

    def take_dual(self, candidate: Candidate, found: Findings, most_stretch: Array) -> None:
        """The balanced multipliers, times at most ``most_stretch`` where their terms are linear, and else times 1."""
        n_problems, n_columns = len(self.upper), len(self.b)
        flows = found.flows * np.repeat(candidate.factors, n_columns // n_problems, axis=1)
        imbalance, mass = (
            by_problem(own, n_problems) for own in (np.abs(flows.sum(axis=0)), np.abs(flows).sum(axis=0))
        )
        balanced = imbalance <= _ROUNDING * mass
        lengths = squares(found.pulls[:, :n_columns] - found.pulls[:, n_columns:], n_problems)
        with np.errstate(over="ignore"):
            stretch = np.where(most_stretch > 0, np.minimum(found.duals / np.maximum(lengths, TINY), most_stretch), 1)
            bounds = stretch * (found.duals - stretch * lengths / 2)
        self.lower = np.where(balanced & (bounds > self.lower), bounds, self.lower)
