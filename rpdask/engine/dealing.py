"""Which lane visits which spans in a round.

Lanes that always kept their own rows would each settle on their own optimum. So rows change lanes: freely within one
process, and between workers only a third of them, each back and forth between two lanes that both hold it.
"""

from collections.abc import Sequence
from math import isqrt
from typing import NamedTuple

import numpy as np

from rpdask.native.jit import Array
from rpdask.native.random import distinct, stream

SPANS_A_LANE = 6  # at least: four that stay, and one for each of two other lanes
_FEWEST_SPANS_A_LANE = 2


class Hand(NamedTuple):
    """Spans that go from lane to lane together."""

    spans: list[int]
    homes: tuple[int, int]


def count_lanes(n_threads: int, n_spans: int) -> int:
    return max(1, min(n_threads, n_spans // _FEWEST_SPANS_A_LANE))


def _shuffled(count: int, seed: int, *names: object) -> Array:
    return distinct(stream(seed, *names), count, count).astype(np.int64)


def make_hands(n_spans: int, n_lanes: int, most_spans: int, seed: int) -> list[Hand]:
    """Neighbouring spans go to different lanes, so that each lane sees every part of sorted rows."""
    shifts = [0, 1, 0, 0, max(1, isqrt(n_lanes)), 0]
    spans: dict[tuple[int, int], list[int]] = {}
    for turn, first in enumerate(range(0, n_spans, n_lanes)):
        for span, lane in enumerate(_shuffled(n_lanes, seed, "lanes", turn)[: n_spans - first].tolist(), first):
            spans.setdefault((lane, (lane + shifts[turn % SPANS_A_LANE]) % n_lanes), []).append(span)
    hands = []
    for homes, own in spans.items():
        count = -(-len(own) // most_spans)
        hands += [Hand(own[first::count], homes) for first in range(count)]
    return hands


def deal(hands: Sequence[Hand], n_lanes: int, freely: bool, turn: int, seed: int) -> list[list[int]]:
    """Each lane's hands, in random order."""
    lanes: list[list[int]] = [[] for _ in range(n_lanes)]
    loads = np.zeros(n_lanes)
    for number in _shuffled(len(hands), seed, "hands", turn).tolist():
        lane = int(loads.argmin()) if freely else hands[number].homes[turn % 2]
        lanes[lane].append(number)
        loads[lane] += len(hands[number].spans)
    return lanes
