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


def test_shrinkage_of_one_class_is_ledoit_and_wolfs():
    X = np.random.default_rng(0).standard_t(5, (80, 30)) * np.arange(1, 31)
    assert ledoit_wolf(moments_of(X, np.zeros(80), 1)) == pytest.approx(ledoit_wolf_shrinkage(X))
