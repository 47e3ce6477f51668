"""What a projection does to the distances between rows, for data without labels."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rpdask.algorithms.components.fit import MOST_ENTRIES, principal_axes
from rpdask.algorithms.planning.held_out import widths_below
from rpdask.algorithms.planning.measure import N_EIGENVALUES, SPECTRUM_TOL
from rpdask.engine.rows import Rows
from rpdask.engine.taking import random_rows
from rpdask.errors import InputError
from rpdask.maps.projections import KaneNelson
from rpdask.native.rows import squared_norms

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
