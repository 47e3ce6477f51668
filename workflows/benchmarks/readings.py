"""How often a fit reads a store that does not fit in its memory."""

import tempfile
import warnings
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from multiprocessing import get_context
from pathlib import Path
from time import perf_counter
from typing import Any, NamedTuple

import dask
import numpy as np

from rpdask import LogisticRegression, SamplingSVC, ingest, open_dataset
from workflows.benchmarks import workloads
from workflows.benchmarks.places import workers
from workflows.benchmarks.probes import bytes_read, peak_bytes
from workflows.benchmarks.timing import report, require

_LIMIT = 700 * 10**6


class _Case(NamedTuple):
    workload: str
    n_rows: int
    is_sorted: bool = False
    limits: tuple[int, ...] = (_LIMIT,)
    """Of the process on threads, and of each of two workers."""
    C: float = 1.0


_CASES = [
    _Case("embeddings", 85_000),
    _Case("embeddings", 170_000),
    _Case("embeddings", 700_000),
    _Case("embeddings", 700_000, is_sorted=True),
    _Case("embeddings", 1_700_000),
    _Case("images", 950_000),
    _Case("clicks", 6_000_000, limits=(1500 * 10**6, 3000 * 10**6), C=0.1),  # its model alone takes 300 MB
    _Case("narrow_clicks", 11_000_000, C=0.1),
    _Case("narrow_clicks", 27_000_000, C=0.1),
]


def _fit(model: Any, path: Path, limit: int, on_workers: bool) -> tuple[float, int, int]:
    """Return the seconds, the bytes read, and the peak memory of the largest process that runs tasks."""
    with ExitStack() as stack:
        if on_workers:
            client = stack.enter_context(workers(2, str(limit)))
            client.run(__import__, "rpdask.solvers.linear.driver")
        else:
            stack.enter_context(dask.config.set({"rpdask.memory-limit": limit}))

        def measured(function: Any) -> list[int]:
            return list(client.run(function).values()) if on_workers else [function()]

        before = sum(measured(bytes_read))
        started = perf_counter()
        with warnings.catch_warnings(action="ignore"):
            model.fit(open_dataset(path))
        seconds = perf_counter() - started
        require(model.converged_, "the fit did not converge")
        return seconds, sum(measured(bytes_read)) - before, max(measured(peak_bytes))


def _store(case: _Case, path: Path) -> int:
    """Return its size."""
    X, y = getattr(workloads, case.workload)(case.n_rows)
    order = np.argsort(y, kind="stable") if case.is_sorted else slice(None)
    ingest(X[order], path, y=y[order], compression="none")
    return sum(file.stat().st_size for file in path.rglob("*") if file.is_file())


def read_beyond_memory() -> None:
    """default fits to uncompressed stores, each in a new process, on two threads and on two workers"""
    for case in _CASES:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "store")
            size = _store(case, path)
            for limit in case.limits:
                print(
                    f" {case.n_rows:,} {case.workload}{', sorted' * case.is_sorted}: {size / limit:.1f} times the limit"
                )
                for on_workers in False, True:
                    for kind in LogisticRegression, SamplingSVC:
                        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
                            job = pool.submit(_fit, kind(case.C, random_state=0), path, limit, on_workers)
                            seconds, n_read, peak = job.result()
                        remark = f"{n_read / size:.1f} readings, {peak / 1e6:.0f} MB"
                        report(f"{kind.__name__} on {'workers' if on_workers else 'threads'}", seconds, remark=remark)


BENCHMARKS = [read_beyond_memory]
