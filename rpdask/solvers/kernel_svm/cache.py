"""The cache of kernel values, and its two uses: updating the rows' scores, and a working set's Gram matrix.

Most multipliers that change in a round have changed before. So each block keeps, while there is room, its rows' kernel
values with those *landmarks*.
"""

from collections.abc import Callable, Iterable, Iterator
from math import ceil
from typing import Any, NamedTuple

import numpy as np

from rpdask.engine.buffers import BlockCache
from rpdask.engine.partitions import Block
from rpdask.engine.persist import cache_bytes
from rpdask.engine.rows import Rows
from rpdask.native.jit import Array, Matrix, row_by_row
from rpdask.native.matrices import stack_rows
from rpdask.native.products import group_sums
from rpdask.native.vectors import LINE_BYTES, prefetch
from rpdask.transforms.kernels import Kernel, Values, tile_height

_MOST_BYTES = 4 * 2**30  # in a process: 17,000 landmarks of 60,000 float32 rows. Each pass reads what it needs of it.
_LEAST_SHARE = 1 / 20  # of the rows. A smaller cache is full after one round, and the fit was faster without it.
_COPIES_OF_PREPARED = 2  # of rows that are ready for products, which spare each pass a tenth
_SHARE_FOR_PREPARED = 1 / 4
_ROWS_OF_A_CLASS = 48  # with fewer in a block, products of each class on its own are too small to be fast
_ROWS_OF_A_CACHE = 4096  # their scores stay in the first-level cache, and their tiles are small
_LEAST_GRAM_ROWS = 2000  # for fewer, searching the cache takes as long as computing the values
_LEAST_GRAM_COLUMNS = 64  # with fewer, copying a value takes as long as computing it
_TRANSPOSED_ROWS = 32  # at a time, within the first-level cache
_LINES_PER_PART = 256  # few enough to share the work evenly among threads


class CacheLimits(NamedTuple):
    n_landmarks: float
    keeps_prepared_rows: bool

    @classmethod
    def of(cls, data: Rows, kernel: Kernel) -> "CacheLimits":
        n_landmarks = cache_bytes(data, _MOST_BYTES) / (data.n_rows * np.dtype(kernel.dtype).itemsize)
        if n_landmarks < _LEAST_SHARE * data.n_rows or kernel.has_panels(data.n_features):
            return cls(0, False)
        prepared = _COPIES_OF_PREPARED * data.n_features
        if data.sparse or prepared > _SHARE_FOR_PREPARED * n_landmarks:
            return cls(n_landmarks, False)
        return cls(n_landmarks - prepared, True)


class Changes(NamedTuple):
    """The sorted rows whose multipliers changed. The last two have a column for each opposing class."""

    rows: Array
    y: Array
    landmarks: Matrix
    beta: Array
    change: Array

    @classmethod
    def joined(cls, parts: list["Changes"]) -> "Changes":
        """Join those of different pairs. So a row that is in several meets other opponents in each."""
        if len(parts) == 1:
            return parts[0]
        rows, y, landmarks, beta, change = map(stack_rows, zip(*parts, strict=True))
        rows, firsts, groups = np.unique(rows, return_index=True, return_inverse=True)
        beta, change = (group_sums(values, np.ones(len(values)), groups, len(rows)) for values in (beta, change))
        return cls(rows, y[firsts], landmarks[firsts], beta, change)


class _Tile(NamedTuple):
    """A line of kernel values for each of the landmarks with these row numbers."""

    landmarks: Array
    values: Array

    def among(self, rows: Array) -> tuple[Array, Array]:
        """Return the lines whose landmarks are among the sorted ``rows``, and their indices there."""
        indices = np.searchsorted(rows, self.landmarks).clip(max=len(rows) - 1)
        lines = np.flatnonzero(rows[indices] == self.landmarks)
        return lines, indices[lines]


class KernelCache:
    """The kernel values of some of a block's rows, which are sorted by class."""

    def __init__(self, block: Block, members: Array, limits: CacheLimits) -> None:
        self.members = members
        self.rows = block.start + members
        self.limits = limits
        self.classes, firsts = np.unique(block.y[members].astype(np.int64), return_index=True)
        self.class_edges = np.append(firsts, len(members))
        self.tiles: list[_Tile] = []
        self._prepared: Values | None = None
        self._prepared_bytes = 0

    def __sizeof__(self) -> int:
        return self._prepared_bytes + sum(tile.values.nbytes for tile in self.tiles)

    def tiles_for(
        self, kernel: Kernel, X: Matrix, changes: Changes, needed: Array
    ) -> Iterator[tuple[Array, Array, Array]]:
        """Yield kernel values that together cover the ``needed`` of the changed rows. X is the block.

        With each come the lines of it that serve, and which changes those are. What is lacking is computed.
        """
        lacking = needed.copy()
        for tile in self.tiles:
            lines, indices = tile.among(changes.rows)
            serve = lacking[indices]
            lacking[indices] = False
            yield tile.values, lines[serve], indices[serve]
        new = np.flatnonzero(lacking)
        if not len(new):
            return
        values_with = self._prepared or kernel.against(X, self.members)
        if self.limits.keeps_prepared_rows:
            self._prepared = values_with
            self._prepared_bytes = _COPIES_OF_PREPARED * len(self.members) * X[0].nbytes
        for indices in np.array_split(new, max(1, len(new) // tile_height(len(self.members)))):
            values = values_with(changes.landmarks[indices])
            if sum(len(tile.landmarks) for tile in self.tiles) + len(indices) <= self.limits.n_landmarks:
                self.tiles.append(_Tile(changes.rows[indices], values))
            yield values, np.arange(len(indices)), indices


def apply_changes(
    block: Block, beta: Array, scores: Array, caches: BlockCache, changes: Changes, kernel: Kernel, limits: CacheLimits
) -> None:
    """Store the new multipliers of this block's rows, and add what all the changes do to its scores."""
    if not len(changes.rows):
        return
    first, last = np.searchsorted(changes.rows, [block.start, block.start + len(block.y)])
    index, opponent = np.nonzero(changes.change[first:last])
    beta[changes.rows[first + index] - block.start, opponent] = changes.beta[first + index, opponent]

    n_classes = beta.shape[1]
    y = changes.y.astype(np.int64)
    if kernel.has_panels(block.X.shape[1], n_classes):
        for code in np.unique(block.y).tolist():
            rows = np.flatnonzero(block.y == code)
            coefficients = changes.change * (y == code)[:, None]
            coefficients[np.arange(len(y)), y] = changes.change[:, code]
            needed = coefficients.any(axis=1)
            scores[rows] += kernel.times(block.X[rows], changes.landmarks[needed], coefficients[needed])
        return
    if not caches:
        caches += [KernelCache(block, members, limits) for members in _cached_together(block.y, n_classes)]
    for cache in caches:
        # A class needs the kernel only with rows that changed in its own pairs.
        needed = changes.change[:, cache.classes].any(axis=1) | np.isin(y, cache.classes)
        added = np.zeros((n_classes, len(cache.members)))
        for K, lines, indices in cache.tiles_for(kernel, block.X, changes, needed):
            _add_scores(K, lines, indices, y, changes.change, cache.classes, cache.class_edges, added)
        scores[cache.members] += added.T
    if not limits.n_landmarks:
        caches.clear()


def _cached_together(y: Array, n_classes: int) -> list[Array]:
    order = np.argsort(y, kind="stable")
    classes = np.split(order, np.flatnonzero(np.diff(y[order])) + 1)
    groups = classes if n_classes > 2 and len(order) >= _ROWS_OF_A_CLASS * len(classes) else [order]
    return [part for group in groups for part in np.array_split(group, ceil(len(group) / _ROWS_OF_A_CACHE))]


@row_by_row
def _add_scores(
    K: Array, lines: Array, indices: Array, y: Array, change: Array, classes: Array, class_edges: Array, scores: Array
) -> None:
    """A row's score against a class moves with that class's landmarks, and with those of its own."""
    for number, landmark in enumerate(indices):
        for group, code in enumerate(classes):
            first = class_edges[group]
            last = class_edges[group + 1]
            values = K[lines[number], first:last]
            if code != y[landmark]:
                _add_multiple(change[landmark, code], values, scores[y[landmark], first:last])
                continue
            for opponent in range(len(scores)):
                _add_multiple(change[landmark, opponent], values, scores[opponent, first:last])


@row_by_row
def _add_multiple(factor: float, values: Array, scores: Array) -> None:
    if factor:
        for i in range(len(values)):
            scores[i] += factor * values[i]


def gram_of(
    kernel: Kernel,
    caches: list[KernelCache],
    rows: Array,
    X: Matrix,
    numbers: Array,
    mapping: Callable[..., Iterable[Any]],
) -> Array:
    """Return the kernel matrix of the sorted ``rows``, which X holds and the user knows by these ``numbers``.

    Most of them were landmarks before, so the caches have their values. ``mapping`` shares out parts of the work.
    """
    if not caches or len(rows) < _LEAST_GRAM_ROWS or X.shape[1] < _LEAST_GRAM_COLUMNS:
        return kernel.gram(X, kernel.landmarks(X, numbers), mapping)
    K = np.empty((len(rows), len(rows)), kernel.dtype)
    is_known = sum(mapping(lambda cache: _copy_lines(cache, rows, K), caches)) == len(rows)
    new = np.flatnonzero(~is_known)
    if len(new):
        old = np.flatnonzero(is_known)
        new_rows = X[new]
        among_new = kernel.gram(new_rows, kernel.landmarks(new_rows, numbers[new]), mapping)
        parts = [slice(start, start + _LINES_PER_PART) for start in range(0, len(new), _LINES_PER_PART)]
        list(mapping(lambda part: _fill_lines(new[part], among_new[part], new, old, K), parts))
    return K


def _copy_lines(cache: KernelCache, rows: Array, K: Array) -> Array:
    """Copy each landmark's values to its line of K. Return how many each line got."""
    _, *indices = np.intersect1d(cache.rows, rows, assume_unique=True, return_indices=True)
    in_cache, columns = np.array(indices, np.uint32)  # so that indexing tests for no sign
    counts = np.zeros(len(rows), np.int64)
    if len(columns):
        for tile in cache.tiles:
            in_tile, lines = tile.among(rows)
            counts[lines] = len(columns)
            _copy(tile.values, in_tile, in_cache, K, lines, columns)
    return counts


@row_by_row
def _copy(source: Array, source_lines: Array, source_columns: Array, K: Array, lines: Array, columns: Array) -> None:
    for i in range(len(lines)):
        values = source[source_lines[i]]
        line = K[lines[i]]
        following = source_lines[min(i + 1, len(lines) - 1)]
        for offset in range(0, len(values), LINE_BYTES // source.itemsize):
            prefetch(source, following * len(values) + offset)
        for j in range(len(columns)):
            line[columns[j]] = values[source_columns[j]]


@row_by_row
def _fill_lines(lines: Array, values: Array, new: Array, old: Array, K: Array) -> None:
    """Fill some of the ``new`` lines, from their ``values`` among those and from the ``old`` lines."""
    for first in range(0, len(old), _TRANSPOSED_ROWS):
        for line in lines:
            for row in old[first : first + _TRANSPOSED_ROWS]:
                K[np.uint64(line), np.uint64(row)] = K[np.uint64(row), np.uint64(line)]
    for i, line in enumerate(lines):
        for j, column in enumerate(new):
            K[line, column] = values[i, j]
