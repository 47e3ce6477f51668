"""Kane and Nelson's sparse projection.

The rows of R form s groups. Each column has one entry of +-1/sqrt(s) in each group, placed by a hash of the
column's number. An entry is coded as a *slot*: twice its row, plus one if it is negative. Sums are gathered
by slot, so that the inner loops only add.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import scipy.sparse as sp

from rpdask.maps.projections.base import Projection
from rpdask.native.jit import Array, Matrix, compiled, inlined, row_by_row
from rpdask.native.random import bits, stream, words
from rpdask.native.rows import operand
from rpdask.native.vectors import (
    LINE_BYTES,
    empty_lines,
    lanes_of,
    lanes_to_rows,
    load,
    prefetch,
    rows_to_lanes,
    splat,
    store,
)

_STRIP = 256  # columns transposed at a time. Wider strips leave the first-level cache, and were 5% slower.
_HASHED_AT_ONCE = 2048  # entries of a sparse row
_TEAM_BYTES, _TEAM_SIZES = 2**16, (4, 2)  # the sums of the groups that are added together nearly fit the first cache
_REMEMBERED_TABLES = 4  # a block of wide rows has so few that making its table would add a tenth to its time
_ADDITIONS_A_PREFETCH = 8  # with the usual eight groups, the next strip then arrives just as this one is done


@dataclass
class KaneNelson(Projection):
    nonzeros: int = 8
    """With fewer, a row of a few large entries is distorted more than by a Gaussian matrix."""
    takes_any_width = True

    def group_edges(self) -> Array:
        return _group_edges(self.width, self.nonzeros)

    def project_dense(self, X: Array, origin: Array, out: Array) -> None:
        strip, sums = empty_lines(min(_STRIP, X.shape[1]), X.dtype), empty_lines(2 * self.width, X.dtype)
        places, team = _teams(self.seed, self.width, self.nonzeros, X.shape[1], sums.shape[1])
        _project_dense(X, origin, places, team, strip, sums, out)

    def project_sparse(self, X: Matrix, out: Array) -> None:
        _project_sparse(operand(X), *_hash(self.seed, self.width, self.nonzeros), out)

    @property
    def n_entries(self) -> int:
        return min(self.nonzeros, self.width) * self.n_features

    def matrix(self) -> Matrix:
        key, groups = _hash(self.seed, self.width, self.nonzeros)
        slots = _slot_table(key, groups[None], self.n_features)[0]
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


@lru_cache(_REMEMBERED_TABLES)
def _teams(seed: int, width: int, nonzeros: int, n_features: int, lanes: int) -> tuple[Array, tuple[int, ...]]:
    """The ``places`` and the ``team`` of `_project_dense`."""
    key, groups = _hash(seed, width, nonzeros)
    room = len(groups) * _TEAM_BYTES / (2 * width * LINE_BYTES)
    size = next((size for size in _TEAM_SIZES if size <= room and len(groups) % size == 0), 1)
    places = _slot_table(key, groups.reshape(-1, size, 3), n_features)
    places *= lanes
    return places.reshape(len(places), -1), tuple(range(size))


@inlined
def _slot(column_hash: np.uint64, multiplier: np.uint64, first: np.uint64, size: np.uint64) -> np.uint64:
    return first + (((column_hash * multiplier) >> np.uint64(32)) * size >> np.uint64(32))


@compiled
def _slot_table(key: np.uint64, teams: Array, n_features: int) -> Array:
    """By team, feature, and the team's group."""
    table = np.empty((len(teams), n_features, teams.shape[1]), np.uint32)
    for j in range(n_features):
        column_hash = bits(key, j)
        for t in range(len(teams)):
            for g in range(teams.shape[1]):
                table[t, j, g] = _slot(column_hash, teams[t, g, 0], teams[t, g, 1], teams[t, g, 2])
    return table


@inlined
def _add_features(strip: Array, first: int, count: int, places: Array, team: tuple[int, ...], sums: Array) -> None:
    for step in range(count):
        feature = load(strip, (first + step) * lanes_of(strip))
        for member in range(len(team)):
            place = places[np.uint64((first + step) * len(team) + member)]
            store(sums, place, load(sums, place) + feature)


@row_by_row
def _project_dense(
    X: Array, origin: Array, places: Array, team: tuple[int, ...], strip: Array, sums: Array, out: Array
) -> None:
    """One vector holds one feature of many rows, so each entry of R costs a single vector addition.

    A ``team`` of groups goes through a strip together. It is a tuple, so that its size is known when compiling. Each
    team has a line of ``places``, which tells for each feature where in ``sums`` each member adds it.
    """
    lanes, d, k = lanes_of(X), X.shape[1], out.shape[1]
    scale, stride = splat(X, (len(places) * len(team)) ** -0.5), _ADDITIONS_A_PREFETCH // len(team)
    for row in range(0, len(X), lanes):
        for slot in range(2 * k):
            store(sums, slot * lanes, splat(X, 0.0))
        for column in range(0, d, len(strip)):
            width, line = min(len(strip), d - column), 0
            rows_to_lanes(X, row, column, width, origin, strip)
            upcoming = row * d + column + width if column + width < d else (row + lanes) * d
            for number in range(len(places)):
                own = places[number, column * len(team) :]
                for j in range(0, width - stride + 1, stride):
                    prefetch(X, upcoming + (line & (lanes - 1)) * d + (line & -lanes))
                    _add_features(strip, j, stride, own, team, sums)
                    line += 1
                _add_features(strip, width - width % stride, width % stride, own, team, sums)
        for i in range(k):
            store(sums, i * lanes, (load(sums, 2 * i * lanes) - load(sums, (2 * i + 1) * lanes)) * scale)
        lanes_to_rows(sums, k, out, row, 0)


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
