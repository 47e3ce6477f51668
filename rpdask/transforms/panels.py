"""RBF kernel values of narrow rows. A matrix product would spend most of its time on writing and rereading them.

The rows lie in *panels*, column by column, so that distances, exponentials and sums stay in vector registers. Distances
come from differences, so a large offset costs no digits. Each panel has a bounding box, which spares work twice:

- A landmark is skipped if even the box's nearest point would give it a value that cannot matter.
- A column that is constant in the panel, as most indicators are, counts once for all its rows.

Boxes are small if the rows are in the order of a k-d tree (Bentley, 1975; Gray and Moore, 2001).
"""

from math import ceil, log
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import issparse

from rpdask.native.elementary import LEAST_EXPONENT, decayed
from rpdask.native.jit import Array, Matrix, compiled, inlined_row_by_row, row_by_row
from rpdask.native.vectors import add_to, empty_aligned, lanes_of, load, plus_square, splat, store, zeros_apart

MOST_COLUMNS = 128  # With more, a matrix product is as fast.
MOST_SUMS = 32  # likewise
_ROWS = 128  # of a panel, whose box then takes a few per cent of the time
_LANDMARKS = 4  # at once. With two vectors of rows, their sums keep the processor's pipelines full.
_TESTED = 256  # landmarks at once
_LEAST_TO_SORT_FOR = 512  # landmarks
_ROWS_OF_A_LEAF = 32
_SAMPLED_FOR_A_SPLIT = 64
_NEGLIGIBLE = {"float32": 1e-7, "float64": 1e-13}  # All that a sum skips is less, which is below its rounding.


def as_dense(X: Matrix, dtype: Any) -> Array:
    return np.require(X.toarray() if issparse(X) else X, dtype, ["C", "W"])


class Panels:
    def __init__(self, X: Array, gamma: float) -> None:
        self.n_rows, width = X.shape
        self.gamma = gamma
        self._columns = empty_aligned((ceil(len(X) / _ROWS), width, _ROWS), X.dtype)
        self._boxes = np.empty((len(self._columns), 2, width), X.dtype)
        _fill(X, self._columns, self._boxes)

    def values(self, Z: Matrix) -> Array:
        """Return a line for each landmark."""
        values = np.zeros((Z.shape[0], self.n_rows), self._columns.dtype)
        self._evaluate(Z, -LEAST_EXPONENT, _Outputs(values[:0], np.empty((0, 0)), values))
        return values

    def times(self, Z: Matrix, coefficients: Array) -> Array:
        """Return ``values(Z).T @ coefficients``, summed in float64."""
        dtype = self._columns.dtype
        sums = zeros_apart((coefficients.shape[1], len(self._columns) * _ROWS))
        cutoff = min(log(1 + np.abs(coefficients).sum() / _NEGLIGIBLE[dtype.name]), -LEAST_EXPONENT)
        self._evaluate(Z, cutoff, _Outputs(as_dense(coefficients, dtype), sums, np.empty((0, 0), dtype)))
        return sums[:, : self.n_rows].T

    def _evaluate(self, Z: Matrix, cutoff: float, outputs: "_Outputs") -> None:
        Z = as_dense(Z, self._columns.dtype)
        real = Z.dtype.type
        with np.errstate(over="ignore"):
            numbers = real(-self.gamma), real(cutoff / self.gamma)
        _evaluate(self._columns, self._boxes, Z, *numbers, outputs, _Scratch.like(Z))


def sums_over(X: Array, gamma: float, Z: Matrix, coefficients: Array) -> Array:
    """Return `Panels.times` for rows in any order."""
    if Z.shape[0] < _LEAST_TO_SORT_FOR:
        return Panels(X, gamma).times(Z, coefficients)
    order = spatial_order(X)
    sums = np.empty((len(X), coefficients.shape[1]))
    sums[order] = Panels(X.take(order, axis=0), gamma).times(Z, coefficients)
    return sums


@compiled
def spatial_order(X: Array) -> Array:
    """Return the order of a k-d tree's leaves. A node is split at the mean of the widest column in a sample."""
    order = np.arange(len(X))
    low, high = np.empty(X.shape[1], X.dtype), np.empty(X.shape[1], X.dtype)
    nodes = [(0, len(X))]
    while nodes:
        start, stop = nodes.pop()
        if stop - start > _ROWS_OF_A_LEAF:
            middle = start + _split(X, order[start:stop], low, high)
            if start < middle < stop:
                nodes.append((start, middle))
                nodes.append((middle, stop))
    return order


@row_by_row
def _split(X: Array, rows: Array, low: Array, high: Array) -> int:
    """Move the lower rows to the front, and return their number."""
    sample = rows[:: 1 + len(rows) // _SAMPLED_FOR_A_SPLIT]
    for j in range(len(low)):
        low[j] = high[j] = X[rows[0], j]
    for row in sample:
        for j in range(len(low)):
            low[j] = min(low[j], X[row, j])
            high[j] = max(high[j], X[row, j])
    widest = 0
    for j in range(len(low)):
        widest = j if high[j] - low[j] > high[widest] - low[widest] else widest
    mean = 0.0
    for row in sample:
        mean += X[row, widest] / len(sample)
    n_lower = 0
    for position, row in enumerate(rows):  # with no branch, since none could be predicted
        rows[position] = rows[n_lower]
        rows[n_lower] = row
        n_lower += X[row, widest] < mean
    return n_lower


@row_by_row
def _fill(X: Array, columns: Array, boxes: Array) -> None:
    """The last row fills up the last panel."""
    for panel in range(len(columns)):
        low, high = boxes[panel, 0], boxes[panel, 1]
        for j in range(len(low)):
            low[j] = high[j] = X[panel * _ROWS, j]
        for i in range(_ROWS):
            row = X[min(panel * _ROWS + i, len(X) - 1)]
            for j in range(len(row)):
                columns[panel, j, i] = row[j]
            for j in range(len(row)):
                low[j] = min(low[j], row[j])
                high[j] = max(high[j], row[j])


class _Outputs(NamedTuple):
    """Either the first two are empty, or the last."""

    coefficients: Array
    sums: Array
    values: Array


class _Scratch(NamedTuple):
    by_column: Array
    squares: Array
    near: Array
    varying: Array
    tile: Array

    @classmethod
    def like(cls, Z: Array) -> "_Scratch":
        by_column, squares, tile = (
            zeros_apart(shape, Z.dtype) for shape in ((Z.shape[1], _TESTED), (2, _TESTED), (_LANDMARKS, _ROWS))
        )
        return cls(by_column, squares, np.empty(_TESTED + _LANDMARKS, np.uint32), np.empty(Z.shape[1], np.uint32), tile)


@row_by_row
def _evaluate(
    columns: Array, boxes: Array, Z: Array, factor: Any, farthest: Any, outputs: _Outputs, scratch: _Scratch
) -> None:
    """``farthest`` is the squared distance up to which a landmark matters."""
    by_column, squares, near, varying, tile = scratch
    for first in range(0, len(Z), _TESTED):
        landmarks = Z[first : first + _TESTED]
        for i in range(len(landmarks)):
            for j in range(Z.shape[1]):
                by_column[j, i] = landmarks[i, j]
        for panel in range(len(columns)):
            n_varying = _measure(boxes[panel], by_column, squares, varying)
            n_near = _list_near(squares, len(landmarks), farthest, near)
            for start in range(0, n_near, _LANDMARKS):
                _write_tile(columns[panel], varying[:n_varying], landmarks, near[start:], squares[0], factor, tile)
                chosen = near[start : min(start + _LANDMARKS, n_near)]
                if len(outputs.values):
                    _copy_tile(tile, chosen, outputs.values[first:], panel * _ROWS)
                else:
                    _add_tile(tile, chosen, outputs.coefficients[first:], outputs.sums, panel * _ROWS)


@row_by_row
def _measure(box: Array, by_column: Array, squares: Array, varying: Array) -> int:
    """Write each landmark's squared distance from the box, in the constant columns and in the others. List those."""
    zero = squares.dtype.type(0)
    for i in range(_TESTED):
        squares[0, i] = squares[1, i] = zero
    n_varying = 0
    for j in range(len(varying)):
        low, high = box[0, j], box[1, j]
        varies = int(low < high)
        for i in range(_TESTED):
            difference = max(low - by_column[j, i], by_column[j, i] - high, zero)
            squares[varies, i] += difference * difference
        varying[n_varying] = j
        n_varying += varies
    return n_varying


@row_by_row
def _list_near(squares: Array, count: int, farthest: Any, near: Array) -> int:
    n_near = 0
    for i in range(count):
        near[np.uint64(n_near)] = i
        n_near += squares[0, i] + squares[1, i] <= farthest
    for i in range(_LANDMARKS):  # to fill the last tile
        near[n_near + i] = 0
    return n_near


@inlined_row_by_row
def _write_tile(panel: Array, varying: Array, Z: Array, near: Array, constant: Array, factor: Any, tile: Array) -> None:
    """Write the values of four landmarks, a to d, two vectors of rows at a time."""
    lanes = lanes_of(panel)
    a, b, c, d = near[0], near[1], near[2], near[3]
    factors = splat(panel, factor)
    for row in range(0, _ROWS, 2 * lanes):
        a_left = a_right = splat(panel, constant[a])
        b_left = b_right = splat(panel, constant[b])
        c_left = c_right = splat(panel, constant[c])
        d_left = d_right = splat(panel, constant[d])
        for j in varying:
            left = load(panel, np.int64(j) * _ROWS + row)
            right = load(panel, np.int64(j) * _ROWS + row + lanes)
            z = splat(panel, Z[a, j])
            a_left, a_right = plus_square(a_left, left - z), plus_square(a_right, right - z)
            z = splat(panel, Z[b, j])
            b_left, b_right = plus_square(b_left, left - z), plus_square(b_right, right - z)
            z = splat(panel, Z[c, j])
            c_left, c_right = plus_square(c_left, left - z), plus_square(c_right, right - z)
            z = splat(panel, Z[d, j])
            d_left, d_right = plus_square(d_left, left - z), plus_square(d_right, right - z)
        store(tile, row, decayed(a_left * factors))
        store(tile, row + lanes, decayed(a_right * factors))
        store(tile, _ROWS + row, decayed(b_left * factors))
        store(tile, _ROWS + row + lanes, decayed(b_right * factors))
        store(tile, 2 * _ROWS + row, decayed(c_left * factors))
        store(tile, 2 * _ROWS + row + lanes, decayed(c_right * factors))
        store(tile, 3 * _ROWS + row, decayed(d_left * factors))
        store(tile, 3 * _ROWS + row + lanes, decayed(d_right * factors))


@inlined_row_by_row
def _add_tile(tile: Array, chosen: Array, coefficients: Array, sums: Array, first_row: int) -> None:
    zero = tile.dtype.type(0)
    for column in range(len(sums)):
        a = coefficients[chosen[0], column]
        b = coefficients[chosen[1], column] if len(chosen) > 1 else zero
        c = coefficients[chosen[2], column] if len(chosen) > 2 else zero
        d = coefficients[chosen[3], column] if len(chosen) > 3 else zero
        if a or b or c or d:
            for row in range(0, _ROWS, lanes_of(tile)):
                left = splat(tile, a) * load(tile, row) + splat(tile, b) * load(tile, _ROWS + row)
                right = splat(tile, c) * load(tile, 2 * _ROWS + row) + splat(tile, d) * load(tile, 3 * _ROWS + row)
                add_to(sums, column * sums.shape[1] + first_row + row, left + right)


@inlined_row_by_row
def _copy_tile(tile: Array, chosen: Array, values: Array, first_row: int) -> None:
    n_rows = min(_ROWS, values.shape[1] - first_row)
    n_whole = n_rows - n_rows % lanes_of(tile)
    for line in range(len(chosen)):
        for row in range(0, n_whole, lanes_of(tile)):
            store(values, np.int64(chosen[line]) * values.shape[1] + first_row + row, load(tile, line * _ROWS + row))
        for row in range(n_whole, n_rows):
            values[chosen[line], first_row + row] = tile[line, row]
