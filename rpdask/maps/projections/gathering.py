"""Dense rows times a sparse matrix of signs, whose entries are given as slots.

One vector holds one feature of many rows, so each entry costs a single vector addition. The features come a *strip* at
a time. A *team* of sums gathers its features from the strip in registers, so that an addition needs no store: first
those that it adds, then those that it subtracts.
"""

from typing import Any, NamedTuple

import numpy as np

from rpdask.native.jit import Array, compiled, inlined
from rpdask.native.vectors import (
    empty_lines,
    lanes_for,
    lanes_of,
    lanes_to_rows,
    load,
    prefetch,
    rows_to_lanes,
    splat,
    store,
)

_STRIP = 2048  # features. It, the next one and the sums then fit a second-level cache of 512 kB.
_TEAM = 8  # enough to hide an addition's latency; and with AVX2, all the registers
_NOTHING = _STRIP  # the line of zeros after a strip, which a member takes while it waits for the others


class Plan(NamedTuple):
    """Places count elements. The first two arrays have a line for each team."""

    members: Array
    n_steps: Array
    """That add, and that subtract."""
    features: Array
    """For each step of each team, the places in the strip that its members take."""
    first_teams: Array
    """Of each strip, and then the number of teams."""
    scale: float


def plan_for(slots: Array, width: int, dtype: Any) -> Plan:
    """``slots`` has a line for each feature."""
    lanes = lanes_for(dtype)
    strips = [_teams(slots[start : start + _STRIP], width, lanes) for start in range(0, len(slots), _STRIP)]
    members, n_steps, features = zip(*strips, strict=True)
    first_teams = np.cumsum([0, *map(len, members)])
    joined = np.concatenate(members), np.concatenate(n_steps), np.concatenate(features)
    return Plan(*joined, first_teams, slots.shape[1] ** -0.5)


def _teams(slots: Array, width: int, lanes: int) -> tuple[Array, Array, Array]:
    """Of one strip. Sums with as many features of each sign join up. A spare, after all others, fills the last team."""
    counts = np.bincount(slots.ravel(), minlength=2 * width + 2).astype(np.int16).reshape(-1, 2)
    plus, minus = counts.T
    # Back and forth in the second count, so that neighbours are alike also where the first one changes.
    used = np.lexsort((np.where(plus % 2, minus, -minus), -plus))
    used = used[(plus + minus)[used] > 0]
    members = np.append(used, np.full(-len(used) % _TEAM, width)).reshape(-1, _TEAM)
    n_steps = counts[members].max(axis=1)
    first_steps = np.cumsum(n_steps).reshape(-1, 2) - n_steps
    places = np.empty(counts.shape, np.int64)
    places[members] = _TEAM * first_steps[:, None] + np.arange(_TEAM)[:, None]
    features = np.full(_TEAM * n_steps.sum(), _NOTHING * lanes, np.uint16)
    _deal(slots, lanes, places.ravel(), features)
    return (members * lanes).astype(np.uint32), n_steps, features


@compiled
def _deal(slots: Array, lanes: int, places: Array, features: Array) -> None:
    for j in range(len(slots)):
        for slot in slots[j]:
            features[places[slot]] = j * lanes
            places[slot] += _TEAM


def gather(X: Array, origin: Array, plan: Plan, out: Array) -> None:
    """Write the product of ``X - origin``. An empty origin is zero."""
    strip, sums = empty_lines(_STRIP + 1, X.dtype), empty_lines(out.shape[1] + 1, X.dtype)
    strip[_NOTHING] = 0
    _gather(X, origin, plan, strip, sums, out)


@inlined
def _load_team(lines: Array, places: Array, first: int) -> Any:
    def member(number: int) -> Any:
        return load(lines, places[np.uint64(first + number)])

    return member(0), member(1), member(2), member(3), member(4), member(5), member(6), member(7)


@inlined
def _added(a: Any, b: Any) -> Any:
    return a[0] + b[0], a[1] + b[1], a[2] + b[2], a[3] + b[3], a[4] + b[4], a[5] + b[5], a[6] + b[6], a[7] + b[7]


@inlined
def _subtracted(a: Any, b: Any) -> Any:
    return a[0] - b[0], a[1] - b[1], a[2] - b[2], a[3] - b[3], a[4] - b[4], a[5] - b[5], a[6] - b[6], a[7] - b[7]


@compiled
def _gather(X: Array, origin: Array, plan: Plan, strip: Array, sums: Array, out: Array) -> None:
    lanes, d, k, members = lanes_of(X), X.shape[1], out.shape[1], plan.members.reshape(-1)
    for row in range(0, len(X), lanes):
        for i in range(len(sums)):
            store(sums, i * lanes, splat(X, 0.0))
        step = 0
        for number, column in enumerate(range(0, d, _STRIP)):
            rows_to_lanes(X, row, column, min(_STRIP, d - column), origin, strip)
            # With the usual eight entries a feature, a line at each step has the next strip arrive just in time.
            next_row, next_column = (row, column + _STRIP) if column + _STRIP < d else (row + lanes, 0)
            upcoming, next_width, asked = next_row * d + next_column, min(_STRIP, d - next_column), 0
            for team in range(plan.first_teams[number], plan.first_teams[number + 1]):
                totals = _load_team(sums, members, team * _TEAM)
                for negative in range(2):
                    for _ in range(plan.n_steps[team, negative]):
                        prefetch(X, upcoming + asked)
                        features = _load_team(strip, plan.features, step * _TEAM)
                        totals = _subtracted(totals, features) if negative else _added(totals, features)
                        step, asked = step + 1, asked + lanes
                        if asked >= next_width:
                            upcoming, asked = upcoming + d, 0
                for member in range(_TEAM):
                    store(sums, members[team * _TEAM + member], totals[member])
        for i in range(k):
            store(sums, i * lanes, load(sums, i * lanes) * splat(X, plan.scale))
        lanes_to_rows(sums, k, out, row, 0)
