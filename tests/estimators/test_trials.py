"""Folds that share their passes get the models that they would get alone."""

import warnings
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn import linear_model
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC

from rpdask import LogisticRegression, RandomProjection, SamplingSVC, Scaler, fit_and_validate, ingest
from rpdask.datasets.dataset import rows_of
from rpdask.datasets.inputs import as_rows
from rpdask.datasets.subsets import Mask
from rpdask.engine import checkpoint, persist
from rpdask.estimators.trials import Trials
from rpdask.solvers.linear import fit, schedule
from rpdask.solvers.linear.working_set import smooth_newton
from tests.samples import blobs, dense, svm_objective

N_FOLDS = 3


def fitted_folds(models, data):
    trained_on = [np.arange(data.n_rows) % N_FOLDS != number for number in range(N_FOLDS)]
    return Trials.fit(models, data, [Mask([rows]) for rows in trained_on], 1.0), trained_on


@pytest.fixture(params=["newton", "admm", "sampled_admm"])
def solver(request, monkeypatch, small_partitions):
    if request.param != "newton":
        monkeypatch.setattr(smooth_newton, "_MOST_OPERATIONS", 0)
        monkeypatch.setattr(schedule, "_LEAST_ROWS", 100)
    if request.param == "sampled_admm":
        monkeypatch.setattr(persist, "spare_memory", lambda: 2.5e6)
    return request.param


@pytest.mark.parametrize(("n_classes", "form"), [(2, sp.csr_array), (3, np.asarray)])
@pytest.mark.every(3)
def test_logistic_folds_and_the_refit_are_scikit_learns(n_classes, form, solver, tmp_path):
    X, y = blobs(6000, 20, n_classes)
    weights = np.random.default_rng(0).gamma(2, size=len(y))
    data = rows_of(ingest(form(X), tmp_path / "store", y=y, weight=weights))
    trials, trained_on = fitted_folds([LogisticRegression(0.1, class_weight="balanced", tol=1e-7)], data)
    models = [*(fold.pipelines[0][-1] for fold in trials.folds), trials.refit[-1]]
    for model, rows in zip(models, [*trained_on, slice(None)], strict=True):
        peer = linear_model.LogisticRegression(C=0.1, class_weight="balanced", solver="newton-cholesky", tol=1e-10)
        peer.fit(X[rows], y[rows], weights[rows])
        np.testing.assert_allclose(model.coef_, peer.coef_, atol=1e-3)
        assert model.history_[0]["solver"] == solver
        assert model.converged_


@pytest.mark.slow
def test_each_svm_of_each_fold_is_within_its_gap_of_libsvms(solver, tmp_path):
    X, y = blobs(4500, 20, separation=3)
    data = rows_of(ingest(X, tmp_path / "store", y=y))
    trials, trained_on = fitted_folds([SamplingSVC(C, random_state=0) for C in (0.01, 0.1)], data)
    assert trials.refit is None
    for fold, rows in zip(trials.folds, trained_on, strict=True):
        for *_, model in fold.pipelines.values():
            peer = SVC(kernel="linear", C=model.C, tol=1e-5).fit(X[rows], y[rows])
            ours, theirs = (
                svm_objective(each.coef_[0], each.intercept_[0], X[rows], 2 * y[rows] - 1, np.full(3000, model.C))
                for each in (model, peer)
            )
            assert abs(ours / theirs - 1) < 2e-4
            assert model.history_ is trials.folds[0].pipelines[0][-1].history_


@pytest.mark.parametrize("model", [LogisticRegression(max_rounds=2, tol=1e-9), SamplingSVC(max_rounds=2, tol=1e-9)])
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_even_a_fold_that_stops_early_has_learnt_nothing_from_its_held_out_labels(model, monkeypatch):
    monkeypatch.setattr(schedule, "_MOST_SPARSE_ENTRIES", 0)
    monkeypatch.setattr(schedule, "_LEAST_ROWS", 10)
    monkeypatch.setattr(schedule, "_LOW_COST", 0)
    y = np.random.default_rng(0).integers(2, size=3000)
    X = sp.eye_array(len(y), format="csr")  # each row's own column gives its label away
    trials, trained_on = fitted_folds([model], as_rows(X, y))
    for fold, rows in zip(trials.folds, trained_on, strict=True):
        weights = fold.pipelines[0][-1].coef_[0]
        assert np.corrcoef(weights[rows], y[rows])[0, 1] > 0.9
        assert np.ptp(weights[~rows]) == 0


@pytest.mark.parametrize(
    ("steps", "are_shared"),
    [
        ([RandomProjection(4, random_state=0), LogisticRegression()], True),
        ([LogisticRegression(n_components=4, random_state=0)], True),
        ([Scaler("standard"), LogisticRegression()], False),
        ([LogisticRegression(n_components=4, projection="pca", random_state=0)], False),
    ],
)
def test_folds_share_only_steps_that_learn_nothing_from_the_rows(steps, are_shared):
    X, y = blobs(300, 8)
    pipeline = make_pipeline(*steps)
    trials, trained_on = fitted_folds([pipeline], as_rows(X, y))
    assert (trials.refit is not None) == are_shared
    for fold, rows in zip(trials.folds, trained_on, strict=True):
        alone = clone(pipeline).fit(X[rows], y[rows])
        np.testing.assert_allclose(dense(fold.pipelines[0].predict_proba(X)), alone.predict_proba(X), atol=1e-6)


@pytest.mark.slow
def test_folds_and_the_refit_take_about_the_readings_of_one_fit(tmp_path, rows_read, monkeypatch, small_partitions):
    monkeypatch.setattr(smooth_newton, "_MOST_OPERATIONS", 0)
    monkeypatch.setattr(persist, "spare_memory", lambda: 4e6)
    X, y = blobs(20_000, 30)
    store = ingest(X, tmp_path / "store", y=y)
    alone = LogisticRegression(random_state=0).fit(store)
    n_read_alone = sum(rows_read)
    rows_read.clear()
    fit_and_validate(model := LogisticRegression(random_state=0), store, folds=5)
    n_read_to_score = 5 * len(y)
    assert sum(rows_read) - n_read_to_score < 1.5 * n_read_alone
    np.testing.assert_allclose(model.predict_proba(X), alone.predict_proba(X), atol=0.01)


def test_a_shared_refit_still_tells_of_rows_without_a_label():
    X, y = blobs(300, 8)
    table = pd.DataFrame(X).add_prefix("x").assign(kind=np.where(np.arange(300) < 30, None, np.array(["a", "b"])[y]))
    with warnings.catch_warnings(action="ignore"):
        data = ingest(table, label="kind")
    with pytest.warns(UserWarning, match="30 of 300 rows have no label"):
        fit_and_validate(LogisticRegression(), data, folds=3)


def test_wide_folds_resume_in_the_batches_of_their_checkpoints(tmp_path, monkeypatch):
    X, y = blobs(300, 8)
    monkeypatch.setattr(fit, "_WEIGHTS_AT_ONCE", 8)
    monkeypatch.setattr(checkpoint, "_WORK_PER_SAVE", 0)

    def weights_within(n_weights):
        monkeypatch.setattr(fit, "weights_that_fit", lambda *_: n_weights)
        trials, _ = fitted_folds([LogisticRegression(random_state=0)], as_rows(X, y))
        return [fold.pipelines[0][-1].coef_ for fold in trials.folds]

    with suppress(KeyboardInterrupt), checkpoint.checkpointing(tmp_path / "model", "the same"):
        first = weights_within(2 * 8)
        raise KeyboardInterrupt
    with checkpoint.checkpointing(tmp_path / "model", "the same"):
        np.testing.assert_array_equal(weights_within(3 * 8), first)
