"""A projection or a kernel mixes columns, so those in much larger units drown the rest."""

import warnings

import numpy as np
import scipy.sparse as sp

from rpdask.engine.rows import Rows
from rpdask.engine.taking import Taking
from rpdask.models.naming import namer
from rpdask.native.jit import Array, Matrix
from rpdask.native.matrices import used_columns
from rpdask.presenting import readable
from rpdask.summaries.columns import column_moments

# Rows from both ends cost two blocks, and show the range of a column by which the rows are sorted.
_SAMPLED_BYTES, _FEWEST_ROWS, _MOST_ROWS = 2**21, 32, 2000
# Word counts and pixels stay well short of these; scikit-learn's unscaled wine and cancer data pass them.
_NEARLY_ALL, _FEW, _FEW_AS_A_SHARE = 0.95, 10, 0.01
_MOST_AS_A_SHARE = 2 / 3  # so that enough columns are left to tell a typical one
_LEAST_RATIO = 100  # of the largest variance to that of a typical other column


def end_rows(data: Rows) -> Taking:
    count = int(np.clip(_SAMPLED_BYTES / data.source_row_bytes, _FEWEST_ROWS, _MOST_ROWS))
    ends = np.union1d(np.arange(count // 2), data.n_rows - 1 - np.arange(count // 2))
    return Taking(data, ends[(ends >= 0) & (ends < data.n_rows)], "sample-rows")


def warn_of_units(data: Rows, cause: str, sample: Taking | None = None) -> None:
    """``cause`` names what mixes the columns. The `end_rows` may have been taken beside a pass already."""
    columns, share = dominant_columns((sample or end_rows(data)).result().X)
    if not len(columns):
        return
    names = map(namer(data.schema), columns.tolist())
    listed = readable([repr(name) if isinstance(name, str) else name for name in names])
    warnings.warn(
        f"The column{'s' * (len(columns) > 1)} {listed} hold{'s' * (len(columns) == 1)} {share:.1%} of the variance, "
        f"so {cause} will hardly see the others. Scale them first: --scale standard, or a Scaler.",
        stacklevel=2,
    )


def dominant_columns(X: Matrix) -> tuple[Array, float]:
    """The few that hold nearly all the variance, largest first, and their share. There may be none."""
    numbers = np.arange(0 if sp.issparse(X) else X.shape[1])
    if sp.issparse(X):  # which may be too wide for a vector
        numbers, X = used_columns(X)
    squares = column_moments(X, np.zeros(X.shape[0]), 1).squares
    ranked = np.sort(squares[squares != 0])[::-1]
    if len(ranked) < 2 or not np.isfinite(squares.sum()):
        return numbers[:0], 0.0
    shares = np.cumsum(ranked) / squares.sum()
    needed = 1 + int(np.searchsorted(shares, _NEARLY_ALL))
    few = max(_FEW, int(_FEW_AS_A_SHARE * len(ranked)))
    most = min(few, max(needed, int(_MOST_AS_A_SHARE * len(ranked))), len(ranked) - 1)
    for count in range(needed, most + 1):
        if ranked[0] >= _LEAST_RATIO * ranked[(count + len(ranked)) // 2]:
            return numbers[np.argsort(-squares, kind="stable")[:count]], float(shares[count - 1])
    return numbers[:0], 0.0
