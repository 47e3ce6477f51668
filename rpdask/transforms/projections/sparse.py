"""Kane and Nelson's sparse projection.

The rows of R form s groups. Each column has one entry of +-1/sqrt(s) in each group, at a row given by a hash of the
column's number. An entry is coded as a *slot*: twice its row, plus one if it is negative. The inner loops thus need no
multiplication.

Sparse rows scatter their values to the slots. Dense rows are transposed a *strip* of features at a time, so that one
SIMD vector holds one feature of many rows, and an entry costs one vector addition. A *batch* of outputs then gathers
its features from the strip in registers, so that an addition needs no store: first those to add, then to subtract.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from numpy.typing import DTypeLike

from rpdask.native.jit import Array, Matrix, compiled, inlined
from rpdask.native.products import Operand, operand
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
_ZERO_LINE = _STRIP  # follows a strip. An output that has run out of features adds it, until its batch is done.
_BATCH = 8  # outputs: enough to hide an addition's latency; and with AVX2, all the registers
_HASHED_AT_ONCE = 2048  # entries of a sparse row
_CACHED_PLANS = 16  # a block of wide rows has so few that making its plan would take as long as using it


class GatherPlan(NamedTuple):
    """The order in which dense rows are summed. Positions count elements, as `load` does."""

    outputs: Array
    """For each batch, the positions of its sums."""
    n_steps: Array
    """For each batch, the number of steps that add, and of those that subtract."""
    features: Array
    """For each step of each batch, the positions in the strip that its outputs take."""
    first_batches: Array
    """Of each strip, and then the number of batches."""
    scale: float


@dataclass
class KaneNelson(Projection):
    nonzeros: int = 8
    """With fewer, a row of a few large entries is distorted more than by a Gaussian matrix."""
    takes_any_width = True

    def group_edges(self) -> Array:
        return _group_edges(self.width, self.nonzeros)

    def project_dense(self, X: Array, origin: Array, out: Array) -> None:
        gather(X, origin, _cached_plan(self.seed, self.width, self.nonzeros, X.shape[1], X.dtype), out)

    def project_sparse(self, X: Matrix, out: Array) -> None:
        _scatter(operand(X), *_hash(self.seed, self.width, self.nonzeros), out)

    @property
    def n_entries(self) -> int:
        return min(self.nonzeros, self.width) * self.n_features

    def matrix(self) -> Matrix:
        slots = _slot_table(*_hash(self.seed, self.width, self.nonzeros), self.n_features)
        values = np.where(slots & 1, -1, 1) * slots.shape[1] ** -0.5
        indptr = np.arange(0, slots.size + 1, slots.shape[1])
        return sp.csc_array((values.ravel(), (slots >> 1).ravel(), indptr), (self.width, self.n_features)).tocsr()

    def lift(self, V: Array) -> Array:
        return _lift(*_hash(self.seed, self.width, self.nonzeros), np.ascontiguousarray(V, np.float64), self.n_features)


def _group_edges(width: int, nonzeros: int) -> Array:
    n_groups = min(nonzeros, width)
    return np.arange(n_groups + 1) * width // n_groups


def _hash(seed: int, width: int, nonzeros: int) -> tuple[np.uint64, Array]:
    """Return the hash's parameters: its key, and for each group a multiplier, the first slot and their number."""
    edges = (2 * _group_edges(width, nonzeros)).astype(np.uint64)
    multipliers = words(stream(seed, "sparse", "groups"), len(edges) - 1) | np.uint64(1)
    return stream(seed, "sparse"), np.column_stack([multipliers, edges[:-1], np.diff(edges)])


@inlined
def _slot(column_hash: np.uint64, multiplier: np.uint64, first: np.uint64, size: np.uint64) -> np.uint64:
    return first + (((column_hash * multiplier) >> np.uint64(32)) * size >> np.uint64(32))


@compiled
def _slot_table(key: np.uint64, groups: Array, n_features: int) -> Array:
    table = np.empty((n_features, len(groups)), np.uint32)
    for j in range(n_features):
        column_hash = bits(key, j)
        for g in range(len(groups)):
            table[j, g] = _slot(column_hash, groups[g, 0], groups[g, 1], groups[g, 2])
    return table


@compiled
def _scatter(X: Operand, key: np.uint64, groups: Array, out: Array) -> None:
    values, columns, indptr = X
    k = out.shape[1]
    scale = out.dtype.type(len(groups) ** -0.5)
    sums = np.zeros(2 * k, out.dtype)
    hashes = np.empty(_HASHED_AT_ONCE, np.uint64)
    for i in range(len(out)):
        for start in range(np.int64(indptr[i]), np.int64(indptr[i + 1]), _HASHED_AT_ONCE):
            stop: Any = min(start + _HASHED_AT_ONCE, np.int64(indptr[i + 1]))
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
    out = np.zeros((n_features, V.shape[1]))
    scale = len(groups) ** -0.5
    for j in range(n_features):
        column_hash = bits(key, j)
        for g in range(len(groups)):
            slot = np.int64(_slot(column_hash, groups[g, 0], groups[g, 1], groups[g, 2]))
            entry = scale * (1 - 2 * (slot & 1))
            for c in range(V.shape[1]):
                out[j, c] += entry * V[slot >> 1, c]
    return out


@lru_cache(_CACHED_PLANS)
def _cached_plan(seed: int, width: int, nonzeros: int, n_features: int, dtype: DTypeLike) -> GatherPlan:
    return plan_for(_slot_table(*_hash(seed, width, nonzeros), n_features), width, dtype)


def plan_for(slots: Array, width: int, dtype: DTypeLike) -> GatherPlan:
    """Plan the product with the matrix whose ``slots`` are given, one row for each feature."""
    lanes = lanes_for(dtype)
    strips = [_plan_strip(slots[start : start + _STRIP], width, lanes) for start in range(0, len(slots), _STRIP)]
    outputs, n_steps, features = map(np.concatenate, zip(*strips, strict=True))
    first_batches = np.cumsum([0, *(len(batches) for batches, _, _ in strips)])
    return GatherPlan(outputs, n_steps, features, first_batches, scale=slots.shape[1] ** -0.5)


def _plan_strip(slots: Array, width: int, lanes: int) -> tuple[Array, Array, Array]:
    """Batch outputs that have about as many features of each sign. A spare output, ``width``, pads the last batch."""
    counts = np.bincount(slots.ravel(), minlength=2 * width + 2).astype(np.int16).reshape(-1, 2)
    plus, minus = counts.T
    # Back and forth in the second count, so that neighbours are alike also where the first one changes.
    used = np.lexsort((np.where(plus % 2, minus, -minus), -plus))
    used = used[(plus + minus)[used] > 0]
    outputs = np.append(used, np.full(-len(used) % _BATCH, width)).reshape(-1, _BATCH)
    n_steps = counts[outputs].max(axis=1)
    first_steps = np.cumsum(n_steps).reshape(-1, 2) - n_steps
    cursors = np.empty(counts.shape, np.int64)  # for each slot, where its next feature goes
    cursors[outputs] = _BATCH * first_steps[:, None] + np.arange(_BATCH)[:, None]
    features = np.full(_BATCH * n_steps.sum(), _ZERO_LINE * lanes, np.uint16)
    _assign_features(slots, lanes, cursors.ravel(), features)
    return (outputs * lanes).astype(np.uint32), n_steps, features


@compiled
def _assign_features(slots: Array, lanes: int, cursors: Array, features: Array) -> None:
    for j in range(len(slots)):
        for slot in slots[j]:
            features[cursors[slot]] = j * lanes
            cursors[slot] += _BATCH


def gather(X: Array, origin: Array, plan: GatherPlan, out: Array) -> None:
    """Write ``(X - origin) R'`` for the planned R. An empty origin is zero."""
    strip = empty_lines(_STRIP + 1, X.dtype)
    strip[_ZERO_LINE] = 0
    sums = empty_lines(out.shape[1] + 1, X.dtype)
    _gather(X, origin, plan, strip, sums, out)


@inlined
def _load_batch(lines: Array, positions: Array, first: int) -> Any:
    def line(i: int) -> Any:
        return load(lines, positions[np.uint64(first + i)])

    return line(0), line(1), line(2), line(3), line(4), line(5), line(6), line(7)


@inlined
def _added(a: Any, b: Any) -> Any:
    return a[0] + b[0], a[1] + b[1], a[2] + b[2], a[3] + b[3], a[4] + b[4], a[5] + b[5], a[6] + b[6], a[7] + b[7]


@inlined
def _subtracted(a: Any, b: Any) -> Any:
    return a[0] - b[0], a[1] - b[1], a[2] - b[2], a[3] - b[3], a[4] - b[4], a[5] - b[5], a[6] - b[6], a[7] - b[7]


@compiled
def _gather(X: Array, origin: Array, plan: GatherPlan, strip: Array, sums: Array, out: Array) -> None:
    lanes = lanes_of(X)
    d, k = X.shape[1], out.shape[1]
    outputs = plan.outputs.reshape(-1)
    for row in range(0, len(X), lanes):
        for i in range(len(sums)):
            store(sums, i * lanes, splat(X, 0.0))
        step = 0
        for strip_index, column in enumerate(range(0, d, _STRIP)):
            rows_to_lanes(X, row, column, min(_STRIP, d - column), origin, strip)
            # With the usual eight entries a feature, prefetching a line at each step brings the next strip in time.
            next_row, next_column = (row, column + _STRIP) if column + _STRIP < d else (row + lanes, 0)
            next_width = min(_STRIP, d - next_column)
            prefetch_start = next_row * d + next_column
            prefetched = 0
            for batch in range(plan.first_batches[strip_index], plan.first_batches[strip_index + 1]):
                totals = _load_batch(sums, outputs, batch * _BATCH)
                for negative in range(2):
                    for _ in range(plan.n_steps[batch, negative]):
                        prefetch(X, prefetch_start + prefetched)
                        features = _load_batch(strip, plan.features, step * _BATCH)
                        totals = _subtracted(totals, features) if negative else _added(totals, features)
                        step += 1
                        prefetched += lanes
                        if prefetched >= next_width:
                            prefetch_start += d
                            prefetched = 0
                for i in range(_BATCH):
                    store(sums, outputs[batch * _BATCH + i], totals[i])
        for i in range(k):
            store(sums, i * lanes, load(sums, i * lanes) * splat(X, plan.scale))
        lanes_to_rows(sums, k, out, row, 0)
