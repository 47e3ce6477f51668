"""Averaging and refining win back what a projection loses."""

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.exceptions import ConvergenceWarning

from rpdask import CompressiveFLD, SamplingSVC
from rpdask.models import model as linear
from rpdask.solvers.fisher.discriminant import solve_discriminant
from rpdask.solvers.fisher.fit import left_out_scores
from rpdask.solvers.fisher.statistics import CalibrationSample
from rpdask.stats.moments import moments_of
from tests.samples import blobs, svm_objective, texts


@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("shrinkage", [0, 0.2])
@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_refining_converges_to_the_direct_solution(n_classes, shrinkage, form, small_partitions):
    X, y = blobs(300, 30, n_classes)
    X = X @ (np.eye(30) + 0.1 * np.random.default_rng(1).normal(size=(30, 30))) + 100
    model = CompressiveFLD(5, shrinkage=shrinkage, refine=100, random_state=0).fit(form(X), y)
    peer = LinearDiscriminantAnalysis(solver="lsqr", shrinkage=shrinkage).fit(X, y)
    np.testing.assert_allclose(model.predict_proba(X), peer.predict_proba(X), atol=1e-7)
    assert model.residual_ < 1e-9


@pytest.mark.parametrize("stored_weights", [0, 2**24])
def test_the_average_is_that_of_single_projections(stored_weights, monkeypatch):
    monkeypatch.setattr(linear, "_MOST_STORED_WEIGHTS", stored_weights)
    X, y = blobs(200, 40, 3)
    model = CompressiveFLD(6, n_projections=3, shrinkage=0.1, random_state=0).fit(X, y)
    singles = [CompressiveFLD(6, shrinkage=0.1, random_state=member.seed).fit(X, y) for member in model._fitted.maps]
    assert len({single.coef_[0, 0] for single in singles}) == 3
    np.testing.assert_allclose(model.coef_, np.mean([single.coef_ for single in singles], axis=0))
    np.testing.assert_allclose(
        model.decision_function(X), np.mean([single.decision_function(X) for single in singles], axis=0)
    )


def test_left_out_scores_are_those_of_refitting():
    X, y = blobs(40, 5, 3)
    weights = np.random.default_rng(0).exponential(size=40)
    moments = moments_of(X, y, 3, weights=weights)
    model, lengths = solve_discriminant(moments, 0, X - moments.means[y])
    sample = CalibrationSample(X, y, weights, np.zeros(40))
    scores = left_out_scores(model, X @ model.weights, lengths, sample, moments.masses, 0)
    for i, others in enumerate(~np.eye(40, dtype=bool)):
        refitted = solve_discriminant(moments_of(X[others], y[others], 3, weights=weights[others]), 0)[0]
        found = np.diff(scores[i]) * weights[others].sum() / weights.sum()
        np.testing.assert_allclose(found, np.diff(X[i] @ refitted.weights + refitted.offsets))


@pytest.mark.parametrize("settings", [{"n_projections": 16}, {"refine": 10}])
@pytest.mark.parametrize(("n_rows", "n_classes"), [(300, 2), (3000, 2), (1000, 4)])
def test_confidence_matches_accuracy_on_new_rows(settings, n_rows, n_classes):
    X, y = blobs(n_rows + 4000, 600, n_classes, separation=1.5)
    single = CompressiveFLD(40, random_state=0).fit(X[:n_rows], y[:n_rows])
    model = CompressiveFLD(40, random_state=0, **settings).fit(X[:n_rows], y[:n_rows])
    accuracy = model.score(X[n_rows:], y[n_rows:])
    assert accuracy > single.score(X[n_rows:], y[n_rows:]) + 0.08
    assert model.predict_proba(X[n_rows:]).max(axis=1).mean() == pytest.approx(accuracy, abs=0.05)


@pytest.mark.parametrize("n_classes", [2, 4])
def test_coordinates_are_scikit_learns(n_classes):
    X, y = blobs(300, 6, n_classes)
    peer = LinearDiscriminantAnalysis(solver="eigen").fit(X, y).transform(X - X.mean(axis=0))
    np.testing.assert_allclose(np.abs(CompressiveFLD(shrinkage=0).fit_transform(X, y)), np.abs(peer), atol=1e-8)


@pytest.mark.parametrize(("make", "size"), [(texts, None), (blobs, 200)])
def test_the_refined_svm_reaches_the_exact_one(make, size):
    X, y = make(800)
    exact = SamplingSVC().fit(X, y)
    refined = SamplingSVC(n_components=3, refine=30, working_set_size=size, random_state=0).fit(X, y)
    objectives = [svm_objective(model.coef_[0], model.intercept_[0], X, 2 * y - 1, 1) for model in (exact, refined)]
    assert objectives[1] == pytest.approx(objectives[0], rel=1e-4)


def test_too_few_rounds_report_the_uncompressed_gap():
    X, y = texts(800)
    with pytest.warns(ConvergenceWarning):
        model = SamplingSVC(n_components=10, refine=1, working_set_size=300, random_state=0).fit(X, y)
    exact = SamplingSVC().fit(X, y)
    objectives = [svm_objective(svm.coef_[0], svm.intercept_[0], X, 2 * y - 1, 1) for svm in (exact, model)]
    assert 1e-3 < 1 - objectives[0] / objectives[1] <= model.duality_gap_


@pytest.mark.parametrize("seed", range(4))
def test_calibration_spoils_nothing_with_few_rows_of_many_correlated_features(seed):
    X, y = blobs(540, 3000, 4, separation=6, seed=seed)
    rng = np.random.default_rng(seed + 10)
    X += rng.normal(size=(540, 5)) @ rng.normal(size=(5, 3000))
    model = CompressiveFLD(refine=10, random_state=0).fit(X[:40], y[:40])
    plain = CompressiveFLD(refine=10, shrinkage=model.shrinkage_, random_state=0).fit(X[:40], y[:40])
    assert model.score(X[40:], y[40:]) > plain.score(X[40:], y[40:]) - 0.05
