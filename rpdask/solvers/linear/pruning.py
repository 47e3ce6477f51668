"""Dropping the weights that do not matter, as far as the tolerance allows.

Near the optimum of a smooth loss, dropping a weight w adds about ``w^2 / 2`` times its curvature to the objective. So
a few thresholds are tried in one pass, on weights in float32. The solver's lower bound then gives their gap.
"""

from operator import add

import numpy as np
import scipy.sparse as sp

from rpdask.engine.partitions import Block
from rpdask.engine.reduce import Reduction
from rpdask.engine.rows import Rows
from rpdask.native.jit import TINY, Array, Matrix
from rpdask.solvers.linear.problem import Problem, objective_sums
from rpdask.solvers.linear.state import Certificate
from rpdask.transforms.sparse_scores import SparseScores

_SHARES_OF_THE_SLACK = 1 / 4, 1 / 50, 0.0  # that the dropped weights' penalty has. The last only rounds.
_UNSOLVED_SLACK = 1.05  # times a gap that is above the tolerance anyway
_FULL_LINES = 1 / 4


def pruned(data: Rows, problem: Problem, weights: Matrix, certificate: Certificate, tol: float) -> tuple[Matrix, Array]:
    """Return the sparsest of some versions of each problem's CSC weights, and its gap."""
    gaps = certificate.gaps
    allowed = np.where(gaps <= tol, tol, _UNSOLVED_SLACK * gaps)
    slacks = np.maximum(allowed - gaps, 0) * certificate.upper
    spans = weights.indptr[:: problem.loss.columns_per_problem]
    thresholds = np.array(
        [
            _thresholds(weights.data[start:stop], slack)
            for start, stop, slack in zip(spans[:-1], spans[1:], slacks, strict=True)
        ]
    )
    versions = [_above(weights, of_version.repeat(np.diff(spans))) for of_version in thresholds.T]
    scorers = [
        SparseScores.of(_without_zeros(weights, values), certificate.intercepts, _FULL_LINES) for values in versions
    ]
    losses = Reduction("prune", _sum_losses, add, 8 * problem.n_columns).over(data, problem, scorers)

    values = weights.data.copy()
    for version, of_version in reversed(list(zip(versions, losses, strict=True))):
        penalties = problem.sum_columns(problem.penalty.values(_without_zeros(weights, version.astype(float))))
        new_gaps = np.maximum(1 - certificate.lower / np.maximum(penalties + of_version, TINY), 0)
        gaps = np.where(new_gaps <= allowed, new_gaps, gaps)
        np.copyto(values, version, where=(new_gaps <= allowed).repeat(np.diff(spans)))
    return _without_zeros(weights, values), gaps


def _thresholds(values: Array, slack: float) -> Array:
    sizes = np.sort(np.abs(values))
    counts = np.searchsorted(np.cumsum(sizes**2 / 2), slack * np.array(_SHARES_OF_THE_SLACK))
    return np.append(sizes, np.inf)[counts]


def _above(weights: Matrix, thresholds: Array) -> Array:
    return np.where(np.abs(weights.data) >= thresholds, weights.data, 0).astype(np.float32)


def _without_zeros(weights: Matrix, values: Array) -> Matrix:
    """Return a matrix with these values in place of the weights'."""
    matrix = sp.csc_array((values, weights.indices, weights.indptr), weights.shape, copy=True)
    matrix.eliminate_zeros()
    return matrix


def _sum_losses(block: Block, problem: Problem, scorers: list[SparseScores]) -> Array:
    y = problem.classes_of(block.y)
    costs = problem.row_costs(block._replace(y=y))
    no_multipliers = np.zeros((len(y), problem.n_columns))
    return np.array([objective_sums(problem, scorer(block.X), y, costs, no_multipliers)[0] for scorer in scorers])
