"""Maps that only rearrange a block."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from rpdask.maps.step import Step
from rpdask.native.jit import Array, Matrix


@dataclass
class Densify(Step):
    width: int

    def __call__(self, X: Matrix) -> Array:
        return X.toarray() if sp.issparse(X) else X


class NoColumns(Step):
    width = 0

    def __call__(self, X: Matrix) -> Array:
        return np.empty((X.shape[0], 0), X.dtype)


@dataclass
class Rearrange(Step):
    """Adds column ``sources[i]`` to column ``targets[i]``. In the columns of ``fills``, it swaps one value."""

    width: int
    source_width: int
    sources: Array
    targets: Array
    fills: dict[int, tuple[float, float]]
    keeps_sparse = True

    def __call__(self, X: Matrix) -> Matrix:
        moves = sp.csr_array(
            (np.ones(len(self.sources), X.dtype), (self.sources, self.targets)), (self.source_width, self.width)
        )
        X = (X @ moves).sorted_indices() if sp.issparse(X) else np.ascontiguousarray(X @ moves)
        if self.fills:
            old, new = np.full((2, self.width), np.nan, X.dtype)
            old[list(self.fills)], new[list(self.fills)] = np.array(list(self.fills.values())).T
            values, columns = (X.data, X.indices) if sp.issparse(X) else (X, slice(None))
            np.copyto(values, new[columns], where=values == old[columns])
        return X


@dataclass
class Renumber(Step):
    """Adds ``shift`` to the column numbers of sparse rows, and drops those that fall outside ``width``."""

    width: int
    shift: int
    keeps_sparse = True

    def __call__(self, X: Matrix) -> Matrix:
        entries = sp.coo_array(X)
        rows, columns = entries.row, entries.col.astype("int64") + self.shift
        known = (columns >= 0) & (columns < self.width)
        return sp.csr_array((entries.data[known], (rows[known], columns[known])), shape=(X.shape[0], self.width))
