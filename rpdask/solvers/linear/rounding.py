"""Rounding what workers send each other in a round to multiples of a power of two, which pack into few bits.

The weights are rounded by far less than they have just moved, so the errors fall with the residuals. The changes in
U are rounded by so little that their sum stays far below the tolerance until the next gap pass. That sends exact
sums, so the certificate does not depend on any of this.
"""

import numpy as np

from rpdask.native.jit import Array, row_by_row
from rpdask.solvers.linear.global_step import TILE_ROWS

_ROUNDING_NOISE = 1e-3  # of a round's dual residual
_FINEST_GRID = 2.0**-60  # single precision holds the multiples of this, up to any weight that it is used for
_EXPONENT_BITS = 0x7F800000  # of a float32


def round_weights(W: Array, V: Array, steps_and_centre: Array, scales: Array, dual_residuals: Array) -> None:
    resolutions = np.sqrt(12 * _ROUNDING_NOISE * dual_residuals / len(W))  # a rounding error's variance is a twelfth
    _round_weights(W, V, steps_and_centre, scales, resolutions)


def round_changes(changes: Array, resolutions: Array) -> None:
    grids = 2 ** np.floor(np.log2(np.maximum(resolutions, _FINEST_GRID)))
    _round_columns(changes, grids.astype(changes.dtype))


@row_by_row
def _round_weights(W: Array, V: Array, steps_and_centre: Array, scales: Array, resolutions: Array) -> None:
    """Round each to a power of two near its column's resolution, times the root of its step size."""
    for first in range(0, len(W), TILE_ROWS):
        for c in range(len(scales)):
            scale = np.float32(scales[c])
            resolution = np.float32(resolutions[c])
            for j in range(np.uint64(first), np.uint64(min(first + TILE_ROWS, len(W)))):
                size = min(scale * np.float32(steps_and_centre[j, 0]), np.float32(1))
                wanted = np.float32(max(resolution * np.sqrt(size), np.float32(_FINEST_GRID)))
                grid = np.int32(wanted.view(np.int32) & _EXPONENT_BITS).view(np.float32)
                inverse = np.float32(1) / grid
                W[j, c] = np.rint(W[j, c] * inverse) * grid + 0.0  # a negative zero would be sent
                V[j, c] = np.rint(V[j, c] * inverse) * grid + np.float32(0)


@row_by_row
def _round_columns(values: Array, grids: Array) -> None:
    for first in range(0, len(values), TILE_ROWS):
        for c in range(len(grids)):
            grid = grids[c]
            inverse = values.dtype.type(1) / grid
            for j in range(np.uint64(first), np.uint64(min(first + TILE_ROWS, len(values)))):
                values[j, c] = np.rint(values[j, c] * inverse) * grid + values.dtype.type(0)
