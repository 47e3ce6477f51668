"""Tables as users first give them: ids beside dates and amounts in their own units."""

import dask
import numpy as np
import pytest
import scipy.sparse as sp
from scipy.optimize import minimize_scalar
from scipy.special import entr, softmax
from sklearn.linear_model import LogisticRegression as PeerLogisticRegression
from sklearn.svm import SVC

from rpdask import LogisticRegression, SamplingSVC
from rpdask.solvers.linear.feature_statistics import FeatureStatistics
from rpdask.solvers.linear.losses import Logistic, Softmax
from rpdask.solvers.linear.preconditioner import for_sparse_rows
from rpdask.solvers.linear.schedule import Schedule
from rpdask.solvers.linear.working_set import smooth_newton, solve
from tests.samples import svm_objective


def purchases(n_rows=3000, n_classes=2):
    """Return two ids, a day, a quantity with a few huge values and two correlated amounts; and a class."""
    rng = np.random.default_rng(0)
    ids = [rng.zipf(1.2, n_rows) % count for count in (900, 300)]
    indicators = [sp.csr_array((np.ones(n_rows), (np.arange(n_rows), own))) for own in ids]
    day = 17_000 + np.sort(rng.integers(365, size=n_rows))
    quantity = np.where(rng.random(n_rows) < 0.01, 10_000, 1) * rng.integers(1, 5, n_rows)
    income = rng.lognormal(11, 0.5, n_rows)
    spent = 0.3 * income + rng.normal(0, 500, n_rows)
    signal = rng.normal(size=900)[ids[0]] + (spent - 0.3 * income) / 500 + np.minimum(quantity, 5) / 2
    signal += rng.logistic(size=n_rows)
    numbers = sp.csr_array(np.column_stack([day, quantity, income, spent]))
    y = np.searchsorted(np.quantile(signal, np.arange(1, n_classes) / n_classes), signal)
    return sp.hstack([numbers, *indicators], format="csr"), y


@pytest.mark.filterwarnings("ignore::scipy.linalg.LinAlgWarning")
@pytest.mark.parametrize("C", [0.01, 100])
def test_logistic_regression_gives_the_probabilities_of_a_dense_newtons_method(C):
    X, y = purchases()
    model = LogisticRegression(C, tol=1e-7, random_state=0).fit(X, y)
    centred = X.toarray() - X.mean(axis=0)
    peer = PeerLogisticRegression(C=C, solver="newton-cholesky", tol=1e-9).fit(centred, y)
    assert model.converged_
    assert len(model.history_) < 80
    np.testing.assert_allclose(model.predict_proba(X), peer.predict_proba(centred), atol=1e-3)


def test_a_softmax_ends_where_its_gradient_is_zero():
    X, y = purchases(n_classes=3)
    model = LogisticRegression(random_state=0).fit(X, y)
    residuals = np.eye(3)[y] - softmax(X @ model.coef_.T + model.intercept_, axis=1)
    assert model.history_[-1]["solver"] == "newton"
    assert np.linalg.norm(model.coef_.T - X.T @ residuals) < 0.03 * np.linalg.norm(model.coef_)


@pytest.mark.parametrize("C", [0.01, 1, 100])
def test_the_svm_is_no_worse_than_libsvms_on_columns_that_were_scaled_for_it(C):
    X, y = purchases(1500)
    model = SamplingSVC(C, random_state=0).fit(X, y)
    rows = X.toarray()
    units = np.maximum(rows.std(axis=0), 1)
    centre = rows.mean(axis=0) * (units > 1)
    peer = SVC(kernel="linear", C=min(C, 1)).fit(sp.csr_matrix((rows - centre) / units), y)
    w = peer.coef_.toarray()[0] / units
    theirs = svm_objective(w, peer.intercept_[0] - centre @ w, X, 2 * y - 1, C)
    assert model.converged_
    assert svm_objective(model.coef_[0], model.intercept_[0], X, 2 * y - 1, C) <= theirs


@pytest.mark.parametrize("kind", [SamplingSVC, LogisticRegression])
def test_a_long_solve_is_cut_into_rounds_that_go_on_from_each_other(kind, monkeypatch):
    X, y = purchases()
    whole = kind(100, random_state=0).fit(X, y)
    monkeypatch.setattr(solve, "_ENTRIES_PER_SOLVE", 3e5 if kind is LogisticRegression else 5e7)
    sliced = kind(100, random_state=0).fit(X, y)
    assert sliced.converged_
    assert len(sliced.history_) > len(whole.history_)
    assert np.mean(sliced.predict(X) == whole.predict(X)) > 0.995


@pytest.mark.parametrize("n_classes", [2, 3])
def test_admm_alone_converges_on_long_separable_rows(n_classes, monkeypatch):
    """Rows beyond memory have no other solver."""
    monkeypatch.setattr(Schedule, "_widen", lambda _: False)
    monkeypatch.setattr(smooth_newton, "_MOST_OPERATIONS", 0)
    rng = np.random.default_rng(0)
    X = 20 * sp.random_array((1000, 3000), density=0.01, format="csr", rng=rng)
    y = (X @ rng.normal(size=(3000, n_classes))).argmax(axis=1)
    with dask.config.set(num_workers=2):
        model = LogisticRegression(max_rounds=150, random_state=0).fit(X, y)
    assert model.converged_
    assert {record["solver"] for record in model.history_} == {"admm"}


def test_a_date_among_many_indicators_gets_double_precision():
    n_rows = 1_500_000
    indicators = np.full((10_000, 3), 1500.0)
    day = n_rows * np.array([1, 17_000, 17_000**2 + 100**2])

    def needs_double(sums):
        _, totals = for_sparse_rows(FeatureStatistics.of(sums, n_rows, np.float32), n_rows, 0.1, 2, np.float32)
        return totals.step_sizes(n_rows, 0.1, 2).needs_double

    assert needs_double(np.vstack([indicators, day]))
    assert not needs_double(indicators)


@pytest.mark.parametrize("loss", [Logistic(np.array([1])), Softmax(np.arange(2))])
@pytest.mark.parametrize("score", [-200.0, -20.0, 20.0])
def test_a_long_rows_step_gains_most_of_what_an_exact_one_would(loss, score):
    """The row is of class 1. Its multiplier, the probability of the other class, starts at 0.3."""
    step_norm = 1000.0
    signs = np.array([-1.0, 1.0])[-len(loss.positives) :]

    def gain(wrong):
        change = wrong - 0.3
        entropy = entr(wrong) + entr(1 - wrong) - entr(0.3) - entr(0.7)
        return entropy - change * score - len(signs) * step_norm * change**2 / 2

    new_beta = np.empty(len(signs))
    loss.dual_step(0, 1, 1.0, step_norm, score * (signs > 0), 0.3 * signs, new_beta)
    best = minimize_scalar(lambda wrong: -gain(wrong), bounds=(0, 1), method="bounded", options={"xatol": 1e-9})
    assert gain(new_beta[-1]) > 0.95 * gain(best.x)
