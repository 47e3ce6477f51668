"""A set of numbers as a bit for each, in which a member's rank takes two loads to find."""

from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.extending import intrinsic

from rpdask.native.jit import Array, compiled, inlined

WORD_BITS = 64


class Bitmap(NamedTuple):
    words: Array
    n_before: Array
    """The members before each word, and then in all."""

    @classmethod
    def of_words(cls, words: Array) -> "Bitmap":
        return cls(words, np.append(0, np.cumsum(np.bitwise_count(words), dtype=np.int32)).astype(np.int32))

    @classmethod
    def of(cls, members: Array, limit: int) -> "Bitmap":
        """The members may repeat, and must lie below ``limit``."""
        words = np.zeros(limit // WORD_BITS + 1, np.uint64)
        _set_bits(words, members.astype(np.int64, copy=False))
        return cls.of_words(words)

    @property
    def size(self) -> int:
        return int(self.n_before[-1])

    def members(self) -> Array:
        return _members(self)

    def ranks(self, numbers: Array) -> Array:
        return _ranks(self, numbers.astype(np.int64, copy=False))


@intrinsic
def _count_ones(_: Any, word: Any) -> Any:
    return types.uint64(types.uint64), lambda _, builder, __, arguments: builder.ctpop(arguments[0])


@inlined
def rank_of(bitmap: Bitmap, number: int) -> int:
    """Return how many members are smaller, or -1 if it is no member."""
    position = np.uint64(number)
    word = position // np.uint64(WORD_BITS)
    below = bitmap.words[word] << (np.uint64(WORD_BITS - 1) - position % np.uint64(WORD_BITS))
    is_member = np.int64(below >> np.uint64(WORD_BITS - 1))
    return is_member * (bitmap.n_before[word] + np.int64(_count_ones(below))) - 1


@compiled
def _set_bits(words: Array, members: Array) -> None:
    for member in members:
        words[member // WORD_BITS] |= np.uint64(1) << np.uint64(member % WORD_BITS)


@compiled
def _members(bitmap: Bitmap) -> Array:
    members = np.empty(bitmap.n_before[-1], np.int64)
    for number, word in enumerate(bitmap.words):
        for rank in range(bitmap.n_before[number], bitmap.n_before[number + 1]):
            rest = word & (word - np.uint64(1))
            members[rank] = WORD_BITS * number + np.int64(_count_ones((word ^ rest) - np.uint64(1)))
            word = rest
    return members


@compiled
def _ranks(bitmap: Bitmap, numbers: Array) -> Array:
    ranks = np.empty(len(numbers), np.int32)
    for index, number in enumerate(numbers):
        ranks[index] = rank_of(bitmap, number)
    return ranks
