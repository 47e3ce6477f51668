"""k-means."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.sparse import issparse

from rpdask.engine.outputs import random_rows, take
from rpdask.engine.partitions import Block
from rpdask.engine.persist import max_rows_to_sample, persisted
from rpdask.engine.reduce import Reduction, add_each
from rpdask.engine.rows import Rows
from rpdask.errors import InputError
from rpdask.native.jit import TINY, Array, Matrix
from rpdask.native.matrices import check_squarable, used_columns
from rpdask.native.products import group_means, group_sums, squared_norms
from rpdask.native.random import stream, uniforms
from rpdask.runtime import progress
from rpdask.solvers.pca import axes_of_sample
from rpdask.stats.priority_sampling import PrioritySample, merge_priority_samples, priority_sample_of
from rpdask.transforms.distances import CentreDistances


class ClusterSums(NamedTuple):
    """Of the rows that are nearest to each centre."""

    masses: Array
    sums: Array
    inertia: float


def tally_of(X: Matrix, weights: Array, centres: CentreDistances) -> ClusterSums:
    places, squares = centres.nearest(X)
    masses = np.bincount(places, weights, centres.width)
    return ClusterSums(masses, group_sums(X, weights, places, centres.width), float(weights @ squares))


def settled(
    tally: Callable[[CentreDistances], ClusterSums], centres: Array, tol: float, most_steps: int
) -> CentreDistances:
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


MOST_ENTRIES = 2**27  # of the centres, of which every task holds three copies
# A sample of so many places the centres nearly as all rows would; and any point near the rows will do as their middle.
_SAMPLED_ROWS_A_CLUSTER, _FEWEST_SAMPLED, _ROWS_FOR_THE_MIDDLE = 600, 10_000, 256
_PLENTY, _LEAST_A_CLUSTER = 2**17, 40  # beyond so many rows a sample grows slowly, since a step costs rows x clusters
_MOST_COLUMNS = 2**15  # of sparse rows, for the axes. Those with the least squares are in too few rows to matter.
_NARROWEST, _WIDEST = 32, 128  # of "auto". The centres span fewer dimensions than there are clusters.
_WORK_OF_STARTS, _MOST_STARTS = 3e8, 10  # in multiplications of one step: small problems get more starts
# The gain of a step, as a share of the inertia, at which each stage ends; and its most steps.
_ON_COMPRESSED, _ON_THE_SAMPLE, _ON_ALL_ROWS = (1e-4, 100), (3e-5, 300), (1e-4, 100)


def _entered(block: Block, middle: CentreDistances, size: int, key: np.uint64) -> PrioritySample:
    check_squarable(block.X, block.start)
    chances = block.row_weights * (middle.nearest(block.X)[1] + middle.inertia)
    return priority_sample_of(chances[None], block.row_weights[None], block.start, size, key)


def _sample(data: Rows, size: int, seed: int) -> tuple[Matrix, Array]:
    """With the weight of each. Far rows are likelier to be drawn, so that a small distant cluster is not missed."""
    numbers, stands_for = np.arange(min(size, data.n_rows)), np.ones(1)
    if size < data.n_rows:
        some = random_rows(data, _ROWS_FOR_THE_MIDDLE, seed, "sample-rows")[0]
        middle = CentreDistances(_means(some, np.ones(some.shape[0]), np.zeros(some.shape[0], np.intp), 1))
        middle.inertia = float(middle.nearest(some)[1].mean()) or TINY**0.5
        lottery = Reduction("sample-rows", _entered, merge_priority_samples).over(
            data, middle, size, stream(seed, "sample")
        )
        numbers, _, stands_for = lottery.winners(0)
    X, _, weights = take(data, numbers, "sample-rows")
    check_squarable(X, 0)
    return X, weights * stands_for


def _means(X: Matrix, weights: Array, places: Array, count: int) -> Array:
    return group_means(X, places, np.array(weights), np.bincount(places, weights, count))


def _compressed(X: Matrix, weights: Array, count: int, width: int | str | None, seed: int) -> Array:
    """Dense and centred. Sparse rows that are too wide to be made dense are compressed in any case."""
    if issparse(X):
        used, X = used_columns(X)
        if len(used) > _MOST_COLUMNS:
            X = X[:, np.sort(np.argsort(np.bincount(X.indices, np.square(X.data, dtype=float)))[-_MOST_COLUMNS:])]
    automatic = int(np.clip(count, _NARROWEST, _WIDEST))
    wanted = width if isinstance(width, int) else automatic if width or issparse(X) else X.shape[1]
    if wanted * (1 + (width == "auto")) < X.shape[1]:
        return axes_of_sample(X, weights, wanted, seed)(X)
    X = X.toarray() if issparse(X) else X
    return X - X.mean(axis=0, dtype=float).astype(X.dtype)


def _first_centres(X: Matrix, weights: Array, count: int, width: int | str | None, seed: int) -> Array:
    small = _compressed(X, weights, count, width, seed)
    keys = (
        stream(seed, "start", own) for own in range(np.clip(int(_WORK_OF_STARTS / small.size / count), 1, _MOST_STARTS))
    )
    tally = partial(tally_of, small, weights)
    best = min(
        (settled(tally, spread_out(small, weights, count, key), *_ON_COMPRESSED) for key in keys),
        key=lambda found: found.inertia,
    )
    return _means(X, weights, best.nearest(small)[0], count)


def _settled_on(X: Matrix, weights: Array, centres: Array) -> CentreDistances:
    """A centre that is left without rows moves to the row that is served worst, for as long as that helps."""
    n_empty = len(centres)
    while True:
        found = settled(partial(tally_of, X, weights), centres, *_ON_THE_SAMPLE)
        (places, squares), centres = found.nearest(X), found.centres.copy()
        if not 0 < len(empty := np.setdiff1d(np.arange(len(centres)), places)) < n_empty:
            return found
        worst, n_empty = X[np.argsort(-weights * squares)[: len(empty)]], len(empty)
        centres[empty] = worst.toarray() if issparse(X) else worst


def _tally(block: Block, centres: CentreDistances) -> ClusterSums:
    return tally_of(block.X, block.row_weights, centres)


def _tally_pass(data: Rows, centres: CentreDistances) -> ClusterSums:
    return ClusterSums(*Reduction("k-means", _tally, add_each, 0, centres.centres.nbytes).over(data, centres))


def _tally_of_all(data: Rows, centres: CentreDistances) -> ClusterSums:
    progress.note(f"inertia {(found := _tally_pass(data, centres)).inertia:.6g}")
    return found


def k_means(data: Rows, count: int, width: int | str | None, seed: int) -> CentreDistances:
    """``width`` is that of the compressed rows, or "auto", or None for no projection."""
    if data.n_rows < count:
        raise InputError(f"n_samples={data.n_rows} should be >= n_clusters={count}: each cluster needs a row.")
    if count * data.n_features > MOST_ENTRIES:
        raise InputError(
            f"{count:,} centres of {data.n_features:,} features have more than {MOST_ENTRIES:,} entries. Project first."
        )
    wanted = max(min(_SAMPLED_ROWS_A_CLUSTER * count, _PLENTY), _LEAST_A_CLUSTER * count, _FEWEST_SAMPLED)
    size = max(count, min(wanted, max_rows_to_sample(data)))
    with persisted(data) as rows:
        X, weights = _sample(rows, size, seed)
        found = _settled_on(X, weights, _first_centres(X, weights, count, width, seed))
        if size < data.n_rows:
            found = settled(partial(_tally_of_all, rows), found.centres, *_ON_ALL_ROWS)
    if (n_different := len(np.unique(found.nearest(X)[0]))) < count:
        warnings.warn(f"The rows form only {n_different} different clusters, not {count}.", stacklevel=2)
    return found


def inertia_of(data: Rows, centres: CentreDistances) -> float:
    return _tally_pass(data, centres).inertia
