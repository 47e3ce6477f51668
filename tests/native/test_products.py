import numpy as np
import pytest
import scipy.sparse as sp

from rpdask.native.matrices import is_finite
from rpdask.native.products import add_transposed_times, times


@pytest.mark.parametrize("n_rows", [1, 6, 33, 70])
@pytest.mark.parametrize("few", [0, 2**20], ids=["compiled", "numpy"])
def test_float32_rows_are_multiplied_in_float64_at_every_edge(n_rows, few, monkeypatch):
    monkeypatch.setattr("rpdask.native.products.FEW_ENTRIES", few)
    rng = np.random.default_rng(n_rows)
    X = rng.normal(1e4, 1, (n_rows, 37)).astype(np.float32)
    for n_columns in range(1, 36):
        W = rng.normal(size=(37, n_columns))
        np.testing.assert_allclose(times(X, W), X.astype(float) @ W, atol=1e-8, rtol=0)


@pytest.mark.parametrize("n_columns", [3, 8, 29, 70])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_sparse_rows_times_weights_that_outgrow_the_cache(n_columns, dtype):
    rng = np.random.default_rng(n_columns)
    W = rng.normal(size=(2**21 // n_columns, n_columns))
    X = sp.random_array((60, len(W)), density=1.5 / len(W), format="csr", dtype=dtype, rng=rng)
    assert not np.diff(X.indptr).all(), "no row is empty"
    np.testing.assert_allclose(times(X, np.asfortranarray(W)), X.astype(float) @ W, atol=1e-12)


@pytest.mark.parametrize("n_rows", [3, 5000])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_one_value_that_is_not_finite_is_found_among_few_and_many(n_rows, dtype):
    X = np.full((n_rows, 11), np.finfo(dtype).max, dtype)
    assert is_finite(X)
    for X[-1, -1] in np.nan, np.inf, -np.inf:
        assert not is_finite(X)


@pytest.mark.parametrize("n_columns", [1, 3, 4, 10, 70])
def test_transposed_sparse_rows_times_factors(n_columns):
    rng = np.random.default_rng(n_columns)
    X = sp.random_array((40, 30), density=0.2, format="csr", dtype=np.float32, rng=rng)
    factors = rng.normal(size=(40, n_columns)) * (rng.random((40, 1)) < 0.7)
    sums = np.ones((30, n_columns))
    add_transposed_times(X, np.empty(0), factors, sums)
    np.testing.assert_allclose(sums, 1 + X.astype(float).T @ factors, atol=1e-12)
