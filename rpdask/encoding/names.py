"""Finding columns by their names, as people spell them."""

import re
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Sequence
from difflib import get_close_matches
from typing import Any

from rpdask.errors import InputError

ColumnName = str | int
_COPY_NUMBER = re.compile(r"[-.]\d+$")


def folded(name: object) -> str:
    """Without the comment sign that a header's first name may have."""
    bare = str(name).strip()
    return (bare.removeprefix("#").lstrip() or bare).casefold()


def natural_order(name: object) -> list[Any]:
    """A key by which ``part.2`` comes before ``part.10``."""
    pieces = (re.split(r"([0-9]+)", own) for own in str(name).split("/"))
    return [[[int(piece) if at % 2 else piece for at, piece in enumerate(own)] for own in pieces], str(name)]


def find_column(wanted: ColumnName, names: Sequence[str]) -> int:
    """By exact name, by name without regard to case and surrounding spaces, or by position from 0."""
    for normalise in (str, folded) if isinstance(wanted, str) else ():
        matches = [place for place, name in enumerate(names) if normalise(name) == normalise(wanted)]
        if len(matches) > 1:
            raise InputError(f"Several columns are named {wanted!r}. Give its position instead: one of {matches}.")
        if matches:
            return matches[0]
    if str(wanted).removeprefix("-").isdecimal() and -len(names) <= int(wanted) < len(names):
        return int(wanted) % len(names)
    spellings = {folded(name): name for name in names}
    nearest = [spellings[name] for name in get_close_matches(folded(wanted), spellings, 3, 0.4)] or list(names[:5])
    raise InputError(f"There is no column {wanted!r}. The nearest names: {', '.join(map(repr, nearest))}.")


def match(names: Iterable[Any], wanted: Iterable[Any]) -> dict[int, int]:
    """From places in ``names`` to places in ``wanted``: exact spellings first, then without regard to case.

    Repeated names pair up in their order, also where one side has made them unique as ``A-1`` or ``A.1``.
    """
    left, right, pairs = dict(enumerate(names)), dict(enumerate(wanted)), {}
    every = [*left.values()], [*right.values()]

    def pair_up(normalise: Callable[[Any], str]) -> None:
        free = defaultdict[str, deque[int]](deque)
        for place, name in right.items():
            free[normalise(name)].append(place)
        for place, name in list(left.items()):
            if candidates := free[normalise(name)]:
                pairs[place] = candidates.popleft()
                del left[place], right[pairs[place]]

    pair_up(str)
    pair_up(folded)
    if left and right:
        repeated = {name for side in every for name, count in Counter(map(folded, side)).items() if count > 1}
        pair_up(lambda name: bare if (bare := _COPY_NUMBER.sub("", folded(name))) in repeated else folded(name))
    return dict(sorted(pairs.items()))


MISSING = ["", "NA", "N/A", "n/a", "na", "NaN", "nan", "NAN", "null", "NULL", "Null", "None", "?", "#N/A", "-", "."]
