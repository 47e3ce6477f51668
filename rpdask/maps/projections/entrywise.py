"""Projections whose matrix is dense, and is regenerated a few columns at a time."""

from abc import abstractmethod
from collections.abc import Iterator
from threading import Lock
from typing import Any
from weakref import finalize

import numpy as np

from rpdask.maps.projections.base import Projection
from rpdask.native.jit import Array, Matrix, compiled_sums

# drawn at a time; and a whole matrix that a small worker can spare room for
_TILE_ENTRIES, _REMEMBERED_BYTES = 2**20, 96 * 2**20
_drawing, _drawn = Lock(), dict[Any, Array]()


class Entrywise(Projection):
    """A subclass says only how columns are drawn."""

    @abstractmethod
    def draw(self, columns: Array) -> Array:
        """These columns of ``sqrt(width) R``, one in each row of the result."""

    def _slices(self, n_columns: int) -> list[slice]:
        step = max(1, _TILE_ENTRIES // self.width)
        return [slice(start, min(start + step, n_columns)) for start in range(0, n_columns, step)]

    def tiles(self, columns: Array, dtype: Any) -> Iterator[tuple[slice, Array]]:
        return ((tile, self.draw(columns[tile]).astype(dtype, copy=False)) for tile in self._slices(len(columns)))

    def _whole(self, dtype: Any) -> Array | None:
        """``sqrt(width) R'``, if it is small and no other map's is in memory. It lives as long as this object."""
        key, size = (type(self), self.seed, self.width, self.n_features, dtype), self.width * self.n_features
        with _drawing:
            if not _drawn and size * dtype.itemsize <= _REMEMBERED_BYTES:
                whole = np.empty((self.n_features, self.width), dtype)
                for tile, entries in self.tiles(np.arange(self.n_features), dtype):
                    whole[tile] = entries
                _drawn[key] = whole
                finalize(self, _drawn.clear)
            return _drawn.get(key)

    def project_dense(self, X: Array, origin: Array, out: Array) -> None:
        """Tile by tile even if the whole is at hand, so that the sums do not depend on that."""
        whole, product = self._whole(X.dtype), np.empty_like(out)
        drawn = self.tiles(np.arange(X.shape[1]), X.dtype)
        tiles = drawn if whole is None else ((tile, whole[tile]) for tile in self._slices(len(whole)))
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
        rows, values = np.repeat(np.arange(X.shape[0]), np.diff(X.indptr))[order], X.data[order]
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
