"""How time and memory grow, and what the scheduler costs."""

import pickle
import tempfile
import tracemalloc
from collections.abc import Callable
from functools import partial
from pathlib import Path
from time import perf_counter, thread_time
from unittest.mock import patch
from warnings import catch_warnings

import dask.array as da
import numpy as np
from distributed import Client

from rpdask import CompressiveFLD, SamplingSVC, evaluate, ingest, open_dataset
from rpdask.engine import partitions
from rpdask.runtime import graph as scheduling
from rpdask.store import writer
from workflows.benchmarks.places import workers
from workflows.benchmarks.timing import best_time, report, require

BASE = {"rows": 50_000, "width": 1000, "k": 100, "classes": 4}


def _classes(n_rows: int, width: int, n_classes: int) -> tuple[da.Array, np.ndarray]:
    y, means = np.arange(n_rows) % n_classes, np.random.default_rng(0).normal(size=(n_classes, width)) * 6 / width**0.5
    X = da.random.default_rng(0).standard_normal((n_rows, width), dtype=np.float32, chunks=(2**22 // width, -1))
    shift = da.from_array(y, X.chunks[0]).map_blocks(
        means.astype("f4").__getitem__, new_axis=1, chunks=X.chunks, dtype="f4"
    )
    return X + shift, y


def growth() -> None:
    """on threads, from a store of 50,000 x 1,000 with 4 classes at k = 100; memory is the peak of NumPy's arrays"""
    for change in {}, *({name: 10 * size} for name, size in BASE.items()), {"classes": 2000}:
        sizes = BASE | change
        with tempfile.TemporaryDirectory() as folder:
            data = ingest(_classes(sizes["rows"], sizes["width"], sizes["classes"]), Path(folder) / "rows")
            fld, svm = (
                CompressiveFLD(sizes["k"], random_state=0),
                SamplingSVC(0.01, n_components=sizes["k"], random_state=0),
            )
            calls = {
                "FLD": partial(fld.fit, data),
                "evaluate": partial(evaluate, fld, data),
                "SVM": partial(svm.fit, data),
            }
            for name, call in list(calls.items())[: 2 if sizes["classes"] > 1000 else None]:  # the SVM takes minutes
                seconds, _ = best_time(call, 2)
                tracemalloc.start()
                call()
                peak = tracemalloc.get_traced_memory()[1]
                tracemalloc.stop()
                report(f"{name}, {change or 'base'}", seconds, remark=f"{peak / 1e6:.0f} MB")


def _overhead(client: Client, title: str, fit: Callable[[], object]) -> None:
    def clocks() -> np.ndarray:
        """The scheduler shares the driver's process, but has a thread of its own."""
        return np.array([perf_counter(), thread_time(), client.run_on_scheduler(thread_time)])

    with patch.object(scheduling, "run_graph", wraps=scheduling.run_graph) as run, catch_warnings(action="ignore"):
        started = clocks()
        fit()
        wall, driver, scheduler = clocks() - started
    graphs = [(call.args[5], call.args[1]) for call in run.call_args_list]
    share = 1e3 / sum(len(graph) for _, graph in graphs)
    report(title, wall, remark=f"ms a task: driver {driver * share:.2f}, scheduler {scheduler * share:.2f}")
    for name in dict(graphs):
        sizes = [(len(graph), len(pickle.dumps(graph)) / 1e6) for own, graph in graphs if own == name]
        n_tasks, megabytes = np.mean(sizes, axis=0)
        print(f"    {name}: {len(sizes)} graph(s) of {n_tasks:,.0f} tasks and {megabytes:.1f} MB")


def many_blocks() -> None:
    """20,000 blocks of 32 rows on 16 workers, so that nothing but overhead is left"""
    fld, svm = CompressiveFLD(None), SamplingSVC(random_state=0)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "rows"
        with patch.object(writer, "CHUNK_BYTES", 8192):
            ingest(_classes(640_000, 16, 2), path)
        tiny_spans = patch.multiple(
            partitions, _WANTED_PARTITIONS=10**6, _SMALLEST_SPAN=2048, _AMPLE_ROWS_PER_SUMMARY=0
        )
        with workers(16) as client, tiny_spans:
            client.run(__import__, "rpdask.solvers.linear.driver")
            _overhead(client, "FLD", lambda: fld.fit(open_dataset(path)))
            _overhead(client, "SVM", lambda: svm.fit(open_dataset(path)))
            require(svm.converged_, "the SVM did not converge")
            with patch.object(partitions, "_MOST_PARTITIONS", 10**6):
                _overhead(client, "FLD, with no limit on the tasks", lambda: fld.fit(open_dataset(path)))


BENCHMARKS = [growth, many_blocks]
