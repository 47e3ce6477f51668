import dask.array as da
import numpy as np
import pytest
import scipy.sparse as sp
from scipy.spatial.distance import cdist
from sklearn import neighbors

import rpdask
from rpdask import InputError, NearestNeighbors, ingest
from rpdask.estimators.unsupervised import neighbours_of
from rpdask.solvers import neighbours
from tests.samples import dense, texts

pytestmark = pytest.mark.filterwarnings("ignore:The column")
RNG = np.random.default_rng(0)
FLAT = RNG.normal(size=(1300, 70))
DECAYING = FLAT / np.arange(1, 71)
ROWS = {
    "flat": FLAT,
    "decaying": DECAYING,
    "far from zero": (DECAYING + 1000).astype(np.float32),
    "two far groups": (DECAYING + 1e4 * (FLAT[:, -1:] > 0)).astype(np.float32),
    "all units": FLAT * np.logspace(-6, 9, 70),
    "sentinels": np.where(FLAT > 2.7, -9999, DECAYING).astype(np.float32),
    "tiny": (DECAYING * 1e-30).astype(np.float32),
    "some rows huge": (DECAYING * np.where(FLAT[:, -1:] > 1, 1e25, 1)).astype(np.float32),
    "some rows tiny": DECAYING * np.where(FLAT[:, -1:] > 1, 1e-40, 1),
    "ties": np.rint(DECAYING),
    "text": texts(1300, 5000)[0],
    "long rows of equal values": sp.csr_array(0.1 * (np.random.default_rng(1).random((150, 3000)) < 0.5)),
    "sparse with an offset": sp.hstack([texts(1300, 60)[0], np.full((1300, 1), 1e9)], "csr"),
}


def assert_exact(found, X, queries):
    distances, rows = found
    true = cdist(dense(queries).astype(float), dense(X).astype(float))
    np.testing.assert_allclose(distances, np.sort(true)[:, : rows.shape[1]], rtol=1e-12)
    np.testing.assert_allclose(np.take_along_axis(true, rows, 1), distances, rtol=1e-12)
    assert (np.diff(np.sort(rows)) > 0).all()


@pytest.mark.parametrize("X", ROWS.values(), ids=ROWS)
@pytest.mark.every(2)
def test_the_search_is_exact_whatever_the_projection(X, small_partitions):
    for width in "auto", 3, None:
        model = NearestNeighbors(7, n_components=width, random_state=0).fit(X[50:])
        assert_exact(model.kneighbors(X[:100]), X[50:], X[:100])


def test_of_equally_near_rows_the_first_wins_however_they_are_cut(small_partitions):
    X = ROWS["ties"]
    rows = NearestNeighbors(20, n_components=2).fit(X).kneighbors(X[:70], return_distance=False)
    np.testing.assert_array_equal(rows, np.argsort(cdist(X[:70], X), kind="stable")[:, :20])


@pytest.mark.parametrize(("X", "projects"), [(DECAYING**3, True), (FLAT, False)])
def test_a_projection_is_used_only_where_it_rules_rows_out(X, projects, monkeypatch):
    monkeypatch.setattr(neighbours, "_SAMPLED_SHARE", 1)
    model = NearestNeighbors(2, random_state=0).fit(X[:1000])
    queries = np.tile(X[1000:], (4, 1))
    bound = neighbours.Index.of(model._fitted.facts["index"].data, False, "auto", 0)._cheapest_bound(queries, 2)
    assert (bound.axes is not None) == projects
    assert sum(found.n_measured for found in neighbours_of(model, queries)) < 0.03 * 1000 * len(queries)


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_cosine_distances_are_scikit_learns_also_for_rows_of_zeros(form):
    X = FLAT[:40, :5] * (np.arange(40) % 9 > 0)[:, None]
    for queries in X[:12], sp.csr_array(X[:12]):
        ours = NearestNeighbors(30, metric="cosine").fit(form(X)).kneighbors(queries)[0]
        theirs = neighbors.NearestNeighbors(n_neighbors=30, metric="cosine").fit(X).kneighbors(queries)[0]
        np.testing.assert_allclose(ours, theirs, atol=1e-12)


def test_float32_rows_that_point_nearly_one_way_keep_their_angles():
    X = ROWS["far from zero"]
    rows = NearestNeighbors(3, metric="cosine").fit(X[50:]).kneighbors(X[:50], return_distance=False)
    np.testing.assert_array_equal(rows, np.argsort(cdist(X[:50], X[50:], "cosine"))[:, :3])


def test_rows_that_changed_since_the_fit_are_searched_as_they_are(monkeypatch):
    monkeypatch.setattr(neighbours, "_MIN_SAMPLED_ROWS", 100)
    X = DECAYING.copy()
    model = NearestNeighbors(3).fit(X)
    X += 5
    assert_exact(model.kneighbors(DECAYING[:20]), X, DECAYING[:20])


def test_a_row_of_weight_zero_is_no_neighbour(tmp_path):
    weights = np.arange(100) % 3
    store = ingest(FLAT[:100], tmp_path / "store", weight=weights)
    rows = NearestNeighbors(4).fit(store).kneighbors(FLAT[:9], return_distance=False)
    np.testing.assert_array_equal(rows, np.argsort(np.where(weights, cdist(FLAT[:9], FLAT[:100]), np.inf))[:, :4])


def test_without_queries_no_row_is_its_own_neighbour(monkeypatch):
    monkeypatch.setattr(neighbours, "_MAX_QUERIES", 70)
    X = np.vstack([DECAYING[:200], np.zeros((9, 70))])
    distances, rows = NearestNeighbors(4).fit(X).kneighbors()
    np.testing.assert_allclose(distances, np.sort(cdist(X, X))[:, 1:5])
    assert (rows != np.arange(len(X))[:, None]).all()


@pytest.mark.parametrize("X", [DECAYING[:400], texts(400, 300)[0]], ids=["dense", "sparse"])
def test_stores_and_lazy_queries_on_workers(X, tmp_path, on_cluster, small_chunks, monkeypatch):
    monkeypatch.setattr(neighbours, "_MAX_QUERIES", 50)
    store = ingest(X, tmp_path / "store")
    queries = dense(X[:80]).astype(np.float32)
    with on_cluster():
        model = NearestNeighbors(n_components=8).fit(store)
        assert_exact(model.kneighbors(da.from_array(queries, (30, -1))), X, queries)


def test_unsorted_entries_are_left_as_they_are():
    X = sp.csr_array(([1.0, 2, 3, 4], [2, 0, 1, 0], [0, 2, 4]), (2, 3))
    assert_exact(NearestNeighbors(2).fit(X).kneighbors(X), X, X)
    assert X.indices.tolist() == [2, 0, 1, 0]


def test_refusals(tmp_path):
    model = NearestNeighbors().fit(FLAT[:5])
    with pytest.raises(InputError, match="only 4 rows"):
        model.kneighbors()
    with pytest.raises(InputError, match="Row 1 "):
        model.kneighbors(FLAT[:2] * [[1], [np.nan]])
    with pytest.raises(InputError, match="not saved"):
        rpdask.save(model, tmp_path / "model")
