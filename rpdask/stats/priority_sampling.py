"""Weighted random samples of rows that merge exactly: priority sampling (Duffield, Lund and Thorup).

A row's priority is its weight divided by a uniform number keyed on its global row number, and the rows with the highest
priorities are sampled. So the sample does not depend on how the rows were split.
"""

from typing import NamedTuple

import numpy as np

from rpdask.native.jit import Array
from rpdask.native.random import uniforms


class PrioritySample(NamedTuple):
    """The highest priorities of several draws. Each array has one row for each draw, or one that all share."""

    size: int
    tickets: Array
    rows: Array
    weights: Array
    values: Array
    """Whatever is to be kept about the sampled rows."""

    def trimmed(self) -> "PrioritySample":
        """Keep ``size`` rows and one more, whose priority is the threshold that gives the inclusion probabilities."""
        n_dropped = self.tickets.shape[1] - self.size - 1
        if n_dropped <= 0:
            return self
        best = np.argpartition(self.tickets, n_dropped, axis=1)[:, n_dropped:]
        return PrioritySample(self.size, *(_pick(field, best) for field in self[1:]))

    def drawn(self, draw: int | slice) -> tuple[Array, Array, Array]:
        """Return the sampled rows in order, their values, and one over their inclusion probabilities."""
        index = min(draw, len(self.tickets) - 1) if isinstance(draw, int) else 0
        priorities, rows, weights = self.tickets[index], self.rows[index], self.weights[index]
        threshold = priorities.min() if len(priorities) > self.size else 0.0
        sampled = np.flatnonzero(priorities > threshold)
        sampled = sampled[np.argsort(rows[sampled])]
        return rows[sampled], self.values[draw][..., sampled], np.maximum(1.0, threshold / weights[sampled])


def _pick(field: Array, best: Array) -> Array:
    if len(best) == 1:
        return field.take(best[0], axis=1)
    return np.array([draw.take(best[i % len(best)]) for i, draw in enumerate(field)])


def priority_sample_of(weights: Array, values: Array, rows: Array | int, size: int, key: np.uint64) -> PrioritySample:
    """Sample these rows, or consecutive ones from this number. Each has a column of weights; zero is never sampled."""
    rows = rows if isinstance(rows, np.ndarray) else np.arange(rows, rows + weights.shape[1])
    priorities = weights / uniforms(key, rows)
    return PrioritySample(size, priorities, np.broadcast_to(rows, weights.shape), weights, values).trimmed()


def merge_priority_samples(a: PrioritySample, b: PrioritySample) -> PrioritySample:
    return PrioritySample(a.size, *(np.hstack(pair) for pair in zip(a[1:], b[1:], strict=True))).trimmed()
