"""Many SVMs on the same wide sparse rows."""

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.svm import SVC

from rpdask import LogisticRegression, SamplingSVC, ingest
from tests.samples import texts

X, Y = texts(400, 1500, 15)
WEIGHTS = np.arange(len(Y)) % 3


def least_objective(signs, weights):
    peer = SVC(kernel="linear", tol=1e-6).fit(X[weights > 0].toarray(), signs[weights > 0], weights[weights > 0])
    return objective(peer.coef_[0], peer.intercept_[0], signs, weights)


def objective(w, b, signs, weights):
    return w @ w / 2 + weights @ np.maximum(0, 1 - signs * (X @ w + b))


@pytest.mark.parametrize("tol", [1e-4, 1e-7])
def test_each_class_gets_libsvms_optimum_by_descent(tol):
    model = SamplingSVC(tol=tol, random_state=0).fit(X, Y, WEIGHTS)
    assert model.converged_
    assert "dual_descent" in model.history_[0]["solver"]
    for label in 0, 9, 14:
        signs = np.where(label == Y, 1, -1)
        found = objective(model.coef_[label], model.intercept_[label], signs, WEIGHTS)
        assert found <= least_objective(signs, WEIGHTS) * (1 + 1.1 * tol)


@pytest.mark.parametrize("kind", [SamplingSVC, pytest.param(LogisticRegression, marks=pytest.mark.slow)])
def test_hashed_rows_give_the_model_of_their_used_columns(kind, on_cluster, tmp_path):
    used = np.random.default_rng(0).choice(2**17, X.shape[1], replace=False)
    wide = sp.csr_array((X.data, used[X.indices], X.indptr), shape=(len(Y), 2**17))
    y = Y % 7
    with on_cluster():
        model = kind(tol=1e-7, warm_start=True).fit(ingest(wide.sorted_indices(), tmp_path / "store", y=y))
    expected = kind(tol=1e-7).fit(X, y)
    for weights in model.coef_, model.fit(wide[:50], y[:50]).fit(wide, y).coef_:
        np.testing.assert_allclose(weights[:, used], expected.coef_, atol=3e-3)
        assert not np.delete(weights, used, axis=1).any()
