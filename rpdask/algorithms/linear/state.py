"""What the linear models keep beside each row.

``beta`` has its multipliers, and ``awake`` tells for each problem whether descent visits it. A row *rests* while its
multiplier is at a bound and its score is far from changing that. ``notes`` are what the metric needs to know of it.
"""

import numpy as np
import scipy.sparse as sp

from rpdask.engine.blocks import Block
from rpdask.engine.sittings import State
from rpdask.native.jit import Array, Matrix
from rpdask.native.matrices import csr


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
