"""Measures what a projection would cost, for `rpdask.plan`.

With labels, the FLD is cross-validated at k = 16, 32, 64, ... in two passes. The first takes each fold's class moments
at the largest k, from which those at every smaller k follow. The second counts each fold's errors under the other
folds' discriminant. A few Lanczos steps then give the top eigenvalues, which the error bounds need.

Without labels, it measures the distortion ``| |R x - R y|^2 / |x - y|^2 - 1 |`` over sampled pairs of rows.
R is the sparse matrix of Kane and Nelson (2014), "Sparser Johnson-Lindenstrauss transforms".
"""

from dataclasses import dataclass
from functools import partial, reduce
from operator import add
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.spatial.distance import pdist, squareform

from rpdask.engine.outputs import random_rows
from rpdask.engine.partitions import Block
from rpdask.engine.persist import persisted
from rpdask.engine.reduce import Reduction
from rpdask.engine.rows import Rows
from rpdask.errors import InputError
from rpdask.native.jit import TINY, Array, Matrix
from rpdask.native.matrices import check_squarable
from rpdask.native.products import squared_norms
from rpdask.native.random import stream, uniforms
from rpdask.solvers.fisher.discriminant import automatic_shrinkage, solve_discriminant, solve_unprojected
from rpdask.solvers.fisher.refinement import covariance_times
from rpdask.solvers.pca import MAX_AXIS_ENTRIES, block_lanczos, eigenpairs_of, principal_axes
from rpdask.stats.columns import ColumnMoments, column_moments, merge_column_moments
from rpdask.stats.moments import Moments, merge_moments, moments_of
from rpdask.transforms.projections import KaneNelson
from rpdask.transforms.projections.base import Precise
from rpdask.transforms.step import Densify, Step

SMALLEST_K = 16  # twice the entries in a column of the sparse projection
_N_FOLDS = 5  # each has a covariance in every task
_N_EIGENVALUES = 8  # enough to show whether a few directions dominate; each is a column of every pass
_SPECTRUM_TOL = 0.005  # the bounds need the eigenvalues only roughly
_MAX_SPECTRUM_PASSES = 10
_SAMPLED_ROWS = 1000  # for distances, if the driver can hold them
_MAX_SAMPLED_BYTES = 2**28
_MIN_SAMPLED_ROWS = 16
_PAIRS_PER_ROW = 8  # pairs that share no row would need a larger sample for the same precision


class Measurements(NamedTuple):
    errors: dict[int, float]  # cross-validated, for each k
    trace: float  # of the within-class covariance, like the eigenvalues
    eigenvalues: list[float]
    separations: Array  # between the class means, less what sampling adds


@dataclass(frozen=True)
class Distortion:
    """By what share the sparse projection to one k changed the squared distances between sampled rows."""

    k: int
    median: float
    most_pairs: float
    """95% of the pairs changed by no more than this."""
    worst: float


class _NestedProjections(NamedTuple):
    widest: Step  # maps the rows once, to the largest k
    narrowing: dict[int, Matrix]  # from there to each k


class _FoldMoments(NamedTuple):
    moments: dict[int, Moments]  # of each fold that has rows
    columns: ColumnMoments


def measure(data: Rows, max_k: int, seed: int) -> Measurements:
    """Measure the FLD's error at each k up to ``max_k``, and the quantities in its bounds."""
    projections = _nested_projections(data.n_features, max_k, seed)
    with persisted(data) as rows:
        gather = Reduction("class-stats", _summarise, _merge, *_pass_bytes(rows, projections))
        folds = gather.over(rows, projections.widest, len(rows.labelled.classes), seed)
        trace = float(folds.columns.squares.sum() / data.labelled.masses.sum())
        if len(folds.moments) < 2 or not trace:
            raise InputError("There is too little to plan with: a few rows, or no variation within any class.")
        return Measurements(
            errors=_cross_validate(rows, projections, folds, seed),
            trace=trace,
            eigenvalues=_spectrum(rows, projections.widest, folds),
            separations=_separations(folds.columns.means, data.labelled.counts, trace),
        )


def measure_spread(data: Rows, max_k: int, seed: int) -> tuple[float, list[float], list[Distortion]]:
    """Return the covariance's trace and top eigenvalues, and the distortion at each k up to ``max_k``."""
    affordable = np.inf if data.sparse else _MAX_SAMPLED_BYTES / data.row_bytes
    size = int(np.clip(affordable, _MIN_SAMPLED_ROWS, _SAMPLED_ROWS))
    X = random_rows(data, size, seed, "sample-rows")[0].astype(float)
    squares = _squared_pair_distances(X)
    apart = squares > 0
    if not apart.any():
        raise InputError("There is too little to plan with: one row, or rows that are all alike.")
    distortions = []
    for k in _widths_below(min(max_k + 1, data.n_features)):
        projected = _squared_pair_distances(KaneNelson(seed, k, data.n_features)(X))
        changes = np.abs(projected[apart] / squares[apart] - 1)
        distortions.append(Distortion(k, *np.quantile(changes, [0.5, 0.95, 1]).tolist()))
    count = int(np.clip(MAX_AXIS_ENTRIES // data.n_features, 1, _N_EIGENVALUES))
    axes = principal_axes(data, count, seed, _SPECTRUM_TOL)
    assert axes.shares is not None
    return float(axes.variances[0] / axes.shares[0]), axes.variances.tolist(), distortions


def _squared_pair_distances(X: Matrix) -> Array:
    offsets = range(1, min(_PAIRS_PER_ROW + 1, X.shape[0]))
    return np.concatenate([[], *(squared_norms(X[offset:] - X[:-offset]) for offset in offsets)])


def _widths_below(limit: int) -> list[int]:
    return [k for k in (SMALLEST_K << i for i in range(limit.bit_length())) if k < limit]


def _nested_projections(n_features: int, max_k: int, seed: int) -> _NestedProjections:
    if n_features <= max_k:
        widths = _widths_below(n_features)
        narrowing = {k: sp.csr_array(KaneNelson(seed, k, n_features).lift(np.eye(k)).T) for k in widths}
        return _NestedProjections(Densify(n_features), narrowing | {n_features: sp.eye_array(n_features, format="csr")})
    # Adding neighbouring rows of a Kane-Nelson matrix gives a smaller one.
    top = 1 << (max_k.bit_length() - 1)
    rows = np.arange(top)
    narrowing = {k: sp.csr_array((np.ones(top), (rows * k // top, rows))) for k in [*_widths_below(top), top]}
    return _NestedProjections(Precise(KaneNelson(seed, top, n_features)), narrowing)


def _pass_bytes(data: Rows, projections: _NestedProjections) -> tuple[int, int]:
    """Return the bytes that a pass makes of a row, and those of its summary."""
    width = projections.widest.width
    return width * data.dtype.itemsize, 8 * _N_FOLDS * width**2


def _folds_of(block: Block, seed: int) -> Array:
    return (_N_FOLDS * uniforms(stream(seed, "folds"), block.start + np.arange(len(block.y)))).astype(np.intp)


def _summarise(block: Block, projection: Step, n_classes: int, seed: int) -> _FoldMoments:
    check_squarable(block.X, block.start)
    Z = projection(block.X)
    folds = _folds_of(block, seed)
    moments = {}
    for fold in np.unique(folds).tolist():
        rows = folds == fold
        moments[fold] = moments_of(Z[rows], block.y[rows], n_classes, block.X.dtype, block.row_weights[rows])
    return _FoldMoments(moments, column_moments(block.X, block.y, n_classes, block.row_weights))


def _merge(a: _FoldMoments, b: _FoldMoments) -> _FoldMoments:
    both = {fold: merge_moments(a.moments[fold], b.moments[fold]) for fold in a.moments.keys() & b.moments.keys()}
    return _FoldMoments(a.moments | b.moments | both, merge_column_moments(a.columns, b.columns))


def _cross_validate(data: Rows, projections: _NestedProjections, folds: _FoldMoments, seed: int) -> dict[int, float]:
    """Return, for each k, the share of rows that the discriminant of the other folds gets wrong."""
    models = {}
    for fold in folds.moments:
        training = reduce(merge_moments, (moments for other, moments in folds.moments.items() if other != fold))
        log_masses = np.log(np.maximum(training.masses, TINY))
        weights, offsets = [], []
        for k, matrix in projections.narrowing.items():
            moments = _projected(training, matrix)
            if isinstance(projections.widest, Densify) and k == projections.widest.width:
                model, _ = solve_unprojected(moments, None)
            else:
                model, _ = solve_discriminant(moments, automatic_shrinkage(moments))
            weights.append(matrix.T @ model.weights)
            offsets.append(np.where(training.counts > 0, model.offsets + log_masses, -np.inf))
        models[fold] = np.array(weights), np.array(offsets)
    count = Reduction("held-out", _count_errors, add, *_pass_bytes(data, projections))
    errors = count.over(data, projections, models, seed) / data.labelled.masses.sum()
    return dict(zip(projections.narrowing, errors.tolist(), strict=True))


def _projected(moments: Moments, matrix: Matrix) -> Moments:
    """Return the moments of projected rows. The kurtosis, which only shrinkage needs, is taken to be unchanged."""
    smaller = moments._replace(means=moments.means @ matrix.T, scatter=matrix @ (matrix @ moments.scatter).T)
    return smaller._replace(fourth=moments.fourth * (smaller.total_spread / (moments.total_spread or 1)) ** 2)


def _count_errors(block: Block, projections: _NestedProjections, models: dict[int, tuple], seed: int) -> Array:
    Z = projections.widest(block.X)
    folds = _folds_of(block, seed)
    errors = np.zeros(len(projections.narrowing))
    for fold, (weights, offsets) in models.items():
        scores = Z[folds == fold] @ weights + offsets[:, None]
        errors += (scores.argmax(axis=2) != block.y[folds == fold]) @ block.row_weights[folds == fold]
    return errors


def _spectrum(data: Rows, projection: Step, folds: _FoldMoments) -> list[float]:
    covariance = reduce(merge_moments, folds.moments.values()).scatter / data.labelled.masses.sum()
    pairs = eigenpairs_of(covariance, _N_EIGENVALUES)
    if isinstance(projection, Precise):  # the projected covariance's axes are a good start
        product = partial(covariance_times, data, folds.columns.means)
        start = projection.projection.lift(pairs.vectors)
        pairs = block_lanczos(product, start, _N_EIGENVALUES, _SPECTRUM_TOL, _MAX_SPECTRUM_PASSES)
    return pairs.values.tolist()


def _separations(means: Array, counts: Array, trace: float) -> Array:
    noise = trace * counts.sum() / max(1, counts.sum() - len(counts)) * np.add.outer(1 / counts, 1 / counts)
    return np.sqrt(np.maximum(squareform(pdist(means, "sqeuclidean")) - noise, 0))
