"""How many features a column of text gets."""

from collections import Counter
from collections.abc import Mapping

from rpdask.maps.encoder import Column, level_places, other_spellings

MAX_LEVELS = 256  # a column with more values is hashed, so that its description has a limit
WORD_BITS, NGRAM_BITS = 18, 20  # a vocabulary seldom passes 100,000 words that matter, but has many more pairs
# One value in 16 then shares its bucket. Past the first size, weights cost more memory than that gains.
_BUCKETS_A_VALUE, _GENEROUS_WIDTH, _LEAST_BUCKETS_A_VALUE, _MOST_BUCKETS = 16, 2**20, 2, 2**22


def hashed_column(name: str, n_values: int, bits: int | None = None) -> Column:
    wanted = min(_BUCKETS_A_VALUE * n_values, max(_GENEROUS_WIDTH, _LEAST_BUCKETS_A_VALUE * n_values), _MOST_BUCKETS)
    return {"name": name, "kind": "hashed", "width": 1 << (bits or (wanted - 1).bit_length())}


def category_column(name: str, counts: Mapping[str, int]) -> Column:
    """Return the column for values that so many rows have. It notes the places of the ``rare`` ones, with one row."""
    merged = Counter[str]()
    for level, count in counts.items():
        merged[min([level, *sorted(other_spellings(level) & counts.keys())], key=len)] += count
    if len(merged) > MAX_LEVELS:
        return hashed_column(name, len(merged))
    levels = sorted(merged)
    rare = [place for place, level in enumerate(levels) if merged[level] < 2]
    return {"name": name, "kind": "text", "width": len(levels), "levels": levels} | ({"rare": rare} if rare else {})


def joined_categories(old: Column, new: Column) -> Column:
    """Return the column that has the levels of both. The old ones keep their spelling."""
    counts = Counter[str]()
    places = level_places(old)
    for column in old, new:
        rare = set(column.get("rare", ()))
        for place, level in enumerate(column["levels"]):
            counts[old["levels"][places[level]] if level in places else level] += 1 if place in rare else 2
    return category_column(old["name"], counts)
