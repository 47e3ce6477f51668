"""Inner products and distances between many rows and a fixed set of them."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from rpdask.native.jit import Array, Matrix, compiled, compiled_sums
from rpdask.native.rows import operand, squared_norms

_NARROW, _DENSE_ENOUGH = 4096, 0.02


class DensePairs:
    """With ``centred``, both sides are first moved near zero: distances stay, and rounding shrinks."""

    def __init__(self, Z: Matrix, dtype: Any, centred: bool) -> None:
        Z = Z.toarray() if sp.issparse(Z) else Z
        self.dtype, self.origin = dtype, Z[:256].mean(axis=0, dtype=np.float64).astype(dtype) if centred else None
        self.Z = self.prepare(Z)

    def prepare(self, X: Matrix) -> Array:
        X = X.toarray() if sp.issparse(X) else X
        return np.ascontiguousarray(X if self.origin is None else X - self.origin, self.dtype)

    def products(self, X: Array) -> Array:
        return X @ self.Z.T

    def manhattan(self, X: Array) -> Array:
        return _manhattan(X, self.Z)


class SparsePairs:
    """An index from each column to the rows that have it. Its size does not depend on the width."""

    def __init__(self, Z: Matrix) -> None:
        self.Z = Z
        self.columns, compact = np.unique(Z.indices, return_inverse=True)
        self.index = sp.csr_array((Z.data, compact, Z.indptr), shape=(Z.shape[0], len(self.columns) + 1)).T.tocsr()

    def prepare(self, X: Matrix) -> Matrix:
        return X if sp.issparse(X) else sp.csr_array(X)

    def _over_shared_columns(self, X: Matrix, manhattan: bool) -> Array:
        places = np.searchsorted(self.columns, X.indices)
        places[np.append(self.columns, -1)[places] != X.indices] = len(self.columns)  # the index's empty last line
        out = np.zeros((X.shape[0], self.Z.shape[0]))
        _shared(X.data, places, X.indptr, operand(self.index), manhattan, out)
        return out

    def products(self, X: Matrix) -> Array:
        return self._over_shared_columns(X, False)

    def manhattan(self, X: Matrix) -> Array:
        return self._over_shared_columns(X, True) + abs(X).sum(axis=1)[:, None] + abs(self.Z).sum(axis=1)


def pairs_with(Z: Matrix, dtype: Any, centred: bool) -> DensePairs | SparsePairs:
    if sp.issparse(Z) and (Z.shape[1] > _NARROW or Z.nnz < _DENSE_ENOUGH * Z.shape[0] * Z.shape[1]):
        return SparsePairs(Z)
    return DensePairs(Z, dtype, centred)


def squared_distances(products: Array, X: Matrix, norms: Array, factor: float) -> Array:
    """``factor |x - z|^2``, written over the products. ``norms`` are the squared lengths of the z."""
    real = products.dtype.type
    _to_distances(products, squared_norms(X).astype(real), norms.astype(real), real(factor))
    return products


@compiled
def _to_distances(products: Array, left: Array, right: Array, factor: float) -> None:
    zero = products.dtype.type(0)
    for i in range(len(left)):
        for j in range(len(right)):
            products[i, j] = factor * max((left[i] - products[i, j]) + (right[j] - products[i, j]), zero)


@compiled_sums
def _manhattan(X: Array, Z: Array) -> Array:
    out = np.empty((len(X), len(Z)), X.dtype)
    for first in range(0, len(X), 16):  # these rows stay in the cache while Z streams by
        for j in range(len(Z)):
            for i in range(first, min(first + 16, len(X))):
                total = X.dtype.type(0)
                for column in range(X.shape[1]):
                    total += abs(X[i, column] - Z[j, column])
                out[i, j] = total
    return out


@compiled
def _shared(values: Array, places: Array, starts: Array, index: Any, manhattan: bool, out: Array) -> None:
    others, owners, firsts = index
    for i in range(len(out)):
        for entry in range(starts[i], starts[i + 1]):
            x, place = np.float64(values[entry]), places[entry]
            for other in range(firsts[place], firsts[place + 1]):
                z = others[other]
                out[i, owners[other]] += abs(x - z) - abs(x) - abs(z) if manhattan else x * z
