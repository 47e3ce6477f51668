"""Logistic regression against scikit-learn's Newton solver, by each of its ways: one solve, and descent in shards."""

import warnings

import dask
import numpy as np
import pytest
import scipy.sparse as sp
from scipy.special import logsumexp
from sklearn import linear_model
from sklearn.datasets import load_breast_cancer, load_wine
from sklearn.exceptions import ConvergenceWarning

from rpdask import InputError, LogisticRegression, RandomFeatures, RandomProjection, ingest, load, save
from rpdask.estimators.classifier import fit_together
from rpdask.solvers.linear.working_set import smooth_newton
from tests.samples import blobs, every_form, texts


@pytest.fixture
def in_shards(monkeypatch, small_partitions):
    monkeypatch.setattr(smooth_newton, "_MOST_OPERATIONS", 0)


def objective(model, X, y, C, weights=1):
    scores = X @ model.coef_.T + model.intercept_
    scores = np.hstack([0 * scores, scores]) if scores.shape[1] == 1 else scores
    losses = logsumexp(scores, axis=1) - scores[np.arange(len(y)), y]
    return np.square(model.coef_).sum() / 2 + C * (weights * losses).sum()


def peer_of(X, y, C, **settings):
    solver = "newton-cg" if X.shape[1] > 100 else "newton-cholesky"
    with warnings.catch_warnings(action="ignore"):
        return linear_model.LogisticRegression(C=C, solver=solver, tol=1e-11, max_iter=1000, **settings).fit(X, y)


def assert_optimal(model, X, y):
    """The gap is a true bound."""
    ours, least = (objective(own, X, y, model.C) for own in (model, peer_of(X, y, model.C)))
    assert least * (1 - 1e-7) <= ours <= least / (1 - model.duality_gap_) * (1 + 1e-12)
    assert model.converged_


@every_form
@pytest.mark.parametrize("n_classes", [2, 4])
def test_a_small_fit_has_scikit_learns_weights_and_probabilities(form, n_classes):
    X, y = blobs(300, 5, n_classes)
    model, peer = LogisticRegression(0.7).fit(form(X), y), peer_of(X, y, 0.7)
    np.testing.assert_allclose(model.coef_, peer.coef_, atol=1e-5)
    np.testing.assert_allclose(model.intercept_, peer.intercept_, atol=1e-5)
    np.testing.assert_allclose(model.predict_proba(X), peer.predict_proba(X), atol=1e-5)


@pytest.mark.parametrize("C", [0.001, 1, 100])
@pytest.mark.parametrize("make", [blobs, texts])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_descent_reaches_the_optimum(in_shards, C, make, n_classes):
    X, y = make(900, n_classes=n_classes)
    model = LogisticRegression(C, random_state=0).fit(X, y)
    assert_optimal(model, X, y)
    assert 1 < len(model.history_) < 150


def test_descent_does_not_stall_where_hundreds_of_classes_are_each_unlikely(in_shards):
    rng, y = np.random.default_rng(0), np.arange(2000) % 200
    X = (rng.normal(size=(200, 20))[y] + rng.normal(size=(2000, 20))) / 7
    model = LogisticRegression(random_state=0, max_rounds=30).fit(X, y)
    assert objective(model, X, y, 1) <= objective(linear_model.LogisticRegression(tol=1e-8).fit(X, y), X, y, 1) * 1.0001
    assert model.converged_


@pytest.mark.parametrize("C", [1, 30])
def test_a_warm_start_from_poor_weights_costs_few_rounds(C):
    X, y = blobs(30_000, 100, 3)
    with pytest.warns(ConvergenceWarning):
        model = LogisticRegression(C, max_rounds=2, warm_start=True, random_state=0).fit(X, y)
    n_cold = len(LogisticRegression(C, random_state=0).fit(X, y).history_)
    assert model.set_params(max_rounds=2 * n_cold).fit(X, y).converged_


@pytest.mark.parametrize("n_rounds", [1, 2, 4])
@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.every(2)
def test_the_gap_of_an_unfinished_fit_is_a_true_bound(in_shards, n_rounds, n_classes):
    X, y = blobs(900, 6, n_classes)
    with pytest.warns(ConvergenceWarning, match="Logistic regression with C=1 stopped"):
        model = LogisticRegression(max_rounds=n_rounds, tol=1e-9, random_state=0).fit(X + 5, y)
    assert objective(model, X + 5, y, 1) * (1 - model.duality_gap_) <= objective(peer_of(X + 5, y, 1), X + 5, y, 1)
    assert len(model.history_) == n_rounds


def awkward():
    rng, (X, y) = np.random.default_rng(0), blobs(6000, 8, 3)
    order = np.argsort(y, kind="stable")
    return {
        "sorted by class": (X[order], y[order]),
        "scales and offsets": (X * 10 ** rng.uniform(-3, 4, 8) + 1e5, y),
        "sparse with offsets": (sp.csr_array(X + 1000), y),
        "a rare class": (X, np.where(np.arange(6000) < 3, 2, y % 2)),
        "constant and repeated columns": (np.column_stack([X, X[:, 0], np.ones(6000)]), y),
    }


@pytest.mark.parametrize("name", awkward())
@pytest.mark.every(2)
def test_descent_on_awkward_rows_agrees_with_newtons_method(name, monkeypatch, small_partitions):
    X, y = awkward()[name]
    least = objective(LogisticRegression().fit(X, y), X, y, 1)
    monkeypatch.setattr(smooth_newton, "_MOST_OPERATIONS", 0)
    assert objective(LogisticRegression(random_state=0).fit(X, y), X, y, 1) == pytest.approx(least, rel=1e-4)


@pytest.mark.parametrize("read", [load_breast_cancer, load_wine])
@pytest.mark.parametrize("C", [1, 1e4])
def test_unscaled_real_features_converge(read, C):
    X, y = read(return_X_y=True)
    assert_optimal(LogisticRegression(C).fit(X, y), X, y)


@pytest.mark.parametrize("n_shards", [1, 5])
def test_any_number_of_shards_reaches_a_fine_tolerance(in_shards, n_shards):
    X, y = texts(900)
    with dask.config.set(num_workers=n_shards):
        assert_optimal(LogisticRegression(tol=1e-9, random_state=0).fit(X, y), X, y)


def test_class_weights_are_scikit_learns():
    X, y = blobs(400, 4, 3)
    y[:150] = 0
    model = LogisticRegression(class_weight="balanced").fit(X, y)
    np.testing.assert_allclose(model.coef_, peer_of(X, y, 1, class_weight="balanced").coef_, atol=1e-5)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_list_of_c_shares_its_passes(in_shards, n_classes):
    X, y = blobs(900, 6, n_classes)
    fit_together(models := [LogisticRegression(C, random_state=0) for C in (0.01, 1, 30)], X, y)
    for model in models:
        assert_optimal(model, X, y)


def test_a_warm_start_saves_rounds(in_shards):
    X, y = texts(900)
    cold = len((model := LogisticRegression(warm_start=True, random_state=0).fit(X, y)).history_)
    assert_optimal(model.set_params(C=1.02).fit(X, y), X, y)
    assert len(model.history_) < cold


def test_projected_refined_and_on_random_features():
    X, y = texts(400, n_classes=3)
    Z = RandomProjection(20, random_state=5).fit_transform(X)
    projected = LogisticRegression(n_components=20, random_state=5).fit(X, y)
    np.testing.assert_allclose(projected.predict_proba(X), peer_of(Z, y, 1).predict_proba(Z), atol=1e-5)
    assert_optimal(LogisticRegression(n_components=20, refine=50, random_state=5).fit(X, y), X, y)
    (X, y), features = blobs(300, 3), RandomFeatures(40, random_state=1)
    Z, model = features.fit_transform(X), LogisticRegression(projection=features).fit(X, y)
    np.testing.assert_allclose(model.predict_proba(X), peer_of(Z, y, 1).predict_proba(Z), atol=1e-5)


def test_on_workers_from_a_store_and_saved(in_shards, on_cluster, tmp_path):
    X, y = blobs(900, 6, 3)
    store = ingest(X, tmp_path / "store", y=y)
    with on_cluster():
        model = LogisticRegression(random_state=0).fit(store)
    assert_optimal(model, X, y)
    save(model, tmp_path / "model")
    np.testing.assert_array_equal(load(tmp_path / "model").predict_proba(X), model.predict_proba(X))


def test_an_infinite_c_is_refused():
    with pytest.raises(InputError, match="C must be a positive number"):
        LogisticRegression(np.inf).fit(*blobs())


def test_a_warm_start_at_which_no_row_has_curvature_reaches_the_cold_fits_optimum():
    X = np.array([[0.0], [1], [2], [3]])
    y = [0, 0, 1, 1]
    spread = (X - 1.5) * 1e4 + 1.5
    warm = LogisticRegression(warm_start=True).fit(X, y).fit(spread, y)
    assert warm.converged_
    np.testing.assert_allclose(warm.coef_, LogisticRegression().fit(spread, y).coef_, rtol=1e-3)
