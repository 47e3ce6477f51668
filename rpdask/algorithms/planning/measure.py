"""The passes of `plan`."""

from functools import partial, reduce
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import pdist, squareform

from rpdask.algorithms.components.lanczos import Aim, eigenpairs_of, top_eigenpairs
from rpdask.algorithms.fisher.refinement import covariance_times
from rpdask.algorithms.planning.held_out import Folds, Ladder, fold_moments, held_out_errors, ladder
from rpdask.engine.keeping import kept
from rpdask.engine.rows import Rows
from rpdask.errors import InputError
from rpdask.maps.projections.base import Precise
from rpdask.native.jit import Array
from rpdask.summaries.moments import merge_moments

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
    with kept(data) as rows:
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
