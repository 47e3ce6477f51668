"""Measuring what a projection would cost: held-out errors, the covariance's spectrum and distorted distances."""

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
from rpdask.solvers.fisher.discriminant import automatic_shrinkage, discriminant, discriminant_of_columns
from rpdask.solvers.fisher.refinement import covariance_times
from rpdask.solvers.pca import MOST_ENTRIES, Aim, eigenpairs_of, principal_axes, top_eigenpairs
from rpdask.stats.columns import ColumnMoments, column_moments, merge_column_moments
from rpdask.stats.moments import Moments, merge_moments, moments_of
from rpdask.transforms.projections import KaneNelson
from rpdask.transforms.projections.base import Precise
from rpdask.transforms.step import Densify, Step

N_FOLDS = 5  # each has a covariance of its own in every task
SMALLEST_K = 16  # twice the entries in a column of the sparse projection


class Folds(NamedTuple):
    moments: dict[int, Moments]
    columns: ColumnMoments


class Ladder(NamedTuple):
    """The rows are mapped once, to the largest k. Each rung is a matrix from there to a smaller k."""

    seed: int
    widest: Step
    rungs: dict[int, Matrix]

    def folds(self, block: Block) -> Array:
        return (N_FOLDS * uniforms(stream(self.seed, "folds"), block.start + np.arange(len(block.y)))).astype(np.intp)


def widths_below(limit: int) -> list[int]:
    """The values of k to try."""
    return [k for k in (SMALLEST_K << i for i in range(limit.bit_length())) if k < limit]


def ladder(n_features: int, max_k: int, seed: int) -> Ladder:
    top = n_features if n_features <= max_k else 1 << (max_k.bit_length() - 1)
    widths = widths_below(top)
    if n_features <= max_k:
        rungs = {k: sp.csr_array(KaneNelson(seed, k, top).lift(np.eye(k)).T) for k in widths}
        return Ladder(seed, Densify(top), rungs | {top: sp.eye_array(top, format="csr")})
    # Adding neighbouring rows of a Kane-Nelson matrix gives a smaller one.
    rungs = {k: sp.csr_array((np.ones(top), (np.arange(top) * k // top, np.arange(top)))) for k in [*widths, top]}
    return Ladder(seed, Precise(KaneNelson(seed, top, n_features)), rungs)


def _summarise(block: Block, ladder: Ladder, n_classes: int) -> Folds:
    check_squarable(block.X, block.start)
    rows, folds = ladder.widest(block.X), ladder.folds(block)
    y, weights, members = block.y, block.row_weights, {int(fold): folds == fold for fold in np.unique(folds)}
    moments = {f: moments_of(rows[own], y[own], n_classes, block.X.dtype, weights[own]) for f, own in members.items()}
    return Folds(moments, column_moments(block.X, y, n_classes, weights))


def _merge(a: Folds, b: Folds) -> Folds:
    both = {fold: merge_moments(a.moments[fold], b.moments[fold]) for fold in a.moments.keys() & b.moments.keys()}
    return Folds(a.moments | b.moments | both, merge_column_moments(a.columns, b.columns))


def _sizes(data: Rows, ladder: Ladder) -> tuple[int, int]:
    """What a pass makes of a row, and the size of its summary."""
    width = ladder.widest.width
    return width * data.dtype.itemsize, 8 * N_FOLDS * width**2


def fold_moments(data: Rows, ladder: Ladder) -> Folds:
    gather = Reduction("class-stats", _summarise, _merge, *_sizes(data, ladder))
    return gather.over(data, ladder, len(data.labelled.classes))


def _projected(moments: Moments, rung: Matrix) -> Moments:
    """The kurtosis, which only shrinkage needs, is taken to be unchanged."""
    smaller = moments._replace(means=moments.means @ rung.T, scatter=rung @ (rung @ moments.scatter).T)
    return smaller._replace(fourth=moments.fourth * (smaller.total_spread / (moments.total_spread or 1)) ** 2)


def _count_errors(block: Block, ladder: Ladder, models: dict[int, tuple[Array, Array]]) -> Array:
    rows, folds, errors = ladder.widest(block.X), ladder.folds(block), np.zeros(len(ladder.rungs))
    for fold, (weights, offsets) in models.items():
        scores = rows[folds == fold] @ weights + offsets[:, None]
        errors += (scores.argmax(axis=2) != block.y[folds == fold]) @ block.row_weights[folds == fold]
    return errors


def held_out_errors(data: Rows, ladder: Ladder, folds: Folds) -> Array:
    """For each rung, the share of rows that the discriminant of the other folds gets wrong."""
    models = {}
    for fold in folds.moments:
        training = reduce(merge_moments, (own for other, own in folds.moments.items() if other != fold))
        weights, offsets = [], []
        for rung in ladder.rungs.values():
            moments = _projected(training, rung)
            if isinstance(ladder.widest, Densify) and rung.shape[0] == ladder.widest.width:
                model = discriminant_of_columns(moments, None)[0]
            else:
                model = discriminant(moments, automatic_shrinkage(moments))[0]
            weights.append(rung.T @ model.weights)
            offsets.append(
                np.where(training.counts > 0, model.offsets + np.log(np.maximum(training.masses, TINY)), -np.inf)
            )
        models[fold] = np.array(weights), np.array(offsets)
    errors = Reduction("held-out", _count_errors, add, *_sizes(data, ladder)).over(data, ladder, models)
    return errors / data.labelled.masses.sum()


N_EIGENVALUES = 8  # enough to show whether a few directions dominate; each is a column of every pass
SPECTRUM_TOL, _MOST_PASSES = 0.005, 10  # the bounds need them only roughly


class Measured(NamedTuple):
    errors: dict[int, float]
    """On held-out rows, for each k."""
    trace: float
    eigenvalues: list[float]
    separations: Array
    """Between the class means, less what sampling adds."""


def measure(data: Rows, max_k: int, seed: int) -> Measured:
    steps = ladder(data.n_features, max_k, seed)
    with persisted(data) as rows:
        folds = fold_moments(rows, steps)
        trace = float(folds.columns.squares.sum() / data.labelled.masses.sum())
        if len(folds.moments) < 2 or not trace:
            raise InputError("There is too little to plan with: a few rows, or no variation within any class.")
        errors = dict(zip(steps.rungs, held_out_errors(rows, steps, folds).tolist(), strict=True))
        separations = _separations(folds.columns.means, data.labelled.counts, trace)
        return Measured(errors, trace, _spectrum(rows, steps, folds), separations)


def _spectrum(rows: Rows, steps: Ladder, folds: Folds) -> list[float]:
    covariance = reduce(merge_moments, folds.moments.values()).scatter / rows.labelled.masses.sum()
    found = eigenpairs_of(covariance, N_EIGENVALUES)
    if isinstance(steps.widest, Precise):  # the projected covariance's axes are a good start
        product, start = (
            partial(covariance_times, rows, folds.columns.means),
            steps.widest.projection.lift(found.vectors),
        )
        found = top_eigenpairs(product, start, N_EIGENVALUES, Aim(SPECTRUM_TOL, _MOST_PASSES))
    return found.values.tolist()


def _separations(means: Array, counts: Array, trace: float) -> Array:
    noise = trace * counts.sum() / max(1, counts.sum() - len(counts)) * np.add.outer(1 / counts, 1 / counts)
    return np.sqrt(np.maximum(squareform(pdist(means, "sqeuclidean")) - noise, 0))


_SAMPLED_ROWS, _SAMPLED_BYTES, _FEWEST_ROWS = 1000, 2**28, 16  # half a million pairs, if the driver can hold their rows
_PARTNERS = 8  # of each row. Pairs that share no row would need a larger sample for the same precision.
_MOST_PAIRS = 0.95  # as `Distortion` says


@dataclass(frozen=True)
class Distortion:
    """By what share the sparse projection to one k changed the squared distances between sampled rows."""

    k: int
    median: float
    most_pairs: float
    """95% of the pairs changed by no more than this."""
    worst: float


class Spread(NamedTuple):
    trace: float
    eigenvalues: list[float]
    distortions: list[Distortion]


def measure_spread(data: Rows, max_k: int, seed: int) -> Spread:
    size = int(np.clip(_SAMPLED_BYTES / data.row_bytes if not data.sparse else np.inf, _FEWEST_ROWS, _SAMPLED_ROWS))
    X = random_rows(data, size, seed, "sample-rows")[0].astype(float)
    steps = range(1, min(_PARTNERS + 1, X.shape[0]))
    squares = np.concatenate([[], *(squared_norms(X[step:] - X[:-step]) for step in steps)])
    if not (apart := squares > 0).any():
        raise InputError("There is too little to plan with: one row, or rows that are all alike.")
    distortions = []
    for k in widths_below(min(max_k + 1, data.n_features)):
        Z = KaneNelson(seed, k, data.n_features)(X)
        projected = np.concatenate([squared_norms(Z[step:] - Z[:-step]) for step in steps])
        changes = np.abs(projected[apart] / squares[apart] - 1)
        distortions.append(Distortion(k, *np.quantile(changes, [0.5, _MOST_PAIRS, 1]).tolist()))
    axes = principal_axes(data, int(np.clip(MOST_ENTRIES // data.n_features, 1, N_EIGENVALUES)), seed, SPECTRUM_TOL)
    assert axes.shares is not None
    return Spread(float(axes.variances[0] / axes.shares[0]), axes.variances.tolist(), distortions)
