"""Several files of matrices as one table."""

import warnings
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp

from rpdask.engine.refusals import unless_refused
from rpdask.errors import InputError
from rpdask.models.schemas import alignment
from rpdask.native.jit import Array, Matrix
from rpdask.native.matrices import as_block, float_type, joint_type, slice_rows
from rpdask.readers.arrays import MatrixFile, Stream
from rpdask.readers.options import Reading, Spool
from rpdask.store.table import Piece, Role, Table, from_batch

Steps = tuple[Callable[[Matrix], Matrix], ...]


def _mapped(steps: Steps, X: Matrix) -> Matrix:
    for step in steps:
        X = step(as_block(X, float_type(X.dtype)))
    return X


def _loaded(load: Callable[[], Matrix], steps: Steps, _batch: None, _column: Hashable, rows: slice) -> Matrix:
    return _mapped(steps, slice_rows(load(), rows.start, rows.stop))


def _spool_stream(spool: Spool, stream: Stream, steps: Steps) -> list[tuple[int, int | None]]:
    sizes = []
    for X in map(partial(_mapped, steps), stream(spool.folder)):
        spool.add({Role.FEATURES: X})
        sizes.append((X.shape[0], X.nnz if sp.issparse(X) else None))
    return sizes


def _pieces(matrices: list[tuple[MatrixFile, Steps]], reading: Reading) -> Iterator[Piece]:
    streams = [(matrix.rows, steps) for matrix, steps in matrices if callable(matrix.rows)]
    spools = iter(reading.spool(_spool_stream, streams))
    for matrix, steps in matrices:
        if callable(matrix.rows):
            sizes, places = next(spools)
            for (n_rows, n_entries), place in zip(unless_refused(sizes), places, strict=True):
                yield Piece(n_rows, from_batch, *place, n_entries)
        else:
            for own in matrix.rows:
                yield Piece(own.n_rows, partial(_loaded, own.load, steps), n_entries=None if steps else own.n_entries)


def _joined_vector(parts: list[Array]) -> Array:
    """Numbers beside text become text."""
    if len(parts) == 1:
        return parts[0]
    if any(own.dtype.kind in "UO" for own in parts):
        parts = [own if own.dtype.kind in "UO" else np.ma.filled(own.astype(str), "") for own in parts]
    return (np.ma.concatenate if any(map(np.ma.isMaskedArray, parts)) else np.concatenate)(parts)


def joined_matrices(files: list[tuple[Any, MatrixFile]], reading: Reading) -> Table:
    """Each comes with its path. Named features may come in any order."""
    (first_path, first), matrices, n_rows = files[0], list[tuple[MatrixFile, Steps]](), Counter[Any]()
    for path, matrix in files:
        if (width := matrix.shape[1]) != first.shape[1]:
            raise InputError(f"{path} has {width:,} columns, but {first_path} has {first.shape[1]:,}.")
        if matrix.vectors.keys() != first.vectors.keys():
            raise InputError(
                f"Of {first_path} and {path}, one has labels, weights, ids or kept columns that the other lacks."
            )
        step, remark, *_ = alignment(matrix.schema, width, first.schema, width)
        if remark:
            warnings.warn(f"{path}: {remark}", stacklevel=2)
        matrices.append((matrix, (*matrix.steps, step) if step else matrix.steps))
        n_rows[path] += matrix.shape[0]
    vectors: dict[Hashable, Any] = {
        name: _joined_vector([own.vectors[name] for _, own in files]) for name in first.vectors
    }
    dtype, sparse = joint_type(*(own.dtype for _, own in files)), any(own.sparse for _, own in files)
    return Table(first.shape[1], dtype, sparse, list(_pieces(matrices, reading)), vectors, first.schema, n_rows)
