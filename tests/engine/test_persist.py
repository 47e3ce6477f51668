"""Rows that fit in memory are treated alike, wherever they came from."""

import dask
import dask.array as da
import numpy as np
import pytest
import scipy.sparse as sp

from rpdask import CompressiveFLD, InputError, SamplingSVC, ingest
from rpdask.datasets.inputs import as_rows
from rpdask.engine import persist
from rpdask.engine.outputs import lazy
from rpdask.engine.persist import cache_bytes, persisted
from rpdask.transforms.projections import PROJECTIONS
from tests.samples import blobs, texts

FITS = {
    "tall": (SamplingSVC(random_state=0), lambda: blobs(20_000, 5, 3)),
    "wide": (SamplingSVC(random_state=0), lambda: texts(600, 5000)),
    "kernel": (SamplingSVC(kernel="rbf", random_state=0), lambda: blobs(2500, 5)),
    "refined": (CompressiveFLD(4, refine=4, random_state=0), lambda: blobs(500, 40)),
}


@pytest.mark.parametrize("name", FITS)
def test_a_store_that_fits_is_not_read_in_each_round_and_gives_the_arrays_model(
    name, tmp_path, small_partitions, rows_read, monkeypatch
):
    monkeypatch.setattr(persist, "working_set_memory", lambda: 20_000 if name == "wide" else 2**28)
    model, (X, y) = FITS[name][0], FITS[name][1]()
    store = ingest(X, tmp_path / "store", y=y)
    expected = model.fit(X, y).decision_function(X)
    np.testing.assert_allclose(model.fit(store).decision_function(X), expected, atol=1e-9)
    when_kept = sum(rows_read)
    # Two first look at the columns, and one has a class whose ties are broken.
    assert when_kept <= {"kernel": 3, "refined": 3, "tall": 2, "wide": 1}[name] * len(y)
    monkeypatch.setattr(persist, "spare_memory", lambda: 0)
    np.testing.assert_allclose(model.fit(store).decision_function(X), expected, atol=0.1)
    assert sum(rows_read) - when_kept > when_kept + len(y)


@pytest.mark.parametrize("form", ["store", "sparse store", "subset", "dask", "integers", "unsorted"])
def test_rows_that_fit_are_held_whole_and_get_a_cache(form, tmp_path, small_partitions, monkeypatch):
    monkeypatch.setattr(persist, "working_set_memory", lambda: 0)
    X = np.rint(10 * blobs(400, 6)[0])
    source = {
        "store": lambda: ingest(X, tmp_path / "store"),
        "sparse store": lambda: ingest(sp.csr_array(X), tmp_path / "store"),
        "subset": lambda: ingest(np.repeat(X, 2, axis=0), tmp_path / "store")[np.arange(0, 800, 2)],
        "dask": lambda: da.from_array(X, chunks=(70, 4)),
        "integers": lambda: np.asfortranarray(X, int),
        "unsorted": lambda: sp.csr_array(X[:, ::-1])[:, np.arange(6)[::-1]],
    }[form]()
    with persisted(as_rows(source)) as rows:
        assert cache_bytes(rows, 1000) == 1000
        np.testing.assert_array_equal(sp.csr_array(rows.features.values).toarray(), X)
    monkeypatch.setattr(persist, "spare_memory", lambda: X.nbytes)
    with persisted(as_rows(source)) as rows:
        assert cache_bytes(rows, 1000) == 0


def test_an_array_is_never_copied_and_is_still_checked(small_partitions):
    X = blobs()[0]
    with persisted(as_rows(X)) as rows:
        assert rows.features.values is X
    X[250, 1] = np.inf
    with pytest.raises(InputError, match="Row 250 "), persisted(as_rows(X)):
        pytest.fail("the rows were taken for finite")


def test_workers_hold_a_store_that_fits(on_cluster, tmp_path, small_partitions):
    X = blobs()[0]
    with on_cluster(), persisted(as_rows(ingest(X, tmp_path / "store"))) as rows:
        (tmp_path / "store").rename(tmp_path / "gone")
        np.testing.assert_array_equal(lazy(rows, "rows"), X)


def test_rows_too_large_to_keep_in_memory_go_to_scratch_and_are_removed(tmp_path, small_partitions):
    X, projection = blobs(200, 30)[0], PROJECTIONS["sparse"](0, 4, 30)
    with dask.config.set({"rpdask.memory-limit": 1000, "temporary-directory": str(tmp_path)}):
        with persisted(as_rows(X).map(projection)) as rows:
            assert list(tmp_path.rglob("*.npy"))
            np.testing.assert_allclose(lazy(rows, "rows"), projection(X))
        assert not list(tmp_path.iterdir())


def test_a_sparse_dask_array_is_held_only_if_it_would_fit_with_every_entry_stored(monkeypatch):
    X = blobs()[0]
    monkeypatch.setattr(persist, "room", lambda: 1.2 * X.nbytes)
    for form, held in (X, True), (sp.csr_matrix(X), False):
        with persisted(data := as_rows(da.from_array(form, chunks=(100, -1), asarray=False))) as rows:
            assert (rows is not data) == held
