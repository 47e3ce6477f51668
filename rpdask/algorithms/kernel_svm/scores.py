"""Bringing a block's state up to date with the multipliers that changed.

Classes are learnt in pairs. A row's state is, against each other class, its ``beta = sign * alpha`` and then its
score without the intercept. In a pair, the earlier class is the positive one.
"""

from typing import NamedTuple

import numpy as np

from rpdask.algorithms.kernel_svm.cache import Room, Shelf
from rpdask.engine.blocks import Block
from rpdask.maps.kernels import Kernel
from rpdask.native.jit import Array, Matrix, row_by_row
from rpdask.native.matrices import stack_rows
from rpdask.native.rows import group_sums

_ROWS_OF_A_CLASS = 48  # with fewer in a block, products of each class on its own are too small to be fast
_ROWS_OF_A_SHELF = 4096  # their scores stay in the first-level cache, and their tiles are small


class Changes(NamedTuple):
    """The sorted rows whose multipliers changed. The last two have a column for each opposing class."""

    rows: Array
    y: Array
    landmarks: Matrix
    beta: Array
    change: Array


def joined(parts: list[Changes]) -> Changes:
    """Of different pairs. So a row that is in several meets other opponents in each."""
    if len(parts) == 1:
        return parts[0]
    rows, y, landmarks, beta, change = map(stack_rows, zip(*parts, strict=True))
    rows, firsts, places = np.unique(rows, return_index=True, return_inverse=True)
    beta, change = (group_sums(own, np.ones(len(own)), places, len(rows)) for own in (beta, change))
    return Changes(rows, y[firsts], landmarks[firsts], beta, change)


def update_state(block: Block, changes: Changes, kernel: Kernel, room: Room) -> None:
    """Store the new multipliers of this block's rows, and add what all the changes do to its scores."""
    if not len(changes.rows):
        return
    n_classes = changes.beta.shape[1]
    first, last = np.searchsorted(changes.rows, [block.start, block.start + len(block.y)])
    place, opponent = np.nonzero(changes.change[first:last])
    block.state[changes.rows[first + place] - block.start, opponent] = changes.beta[first + place, opponent]
    y = changes.y.astype(np.int64)
    for shelf in _shelves(block, n_classes, room):
        # A class needs the kernel only with rows that changed in its own pairs.
        needed = changes.change[:, shelf.classes].any(axis=1) | np.isin(y, shelf.classes)
        scores = np.zeros((n_classes, len(shelf.own)))
        for tile, lines, places in shelf.lines_for(kernel, block.X, changes.rows, changes.landmarks, needed):
            _add_scores(tile, lines, places, y, changes.change, shelf.classes, shelf.class_edges, scores)
        block.state[shelf.own, n_classes:] += scores.T


def _shelves(block: Block, n_classes: int, room: Room) -> list[Shelf]:
    entries = block.memo.entries if block.memo and room.landmarks else {}
    if block.start not in entries:
        order = np.argsort(block.y, kind="stable")
        classes = np.split(order, np.flatnonzero(np.diff(block.y[order])) + 1)
        groups = classes if n_classes > 2 and len(order) >= _ROWS_OF_A_CLASS * len(classes) else [order]
        parts = (part for own in groups for part in np.array_split(own, -(-len(own) // _ROWS_OF_A_SHELF)))
        entries[block.start] = [Shelf(block, part, room) for part in parts]
    return entries[block.start]


@row_by_row
def _add_scores(
    K: Array, lines: Array, places: Array, y: Array, change: Array, classes: Array, class_edges: Array, scores: Array
) -> None:
    """A row's score against a class moves with that class's landmarks, and with those of its own."""
    for number, place in enumerate(places):
        for group, code in enumerate(classes):
            first, last = class_edges[group], class_edges[group + 1]
            values = K[lines[number], first:last]
            if code != y[place]:
                _add(change[place, code], values, scores[y[place], first:last])
                continue
            for opponent in range(len(scores)):
                _add(change[place, opponent], values, scores[opponent, first:last])


@row_by_row
def _add(factor: float, values: Array, scores: Array) -> None:
    for i in range(len(values) if factor else 0):
        scores[i] += factor * values[i]
