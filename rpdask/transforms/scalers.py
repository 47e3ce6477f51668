"""Maps that rescale columns or rows. Sparse rows stay sparse, unless most of many columns are centred."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import issparse

from rpdask.errors import InputError
from rpdask.native.jit import Array, Matrix, compiled
from rpdask.native.matrices import csr, look_logged, stored_values
from rpdask.native.products import squared_norms
from rpdask.transforms.step import Densify, Step

FEW_COLUMNS = 256  # of sparse rows, that may be centred although they are mostly zero
LOGNORM_TOTAL = 10_000  # the custom in single-cell work
_CHECKED_ROWS = 8  # of each block, to see whether it is logged already
_CHECKED_VALUES = 1000  # likewise


def _with_values(X: Matrix, values: Array) -> Matrix:
    values = values.astype(X.dtype, copy=False)
    return csr(values, X.indices, X.indptr, X.shape[1]) if issparse(X) else values


def _multiply(X: Matrix, factors: Array) -> Matrix:
    values = stored_values(X)
    # The factors stay in float64: for values near the ends of float32's range, one may lie beyond it.
    return _with_values(X, np.multiply(values, factors, out=np.empty_like(values), casting="same_kind"))


def _multiply_columns(X: Matrix, factors: Array) -> Matrix:
    return _multiply(X, factors[X.indices] if issparse(X) else factors)


def _divide_rows(X: Matrix, sizes: Array) -> Matrix:
    factors = 1 / np.where(sizes > 0, sizes, 1).astype(np.float64)
    return _multiply(X, np.repeat(factors, np.diff(X.indptr)) if issparse(X) else factors[:, None])


def negative_counts(kind: str) -> InputError:
    return InputError(f"Negative values in data: {kind} is for counts. Has it been scaled already?")


def check_counts(X: Matrix, kind: str) -> None:
    if stored_values(X).min(initial=0) < 0:
        raise negative_counts(kind)


def _check_not_lognormed(X: Matrix) -> None:
    """Refuse rows that are the logarithms of counts with one total."""
    head = Densify(X.shape[1])(X[:_CHECKED_ROWS])
    if look_logged(head):
        totals = np.expm1(head[head.any(axis=1)].astype(float)).sum(axis=1)
        expected = totals[0] if len(np.unique(head, axis=0)) > 2 else LOGNORM_TOTAL  # two rows may agree by chance
        if np.allclose(totals, expected, rtol=1e-4):
            raise InputError("These values are normalised and logged already, so lognorm would log them twice.")


@dataclass
class OnlyCounts(Step):
    """Refuses logged values, for a model of counts. It is no part of the model."""

    width: int
    keeps_sparse = True

    def __call__(self, X: Matrix) -> Matrix:
        if look_logged(X.data[:_CHECKED_VALUES] if issparse(X) else X[:_CHECKED_ROWS]):
            raise InputError("These values are logged, but those in training were raw counts. Prepare both alike.")
        return X


@compiled
def _standardise(X: Array, means: Array, factors: Array) -> Array:
    out = np.empty_like(X)
    for i in range(len(X)):
        for j in range(X.shape[1]):
            out[i, j] = (X[i, j] - means[j]) * factors[j]
    return out


@dataclass
class ScaleColumns(Step):
    """Subtracts any ``means``, and divides by ``scales``."""

    scales: Array
    means: Array | None = None

    def __post_init__(self) -> None:
        self.width = len(self.scales)
        self.centred = np.flatnonzero(self.means) if self.means is not None else np.empty(0, np.intp)
        self.keeps_sparse = len(self.centred) <= max(FEW_COLUMNS, self.width / 2)
        self.added_entries = len(self.centred)

    def __call__(self, X: Matrix) -> Matrix:
        if self.means is not None and not (issparse(X) and self.keeps_sparse):
            return _standardise(Densify(self.width)(X), self.means, 1 / self.scales)
        if not issparse(X):
            return _multiply_columns(X, 1 / self.scales)
        dtype = X.dtype
        if self.means is not None:  # in float64, so that a large mean costs no digits
            n_rows = X.shape[0]
            indptr = np.arange(n_rows + 1) * len(self.centred)
            X = X - csr(np.tile(self.means[self.centred], n_rows), np.tile(self.centred, n_rows), indptr, self.width)
        return csr((X.data / self.scales[X.indices]).astype(dtype, copy=False), X.indices, X.indptr, self.width)

    def inverse(self) -> Step:
        return ScaleColumns(1 / self.scales, None if self.means is None else -self.means / self.scales)


@dataclass
class LogColumns(Step):
    """Takes the signed ``log1p`` of the ``logged`` columns, and divides all by ``scales``."""

    logged: Array
    scales: Array
    keeps_sparse = True

    def __post_init__(self) -> None:
        self.width = len(self.scales)

    def __call__(self, X: Matrix) -> Matrix:
        values = stored_values(X)
        logged = self.logged[X.indices] if issparse(X) else self.logged
        values = np.where(logged, np.copysign(np.log1p(np.abs(values)), values), values)
        return ScaleColumns(self.scales)(_with_values(X, values))

    def inverse(self) -> Step:
        return _ExpColumns(self.logged, self.scales)


class _ExpColumns(LogColumns):
    def __call__(self, X: Matrix) -> Matrix:
        values = stored_values(_multiply_columns(X, self.scales))
        logged = np.broadcast_to(self.logged[X.indices] if issparse(X) else self.logged, values.shape)
        values[logged] = np.copysign(np.expm1(np.abs(values[logged])), values[logged])
        return _with_values(X, values)


@dataclass
class UnitLength(Step):
    width: int
    keeps_sparse = True

    def __call__(self, X: Matrix) -> Matrix:
        return _divide_rows(X, np.sqrt(squared_norms(X)))


@dataclass
class TfIdf(Step):
    idf: Array
    keeps_sparse = True

    def __post_init__(self) -> None:
        self.width = len(self.idf)

    def __call__(self, X: Matrix) -> Matrix:
        check_counts(X, "tfidf")
        present = stored_values(X) > 0
        sublinear = _with_values(X, np.log(np.where(present, stored_values(X), 1)) + present)  # 1 + log(count)
        return UnitLength(self.width)(_multiply_columns(sublinear, self.idf))


@dataclass
class LogNorm(Step):
    width: int
    keeps_sparse = True

    def __call__(self, X: Matrix) -> Matrix:
        check_counts(X, "lognorm")
        if look_logged(stored_values(X).ravel()[:_CHECKED_VALUES]):
            _check_not_lognormed(X)
        scaled = _divide_rows(X, X.sum(axis=1, dtype=np.float64) / LOGNORM_TOTAL)
        return _with_values(X, np.log1p(stored_values(scaled)))
