from contextlib import contextmanager

import dask
import pytest
from distributed import Client, LocalCluster
from hypothesis import settings

from rpdask.engine import rows

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


def local_cluster(n_workers):
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
    return LocalCluster(n_workers=n_workers, threads_per_worker=1, **loopback)


@pytest.fixture(scope="session")
def two_workers():
    with local_cluster(2) as cluster, Client(cluster, set_as_default=False) as client:
        yield client


@pytest.fixture
def on_cluster(two_workers):
    """A context in which passes run on two worker processes."""

    @contextmanager
    def context():
        with two_workers.as_current(), dask.config.set(scheduler="dask.distributed"):
            yield

    return context


@pytest.fixture
def small_spans(monkeypatch):
    """Small data is cut into many spans, as large data is."""
    monkeypatch.setattr(rows, "_SMALLEST_SPAN", 256)
