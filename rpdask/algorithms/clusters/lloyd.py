"""Lloyd's steps, and Arthur and Vassilvitskii's start for them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from rpdask.maps.centres import CentreDistances
from rpdask.native.jit import TINY, Array, Matrix
from rpdask.native.random import uniforms
from rpdask.native.rows import group_sums, squared_norms


class Tally(NamedTuple):
    """Of the rows that are nearest to each centre."""

    masses: Array
    sums: Array
    inertia: float


def tally_of(X: Matrix, weights: Array, centres: CentreDistances) -> Tally:
    places, squares = centres.nearest(X)
    masses = np.bincount(places, weights, centres.width)
    return Tally(masses, group_sums(X, weights, places, centres.width), float(weights @ squares))


def settled(tally: Callable[[CentreDistances], Tally], centres: Array, tol: float, most_steps: int) -> CentreDistances:
    """Until a step would gain less than this share of the inertia. A centre without rows stays where it is."""
    for number in range(1, most_steps + 1):
        masses, sums, inertia = tally(CentreDistances(centres))
        means = np.where(masses[:, None] > 0, sums / np.maximum(masses, TINY)[:, None], centres)
        if masses @ squared_norms(means - centres) <= tol * inertia or number == most_steps:
            break
        centres = means
    return CentreDistances(centres, inertia)


def spread_out(X: Array, weights: Array, count: int, key: np.uint64) -> Array:
    """Rows that lie far apart. Each is the best of a few, which are drawn by their squared distance from the others."""
    n_tries, X = 2 + int(np.log(count)), X.astype(float)
    lengths, draws = squared_norms(X), uniforms(key, np.arange(count * n_tries)).reshape(count, n_tries)
    squares, chosen = np.full(len(X), np.inf), list[int]()
    for own in draws:
        chances = np.cumsum(weights * squares if chosen else weights)
        tries = np.searchsorted(chances, own[: n_tries if chosen else 1] * chances[-1])
        with_each = np.clip(lengths[tries, None] + lengths - 2 * X[tries] @ X.T, 0, squares)
        best = int((with_each @ weights).argmin())
        squares, chosen = with_each[best], [*chosen, tries[best]]
    return X[chosen]
