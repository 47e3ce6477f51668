"""The scaler's passes."""

from dataclasses import replace
from operator import add

import numpy as np
from scipy.sparse import issparse

from rpdask.engine.blocks import Block
from rpdask.engine.passes import run_pass
from rpdask.engine.rows import Rows
from rpdask.maps.scalers import check_counts
from rpdask.native.jit import Array
from rpdask.native.matrices import too_large
from rpdask.summaries.columns import ColumnMoments, column_moments, merge_column_moments


def _over_columns(data: Rows) -> Rows:
    data.check_width("Scaling columns")
    return replace(data, summary_bytes=8 * data.n_features)


def _moments(block: Block) -> tuple[ColumnMoments, bool]:
    moments = column_moments(block.X, np.zeros(block.X.shape[0]), 1)
    if not np.isfinite(moments.squares).all():
        raise too_large(block.start)
    return moments, issparse(block.X)


def _merge(a: tuple[ColumnMoments, bool], b: tuple[ColumnMoments, bool]) -> tuple[ColumnMoments, bool]:
    return merge_column_moments(a[0], b[0]), a[1] or b[1]


def means_and_deviations(data: Rows) -> tuple[Array, Array, bool]:
    """Also tells whether the blocks were sparse, which a Dask array may not know."""
    moments, sparse = run_pass(_over_columns(data), _moments, _merge, name="column-stats")
    return moments.means[0], np.sqrt(moments.squares / data.n_rows), sparse


def _largest(block: Block) -> Array:
    if not issparse(block.X):
        return np.maximum(block.X.max(axis=0), -block.X.min(axis=0))
    largest = np.zeros(block.X.shape[1], block.X.dtype)
    np.maximum.at(largest, block.X.indices, np.abs(block.X.data))
    return largest


def _larger(a: Array, b: Array) -> Array:
    return np.maximum(a, b)


def largest_magnitudes(data: Rows) -> Array:
    return run_pass(_over_columns(data), _largest, _larger, name="column-stats").astype(float)


def _present(block: Block) -> Array:
    check_counts(block.X, "tfidf")
    if issparse(block.X):
        return np.bincount(block.X.indices[block.X.data != 0], minlength=block.X.shape[1])
    return np.count_nonzero(block.X, axis=0)


def document_frequencies(data: Rows) -> Array:
    return run_pass(_over_columns(data), _present, add, name="column-stats")
