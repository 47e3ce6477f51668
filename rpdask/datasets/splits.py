"""Choosing rows to hold out. Each choice is random, seeded, and keeps the classes' shares."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from rpdask.datasets.selection import group_of
from rpdask.datasets.subsets import PIECE_ROWS, Mask, Subset, pieces
from rpdask.engine.rows import Rows
from rpdask.engine.sources import Constant, InMemory, RowSource
from rpdask.engine.targets import Target
from rpdask.errors import InputError
from rpdask.native.jit import Array
from rpdask.native.random import stream, uniforms
from rpdask.runtime.graph import Graph, call

Parts = RowSource
"""For each held-out row, the number of its part."""
N_PARTS = 10  # of held-out rows. A choice is made on all but one, which is nearly as good as on all.


def _strata(data: Rows) -> tuple[Iterator[Array], Array]:
    """Return each row's stratum, in pieces, and their sizes. Rows without a label are stratum 0."""
    labels = None if data.tagged else data.labels
    codes, counts = (labels.codes, labels.counts) if labels else (Constant(data.n_rows, -1), np.empty(0, int))
    sizes = np.array([data.n_rows - counts.sum(), *counts])
    return (1 + piece.astype(np.int32) for piece in pieces(codes)), sizes


def _shuffled(strata: Iterator[Array], n_strata: int, seed: int) -> Iterator[tuple[Array, Array, Array, Array]]:
    """Yield each piece's strata, its rows' random ranks in those, and their sizes before and after it."""
    before = np.zeros(n_strata, np.int64)
    for number, piece in enumerate(strata):
        order = np.argsort(uniforms(stream(seed, "split"), number * PIECE_ROWS + np.arange(len(piece))))
        order = order[np.argsort(piece[order], kind="stable")]
        counts = np.bincount(piece, minlength=n_strata)
        ranks = np.empty(len(piece), np.int64)
        ranks[order] = np.arange(len(piece)) - np.repeat(np.cumsum(counts) - counts, counts)
        after = before + counts
        yield piece, ranks, before, after
        before = after


def held_out(data: Rows, share: float, seed: int) -> Mask:
    """``share`` of each class, which leaves every class at least one row."""
    strata, sizes = _strata(data)
    quotas = np.minimum(np.diff(np.rint(np.cumsum(sizes) * share), prepend=0), np.maximum(sizes - 1, 0))
    rates = quotas / np.maximum(sizes, 1)
    return Mask(
        ranks < (np.rint(after * rates) - np.rint(before * rates))[piece]
        for piece, ranks, before, after in _shuffled(strata, len(sizes), seed)
    )


def fold(data: Rows, number: int, n_folds: int, seed: int) -> Mask:
    """A class of one row is in no fold."""
    strata, sizes = _strata(data)
    return Mask(
        ((before[piece] + ranks + piece) % n_folds == number) & (sizes[piece] > 1)
        for piece, ranks, before, _ in _shuffled(strata, len(sizes), seed)
    )


def by_class(labels: Target, classes: Array, theirs: Mask, others: Mask) -> Mask:
    """One mask for the rows of the classes that are marked, and another for the rest."""
    marked = np.append(classes, False)
    starts = range(0, theirs.length, PIECE_ROWS)
    return Mask(
        np.where(marked[codes], theirs.bits(start, start + len(codes)), others.bits(start, start + len(codes)))
        for start, codes in zip(starts, pieces(labels.codes), strict=True)
    )


def _named(groups: Array) -> tuple[list[str], Array]:
    """Return the different groups, and each row's index among them. Missing cells count as one group."""
    cells, indices = np.unique(groups.astype(str) if groups.dtype == object else groups, return_inverse=True)
    names, merged = np.unique(np.array(list(map(group_of, cells.tolist())), object), return_inverse=True)
    return names.tolist(), merged[indices]


def _count_groups(data: Rows, groups: RowSource, seed: int) -> tuple[list[Any], Counter[Any], dict[Any, int]]:
    """Return the groups in random order, their rows, and the class that each holds most of."""
    strata, sizes = _strata(data)
    cells = Counter[tuple[Any, int]]()
    for piece, (names, indices) in zip(strata, map(_named, pieces(groups)), strict=True):
        found, counts = np.unique(indices * len(sizes) + piece, return_counts=True)
        pairs = (divmod(cell, len(sizes)) for cell in found.tolist())
        cells.update({(names[index], stratum): n for (index, stratum), n in zip(pairs, counts.tolist(), strict=True)})
    n_rows = Counter[Any]()
    main_class = dict[Any, int]()
    for (name, stratum), count in sorted(cells.items(), key=lambda cell: cell[1] / sizes[cell[0][1]]):
        n_rows[name] = n_rows[name] + count
        main_class[name] = stratum
    if len(n_rows) < 2:
        raise InputError("All rows are in one group, so none can be held out.")
    shuffled = sorted(n_rows)
    return (
        [shuffled[i] for i in np.argsort(uniforms(stream(seed, "split"), np.arange(len(shuffled))))],
        n_rows,
        main_class,
    )


def _rows_of(groups: RowSource, chosen: set[Any]) -> Mask:
    return Mask(np.array([name in chosen for name in names])[indices] for names, indices in map(_named, pieces(groups)))


def held_out_groups(data: Rows, groups: RowSource, share: float, seed: int) -> Mask:
    """Whole groups, with about ``share`` of the rows. One is taken whenever the held-out side falls behind."""
    shuffled, n_rows, main_class = _count_groups(data, groups, seed)
    chosen = set()
    owed = 0.0
    for name in sorted(shuffled, key=main_class.__getitem__):
        owed += share * n_rows[name]
        if owed >= n_rows[name] / 2:
            chosen.add(name)
            owed -= n_rows[name]
    if len(chosen) in (0, len(shuffled)):  # each side needs a group
        chosen ^= {shuffled[0]}
    return _rows_of(groups, chosen)


def group_folds(data: Rows, groups: RowSource, n_folds: int, seed: int) -> list[Mask]:
    """Class by class, and from the largest down, each group joins the fold that has the fewest rows."""
    shuffled, n_rows, main_class = _count_groups(data, groups, seed)
    if len(shuffled) < n_folds:
        raise InputError(f"{n_folds} folds need as many groups, but there are only {len(shuffled)}.")
    folds = [set[Any]() for _ in range(n_folds)]
    sizes = [0] * n_folds
    for name in sorted(shuffled, key=lambda name: (main_class[name], -n_rows[name])):
        smallest = sizes.index(min(sizes))
        folds[smallest].add(name)
        sizes[smallest] += n_rows[name]
    return [_rows_of(groups, chosen) for chosen in folds]


class PartsInTurn(RowSource):
    """For each row the number of a part: 0, 1, 2 and so on, again and again."""

    def __init__(self, n_rows: int) -> None:
        self.n_rows = n_rows

    def part(self, start: int, stop: int) -> Any:
        return call(_in_turn, start, stop)


def _in_turn(start: int, stop: int) -> Array:
    return (np.arange(start, stop) % N_PARTS).astype(np.uint8)


def parts_of_groups(groups: RowSource, masks: Sequence[Mask]) -> tuple[list[RowSource], int]:
    """Assign whole groups to the parts in turn. Return the parts of each mask's rows, and the number of groups."""
    numbers: dict[str, int] = {}
    columns: list[RowSource] = []
    for mask in masks:
        parts = []
        for names, indices in map(_named, pieces(Subset(groups, mask))):
            of_groups = [numbers.setdefault(name, len(numbers)) % N_PARTS for name in names]
            parts.append(np.array(of_groups, np.uint8)[indices])
        columns.append(InMemory(np.concatenate(parts)))
    return columns, len(numbers)


class _LabelsAndParts(RowSource):
    def __init__(self, codes: RowSource, parts: Parts) -> None:
        self.columns = codes, parts
        self.n_rows = codes.n_rows
        self.row_bytes = codes.row_bytes

    def graph(self) -> Graph:
        return self.columns[0].graph() | self.columns[1].graph()

    def part(self, start: int, stop: int) -> Any:
        return call(_side_by_side, *(column.part(start, stop) for column in self.columns))


def _side_by_side(codes: Array, parts: Array) -> Array:
    return np.column_stack([codes, parts])


def with_parts(data: Rows, parts: Parts) -> Rows:
    """Return the rows with the number of each one's part after its label, so that a pass can tell the parts apart."""
    return replace(data, labels=replace(data.labelled, codes=_LabelsAndParts(data.labelled.codes, parts)))
