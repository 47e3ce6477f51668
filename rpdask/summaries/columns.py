"""Means and spreads of single columns, for dense or sparse rows of any width that a vector can have."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import issparse

from rpdask.native.jit import Array, Matrix, compiled
from rpdask.native.rows import group_means


class ColumnMoments(NamedTuple):
    counts: Array
    means: Array
    """One line for each group of rows."""
    squares: Array
    """For each column, the sum of squared distances to the group means."""


@compiled
def _dense_squares(X: Array, groups: Array, means: Array) -> Array:
    squares = np.zeros(X.shape[1])
    for i in range(len(X)):
        own = means[groups[i]]
        for j in range(X.shape[1]):
            squares[j] += (X[i, j] - own[j]) ** 2
    return squares


@compiled
def _sparse_squares(values: Array, columns: Array, starts: Array, groups: Array, means: Array, counts: Array) -> Array:
    squares, stored = np.zeros(means.shape[1]), np.zeros(means.shape, np.int32)
    for i in range(len(groups)):
        for entry in range(starts[i], starts[i + 1]):
            squares[columns[entry]] += (values[entry] - means[groups[i], columns[entry]]) ** 2
            stored[groups[i], columns[entry]] += 1
    for group in range(len(means)):
        for j in range(len(squares)):
            squares[j] += (counts[group] - stored[group, j]) * means[group, j] ** 2
    return squares


def column_moments(X: Matrix, groups: Array, n_groups: int) -> ColumnMoments:
    groups = groups.astype(np.intp)
    counts = np.bincount(groups, minlength=n_groups)
    means = group_means(X, groups, counts)
    if issparse(X):
        return ColumnMoments(counts, means, _sparse_squares(X.data, X.indices, X.indptr, groups, means, counts))
    return ColumnMoments(counts, means, _dense_squares(X, groups, means))


def merge_column_moments(a: ColumnMoments, b: ColumnMoments) -> ColumnMoments:
    counts, gaps = a.counts + b.counts, b.means - a.means
    share = b.counts / np.maximum(counts, 1)
    return ColumnMoments(counts, a.means + share[:, None] * gaps, a.squares + b.squares + (a.counts * share) @ gaps**2)
