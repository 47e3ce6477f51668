"""Means and spreads of single columns, for dense or sparse rows of any width that a vector can have."""

from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import issparse

from rpdask.native.jit import TINY, Array, Matrix, compiled
from rpdask.native.rows import group_means, operand


class ColumnMoments(NamedTuple):
    masses: Array
    """The total weight of each group of rows."""
    means: Array
    """One line for each group."""
    squares: Array
    """For each column, the sum of squared distances to the group means."""


@compiled
def _dense_squares(X: Array, groups: Array, weights: Array, means: Array) -> Array:
    squares = np.zeros(X.shape[1])
    for i in range(len(X)):
        own, weight = means[groups[i]], weights[i]
        for j in range(X.shape[1]):
            squares[j] += weight * (X[i, j] - own[j]) ** 2
    return squares


@compiled
def _sparse_squares(X: Any, groups: Array, weights: Array, means: Array, masses: Array) -> Array:
    """``stored`` is summed in the order of ``masses``, so a full column has exactly no mass of zeros."""
    values, columns, starts = X
    squares, stored = np.zeros(means.shape[1]), np.zeros(means.shape)
    for i in range(len(groups)):
        for entry in range(starts[i], starts[i + 1]):
            squares[columns[entry]] += weights[i] * (values[entry] - means[groups[i], columns[entry]]) ** 2
            stored[groups[i], columns[entry]] += weights[i]
    for group in range(len(means)):
        for j in range(len(squares)):
            squares[j] += (masses[group] - stored[group, j]) * means[group, j] ** 2
    return squares


def column_moments(X: Matrix, groups: Array, n_groups: int, weights: Array | None = None) -> ColumnMoments:
    groups, weights = groups.astype(np.intp), np.ones(len(groups)) if weights is None else np.array(weights)
    masses = np.bincount(groups, weights, n_groups)
    means = group_means(X, groups, weights, masses)
    if issparse(X):
        return ColumnMoments(masses, means, _sparse_squares(operand(X), groups, weights, means, masses))
    return ColumnMoments(masses, means, _dense_squares(X, groups, weights, means))


def merge_column_moments(a: ColumnMoments, b: ColumnMoments) -> ColumnMoments:
    means, squares = np.empty(a.means.shape), a.squares + b.squares
    _merge(a.masses, b.masses, a.means, b.means, means, squares)
    return ColumnMoments(a.masses + b.masses, means, squares)


@compiled
def _merge(a_masses: Array, b_masses: Array, a_means: Array, b_means: Array, means: Array, squares: Array) -> None:
    for group in range(len(means)):
        share = b_masses[group] / max(a_masses[group] + b_masses[group], TINY)
        for j in range(len(squares)):
            gap = b_means[group, j] - a_means[group, j]
            means[group, j] = a_means[group, j] + share * gap
            squares[j] += a_masses[group] * share * gap * gap
