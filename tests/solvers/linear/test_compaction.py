from itertools import pairwise

import numpy as np
import pytest
import scipy.sparse as sp

from rpdask.solvers.linear.working_set.compaction import compacted


def ragged_rows(seed):
    """Some columns are in every row, some in one, most in none. Some rows are empty, and some entries are zero."""
    rng = np.random.default_rng(seed)
    n_rows = rng.integers(1, 400)
    common = sp.random_array((n_rows, 20), density=rng.choice([0, 0.1, 1]), rng=rng)
    rare = sp.random_array((n_rows, 5000), density=rng.choice([0, 1e-4, 1e-3]), rng=rng)
    X = sp.hstack([common, rare], format="csr").astype(rng.choice([np.float32, np.float64]))
    X.data[rng.random(X.nnz) < 0.1] = 0
    cuts = [0, *np.sort(rng.integers(n_rows, size=3)), n_rows]
    return X, [X[start:stop] for start, stop in pairwise(cuts) if stop > start], rng


@pytest.mark.parametrize("seed", range(30))
def test_products_of_rows_with_each_other_and_with_weights_stay_as_they_were(seed):
    X, parts, rng = ragged_rows(seed)
    (narrow, basis), X = compacted(parts), X.astype(float)
    np.testing.assert_allclose((narrow @ narrow.T).toarray(), (X @ X.T).toarray(), atol=1e-6)
    W, new = rng.normal(size=(X.shape[1], 2)), rng.normal(size=(basis.width, 2))
    np.testing.assert_allclose(narrow @ basis.into(W), X @ W, atol=1e-6)
    np.testing.assert_allclose(X @ basis.replacing(W, new), narrow @ new, atol=1e-6)
    np.testing.assert_allclose(basis.replacing(W, basis.into(W)), W)


def test_columns_of_one_row_become_one_and_empty_ones_go():
    X = sp.csr_array(np.array([[1.0, 0, 3, 4, 0, 0, 0, 0], [2, 0, 0, 0, 0, 0, 5, 0]]))
    np.testing.assert_allclose(compacted([X])[0].toarray(), [[1, 5, 0], [2, 0, 5]])
