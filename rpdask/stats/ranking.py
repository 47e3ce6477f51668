"""Sorted summaries of scores that merge, from which ROC and precision-recall curves are drawn.

Neighbouring scores are pooled in bins of equal width, the ``coarseness``, in the log-odds of their rank. So both tails
stay exact, whatever the scores' scale and however rare a class is.
"""

from typing import NamedTuple

import numpy as np

from rpdask.native.jit import FEW_ENTRIES, Array, compiled, inlined, row_by_row

_BINS_BEFORE_POOLING = 8  # over the coarseness: about as many as pooling would leave
_FEW_LARGEST = 100  # of a row are found by insertion, in one look at the others
_EXACT_RIVALS = 32  # of each row. Lower scores hardly count in a class's precision.
_Fields = tuple[Array, Array, Array]  # of `Rankings`


class Rankings(NamedTuple):
    """Several lists of scores, end to end. Each rises, and has no score twice."""

    scores: Array
    counts: Array
    """The rows that have each score, by weight."""
    starts: Array

    def line(self, number: int) -> tuple[Array, Array]:
        """Return the scores and the counts of one list."""
        start, stop = self.starts[number : number + 2]
        return self.scores[start:stop], self.counts[start:stop]


def rankings_of(scores: Array, y: Array, coarseness: float, weights: Array | None = None) -> Rankings:
    """Return a list for each class with its scores for its positive rows; then for each, those for its negatives.

    y is each row's class or -1; or whether it has each. The tails stay exact if a typical row of each class weighs
    at least 1.
    """
    n_classes = scores.shape[1]
    rows, classes = np.nonzero(y) if y.ndim == 2 else (np.flatnonzero(y >= 0), y[y >= 0])
    values = np.empty(len(rows) + scores.size)
    negatives = values[len(rows) :].reshape(scores.T.shape)
    negatives[:] = scores.T
    positives = negatives[classes, rows]
    negatives[classes, rows] = np.nan  # which sorts last
    order = np.argsort(positives)
    order = order[np.argsort(classes[order].astype(np.min_scalar_type(n_classes)), kind="stable")]  # a radix sort
    values[: len(rows)] = positives[order]
    # Without weights, the slower indirect sort is not needed.
    weights = np.empty(0) if weights is None else np.append(weights[rows][order], weights[negatives.argsort()])
    negatives.sort()
    n_positives = np.bincount(classes, minlength=n_classes)
    firsts = np.append(np.cumsum(n_positives) - n_positives, len(rows) + len(y) * np.arange(n_classes))
    stops = firsts + np.append(n_positives, len(y) - n_positives)
    out = Rankings(values, counts=np.empty(len(values)), starts=np.zeros(len(firsts) + 1, np.int64))
    _summarise(values, weights, firsts, stops, coarseness, out.counts, out.starts)
    return _trimmed(out)


def sampled_rankings(
    scores: Array, y: Array, coarseness: float, weights: Array | None, first_row: int, stride: int
) -> Rankings:
    """Return `rankings_of` many classes. Of a row's negatives, only its highest scores all count.

    Of the others, a class has those of every ``stride``-th row, each of which stands for so many.
    """
    n_rows, n_classes = scores.shape
    factors = np.zeros(scores.shape, np.int16)
    for turn in range(min(stride, n_rows)):
        factors[turn::stride, (first_row + turn) % stride :: stride] = stride
    np.put_along_axis(factors, largest_columns(scores, _EXACT_RIVALS), 1, axis=1)
    factors[np.nonzero(y) if y.ndim == 2 else (np.flatnonzero(y >= 0), y[y >= 0])] = -1
    rows, classes = np.divmod(np.flatnonzero(factors != 0), n_classes)
    values = scores[rows, classes]
    copies = factors[rows, classes]
    lists = classes + n_classes * (copies > 0)
    order = np.argsort(values)
    order = order[np.argsort(lists[order].astype(np.min_scalar_type(2 * n_classes)), kind="stable")]
    counts = np.abs(copies) * (1.0 if weights is None else weights[rows])
    edges = np.append(0, np.cumsum(np.bincount(lists, minlength=2 * n_classes)))
    out = Rankings(values[order], counts=np.empty(len(values)), starts=np.zeros_like(edges))
    _summarise(out.scores, counts[order], edges[:-1], edges[1:], coarseness, out.counts, out.starts)
    return _trimmed(out)


def largest_columns(values: Array, count: int) -> Array:
    """Return the columns of each row's largest values, in order. Of equal ones, the first wins."""
    if values.size <= FEW_ENTRIES or count > _FEW_LARGEST:
        return np.argsort(-values, axis=1, kind="stable")[:, :count]
    return _insert_largest(np.ascontiguousarray(values, float), min(count, values.shape[1]))


@compiled
def _insert_largest(values: Array, count: int) -> Array:
    best = np.empty((len(values), count), np.intp)
    for row, of_row in enumerate(values):
        least = -np.inf
        for column in range(len(of_row)):
            if column < count or of_row[column] > least:
                rank = min(column, count - 1)
                while rank and of_row[column] > of_row[best[row, rank - 1]]:
                    best[row, rank] = best[row, rank - 1]
                    rank -= 1
                best[row, rank] = column
                least = of_row[best[row, min(column, count - 1)]]
    return best


def merge_rankings(a: Rankings, b: Rankings, coarseness: float) -> Rankings:
    size = len(a.scores) + len(b.scores)
    out = Rankings(scores=np.empty(size), counts=np.empty(size), starts=np.zeros_like(a.starts))
    _merge(tuple(a), tuple(b), coarseness, *out)
    return _trimmed(out)


def _trimmed(rankings: Rankings) -> Rankings:
    scores, counts, starts = rankings
    return Rankings(scores[: starts[-1]].copy(), counts[: starts[-1]].copy(), starts)


def is_pooled(n_rows: int, coarseness: float) -> bool:
    """Return whether the rankings of so many rows may be inexact."""
    return n_rows * coarseness > _BINS_BEFORE_POOLING


def rescaled(part: Rankings, whole: Rankings, target: Rankings) -> Rankings:
    """Return a part of the ``whole`` with each score replaced by the one that has its rank in the ``target``."""
    n_classes = len(part.starts) // 2
    out = part._replace(scores=part.scores.copy())
    for index in range(n_classes):
        lists = index, n_classes + index
        knots, ranks = _ranks(whole, lists)
        target_knots, target_ranks = _ranks(target, lists)
        for scores, _ in map(out.line, lists):
            finite = np.isfinite(scores)
            if finite.any() and len(target_knots):
                scores[finite] = np.interp(np.interp(scores[finite], knots, ranks), target_ranks, target_knots)
    return out


def _ranks(rankings: Rankings, lists: tuple[int, int]) -> tuple[Array, Array]:
    """Return the different finite scores of these lists, and the share of the rows below the middle of each."""
    scores, counts = map(np.concatenate, zip(*map(rankings.line, lists), strict=True))
    knots, indices = np.unique(scores, return_inverse=True)
    masses = np.bincount(indices, counts)
    ranks = (np.cumsum(masses) - masses / 2) / masses.sum()
    return knots[np.isfinite(knots)], ranks[np.isfinite(knots)]


@row_by_row
def _summarise(
    scores: Array, weights: Array, firsts: Array, stops: Array, coarseness: float, counts: Array, starts: Array
) -> None:
    """Turn these sorted ranges of ``scores`` into rankings, in place. With no ``weights``, each counts once."""
    for index in range(len(firsts)):
        start = stop = starts[index]
        for k in range(np.uint64(firsts[index]), np.uint64(stops[index])):
            stop = _append(scores[k], weights[k] if len(weights) else 1.0, scores, counts, start, stop)
        starts[index + 1] = _pool(scores, counts, start, stop, coarseness)


@row_by_row
def _merge(a: _Fields, b: _Fields, coarseness: float, scores: Array, counts: Array, starts: Array) -> None:
    a_scores, a_counts, a_starts = a
    b_scores, b_counts, b_starts = b
    stop = 0
    for index in range(len(starts) - 1):
        i, a_stop = a_starts[index], a_starts[index + 1]
        j, b_stop = b_starts[index], b_starts[index + 1]
        start = stop
        while i < a_stop and j < b_stop:  # which comes next cannot be predicted, so it is not a branch
            left, right = a_scores[np.uint64(i)], b_scores[np.uint64(j)]
            from_a = left <= right
            count = from_a * a_counts[np.uint64(i)] + (1 - from_a) * b_counts[np.uint64(j)]
            stop = _append(min(left, right), count, scores, counts, start, stop)
            i, j = i + from_a, j + 1 - from_a
        for k in range(np.uint64(i), np.uint64(a_stop)):
            stop = _append(a_scores[k], a_counts[k], scores, counts, start, stop)
        for k in range(np.uint64(j), np.uint64(b_stop)):
            stop = _append(b_scores[k], b_counts[k], scores, counts, start, stop)
        starts[index + 1] = stop = _pool(scores, counts, start, stop, coarseness)


@inlined
def _append(score: float, count: float, scores: Array, counts: Array, start: int, stop: int) -> int:
    """Add a score to the end of a list, or its count to an equal last score. Return the new stop."""
    if stop > start and score == scores[np.uint64(stop - 1)]:
        counts[np.uint64(stop - 1)] += count
        return stop
    scores[np.uint64(stop)], counts[np.uint64(stop)] = score, count
    return stop + 1


@inlined
def _pool(all_scores: Array, all_counts: Array, start: int, stop: int, coarseness: float) -> int:
    """Pool a list in place, and return its new stop. A bin takes its median score, so that large ties stay ties."""
    if (stop - start) * coarseness <= _BINS_BEFORE_POOLING:
        return stop
    scores, counts = all_scores[start:stop], all_counts[start:stop]
    padding = 0.5 / coarseness  # of weight at both ends, which keeps the odds finite
    growth = np.exp(coarseness)
    total = 0.0
    for i in range(len(counts)):
        total += counts[i]
    odds = growth * padding / (total + padding)  # at which the bin ends
    padded_total = total + 2 * padding
    cumulative = padding
    in_bin = 0.0
    first = n_bins = 0
    for i in range(len(counts)):
        cumulative += counts[i]
        in_bin += counts[i]
        if cumulative * (1 + odds) >= odds * padded_total or i + 1 == len(counts):
            below = 0.0
            median = first
            for j in range(np.uint64(first), np.uint64(i)):
                below += counts[j]
                median += 2 * below <= in_bin
            scores[np.uint64(n_bins)], counts[np.uint64(n_bins)] = scores[np.uint64(median)], in_bin
            in_bin = 0.0
            first = i + 1
            n_bins += 1
            while cumulative * (1 + odds) >= odds * padded_total:
                odds *= growth
    return start + n_bins
