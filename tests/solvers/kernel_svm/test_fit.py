import warnings
from unittest.mock import patch

import dask.array as da
import numpy as np
import pytest
from sklearn.datasets import load_iris, load_svmlight_file, make_circles
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import laplacian_kernel, pairwise_kernels, rbf_kernel
from sklearn.svm import SVC

from rpdask import InputError, RandomProjection, SamplingSVC, load, save
from rpdask.solvers.kernel_svm import cache as gram
from rpdask.solvers.kernel_svm import driver as kernel_svm
from tests.samples import blobs, every_form, shared, texts


def duals(model, K):
    """The dual objective of each pair of classes, from attributes in LIBSVM's layout."""
    parts = np.split(np.arange(len(model.support_)), np.cumsum(model.n_support_)[:-1])
    coefficients = model.dual_coef_ if isinstance(model.dual_coef_, np.ndarray) else model.dual_coef_.toarray()
    for a, b in zip(*np.triu_indices(len(parts), 1), strict=True):
        beta, rows = (
            np.append(coefficients[b - 1, parts[a]], coefficients[a, parts[b]]),
            model.support_[np.append(parts[a], parts[b])],
        )
        yield np.abs(beta).sum() - beta @ K(rows) @ beta / 2


def assert_matches(model, peer, K, test_rows, peer_rows=None):
    np.testing.assert_allclose(list(duals(model, K)), list(duals(peer, K)), rtol=model.tol)
    assert np.mean(model.predict(test_rows) == peer.predict(test_rows if peer_rows is None else peer_rows)) >= 0.995
    assert model.converged_


@pytest.mark.parametrize("kernel", ["rbf", "poly", "laplacian"])
@pytest.mark.parametrize(
    ("make", "n_classes", "working_set_size"), [(blobs, 2, None), (blobs, 2, 100), (blobs, 4, 100), (texts, 3, 150)]
)
@pytest.mark.every(2)
def test_it_solves_libsvms_problem(kernel, make, n_classes, working_set_size, small_partitions):
    (X, y), settings = make(500, n_classes=n_classes), {"gamma": 0.2, "degree": 2, "coef0": 1}
    K = pairwise_kernels(X.toarray() if make is texts else X, metric=kernel, filter_params=True, **settings)
    model = SamplingSVC(
        2, kernel=kernel, working_set_size=working_set_size, class_weight={0: 3}, random_state=0, **settings
    )
    peer = SVC(C=2, kernel="precomputed", class_weight={0: 3}, tol=1e-6).fit(K, y)
    assert_matches(model.fit(X, y), peer, lambda rows: K[np.ix_(rows, rows)], X, K)


@pytest.mark.parametrize("n_classes", [2, 4])
def test_the_attributes_are_scikit_learns(n_classes):
    X, y = blobs(200, 4, n_classes)
    model, peer = SamplingSVC(kernel="rbf", tol=1e-10).fit(X, y), SVC(tol=1e-10).fit(X, y)
    for name in "support_", "support_vectors_", "n_support_", "dual_coef_", "intercept_":
        np.testing.assert_allclose(getattr(model, name), getattr(peer, name), atol=1e-3)
    np.testing.assert_allclose(model.decision_function(X + 0.1), peer.decision_function(X + 0.1), atol=1e-4)
    np.testing.assert_array_equal(model.predict(X + 0.1), peer.predict(X + 0.1))


@every_form
def test_precomputed_and_callable_kernels_give_the_named_ones_model(form):
    X, y = blobs(60, 3, 3)
    expected, K = (
        SamplingSVC(kernel="laplacian", gamma="auto", tol=1e-9).fit(X, y).decision_function(X),
        laplacian_kernel(X),
    )
    np.testing.assert_allclose(
        SamplingSVC(kernel="precomputed", tol=1e-9).fit(form(K), y).decision_function(form(K[:9])),
        expected[:9],
        atol=1e-4,
    )
    np.testing.assert_allclose(
        SamplingSVC(kernel=laplacian_kernel, tol=1e-9).fit(form(X), y).decision_function(X), expected, atol=1e-4
    )


def test_a_projection_comes_first():
    X, y = blobs(200, 30)
    Z = RandomProjection(5, random_state=1).fit_transform(X)
    model = SamplingSVC(kernel="rbf", gamma=0.02, n_components=5, tol=1e-9, random_state=1).fit(X, y)
    np.testing.assert_allclose(
        model.decision_function(X), SVC(gamma=0.02, tol=1e-9).fit(Z, y).decision_function(Z), atol=1e-4
    )


@pytest.mark.parametrize("working_set_size", [None, 50])
def test_the_hard_margin(working_set_size):
    X, y = make_circles(300, factor=0.6, noise=0.05, random_state=0)
    model = SamplingSVC(np.inf, kernel="rbf", gamma=1, working_set_size=working_set_size, random_state=0).fit(X, y)
    assert_matches(model, SVC(C=1e9, gamma=1, tol=1e-8).fit(X, y), lambda rows: rbf_kernel(X[rows], gamma=1), X)
    assert ((2 * y - 1) * model.decision_function(X)).min() >= 1 - 1e-9
    with pytest.raises(InputError, match="separates"):
        model.set_params(max_rounds=50).fit(np.vstack([X, X[:1]]), np.append(y, 1 - y[0]))


@every_form
def test_a_huge_polynomial_kernel_ends(form):
    X, y = load_iris(return_X_y=True)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        model = SamplingSVC(kernel="poly", degree=7, gamma=4178).fit(form(X), y)
    assert len(model.history_) <= 3
    assert model.score(X, y) > 0.95


@pytest.mark.parametrize("make", [blobs, texts])
def test_a_saved_model_needs_no_training_data(make, tmp_path):
    X, y = make(200, n_classes=3)
    model = SamplingSVC(kernel="rbf").fit(da.from_array(X, chunks=(64, -1), asarray=False), y)
    save(model, tmp_path / "model")
    np.testing.assert_array_equal(load(tmp_path / "model").decision_function(X), model.decision_function(X))
    with pytest.raises(InputError, match="function cannot be saved"):
        save(SamplingSVC(kernel=rbf_kernel).fit(X, y), tmp_path / "other")


RAETSCH = (
    "banana breast_cancer diabetis flare_solar german heart image ringnorm splice thyroid titanic twonorm waveform"
)


@pytest.mark.parametrize("name", [*(f"raetsch/{name}.npz" for name in RAETSCH.split()), "dense/isolet.npz", "wild/a9a"])
def test_real_data_matches_scikit_learn(name):
    if name.endswith("npz"):
        X, y = (np.load(shared(name))[key] for key in "Xy")
    else:
        X, y = load_svmlight_file(shared(name))
        X, y = X[:8000].toarray(), y[:8000]
    train, gamma = np.arange(len(y)) % 3 > 0, 1 / X.shape[1]
    model, peer = SamplingSVC(5, kernel="rbf", gamma=gamma, random_state=0), SVC(C=5, gamma=gamma, tol=1e-5)
    assert_matches(
        model.fit(X[train], y[train]),
        peer.fit(X[train], y[train]),
        lambda rows: rbf_kernel(X[train][rows], gamma=gamma),
        X[~train],
    )


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("room", [150, 10_000])
def test_cached_kernel_values_give_libsvms_answer(n_classes, room, small_partitions, monkeypatch):
    monkeypatch.setattr("rpdask.transforms.kernels.MOST_COLUMNS", 0)
    X, y = blobs(1200, 5, n_classes)
    monkeypatch.setattr("rpdask.engine.partitions._WANTED_PARTITIONS", 3)
    monkeypatch.setattr("rpdask.solvers.kernel_svm.cache._MOST_BYTES", room * 1200 * 8)
    monkeypatch.setattr(gram, "_LEAST_GRAM_ROWS", 0)
    monkeypatch.setattr(gram, "_LEAST_GRAM_COLUMNS", 0)

    def checked_gram(kernel, cache, rows, *others):
        K = gram.gram_of(kernel, cache, rows, *others)
        np.testing.assert_allclose(K, rbf_kernel(X[rows], gamma=kernel.gamma), atol=1e-10)
        return K

    monkeypatch.setattr(kernel_svm, "gram_of", checked_gram)
    with patch.object(gram, "_fill_lines", wraps=gram._fill_lines) as filled:
        ours = SamplingSVC(kernel="rbf", tol=1e-7, working_set_size=200, random_state=0).fit(X, y)
    assert room < 200 or any(len(call.args[3]) for call in filled.call_args_list), "no line came from the cache"
    theirs = SVC(tol=1e-7).fit(X, y)
    assert np.quantile(np.abs(ours.decision_function(X) - theirs.decision_function(X)), 0.99) < 5e-3


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.every(2)
def test_workers_keep_kernel_values_between_rounds(n_classes, on_cluster, monkeypatch):
    X, y = blobs(1200, 5, n_classes)
    X = np.pad(X, [(0, 0), (0, 130)])  # narrow rows have no cache
    monkeypatch.setattr("rpdask.engine.partitions._SMALLEST_PARTITION", 0)
    monkeypatch.setattr("rpdask.engine.partitions._WANTED_PARTITIONS", 3)
    held = []
    scan = kernel_svm.KernelDriver._scan

    def measured_scan(driver, *arguments):
        found = scan(driver, *arguments)
        states = driver.shards._states.nodes
        held.append(sum(states[0].client.nbytes([state.key for state in states], False).values()))
        return found

    monkeypatch.setattr(kernel_svm.KernelDriver, "_scan", measured_scan)
    with on_cluster():
        ours = SamplingSVC(kernel="rbf", tol=1e-6, working_set_size=300, random_state=0).fit(X, y)
    assert held[-1] > 4 * len(X) * len(ours.support_) > held[0]
    theirs = SVC(tol=1e-7).fit(X, y)
    assert np.quantile(np.abs(ours.decision_function(X) - theirs.decision_function(X)), 0.99) < 5e-3


def test_the_order_in_which_pairs_are_solved_changes_nothing(monkeypatch):
    """Threads solve them side by side. One pair's rows are far longer, but that must not pass for the others' scale."""
    X = np.array([[0], [1e-3], [2e-3], [3e-3], [1e3], [2e3]])
    y = [0, 0, 1, 1, 2, 2]
    model = SamplingSVC(np.inf, kernel=lambda A, B: A @ B.T)
    scales = []
    hulls_touch = kernel_svm.ViolatorScan.hulls_touch

    def watched(scan, diagonal):
        scales.append(diagonal.copy())
        return hulls_touch(scan, diagonal)

    monkeypatch.setattr(kernel_svm.ViolatorScan, "hulls_touch", watched)
    for order in 1, -1:
        monkeypatch.setattr(kernel_svm, "map_here", lambda f, items, *_, o=order: list(map(f, items[::o]))[::o])
        assert model.fit(X, y).score(X, y) == 1
    np.testing.assert_array_equal(scales[: len(scales) // 2], scales[len(scales) // 2 :])
