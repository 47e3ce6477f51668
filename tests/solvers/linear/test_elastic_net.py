"""The elastic net, against scikit-learn's saga."""

from functools import cache

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn import linear_model

from rpdask import InputError, LogisticRegression, ingest
from rpdask.engine import persist
from rpdask.solvers.linear import lasso
from tests.samples import blobs

X, CODES = blobs(300, 30, 3, separation=2)
X *= np.random.default_rng(0).random(X.shape) < 0.5
LABELS = {2: 1 * (CODES == 2), 3: CODES}
WEIGHTS = np.random.default_rng(1).integers(0, 4, len(X))
C = 0.05


def objective(model, l1_ratio, y):
    W = model.coef_
    scores = X @ W.T + model.intercept_
    scores = np.hstack([0 * scores, scores]) if len(W) == 1 else scores
    losses = np.logaddexp.reduce(scores, axis=1) - scores[range(len(y)), y]
    return C * WEIGHTS @ losses + l1_ratio * np.abs(W).sum() + (1 - l1_ratio) * (W**2).sum() / 2


@cache
def saga(l1_ratio, n_classes):
    peer = linear_model.LogisticRegression(C=C, l1_ratio=l1_ratio, solver="saga", tol=1e-9, max_iter=5000)
    if peer.get_params().get("penalty") == "l2":  # up to scikit-learn 1.7
        peer.set_params(penalty="elasticnet")
    return peer.fit(X, LABELS[n_classes], WEIGHTS)


def assert_optimal(model, n_classes):
    peer = saga(model.l1_ratio, n_classes)
    found, least = (objective(fitted, model.l1_ratio, LABELS[n_classes]) for fitted in (model, peer))
    assert model.duality_gap_ <= model.tol
    assert found * (1 - model.duality_gap_) <= least * (1 + 1e-9)
    assert (model.coef_ == 0).any()
    assert ((model.coef_ == 0) != (peer.coef_ == 0)).sum() <= 2


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("n_classes", LABELS)
@pytest.mark.parametrize("l1_ratio", [0.5, 0.95, 1.0])
@pytest.mark.every(5)
def test_the_gap_bounds_the_distance_from_sagas_optimum(l1_ratio, n_classes, form):
    model = LogisticRegression(C, l1_ratio=l1_ratio, tol=1e-5).fit(form(X), LABELS[n_classes], WEIGHTS)
    assert_optimal(model, n_classes)


@pytest.mark.parametrize("l1_ratio", [0.5, 1.0])
def test_rows_that_do_not_fit_give_the_same_optimum(l1_ratio, small_chunks, monkeypatch, tmp_path):
    monkeypatch.setattr(lasso, "working_set_memory", lambda: 0)
    monkeypatch.setattr(persist, "spare_memory", lambda: 0)
    store = ingest(X, tmp_path / "store", y=LABELS[2], weight=WEIGHTS)
    assert_optimal(LogisticRegression(C, l1_ratio=l1_ratio).fit(store), 2)


@pytest.mark.parametrize("l1_ratio", [0.5, 1.0])
@pytest.mark.slow
def test_workers_reach_the_optimum(l1_ratio, on_cluster, small_chunks, tmp_path):
    store = ingest(sp.csr_array(X), tmp_path / "store", y=CODES, weight=WEIGHTS)
    with on_cluster():
        assert_optimal(LogisticRegression(C, l1_ratio=l1_ratio).fit(store), 3)


@pytest.mark.parametrize("l1_ratio", [0.5, 1.0])
def test_a_strong_penalty_leaves_only_the_intercept(l1_ratio):
    model = LogisticRegression(1e-4, l1_ratio=l1_ratio, tol=1e-6).fit(X, CODES)
    assert not model.coef_.any()
    np.testing.assert_allclose(model.predict_proba(X[:1])[0], np.bincount(CODES) / len(X), atol=2e-3)


@pytest.mark.parametrize("l1_ratio", [-0.1, 1.1, "half", np.nan])
def test_a_ratio_that_is_no_share_is_refused(l1_ratio):
    with pytest.raises(InputError, match="from 0 to 1"):
        LogisticRegression(l1_ratio=l1_ratio).fit(X, CODES)
