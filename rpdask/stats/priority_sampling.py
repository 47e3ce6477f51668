"""Weighted random samples of rows that merge exactly: priority sampling (Duffield, Lund and Thorup).

A row's ticket is its weight divided by a uniform number keyed on its global row number, and the highest
tickets win. So the sample does not depend on how the rows were split.
"""

from typing import NamedTuple

import numpy as np

from rpdask.native.jit import Array
from rpdask.native.random import uniforms


class PrioritySample(NamedTuple):
    """The leading rows of several draws. Each array has one line a draw, or one line shared by all."""

    size: int
    tickets: Array
    rows: Array
    weights: Array
    values: Array
    """Whatever the winners bring along."""

    def trimmed(self) -> "PrioritySample":
        """One more than ``size`` is kept: the best losing ticket tells each winner's chance."""
        losers = self.tickets.shape[1] - self.size - 1
        if losers <= 0:
            return self
        best = np.argpartition(self.tickets, losers, axis=1)[:, losers:]
        return PrioritySample(self.size, *(_pick(field, best) for field in self[1:]))

    def winners(self, draw: int | slice) -> tuple[Array, Array, Array]:
        """The rows in order, their values, and for how many rows each stands (one over its chance)."""
        line = min(draw, len(self.tickets) - 1) if isinstance(draw, int) else 0
        tickets = self.tickets[line]
        bar = tickets.min() if len(tickets) > self.size else 0.0
        won = np.flatnonzero(tickets > bar)
        won = won[np.argsort(self.rows[line, won])]
        return self.rows[line, won], self.values[draw][..., won], np.maximum(1.0, bar / self.weights[line, won])


def _pick(lines: Array, best: Array) -> Array:
    if len(best) == 1:
        return lines.take(best[0], axis=1)
    return np.array([line.take(best[i % len(best)]) for i, line in enumerate(lines)])


def priority_sample_of(weights: Array, values: Array, rows: Array | int, size: int, key: np.uint64) -> PrioritySample:
    """Enter these rows, or consecutive ones from this number, one a column. Rows of weight zero never win."""
    rows = rows if isinstance(rows, np.ndarray) else np.arange(rows, rows + weights.shape[1])
    return PrioritySample(
        size, weights / uniforms(key, rows), np.broadcast_to(rows, weights.shape), weights, values
    ).trimmed()


def merge_priority_samples(a: PrioritySample, b: PrioritySample) -> PrioritySample:
    return PrioritySample(a.size, *(np.hstack(pair) for pair in zip(a[1:], b[1:], strict=True))).trimmed()
