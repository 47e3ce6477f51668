"""How many features a column of text gets."""

from collections.abc import Collection

from rpdask.maps.encoder import Column

MAX_LEVELS = 256  # a column with more values is hashed, so that its description has a limit
WORD_BITS, NGRAM_BITS = 18, 20  # a vocabulary seldom passes 100,000 words that matter, but has many more pairs
# One value in 16 then shares its bucket. Past the first size, weights cost more memory than that gains.
_BUCKETS_A_VALUE, _GENEROUS_WIDTH, _LEAST_BUCKETS_A_VALUE, _MOST_BUCKETS = 16, 2**20, 2, 2**22


def hashed_column(name: str, n_values: int, bits: int | None = None) -> Column:
    wanted = min(_BUCKETS_A_VALUE * n_values, max(_GENEROUS_WIDTH, _LEAST_BUCKETS_A_VALUE * n_values), _MOST_BUCKETS)
    return {"name": name, "kind": "hashed", "width": 1 << (bits or (wanted - 1).bit_length())}


def category_column(name: str, levels: Collection[str]) -> Column:
    if len(levels) > MAX_LEVELS:
        return hashed_column(name, len(levels))
    return {"name": name, "kind": "text", "width": len(levels), "levels": sorted(levels)}
