"""A pair's next working set: its free rows, its violators, and some of the rows near the margin."""

from typing import NamedTuple

import numpy as np

from rpdask.native.jit import Array
from rpdask.summaries.lottery import Lottery

Pair = tuple[int, int]
# A larger working set saves scans, but its kernel matrix grows as the square.
_LEAST_FIRST, _FIRST_SHARE = 768, 1 / 8
_SMALL = 2 * _LEAST_FIRST  # a pair of so few rows is solved whole
_MARGIN, _EXTRA_ROWS = 1.25, 150  # over the free rows and violators, for those that the solve will disturb
_NEW_SHARE_IF_CACHED = 1 / 30  # scans are then cheap, and several small solves beat a large one
_LEAST_OF_A_CLASS = 1 / 8  # a pair can only move if both classes take part
_ROOM_FOR_FREE, _CERTAIN = 0.7, 1e13  # free rows that fill no more of a working set all stay, by this weight
# A row's weight in the sample falls away over this distance from the margin, and a violator's grows by it.
_NEAR, _VIOLATOR_WEIGHT = 0.1, 3
# The worst violators most likely stay support vectors, so fewer kernel values are wasted if their weights grow faster.
_WORST = 2.0  # up to this violation, they grow as the fourth power


class Sample(NamedTuple):
    rows: Array
    beta: Array
    scores: Array


def weight_of_free_rows(n_free: Array, largest: int) -> Array:
    return np.where(n_free <= _ROOM_FOR_FREE * largest, _CERTAIN, 1.0)


def row_weights(violations: Array, free: Array, free_weight: Array) -> Array:
    """In the lotteries of one class. Each array has a line for each opponent."""
    distances = violations / _NEAR
    greed = 1 + distances.clip(0, _WORST / _NEAR)
    of_violators = _VIOLATOR_WEIGHT * (1 + distances) * greed * np.square(greed)
    weights = np.where(violations > 0, of_violators, 1 / np.square(1 + np.square(distances)))
    return np.where(free, free_weight[:, None] * np.maximum(weights, _VIOLATOR_WEIGHT), weights)


def sample_size(n_rows: int, n_free: float, n_violators: float, first: bool, cached_landmarks: float) -> float:
    wanted = _FIRST_SHARE * n_rows if first else _MARGIN * (n_free + n_violators) + _EXTRA_ROWS
    if cached_landmarks > 2 * n_free:
        wanted = min(wanted, n_free + max(_SMALL, _NEW_SHARE_IF_CACHED * n_rows))
    wanted = max(wanted, first * _LEAST_FIRST)
    return n_rows if n_rows <= max(wanted, _SMALL) else wanted


def draw(lotteries: dict[int, Lottery], n_classes: int, pair: Pair, size: int) -> Sample:
    """The rows with the highest tickets in the two classes' lotteries."""
    parts = []
    for code, other in pair, pair[::-1]:
        lottery = lotteries[code]
        tickets = lottery.tickets[other].copy()
        tickets[np.argsort(tickets)[-max(1, int(_LEAST_OF_A_CLASS * size)) :]] = np.inf
        parts.append((tickets, lottery.rows[other], lottery.values[other], lottery.values[n_classes + other]))
    tickets, rows, beta, scores = map(np.concatenate, zip(*parts, strict=True))
    chosen = np.argsort(tickets)[-size:]
    chosen = chosen[np.argsort(rows[chosen])]
    return Sample(rows[chosen], beta[chosen], scores[chosen])
