"""Grids over fields, and how they become `Terms`."""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

import numpy as np

from rpdask.native.jit import Array
from rpdask.transforms.bins.fields import N_RANKS, Field
from rpdask.transforms.bins.terms import KEY_BITS, RANK_BITS, Terms

_GOLDEN = 0x9E3779B1  # 2^32 over the golden ratio, which spreads neighbouring numbers most evenly


class Axis(NamedTuple):
    field: int
    n_bins: int = N_RANKS
    offset: int = 0

    def size(self, fields: Sequence[Field]) -> int:
        return 1 + ((fields[self.field].largest_code * self.n_bins + self.offset) >> RANK_BITS)


Grid = tuple[Axis, ...]


def exact_bits(grid: Grid, fields: Sequence[Field]) -> int:
    """Return those with which each cell has its own bucket."""
    return max(1, (prod(axis.size(fields) for axis in grid) - 1).bit_length())


def terms_of(grids: Sequence[Grid], fields: Sequence[Field], most_bits: Array | int, values: Array | float) -> Terms:
    bits = np.minimum([exact_bits(grid, fields) for grid in grids], most_bits).astype(np.int64)
    multipliers = []
    for grid, of_grid in zip(grids, bits.tolist(), strict=True):
        is_exact = of_grid == exact_bits(grid, fields)
        multiplier = 1 << KEY_BITS - of_grid if is_exact else _GOLDEN
        for axis in grid:
            multipliers.append(multiplier % 2**KEY_BITS)
            multiplier *= axis.size(fields) if is_exact else axis.size(fields) | 1
    axes = np.array([axis for grid in grids for axis in grid], np.uint32).reshape(-1, len(Axis._fields))
    return Terms(
        first_axes=np.cumsum([0, *map(len, grids)]),
        fields=axes[:, 0].copy(),
        n_bins=axes[:, 1].copy(),
        offsets=axes[:, 2].copy(),
        multipliers=np.array(multipliers, np.uint32),
        bits=bits,
        values=np.full(len(grids), values, float),
    )
