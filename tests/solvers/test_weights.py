"""A row of weight 3 counts as three rows, and one of weight 0 as none."""

import dask.array as da
import numpy as np
import pytest
import scipy.sparse as sp
from scipy.special import expit
from sklearn import linear_model, metrics, svm
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from rpdask import (
    CompressiveFLD,
    InputError,
    KernelFLD,
    LogisticRegression,
    RandomFeatures,
    SamplingSVC,
    Scaler,
    evaluate,
    ingest,
    load,
    plan,
    save,
)
from rpdask.solvers.linear.working_set import smooth_newton
from tests.samples import blobs, svm_objective, texts

X, y = blobs(400, 8, 3)
WHOLE = np.random.default_rng(1).integers(0, 5, len(y))
REAL = np.random.default_rng(2).lognormal(0, 1.5, len(y))
FINE = {"tol": 1e-10, "random_state": 0}
MODELS = [
    Scaler(),
    Scaler("maxabs"),
    Scaler("tfidf"),
    RandomFeatures(32, random_state=0),
    CompressiveFLD(),
    CompressiveFLD(4, random_state=0),
    CompressiveFLD(4, refine=20, shrinkage=0.1, random_state=0),
    CompressiveFLD(4, n_projections=3, shrinkage=0.1, priors="balanced", random_state=0),
    KernelFLD(None, kernel="poly", degree=2, coef0=1, random_state=0),
    SamplingSVC(0.1, class_weight="balanced", **FINE),
    SamplingSVC(kernel="rbf", **FINE),
    LogisticRegression(**FINE),
    LogisticRegression(n_components=4, refine=50, class_weight={0: 3}, **FINE),
]


def result(model, rows):
    found = model.decision_function(rows) if hasattr(model, "predict") else model.transform(rows)
    return found.toarray() if sp.issparse(found) else found


@pytest.mark.parametrize("form", ["dense", "csr", "dask", "store"])
@pytest.mark.parametrize("model", MODELS, ids=repr)
@pytest.mark.every(3)
def test_whole_weights_equal_repeated_rows(model, form, small_partitions, tmp_path):
    rows = np.maximum(X, 0)
    rows[WHOLE == 0] *= 1000
    rows = sp.csr_array(rows) if form == "csr" else rows
    copies = np.arange(len(y)).repeat(WHOLE)
    given = {
        "dask": lambda: (da.from_array(rows, (70, -1)), da.from_array(y, 90), da.from_array(WHOLE, 130)),
        "store": lambda: (ingest(rows, tmp_path / "store", y=y, weight=WHOLE),),
    }.get(form, lambda: (rows, y, WHOLE))()
    expected = result(clone(model).fit(rows[copies], y[copies]), rows[copies])
    np.testing.assert_allclose(result(clone(model).fit(*given), rows[copies]), expected, atol=1e-4)


def test_on_workers(on_cluster, small_partitions, tmp_path):
    data = ingest(X, tmp_path / "store", y=y, weight=REAL * (WHOLE > 0))
    for model in SamplingSVC(kernel="rbf", **FINE), LogisticRegression(**FINE), CompressiveFLD():
        expected = make_pipeline(Scaler(), model).fit(data).decision_function(X)
        with on_cluster():
            found = make_pipeline(Scaler(), model).fit(data).decision_function(X)
        np.testing.assert_allclose(found, expected, atol=1e-4)


def test_real_weights_give_scikit_learns_answers():
    pairs = [
        (Scaler(), StandardScaler()),
        (LogisticRegression(**FINE), linear_model.LogisticRegression(tol=1e-10, max_iter=10_000)),
        (SamplingSVC(kernel="rbf", gamma=0.1, **FINE), svm.SVC(gamma=0.1, tol=1e-9)),
    ]
    for pair in pairs:
        np.testing.assert_allclose(*(result(own.fit(X, y, REAL), X) for own in pair), atol=1e-4)


@pytest.mark.parametrize("make", [lambda: blobs(3000, 30), lambda: texts(3000)], ids=["dense", "sparse"])
@pytest.mark.parametrize("spread", [0.5, pytest.param(3, marks=pytest.mark.slow)])
def test_descent_reaches_the_weighted_optimum(make, spread, small_partitions, monkeypatch):
    monkeypatch.setattr(smooth_newton, "_MOST_OPERATIONS", 0)
    rows, labels = make()
    weights = np.random.default_rng(0).lognormal(-(spread**2) / 2, spread, len(labels))
    pair = SamplingSVC(working_set_size=200, random_state=0), svm.SVC(kernel="linear", tol=1e-5)
    ours, theirs = (
        svm_objective(np.ravel(sp.csr_array(own.coef_).toarray()), own.intercept_[0], rows, 2 * labels - 1, weights)
        for own in (own.fit(sp.csr_matrix(rows) if sp.issparse(rows) else rows, labels, weights) for own in pair)
    )
    assert ours == pytest.approx(theirs, rel=2e-4)
    pair = LogisticRegression(tol=1e-8, random_state=0), linear_model.LogisticRegression(tol=1e-10, max_iter=10_000)
    np.testing.assert_allclose(*(own.fit(rows, labels, weights).predict_proba(rows) for own in pair), atol=2e-3)


@pytest.mark.parametrize(
    "model",
    [
        LogisticRegression(),
        SamplingSVC(probability=True, random_state=0),
        SamplingSVC(0.1, kernel="rbf", probability=True, random_state=0),
        CompressiveFLD(),
        CompressiveFLD(3, n_projections=8, random_state=0),
        CompressiveFLD(3, refine=8, random_state=0),
    ],
    ids=repr,
)
def test_down_sampled_negatives_with_their_weight_give_the_true_rate(model):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(12_000, 6))
    labels = rng.random(len(rows)) < expit(rows[:, :2].sum(axis=1) - 2.5)
    kept = labels | (rng.random(len(rows)) < 0.1)
    model = clone(model).fit(rows[kept], labels[kept], np.where(labels[kept], 1, 10))
    assert model.predict_proba(rows)[:, 1].mean() == pytest.approx(labels.mean(), rel=0.12)


@pytest.mark.parametrize("scale", [1e-9, 1, 1e6])
@pytest.mark.parametrize("n_classes", [2, 4])
def test_every_metric_is_scikit_learns(n_classes, scale, small_partitions):
    rows, labels = blobs(20_000, 5, n_classes)
    weights = scale * np.random.default_rng(0).exponential(np.where(labels, 1, 50)) * (rows[:, 0] < 1)
    model = CompressiveFLD().fit(rows[:300], labels[:300])
    found, predicted = evaluate(model, rows, labels, sample_weight=weights), model.predict(rows)
    chances, by = model.predict_proba(rows), {"sample_weight": weights}
    ranked, truth = (chances[:, 1], labels) if n_classes == 2 else (chances, np.eye(n_classes)[labels])
    assert (found.n_rows, found.total_weight) == (np.count_nonzero(weights), pytest.approx(weights.sum()))
    assert found.accuracy == pytest.approx(metrics.accuracy_score(labels, predicted, **by))
    assert model.score(rows, labels, weights) == pytest.approx(found.accuracy)
    assert found.balanced_accuracy == pytest.approx(metrics.balanced_accuracy_score(labels, predicted, **by))
    assert found.f1 == pytest.approx(
        metrics.f1_score(labels, predicted, average="binary" if n_classes == 2 else "macro", **by)
    )
    assert found.log_loss == pytest.approx(metrics.log_loss(labels, chances, **by))
    assert found.roc_auc == pytest.approx(metrics.roc_auc_score(truth, ranked, **by), abs=1e-3)
    assert found.average_precision == pytest.approx(metrics.average_precision_score(truth, ranked, **by), abs=1e-3)
    np.testing.assert_allclose(found.confusion_matrix, metrics.confusion_matrix(labels, predicted, **by))


@pytest.mark.parametrize("model", [CompressiveFLD(), CompressiveFLD(4, refine=3, random_state=0), Scaler("tfidf")])
def test_weights_that_sum_to_one_do_not_count_as_one_row(model):
    rows = np.maximum(X, 0)
    found, expected = (result(clone(model).fit(rows, y, REAL / total), rows) for total in (REAL.sum(), REAL.mean()))
    np.testing.assert_allclose(found, expected, atol=1e-6)


def test_an_updated_model_is_that_of_one_fit(tmp_path):
    model = CompressiveFLD(4, n_projections=2, random_state=0)
    save(clone(model).partial_fit(X[:150], y[:150], sample_weight=REAL[:150]), tmp_path / "model")
    updated = load(tmp_path / "model").partial_fit(X[150:], y[150:], sample_weight=REAL[150:])
    np.testing.assert_allclose(result(updated, X), result(model.fit(X, y, REAL), X), atol=1e-6)


def test_a_plan_goes_by_weight(tmp_path):
    weighted = plan(ingest(X, tmp_path / "store", y=y, weight=WHOLE))
    repeated = plan(X.repeat(WHOLE, axis=0), y.repeat(WHOLE))
    assert [weighted.trace, *weighted.top_eigenvalues] == pytest.approx([repeated.trace, *repeated.top_eigenvalues])
    assert weighted.trials[-1].error == pytest.approx(repeated.trials[-1].error, abs=0.05)


def test_a_class_without_weight_is_not_learnt():
    assert SamplingSVC().fit(X, y, y != 1).classes_.tolist() == [0, 2]


def test_support_vectors_keep_the_users_row_numbers():
    model = SamplingSVC(kernel="rbf", warm_start=True, **FINE).fit(X, y, WHOLE)
    np.testing.assert_array_equal(model.support_vectors_, X[model.support_])
    assert WHOLE[model.support_].all()
    assert not model.fit(X, y, WHOLE).history_  # it starts at the optimum


@pytest.mark.parametrize("model", [SamplingSVC(**FINE), KernelFLD(None, random_state=0)], ids=repr)
def test_a_precomputed_kernel_takes_weights_of_zero(model):
    K = metrics.pairwise.rbf_kernel(X, gamma=0.1)
    expected = result(clone(model).set_params(kernel="rbf", gamma=0.1).fit(X, y, WHOLE), X)
    np.testing.assert_allclose(result(model.set_params(kernel="precomputed").fit(K, y, WHOLE), K), expected, atol=1e-4)


@pytest.mark.parametrize(("value", "shown"), [(-1, "-1"), (np.nan, "missing"), (np.inf, "inf"), (1e300, r"1e\+300")])
@pytest.mark.parametrize("form", [np.asarray, list, lambda values: da.from_array(values, 100)])
def test_a_bad_weight_is_refused_with_its_row(value, shown, form, tmp_path):
    weights = REAL.copy()
    weights[[250, 390]] = value
    for use in (
        lambda: SamplingSVC().fit(X, y, form(weights)),
        lambda: Scaler().fit(X, sample_weight=form(weights)),
        lambda: evaluate(CompressiveFLD().fit(X, y), X, y, sample_weight=form(weights)),
        lambda: ingest(X, tmp_path / "store", weight=form(weights)),
    ):
        with pytest.raises(InputError, match=f"weight of row 250 .* is {shown}"):
            use()


@pytest.mark.parametrize(
    ("weights", "message"),
    [(REAL[1:], "shape"), (X, "1d"), (["heavy"] * len(y), "numbers"), (0 * REAL, "zero"), (y == 0, "one class")],
)
def test_other_bad_weights_are_refused(weights, message):
    with pytest.raises(InputError, match=message):
        CompressiveFLD().fit(X, y, weights)
