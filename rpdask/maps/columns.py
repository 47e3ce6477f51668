"""Maps that only rearrange a block, or fill its gaps."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

from rpdask.maps.step import Step
from rpdask.native.jit import Array, Matrix
from rpdask.native.matrices import csr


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
class Fill(Step):
    """Puts ``values`` into the missing cells of these ``columns``. They hold NaN, or the column's ``marker``."""

    width: int
    columns: Array
    values: Array
    markers: Array | None = None
    keeps_sparse = True

    def __call__(self, X: Matrix) -> Matrix:
        cells, columns = (X.data, X.indices) if sp.issparse(X) else (X, np.broadcast_to(np.arange(self.width), X.shape))
        missing = np.isnan(cells)
        if self.markers is not None:
            missing |= cells == self._by_column(self.markers, X.dtype)[columns]
        cells = cells.copy()
        cells[missing] = self._by_column(self.values, X.dtype)[columns[missing]]
        return csr(cells, X.indices, X.indptr, self.width) if sp.issparse(X) else cells

    def _by_column(self, values: Array, dtype: Any) -> Array:
        spread = np.full(self.width, np.nan, dtype)
        spread[self.columns] = values
        return spread


@dataclass
class Rearrange(Step):
    """Moves runs of columns. Those from ``starts[i]`` on go to ``targets[i]`` and on, or nowhere if that is negative.

    A run that is longer than its ``sizes[i]`` wraps around, and what meets is added.
    """

    width: int
    starts: Array
    targets: Array
    sizes: Array
    makes_sparse: bool = False
    keeps_sparse = True

    def __call__(self, X: Matrix) -> Matrix:
        if not (sp.issparse(X) or self.makes_sparse):
            return np.ascontiguousarray(X @ self(sp.eye_array(X.shape[1], dtype=X.dtype, format="csr")))
        X = X if sp.issparse(X) else sp.csr_array(X)
        runs = np.searchsorted(self.starts, X.indices, "right") - 1
        kept = self.targets[runs] >= 0
        runs, starts = runs[kept], np.append(0, np.cumsum(kept))[X.indptr]
        columns = self.targets[runs] + (X.indices[kept] - self.starts[runs]) % self.sizes[runs]
        moved = csr(X.data[kept], columns.astype(np.int32), starts, self.width)
        moved.sum_duplicates()
        return moved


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
