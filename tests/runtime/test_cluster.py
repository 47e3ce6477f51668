"""Passes on worker processes."""

import asyncio
import gc
import pickle
import socket
import sys
import time
from contextlib import nullcontext
from functools import partial

import dask
import dask.array as da
import joblib
import numpy as np
import pytest
from distributed import Client, get_client, rpc, worker_client
from sklearn.model_selection import GridSearchCV

from rpdask import CompressiveFLD, InputError, KernelFLD, SamplingSVC, ingest
from rpdask.engine import stateful
from rpdask.runtime.cluster import Cluster
from rpdask.runtime.spill import Spilled
from tests.conftest import local_cluster
from tests.processes import PATIENCE, wait_until
from tests.samples import blobs, texts

MODELS = {
    "fld": CompressiveFLD(5, random_state=0),
    "svm": SamplingSVC(working_set_size=200, random_state=0),
    "kernel svm": SamplingSVC(kernel="rbf", working_set_size=400, tol=1e-9, random_state=0),
    "refined fld": CompressiveFLD(5, n_projections=2, refine=3, random_state=0),
    "kernel fld": KernelFLD(30, random_state=0),
    "projected svm": SamplingSVC(n_components=5, working_set_size=200, tol=1e-9, random_state=0),
}


@pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
@pytest.mark.parametrize("make", [blobs, pytest.param(texts, marks=pytest.mark.slow)])
@pytest.mark.every(3)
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


@pytest.mark.slow
def test_workers_do_not_load_scikit_learn():
    with local_cluster(1) as cluster, Client(cluster) as client:  # other tests' tasks may have loaded it on theirs
        SamplingSVC(n_components=4).fit(*blobs()).score(*blobs())
        assert not any(client.run(eval, "'sklearn' in __import__('sys').modules").values())
    assert "sklearn" in sys.modules


def test_a_tasks_own_timeout_is_raised(on_cluster):
    def time_out(block):
        raise TimeoutError("the file server is silent")

    X = da.ones((10, 2))
    with on_cluster(), pytest.raises(TimeoutError, match="file server"):
        CompressiveFLD().fit(X.map_blocks(time_out, meta=X._meta), np.arange(10) % 2)


def test_a_slow_fit_leaves_nothing_on_the_workers(on_cluster, two_workers):
    def slowly(block):
        time.sleep(0.7)  # longer than the driver waits between looks at the cluster
        return block

    X, y = blobs()
    tasks = two_workers.cluster.scheduler.tasks
    before = set(tasks)
    gc.disable()
    try:
        with on_cluster():
            SamplingSVC(n_components=4).fit(da.from_array(X).map_blocks(slowly, meta=X[:0]), y)
        wait_until(lambda: set(tasks) <= before, seconds=20)
    finally:
        gc.enable()


@pytest.mark.slow
def test_an_adaptive_cluster_with_no_workers_grows_for_a_fit(tmp_path):
    X, y = blobs()
    with local_cluster(0) as cluster, Client(cluster), dask.config.set({"rpdask.worker-timeout": "60s"}):
        cluster.adapt(minimum=0, maximum=1, interval="100ms", wait_count=2)
        model = SamplingSVC(n_components=4, random_state=0).fit(ingest(X, tmp_path / "store", y=y))
        wait_until(lambda: not cluster.scheduler.workers)
        accuracy = model.score(da.from_array(X), da.from_array(y))
    assert accuracy == SamplingSVC(n_components=4, random_state=0).fit(X, y).score(X, y)


@pytest.fixture(scope="module")
def one_slot():
    """A fit that waited there for a task of its own would wait for ever. Its worker may load scikit-learn."""
    with local_cluster(1) as cluster, Client(cluster, set_as_default=False) as client:
        yield client


def test_a_grid_search_under_joblibs_dask_backend_finishes(one_slot):
    X, y = blobs()
    search = GridSearchCV(SamplingSVC(), {"C": [0.001, 1]}, cv=2)
    expected = search.fit(X, y).cv_results_["mean_test_score"]
    with joblib.parallel_config("dask", client=one_slot):
        search.set_params(n_jobs=-1).fit(X, y)
    np.testing.assert_array_equal(search.cv_results_["mean_test_score"], expected)


@pytest.mark.parametrize("form", ["array", "store", "lazy", "persisted", "worker client"])
@pytest.mark.slow
def test_a_fit_inside_a_task_finishes(one_slot, form, tmp_path):
    (X, y), model = blobs(), SamplingSVC(n_components=4, random_state=0)

    def fit(arguments):
        with worker_client() if form == "worker client" else nullcontext():
            if form == "store":
                arguments = [ingest(X, tmp_path / "store", y=y)]
            return model.fit(*arguments).coef_

    lazy = da.from_array(X, chunks=100) + 0, da.from_array(y, chunks=70) + 0
    arguments = (X, y) if form == "array" else one_slot.persist(lazy) if form == "persisted" else lazy
    before = one_slot.run(lambda dask_worker: dask_worker.state.executed_count)
    found = one_slot.submit(partial(fit, arguments)).result(timeout=PATIENCE)
    np.testing.assert_allclose(found, model.fit(X, y).coef_, atol=1e-6)
    (n_tasks,) = np.subtract(
        [*one_slot.run(lambda dask_worker: dask_worker.state.executed_count).values()], [*before.values()]
    )
    assert form == "persisted" or (n_tasks > 1) == (form == "worker client")


def test_large_row_state_lies_on_the_workers_disks_and_gives_the_same_model(on_cluster, small_partitions, monkeypatch):
    (X, y), model = blobs(700), MODELS["kernel svm"]
    expected = model.fit(da.from_array(X, chunks=100), y).decision_function(X)
    monkeypatch.setattr(stateful, "_STATE_SHARE", 0)
    with on_cluster():
        np.testing.assert_allclose(model.fit(da.from_array(X, chunks=100), y).decision_function(X), expected)


def test_a_spilled_value_travels_and_leaves_no_file(tmp_path):
    with dask.config.set({"temporary-directory": str(tmp_path)}):
        moved = pickle.loads(pickle.dumps(Spilled(np.arange(3))))
    assert (moved.load().tolist(), len(list(tmp_path.glob("*/[!.]*")))) == ([0, 1, 2], 1)
    del moved
    assert not list(tmp_path.iterdir())


def test_a_commands_workers_admit_only_those_who_hold_its_key():
    async def reaches(address, **key):
        try:
            async with asyncio.timeout(5), rpc(address, connection_args=key, timeout=1) as other_end:
                return bool(await other_end.identity())
        except OSError:
            return False

    with Cluster(workers=1).running():
        client = get_client()
        (worker,) = client.scheduler_info()["workers"].items()
        for address in client.scheduler.address, worker[0], worker[1]["nanny"]:
            assert client.sync(reaches, address, key=client.security.key)
            assert not client.sync(reaches, address, key=bytes(32))
        # A plain client may wait for more bytes, so this one sends its requests unasked.
        with socket.create_connection(("127.0.0.1", int(address.rpartition(":")[2]))) as stranger:
            stranger.sendall(b"a request" * 8)
            assert len(stranger.makefile("rb").read()) <= 64  # a challenge and a proof, and then the end
