"""The kernel SVM's pass: bring each row's scores up to date, and sample the rows that object to them.

Classes are learnt in pairs. A row's state is, against each other class, its ``beta = sign * alpha`` and then its
score without the intercept. In a pair, the earlier class is the positive one.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from rpdask.algorithms.kernel_svm.cache import KernelCache, Panel
from rpdask.algorithms.rounds import VIOLATION
from rpdask.engine.blocks import Block
from rpdask.maps.kernels import Kernel
from rpdask.native.jit import Array, Matrix, compiled_sums
from rpdask.native.matrices import check_squarable
from rpdask.summaries.lottery import Lottery, enter, merge_lotteries

N_SUMS = 5
MASS, LENGTH, LOSS, N_FREE, N_VIOLATORS = range(N_SUMS)
# A row's weight in the sample falls away over this distance from the margin, and a violator's grows by it.
_NEAR, _VIOLATOR_WEIGHT = 0.1, 3
_ROWS_OF_A_CLASS = 48  # with fewer in a block, products of each class on its own are too small to be fast


class Changes(NamedTuple):
    """The rows whose multipliers changed, sorted by class. The last two have one line for each opposing class."""

    rows: Array
    y: Array
    landmarks: Matrix
    beta: Array
    change: Array


class Request(NamedTuple):
    kernel: Kernel
    cache: KernelCache
    changes: Changes | None
    intercepts: Array
    free_weight: Array
    """With ``intercepts``: symmetric, with one entry for each pair of classes."""
    class_costs: Array
    sample_size: int
    key: np.uint64


class Findings(NamedTuple):
    """By a row's class, then the opposing class."""

    sums: Array
    """First indexed by `MASS` and the rest."""
    edges: Array
    samples: dict[int, Lottery]

    def of_pairs(self, index: int) -> Array:
        """One of the sums, over both classes of each pair."""
        return self.sums[index] + self.sums[index].T


@compiled_sums
def _add_scores(K: Array, y: Array, edges: Array, change: Array, scores: Array) -> None:
    for i in range(len(K)):
        own = y[i]
        for other in range(len(change)):
            total = 0.0
            for group, opponent in ((other, np.int64(own)), (np.int64(own), other)):
                values = K[i, edges[group] : edges[group + 1]]
                factors = change[opponent, edges[group] : edges[group + 1]]
                for j in range(len(values) if other != own else 0):
                    total += values[j] * factors[j]
            scores[i, other] += total


def _apply(block: Block, request: Request, changes: Changes, members: dict[int, Array]) -> None:
    n_classes = len(changes.beta)
    here = (changes.rows >= block.start) & (changes.rows < block.start + len(block.y))
    other, place = np.nonzero((changes.change != 0) & here)
    block.state[changes.rows[place] - block.start, other] = changes.beta[other, place]
    # A class needs the kernel only with rows that changed in its own pairs. That pays if it has enough rows here.
    apart = n_classes > 2 and len(block.y) >= _ROWS_OF_A_CLASS * len(members)
    for own, rows in members.items() if apart else [(0, np.arange(len(block.y)))]:
        needed = np.flatnonzero((changes.change[own] != 0) | (changes.y == own) | (not apart))
        scores, y = np.zeros((len(rows), n_classes)), block.y[rows].astype(np.int64)
        for panel, change in _panels(block.X, rows, (block.start, own), request, changes, needed):
            edges = np.searchsorted(panel.y, np.arange(n_classes + 1))
            for tile, K in panel.tiles:
                _add_scores(K, y[tile], edges, change, scores[tile])
        block.state[rows, n_classes:] += scores


def _panels(
    X: Matrix, rows: Array, key: tuple[int, int], request: Request, changes: Changes, needed: Array
) -> Iterator[tuple[Panel, Array]]:
    """The kernel between these rows and the ``needed`` changed ones, in parts, each with its changes."""
    for panel in request.cache.panels[key]:
        if (known := (places := panel.places_of(changes.rows[needed])) >= 0).any():
            change = np.zeros((len(changes.change), len(panel.rows)))
            np.add.at(change.T, places[known], changes.change.T[needed[known]])
            yield panel, change
            needed = needed[~known]
    if len(needed):
        landmarks = changes.landmarks if len(needed) == len(changes.rows) else changes.landmarks[needed]
        tiles = request.kernel.tiles(X if len(rows) == X.shape[0] else X[rows], landmarks)
        panel = Panel(changes.rows[needed], changes.y[needed], tiles)
        if request.cache.has_room(key, len(needed)):
            request.cache.panels[key].append(panel := panel._replace(tiles=list(tiles)))
        yield panel, changes.change.take(needed, axis=1)


def find_violators(block: Block, request: Request) -> Findings:
    n_classes = len(request.class_costs)
    members = {int(own): np.flatnonzero(block.y == own) for own in np.unique(block.y)}
    if request.changes:
        _apply(block, request, request.changes, members)
    else:
        check_squarable(block.X, block.start)
    found = Findings(np.zeros((N_SUMS, n_classes, n_classes)), np.full((n_classes, n_classes), np.inf), {})
    for own, rows in members.items():
        state, cost = np.ascontiguousarray(block.state[rows].T), request.class_costs[own]
        beta, scores = state[:n_classes], state[n_classes:]
        margins = np.sign(np.arange(n_classes) - own)[:, None] * (scores + request.intercepts[own][:, None])
        alpha, residuals = np.abs(beta), 1 - margins
        free = (alpha > 0) & (alpha < cost)
        violations = np.where(free, np.abs(residuals), np.where(alpha > 0, -residuals, residuals))
        hinge = np.maximum(residuals, 0)
        for index, values in enumerate((alpha, beta * scores, hinge, free, violations > VIOLATION)):
            found.sums[index, own] = values.sum(axis=1)
        found.edges[own] = margins.min(axis=1)
        of_violators = _VIOLATOR_WEIGHT + _VIOLATOR_WEIGHT * violations / _NEAR
        weights = np.where(violations > 0, of_violators, (1 + np.square(violations / _NEAR)) ** -2)
        weights = np.where(free, request.free_weight[own][:, None] * np.maximum(weights, _VIOLATOR_WEIGHT), weights)
        found.samples[own] = enter(weights, state, block.start + rows, request.sample_size, request.key)
    return found


def merge_findings(a: Findings, b: Findings) -> Findings:
    both = {own: merge_lotteries(a.samples[own], b.samples[own]) for own in a.samples.keys() & b.samples.keys()}
    return Findings(a.sums + b.sums, np.minimum(a.edges, b.edges), a.samples | b.samples | both)


def support_of(block: Block) -> list[tuple[Array, Array]]:
    beta = block.state[:, : block.state.shape[1] // 2]
    rows = np.flatnonzero(beta.any(axis=1))
    return [(block.start + rows, beta[rows])]
