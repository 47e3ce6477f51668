"""A store of ten times the memory limit."""

import json
import re
import shutil
import sys
import time
from contextlib import suppress
from pathlib import Path

import dask.array as da
import numpy as np
import psutil
import pytest

from rpdask import ingest
from rpdask.cli.click_log import click_log
from tests.processes import started

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="peaks are read from /proc")]
WIDTH, LIMIT = 1000, 600 * 10**6
# With the MB that the manual allows the driver beside workers, to which the limit does not apply.
COMMANDS = {
    "fit DATA model --method fld": 600,
    "fit DATA model --method fld --k 64 --refine 2 --scale standard": 600,
    "fit DATA model --method kfld --k 128": 600,
    "fit DATA model --method svm": 600,
    "fit DATA model --method logistic": 600,
    "fit DATA model --method svm --k 128": 600,
    "fit DATA model --method svm --k 16 --kernel rbf --max-time 3m": 1500,
    "project DATA projected --k 20 --projection pca": 600,
    "cluster DATA clusters.parquet --clusters 8": 600,
    "neighbours DATA queries.npy neighbours.csv": 600,
}


@pytest.fixture(scope="module")
def stores(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("stores"), da.random.default_rng(0)
    for name, size in ("small", LIMIT), ("large", 10 * LIMIT):
        y = rng.integers(0, 2, size // (4 * WIDTH), chunks=8192)
        X = rng.random((len(y), WIDTH), dtype=np.float32, chunks=(8192, -1))
        ingest(X + (y[:, None] * (np.arange(WIDTH) % 2)).astype(np.float32), folder / name, y=y)
    np.save(folder / "queries.npy", X[:100].compute())
    yield folder
    shutil.rmtree(folder)


def peaks(line):
    """Of the driver and of its largest child, in MB; and a fit's results.

    They are the system's own records. Looks at the present size would now and then miss a short peak of 100 MB.
    """
    most, fits = {}, line.startswith("fit")
    with started(f"{line} --overwrite{' --json' * fits}", stderr=None) as process:
        while process.poll() is None:
            with suppress(psutil.Error, OSError):
                for own in process, *process.children(recursive=True):
                    if found := re.search(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{own.pid}/status").read_text()):
                        most[own.pid] = int(found[1]) * 1024 / 1e6
            time.sleep(0.02)
        assert process.returncode == 0
        facts = json.load(process.stdout) if fits else {}
    return np.array([most.pop(process.pid), max(most.values(), default=1)]), facts


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize("cluster", ["--workers 1", ""], ids=["worker", "threads"])
def test_memory_does_not_grow_with_the_rows(stores, command, cluster, monkeypatch):
    monkeypatch.chdir(stores)
    _, (small, _), (large, facts) = (  # the first may compile, which takes memory
        peaks(f"{command.replace('DATA', own)} {cluster} --memory-limit {LIMIT}") for own in ("small", "small", "large")
    )
    print(f"driver and worker: {small.round()} MB, then {large.round()} MB")
    assert facts.get("converged", True)
    driver, worker = large
    assert driver < (COMMANDS[command] if cluster else LIMIT / 1e6)
    assert worker < LIMIT / 1e6
    assert (large <= 1.2 * small).all()


def test_memory_does_not_grow_with_wide_sparse_rows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X, y = click_log(6_000_000, hash_bits=22)
    ingest(X[:600_000], "small", y=y[:600_000]), ingest(X, "large", y=y)
    del X
    _, (small, _), (large, facts) = (
        peaks(f"fit {own} model --C 0.1 --workers 2 --memory-limit 1200MB") for own in ("small", "small", "large")
    )
    print(f"driver and worker: {small.round()} MB, then {large.round()} MB")
    assert facts["converged"]
    assert (large <= 1.2 * small).all()
