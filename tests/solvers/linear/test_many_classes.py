"""Many classes on sparse rows, against scikit-learn."""

from functools import cache

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn import linear_model
from sklearn.exceptions import ConvergenceWarning
from sklearn.svm import SVC

import rpdask
from rpdask import LogisticRegression, SamplingSVC, ingest
from rpdask.engine.selections import EveryTasksRows
from rpdask.solvers.linear.by_class import batch
from tests.models import reader
from tests.samples import svm_objective, topics

X, y = topics()
WEIGHTS = np.random.default_rng(0).integers(0, 4, len(y)).astype(float)
CHECKED = 0, 7, 29


@cache
def least_objective(label, is_weighted=False):
    signs = np.where(y == label, 1, -1)
    costs = WEIGHTS if is_weighted else np.ones(len(y))
    peer = SVC(kernel="linear", tol=1e-6).fit(X[costs > 0], signs[costs > 0], costs[costs > 0])
    return svm_objective(peer.coef_.toarray()[0], peer.intercept_[0], X, signs, costs)


def assert_within_its_gap(model, is_weighted=False):
    assert model.duality_gap_ <= model.tol
    for label in CHECKED:
        costs = WEIGHTS if is_weighted else 1
        found = svm_objective(model.coef_[label], model.intercept_[label], X, np.where(y == label, 1, -1), costs)
        assert found * (1 - model.duality_gap_) <= least_objective(label, is_weighted) * (1 + 1e-6)


@pytest.fixture
def rows_do_not_fit(monkeypatch, small_chunks):
    monkeypatch.setattr(EveryTasksRows, "of", lambda _: None)


@pytest.mark.parametrize("tol", [0.05, 1e-4])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_the_gap_is_true_of_the_saved_weights(tol, is_weighted, tmp_path):
    rpdask.save(SamplingSVC(tol=tol).fit(X, y, WEIGHTS if is_weighted else None), tmp_path / "model")
    model = rpdask.load(tmp_path / "model")
    assert {record["solver"] for record in model.history_} == {"by_class"}
    assert_within_its_gap(model, is_weighted)
    np.testing.assert_allclose(model.decision_function(X), X @ model.coef_.T + model.intercept_, atol=1e-12)


def test_rows_that_do_not_fit_give_the_same_optimum(rows_do_not_fit, tmp_path):
    model = SamplingSVC().fit(ingest(X, tmp_path / "store", y=y, weight=WEIGHTS))
    assert len(model.history_) > 2
    assert_within_its_gap(model, is_weighted=True)


@pytest.mark.parametrize("fits", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_workers_reach_the_optimum(fits, on_cluster, request, tmp_path):
    if not fits:
        request.getfixturevalue("rows_do_not_fit")
    store = ingest(X, tmp_path / "store", y=y)
    with on_cluster():
        assert_within_its_gap(SamplingSVC().fit(store))


def test_classes_that_prove_too_hard_go_to_the_other_solver(monkeypatch):
    monkeypatch.setattr(batch, "_MOST_ROUNDS", 1)
    model = SamplingSVC().fit(X, y)
    assert {record["solver"] for record in model.history_} > {"by_class"}
    assert_within_its_gap(model)


def test_tags_are_learnt_as_classes_are():
    assert_within_its_gap(SamplingSVC().fit(X, np.column_stack([np.eye(30, dtype=int)[y], y % 2, 0 * y])))


def test_a_fit_that_is_cut_short_says_so_and_a_warm_start_ends_it():
    with pytest.warns(ConvergenceWarning):
        model = SamplingSVC(max_time=1e-6, warm_start=True).fit(X, y)
    assert_within_its_gap(model.set_params(max_time=None).fit(X, y))


def test_a_softmax_drops_weights_within_its_tolerance():
    def objective(model):
        scores = X @ model.coef_.T + model.intercept_
        return (model.coef_**2).sum() / 2 + (np.logaddexp.reduce(scores, axis=1) - scores[range(len(y)), y]).sum()

    model = LogisticRegression(tol=1e-3).fit(X, y)
    peer = linear_model.LogisticRegression(tol=1e-8).fit(X, y)
    assert objective(model) * (1 - model.duality_gap_) <= objective(peer) <= objective(model)
    assert model.duality_gap_ <= 1e-3
    assert np.count_nonzero(model.coef_) < 0.7 * np.count_nonzero(peer.coef_)


@pytest.mark.parametrize("kind", [SamplingSVC, LogisticRegression])
def test_columns_that_no_row_has_cost_nothing(kind, tmp_path):
    sizes = []
    for width in X.shape[1], 2**21:
        path = tmp_path / str(width)
        rpdask.save(
            kind(tol=0.01, random_state=0).fit(sp.csr_array((X.data, X.indices, X.indptr), (len(y), width)), y), path
        )
        sizes.append(sum(file.stat().st_size for file in path.rglob("*") if file.is_file()))
    assert sizes[1] < 1.5 * sizes[0] < 8 * X.shape[1] * 30 / 2


def test_a_reader_written_from_the_manual_gives_the_scores(tmp_path):
    rpdask.save(model := SamplingSVC(tol=0.05).fit(X, y), tmp_path / "model")
    found = reader.read(tmp_path / "model")
    assert found["head"]["scores"]["kind"] == "sparse_linear"
    np.testing.assert_allclose(reader.classify(found, X[:50].toarray())[0], model.decision_function(X[:50]))
