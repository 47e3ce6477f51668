"""Which problems share the rows that the driver holds."""

from collections.abc import Iterator
from typing import TypeVar

import numpy as np

from rpdask.native.jit import Array

Name = TypeVar("Name")


def _union(a: Array, b: Array) -> Array:
    """Of sorted rows. A stable sort merges the two runs, where ``union1d`` would hash them."""
    both = np.sort(np.concatenate([a, b]), kind="stable")
    return both[np.append(True, both[1:] != both[:-1])]


def held_together(samples: dict[Name, Array], most_rows: int) -> Iterator[tuple[list[Name], Array]]:
    """Groups of problems whose working sets fit on the driver together, and the rows that each group needs."""
    group: list[Name] = []
    rows = np.empty(0, np.int64)
    for name, own in samples.items():
        joined = rows if np.array_equal(rows, own) else _union(rows, own)
        if group and len(joined) > most_rows:
            yield group, rows
            group, joined = [], own
        group, rows = [*group, name], joined
    yield group, rows
