"""Kane and Nelson's sparse projection.

Dense rows times a sparse matrix of signs, whose entries are given as slots.

One vector holds one feature of many rows, so each entry costs a single vector addition. The features come a *strip* at
a time. A *team* of sums gathers its features from the strip in registers, so that an addition needs no store: first
those that it adds, then those that it subtracts.

The rows of R form s groups. Each column has one entry of +-1/sqrt(s) in each group, placed by a hash of the
column's number. An entry is coded as a *slot*: twice its row, plus one if it is negative. The inner
loops thus need no multiplication.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from rpdask.native.jit import Array, Matrix, compiled, inlined
from rpdask.native.products import operand
from rpdask.native.random import bits, stream, words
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
from rpdask.transforms.projections.base import Projection

_STRIP = 2048  # features. It, the next one and the sums then fit a second-level cache of 512 kB.
_TEAM = 8  # enough to hide an addition's latency; and with AVX2, all the registers
_NOTHING = _STRIP  # the line of zeros after a strip, which a member takes while it waits for the others


class GatherPlan(NamedTuple):
    """Places count elements. The first two arrays have a line for each team."""

    members: Array
    n_steps: Array
    """That add, and that subtract."""
    features: Array
    """For each step of each team, the places in the strip that its members take."""
    first_teams: Array
    """Of each strip, and then the number of teams."""
    scale: float


def plan_for(slots: Array, width: int, dtype: Any) -> GatherPlan:
    """``slots`` has a line for each feature."""
    lanes = lanes_for(dtype)
    strips = [_teams(slots[start : start + _STRIP], width, lanes) for start in range(0, len(slots), _STRIP)]
    members, n_steps, features = zip(*strips, strict=True)
    first_teams = np.cumsum([0, *map(len, members)])
    joined = np.concatenate(members), np.concatenate(n_steps), np.concatenate(features)
    return GatherPlan(*joined, first_teams, slots.shape[1] ** -0.5)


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


def gather(X: Array, origin: Array, plan: GatherPlan, out: Array) -> None:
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
def _gather(X: Array, origin: Array, plan: GatherPlan, strip: Array, sums: Array, out: Array) -> None:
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


_HASHED_AT_ONCE = 2048  # entries of a sparse row
_REMEMBERED_PLANS = 16  # a block of wide rows has so few that making its plan would take as long as using it


@dataclass
class KaneNelson(Projection):
    nonzeros: int = 8
    """With fewer, a row of a few large entries is distorted more than by a Gaussian matrix."""
    takes_any_width = True

    def group_edges(self) -> Array:
        return _group_edges(self.width, self.nonzeros)

    def project_dense(self, X: Array, origin: Array, out: Array) -> None:
        gather(X, origin, _plan(self.seed, self.width, self.nonzeros, X.shape[1], X.dtype), out)

    def project_sparse(self, X: Matrix, out: Array) -> None:
        _project_sparse(operand(X), *_hash(self.seed, self.width, self.nonzeros), out)

    @property
    def n_entries(self) -> int:
        return min(self.nonzeros, self.width) * self.n_features

    def matrix(self) -> Matrix:
        slots = _slot_table(*_hash(self.seed, self.width, self.nonzeros), self.n_features)
        values, starts = (
            np.where(slots & 1, -1, 1) * slots.shape[1] ** -0.5,
            np.arange(0, slots.size + 1, slots.shape[1]),
        )
        return sp.csc_array((values.ravel(), (slots >> 1).ravel(), starts), (self.width, self.n_features)).tocsr()

    def lift(self, V: Array) -> Array:
        return _lift(*_hash(self.seed, self.width, self.nonzeros), np.ascontiguousarray(V, np.float64), self.n_features)


def _group_edges(width: int, nonzeros: int) -> Array:
    n_groups = min(nonzeros, width)
    return np.arange(n_groups + 1) * width // n_groups


def _hash(seed: int, width: int, nonzeros: int) -> tuple[np.uint64, Array]:
    """The key, and for each group its multiplier, first slot and number of slots."""
    edges = (2 * _group_edges(width, nonzeros)).astype(np.uint64)
    multipliers = words(stream(seed, "sparse", "groups"), len(edges) - 1) | np.uint64(1)
    return stream(seed, "sparse"), np.column_stack([multipliers, edges[:-1], np.diff(edges)])


@lru_cache(_REMEMBERED_PLANS)
def _plan(seed: int, width: int, nonzeros: int, n_features: int, dtype: Any) -> GatherPlan:
    return plan_for(_slot_table(*_hash(seed, width, nonzeros), n_features), width, dtype)


@inlined
def _slot(column_hash: np.uint64, multiplier: np.uint64, first: np.uint64, size: np.uint64) -> np.uint64:
    return first + (((column_hash * multiplier) >> np.uint64(32)) * size >> np.uint64(32))


@compiled
def _slot_table(key: np.uint64, groups: Array, n_features: int) -> Array:
    """By feature and group."""
    table = np.empty((n_features, len(groups)), np.uint32)
    for j in range(n_features):
        column_hash = bits(key, j)
        for g in range(len(groups)):
            table[j, g] = _slot(column_hash, groups[g, 0], groups[g, 1], groups[g, 2])
    return table


@compiled
def _project_sparse(X: Any, key: np.uint64, groups: Array, out: Array) -> None:
    values, columns, starts = X
    k, scale = out.shape[1], out.dtype.type(len(groups) ** -0.5)
    sums, hashes = np.zeros(2 * k, out.dtype), np.empty(_HASHED_AT_ONCE, np.uint64)
    for i in range(len(out)):
        for start in range(np.int64(starts[i]), np.int64(starts[i + 1]), _HASHED_AT_ONCE):
            stop: Any = min(start + _HASHED_AT_ONCE, np.int64(starts[i + 1]))
            row_columns, row_values = columns[start:stop], values[start:stop]
            for j in range(stop - start):
                hashes[j] = bits(key, row_columns[j])
            for g in range(len(groups)):
                multiplier, first, size = groups[g, 0], groups[g, 1], groups[g, 2]
                for j in range(stop - start):
                    sums[_slot(hashes[j], multiplier, first, size)] += row_values[j]
        for j in range(k):
            out[i, j] = (sums[2 * j] - sums[2 * j + 1]) * scale
        sums[:] = 0


@compiled
def _lift(key: np.uint64, groups: Array, V: Array, n_features: int) -> Array:
    out, scale = np.zeros((n_features, V.shape[1])), len(groups) ** -0.5
    for j in range(n_features):
        column_hash = bits(key, j)
        for g in range(len(groups)):
            slot = np.int64(_slot(column_hash, groups[g, 0], groups[g, 1], groups[g, 2]))
            entry = scale * (1 - 2 * (slot & 1))
            for c in range(V.shape[1]):
                out[j, c] += entry * V[slot >> 1, c]
    return out
