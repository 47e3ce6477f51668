"""Testing grids against the residuals of a sample, by boosting with leave-one-out predictions.

With gradients g and curvatures h of the log loss, a grid predicts for each row the damped Newton step of the *other*
rows in its bucket:

    p = (sum(g) - g) / (sum(h) - h + damping)

So no row sees its own label, and ``sum(p g)`` is zero on average unless the grid knows something that the scores lack.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import expit

from rpdask.native.jit import TINY, Array, compiled_sums, row_by_row
from rpdask.runtime.resources import local_threads, map_here
from rpdask.transforms.bins.terms import Terms, write_buckets

_DAMPING = 2.0  # the inverse variance of a bucket's effect
_WIDTHS = 1, 4, 8, 16  # of the scores, for each of which the code is compiled
MOST_SCORES = _WIDTHS[-1]
_LEAST_THREADED = 2**18  # rows times terms, which take longer than starting threads


class Findings(NamedTuple):
    """For each term."""

    gains: Array
    """The fall in the loss."""
    certainties: Array
    """In standard errors."""
    steps: Array
    """The best multiple of its predictions, up to 1."""


class Residuals:
    def __init__(self, codes: Array, targets: Array, weights: Array, is_softmax: bool) -> None:
        """``targets`` has a line of 0 and 1 for each score."""
        self.codes = codes
        self.bits = (2 * len(weights)).bit_length() - 1
        """That tell most of the rows apart."""
        self._targets = targets.astype(np.float32)
        self._weights = (weights / weights.mean()).astype(np.float32)
        self._is_softmax = is_softmax
        rates = (self._targets @ self._weights + 0.5) / (len(weights) + 1)
        base = np.log(rates if is_softmax else rates / (1 - rates))
        self._scores = base[:, None].repeat(len(weights), axis=1)
        self._lanes = (0,) * next(width for width in _WIDTHS if width >= len(targets))
        self._derivatives = np.zeros((len(weights), 2, len(self._lanes)), np.float32)
        self._n_threads = local_threads()
        self._sums = np.zeros((self._n_threads, 2**self.bits, 2, len(self._lanes)), np.float32)
        self._renew()

    @property
    def size(self) -> float:
        """The work of testing a grid, in rows of one score."""
        return len(self._weights) * len(self._lanes) ** 0.5

    def test(self, terms: Terms) -> Findings:
        count = len(terms.bits)
        n_threads = self._n_threads if count * self.size >= _LEAST_THREADED else 1
        totals = np.zeros((count, 3))

        def test_some(thread: int) -> None:
            for term in range(thread, count, n_threads):
                totals[term] = self._predict(terms, term, self._sums[thread], np.empty((0, 0), np.float32))

        map_here(test_some, range(min(n_threads, count)))
        agreements, curvatures, squares = totals.T
        steps = np.clip(agreements / np.maximum(curvatures, TINY), 0, 1)
        certainties = agreements / np.sqrt(2 * squares + TINY)  # each pair of rows counts twice
        return Findings(steps * (agreements - steps * curvatures / 2), certainties, steps)

    def add(self, terms: Terms, term: int, step: float) -> None:
        """Add this multiple of a term's predictions to the scores."""
        predictions = np.empty((len(self._weights), len(self._lanes)), np.float32)
        self._predict(terms, term, self._sums[0], predictions)
        self._scores += np.float32(step) * predictions.T[: len(self._scores)]
        self._renew()

    def _predict(self, terms: Terms, term: int, sums: Array, predictions: Array) -> tuple[float, float, float]:
        buckets = np.empty(len(self._weights), np.uint32)
        write_buckets(terms, term, self.codes, 0, buckets)
        totals = _leave_one_out(buckets, self._derivatives, self._lanes, sums, predictions)
        _clear(sums[: 1 << terms.bits[term]], buckets, self._lanes)
        return totals

    def _renew(self) -> None:
        if self._is_softmax:
            chances = np.exp(self._scores - self._scores.max(axis=0))
            chances /= chances.sum(axis=0)
        else:
            chances = expit(self._scores)
        gradients, curvatures = self._derivatives.transpose(1, 2, 0)[:, : len(chances)]
        gradients[:] = self._weights * (self._targets - chances)
        curvatures[:] = self._weights * chances * (1 - chances)


@compiled_sums
def _leave_one_out(
    buckets: Array, derivatives: Array, lanes: tuple[int, ...], sums: Array, predictions: Array
) -> tuple[float, float, float]:
    """Return the sums of ``p g``, of ``p^2 h`` and of ``(p g)^2``. Any ``predictions`` get p.

    The length of ``lanes`` is known to the compiler.
    """
    width = np.uint64(len(lanes))
    of_rows = derivatives.reshape(-1)
    of_buckets = sums.reshape(-1)
    for row in range(np.uint64(len(buckets))):
        for k in range(width + width):
            of_buckets[(width + width) * buckets[row] + k] += of_rows[(width + width) * row + k]
    agreement = curvature = squares = np.float32(0)
    for row in range(np.uint64(len(buckets))):
        own = (width + width) * row
        shared = (width + width) * buckets[row]
        of_row = np.float32(0)
        for k in range(width):
            g = of_rows[own + k]
            h = of_rows[own + width + k]
            p = (of_buckets[shared + k] - g) / (of_buckets[shared + width + k] - h + np.float32(_DAMPING))
            of_row += p * g
            curvature += p * p * h
            if len(predictions):
                predictions[row, k] = p
        agreement += of_row
        squares += of_row * of_row
    return float(agreement), float(curvature), float(squares)


@row_by_row
def _clear(sums: Array, buckets: Array, lanes: tuple[int, ...]) -> None:
    for index in range(min(len(sums), len(buckets))):
        bucket = np.uint64(index if len(sums) <= len(buckets) else buckets[index])
        for k in range(len(lanes)):
            sums[bucket, 0, k] = sums[bucket, 1, k] = 0
