"""Finding the columns of a table that alone give the label away. Mostly they were filled in after it was known."""

import warnings

import numpy as np
import scipy.sparse as sp

from rpdask.datasets.subsets import take_stretches
from rpdask.engine.rows import Rows
from rpdask.maps.encoder import Column
from rpdask.native.jit import Array, Matrix
from rpdask.native.random import stream, uniforms
from rpdask.presenting import readable

_MOST_ROWS, _FEWEST_ROWS, _MOST_BYTES = 4000, 200, 2**22  # of the sample: milliseconds of sorting
_CHANCE_ERRORS = 20  # that a column without information would make. With fewer, luck could hide them all.
_MOST_ERRORS = 0.02  # as a share of those


def warn_of_giveaways(data: Rows) -> None:
    columns = [column for column in data.schema.get("columns", ()) if "fill" in column or "levels" in column]
    if not (columns and data.labels) or data.tagged or _chance_errors(data.labels.counts) < _CHANCE_ERRORS:
        return
    n_wanted = int(np.clip(_MOST_BYTES / data.source_row_bytes, _FEWEST_ROWS, _MOST_ROWS))
    X, y, weights = take_stretches(data, n_wanted)
    if not len(y):  # none of these rows has a label
        return
    rows = np.argsort(uniforms(stream(0, "giveaways"), np.arange(len(y))))  # or ties would keep a sorted file's order
    rows = rows[(y[rows] >= 0) & (weights[rows] > 0)]
    chance_errors = _chance_errors(np.bincount(y[rows]))
    if chance_errors < _CHANCE_ERRORS:
        return
    errors = _neighbours_errors(_cells(X[rows], columns), y[rows])
    names = [repr(columns[index]["name"]) for index in np.flatnonzero(errors <= _MOST_ERRORS * chance_errors)]
    if names:
        subject = f"The column {names[0]}" if len(names) == 1 else f"Each of the columns {readable(names)}"
        warnings.warn(
            f"{subject} alone gives the label away. If new rows will not have it yet, use --drop.", stacklevel=2
        )


def _chance_errors(counts: Array) -> float:
    return counts.sum() - np.square(counts.astype(float)).sum() / max(counts.sum(), 1)


def _cells(X: Matrix, columns: list[Column]) -> Array:
    """Return a value for each row and column: the number, or the level's index from 1."""
    features = np.concatenate([column["first"] + np.arange(column["width"]) for column in columns])
    codes = np.concatenate([1.0 + np.arange(column["width"]) for column in columns])
    owners = np.repeat(np.arange(len(columns)), [column["width"] for column in columns])
    cells = X[:, features] @ sp.csr_array((codes, (np.arange(len(features)), owners)), (len(features), len(columns)))
    return cells.toarray() if sp.issparse(cells) else cells


def _neighbours_errors(cells: Array, y: Array) -> Array:
    """Count for each column the rows whose nearest neighbour in it has another label."""
    order = np.argsort(cells, axis=0, kind="stable")
    edges = ((1, 1), (0, 0))
    gaps = np.pad(np.diff(np.take_along_axis(cells, order, 0), axis=0).astype(float), edges, constant_values=np.inf)
    differs = np.pad(y[order[1:]] != y[order[:-1]], edges)
    return np.where(gaps[:-1] <= gaps[1:], differs[:-1], differs[1:]).sum(axis=0)
