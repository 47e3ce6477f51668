"""Finding columns by their names, as people type them."""

import re
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Sequence
from difflib import get_close_matches

from rpdask.errors import InputError

ColumnName = str | int
_COPY_NUMBER = re.compile(r"[-.]\d+$")


def folded(name: object) -> str:
    """Return a name without its case, its surrounding spaces, and the comment sign that may begin a header."""
    bare = str(name).strip()
    return (bare.removeprefix("#").lstrip() or bare).casefold()


def natural_order(name: object) -> tuple[list[list[int | str]], str]:
    """Return a sort key by which ``part.2`` comes before ``part.10``."""
    levels = (re.split(r"([0-9]+)", level) for level in str(name).split("/"))
    return [[int(run) if index % 2 else run for index, run in enumerate(runs)] for runs in levels], str(name)


def find_column(wanted: ColumnName, names: Sequence[str]) -> int:
    """Return the index of a column: by its exact name, else by its folded name, else by its position from 0."""
    if isinstance(wanted, str):
        for normalise in str, folded:
            matches = [index for index, name in enumerate(names) if normalise(name) == normalise(wanted)]
            if len(matches) > 1:
                raise InputError(f"Several columns are named {wanted!r}. Give its position instead: one of {matches}.")
            if matches:
                return matches[0]
    if str(wanted).removeprefix("-").isdecimal() and -len(names) <= int(wanted) < len(names):
        return int(wanted) % len(names)
    originals = {folded(name): name for name in names}
    nearest = [originals[name] for name in get_close_matches(folded(wanted), originals, n=3, cutoff=0.4)] or names[:5]
    raise InputError(f"There is no column {wanted!r}. The nearest names: {', '.join(map(repr, nearest))}.")


def match(names: Iterable[object], wanted: Iterable[object]) -> dict[int, int]:
    """Map indices in ``names`` to indices in ``wanted``: by exact names first, then by folded ones.

    Repeated names pair up in their order, also where one side has made them unique as ``A-1`` or ``A.1``.
    """
    sides = list(names), list(wanted)
    left, right = (dict(enumerate(side)) for side in sides)  # those that have no partner yet
    pairs = {}

    def pair_up(normalise: Callable[[object], str]) -> None:
        free = defaultdict[str, deque[int]](deque)
        for index, name in right.items():
            free[normalise(name)].append(index)
        for index, name in list(left.items()):
            if candidates := free[normalise(name)]:
                pairs[index] = candidates.popleft()
                del left[index], right[pairs[index]]

    pair_up(str)
    pair_up(folded)
    if left and right:
        repeated = {name for side in sides for name, count in Counter(map(folded, side)).items() if count > 1}
        pair_up(lambda name: bare if (bare := _COPY_NUMBER.sub("", folded(name))) in repeated else folded(name))
    return dict(sorted(pairs.items()))
