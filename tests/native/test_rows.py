import numpy as np
import pytest
import scipy.sparse as sp

from rpdask.native.rows import times


@pytest.mark.parametrize("n_rows", [1, 6, 33, 70])
def test_float32_rows_are_multiplied_in_float64_at_every_edge(n_rows):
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
