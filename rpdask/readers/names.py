"""Finding columns by their names, as people spell them."""

from collections import defaultdict, deque
from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from typing import Any

from rpdask.errors import InputError

ColumnName = str | int


def folded(name: object) -> str:
    return str(name).strip().casefold()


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

    Repeated names pair up in their order.
    """
    left, right, pairs = dict(enumerate(names)), dict(enumerate(wanted)), {}
    for normalise in str, folded:
        free = defaultdict[str, deque[int]](deque)
        for place, name in right.items():
            free[normalise(name)].append(place)
        for place, name in list(left.items()):
            if candidates := free[normalise(name)]:
                pairs[place] = candidates.popleft()
                del left[place], right[pairs[place]]
    return dict(sorted(pairs.items()))
