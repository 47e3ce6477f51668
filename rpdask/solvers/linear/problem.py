"""The problem.

What a model's columns of weights are to learn.

With classes, a row has one class in all problems. With tags, each problem has two classes of its own: 0 for the rows
without its tag, and 1 for those with it.

What the linear models keep beside each row.

``beta`` has its multipliers, and ``awake`` tells for each problem whether descent visits it. A row *rests* while its
multiplier is at a bound and its score is far from changing that. ``notes`` are what the metric needs to know of it.
"""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from rpdask.engine.buffers import State
from rpdask.engine.partitions import Block
from rpdask.engine.rows import Labels, Tags
from rpdask.native.jit import Array, Matrix, inlined
from rpdask.native.matrices import csr


class Targets(NamedTuple):
    """Of problems that share their passes."""

    positives: Array
    """For each column, the class that it scores."""
    tags: Array
    """For each problem; empty with classes."""
    class_costs: Array
    class_masses: Array
    """With ``class_costs``: a line for each class, and a column for each problem."""


def scored_by(labels: Labels) -> Array:
    """For each of a model's scores, its class or its tag. Two classes share one score."""
    return np.arange(len(labels.classes)) if isinstance(labels, Tags) or len(labels.classes) > 2 else np.array([1])


def targets_of(labels: Labels, scored: Array, costs: Array) -> Targets:
    """``scored`` has an entry for each column, and ``costs`` one for each problem: that of its model."""
    if not isinstance(labels, Tags):
        return Targets(scored, scored[:0], costs.T.copy(), labels.masses[:, None])
    own_costs = costs[np.arange(len(scored)), :, scored]
    return Targets(np.ones_like(scored), scored, own_costs.T.copy(), labels.side_masses[:, scored])


def fixed_intercepts(labels: Labels) -> Array:
    """For each score, zero if it has to be learnt. A tag that no row has, or every row, gets the odds of half a row."""
    if not isinstance(labels, Tags):
        return np.zeros(len(scored_by(labels)))
    n_rows = labels.codes.n_rows
    return np.log(2 * n_rows + 1) * ((labels.counts == n_rows).astype(float) - (labels.counts == 0))


def classes_in(y: Array, tags: Array) -> Array:
    """Each row's class in each problem. One column serves all, unless they are for tags."""
    classes = y[:, tags >> 3] >> (7 - tags & 7).astype(np.uint8) & 1 if len(tags) else y[:, None]
    return np.ascontiguousarray(classes, np.int32)


@inlined
def class_of(classes: Array, row: int, problem: int) -> int:
    return classes[row, problem * (classes.shape[1] > 1)]


def bytes_a_row(n_columns: int, n_problems: int, n_notes: int) -> int:
    return 8 * n_columns + n_problems + 4 * n_notes


def fill_blank(state: State, n_rows: int, n_columns: int, n_problems: int) -> bool:
    """Whether it was blank."""
    if blank := "beta" not in state:
        state.update(beta=np.zeros((n_rows, n_columns)), awake=np.ones((n_rows, n_problems), bool))
    for name in "beta", "awake":  # what came from another worker may be read-only
        state[name] = np.require(state[name], requirements="W")
    return blank


def awake_rows(state: State, problems: Array | slice = slice(None)) -> Array:
    if "awake" not in state:
        return np.ones(0, bool)
    awake = state["awake"][:, problems]
    return awake[:, 0] if awake.shape[1] == 1 else np.asarray(awake.any(axis=1))


def rows_as(X: Matrix, sparse: bool) -> Matrix:
    """The blocks of a Dask array need not be alike."""
    if not sparse:
        return X.toarray() if sp.issparse(X) else X
    X = X if sp.issparse(X) else sp.csr_array(X)
    return X if X.indices.dtype == np.int32 else csr(X.data, X.indices.astype(np.int32), X.indptr, X.shape[1])


def row_costs(block: Block, class_costs: Array) -> Array:
    """For each row and problem."""
    costs = class_costs[block.y[:, 0]] if block.y.shape[1] == 1 else np.take_along_axis(class_costs, block.y, 0)
    return costs * block.weights[:, None] if len(block.weights) else costs
