"""The two forms of a block, a C-ordered array and a CSR array: conversion, checks, slicing and stacking."""

from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from functools import lru_cache
from itertools import pairwise
from typing import Any

import numpy as np
import scipy.sparse as sp

from rpdask.errors import InputError
from rpdask.native.jit import FEW_ENTRIES, Array, Matrix, compiled

_SIGN, _EXPONENT = 0x8000, 0x7C00
_REBIAS = 112 << 23  # between the exponents' zeros; twice that leads from the largest to the largest


@compiled
def _widen(patterns: Array, out: Array) -> None:
    for i in range(len(patterns)):
        size, exponent = np.int32(patterns[i] & (_SIGN - 1)), patterns[i] & _EXPONENT
        normal = np.uint32((size << 13) + (2 * _REBIAS if exponent == _EXPONENT else _REBIAS))
        tiny = np.float32(np.float32(size) * np.float32(2.0**-24)).view(np.uint32)
        out[i] = (normal if exponent else tiny) | np.uint32((patterns[i] & _SIGN) << 16)


def widened(values: Array) -> Array:
    patterns, out = np.ascontiguousarray(values).reshape(-1).view(np.uint16), np.empty(values.shape, np.float32)
    patterns.flags.writeable = False  # so that one compiled version serves all
    _widen(patterns, out.reshape(-1).view(np.uint32))
    return out


_LARGEST_LOG = 20  # of a count, in any base that is in use
BLOCK_BYTES = 32 * 2**20  # the most that the allocator reuses; a larger array is mapped anew, page by page
_EFFICIENT_ROWS = 2048  # from about here, BLAS multiplies at its full speed
_BYTES_AN_ENTRY = 12  # of a sparse matrix: a float64 and its column
_LARGEST_SQUARABLE = 1e75  # solvers multiply sums of squares


def is_sparse(X: Any) -> bool:
    """True for SciPy's and pydata/sparse's matrices, without importing the second."""
    return sp.issparse(X) or type(X).__module__.startswith("sparse.")


def float_type(dtype: Any) -> np.dtype[Any]:
    """float32 where that holds every value of ``dtype``, else float64."""
    dtype = np.dtype(dtype)
    if dtype.kind not in "biuf":
        raise InputError(f"Features must be real numbers, but these have type {dtype}.")
    return np.dtype(np.float32 if np.can_cast(dtype, np.float32) else np.float64)


def stored_type(dtype: Any, sparse: bool) -> np.dtype[Any]:
    """Types of up to 16 bits stay as they are. SciPy has no sparse float16, and Booleans are no numbers to it."""
    dtype = np.dtype(np.uint8 if np.dtype(dtype) == bool else dtype).newbyteorder("=")
    return dtype if dtype.kind in ("iu" if sparse else "iuf") and dtype.itemsize <= 2 else float_type(dtype)


def joint_type(*dtypes: Any) -> np.dtype[Any]:
    """A narrow one that holds the values of all, or else the widest of their `float_type`."""
    return narrow if (narrow := np.result_type(*dtypes)).itemsize <= 2 else max(map(float_type, dtypes))


def check_shape(shape: tuple[int, ...]) -> None:
    if len(shape) != 2 or 0 in shape:
        raise InputError(f"X must be a matrix of at least one row and one column, but its shape is {shape}.")


def rows_in(size: float, row_bytes: float) -> int:
    """The most rows that fit in ``size`` bytes, as a power of two so that blocks and chunks line up."""
    return 1 << max(0, int(size / max(row_bytes, 1)).bit_length() - 1)


def block_height(row_bytes: float) -> int:
    """A quarter of the largest block, where that is still enough rows for efficient products."""
    return min(rows_in(BLOCK_BYTES, row_bytes), max(rows_in(BLOCK_BYTES / 4, row_bytes), _EFFICIENT_ROWS))


def size_of(X: Matrix) -> int:
    return X.data.nbytes + X.indices.nbytes + X.indptr.nbytes if sp.issparse(X) else X.nbytes


@lru_cache(maxsize=64)
def _blank(n_rows: int, n_features: int) -> Matrix:
    """Making one takes SciPy a tenth of a millisecond, and blocks have few different shapes."""
    X = sp.csr_array((n_rows, n_features))
    del X.indptr
    return X


def csr(data: Array, indices: Array, indptr: Array, n_features: int) -> Matrix:
    """A CSR array over these arrays. SciPy's constructor would copy a view of a larger array."""
    index_type = indices.dtype if n_features < 2**31 and indices.dtype in (np.int32, np.int64) else np.int64
    X = copy(_blank(len(indptr) - 1, n_features))
    X.data = np.ascontiguousarray(data)
    X.indices, X.indptr = np.ascontiguousarray(indices, index_type), np.ascontiguousarray(indptr, index_type)
    return X


def by_rows(X: Any) -> Matrix:
    """X in a form whose rows can be sliced. Dense values are not copied."""
    if not is_sparse(X):
        return np.ma.filled(X.astype(float), np.nan) if np.ma.is_masked(X) else np.asarray(X)
    if not sp.issparse(X):
        if X.fill_value != 0:
            raise InputError(f"A sparse array must have the fill value 0, not {X.fill_value}.")
        X = X.to_scipy_sparse()
    if X.format in ("csr", "csc"):
        starts, n_entries = X.indptr, min(len(X.data), len(X.indices))
        n_lines = X.shape[X.format == "csc"]
        if len(starts) != n_lines + 1 or starts[0] or starts[-1] > n_entries or (starts[1:] < starts[:-1]).any():
            raise InputError("The sparse matrix is damaged: its indptr does not describe its entries.")
    if X.format == "csc":
        _check_indices(X, X.shape[0])
    return X.tocsr()


def slice_rows(X: Matrix, start: int, stop: int) -> Matrix:
    """``X[start:stop]`` as a view."""
    if not sp.issparse(X):
        return X[start:stop]
    starts = X.indptr[start : stop + 1]
    entries = slice(starts[0], starts[-1])
    return csr(X.data[entries], X.indices[entries], starts - starts[0], X.shape[1])


def rows_between(rows: Array, start: int, stop: int) -> Array:
    """Those of the sorted row numbers from ``start`` to ``stop``, counted from the start."""
    return rows[np.searchsorted(rows, start) : np.searchsorted(rows, stop)] - start


def picked_rows(blocks: Iterable[Matrix], rows: Array, start: int = 0) -> Iterator[Matrix]:
    """These sorted rows of consecutive blocks, of which the first begins at ``start``."""
    for block in blocks:
        own = rows_between(rows, start, start + block.shape[0])
        start += block.shape[0]
        if len(own):
            yield block if len(own) == block.shape[0] else block[own]
        del block


def sparse_row_bytes(n_entries: int, n_rows: int, dtype: np.dtype[Any]) -> float:
    """The mean in memory, with 32-bit indices."""
    return 4 + n_entries * (dtype.itemsize + 4) / n_rows


def stack_vectors(parts: Sequence[Array]) -> Array:
    """Masks are kept, and numbers beside text become text."""
    if len(parts) == 1:
        return parts[0]
    if any(own.dtype.kind in "UO" for own in parts):
        parts = [own if own.dtype.kind in "UO" else np.ma.filled(own.astype(str), "") for own in parts]
    return (np.ma.concatenate if any(map(np.ma.isMaskedArray, parts)) else np.concatenate)(parts)


def used_columns(X: Matrix, spare: int = 0) -> tuple[Array, Matrix]:
    """The columns in which CSR rows have entries; and the rows with only those, and so many empty ones after them."""
    numbers, places = np.unique(X.indices, return_inverse=True)
    return numbers, csr(X.data, places.astype(X.indptr.dtype), X.indptr, max(1, len(numbers) + spare))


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
    """Row numbers that cut sparse rows into blocks."""
    marks = np.arange(int(indptr[0]), int(indptr[-1]), entries or BLOCK_BYTES // _BYTES_AN_ENTRY)[1:]
    return np.unique([0, *np.searchsorted(indptr, marks), len(indptr) - 1]).tolist()


def split_rows(X: Matrix) -> Iterator[Matrix]:
    """Views of X of about one block each."""
    if sp.issparse(X):
        edges = sparse_edges(X.indptr)
    else:
        edges = [*range(0, len(X), rows_in(BLOCK_BYTES, X.shape[1] * float_type(X.dtype).itemsize)), len(X)]
    return (slice_rows(X, start, stop) for start, stop in pairwise(edges))


def as_block(X: Matrix, dtype: Any, *, summed: bool = True) -> Matrix:
    """X as compiled code needs it, with repeated entries ``summed``. The caller's arrays are not changed."""
    if not sp.issparse(X):
        return np.ascontiguousarray(widened(X) if X.dtype == np.float16 else X, dtype)
    _check_indices(X, X.shape[1])
    X = csr(X.data.astype(dtype, copy=False), X.indices, X.indptr, X.shape[1])
    if summed and not X.has_canonical_format:
        X = X.copy()
        X.sum_duplicates()
    return X


def is_block(X: Matrix, dtype: Any) -> bool:
    """Whether `as_block` would copy none of its values."""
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
    if (values := (X.data if sp.issparse(X) else X).ravel()).size <= FEW_ENTRIES:
        return bool(np.isfinite(values).all())
    pattern = values.view(f"i{values.itemsize}")
    infinity = np.array([np.inf], values.dtype).view(pattern.dtype)[0]
    return not _any_with_bits(pattern, infinity)


@compiled
def _any_with_bits(patterns: Array, mask: Any) -> bool:
    found = False
    for i in range(len(patterns)):
        found |= (patterns[i] & mask) == mask
    return found


def check_squarable(X: Matrix, first_row: int) -> None:
    values = X.data if sp.issparse(X) else X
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
