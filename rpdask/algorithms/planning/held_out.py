"""The cross-validated error of the compressive FLD at many k: one pass for the moments, and one to count."""

from functools import reduce
from operator import add
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from rpdask.algorithms.fisher.discriminant import automatic_shrinkage, discriminant, discriminant_of_columns
from rpdask.engine.blocks import Block
from rpdask.engine.passes import Reduction
from rpdask.engine.rows import Rows
from rpdask.maps.columns import Densify
from rpdask.maps.projections import KaneNelson
from rpdask.maps.projections.base import Precise
from rpdask.maps.step import Step
from rpdask.native.jit import TINY, Array, Matrix
from rpdask.native.matrices import check_squarable
from rpdask.native.random import stream, uniforms
from rpdask.summaries.columns import ColumnMoments, column_moments, merge_column_moments
from rpdask.summaries.moments import Moments, merge_moments, moments_of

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
