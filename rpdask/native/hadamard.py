"""The Walsh-Hadamard transform of many rows at once, one in each lane of a vector."""

from typing import Any

import numpy as np

from rpdask.native.jit import Array, compiled, inlined
from rpdask.native.vectors import lanes_of, load, splat, store

_CACHED = 256  # vectors that are finished together while they are in the first-level cache


def padded(width: int) -> int:
    return 1 << (width - 1).bit_length()


@inlined
def hadamard_sign(row: Any, column: Any) -> np.float32:
    """An entry of the Hadamard matrix of any size: minus one to the number of bits that both share."""
    shared = np.uint64(row) & np.uint64(column)
    shared ^= shared >> np.uint64(32)
    shared ^= shared >> np.uint64(16)
    shared ^= shared >> np.uint64(8)
    shared ^= shared >> np.uint64(4)
    shared ^= shared >> np.uint64(2)
    shared ^= shared >> np.uint64(1)
    return np.float32(1 - 2 * np.int32(shared & np.uint64(1)))


@compiled
def _stages(lines: Array, first: int, count: int, gap: int) -> None:
    """The butterflies from ``gap`` apart up to ``count / 2`` apart, two stages for each load and store."""
    lanes = lanes_of(lines)
    start, stop, gap = first * lanes, (first + count) * lanes, gap * lanes
    while 4 * gap <= stop - start:
        for group in range(start, stop, 4 * gap):
            for at in range(group, group + gap, lanes):
                a, b = load(lines, at), load(lines, at + gap)
                c, d = load(lines, at + 2 * gap), load(lines, at + 3 * gap)
                a, b, c, d = a + b, a - b, c + d, c - d
                store(lines, at, a + c)
                store(lines, at + gap, b + d)
                store(lines, at + 2 * gap, a - c)
                store(lines, at + 3 * gap, b - d)
        gap *= 4
    if 2 * gap == stop - start:
        for at in range(start, start + gap, lanes):
            a, b = load(lines, at), load(lines, at + gap)
            store(lines, at, a + b)
            store(lines, at + gap, a - b)


@compiled
def signed_transform(source: Array, factors: Array, lines: Array) -> None:
    """``lines = H diag(factors) source``, with zeros past the last factor. H has entries +-1."""
    lanes, count = lanes_of(lines), min(len(lines), _CACHED)
    for first in range(0, len(lines), count):
        for j in range(first, first + count):
            store(
                lines,
                j * lanes,
                load(source, j * lanes) * splat(lines, factors[j]) if j < len(factors) else splat(lines, 0.0),
            )
        _stages(lines, first, count, 1)
    _stages(lines, 0, len(lines), count)
