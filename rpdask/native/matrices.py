"""The two forms of a block, a C-ordered array and a CSR array: conversion, checks, slicing and stacking."""

from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from functools import lru_cache
from itertools import pairwise
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import DTypeLike

from rpdask.errors import InputError
from rpdask.native.jit import FEW_ENTRIES, Array, Matrix, compiled

BLOCK_BYTES = 32 * 2**20  # the most that the allocator reuses; a larger array is mapped anew, page by page
_EFFICIENT_ROWS = 2048  # from about here, BLAS multiplies at its full speed
_SPARSE_ENTRY_BYTES = 12  # a float64 and its column index
_LARGEST_SQUARABLE = 1e75  # solvers multiply sums of squares
_LARGEST_LOG = 20  # of a count, in any base that is in use
_FLOAT16_SIGN = 0x8000
_FLOAT16_EXPONENT = 0x7C00
_REBIAS = 112 << 23  # from float16's exponent bias to float32's; twice that leads from infinity to infinity


def is_sparse(X: Any) -> bool:
    """Return whether X is a matrix of SciPy or of pydata/sparse, without importing the latter."""
    return sp.issparse(X) or type(X).__module__.startswith("sparse.")


def float_type(dtype: DTypeLike) -> np.dtype[Any]:
    """Return float32 where that holds every value of ``dtype``, else float64."""
    dtype = np.dtype(dtype)
    if dtype.kind not in "biuf":
        raise InputError(f"Features must be real numbers, but these have type {dtype}.")
    return np.dtype(np.float32 if np.can_cast(dtype, np.float32) else np.float64)


def stored_type(dtype: DTypeLike, sparse: bool) -> np.dtype[Any]:
    """Return a type of up to 16 bits as it is, else its `float_type`. SciPy has no sparse float16, nor sums bools."""
    dtype = np.dtype(np.uint8 if np.dtype(dtype) == bool else dtype).newbyteorder("=")
    narrow_kinds = "iu" if sparse else "iuf"
    return dtype if dtype.kind in narrow_kinds and dtype.itemsize <= 2 else float_type(dtype)


def joint_type(*dtypes: Any) -> np.dtype[Any]:
    """Return a type of up to 16 bits that holds the values of all, or else the widest of their `float_type`."""
    common = np.result_type(*dtypes)
    return common if common.itemsize <= 2 else max(map(float_type, dtypes))


def widened(values: Array) -> Array:
    """Convert float16 values to float32, faster than NumPy does."""
    patterns = np.ascontiguousarray(values).reshape(-1).view(np.uint16)
    patterns.flags.writeable = False  # so that one compiled version serves all
    out = np.empty(values.shape, np.float32)
    _widen(patterns, out.reshape(-1).view(np.uint32))
    return out


@compiled
def _widen(patterns: Array, out: Array) -> None:
    for i in range(len(patterns)):
        magnitude = np.int32(patterns[i] & (_FLOAT16_SIGN - 1))
        exponent = patterns[i] & _FLOAT16_EXPONENT
        normal = np.uint32((magnitude << 13) + (2 * _REBIAS if exponent == _FLOAT16_EXPONENT else _REBIAS))
        subnormal = np.float32(np.float32(magnitude) * np.float32(2.0**-24)).view(np.uint32)
        out[i] = (normal if exponent else subnormal) | np.uint32((patterns[i] & _FLOAT16_SIGN) << 16)


def check_shape(shape: tuple[int, ...]) -> None:
    if len(shape) != 2 or 0 in shape:
        raise InputError(f"X must be a matrix of at least one row and one column, but its shape is {shape}.")


def rows_in(size: float, row_bytes: float) -> int:
    """Return the most rows that fit in ``size`` bytes, as a power of two so that blocks and chunks line up."""
    return 1 << max(0, int(size / max(row_bytes, 1)).bit_length() - 1)


def block_height(row_bytes: float) -> int:
    """Return the rows of a quarter of the largest block, or more where efficient products need them."""
    return min(rows_in(BLOCK_BYTES, row_bytes), max(rows_in(BLOCK_BYTES / 4, row_bytes), _EFFICIENT_ROWS))


def stored_values(X: Matrix) -> Array:
    return X.data if sp.issparse(X) else X


def size_of(X: Matrix) -> int:
    return X.data.nbytes + X.indices.nbytes + X.indptr.nbytes if sp.issparse(X) else X.nbytes


@lru_cache(maxsize=64)
def _csr_template(n_rows: int, n_features: int) -> Matrix:
    """Return a CSR array to copy. SciPy takes a tenth of a millisecond to make one, and blocks have few shapes."""
    X = sp.csr_array((n_rows, n_features))
    del X.indptr
    return X


def csr(data: Array, indices: Array, indptr: Array, n_features: int) -> Matrix:
    """Return a CSR array over these arrays. SciPy's constructor would copy a view of a larger array."""
    index_type = indices.dtype if n_features < 2**31 and indices.dtype in (np.int32, np.int64) else np.int64
    X = copy(_csr_template(len(indptr) - 1, n_features))
    X.data = np.ascontiguousarray(data)
    X.indices = np.ascontiguousarray(indices, index_type)
    X.indptr = np.ascontiguousarray(indptr, index_type)
    return X


def by_rows(X: Any) -> Matrix:
    """Return X in a form whose rows can be sliced. Dense values are not copied."""
    if not is_sparse(X):
        return np.ma.filled(X.astype(float), np.nan) if np.ma.is_masked(X) else np.asarray(X)
    if not sp.issparse(X):
        if X.fill_value != 0:
            raise InputError(f"A sparse array must have the fill value 0, not {X.fill_value}.")
        X = X.to_scipy_sparse()
    if X.format in ("csr", "csc"):
        n_major = X.shape[0] if X.format == "csr" else X.shape[1]
        n_entries = min(len(X.data), len(X.indices))
        indptr = X.indptr
        if len(indptr) != n_major + 1 or indptr[0] or indptr[-1] > n_entries or (indptr[1:] < indptr[:-1]).any():
            raise InputError("The sparse matrix is damaged: its indptr does not describe its entries.")
    if X.format == "csc":
        _check_indices(X, X.shape[0])
    return X.tocsr()


def slice_rows(X: Matrix, start: int, stop: int) -> Matrix:
    """Return ``X[start:stop]`` as a view."""
    if not sp.issparse(X):
        return X[start:stop]
    indptr = X.indptr[start : stop + 1]
    entries = slice(indptr[0], indptr[-1])
    return csr(X.data[entries], X.indices[entries], indptr - indptr[0], X.shape[1])


def rows_between(rows: Array, start: int, stop: int) -> Array:
    """Return those of the sorted row numbers that lie from ``start`` to ``stop``, counted from ``start``."""
    return rows[np.searchsorted(rows, start) : np.searchsorted(rows, stop)] - start


def picked_rows(blocks: Iterable[Matrix], rows: Array, start: int = 0) -> Iterator[Matrix]:
    """Yield these sorted rows of consecutive blocks, of which the first begins at ``start``."""
    for block in blocks:
        picked = rows_between(rows, start, start + block.shape[0])
        start += block.shape[0]
        if len(picked):
            yield block if len(picked) == block.shape[0] else block[picked]
        del block  # before the next one is read


def sparse_row_bytes(n_entries: int, n_rows: int, dtype: np.dtype[Any]) -> float:
    """Return the mean size of a CSR row in memory, with 32-bit indices."""
    return 4 + n_entries * (dtype.itemsize + 4) / n_rows


def stack_vectors(parts: Sequence[Array]) -> Array:
    """Concatenate vectors. Masks are kept, and numbers beside text become text."""
    if len(parts) == 1:
        return parts[0]
    if any(part.dtype.kind in "UO" for part in parts):
        parts = [part if part.dtype.kind in "UO" else np.ma.filled(part.astype(str), "") for part in parts]
    return np.ma.concatenate(parts) if any(map(np.ma.isMaskedArray, parts)) else np.concatenate(parts)


def used_columns(X: Matrix, spare: int = 0) -> tuple[Array, Matrix]:
    """Return the columns in which CSR rows have entries, and the rows with only those and ``spare`` empty ones."""
    columns, new_indices = np.unique(X.indices, return_inverse=True)
    return columns, csr(X.data, new_indices.astype(X.indptr.dtype), X.indptr, max(1, len(columns) + spare))


def stack_columns(parts: Sequence[Matrix]) -> Matrix:
    if len(parts) == 1:
        return parts[0]
    return sp.hstack(list(map(sp.csr_array, parts)), "csr") if any(map(sp.issparse, parts)) else np.hstack(parts)


def stack_rows(parts: Sequence[Matrix]) -> Matrix:
    if len(parts) == 1:
        return parts[0]
    if not any(map(sp.issparse, parts)):
        return np.concatenate(parts)
    # SciPy's vstack would first copy each part that is a view.
    parts = [part.tocsr() if sp.issparse(part) else sp.csr_array(part) for part in parts]
    indptr = np.append(0, np.cumsum(np.concatenate([np.diff(part.indptr) for part in parts]), dtype=np.int64))
    width = parts[0].shape[1]
    if any(part.shape[1] != width for part in parts):
        raise InputError("The blocks of rows have different numbers of columns.")
    index_type = np.int32 if max(indptr[-1], width) < 2**31 else np.int64
    indices = np.concatenate([part.indices[: part.nnz] for part in parts], dtype=index_type)
    return csr(np.concatenate([part.data[: part.nnz] for part in parts]), indices, indptr, width)


def sparse_edges(indptr: Array, entries: int | None = None) -> list[int]:
    """Return the row numbers that cut sparse rows into blocks, of about so many ``entries`` each."""
    marks = np.arange(int(indptr[0]), int(indptr[-1]), entries or BLOCK_BYTES // _SPARSE_ENTRY_BYTES)[1:]
    return np.unique([0, *np.searchsorted(indptr, marks), len(indptr) - 1]).tolist()


def split_rows(X: Matrix) -> Iterator[Matrix]:
    """Return views of X of about one block each."""
    if sp.issparse(X):
        edges = sparse_edges(X.indptr)
    else:
        edges = [*range(0, len(X), rows_in(BLOCK_BYTES, X.shape[1] * float_type(X.dtype).itemsize)), len(X)]
    return (slice_rows(X, start, stop) for start, stop in pairwise(edges))


def as_block(X: Matrix, dtype: DTypeLike, *, summed: bool = True) -> Matrix:
    """Return X as compiled code needs it, with repeated entries ``summed``. The caller's arrays are not changed."""
    if not sp.issparse(X):
        return np.ascontiguousarray(widened(X) if X.dtype == np.float16 else X, dtype)
    _check_indices(X, X.shape[1])
    X = csr(X.data.astype(dtype, copy=False), X.indices, X.indptr, X.shape[1])
    if summed and not X.has_canonical_format:
        X = X.copy()
        X.sum_duplicates()
    return X


def is_block(X: Matrix, dtype: DTypeLike) -> bool:
    """Return whether `as_block` would copy none of its values."""
    if not sp.issparse(X):
        return X.dtype == dtype and X.flags.c_contiguous
    return X.dtype == dtype and as_block(X, dtype, summed=False).has_canonical_format


def _check_indices(X: Matrix, limit: int) -> None:
    indices = X.indices[: X.indptr[-1]]
    if len(indices) and int(indices.view(f"u{indices.itemsize}").max()) >= limit:
        raise InputError(f"The sparse matrix is damaged: it has indices outside 0 to {limit - 1}.")


def is_finite(X: Matrix) -> bool:
    if X.dtype.kind != "f":
        return True
    values = stored_values(X).ravel()
    if values.size <= FEW_ENTRIES:
        return bool(np.isfinite(values).all())
    patterns = values.view(f"i{values.itemsize}")
    exponent_bits = np.array([np.inf], values.dtype).view(patterns.dtype)[0]  # all set in infinity and in NaN
    return not _any_with_bits(patterns, exponent_bits)


@compiled
def _any_with_bits(patterns: Array, mask: int) -> bool:
    found = False
    for i in range(len(patterns)):
        found |= (patterns[i] & mask) == mask
    return found


def check_squarable(X: Matrix, first_row: int) -> None:
    values = stored_values(X)
    if values.dtype != np.float32 and max(values.max(initial=0), -values.min(initial=0)) > _LARGEST_SQUARABLE:
        raise too_large(first_row)


def too_large(first_row: int) -> InputError:
    return InputError(f"Values from row {first_row} on are too large to square. Scale them down.")


def check_finite(X: Matrix, first_row: int) -> None:
    if is_finite(X):
        return
    if sp.issparse(X):
        row = np.searchsorted(X.indptr, np.argmin(np.isfinite(X.data)), side="right") - 1
    else:
        row = np.argmin(np.isfinite(X).all(axis=1))
    raise InputError(f"Row {first_row + row} (counting from 0) holds NaN or infinity. Fill it in or drop it.")


def look_logged(values: Array) -> bool:
    """Return whether values that were counts have been logged: most are not whole, and all are small."""
    values = values[values != 0]
    return bool(len(values) and np.mean(values != np.rint(values)) > 0.5 and values.max() < _LARGEST_LOG)
