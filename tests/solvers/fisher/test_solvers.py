"""The discriminant's solvers, against dense algebra on the rows themselves."""

from functools import partial

import numpy as np
import pytest
from scipy import linalg

from rpdask.datasets.inputs import as_rows
from rpdask.solvers.fisher.discriminant import coordinates, inverse_root, solve_discriminant
from rpdask.solvers.fisher.refinement import covariance_times, refine
from rpdask.solvers.fisher.statistics import CalibrationSample
from rpdask.solvers.pca import block_lanczos
from rpdask.stats.columns import column_moments
from rpdask.stats.moments import moments_of
from tests.samples import blobs

X, y = blobs(400, 12, 4, separation=3)
X = X * np.geomspace(1, 6, 12) + 5
MEANS = np.array([X[y == label].mean(axis=0) for label in range(4)])
OFFSETS = MEANS - X.mean(axis=0)
POOLED = np.cov((X - MEANS[y]).T, bias=True)


def shrunk(shrinkage):
    return (1 - shrinkage) * POOLED + shrinkage * np.trace(POOLED) / 12 * np.eye(12)


@pytest.mark.parametrize("shrinkage", [0, 0.3, 1])
def test_the_weights_solve_the_shrunk_covariance(shrinkage):
    model, lengths = solve_discriminant(moments_of(X, y, 4), shrinkage, X[:5])
    np.testing.assert_allclose(shrunk(shrinkage) @ model.weights, OFFSETS.T, atol=1e-10)
    np.testing.assert_allclose(lengths, np.diag(X[:5] @ np.linalg.solve(shrunk(shrinkage), X[:5].T)))


def test_conjugate_gradients_reach_the_same_weights_from_any_start():
    start = np.random.default_rng(0).normal(size=(12, 4))
    no_sample = CalibrationSample(X[:0], y[:0], np.empty(0), np.empty(0))
    model, residual, _ = refine(as_rows(X, y), column_moments(X, y, 4), start, 0.3, 20, no_sample)
    np.testing.assert_allclose(model.weights, np.linalg.solve(shrunk(0.3), OFFSETS.T), atol=1e-8)
    assert residual < 1e-8


def test_the_coordinates_are_the_generalised_eigenvectors():
    model, _ = solve_discriminant(moments_of(X, y, 4), 0)
    counts = np.bincount(y)
    expected = linalg.eigh(OFFSETS.T * counts @ OFFSETS, POOLED)[1][:, :-4:-1]
    np.testing.assert_allclose(np.abs(model.weights @ coordinates(model, counts, 3)), np.abs(expected), atol=1e-9)


def test_the_inverse_root_of_a_singular_matrix_gives_its_pseudo_inverse():
    matrix = X[:5].T @ X[:5]
    root = inverse_root(matrix)
    np.testing.assert_allclose(root @ root.T, np.linalg.pinv(matrix, hermitian=True, rtol=1e-10), atol=1e-10)


def test_lanczos_finds_the_top_of_the_spectrum():
    product = partial(covariance_times, as_rows(X, y), MEANS)
    start = np.random.default_rng(0).normal(size=(12, 3))
    found = block_lanczos(product, start, count=3, tol=0.001, max_products=10).values
    np.testing.assert_allclose(found, linalg.eigvalsh(POOLED)[:-4:-1], rtol=0.01)
