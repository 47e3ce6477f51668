"""Fitting a scaler, in at most one pass."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy.sparse import issparse

from rpdask.engine.blocks import Block
from rpdask.engine.passes import Reduction, add_each
from rpdask.engine.rows import Rows
from rpdask.errors import InputError
from rpdask.maps.encoder import NUMBER_KINDS
from rpdask.maps.scalers import LogColumns, LogNorm, ScaleColumns, TfIdf, UnitLength, check_counts
from rpdask.maps.step import Step
from rpdask.native.jit import Array
from rpdask.native.matrices import csr, too_large
from rpdask.native.rows import weighted_sum
from rpdask.summaries.columns import ColumnMoments, column_moments, merge_column_moments

SCALERS = ("standard", "maxabs", "l2", "tfidf", "lognorm", "log")
_ROUNDING = 1e-13  # a spread below this share of a column's mean is none
_WIDEST_CENTRED_SPARSE = 2**16  # a dense block of wider rows would hold too few to be worth a task


def fit_scaler(kind: str, center: bool | None, data: Rows) -> Step:
    """With no ``center`` given, "standard" centres dense rows only."""
    if kind == "standard":
        return _standardiser(center, data)
    if kind == "log":
        return _log_scaler(data)
    if kind == "maxabs":
        largest = _over_columns(data, _largest, _larger).astype(float)
        return ScaleColumns(np.where(largest > 0, largest, 1.0))
    if kind == "tfidf":
        present, mass = _over_columns(data, _present, add_each)
        # Weights that are scaled to a small total must not drown in the one document that smoothing adds.
        document = min(1.0, mass / data.n_rows)
        return TfIdf(1 + np.log((document + mass) / (document + present)))
    return (UnitLength if kind == "l2" else LogNorm)(data.n_features)


def _standardiser(center: bool | None, data: Rows) -> ScaleColumns:
    moments, sparse = _over_columns(data, _moments, _merge)
    centred = not sparse if center is None else center
    if sparse and centred and data.n_features > _WIDEST_CENTRED_SPARSE:
        raise InputError("Centring would make these wide sparse rows dense. Leave center at 'auto'.")
    return ScaleColumns(_deviations(moments), moments.means[0] if centred else None)


def _deviations(moments: ColumnMoments) -> Array:
    """1 for a column that does not vary."""
    deviations = np.sqrt(moments.squares / moments.masses[0])
    return np.where(deviations > _ROUNDING * np.abs(moments.means[0]), deviations, 1.0)


def _log_scaler(data: Rows) -> LogColumns:
    """A table says which columns are numbers. Of those, and in an array, one of only 0 and 1 is an indicator."""
    numbers, dates = np.ones(data.n_features, bool), np.zeros(data.n_features, bool)
    fills = np.zeros(data.n_features, data.dtype)
    for column in data.schema.get("columns", ()):
        own = slice(column["first"], column["first"] + column["width"])
        numbers[own] = column["kind"] in NUMBER_KINDS
        fills[own] = column.get("fill", 0)
        dates[own] = column["kind"] == "date"  # whose zero means nothing
    logs = LogColumns(numbers & ~dates, np.ones(data.n_features))
    moments, varied = _over_columns(data, partial(_moments_of_logs, logs, fills), _merge)
    return LogColumns(logs.logged & varied, np.where(numbers & varied, _deviations(moments), 1.0))


def _moments_of_logs(logs: LogColumns, fills: Array, block: Block) -> tuple[ColumnMoments, Array]:
    """And the columns that hold other values than 0, 1 and what fills their gaps."""
    if issparse(X := block.X):
        varied = (
            np.bincount(X.indices[(X.data != 0) & (X.data != 1) & (X.data != fills[X.indices])], minlength=X.shape[1])
            > 0
        )
    else:
        varied = ((X != 0) & (X != 1) & (fills != X)).any(axis=0)
    return _moments(block._replace(X=logs(X)))[0], varied


def _over_columns(data: Rows, summarise: Callable[[Block], Any], merge: Callable[[Any, Any], Any]) -> Any:
    data.check_width("Scaling columns")
    return Reduction("column-stats", summarise, merge, summary_bytes=8 * data.n_features).over(data)


def _moments(block: Block) -> tuple[ColumnMoments, bool]:
    """Also tells whether the block is sparse, which a Dask array may not know."""
    moments = column_moments(block.X, np.zeros(block.X.shape[0]), 1, block.row_weights)
    if not np.isfinite(moments.squares).all():
        raise too_large(block.start)
    return moments, issparse(block.X)


def _merge(a: tuple[ColumnMoments, Any], b: tuple[ColumnMoments, Any]) -> tuple[ColumnMoments, Any]:
    return merge_column_moments(a[0], b[0]), a[1] | b[1]


def _largest(block: Block) -> Array:
    if not issparse(block.X):
        return np.maximum(block.X.max(axis=0), -block.X.min(axis=0))
    largest = np.zeros(block.X.shape[1], block.X.dtype)
    np.maximum.at(largest, block.X.indices, np.abs(block.X.data))
    return largest


def _larger(a: Array, b: Array) -> Array:
    return np.maximum(a, b)


def _present(block: Block) -> tuple[Array, float]:
    """The weight of the rows that have each column, and of all."""
    check_counts(X := block.X, "tfidf")
    marks = csr((X.data != 0).astype(X.dtype), X.indices, X.indptr, X.shape[1]) if issparse(X) else X != 0
    return weighted_sum(marks, block.row_weights), block.row_weights.sum()
