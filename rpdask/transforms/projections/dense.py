"""Projections whose matrix R is dense. It is regenerated from the seed, a few columns at a time.

Its entries are independent, or orthogonalised; or ``R = P H D``, with random signs D, the Hadamard matrix H, and a
sampler P with a few entries in each row (Ailon and Chazelle). H is a Kronecker product, so a wide row is transformed in
strips that fit the cache, and only the outputs that P needs are summed across strips. Sparse rows are never expanded:
their columns of R come from H's entries.
"""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from threading import Lock
from weakref import finalize

import numpy as np
import scipy  # which imports its parts on first use
import scipy.sparse as sp
from numpy.typing import DTypeLike

from rpdask.errors import InputError
from rpdask.native.jit import Array, Matrix, compiled, compiled_sums
from rpdask.native.random import choices, distinct, normals, signs, stream, words
from rpdask.native.vectors import (
    empty_lines,
    hadamard_sign,
    lanes_of,
    lanes_to_rows,
    load,
    next_power_of_two,
    rows_to_lanes,
    signed_transform,
    splat,
    store,
)
from rpdask.transforms.projections.base import Projection

_TILE_ENTRIES = 2**20  # of R, that are drawn at a time
_MOST_CACHED_BYTES = 96 * 2**20  # of a whole R: what a small worker can spare
_MAX_ORTHOGONAL_WIDTH = 4096  # its k x k factor then takes 128 MB
_MAX_ORTHOGONAL_FEATURES = 2**18  # each process then spends about a minute on that factor
_SHORTEST_STRIP = 1024  # each strip costs a sum for every entry of P
_LONGEST_STRIP = 4096  # a longer one leaves the cache
_FJLT_ENTRIES = 16  # with m in a row of P, a squared length has variance at most (2 + 6/m) / k; a Gaussian R gives 2/k
_FJLT_GRID = 2**18  # few enough binary digits that sums are exact, so that dense and sparse rows get the same R

_cached_matrix: dict[tuple[object, ...], Array] = {}  # at most one
_cache_lock = Lock()


class Entrywise(Projection):
    """A projection whose columns can be drawn one by one. A subclass says only how."""

    @abstractmethod
    def draw(self, columns: Array) -> Array:
        """Return these columns of ``sqrt(width) R``, one in each row of the result."""

    def _slices(self, n_columns: int) -> list[slice]:
        step = max(1, _TILE_ENTRIES // self.width)
        return [slice(start, min(start + step, n_columns)) for start in range(0, n_columns, step)]

    def tiles(self, columns: Array, dtype: DTypeLike) -> Iterator[tuple[slice, Array]]:
        return ((tile, self.draw(columns[tile]).astype(dtype, copy=False)) for tile in self._slices(len(columns)))

    def _whole(self, dtype: np.dtype) -> Array | None:
        """Return ``sqrt(width) R'`` if it is small and no other map's is cached. It lives as long as this object."""
        key = type(self), self.seed, self.width, self.n_features, dtype
        with _cache_lock:
            if not _cached_matrix and self.n_entries * dtype.itemsize <= _MOST_CACHED_BYTES:
                whole = np.empty((self.n_features, self.width), dtype)
                for tile, entries in self.tiles(np.arange(self.n_features), dtype):
                    whole[tile] = entries
                _cached_matrix[key] = whole
                finalize(self, _cached_matrix.clear)
            return _cached_matrix.get(key)

    def project_dense(self, X: Array, origin: Array, out: Array) -> None:
        whole = self._whole(X.dtype)
        if whole is None:
            tiles = self.tiles(np.arange(X.shape[1]), X.dtype)
        else:  # the same tiles, so that the sums do not depend on the cache
            tiles = ((tile, whole[tile]) for tile in self._slices(len(whole)))
        product = np.empty_like(out)
        with np.errstate(invalid="ignore", over="ignore"):  # the engine reports what is not finite
            for tile, entries in tiles:
                rows = X[:, tile] - origin[tile] if len(origin) else X[:, tile]
                np.matmul(rows, entries, out=product if tile.start else out)
                if tile.start:
                    out += product
        out *= self.width**-0.5

    def project_sparse(self, X: Matrix, out: Array) -> None:
        order = np.argsort(X.indices, kind="stable")
        columns, starts = np.unique(X.indices[order].astype(np.int64), return_index=True)
        starts = np.append(starts, len(order))
        rows = np.repeat(np.arange(X.shape[0]), np.diff(X.indptr))[order]
        values = X.data[order]
        out[:] = 0
        for tile, entries in self.tiles(columns, X.dtype):
            _add_columns(starts[tile.start : tile.stop + 1], rows, values, entries, out)
        out *= self.width**-0.5

    def matrix(self) -> Matrix:
        tiles = self.tiles(np.arange(self.n_features), np.float64)
        return np.concatenate([entries * self.width**-0.5 for _, entries in tiles]).T

    def lift(self, V: Array) -> Array:
        tiles = self.tiles(np.arange(self.n_features), np.float64)
        return np.concatenate([entries @ V for _, entries in tiles]) * self.width**-0.5


@compiled_sums
def _add_columns(starts: Array, rows: Array, values: Array, entries: Array, out: Array) -> None:
    for column in range(len(entries)):
        for entry in range(starts[column], starts[column + 1]):
            row, value = rows[entry], values[entry]
            for i in range(out.shape[1]):
                out[row, i] += value * entries[column, i]


class Gaussian(Entrywise):
    takes_any_width = True

    def draw(self, columns: Array) -> Array:
        return normals(stream(self.seed, "gaussian"), columns, self.width)


class Achlioptas(Entrywise):
    """Entries are zero with probability 2/3, else +-sqrt(3)."""

    takes_any_width = True

    def draw(self, columns: Array) -> Array:
        values = np.float32(3**0.5) * np.array([1, -1, 0, 0, 0, 0], np.float32)
        return choices(stream(self.seed, "achlioptas"), columns, self.width, values)

    def matrix(self) -> Matrix:
        return sp.csr_array(super().matrix())


class Rademacher(Entrywise):
    """Entries are +-1."""

    takes_any_width = True

    def draw(self, columns: Array) -> Array:
        return choices(stream(self.seed, "rademacher"), columns, self.width, np.array([1, -1], np.float32))


@lru_cache(maxsize=1)
def _orthogonaliser(seed: int, width: int, n_features: int) -> Array:
    """Return T such that ``T' G`` is the Gaussian G after Gram-Schmidt, with rows of length sqrt(d / k)."""
    products = np.zeros((width, width))
    for _, entries in Gaussian(seed, width, n_features).tiles(np.arange(n_features), np.float64):
        products += entries.T @ entries
    return scipy.linalg.solve_triangular(scipy.linalg.cholesky(products), np.eye(width)) * n_features**0.5


@dataclass
class Orthogonal(Projection):
    """An orthogonalised Gaussian matrix. Only a k x k factor is kept, but each process spends ``d k^2`` steps on it."""

    def __post_init__(self) -> None:
        if self.width > min(self.n_features, _MAX_ORTHOGONAL_WIDTH) or self.n_features > _MAX_ORTHOGONAL_FEATURES:
            raise InputError(
                f"The orthogonal projection takes at most {_MAX_ORTHOGONAL_FEATURES:,} columns to at most as many, and "
                f"at most {_MAX_ORTHOGONAL_WIDTH:,}; not {self.n_features:,} to {self.width:,}. Choose another kind."
            )
        self.gaussian = Gaussian(self.seed, self.width, self.n_features)

    def _orthogonalise(self, projected: Array, out: Array) -> None:
        factor = _orthogonaliser(self.seed, self.width, self.n_features)
        out[:] = projected @ factor.astype(projected.dtype, copy=False)

    def _precise(self, X: Matrix) -> Matrix:
        """Widen X to float64 if the Gaussian matrix is nearly square, and so ill conditioned."""
        return X.astype(np.float64, copy=False) if 2 * self.width > self.n_features else X

    def project_dense(self, X: Array, origin: Array, out: Array) -> None:
        self._orthogonalise(self.gaussian.relative_to(self._precise(X), origin), out)

    def project_sparse(self, X: Matrix, out: Array) -> None:
        self._orthogonalise(self.gaussian(self._precise(X)), out)

    def lift(self, V: Array) -> Array:
        return self.gaussian.lift(_orthogonaliser(self.seed, self.width, self.n_features) @ V)


class _SampledHadamard(Entrywise):
    @abstractmethod
    def sampler(self, order: int) -> tuple[Array, Array]:
        """Return the columns and the float32 values of P's entries. A row of P runs down a column of both arrays."""

    def _factors(self, columns: Array) -> tuple[Array, Array, Array]:
        order = next_power_of_two(max(self.n_features, self.width))
        return signs(stream(self.seed, "hadamard signs"), columns), *self.sampler(order)

    def draw(self, columns: Array) -> Array:
        return _hadamard_columns(columns, *self._factors(columns))

    def project_dense(self, X: Array, origin: Array, out: Array) -> None:
        D, picks, values = self._factors(np.arange(X.shape[1]))
        length = max(_SHORTEST_STRIP, min(next_power_of_two(picks.size), _LONGEST_STRIP))
        strip = empty_lines(min(next_power_of_two(X.shape[1]), length), X.dtype)
        sums = empty_lines(self.width, X.dtype)
        _hadamard_project(X, origin, D, picks, values.astype(X.dtype), strip, sums, out)


@compiled_sums
def _hadamard_columns(columns: Array, D: Array, picks: Array, values: Array) -> Array:
    out = np.zeros((len(columns), picks.shape[1]), np.float32)
    for j, column in enumerate(columns):
        for t in range(len(picks)):
            for i in range(picks.shape[1]):
                out[j, i] += D[j] * values[t, i] * hadamard_sign(picks[t, i], column)
    return out


@compiled
def _hadamard_project(
    X: Array, origin: Array, D: Array, picks: Array, values: Array, strip: Array, sums: Array, out: Array
) -> None:
    lanes = lanes_of(X)
    size = len(strip)
    k = out.shape[1]
    starts = np.arange(0, X.shape[1], size)
    offsets = (picks.T & np.uint64(size - 1)).astype(np.int32).ravel()  # within a strip
    factors = np.empty((len(starts), k, len(picks)), X.dtype)
    for s, start in enumerate(starts):
        for i in range(k):
            for t in range(len(picks)):
                factors[s, i, t] = values[t, i] * hadamard_sign(picks[t, i], start) * k**-0.5
    for row in range(0, len(X), lanes):
        for s, start in enumerate(starts):
            rows_to_lanes(X, row, start, min(size, X.shape[1] - start), origin, strip)
            signed_transform(strip, D[start : start + size], strip)
            for i in range(k):
                total = load(sums, i * lanes) if s else splat(X, 0.0)
                for t in range(len(picks)):
                    total = total + load(strip, offsets[i * len(picks) + t] * lanes) * splat(X, factors[s, i, t])
                store(sums, i * lanes, total)
        lanes_to_rows(sums, k, out, row, 0)


class SRHT(_SampledHadamard):
    """P picks k different rows of H."""

    def sampler(self, order: int) -> tuple[Array, Array]:
        picks = distinct(stream(self.seed, "srht"), self.width, order)
        return picks[None], np.ones((1, self.width), np.float32)


class FJLT(_SampledHadamard):
    """P has normal entries in random columns."""

    def sampler(self, order: int) -> tuple[Array, Array]:
        picks = words(stream(self.seed, "fjlt places"), _FJLT_ENTRIES * self.width) & np.uint64(order - 1)
        values = normals(stream(self.seed, "fjlt values"), np.arange(_FJLT_ENTRIES), self.width)
        values *= np.float32(_FJLT_ENTRIES**-0.5)
        return picks.reshape(_FJLT_ENTRIES, self.width), np.rint(values * _FJLT_GRID) / _FJLT_GRID
