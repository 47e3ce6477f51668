import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.svm import SVC

from rpdask import SamplingSVC
from rpdask.algorithms.linear.compaction import compacted


def words(n_rows, width, dtype=float):
    rng = np.random.default_rng(0)
    columns = (width * rng.random(20 * n_rows) ** 6).astype(np.int32)
    rows = rng.integers(1, n_rows, len(columns), np.int32)  # the first row is empty
    return sp.csr_array((rng.random(len(rows)).astype(dtype), (rows, columns)), (n_rows, width))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_products_are_kept(dtype):
    X, w = words(400, 5000, dtype), np.random.default_rng(1).normal(size=5000)
    small, small_w = compacted(X, w)
    assert small.shape[1] == 400 + np.count_nonzero(np.bincount(X.indices) > 1) < 2500
    np.testing.assert_allclose((small @ small.T).toarray(), (X.astype(float) @ X.T).toarray())
    np.testing.assert_allclose(small @ small_w, X @ w, atol=1e-12)


def test_the_svm_on_very_wide_rows_is_libsvms():
    X, y = words(600, 2**18), np.arange(600) % 2
    ours, theirs = SamplingSVC(tol=1e-7).fit(X, y), SVC(kernel="linear", tol=1e-7).fit(X, y)
    np.testing.assert_allclose(ours.decision_function(X), theirs.decision_function(X), atol=2e-3)
