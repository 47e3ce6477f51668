from functools import reduce

import numpy as np
import pytest
from hypothesis import given
from sklearn.covariance import ledoit_wolf_shrinkage

from rpdask.solvers.fisher.discriminant import ledoit_wolf
from rpdask.stats.moments import merge_moments, moments_of
from tests.samples import blobs, chunkings


@given(chunkings(90))
def test_merged_moments_equal_their_definitions(chunks):
    X, y = blobs(90, 4, 3, separation=3)
    X += 1e6
    parts = [rows for rows in np.split(np.arange(90), np.cumsum(chunks)) if len(rows)]
    moments = reduce(merge_moments, (moments_of(X[rows], y[rows], 3) for rows in parts))
    means = np.array([X[y == c].mean(axis=0) for c in range(3)])
    np.testing.assert_allclose(moments.means, means, rtol=1e-14)
    np.testing.assert_allclose(moments.scatter, (X - means[y]).T @ (X - means[y]), atol=1e-6)
    assert moments.fourth == pytest.approx((np.square(X - X.mean(axis=0)).sum(axis=1) ** 2).sum())


@pytest.mark.parametrize("scale", [1, 1e-20, 1e17])
def test_float32_rows_far_from_zero_keep_their_digits_over_several_tiles(scale):
    X, y = blobs(5000, 7, 3, separation=3)
    X, weights = ((X + 10.0 ** np.arange(7)) * scale).astype(np.float32), 1.0 + np.arange(5000) % 3
    moments, X = moments_of(X, y, 3, np.float32, weights), X.astype(float)
    within = X - np.array([np.average(X[y == c], 0, weights[y == c]) for c in range(3)])[y]
    lengths = np.square(overall := X - np.average(X, 0, weights)).sum(axis=1)
    np.testing.assert_allclose(moments.scatter / scale**2, within.T * weights @ within / scale**2, atol=0.02)
    np.testing.assert_allclose(moments.third / scale**3, weights * lengths @ overall / scale**3, atol=0.1)
    assert moments.fourth / scale**4 == pytest.approx(weights @ lengths**2 / scale**4)


@pytest.mark.parametrize("product_type", [np.float32, np.float64])
@pytest.mark.parametrize("hardship", ["time stamps", "drift", "a light outlier first", "sorted classes"])
def test_running_means_cost_no_digits(hardship, product_type):
    X, y = blobs(6000, 5, 3, separation=3)
    weights, offset = np.random.default_rng(0).uniform(0.1, 2, len(y)), 0
    if hardship == "time stamps":
        X, offset = (X + 1e12) - 1e12, 1e12
    elif hardship == "drift":
        X += np.arange(len(y))[:, None]
    elif hardship == "a light outlier first":
        X[0], weights[0] = 1e5, 1e-20
    else:
        X, y = (X + 1e3 * y[:, None])[np.argsort(y)], np.sort(y)
    moments = moments_of(X + offset, y, 4, product_type, weights)
    means = np.array([np.average(X[y == c], 0, weights[y == c]) for c in range(3)])
    scatter = (X - means[y]).T * weights @ (X - means[y])
    lengths = np.square(X - np.average(X, 0, weights)).sum(axis=1)
    tolerance = 1e-5 if product_type == np.float32 else 1e-12
    np.testing.assert_allclose(moments.means, [*(means + offset), np.zeros(5)], rtol=1e-15, atol=1e-10)
    np.testing.assert_allclose(moments.scatter, scatter, rtol=0, atol=tolerance * scatter.max())
    assert moments.fourth == pytest.approx(weights @ lengths**2, rel=tolerance)


@pytest.mark.parametrize("scale", [1e-22, 1e20])
def test_a_column_that_leaves_the_range_of_float32_in_a_late_tile_keeps_its_scatter(scale):
    X = np.zeros((3000, 2), np.float32)
    X[-2:, 1] = scale, -scale
    expected = 2 * float(X[-1, 1]) ** 2
    np.testing.assert_allclose(moments_of(X, np.zeros(3000), 1, np.float32).scatter, [[0, 0], [0, expected]], 1e-12)


def test_a_column_that_is_constant_in_each_class_has_no_scatter():
    X, y = blobs(500, 3, 3, separation=3)
    X[:, 0], X[:, 1] = 0.1, 1e3 / 3 * y
    assert not moments_of(X, y, 3, weights=1 / np.arange(1, 501)).scatter[:2].any()


def test_shrinkage_of_one_class_is_ledoit_and_wolfs():
    X = np.random.default_rng(0).standard_t(5, (80, 30)) * np.arange(1, 31)
    assert ledoit_wolf(moments_of(X, np.zeros(80), 1)) == pytest.approx(ledoit_wolf_shrinkage(X))
