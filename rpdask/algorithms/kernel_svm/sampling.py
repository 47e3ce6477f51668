"""A pair's next working set: its free rows, its violators, and some of the rows near the margin."""

from typing import NamedTuple

import numpy as np

from rpdask.algorithms.kernel_svm.violators import N_FREE, N_VIOLATORS, Findings
from rpdask.native.jit import Array

Pair = tuple[int, int]
# A larger working set saves scans, but its kernel matrix grows as the square.
_LEAST_FIRST, _FIRST_SHARE = 768, 1 / 8
_SMALL = 2 * _LEAST_FIRST  # a pair of so few rows is solved whole
_MARGIN, _EXTRA_ROWS = 1.25, 150  # over the free rows and violators, for those that the solve will disturb
_NEW_SHARE_IF_CACHED = 1 / 30  # scans are then cheap, and several small solves beat a large one
_LEAST_OF_A_CLASS = 1 / 8  # a pair can only move if both classes take part
_ROOM_FOR_FREE, _CERTAIN = 0.7, 1e9  # free rows that fill no more of a working set all stay, by this weight


class Sample(NamedTuple):
    rows: Array
    beta: Array
    scores: Array


def weight_of_free_rows(n_free: Array, largest: int) -> Array:
    return np.where(n_free <= _ROOM_FOR_FREE * largest, _CERTAIN, 1.0)


def sample_size(found: Findings, pair: Pair, n_rows: int, first: bool, cached_landmarks: float) -> float:
    n_free, n_violators = (found.sums[index][pair] + found.sums[index][pair[::-1]] for index in (N_FREE, N_VIOLATORS))
    wanted = _FIRST_SHARE * n_rows if first else _MARGIN * (n_free + n_violators) + _EXTRA_ROWS
    if cached_landmarks > 2 * n_free:
        wanted = min(wanted, n_free + max(_SMALL, _NEW_SHARE_IF_CACHED * n_rows))
    wanted = max(wanted, first * _LEAST_FIRST)
    return n_rows if n_rows <= max(wanted, _SMALL) else wanted


def draw(found: Findings, pair: Pair, size: int) -> Sample:
    """The rows with the highest tickets in the two classes' lotteries."""
    n_classes, parts = len(found.edges), []
    for own, other in pair, pair[::-1]:
        lottery = found.samples[own]
        tickets = lottery.tickets[other].copy()
        tickets[np.argsort(tickets)[-max(1, int(_LEAST_OF_A_CLASS * size)) :]] = np.inf
        parts.append((tickets, lottery.rows[other], lottery.values[other], lottery.values[n_classes + other]))
    tickets, rows, beta, scores = map(np.concatenate, zip(*parts, strict=True))
    chosen = np.argsort(tickets)[-size:]
    chosen = chosen[np.argsort(rows[chosen])]
    return Sample(rows[chosen], beta[chosen], scores[chosen])
