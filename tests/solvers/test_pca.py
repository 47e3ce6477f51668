import dask.array as da
import numpy as np
import pytest
import scipy.sparse as sp
from sklearn import decomposition
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.pipeline import make_pipeline

import rpdask
from rpdask import PCA, CompressiveFLD, InputError, SamplingSVC, ingest
from rpdask.solvers import pca
from tests.samples import blobs, dense, texts

pytestmark = pytest.mark.filterwarnings("ignore:The column")


def decaying(n, d, power=1.0, seed=0):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(n, d)) * np.arange(1, d + 1) ** -power @ np.linalg.qr(rng.normal(size=(d, d)))[0] + 3


def assert_holds_the_variance(model, X, weights=None):
    X = dense(X).astype(float).repeat(1 if weights is None else weights, axis=0)
    k = model.n_components_
    exact = np.linalg.svd(X - X.mean(axis=0), compute_uv=False) ** 2 / (len(X) - 1)
    Z = model.transform(X)
    np.testing.assert_allclose(model.components_ @ model.components_.T, np.eye(k), atol=1e-8)
    np.testing.assert_allclose(model.explained_variance_, Z.var(axis=0, ddof=1), rtol=1e-3, atol=1e-9 * exact[0])
    np.testing.assert_allclose(model.explained_variance_ratio_, model.explained_variance_ / exact.sum(), rtol=1e-4)
    np.testing.assert_allclose(Z.mean(axis=0), 0, atol=1e-4 * exact[0] ** 0.5)
    assert Z.var(axis=0, ddof=1).sum() >= 0.999 * exact[:k].sum()


@pytest.fixture
def passes(monkeypatch):
    """The number of vectors in each pass, or None where the covariance is formed."""
    seen = []
    real = pca._covariance_pass

    def noted(data, origin, vectors):
        seen.append(vectors if vectors is None else vectors.shape[1])
        return real(data, origin, vectors)

    monkeypatch.setattr(pca, "_covariance_pass", noted)
    monkeypatch.setattr(pca, "_MIN_SAMPLED_ROWS", 0)
    return seen


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_narrow_rows_give_scikit_learns_components(form, small_partitions):
    X = decaying(300, 20)
    ours, theirs = PCA(5).fit(form(X)), decomposition.PCA(5).fit(X)
    for name in "components_", "mean_", "explained_variance_", "explained_variance_ratio_":
        np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-9)
    np.testing.assert_allclose(ours.transform(form(X)), theirs.transform(X), atol=1e-9)


@pytest.mark.parametrize(("power", "expected"), [(1.0, [12]), (0.0, [12, None])])
def test_a_samples_axes_are_kept_only_if_all_rows_bear_them_out(power, expected, passes):
    X = decaying(8000, 80, power) * np.r_[3, 3, np.ones(78)] ** power
    assert_holds_the_variance(PCA(2, random_state=0).fit(X), X)
    assert passes[: len(expected)] == expected


def test_a_few_rows_that_the_sample_missed_are_found(passes):
    X = decaying(8000, 80)
    X[[17, 4000], [5, 70]] += 500
    rare = np.c_[decaying(8000, 80), np.zeros(8000)]
    rare[17, -1] = 200
    heavy = np.ones(8000, int)
    heavy[17] = 300
    for seed in range(3):
        assert_holds_the_variance(PCA(2, random_state=seed).fit(X), X)
        assert_holds_the_variance(PCA(2, random_state=seed).fit(rare), rare)
        rare[17, -1] /= 10
        assert_holds_the_variance(PCA(2, random_state=seed).fit(rare, sample_weight=heavy), rare, heavy)
        rare[17, -1] *= 10


def test_weights_that_add_up_to_one_change_nothing():
    X = decaying(100, 12)
    model = PCA(3).fit(X, sample_weight=np.full(100, 0.01))
    np.testing.assert_allclose(model.explained_variance_, decomposition.PCA(3).fit(X).explained_variance_)


def test_a_sentinel_in_the_first_rows_costs_no_digits():
    X = decaying(3000, 12).astype(np.float32)
    weights = np.r_[np.full(64, 1e-12), np.ones(2936)]
    X[:64, 0] = -9999
    exact = np.linalg.eigvalsh(np.cov(X.T, aweights=weights))[:-7:-1]
    np.testing.assert_allclose(PCA(6).fit(X, sample_weight=weights).explained_variance_, exact, rtol=1e-3)


@pytest.mark.parametrize("first_unit", [2, 1e4], ids=["a spike in a flat spectrum", "one dominant column"])
def test_each_wide_component_is_right_by_itself(first_unit, monkeypatch):
    monkeypatch.setattr(pca, "_MAX_FORMED_WIDTH", 100)
    X = np.random.default_rng(0).normal(size=(1500, 300)) * np.r_[first_unit, 1.7, np.ones(298)]
    exact = decomposition.PCA(2, svd_solver="full").fit(X).explained_variance_
    np.testing.assert_allclose(PCA(2, random_state=0).fit(X).explained_variance_, exact, rtol=0.02)


def test_unix_times_in_sparse_rows_leave_the_shares_right():
    X = sp.hstack([texts(300, 1000)[0], np.full((300, 1), 1.7e9)], "csr")
    model = PCA(3, random_state=0).fit(X)
    total = model.explained_variance_ / model.explained_variance_ratio_
    np.testing.assert_allclose(total, dense(X)[:, :-1].var(axis=0, ddof=1, dtype=float).sum(), rtol=1e-6)


WIDE = {
    "decaying": lambda: decaying(200, 300),
    "flat": lambda: decaying(400, 300, 0),
    "of rank 3": lambda: decaying(200, 3) @ decaying(3, 300),
    "four rows": lambda: decaying(4, 300),
    "text": lambda: texts(300, 1000)[0],
    "sparse with a large offset": lambda: sp.hstack([texts(300, 1000)[0], np.full((300, 1), 2026.0)], "csr"),
    "float32 with a large offset": lambda: (decaying(200, 300) + 1000).astype(np.float32),
    "huge float32": lambda: (decaying(200, 300) * 1e22).astype(np.float32),
}


@pytest.mark.parametrize("make", WIDE.values(), ids=WIDE)
def test_wide_rows_need_no_covariance(make, passes, monkeypatch, small_partitions):
    monkeypatch.setattr(pca, "_MAX_FORMED_WIDTH", 100)
    X = make()
    assert_holds_the_variance(PCA(6, random_state=0).fit(X), X)
    assert None not in passes


def test_a_full_basis_restarts_and_an_unfinished_search_warns(monkeypatch):
    monkeypatch.setattr(pca, "_MAX_BLOCKS", 3)
    X = texts(300, 1000)[0]
    assert_holds_the_variance(PCA(6, random_state=0).fit(X), X)
    monkeypatch.setattr(pca, "_MAX_PASSES", 2)
    with pytest.warns(UserWarning, match="After 2 passes"):
        PCA(6, random_state=0).fit(X)


@pytest.mark.parametrize("X", [decaying(100, 12), texts(100, 500)[0]], ids=["dense", "sparse"])
def test_weights_stores_and_workers(X, tmp_path, on_cluster, small_chunks):
    weights = np.arange(100) % 3
    model = PCA(3, random_state=0).fit(X, sample_weight=weights)
    assert_holds_the_variance(model, X, weights)
    with on_cluster():
        on_workers = PCA(3, random_state=0).fit(ingest(X, tmp_path / "store"), sample_weight=weights)
    rpdask.save(on_workers, tmp_path / "model")
    lazy = rpdask.load(tmp_path / "model").transform(da.from_array(dense(X), (30, -1)))
    np.testing.assert_allclose(lazy.compute(), model.transform(X), atol=1e-6)


@pytest.mark.parametrize("settings", [{"projection": PCA(4)}, {"projection": "pca", "n_components": 4}])
def test_as_a_classifiers_projection(settings, tmp_path):
    X, y = blobs(400, 30, 3)
    X += 5
    rpdask.save(CompressiveFLD(shrinkage=0, **settings).fit(X, y), tmp_path / "model")
    model = rpdask.load(tmp_path / "model")
    theirs = make_pipeline(decomposition.PCA(4), LinearDiscriminantAnalysis())
    np.testing.assert_allclose(model.predict_proba(X), theirs.fit(X, y).predict_proba(X), atol=0.01)
    np.testing.assert_allclose(model.projection_.components_, theirs[0].components_, atol=1e-9)
    np.testing.assert_allclose(
        SamplingSVC(**settings, refine=50).fit(X, y).coef_, SamplingSVC().fit(X, y).coef_, atol=0.05
    )
    with pytest.raises(InputError, match="nothing to average"):
        CompressiveFLD(n_projections=2, **settings).fit(X, y)


def test_limits():
    assert PCA().fit_transform(decaying(10, 4)).shape == (10, 4)
    assert not PCA(2).fit(np.ones((5, 3))).explained_variance_ratio_.any()
    with pytest.raises(InputError, match="more than 134,217,728 entries"):
        PCA().fit(sp.eye_array(10, 2**24, format="csr"))
