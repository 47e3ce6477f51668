"""Weights that lie in ranges on real workers: the optimum, the certificate, the bytes sent, and a lost worker."""

import os
import signal
from collections import Counter

import dask
import numpy as np
import pytest
from distributed import Client
from distributed.comm.tcp import TCP
from sklearn import linear_model
from sklearn.svm import SVC

from rpdask import CompressiveFLD, LogisticRegression, SamplingSVC, Scaler, evaluate, ingest, predict_table
from rpdask.cli.click_log import click_log
from rpdask.engine import persist, ranges
from rpdask.runtime.cluster import ALWAYS_RESTART
from rpdask.runtime.progress import reporting_to
from rpdask.solvers.linear import driver, schedule
from tests.conftest import local_cluster
from tests.processes import wait_until
from tests.samples import blobs
from tests.solvers.linear.test_sampling import objectives

pytestmark = pytest.mark.filterwarnings("ignore:Even on its training rows")
KINDS = [LogisticRegression, SamplingSVC]
C = 0.1


@pytest.fixture(autouse=True)
def always_in_ranges(monkeypatch, small_partitions):
    monkeypatch.setattr(ranges, "_WEIGHTS_OF_A_RANGE", 4)
    monkeypatch.setattr(schedule, "beats_admm", lambda *_: False)
    monkeypatch.setattr(schedule, "_MOST_SPARSE_ENTRIES", 0)
    monkeypatch.setattr(schedule, "_LEAST_ROWS", 1000)
    monkeypatch.setattr(schedule, "_LOW_COST", 0)


def check_certificate(model, X, y):
    """The gap is true: the objective is no further than that above a far more exact fit's."""
    if isinstance(model, LogisticRegression):
        best = linear_model.LogisticRegression(C=model.C, solver="newton-cg", tol=1e-9).fit(X.astype(float), y)
    else:
        best = SamplingSVC(model.C, tol=1e-6, random_state=1).fit(X, y)
    assert model.converged_
    assert np.all(objectives(model, X, y) * (1 - model.duality_gap_) <= objectives(best, X, y) * (1 + 1e-10))


CASES = {
    "sparse": lambda: click_log(8000, 13),
    "sparse, three classes": lambda: (click_log(8000, 11)[0], click_log(8000, 11)[1] + (np.arange(8000) % 3 == 0)),
    "dense": lambda: blobs(8000, 20, 3),
}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("case", ["sparse", "dense", pytest.param("sparse, three classes", marks=pytest.mark.slow)])
@pytest.mark.every(3)
def test_the_proven_gap_is_true(kind, case, on_cluster):
    X, y = CASES[case]()
    with on_cluster():
        model = kind(C, random_state=0).fit(X, y)
    assert model.history_[0]["solver"] == "admm"
    check_certificate(model, X, y)


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_rows_beyond_memory_are_sampled_with_the_weights_in_ranges(kind, on_cluster, monkeypatch, tmp_path):
    monkeypatch.setattr(persist, "spare_memory", lambda: 6e6)
    monkeypatch.setattr(persist, "task_working_set_memory", lambda: 250_000)
    X, y = click_log(20_000, 7)
    store = ingest(X, tmp_path / "store", y=y)
    with on_cluster():
        model = kind(C, random_state=0).fit(store)
    assert model.history_[0]["solver"] == "sampled_admm"
    check_certificate(model, X, y)


def test_a_warm_start_reaches_the_ranges(on_cluster):
    X, y = click_log(8000, 13)
    model = LogisticRegression(C, warm_start=True, random_state=0).fit(X, y)
    with on_cluster():
        model.set_params(max_rounds=1, tol=0.01).fit(X, y)
    best = linear_model.LogisticRegression(C=C, tol=1e-8).fit(X, y)
    assert objectives(model, X, y) <= 1.0002 * objectives(best, X, y)


@pytest.fixture
def bytes_sent(two_workers):
    """A function that runs some work, and gives what the workers wrote to sockets and what this process did."""

    def start():
        write = TCP.write

        async def counted(comm, *arguments, **options):
            n_bytes = await write(comm, *arguments, **options)
            TCP.n_written += n_bytes
            return n_bytes

        TCP.n_written = 0
        TCP.plain_write = write
        TCP.write = counted

    def stop():
        TCP.write = TCP.plain_write
        return TCP.n_written

    def measure(work):
        two_workers.run(start)
        start()
        try:
            work()
        finally:
            counts = Counter(here=stop(), workers=sum(two_workers.run(stop).values()))
        return counts

    return measure


@pytest.fixture
def clicks(tmp_path, monkeypatch):
    monkeypatch.setattr("rpdask.solvers.linear.fit.on_driver", lambda *_: None)
    X, y = click_log(60_000, 19)
    return ingest(X, tmp_path / "store", y=y)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.every(2)
def test_a_round_sends_less_than_half_a_model_and_the_driver_far_less(kind, clicks, on_cluster, bytes_sent):
    model = kind(C, random_state=0)
    with on_cluster():
        sent = bytes_sent(lambda: model.fit(clicks))
    all_rounds = len(model.history_) * model.coef_.nbytes
    assert model.converged_
    assert 0 < sent["workers"] < 0.5 * all_rounds
    assert sent["here"] < 0.15 * all_rounds


def test_other_jobs_send_a_model_or_a_summary_only_a_few_times(clicks, on_cluster, bytes_sent, monkeypatch):
    monkeypatch.setattr("rpdask.engine.partitions._WANTED_PARTITIONS", 32)
    model = CompressiveFLD(16, random_state=0).fit(clicks)
    jobs = [lambda: Scaler().fit(clicks), lambda: evaluate(model, clicks), lambda: predict_table(model, clicks)]
    with on_cluster():
        for job in jobs:
            assert bytes_sent(job).total() < 6 * model.coef_.nbytes


@pytest.mark.slow
def test_a_kernel_svm_sends_its_working_sets_only_once(on_cluster, bytes_sent, tmp_path, monkeypatch):
    monkeypatch.setattr("rpdask.estimators.classifier.warn_if_no_better", lambda *_: None)  # which sends the model
    X, y = blobs(3000, 600)
    y[::7] ^= 1
    store = ingest(X, tmp_path / "store", y=y)
    model = SamplingSVC(10, kernel="rbf", working_set_size=2500, random_state=0)
    with on_cluster():
        sent = bytes_sent(lambda: model.fit(store))
    peer = SVC(C=10).fit(X, y)
    assert np.allclose(model.decision_function(X), peer.decision_function(X), atol=0.05)
    assert len(model.history_) > 5
    assert sent["here"] < 1.3 * X.nbytes


class Kill:
    """It ends these workers once a round is over."""

    def __init__(self, round_number, processes):
        self.prefix = f"round {round_number}:"
        self.processes = processes

    def update(self, name, done, total):
        pass

    def note(self, text):
        while self.processes and text.startswith(self.prefix):
            os.kill(self.processes.pop(), signal.SIGKILL)


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("n_killed", [1, 2])
def test_a_fit_goes_on_from_its_weights_when_their_owners_die(kind, n_killed, monkeypatch):
    monkeypatch.setattr(driver, "_SECONDS_BETWEEN_SNAPSHOTS", 0 if n_killed == 2 else np.inf)
    X, y = click_log(30_000, 15)
    with dask.config.set(ALWAYS_RESTART), local_cluster(2) as cluster, Client(cluster) as client:
        n_rounds = len(kind(C, random_state=0).fit(X, y).history_)
        kill = Kill(n_rounds - 2, list(client.run(os.getpid).values())[:n_killed])
        with reporting_to(kill):
            model = kind(C, random_state=0).fit(X, y)
        wait_until(lambda: len(client.nthreads()) == 2)
    assert not kill.processes
    assert len(model.history_) <= (1.6 if n_killed == 1 else 3) * n_rounds
    check_certificate(model, X, y)


@pytest.mark.slow
def test_more_workers_than_ranges_with_several_threads_each(monkeypatch):
    monkeypatch.setattr(ranges, "_MOST_RANGES", 2)
    X, y = click_log(30_000, 13)
    with local_cluster(5, n_threads=2) as cluster, Client(cluster):
        model = SamplingSVC(C, random_state=0).fit(X, y)
    check_certificate(model, X, y)
