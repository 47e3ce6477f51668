"""Several files of matrices as one table."""

import warnings
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from functools import partial
from typing import Any

from rpdask.engine.pieces import Sizes, spool_features, spooled_pieces
from rpdask.errors import InputError
from rpdask.models.schemas import alignment
from rpdask.native.jit import Matrix
from rpdask.native.matrices import as_block, float_type, joint_type, slice_rows, stack_vectors
from rpdask.readers.arrays import MatrixFile, Stream
from rpdask.readers.options import Reading, Spool
from rpdask.store.table import Piece, Table

Steps = tuple[Callable[[Matrix], Matrix], ...]


def _mapped(steps: Steps, X: Matrix) -> Matrix:
    for step in steps:
        X = step(as_block(X, float_type(X.dtype)))
    return X


def _loaded(load: Callable[[], Matrix], steps: Steps, _batch: None, _column: Hashable, rows: slice) -> Matrix:
    return _mapped(steps, slice_rows(load(), rows.start, rows.stop))


def _spool_stream(spool: Spool, stream: Stream, steps: Steps) -> Sizes:
    return spool_features(spool, map(partial(_mapped, steps), stream(spool.folder)))


def _pieces(matrices: list[tuple[MatrixFile, Steps]], reading: Reading) -> Iterator[Piece]:
    streams = [(matrix.rows, steps) for matrix, steps in matrices if callable(matrix.rows)]
    spools = iter(reading.spool(_spool_stream, streams))
    for matrix, steps in matrices:
        if callable(matrix.rows):
            yield from spooled_pieces(*next(spools))
        else:
            for own in matrix.rows:
                yield Piece(own.n_rows, partial(_loaded, own.load, steps), n_entries=None if steps else own.n_entries)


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
        name: stack_vectors([own.vectors[name] for _, own in files]) for name in first.vectors
    }
    dtype, sparse = joint_type(*(own.dtype for _, own in files)), any(own.sparse for _, own in files)
    return Table(first.shape[1], dtype, sparse, list(_pieces(matrices, reading)), vectors, first.schema, n_rows)
