"""Many SVMs on the same wide sparse rows."""

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.svm import SVC

from rpdask import LogisticRegression, SamplingSVC, ingest
from rpdask.solvers.linear import fit
from rpdask.solvers.linear.working_set import dual_descent, solve
from tests.samples import texts

X, Y = texts(400, 1500, 19)
WEIGHTS = np.arange(len(Y)) % 3


def least_objective(signs, weights):
    peer = SVC(kernel="linear", tol=1e-6).fit(X[weights > 0].toarray(), signs[weights > 0], weights[weights > 0])
    return objective(peer.coef_[0], peer.intercept_[0], signs, weights)


def objective(w, b, signs, weights):
    return w @ w / 2 + weights @ np.maximum(0, 1 - signs * (X @ w + b))


def test_each_shard_solves_its_own_problem():
    signs, costs = np.where(Y[:, None] == range(5), 1, -1), np.outer(WEIGHTS, [0.01, 0.3, 1, 1, 1.1])
    beta, W, b = dual_descent.descend_together(X, signs * costs, 1e-4, np.inf, np.uint64(0))
    assert ((signs * beta >= 0) & (signs * beta <= costs)).all()
    np.testing.assert_allclose(W, X.T @ beta, atol=1e-5)
    for own in zip(W.T, b, signs.T, costs.T, strict=True):
        assert objective(*own) == pytest.approx(least_objective(*own[2:]), rel=1e-4)


@pytest.mark.parametrize(("epochs", "tol"), [(80, 1e-4), (2, 1e-4), (80, 1e-7)])
def test_what_a_bundle_leaves_open_is_finished(epochs, tol, monkeypatch):
    sizes = []
    monkeypatch.setattr(dual_descent, "_MOST_EPOCHS", epochs)
    monkeypatch.setattr(fit.Shards, "n_threads", property(lambda _: 1, lambda *_: None), raising=False)
    monkeypatch.setattr(
        solve,
        "descend_together",
        lambda *given: sizes.append(given[1].shape[1]) or dual_descent.descend_together(*given),
    )
    model = SamplingSVC(tol=tol, random_state=0).fit(X, Y, WEIGHTS)
    assert (sorted(sizes), model.converged_) == ([9, 10], True)
    for own in 0, 9, 18:
        signs = np.where(own == Y, 1, -1)
        found = objective(model.coef_[own], model.intercept_[own], signs, WEIGHTS)
        assert found <= least_objective(signs, WEIGHTS) * (1 + 1.1 * tol)


@pytest.mark.parametrize("kind", [SamplingSVC, pytest.param(LogisticRegression, marks=pytest.mark.slow)])
def test_hashed_rows_give_the_model_of_their_used_columns(kind, on_cluster, tmp_path):
    places = np.random.default_rng(0).choice(2**17, X.shape[1], replace=False)
    wide, y = sp.csr_array((X.data, places[X.indices], X.indptr), shape=(len(Y), 2**17)), Y % 7
    with on_cluster():
        model = kind(tol=1e-7, warm_start=True).fit(ingest(wide.sorted_indices(), tmp_path / "store", y=y))
    expected = kind(tol=1e-7).fit(X, y)
    for own in model.coef_, model.fit(wide[:50], y[:50]).fit(wide, y).coef_:
        np.testing.assert_allclose(own[:, places], expected.coef_, atol=3e-3)
        assert not np.delete(own, places, axis=1).any()
