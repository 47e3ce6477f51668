"""Working sets that are solved in chunks, and cells, against LIBSVM."""

import numpy as np
import onnxruntime
import pytest
import scipy.sparse as sp
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.svm import SVC

import rpdask
from rpdask import InputError, SamplingSVC, ingest
from rpdask.engine import selections
from rpdask.estimators.base import fitted_of
from rpdask.solvers.kernel_svm import cells, decomposition, driver
from tests.models import reader
from tests.samples import checkerboard

SETTINGS = {"C": 5, "kernel": "rbf", "gamma": 2}


def cells_of(model, X):
    return fitted_of(model).model.head.scores.cells(X)


def objective(model, X, y, weights):
    beta = model.dual_coef_[0]
    products = rbf_kernel(X.astype(float), X[model.support_].astype(float), model.gamma) @ beta
    losses = np.maximum(1 - (2 * y - 1) * (products + model.intercept_), 0)
    return beta @ products[model.support_] / 2 + model.C * weights @ losses


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_chunks_reach_libsvms_optimum(dtype, monkeypatch):
    monkeypatch.setattr(driver, "MAX_FACTORED", 300)
    monkeypatch.setattr(decomposition, "_ROWS_WORTH_A_THREAD", 600)
    X, y = checkerboard(4000)
    X = X.astype(dtype)
    weights = np.random.default_rng(0).integers(1, 4, len(y))
    model = SamplingSVC(**SETTINGS, random_state=0).fit(X, y, weights)
    assert max(record["working_set"] for record in model.history_) > 1500
    least = objective(SVC(**SETTINGS, tol=1e-6).fit(X, y, weights), X, y, weights)
    assert objective(model, X, y, weights) * (1 - model.duality_gap_) <= least
    assert model.duality_gap_ <= model.tol


@pytest.mark.parametrize(
    ("n_classes", "kernel", "form", "most_whole"),
    [(2, "rbf", np.asarray, 100), (4, "rbf", sp.csr_array, 3000), (3, "poly", np.asarray, 3000)],
)
def test_each_cell_has_libsvms_model_of_its_rows(n_classes, kernel, form, most_whole, monkeypatch):
    monkeypatch.setattr(cells, "MAX_FACTORED", most_whole)
    X, y = checkerboard(2000, n_classes)
    weights = np.random.default_rng(0).integers(1, 3, len(y))
    settings = SETTINGS | {"kernel": kernel, "gamma": 0.5, "class_weight": {1: 2}}
    model = SamplingSVC(**settings, n_cells=6, tol=1e-7, random_state=0).fit(form(X), y, weights)
    assert model.duality_gap_ <= 1e-7
    np.testing.assert_array_equal(sp.csr_array(model.support_vectors_).toarray(), X[model.support_])
    of_rows = cells_of(model, X)
    assert len(np.unique(of_rows)) == 6
    for rows in (of_rows == cell for cell in (0, 5)):
        peer = SVC(**settings, tol=1e-6).fit(X[rows], y[rows], weights[rows])
        is_close = np.abs(model.decision_function(form(X[rows])) - peer.decision_function(X[rows])) < 0.01
        assert is_close.mean() > 0.99


def test_a_cell_predicts_only_the_classes_that_it_has():
    X = np.repeat([[0.0], [1], [100], [200]], 20, axis=0)
    for y in np.repeat([2, 1, 0, 3], 20), np.repeat([0, 1, 0, 1], 20):
        model = SamplingSVC(**SETTINGS, n_cells=3, random_state=0).fit(X, y)
        np.testing.assert_array_equal(model.predict(X), y)
        np.testing.assert_array_equal(model.predict([[90.0], [500]]), y[[40, 60]])


def test_equal_rows_share_a_cell_however_many_are_wanted():
    X, y = np.repeat(np.eye(3), 10, axis=0), np.repeat([0, 1, 1], 10)
    model = SamplingSVC(**SETTINGS, n_cells=1000, random_state=0).fit(X, y)
    assert len(model.n_support_) == 3
    assert model.score(X, y) == 1


def test_automatic_cells_have_like_sizes_and_nearly_the_exact_accuracy():
    X, y = checkerboard(21_000)
    exact, in_cells = (
        SamplingSVC(**SETTINGS, n_cells=n_cells, tol=0.01, random_state=0).fit(X[:16_000], y[:16_000])
        for n_cells in (None, "auto")
    )
    assert np.bincount(cells_of(in_cells, X[:16_000])) == pytest.approx([4000] * 4, rel=0.4)
    assert in_cells.score(X[16_000:], y[16_000:]) > exact.score(X[16_000:], y[16_000:]) - 0.01


def test_workers_and_scratch_space_give_the_same_model(on_cluster, small_chunks, monkeypatch, tmp_path):
    X, y = checkerboard(600, 3)
    expected = SamplingSVC(**SETTINGS, n_cells=4, random_state=0).fit(X, y)
    monkeypatch.setattr(selections, "room", lambda: 0)
    store = ingest(X, tmp_path / "store", y=y)
    with on_cluster():
        model = SamplingSVC(**SETTINGS, n_cells=4, random_state=0).fit(store)
    np.testing.assert_array_equal(model.support_, expected.support_)
    np.testing.assert_allclose(model.decision_function(X), expected.decision_function(X))


@pytest.mark.parametrize(("n_classes", "kernel", "width"), [(2, "rbf", 3), (3, "laplacian", 300), (3, "poly", 3)])
@pytest.mark.every(2)
def test_a_saved_or_exported_model_gives_the_same_probabilities(n_classes, kernel, width, tmp_path):
    X, y = checkerboard(500, n_classes)
    X = np.pad(X, [(0, 0), (0, width - 3)]).astype(np.float32)
    model = SamplingSVC(kernel=kernel, gamma=0.5, n_cells=7, probability=True, tol=0.01, random_state=0).fit(X, y)
    expected = model.predict_proba(X)
    rpdask.save(model, tmp_path / "model")
    np.testing.assert_array_equal(rpdask.load(tmp_path / "model").predict_proba(X), expected)
    scores = reader.classify(reader.read(tmp_path / "model"), X.astype(float))[0]
    np.testing.assert_allclose(scores.ravel(), model.decision_function(X).ravel(), atol=1e-4)
    rpdask.export(model, tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    for count in len(X), 0:
        labels, probabilities = session.run(None, {"X": X[:count]})
        np.testing.assert_allclose(probabilities, expected[:count], atol=1e-4)
        np.testing.assert_array_equal(labels, model.predict(X)[:count])


def test_cells_that_run_out_of_time_say_so():
    with pytest.warns(ConvergenceWarning):
        model = SamplingSVC(**SETTINGS, n_cells=2, max_time=1e-6).fit(*checkerboard(3000))
    assert model.duality_gap_ > 0.001


@pytest.mark.parametrize(
    ("settings", "cause"),
    [({"kernel": "linear", "gamma": "scale"}, "no use"), ({"C": np.inf}, "finite"), ({"n_cells": "all"}, "n_cells")],
)
def test_settings_that_do_not_suit_cells_are_refused(settings, cause):
    with pytest.raises(InputError, match=cause):
        SamplingSVC(**SETTINGS | {"n_cells": 2} | settings).fit(*checkerboard(50))
