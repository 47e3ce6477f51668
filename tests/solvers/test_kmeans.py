import dask.array as da
import numpy as np
import pytest
import scipy.sparse as sp
from scipy.spatial.distance import cdist
from sklearn import cluster
from sklearn.datasets import load_digits, make_blobs
from sklearn.metrics import adjusted_rand_score

import rpdask
from rpdask import InputError, KMeans, ingest
from rpdask.solvers import kmeans
from tests.samples import dense, texts

pytestmark = pytest.mark.filterwarnings("ignore:The column")
BLOBS, PLANTED = make_blobs(1500, 100, centers=6, random_state=0)
ROWS = {
    "digits": load_digits().data,
    "noise": np.random.default_rng(0).normal(size=(1500, 100)),
    "far from zero": (BLOBS + 1e5).astype(np.float32),
    "two far groups": (BLOBS + 1e6 * (PLANTED[:, None] > 2)).astype(np.float32),
    "text": texts(800, 400)[0],
    "sparse with Unix times": sp.csr_array(np.c_[BLOBS, np.full(1500, 1.7e9)]),
}


@pytest.fixture(params=["whole", "sampled"])
def sampling(request, monkeypatch, small_partitions):
    if request.param == "sampled":
        monkeypatch.setattr(kmeans, "_SAMPLED_ROWS_PER_CLUSTER", 80)
        monkeypatch.setattr(kmeans, "_MIN_SAMPLED_ROWS", 80)


@pytest.mark.parametrize("X", ROWS.values(), ids=ROWS)
def test_the_inertia_is_true_and_as_low_as_scikit_learns(X, sampling):
    model = KMeans(6, random_state=0).fit(X)
    exact = dense(X).astype(float)
    distances = cdist(exact, model.cluster_centers_)
    assert model.inertia_ == pytest.approx(np.square(distances.min(axis=1)).sum(), rel=1e-6)
    assert model.score(X) == pytest.approx(-model.inertia_)
    assert model.inertia_ <= 1.01 * cluster.KMeans(6, random_state=0).fit(exact).inertia_
    np.testing.assert_allclose(distances[np.arange(len(exact)), model.labels_], distances.min(axis=1), rtol=1e-5)
    np.testing.assert_allclose(model.transform(X), distances, rtol=1e-4)


def test_a_tiny_distant_cluster_is_not_missed(sampling):
    X = BLOBS.copy()
    X[[3, 900]] = 300
    expected = np.where(X[:, 0] == 300, 6, PLANTED)
    for seed in range(3):
        assert adjusted_rand_score(KMeans(7, random_state=seed).fit_predict(X), expected) == 1


@pytest.mark.parametrize("form", [np.asarray, pytest.param(sp.csr_array, marks=pytest.mark.slow)])
def test_weights_stores_and_workers(form, tmp_path, on_cluster, sampling):
    weights = np.arange(1500) % 3
    with on_cluster():
        model = KMeans(6, random_state=0).fit(ingest(form(BLOBS), tmp_path / "store"), sample_weight=weights)
    assert isinstance(model.labels_, da.Array)
    rpdask.save(model, tmp_path / "model")
    labels = rpdask.load(tmp_path / "model").predict(BLOBS)
    assert adjusted_rand_score(labels, PLANTED) == 1
    means = [np.average(BLOBS[labels == label], 0, weights[labels == label]) for label in range(6)]
    np.testing.assert_allclose(model.cluster_centers_, means, atol=1e-9)


def test_rows_that_differ_only_outside_the_projection_are_still_told_apart():
    X = np.array([[9.0, 1], [9, -1], [-9, 1], [-9, -1]]).repeat(5, axis=0)
    assert KMeans(4, n_components=1, random_state=0).fit(X).inertia_ == 0


def test_too_few_rows():
    with pytest.warns(UserWarning, match="only 2 different clusters, not 3"):
        assert KMeans(3).fit(np.eye(2).repeat(4, axis=0)).inertia_ == 0
    for form in np.asarray, sp.csr_array:
        with pytest.warns(UserWarning, match="only 2 different clusters, not 3"):
            KMeans(3).fit(form(BLOBS[:2].repeat(7, axis=0)))
    with pytest.raises(InputError, match="each cluster needs a row"):
        KMeans(3).fit(np.eye(2))
