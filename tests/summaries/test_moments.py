from functools import reduce

import numpy as np
import pytest
from hypothesis import given
from sklearn.covariance import ledoit_wolf_shrinkage

from rpdask.algorithms.fisher.discriminant import ledoit_wolf
from rpdask.summaries.moments import merge_moments, moments_of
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


def test_shrinkage_of_one_class_is_ledoit_and_wolfs():
    X = np.random.default_rng(0).standard_t(5, (80, 30)) * np.arange(1, 31)
    assert ledoit_wolf(moments_of(X, np.zeros(80), 1)) == pytest.approx(ledoit_wolf_shrinkage(X))
