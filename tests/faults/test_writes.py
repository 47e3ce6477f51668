"""Workers that die while they write, and workers that share nothing but a slow S3 server."""

import os
import shutil
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import dask
import fsspec
import numpy as np
import pandas as pd
import pytest
from distributed import Client
from sklearn.datasets import dump_svmlight_file

from rpdask import CompressiveFLD, RandomProjection, ingest, load, open_dataset
from rpdask.readers import text
from rpdask.runtime.cluster import ALWAYS_RESTART
from tests.conftest import local_cluster
from tests.processes import Die, command, wait_until
from tests.samples import blobs, dense
from tests.servers import interfere

pytestmark = pytest.mark.slow
X, y = blobs(3000, 6, 3)
X = X.round(3)
FRAME = pd.DataFrame(X).add_prefix("x").assign(y=y)
PROJECTED = RandomProjection(4, random_state=0).fit_transform(X)
WRITES = {
    "ingest rows.csv out --label y": (lambda: open_dataset("out").X, X),
    "ingest rows.svm out": (lambda: open_dataset("out").X, X),
    "ingest rows.csv store --append": (lambda: open_dataset("store").X, np.vstack([X, X])),
    "project store out --k 4": (lambda: open_dataset("out").X, PROJECTED),
    "project store out.npy --k 4": (lambda: np.load("out.npy"), PROJECTED),
    "predict model rows.csv out": (
        lambda: pd.read_parquet("out")["prediction"].values,
        CompressiveFLD().fit(X, y).predict(X),
    ),
}


@pytest.fixture(scope="module")
def client():
    with dask.config.set(ALWAYS_RESTART), local_cluster(2) as cluster, Client(cluster, set_as_default=False) as client:
        yield client


@pytest.mark.parametrize(
    ("line", "task"),
    [
        *((line, task) for line in list(WRITES)[:3] for task in ("read", "labels", "write", "merge-write")),
        *zip(list(WRITES)[3:], ["write", "project", "predict"], strict=True),
    ],
)
def test_a_worker_killed_in_mid_write_changes_no_output(client, rpdask, small_chunks, monkeypatch, line, task):
    monkeypatch.setattr(text, "PART_BYTES", 10_000)
    FRAME.to_csv("rows.csv", index=False), dump_svmlight_file(X, y, "rows.svm")
    ingest(FRAME, "store", label="y"), rpdask("fit store model --method fld")
    wait_until(lambda: len(client.nthreads()) == 2, 30)
    client.register_plugin(Die(task, died := Path("died").absolute()), name="die")
    rpdask(f"{line} --scheduler {client.scheduler.address}")
    assert died.exists()
    read, expected = WRITES[line]
    np.testing.assert_allclose(dense(read()), expected, atol=1e-12)


@pytest.fixture
def strangers(s3, tmp_path, monkeypatch):
    """A scheduler's address. Each of its two workers sees an empty disk of its own where the driver has its files."""
    if os.geteuid() or not shutil.which("unshare") or subprocess.run(["unshare", "--mount", "true"]).returncode:
        pytest.skip("a disk of its own needs root and a mount namespace")
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    with local_cluster(0) as cluster, Client(cluster, set_as_default=False) as client, ExitStack() as workers:
        settings = "--nthreads 1 --no-nanny --host 127.0.0.1 --dashboard-address 127.0.0.1:0"
        line = f"mount -t tmpfs none {tmp_path} && exec {sys.executable} -m dask worker {cluster.scheduler_address}"
        for _ in range(2):
            worker = subprocess.Popen(["unshare", "--mount", "sh", "-c", f"{line} {settings}"], cwd="/")
            workers.enter_context(worker), workers.callback(worker.kill)
        client.wait_for_workers(2, timeout=120)
        yield cluster.scheduler_address


def test_workers_that_share_only_a_slow_s3_server_do_all_the_work(s3, strangers, tmp_path):
    bucket, repeats = fsspec.filesystem("s3", skip_instance_cache=True), 200
    bucket.pipe("bucket/raw/day=1/rows.csv", pd.concat([FRAME] * repeats).to_csv(index=False).encode())
    bucket.pipe("bucket/raw/day=2/rows.csv", FRAME.assign(x0=-FRAME.x0).to_csv(index=False).encode())
    interfere(s3, lambda *_: time.sleep(0.05))
    for line in (
        "ingest s3://bucket/raw s3://bucket/store --label y --keep day --where day<2",
        "ingest s3://bucket/raw s3://bucket/store --append",
        "fit s3://bucket/raw s3://bucket/model --label y --drop day --method fld --where day==1",
        "predict s3://bucket/model s3://bucket/raw s3://bucket/out",
        "project s3://bucket/store s3://bucket/small --k 4 --last day:1",
    ):
        assert "this process" not in command(f"{line} --scheduler {strangers}", cwd=tmp_path)
    rows, labels = np.vstack([np.tile(X, (repeats, 1)), last := X * [-1, 1, 1, 1, 1, 1]]), np.tile(y, repeats)
    np.testing.assert_array_equal(open_dataset("s3://bucket/store").X, rows)
    np.testing.assert_allclose(
        open_dataset("s3://bucket/small").X, RandomProjection(4, random_state=0).fit_transform(last)
    )
    model = load("s3://bucket/model")
    np.testing.assert_allclose(model.coef_, CompressiveFLD().fit(rows[:-3000], labels).coef_, rtol=1e-6)
    bucket.get("bucket/out", str(tmp_path / "out"), recursive=True)
    np.testing.assert_array_equal(pd.read_parquet(tmp_path / "out")["prediction"], model.predict(rows))
