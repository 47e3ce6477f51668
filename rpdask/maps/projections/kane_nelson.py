"""Kane and Nelson's sparse projection.

The rows of R form s groups. Each column has one entry of +-1/sqrt(s) in each group, placed by a hash of the
column's number. An entry is coded as a *slot*: twice its row, plus one if it is negative. The inner
loops thus need no multiplication.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import scipy.sparse as sp

from rpdask.maps.projections.base import Projection
from rpdask.maps.projections.gathering import Plan, gather, plan_for
from rpdask.native.jit import Array, Matrix, compiled, inlined
from rpdask.native.random import bits, stream, words
from rpdask.native.rows import operand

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
def _plan(seed: int, width: int, nonzeros: int, n_features: int, dtype: Any) -> Plan:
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
