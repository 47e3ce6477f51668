"""Where the rows lie, and what runs the work. A store on workers is the main case, and an array the last."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import dask
import numpy as np
from dask.system import CPU_COUNT
from distributed import Client, LocalCluster

from rpdask import Dataset, ingest
from rpdask.runtime.resources import reuse_freed_blocks
from workflows.benchmarks.timing import best_time, report

ROOMY = "10GB"  # a worker then keeps the rows of any benchmark in memory


@contextmanager
def workers(count: int, memory_limit: str = "1GB") -> Iterator[Client]:
    """Start workers of one thread each, with the allocator that the command gives its own."""
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
    settings = {"n_workers": count, "threads_per_worker": 1, "memory_limit": memory_limit, "silence_logs": 50}
    quiet = dask.config.set({"distributed.worker.profile.enabled": False, "distributed.admin.tick.interval": "1s"})
    with quiet, LocalCluster(**settings, **loopback) as cluster, Client(cluster) as client:
        client.run(lambda dask_worker: reuse_freed_blocks(dask_worker))
        yield client


@contextmanager
def stored(X: Any, y: np.ndarray | None = None) -> Iterator[Dataset]:
    with tempfile.TemporaryDirectory() as folder:
        yield ingest(X, Path(folder, "store"), y=y)


def on_workers(call: Callable[[], Any]) -> tuple[float, Any]:
    """As `best_time`, with a worker for each core. The first call, in which they import, does not count."""
    with workers(CPU_COUNT, ROOMY):
        call()
        return best_time(call)


def everywhere(fit: Callable[..., Any], X: Any, y: np.ndarray) -> tuple[float, list[Any]]:
    """``fit`` of a cached store on workers and on threads, and of the array. Gives its time, and all results."""
    with stored(X, y) as store:
        runs = on_workers(partial(fit, store)), best_time(partial(fit, store)), best_time(partial(fit, X, y))
    seconds, results = zip(*runs, strict=True)
    for place, own in zip(("a store on workers", "a store on threads", "an array"), seconds, strict=True):
        report(f"rpdask, {place}", own)
    return seconds[-1], list(results)
