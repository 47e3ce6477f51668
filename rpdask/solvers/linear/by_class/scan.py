"""The scan: score all rows for a batch of classes, add up each one's loss, and list the rows nearest its wrong side.

A class has two *lists*: number ``2 * class`` for its negative rows, and the next for its positive ones.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from rpdask.engine.partitions import Block
from rpdask.engine.targets import Target
from rpdask.native.jit import Array, inlined, row_by_row
from rpdask.transforms.sparse_scores import SparseScores

_TILE_SCORES = 2**16  # stay in the second-level cache


class ScanRequest(NamedTuple):
    scores: SparseScores
    kind: type[Target]
    class_costs: Array
    columns: Array
    """For each class of the rows, its column of the scores, or -1."""
    sizes: Array
    """The most rows of each list."""
    least_violations: Array
    """For each list."""
    tie_width: float


class Shortlists(NamedTuple):
    """For each list, rows with about the greatest violations of the margin, in no order."""

    starts: Array
    stops: Array
    cuts: Array
    """A row needs this violation to get in. It rises whenever the list is full."""
    rows: Array
    violations: Array

    @classmethod
    def empty(cls, sizes: Array, least_violations: Array) -> "Shortlists":
        starts = np.append(0, np.cumsum(sizes))
        rows = np.empty(starts[-1], np.int64)
        return cls(starts, starts[:-1].copy(), least_violations.astype(float), rows, np.empty(len(rows)))

    def of_list(self, number: int) -> Array:
        return self.rows[self.starts[number] : self.stops[number]]


class Findings(NamedTuple):
    losses: Array
    """For each side and class, without that side's cost."""
    n_tied: Array
    """For each side and class, the rows that lie on the other side's margin."""
    shortlists: Shortlists

    def merged(self, other: "Findings") -> "Findings":
        shortlists = Shortlists._make(map(np.array, self.shortlists))
        _enter_all(shortlists, Shortlists._make(map(np.array, other.shortlists)))
        return Findings(self.losses + other.losses, self.n_tied + other.n_tied, shortlists)


class LabelledBlock(NamedTuple):
    block: Block
    row_costs: Array
    starts: Array
    classes: Array
    """With ``starts``: each row's class or tags."""

    @classmethod
    def of(cls, block: Block, kind: type[Target], class_costs: Array) -> "LabelledBlock":
        return cls(block, block.row_weights * kind.costs_by_row(block.y, class_costs), *kind.listed(block.y))


def scan_blocks(blocks: Iterable[Block], request: ScanRequest) -> Findings:
    return scan((LabelledBlock.of(block, request.kind, request.class_costs) for block in blocks), request)


def scan(blocks: Iterable[LabelledBlock], request: ScanRequest) -> Findings:
    width = request.scores.width
    shortlists = Shortlists.empty(request.sizes, request.least_violations)
    found = Findings(np.zeros((2, width)), np.zeros((2, width), np.int64), shortlists)
    tile = np.empty((max(1, _TILE_SCORES // width), width))
    columns = np.array(request.columns)
    for block, *labels in blocks:
        for first in range(0, len(block.y), len(tile)):
            scores = tile[: len(block.y) - first]
            request.scores.write(block.X, first, scores)
            _judge(scores, first, block.start, tuple(labels), columns, request.tie_width, found)
    return found


@row_by_row
def _judge(
    scores: Array, first: int, block_start: int, labels: Any, columns: Array, tie_width: float, found: Findings
) -> None:
    row_costs, starts, classes = labels
    losses, n_tied, shortlists = found
    for row in range(first, first + len(scores)):
        of_row = scores[row - first]
        cost = row_costs[row]
        for label in range(starts[row], starts[row + 1]):
            column = columns[classes[label]]
            if column >= 0:
                violation = 1 - of_row[column]
                losses[1, column] += cost * max(violation, 0.0)
                n_tied[1, column] += abs(violation - 2) < tie_width
                if violation >= shortlists.cuts[2 * column + 1]:
                    _enter(shortlists, 2 * column + 1, block_start + row, violation)
                of_row[column] = -np.inf
        for column in range(len(of_row)):
            violation = 1 + of_row[column]
            losses[0, column] += cost * violation if violation > 0 else 0.0
            n_tied[0, column] += abs(violation - 2) < tie_width
        for column in range(len(of_row)):
            if 1 + of_row[column] >= shortlists.cuts[2 * column]:
                _enter(shortlists, 2 * column, block_start + row, 1 + of_row[column])


@inlined
def _enter(shortlists: Shortlists, number: int, row: int, violation: float) -> None:
    if shortlists.stops[number] == shortlists.starts[number + 1]:
        _drop_those_below_the_mean(shortlists, number)
    shortlists.rows[shortlists.stops[number]] = row
    shortlists.violations[shortlists.stops[number]] = violation
    shortlists.stops[number] += 1


@row_by_row
def _drop_those_below_the_mean(shortlists: Shortlists, number: int) -> None:
    """If all are alike, the later half goes."""
    start = shortlists.starts[number]
    stop = shortlists.stops[number]
    total = 0.0
    for position in range(start, stop):
        total += shortlists.violations[position]
    mean = total / (stop - start)
    kept = start
    for position in range(start, stop):
        violation = shortlists.violations[position]
        shortlists.rows[kept] = shortlists.rows[position]
        shortlists.violations[kept] = violation
        kept += violation > mean
    shortlists.stops[number] = kept if start < kept < stop else (start + stop) // 2
    shortlists.cuts[number] = max(shortlists.cuts[number], mean + 1e-12)


@row_by_row
def _enter_all(shortlists: Shortlists, others: Shortlists) -> None:
    for number in range(len(others.stops)):
        for position in range(others.starts[number], others.stops[number]):
            if others.violations[position] >= shortlists.cuts[number]:
                _enter(shortlists, number, others.rows[position], others.violations[position])
