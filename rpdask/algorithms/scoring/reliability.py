"""How often what a model calls likely is true."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit

from rpdask.algorithms.scoring.curves import Curve
from rpdask.models.heads import Head
from rpdask.native.jit import Array

_MOST_BINS, _HITS_A_BIN = 12, 20  # fewer hits would draw noise


def chances_at(head: Head, n_known: int, place: int, ranked: Array) -> Array:
    """A class's probabilities, from the values by which a tally ranks it."""
    assert head.probabilities
    if head.tagged:
        factor = np.broadcast_to(head.probabilities.factor, n_known)[place]
        return expit(factor * ranked + head.probabilities.biases[place])
    return head.chances((ranked if place else -ranked)[:, None])[:, place] if n_known == 2 else ranked


class Reliability(NamedTuple):
    """For some bins of rows, in rising order. Each expects as many hits, so that rare classes get bins too."""

    predicted: Array
    observed: Array


def reliability_of(head: Head, n_known: int, curves: dict[int, Curve], n_hits: int) -> Reliability:
    """Of all these classes together."""
    chances = np.concatenate([chances_at(head, n_known, place, curve.scores) for place, curve in curves.items()])
    hits, alarms = (np.concatenate([np.diff(curve[side], prepend=0) for curve in curves.values()]) for side in (0, 1))
    order, n_bins = np.argsort(chances), int(np.clip(n_hits // _HITS_A_BIN, 2, _MOST_BINS))
    chances, hits, rows = chances[order], hits[order], (hits + alarms)[order]
    expected = np.cumsum(chances * rows)
    bins = np.searchsorted(np.linspace(0, expected[-1], n_bins + 1)[1:-1], expected - chances * rows / 2)
    sizes = np.bincount(bins, rows)
    return Reliability(*(np.bincount(bins, own)[sizes > 0] / sizes[sizes > 0] for own in (chances * rows, hits)))
