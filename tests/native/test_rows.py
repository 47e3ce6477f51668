import numpy as np
import pytest

from rpdask.native.rows import times


@pytest.mark.parametrize("n_rows", [1, 6, 33, 70])
def test_float32_rows_are_multiplied_in_float64_at_every_edge(n_rows):
    rng = np.random.default_rng(n_rows)
    X = rng.normal(1e4, 1, (n_rows, 37)).astype(np.float32)
    for n_columns in range(1, 36):
        W = rng.normal(size=(37, n_columns))
        np.testing.assert_allclose(times(X, W), X.astype(float) @ W, atol=1e-8, rtol=0)
