"""Workers that die, join, leave or are unfit, and a scheduler that is lost."""

import signal
from contextlib import nullcontext
from pathlib import Path

import dask
import numpy as np
import pytest
from distributed import Client
from sklearn.base import clone

from rpdask import (
    CompressiveFLD,
    InputError,
    KernelFLD,
    LogisticRegression,
    RandomFeatures,
    RandomProjection,
    SamplingSVC,
    Scaler,
    ingest,
)
from rpdask.runtime import workers
from rpdask.runtime.cluster import ALWAYS_RESTART
from rpdask.runtime.progress import reporting_to
from rpdask.solvers.linear.working_set import smooth_newton
from tests.conftest import local_cluster
from tests.processes import Die, command, finish, read_until, started, wait_until
from tests.samples import blobs

pytestmark = pytest.mark.nothing_chosen

slow = pytest.mark.slow
MODELS = [
    pytest.param(CompressiveFLD(4, refine=4, random_state=0), "covariance", id="fld"),
    pytest.param(KernelFLD(30, random_state=0), "class-stats", id="kfld"),
    pytest.param(Scaler(), "column-stats", id="scaler"),
    pytest.param(RandomFeatures(16, random_state=0), "variance", id="features"),
    pytest.param(RandomProjection(4, random_state=0), "features", id="projection"),
]


@pytest.fixture(scope="module")
def cluster():
    with dask.config.set(ALWAYS_RESTART), local_cluster(2) as cluster, Client(cluster, set_as_default=False) as client:
        yield cluster, client


@pytest.fixture
def data(tmp_path, small_partitions, monkeypatch):
    monkeypatch.setattr("rpdask.engine.partitions._WANTED_PARTITIONS", 4)
    return ingest(blobs(1500), tmp_path / "store")


def result_of(model, data):
    model = clone(model).fit(data)
    return np.asarray(model.decision_function(data) if hasattr(model, "predict") else model.transform(data).X)


@pytest.mark.parametrize(("model", "word"), MODELS)
@pytest.mark.slow
def test_a_worker_killed_in_mid_pass_changes_no_result(cluster, data, model, word, tmp_path):
    expected, client = result_of(model, data), cluster[1]
    wait_until(lambda: len(client.nthreads()) == 2)
    client.register_plugin(Die(word, tmp_path / "died"), name="die")
    with client.as_current(), dask.config.set(scheduler="dask.distributed"):
        np.testing.assert_allclose(result_of(model, data), expected, atol=1e-9)
    assert (tmp_path / "died").exists()


ITERATIVE = {
    "svm": (SamplingSVC(working_set_size=100, random_state=0), "descent"),
    "projected": (SamplingSVC(n_components=6, working_set_size=500, random_state=0), "descent"),
    "finish": (SamplingSVC(working_set_size=500, random_state=0), "solve"),
    "rbf": (SamplingSVC(kernel="rbf", working_set_size=500, random_state=0), "violators"),
    "softmax": (LogisticRegression(tol=1e-7, random_state=0), "descent"),
}


@pytest.mark.parametrize(
    "name", [name if name in ("svm", "rbf") else pytest.param(name, marks=slow) for name in ITERATIVE]
)
@pytest.mark.slow
def test_a_fit_reaches_its_optimum_though_a_worker_dies_with_its_multipliers(
    cluster, name, tmp_path, small_partitions, monkeypatch
):
    monkeypatch.setattr(smooth_newton, "_MOST_OPERATIONS", 0)
    (model, word), client = ITERATIVE[name], cluster[1]
    data = ingest(blobs(1500, 8, 4), tmp_path / "store")
    expected = result_of(model, data)
    wait_until(lambda: len(client.nthreads()) == 2)
    client.register_plugin(Die(word, tmp_path / "died"), name="die")
    with client.as_current(), dask.config.set(scheduler="dask.distributed"):
        np.testing.assert_allclose(result_of(model, data), expected, atol=0.05)  # a fit that does not converge raises
    assert (tmp_path / "died").exists()


class Rescale:
    """A worker leaves as one pass starts, and another joins as the next does."""

    def __init__(self, cluster):
        self.cluster, self.sizes = cluster, [2, 1, 2, 1]

    def update(self, name, done, total):
        if not done and self.sizes:
            self.cluster.scale(self.sizes.pop())

    def note(self, text):
        pass


@slow
@pytest.mark.parametrize(
    ("model", "allowed"),
    [*((own.values[0], 1e-9) for own in MODELS), *((ITERATIVE[name][0], 0.05) for name in ("svm", "rbf"))],
    ids=repr,
)
def test_workers_joining_and_leaving_change_no_result(cluster, data, model, allowed):
    expected, rescale = result_of(model, data), Rescale(cluster[0])
    with cluster[1].as_current(), dask.config.set(scheduler="dask.distributed"), reporting_to(rescale):
        while rescale.sizes:
            rescale.update("", 0, 1)
            np.testing.assert_allclose(result_of(model, data), expected, atol=allowed)


def test_a_worker_with_another_version_is_reported(on_cluster, monkeypatch):
    monkeypatch.setattr(workers, "__version__", "99.0")
    monkeypatch.setattr(workers, "_checked", {})
    with on_cluster(), pytest.raises(InputError, match=r"worker tcp://127.0.0.1:\d+ has rpdask .* Install rpdask 99.0"):
        CompressiveFLD().fit(*blobs())


def test_a_worker_that_cannot_see_the_store_is_reported(rpdask, two_workers, monkeypatch):
    rpdask("ingest rows.npz unseen")
    monkeypatch.setattr(Path, "resolve", lambda path: path)  # a relative path exists only for this process
    assert "cannot see unseen" in rpdask(f"fit unseen model --scheduler {two_workers.scheduler.address}", status=2)


@slow
@pytest.mark.parametrize("fault", ["scheduler killed", "scheduler frozen", "workers killed"])
def test_a_lost_cluster_ends_with_a_message_and_the_fit_resumes_elsewhere(tmp_path, monkeypatch, fault):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DASK_RPDASK__SCHEDULER_TIMEOUT", "10s")
    ingest(blobs(20_000, 10), "store")
    local = "--host 127.0.0.1 --dashboard-address 127.0.0.1:0 --scheduler-file scheduler.json"
    fit = "fit store model --kernel rbf --C 10"
    with started(f"scheduler --port 0 {local}", "dask") as scheduler:
        wait_until(Path("scheduler.json").exists)
        with started(f"worker --no-nanny {local}", "dask") as worker:
            read_until(worker, "Registered to")
            with started(f"{fit} --scheduler-file scheduler.json --worker-timeout 3s") as job:
                read_until(job, "round 1")
                victim = worker if fault == "workers killed" else scheduler
                victim.send_signal(signal.SIGSTOP if "frozen" in fault else signal.SIGKILL)
                assert ("No worker" if victim is worker else "was lost") in finish(job, status=2)
    assert "resuming" in command(fit)


@pytest.mark.parametrize("n_paused", [pytest.param(1, marks=slow), 2])
@pytest.mark.slow
def test_a_fit_ends_with_a_message_if_all_workers_are_paused(cluster, data, n_paused):
    def pause_above(share, dask_worker):
        dask_worker.memory_manager.memory_pause_fraction = share

    client = cluster[1]
    wait_until(lambda: len(client.nthreads()) == 2)
    client.run(pause_above, 1e-6, workers=list(client.nthreads())[:n_paused])
    wait_until(
        lambda: sum(own["status"] == "paused" for own in client.scheduler_info()["workers"].values()) == n_paused
    )
    try:
        with (
            client.as_current(),
            dask.config.set({"scheduler": "dask.distributed", "rpdask.worker-timeout": "2s"}),
            pytest.raises(MemoryError, match="have paused") if n_paused == 2 else nullcontext(),
        ):
            assert CompressiveFLD().fit(data).n_features_in_ == 8
    finally:
        client.run(pause_above, 0.8)
