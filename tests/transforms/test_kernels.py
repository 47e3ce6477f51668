import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.metrics.pairwise import pairwise_kernels

from rpdask.transforms.kernels import Kernel


@pytest.mark.parametrize("name", ["linear", "poly", "rbf", "laplacian"])
@pytest.mark.parametrize("density", [0.01, 0.5])
def test_values_are_scikit_learns_in_any_mix_of_forms(name, density):
    X, kernel = sp.random_array((600, 90), density=density, format="csr", rng=0), Kernel(name, 0.1, 2, 0.5)
    expected = pairwise_kernels(X.toarray(), metric=name, filter_params=True, gamma=0.1, degree=2, coef0=0.5)
    for rows in X, X.toarray():
        np.testing.assert_allclose(kernel.gram(rows, rows), expected, atol=1e-12)
        for landmarks in X[:7], X[:7].toarray():
            np.testing.assert_allclose(kernel.matrix(rows, landmarks), expected[:, :7], atol=1e-12)


def test_float32_rows_far_from_zero_keep_their_distances():
    X = np.random.default_rng(0).integers(0, 9, (50, 5)).astype(np.float32)
    values = Kernel("rbf", 0.01, dtype=np.float32).gram(X + 1e6, X + 1e6)
    np.testing.assert_allclose(values, pairwise_kernels(X, metric="rbf", gamma=0.01), atol=1e-6)
