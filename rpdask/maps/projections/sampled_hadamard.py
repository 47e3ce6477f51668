"""``R = P H D``: random signs D, the Hadamard matrix H, and a matrix P with a few entries in each row.

H is a Kronecker product, so a wide row is transformed in strips that fit the cache, and only the outputs that
P needs are summed across strips. Sparse rows are never expanded: their columns of R come from H's entries.
"""

from abc import abstractmethod

import numpy as np

from rpdask.maps.projections.entrywise import Entrywise
from rpdask.native.hadamard import hadamard_sign, padded, signed_transform
from rpdask.native.jit import Array, compiled, compiled_sums
from rpdask.native.random import signs, stream
from rpdask.native.vectors import empty_lines, lanes_of, lanes_to_rows, load, rows_to_lanes, splat, store

_SHORTEST_STRIP, _LONGEST_STRIP = 1024, 4096  # each strip costs a sum for every pick, but a long one leaves the cache


class SampledHadamard(Entrywise):
    @abstractmethod
    def sampler(self, order: int) -> tuple[Array, Array]:
        """The columns and the float32 values of P's entries, each row's down one column of the arrays."""

    def _parts(self, columns: Array) -> tuple[Array, Array, Array]:
        order = padded(max(self.n_features, self.width))
        return signs(stream(self.seed, "hadamard signs"), columns), *self.sampler(order)

    def draw(self, columns: Array) -> Array:
        return _columns(columns, *self._parts(columns))

    def project_dense(self, X: Array, origin: Array, out: Array) -> None:
        flips, picks, values = self._parts(np.arange(X.shape[1]))
        length = max(_SHORTEST_STRIP, min(padded(picks.size), _LONGEST_STRIP))
        strip = empty_lines(min(padded(X.shape[1]), length), X.dtype)
        _project(X, origin, flips, picks, values.astype(X.dtype), strip, empty_lines(self.width, X.dtype), out)


@compiled_sums
def _columns(columns: Array, flips: Array, picks: Array, values: Array) -> Array:
    out = np.zeros((len(columns), picks.shape[1]), np.float32)
    for j, column in enumerate(columns):
        for t in range(len(picks)):
            for i in range(picks.shape[1]):
                out[j, i] += flips[j] * values[t, i] * hadamard_sign(picks[t, i], column)
    return out


@compiled
def _project(
    X: Array, origin: Array, flips: Array, picks: Array, values: Array, strip: Array, sums: Array, out: Array
) -> None:
    lanes, size, k = lanes_of(X), len(strip), out.shape[1]
    starts = np.arange(0, X.shape[1], size)
    places, factors = (
        (picks.T & np.uint64(size - 1)).astype(np.int32).ravel(),
        np.empty((len(starts), k, len(picks)), X.dtype),
    )
    for s, start in enumerate(starts):
        for i in range(k):
            for t in range(len(picks)):
                factors[s, i, t] = values[t, i] * hadamard_sign(picks[t, i], start) * k**-0.5
    for row in range(0, len(X), lanes):
        for s, start in enumerate(starts):
            rows_to_lanes(X, row, start, min(size, X.shape[1] - start), origin, strip)
            signed_transform(strip, flips[start : start + size], strip)
            for i in range(k):
                total = load(sums, i * lanes) if s else splat(X, 0.0)
                for t in range(len(picks)):
                    total = total + load(strip, places[i * len(picks) + t] * lanes) * splat(X, factors[s, i, t])
                store(sums, i * lanes, total)
        lanes_to_rows(sums, k, out, row, 0)
