"""Any number of queries, as many at a time as one pass takes."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from rpdask.algorithms.neighbours.index import Index
from rpdask.engine.outputs import in_order
from rpdask.engine.rows import Rows
from rpdask.native.jit import Array, Matrix
from rpdask.native.matrices import slice_rows, stack_rows


class Found(NamedTuple):
    start: int
    """The number of the first query."""
    distances: Array
    rows: Array
    n_measured: int


def search(index: Index, queries: Rows | None, count: int) -> Iterator[Found]:
    """With no queries, each row is one, and is left out of its own answer."""
    source, start = queries or index.given, 0
    with index.ready_for(source, count) as index:
        blocks = (batch.X for batch in in_order(replace(source, obs={}), "queries"))
        for X in _regrouped(blocks, index.queries_a_pass(source, count)):
            squares, rows, n_measured = index.nearest(X, count + (queries is None))
            rows = index.data.given_numbers(rows.ravel()).reshape(rows.shape)
            if queries is None:
                itself = rows == start + np.arange(len(rows))[:, None]
                itself[:, -1] |= ~itself.any(axis=1)  # so many copies came before it
                squares, rows = (own[~itself].reshape(-1, count) for own in (squares, rows))
            yield Found(start, squares / 2 if index.of_angles else np.sqrt(squares), rows, n_measured)
            start += len(rows)


def _regrouped(blocks: Iterable[Matrix], height: int) -> Iterator[Matrix]:
    parts, room = list[Matrix](), height
    for X in blocks:
        while X.shape[0] >= room:
            yield stack_rows([*parts, slice_rows(X, 0, room)])
            X, parts, room = slice_rows(X, room, X.shape[0]), [], height
        parts, room = [*parts, X], room - X.shape[0]
    if room < height:
        yield stack_rows(parts)
