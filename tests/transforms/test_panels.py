"""The RBF kernel of narrow rows, against SciPy's distances."""

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from rpdask.transforms.kernels import Kernel
from rpdask.transforms.panels import spatial_order

TOLERANCES = {"float32": 1e-6, "float64": 1e-12}


def table(rng, n_rows, width, offset, dtype):
    """Half of the columns are indicators."""
    X = rng.normal(size=(n_rows, width)) / 2
    X[:, 1::2] = rng.random(X[:, 1::2].shape) < 0.1
    return (X + offset).astype(dtype)


@pytest.mark.parametrize("dtype", TOLERANCES)
@given(
    st.sampled_from([1, 17, 128, 700]),
    st.sampled_from([1, 3, 257, 600]),
    st.sampled_from([1, 7, 54, 128]),
    st.sampled_from([1e-3, 1, 30, 1e6]),
    st.sampled_from([0, 1e4]),
    st.integers(1, 3),
)
def test_values_and_sums(dtype, n_rows, n_landmarks, width, gamma, offset, n_sums):
    rng = np.random.default_rng(n_rows + width)
    X, Z = (table(rng, count, width, offset, dtype) for count in (n_rows, n_landmarks))
    Z[0] = X[-1]
    coefficients = rng.normal(size=(n_landmarks, n_sums)) * (rng.random((n_landmarks, n_sums)) < 0.5)
    kernel = Kernel("rbf", gamma, dtype=dtype)
    expected = np.exp(-gamma * cdist(X, Z, "sqeuclidean"))
    np.testing.assert_allclose(kernel.matrix(X, Z), expected, atol=TOLERANCES[dtype])
    allowed = TOLERANCES[dtype] * (1 + expected @ np.abs(coefficients))
    for rows in X, sp.csr_array(X):
        assert (np.abs(kernel.times(rows, Z, coefficients) - expected @ coefficients) <= allowed).all()


def test_many_small_values_are_not_skipped_if_they_add_up():
    Z = np.full((1000, 1), 5, np.float32)
    sums = Kernel("rbf", 1.0, dtype="float32").times(np.zeros((1, 1), np.float32), Z, np.full((1000, 1), 1e6))
    assert sums[0, 0] == pytest.approx(1e9 * np.exp(-25), rel=1e-5)


def test_precise_rows_are_not_rounded_for_a_rough_kernel():
    X = 1.7e9 + np.arange(3.0)[:, None]
    np.testing.assert_allclose(Kernel("rbf", 1.0, dtype="float32").matrix(X, X)[0], np.exp([0, -1, -4]), rtol=1e-6)


def test_the_order_puts_near_rows_together():
    X = np.random.default_rng(0).random((5000, 2)).round(2)
    order = spatial_order(X)
    assert sorted(order) == list(range(len(X)))
    assert np.linalg.norm(np.diff(X[order], axis=0), axis=1).mean() < 0.1  # and 0.5 at random
