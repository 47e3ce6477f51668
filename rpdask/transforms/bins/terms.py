"""Terms. Each is a grid over one field or several, and puts every row in one *bucket*:

    bin of a field = (code * n_bins + offset) // 256
    bucket         = the top ``bits`` of  sum(multiplier * bin)  mod 2^32

A small grid has multipliers that give each cell its own bucket. Those of a large one are random, which hashes it.
Only the buckets that training rows have filled become features.

Rahimi and Recht (2007), "Random features for large-scale kernel machines", section 4.
"""

from typing import NamedTuple

import numpy as np

from rpdask.native.bitmaps import WORD_BITS, Bitmap, rank_of
from rpdask.native.jit import Array, compiled, inlined, row_by_row

RANK_BITS = 8
KEY_BITS = 32
TILE_ROWS = 512  # whose features for all terms stay in the cache until they are written


class Terms(NamedTuple):
    """The axes of all, one term's after the other's."""

    first_axes: Array
    """For each term, and then the number of all."""
    fields: Array
    n_bins: Array
    """Over all ranks. With 256, each code has its own."""
    offsets: Array
    multipliers: Array
    bits: Array
    """For each term, as is the next."""
    values: Array
    """Of its indicator. A larger one is penalised less."""

    @property
    def first_buckets(self) -> Array:
        """Of each term among all, and then the number of all. Each begins with a whole word of a bitmap."""
        return np.append(0, np.cumsum(np.maximum(1 << self.bits.astype(np.int64), WORD_BITS)))

    def fields_of(self, term: int) -> list[int]:
        return self.fields[self.first_axes[term] : self.first_axes[term + 1]].tolist()


class FilledBuckets(NamedTuple):
    """Finds the number of a bucket among those that are features."""

    first_buckets: Array
    bitmap: Bitmap

    @classmethod
    def of(cls, terms: Terms, bitmap: Array) -> "FilledBuckets":
        return cls(terms.first_buckets, Bitmap.of_words(np.array(bitmap).view("<u8")))


@inlined
def axis_key(terms: Terms, axis: int, code: int) -> np.uint32:
    """Return what this code adds to the sum."""
    scaled = np.uint32(np.uint32(code) * terms.n_bins[axis] + terms.offsets[axis])
    return np.uint32(np.uint32(scaled >> RANK_BITS) * terms.multipliers[axis])


@inlined
def bucket_of(terms: Terms, term: int, key: int) -> np.uint32:
    return np.uint32(np.uint32(key) >> np.uint32(KEY_BITS - terms.bits[term]))


@inlined
def cell_of(filled: FilledBuckets, term: int, bucket: int) -> int:
    """Return the bucket's number among the filled ones, or -1."""
    return rank_of(filled.bitmap, filled.first_buckets[term] + bucket)


@row_by_row
def write_buckets(terms: Terms, term: int, codes: Array, first_row: int, buckets: Array) -> None:
    """Write those of the rows from ``first_row`` on."""
    for row in range(len(buckets)):
        buckets[row] = 0
    for axis in range(terms.first_axes[term], terms.first_axes[term + 1]):
        of_field = codes[terms.fields[axis], first_row:]
        for row in range(len(buckets)):
            buckets[row] += axis_key(terms, axis, of_field[row])
    for row in range(len(buckets)):
        buckets[row] = bucket_of(terms, term, buckets[row])


@compiled
def count_rows(terms: Terms, first_buckets: Array, codes: Array, counts: Array) -> None:
    """Add these rows to the counts of all buckets. Those stop at the largest that they can hold."""
    buckets = np.empty(codes.shape[1], np.uint32)
    most = np.iinfo(counts.dtype).max
    for term in range(len(terms.bits)):
        write_buckets(terms, term, codes, 0, buckets)
        of_term = counts[first_buckets[term] :]
        for bucket in buckets:
            of_term[bucket] += of_term[bucket] < most
