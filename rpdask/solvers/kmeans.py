"""k-means: centres with a low inertia, the sum over the rows of ``weight * min_c |x - centre_c|^2``.

1. Draw a weighted sample in which far rows are likelier, so that a small distant cluster is not missed.
2. Compress it to its principal components. There, run greedy k-means++ and Lloyd's iteration from several starts.
3. Go on from the best with Lloyd's iteration on the uncompressed sample, and then on all rows, one pass a step.

Lloyd (1982), "Least squares quantization in PCM".
Arthur and Vassilvitskii (2007), "k-means++: the advantages of careful seeding".
Bachem, Lucic and Krause (2018), "Scalable k-means clustering via lightweight coresets", for the sample's chances.
"""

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

_MAX_CENTRE_ENTRIES = 2**27  # every task holds three copies of the centres
_SAMPLED_ROWS_PER_CLUSTER = 600  # so many give nearly the centres of all rows
_MIN_SAMPLED_ROWS = 10_000
_LARGE_SAMPLE = 2**17  # beyond so many rows a sample grows slowly, since a step costs rows x clusters
_MIN_ROWS_PER_CLUSTER = 40  # in such a sample
_ROWS_FOR_MEAN = 256  # any point near the rows will do to tell which are far
_MAX_SPARSE_COLUMNS = 2**15  # for the axes; those with the least sum of squares are in too few rows to matter
_AUTO_WIDTH_RANGE = 32, 128  # the centres span fewer dimensions than there are clusters
_WORK_OF_STARTS = 3e8  # in multiplications of one step: small problems get more starts
_MAX_STARTS = 10
_TOL = 1e-4  # the gain of a step, as a share of the inertia, at which Lloyd's iteration ends
_MAX_STEPS = 100
_ROUGH_STEPS = 10
_SAMPLE_TOL = 3e-5  # steps on the uncompressed sample are cheap, and save passes
_MAX_SAMPLE_STEPS = 300


class _ClusterSums(NamedTuple):
    masses: Array
    sums: Array
    inertia: float


def k_means(data: Rows, count: int, width: int | str | None, seed: int) -> CentreDistances:
    """Find ``count`` centres. ``width`` is that of the compressed rows, or "auto", or None for no projection."""
    if data.n_rows < count:
        raise InputError(f"n_samples={data.n_rows} should be >= n_clusters={count}: each cluster needs a row.")
    if count * data.n_features > _MAX_CENTRE_ENTRIES:
        raise InputError(
            f"{count:,} centres of {data.n_features:,} features have more than {_MAX_CENTRE_ENTRIES:,} entries. "
            "Project first."
        )
    wanted = max(
        min(_SAMPLED_ROWS_PER_CLUSTER * count, _LARGE_SAMPLE), _MIN_ROWS_PER_CLUSTER * count, _MIN_SAMPLED_ROWS
    )
    size = max(count, min(wanted, max_rows_to_sample(data)))
    with persisted(data) as rows:
        X, weights = _sample(rows, size, seed)
        start = _initial_centres(X, weights, count, width, seed)
        clustering = _lloyd_on_sample(X, weights, start)
        if size < data.n_rows:
            clustering = _lloyd(partial(_assign_and_report, rows), clustering.centres, _TOL, _MAX_STEPS)
    n_different = len(np.unique(clustering.nearest(X)[0]))
    if n_different < count:
        warnings.warn(f"The rows form only {n_different} different clusters, not {count}.", stacklevel=2)
    return clustering


def inertia_of(data: Rows, centres: CentreDistances) -> float:
    return _assignment_pass(data, centres).inertia


def rough_centres(X: Array, count: int, key: np.uint64) -> Array:
    """Return those of a few steps from one start."""
    weights = np.ones(len(X))
    mean = X.mean(axis=0, dtype=float)
    start = _k_means_plus_plus(X - mean, weights, count, key) + mean
    return _lloyd(partial(_assign, X, weights), start, _TOL, _ROUGH_STEPS).centres


def _sample(data: Rows, size: int, seed: int) -> tuple[Matrix, Array]:
    """Draw rows by their squared distance from the mean plus its average. Return them with unbiased weights."""
    numbers = np.arange(min(size, data.n_rows))
    inverse_chances = np.ones(1)
    if size < data.n_rows:
        some = random_rows(data, _ROWS_FOR_MEAN, seed, "sample-rows")[0]
        mean = CentreDistances(_means(some, np.ones(some.shape[0]), np.zeros(some.shape[0], np.intp), 1))
        mean.inertia = float(mean.nearest(some)[1].mean()) or TINY**0.5
        sampling = Reduction("sample-rows", _sample_block, merge_priority_samples)
        numbers, _, inverse_chances = sampling.over(data, mean, size, stream(seed, "sample")).drawn(0)
    X, _, weights = take(data, numbers, "sample-rows")
    check_squarable(X, 0)
    return X, weights * inverse_chances


def _sample_block(block: Block, mean: CentreDistances, size: int, key: np.uint64) -> PrioritySample:
    check_squarable(block.X, block.start)
    chances = block.row_weights * (mean.nearest(block.X)[1] + mean.inertia)
    return priority_sample_of(chances[None], block.row_weights[None], block.start, size, key)


def _initial_centres(X: Matrix, weights: Array, count: int, width: int | str | None, seed: int) -> Array:
    """Return the means of the best clustering of the compressed rows."""
    Z = _compress(X, weights, count, width, seed)
    n_starts = np.clip(int(_WORK_OF_STARTS / Z.size / count), 1, _MAX_STARTS)
    starts = (_k_means_plus_plus(Z, weights, count, stream(seed, "start", i)) for i in range(n_starts))
    clusterings = (_lloyd(partial(_assign, Z, weights), start, _TOL, _MAX_STEPS) for start in starts)
    best = min(clusterings, key=lambda clustering: clustering.inertia)
    return _means(X, weights, best.nearest(Z)[0], count)


def _compress(X: Matrix, weights: Array, count: int, width: int | str | None, seed: int) -> Array:
    """Return dense, centred rows. Wide sparse ones are always projected, and "auto" projects only to under half."""
    if issparse(X):
        used, X = used_columns(X)
        if len(used) > _MAX_SPARSE_COLUMNS:
            column_squares = np.bincount(X.indices, np.square(X.data, dtype=float))
            X = X[:, np.sort(np.argsort(column_squares)[-_MAX_SPARSE_COLUMNS:])]
    if width is not None or issparse(X):
        n_axes = width if isinstance(width, int) else int(np.clip(count, *_AUTO_WIDTH_RANGE))
        if n_axes < (X.shape[1] / 2 if width == "auto" else X.shape[1]):
            return axes_of_sample(X, weights, n_axes, seed)(X)
    X = X.toarray() if issparse(X) else X
    return X - X.mean(axis=0, dtype=float).astype(X.dtype)


def _k_means_plus_plus(X: Array, weights: Array, count: int, key: np.uint64) -> Array:
    """Choose rows one by one: each the best of a few, drawn by their squared distance from those chosen."""
    X = X.astype(float)
    norms = squared_norms(X)
    n_candidates = 2 + int(np.log(count))
    squares = np.full(len(X), np.inf)
    chosen: list[int] = []
    for draws in uniforms(key, np.arange(count * n_candidates)).reshape(count, n_candidates):
        cumulative = np.cumsum(weights * squares if chosen else weights)
        candidates = np.searchsorted(cumulative, (draws if chosen else draws[:1]) * cumulative[-1])
        with_each = np.clip(norms[candidates, None] + norms - 2 * X[candidates] @ X.T, 0, squares)
        best = int((with_each @ weights).argmin())
        squares = with_each[best]
        chosen.append(candidates[best])
    return X[chosen]


def _lloyd(
    assign: Callable[[CentreDistances], _ClusterSums], centres: Array, tol: float, max_steps: int
) -> CentreDistances:
    """Move each centre that has rows to their mean, until that would gain less than ``tol`` of the inertia."""
    for step in range(1, max_steps + 1):
        masses, sums, inertia = assign(CentreDistances(centres))
        means = np.where(masses[:, None] > 0, sums / np.maximum(masses, TINY)[:, None], centres)
        if masses @ squared_norms(means - centres) <= tol * inertia or step == max_steps:
            break
        centres = means
    clustering = CentreDistances(centres, inertia)
    clustering.n_steps = step
    return clustering


def _lloyd_on_sample(X: Matrix, weights: Array, centres: Array) -> CentreDistances:
    """Run Lloyd's iteration, and move empty clusters to the costliest rows for as long as that leaves fewer."""
    n_empty = len(centres)
    while True:
        clustering = _lloyd(partial(_assign, X, weights), centres, _SAMPLE_TOL, _MAX_SAMPLE_STEPS)
        labels, squares = clustering.nearest(X)
        empty = np.setdiff1d(np.arange(len(centres)), labels)
        if not 0 < len(empty) < n_empty:
            return clustering
        n_empty = len(empty)
        costliest = X[np.argsort(-weights * squares)[:n_empty]]
        centres = clustering.centres.copy()
        centres[empty] = costliest.toarray() if issparse(X) else costliest


def _means(X: Matrix, weights: Array, labels: Array, count: int) -> Array:
    return group_means(X, labels, np.array(weights), np.bincount(labels, weights, count))


def _assign(X: Matrix, weights: Array, centres: CentreDistances) -> _ClusterSums:
    """Sum the rows that are nearest to each centre."""
    labels, squares = centres.nearest(X)
    masses = np.bincount(labels, weights, centres.width)
    return _ClusterSums(masses, group_sums(X, weights, labels, centres.width), float(weights @ squares))


def _assign_block(block: Block, centres: CentreDistances) -> _ClusterSums:
    return _assign(block.X, block.row_weights, centres)


def _assignment_pass(data: Rows, centres: CentreDistances) -> _ClusterSums:
    return _ClusterSums(*Reduction("k-means", _assign_block, add_each, 0, centres.centres.nbytes).over(data, centres))


def _assign_and_report(data: Rows, centres: CentreDistances) -> _ClusterSums:
    sums = _assignment_pass(data, centres)
    progress.note(f"inertia {sums.inertia:.6g}")
    return sums
