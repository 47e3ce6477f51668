"""Passes on worker processes."""

import sys

import dask
import dask.array as da
import numpy as np
import pytest

from rpdask import CompressiveFLD, InputError, KernelFLD, SamplingSVC, ingest
from rpdask.engine.inputs import as_rows
from rpdask.engine.keeping import kept
from rpdask.engine.outputs import lazy
from rpdask.maps.projections import PROJECTIONS
from tests.samples import blobs, texts

MODELS = {
    "fld": CompressiveFLD(5, random_state=0),
    "svm": SamplingSVC(working_set_size=200, random_state=0),
    "kernel svm": SamplingSVC(kernel="rbf", working_set_size=400, tol=1e-9, random_state=0),
    "refined fld": CompressiveFLD(5, n_projections=2, refine=3, random_state=0),
    "kernel fld": KernelFLD(30, random_state=0),
    "projected svm": SamplingSVC(n_components=5, working_set_size=200, random_state=0),
}


@pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
@pytest.mark.parametrize("make", [blobs, pytest.param(texts, marks=pytest.mark.slow)])
def test_workers_give_the_model_that_threads_give(on_cluster, two_workers, model, make, tmp_path):
    X, y = make(700, n_classes=3)
    store = ingest(X, tmp_path / "store", y=y)
    chunked = store.X.rechunk((250, -1))
    for arguments in (store,), (chunked, y), (X, y):
        expected = model.fit(*arguments).decision_function(X)
        with on_cluster():
            before = two_workers.run(lambda dask_worker: dask_worker.state.executed_count)
            scores = np.asarray(model.fit(*arguments).decision_function(arguments[0]))
        assert two_workers.run(lambda dask_worker: dask_worker.state.executed_count) != before
        np.testing.assert_allclose(scores, expected, atol=1e-6)


def test_a_persisted_array_is_used_where_it_lies(on_cluster):
    X, y = blobs()
    with on_cluster():
        model = CompressiveFLD().fit(*dask.persist(da.from_array(X, chunks=70) + 0, da.from_array(y, chunks=90) + 0))
    np.testing.assert_allclose(model.coef_, CompressiveFLD().fit(X, y).coef_)


def test_a_worker_reports_bad_rows_as_threads_do(on_cluster):
    X, y = blobs()
    X[123] = np.nan
    with on_cluster(), pytest.raises(InputError, match="Row 123 "):
        SamplingSVC().fit(da.from_array(X, chunks=50), y)


def test_workers_do_not_load_scikit_learn(on_cluster, two_workers):
    with on_cluster():
        SamplingSVC(n_components=4).fit(*blobs()).score(*blobs())
    assert not any(two_workers.run(eval, "'sklearn' in __import__('sys').modules").values())
    assert "sklearn" in sys.modules


def test_rows_too_large_to_keep_in_memory_go_to_scratch_and_are_removed(tmp_path, small_spans):
    X, projection = blobs(200, 30)[0], PROJECTIONS["sparse"](0, 4, 30)
    with dask.config.set({"rpdask.memory-limit": 1000, "temporary-directory": str(tmp_path)}):
        with kept(as_rows(X).map(projection)) as rows:
            assert list(tmp_path.rglob("*.npy"))
            np.testing.assert_allclose(lazy(rows, "rows"), projection(X))
        assert not list(tmp_path.iterdir())


def test_a_tasks_own_timeout_is_raised(on_cluster):
    def time_out(block):
        raise TimeoutError("the file server is silent")

    X = da.ones((10, 2))
    with on_cluster(), pytest.raises(TimeoutError, match="file server"):
        CompressiveFLD().fit(X.map_blocks(time_out, meta=X._meta), np.arange(10) % 2)
