import gc
import signal
import sys
from collections import Counter
from contextlib import contextmanager

import dask
import fsspec
import numpy as np
import pytest
from distributed import Client, LocalCluster
from hypothesis import settings

from rpdask.cli.app import main
from rpdask.engine import partitions
from rpdask.estimators import classifier
from rpdask.native import matrices
from rpdask.store import writer
from rpdask.store.reader import Store
from tests.processes import point_s3_at
from tests.samples import blobs
from tests.servers import serving_ftp

gc.set_threshold(100_000)  # compiling makes so many objects that collecting would take much of the time
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    n_seen = Counter()
    for item in items:
        if every := item.get_closest_marker("every"):
            if n_seen[item.function] % every.args[0]:
                item.add_marker(pytest.mark.slow)
            n_seen[item.function] += 1


def local_cluster(n_workers, n_threads=1):
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
    return LocalCluster(n_workers=n_workers, threads_per_worker=n_threads, **loopback)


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


@pytest.fixture(autouse=True)
def seeded():
    """Estimators with no ``random_state`` draw their seed from NumPy's global generator."""
    np.random.seed(0)


@pytest.fixture
def small_partitions(monkeypatch):
    """Small data is cut into many spans, as large data is."""
    monkeypatch.setattr(partitions, "_SMALLEST_PARTITION", 256)
    monkeypatch.setattr(partitions, "_WANTED_PARTITIONS", 6)


@pytest.fixture
def small_chunks(monkeypatch, small_partitions):
    monkeypatch.setattr(writer, "CHUNK_BYTES", 1024)
    monkeypatch.setattr(writer, "_PER_ROW_CHUNK", 256)
    monkeypatch.setattr(writer, "_PER_ENTRY_CHUNK", 512)
    monkeypatch.setattr(matrices, "BLOCK_BYTES", 2000)


@pytest.fixture
def no_baseline_check(monkeypatch):
    """It follows a fit, on a sample that is all of a small store."""
    monkeypatch.setattr(classifier, "warn_if_no_better", lambda *_: None)


@pytest.fixture
def rows_read(monkeypatch, no_baseline_check):
    """From any store, by this process."""
    counts, blocks = [], Store.blocks
    monkeypatch.setattr(Store, "blocks", lambda own, a, b, *more: counts.append(b - a) or blocks(own, a, b, *more))
    return counts


def flags_against_choosing(words):
    """What a line of ``fit`` lacks of ``--method svm --scale none --C 1``, with which it tries nothing."""
    given = {word.partition("=")[0] for word in words}
    if given & {"--update", "--help"}:
        return []
    flags = {"--method": "svm", "--scale": "none"} | ({} if {"fld", "kfld"} & set(words) else {"--C": "1"})
    has_kernel = {"rbf", "laplacian", "matern", "kfld", "--random-features"} & set(words)
    if has_kernel and not {
        "poly",
        "linear",
        "precomputed",
    } & set(words):
        flags["--gamma"] = "scale"
    return [word for flag, value in flags.items() if flag not in given for word in (flag, value)]


@pytest.fixture
def rpdask(tmp_path, monkeypatch, capsys, request):
    """Run a command line in a folder that holds ``rows.npz``. Returns its output, or its message if it must fail."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    X, y = blobs(200, 12, 3, separation=4)
    np.savez("rows.npz", X=X, y=np.array(["=1+1", "b, c", "-1"])[y])

    def run(line, status=0):
        words = line.split()
        if request.node.get_closest_marker("nothing_chosen") and words[0] == "fit":
            words += flags_against_choosing(words)
        monkeypatch.setattr(sys, "argv", ["rpdask", *words])
        with pytest.raises(SystemExit) as stopped:
            main()
        printed = capsys.readouterr()
        assert stopped.value.code == status, printed.err
        run.warnings = printed.err
        return printed.err if status else printed.out

    return run


@pytest.fixture(scope="session")
def examples(tmp_path_factory):
    from workflows.examples.__main__ import set_up

    set_up(folder := tmp_path_factory.mktemp("examples") / "all")
    return folder


@pytest.fixture
def s3(monkeypatch):
    """A server on loopback with the empty bucket ``s3://bucket``. Child processes inherit its address."""
    from moto.moto_api._internal.models import moto_api_backend
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    point_s3_at(monkeypatch, server.get_host_and_port()[1])
    fsspec.filesystem("s3", skip_instance_cache=True).mkdir("bucket")
    yield server
    moto_api_backend.reset()
    server.stop()


@pytest.fixture(params=["folder", "memory", *(pytest.param(own, marks=pytest.mark.slow) for own in ("s3", "ftp"))])
def root(request, tmp_path):
    """An empty place for outputs."""
    if request.param == "memory":
        yield f"memory://{tmp_path.name}"
        fsspec.filesystem("memory").store.clear()
    elif request.param == "ftp":
        (tmp_path / "served").mkdir()
        with serving_ftp(tmp_path / "served") as url:
            yield url
    else:
        yield request.getfixturevalue("s3") and "s3://bucket/work" if request.param == "s3" else f"{tmp_path}/work"
