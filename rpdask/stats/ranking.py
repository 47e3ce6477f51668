"""ROC and precision-recall curves from sorted summaries of scores, which merge.

Neighbouring scores are pooled, in bins that hold a small share of the rows between them and the nearer end. So
both tails stay exact, whatever the scores' scale and however rare a class is.
"""

from typing import Any, NamedTuple

import numpy as np

from rpdask.native.jit import Array, inlined, row_by_row

_BINS_BEFORE_POOLING = 8  # over the coarseness: about as many as pooling would leave


class Rankings(NamedTuple):
    """Several lists of scores, end to end. Each rises, and has no score twice."""

    scores: Array
    counts: Array
    """The rows that have each score, by weight."""
    starts: Array

    def line(self, number: int) -> tuple[Array, Array]:
        own = slice(*self.starts[number : number + 2])
        return self.scores[own], self.counts[own]


@inlined
def _pool(scores: Array, counts: Array, start: int, stop: int, coarseness: float) -> int:
    """In place; returns the new stop. A bin takes its middle row's score, so that large ties stay ties."""
    if (stop - start) * coarseness <= _BINS_BEFORE_POOLING:
        return stop
    own_scores, own_counts = scores[start:stop], counts[start:stop]
    offset, growth, total = 0.5 / coarseness, np.exp(coarseness), 0.0
    for i in range(len(own_counts)):
        total += own_counts[i]
    odds, whole = growth * offset / (total + offset), total + 2 * offset
    passed, held, first, filled = offset, 0.0, 0, 0
    for i in range(len(own_counts)):
        passed, held = passed + own_counts[i], held + own_counts[i]
        if passed * (1 + odds) >= odds * whole or i + 1 == len(own_counts):
            below, middle = 0.0, first
            for j in range(np.uint64(first), np.uint64(i)):
                below += own_counts[j]
                middle += 2 * below <= held
            own_scores[np.uint64(filled)], own_counts[np.uint64(filled)] = own_scores[np.uint64(middle)], held
            held, first, filled = 0.0, i + 1, filled + 1
            while passed * (1 + odds) >= odds * whole:
                odds *= growth
    return start + filled


@inlined
def _append(score: float, count: float, scores: Array, counts: Array, start: int, filled: int) -> int:
    if filled > start and score == scores[np.uint64(filled - 1)]:
        counts[np.uint64(filled - 1)] += count
        return filled
    scores[np.uint64(filled)], counts[np.uint64(filled)] = score, count
    return filled + 1


@row_by_row
def _merge(a: Any, b: Any, coarseness: float, scores: Array, counts: Array, starts: Array) -> None:
    filled = 0
    for line in range(len(starts) - 1):
        i, a_stop, j, b_stop, start = a[2][line], a[2][line + 1], b[2][line], b[2][line + 1], filled
        while i < a_stop and j < b_stop:  # which comes next cannot be predicted, so it is not a branch
            left, right = a[0][np.uint64(i)], b[0][np.uint64(j)]
            from_a = left <= right
            count = from_a * a[1][np.uint64(i)] + (1 - from_a) * b[1][np.uint64(j)]
            filled = _append(min(left, right), count, scores, counts, start, filled)
            i, j = i + from_a, j + 1 - from_a
        for k in range(np.uint64(i), np.uint64(a_stop)):
            filled = _append(a[0][k], a[1][k], scores, counts, start, filled)
        for k in range(np.uint64(j), np.uint64(b_stop)):
            filled = _append(b[0][k], b[1][k], scores, counts, start, filled)
        starts[line + 1] = filled = _pool(scores, counts, start, filled, coarseness)


def merge_rankings(a: Rankings, b: Rankings, coarseness: float) -> Rankings:
    size = len(a.scores) + len(b.scores)
    scores, counts, starts = np.empty(size), np.empty(size), np.zeros_like(a.starts)
    _merge(tuple(a), tuple(b), coarseness, scores, counts, starts)
    return Rankings(scores[: starts[-1]].copy(), counts[: starts[-1]].copy(), starts)


def rescaled(part: Rankings, whole: Rankings, target: Rankings) -> Rankings:
    """Return a part of the ``whole`` with each score replaced by the one that has its rank in the ``target``."""
    n_classes = len(part.starts) // 2
    scores = part.scores.copy()
    for index in range(n_classes):
        lines = index, n_classes + index
        knots, ranks = _ranks(whole, lines)
        target_knots, target_ranks = _ranks(target, lines)
        for line in lines:
            values = scores[slice(*part.starts[line : line + 2])]
            finite = np.isfinite(values)
            if finite.any() and len(target_knots):
                values[finite] = np.interp(np.interp(values[finite], knots, ranks), target_ranks, target_knots)
    return part._replace(scores=scores)


def _ranks(rankings: Rankings, lines: tuple[int, int]) -> tuple[Array, Array]:
    """Return the different finite scores of these lines, and the share of the rows below the middle of each."""
    scores, counts = map(np.concatenate, zip(*map(rankings.line, lines), strict=True))
    knots, indices = np.unique(scores, return_inverse=True)
    masses = np.bincount(indices, counts)
    ranks = (np.cumsum(masses) - masses / 2) / masses.sum()
    return knots[np.isfinite(knots)], ranks[np.isfinite(knots)]


def is_pooled(n_rows: int, coarseness: float) -> bool:
    """Whether the rankings of so many rows may be inexact."""
    return n_rows * coarseness > _BINS_BEFORE_POOLING


def rankings_of(scores: Array, y: Array, coarseness: float, weights: Array | None = None) -> Rankings:
    """For each class, its column's scores for its own rows; then for each, those for the others.

    y is each row's class or -1; or whether it has each. The tails stay exact if a typical row of each class weighs
    at least 1.
    """
    rows, lines = np.nonzero(y) if y.ndim == 2 else (np.flatnonzero(y >= 0), y[y >= 0])
    values = np.empty(len(rows) + scores.size)
    (columns := values[len(rows) :].reshape(scores.T.shape))[:] = scores.T
    own, columns[lines, rows] = columns[lines, rows], np.nan  # which sorts last
    order = np.argsort(own)
    order = order[np.argsort(lines[order].astype(np.min_scalar_type(len(columns))), kind="stable")]  # a radix sort
    values[: len(rows)] = own[order]
    # Without weights, the slower indirect sort is not needed.
    counts = np.empty(0) if weights is None else np.append(weights[rows][order], weights[columns.argsort()])
    columns.sort()
    sizes = np.bincount(lines, minlength=len(columns))
    firsts = np.append(np.cumsum(sizes) - sizes, len(rows) + len(y) * np.arange(len(columns)))
    counted, starts = np.empty(len(values)), np.zeros(len(firsts) + 1, np.int64)
    _summarise(values, counts, firsts, firsts + np.append(sizes, len(y) - sizes), coarseness, counted, starts)
    return Rankings(values[: starts[-1]].copy(), counted[: starts[-1]].copy(), starts)


@row_by_row
def _summarise(
    scores: Array, weights: Array, firsts: Array, stops: Array, coarseness: float, counts: Array, starts: Array
) -> None:
    """Turn these sorted stretches of ``scores`` into rankings, in place. With no ``weights``, each counts once."""
    for line in range(len(firsts)):
        start = filled = starts[line]
        for k in range(np.uint64(firsts[line]), np.uint64(stops[line])):
            filled = _append(scores[k], weights[k] if len(weights) else 1.0, scores, counts, start, filled)
        starts[line + 1] = _pool(scores, counts, start, filled, coarseness)
