import dask
import dask.array as da
import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from sklearn.datasets import load_breast_cancer
from sklearn.exceptions import ConvergenceWarning
from sklearn.svm import SVC

from rpdask import InputError, LogisticRegression, RandomProjection, SamplingSVC
from rpdask.cli.click_log import click_log
from tests.samples import blobs, chunkings, every_form, svm_objective, texts
from workflows.benchmarks.workloads import images
from workflows.datasets import MissingData


def assert_optimal(model, X, y, **peer_settings):
    """Each problem's objective lies between LIBSVM's dual and its primal, up to the tolerance."""
    X = X.toarray() if sp.issparse(X) else X
    positives = model.classes_[1:] if len(model.classes_) == 2 else model.classes_
    for w, b, positive in zip(model.coef_, model.intercept_, positives, strict=True):
        signs = np.where(y == positive, 1, -1)
        peer = SVC(kernel="precomputed", C=model.C, tol=1e-6, **peer_settings).fit(X @ X.T, signs)
        peer_w = peer.dual_coef_[0] @ X[peer.support_]
        dual = np.abs(peer.dual_coef_).sum() - peer_w @ peer_w / 2
        objective = svm_objective(w, b, X, signs, model.C * peer.class_weight_[(signs + 1) // 2])
        assert dual * (1 - 1e-9) <= objective <= dual * (1 + model.duality_gap_ + 1e-5)
    assert model.converged_
    assert model.duality_gap_ <= model.tol


@pytest.mark.parametrize("working_set_size", [None, 200, 60])
@pytest.mark.parametrize(("make", "C"), [(blobs, 0.01), (blobs, 1), (texts, 1), (texts, 30)])
@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.every(3)
def test_the_objective_is_libsvms(make, C, n_classes, working_set_size, small_partitions):
    X, y = make(600, n_classes=n_classes)
    assert_optimal(SamplingSVC(C, working_set_size=working_set_size, random_state=0).fit(X, y), X, y)


@pytest.mark.parametrize(("n", "d", "C"), [(700, 3000, 1), (700, 3000, 10), (1000, 10_000, 100)])
def test_descent_settles_where_nearly_every_row_lies_on_the_margin(n, d, C):
    X, y = texts(n, d, 3)
    model = SamplingSVC(C, working_set_size=200, max_rounds=150, random_state=0).fit(X, y)
    assert_optimal(model, X, y)


@pytest.mark.slow
def test_descent_ends_soon_on_separable_sparse_rows_at_a_large_cost():
    """With a gain that goes on rising, it takes 115 rounds."""
    X, y = click_log(20_000, hash_bits=18)
    with dask.config.set(num_workers=2):
        model = SamplingSVC(1e4, working_set_size=500, max_rounds=95, random_state=0).fit(X, y)
    assert model.converged_
    assert ((2 * y - 1) * model.decision_function(X)).min() > 1 - 1e-3


@pytest.mark.slow
def test_working_sets_do_not_drop_and_fetch_the_same_images_for_ever():
    try:
        X, y = images(150_000)
    except MissingData as error:
        pytest.skip(str(error))
    assert SamplingSVC(100, random_state=0).fit(X, y).converged_


@pytest.mark.parametrize("working_set_size", [None, 150])
@pytest.mark.parametrize("weights", ["balanced", {1: 0.2}])
def test_class_weights(weights, working_set_size):
    X, y = blobs(800)
    model = SamplingSVC(class_weight=weights, working_set_size=working_set_size, random_state=0).fit(X, y)
    assert_optimal(model, X, y, class_weight=weights)


def test_with_a_projection_it_solves_the_projected_problem():
    X, y = texts()
    Z = RandomProjection(40, random_state=5).fit_transform(X)
    scores = SamplingSVC(n_components=40, random_state=5).fit(X, y).decision_function(X)
    np.testing.assert_allclose(scores, SVC(kernel="linear", tol=1e-7).fit(Z, y).decision_function(Z), atol=1e-3)


@settings(max_examples=10)
@given(rows=chunkings(500), columns=chunkings(5))
def test_chunking_does_not_change_the_model(rows, columns):
    X, y = blobs(500, 5)
    model = SamplingSVC(working_set_size=100, random_state=0)
    expected = model.fit(X, y).coef_
    np.testing.assert_allclose(model.fit(da.from_array(X, chunks=(rows, columns)), y).coef_, expected, atol=1e-5)


@every_form
@pytest.mark.parametrize(("C", "w", "b"), [(0.01, 0.04, -0.06), (np.inf, 2, -3)])
def test_four_points_on_a_line(form, C, w, b):
    model = SamplingSVC(C).fit(form([[0], [1], [2], [3]]), [0, 0, 1, 1])
    assert (model.coef_.item(), model.intercept_.item()) == pytest.approx((w, b))


@every_form
def test_rows_sorted_by_class_give_the_same_model(form, small_partitions):
    X, y = blobs(90, 4, 3)
    y[-1], order = 3, np.argsort(np.append(y[:-1], 3), kind="stable")
    assert_optimal(SamplingSVC().fit(form(X[order]), y[order]), X, y)


@pytest.mark.parametrize("working_set_size", [None, 100])
def test_the_hard_margin_finds_a_planted_one(working_set_size):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(3000, 6)), np.arange(3000) % 2
    X[:, 0] = (2 * y - 1) * (0.25 + np.abs(X[:, 0]))
    X[:2] = [[-0.25, 0, 0, 0, 0, 0], [0.25, 0, 0, 0, 0, 0]]
    rotation = np.linalg.qr(rng.normal(size=(6, 6)))[0]
    model = SamplingSVC(np.inf, working_set_size=working_set_size, random_state=0).fit(X @ rotation, y)
    assert np.linalg.norm(model.coef_) == pytest.approx(4, rel=1e-4)
    assert ((2 * y - 1) * model.decision_function(X @ rotation)).min() >= 1 - 1e-9


@pytest.mark.parametrize("working_set_size", [None, 100])
def test_no_hard_margin_is_an_error(working_set_size):
    X, y = texts(400)
    for rows, labels in blobs(), (sp.vstack([X, X[:1]]), np.append(y, 1 - y[0])):
        with pytest.raises(InputError, match="separates"):
            SamplingSVC(np.inf, working_set_size=working_set_size, max_rounds=60, random_state=0).fit(rows, labels)


def awkward_tall_data():
    rng, (X, y) = np.random.default_rng(0), blobs(40_000, 10)
    rare = (rng.random((40_000, 10)) < 0.002) * (1.0 + y[:, None])
    return {
        "scales and offsets": ((X * 10 ** rng.uniform(-3, 4, 10) + 1e5).astype(np.float32), y),
        "heavy tails": (X * np.abs(rng.standard_cauchy((40_000, 1))), y),
        "rare features": (np.hstack([X, rare]), y),
        "few distinct rows": (np.sign(X[:, :3]), y),
        "no signal and a rare class": (X, rng.random(40_000) < 0.02),
    }


@pytest.mark.parametrize("name", awkward_tall_data())
@pytest.mark.slow
def test_awkward_tall_data_reaches_the_optimum_of_one_full_solve(name):
    X, y = awkward_tall_data()[name]
    sampled, whole = (SamplingSVC(working_set_size=size, random_state=0).fit(X, y) for size in (2000, len(y)))
    objectives = [svm_objective(m.coef_[0], m.intercept_[0], X, 2 * y - 1, 1) for m in (sampled, whole)]
    assert objectives[0] == pytest.approx(objectives[1], rel=1e-4)
    assert 1 < len(sampled.history_) < 80


@pytest.mark.parametrize("C", [1, 1e4, np.inf])
def test_unscaled_real_features_converge(C):
    X, y = load_breast_cancer(return_X_y=True)
    model = SamplingSVC(C).fit(X, y)
    assert model.converged_
    assert model.score(X, y) > (0.999 if np.isinf(C) else 0.96)


@pytest.mark.parametrize("limit", [{"max_rounds": 1}, {"max_time": 1e-9}])
def test_stopping_early_warns(limit):
    with pytest.warns(ConvergenceWarning, match="duality gap"):
        model = SamplingSVC(working_set_size=50, random_state=0, **limit).fit(*texts())
    assert not model.converged_
    assert model.history_[-1]["duality_gap"] == model.duality_gap_ > model.tol


@pytest.mark.parametrize("kind", [SamplingSVC, LogisticRegression])
def test_tall_classes_that_lie_far_apart_take_few_rounds(kind):
    rng = np.random.default_rng(0)
    y = rng.integers(0, 2, 30_000)
    model = kind(random_state=0).fit(rng.random((30_000, 300), np.float32) + y[:, None] * np.float32(0.5), y)
    assert len(model.history_) < (12 if kind is SamplingSVC else 60)
