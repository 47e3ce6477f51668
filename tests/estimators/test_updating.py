import numpy as np
import pytest
from sklearn.base import clone
from sklearn.datasets import dump_svmlight_file

from rpdask import CompressiveFLD, InputError, SamplingSVC, fit_and_validate, ingest, load, save
from rpdask.estimators.inspection import describe
from rpdask.solvers.fisher import statistics
from tests.samples import blobs, svm_objective, texts


@pytest.mark.parametrize("make", [blobs, texts])
@pytest.mark.parametrize("settings", [{}, {"n_projections": 3}, {"shrinkage": 0.1, "priors": "balanced"}], ids=str)
def test_batches_give_the_model_of_one_fit(make, settings, tmp_path, monkeypatch):
    monkeypatch.setattr(statistics, "_SAMPLED_ROWS", 250)
    X, y = make(900, n_classes=4)
    X, y = X[np.argsort(-y)], np.array(list("abcd"))[np.sort(y)[::-1]]  # each batch brings new classes
    model = CompressiveFLD(6, random_state=0, **settings)
    whole = clone(model).fit(X, y)
    for rows in slice(1), slice(1, 500), slice(500, None):
        save(model.partial_fit(X[rows], y[rows]), tmp_path / "model", overwrite=True)
        model = load(tmp_path / "model")
    np.testing.assert_allclose(model.predict_proba(X), whole.predict_proba(X), atol=1e-6)
    np.testing.assert_array_equal(model.classes_, whole.classes_)


def test_a_class_that_is_only_announced_is_never_predicted():
    X, y = blobs(separation=3)
    model = CompressiveFLD(priors="balanced").partial_fit(X, y, classes=[0, 1, 2])
    expected = CompressiveFLD(priors="balanced").fit(X, y).predict_proba(X)
    np.testing.assert_allclose(model.predict_proba(X), np.pad(expected, ((0, 0), (0, 1))), atol=1e-9)


@pytest.mark.parametrize("k", [None, 4])
def test_a_wider_svmlight_file_widens_the_model(tmp_path, k):
    X, y = blobs(200, 9)
    X[:100, -2:] = 0
    parts = []
    for number, rows in enumerate([slice(100), slice(100, None)]):
        dump_svmlight_file(X[rows], y[rows], str(tmp_path / "file"), zero_based=False)
        parts.append(ingest(tmp_path / "file", tmp_path / str(number)))
    model = CompressiveFLD(k, random_state=0).fit(parts[0]).partial_fit(parts[1])
    np.testing.assert_allclose(model.coef_, clone(model).fit(X, y).coef_)


def test_a_failed_update_leaves_the_model_as_it_was():
    X, y = blobs()
    model = CompressiveFLD().fit(X, y)
    with pytest.raises(InputError, match="NaN"):
        model.partial_fit(X * np.nan, y + 1)
    np.testing.assert_allclose(model.partial_fit(X, y).coef_, clone(model).fit(np.vstack([X, X]), [*y, *y]).coef_)


@pytest.mark.parametrize(
    ("n_rows", "settings"), [(100_000, {}), (100_000, {"n_components": 12}), (4000, {"kernel": "rbf"})]
)
def test_a_warm_start_reaches_the_same_answer_in_fewer_rounds(n_rows, settings):
    X, y = blobs(n_rows, 20)
    cold = SamplingSVC(random_state=0, **settings).fit(X, y)
    warm = SamplingSVC(random_state=0, warm_start=True, **settings).fit(X[:-40], y[:-40]).fit(X, y)
    assert len(warm.history_) < len(cold.history_)
    np.testing.assert_allclose(warm.decision_function(X[:500]), cold.decision_function(X[:500]), atol=0.05)


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_a_warm_start_from_an_unrelated_model_does_no_harm(kernel):
    X, y = blobs(20_000 if kernel == "linear" else 2000, 5)
    cold = SamplingSVC(kernel=kernel, random_state=0).fit(X, y)
    warm = clone(cold).set_params(warm_start=True).fit(X / 100, 1 - y).fit(X, y)
    np.testing.assert_allclose(warm.decision_function(X), cold.decision_function(X), atol=0.05)
    if kernel == "linear":
        objectives = [svm_objective(own.coef_[0], own.intercept_[0], X, 2 * y - 1, 1) for own in (warm, cold)]
        assert objectives[0] == pytest.approx(objectives[1], rel=1e-4)


def test_a_warm_start_learns_the_components_of_its_own_rows():
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=400)
    first, second = (rng.normal(size=(400, 10)) + 8 * np.eye(10)[axis] * y[:, None] for axis in (0, 5))
    model = SamplingSVC(kernel="rbf", n_components=1, projection="pca", warm_start=True)
    assert model.fit(first, y).fit(second, y).score(second, y) > 0.98


def test_partial_fit_keeps_the_threshold_and_says_so():
    X, y = blobs(600)
    fit_and_validate(model := CompressiveFLD(), X, y, threshold=0.9999999)
    before = model.thresholds_
    with pytest.warns(UserWarning, match="keeps the old"):
        model.partial_fit(X[:20], y[:20])
    np.testing.assert_array_equal(model.thresholds_, before)
    assert model.predict(X).sum() == (model.predict_proba(X)[:, 1] > 0.9999999).sum()
    assert "0.9999999" in str(describe(model))


def test_priors_of_only_classes_without_rows_are_refused():
    with pytest.raises(InputError, match="zero for every class that has rows"):
        CompressiveFLD(priors=[0, 0, 1]).partial_fit(*blobs(), classes=[0, 1, 2])
