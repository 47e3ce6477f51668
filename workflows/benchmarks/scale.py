"""How time and memory grow, and what the scheduler costs."""

import pickle
import tempfile
import tracemalloc
from functools import partial
from pathlib import Path
from time import perf_counter, thread_time
from unittest.mock import patch

import dask.array as da
import numpy as np

from rpdask import CompressiveFLD, SamplingSVC, evaluate, ingest
from rpdask.engine import rows, scheduling
from workflows.benchmarks.stores import workers
from workflows.benchmarks.timing import best_time, report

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
            for name, call in calls.items():
                seconds, _ = best_time(call, 2)
                if seconds < 30:
                    tracemalloc.start()
                    call()
                peak = tracemalloc.get_traced_memory()[1]
                tracemalloc.stop()
                report(f"{name}, {change or 'base'}", seconds, remark=f"{peak / 1e6:.0f} MB" if peak else "")


def many_blocks() -> None:
    """20,000 blocks of 32 rows on 16 workers, so that nothing but overhead is left"""
    graphs, run_graph = [], scheduling.run_graph

    def counted(client, graph, *rest):
        graphs.append(graph)
        return run_graph(client, graph, *rest)

    with tempfile.TemporaryDirectory() as folder:
        data = ingest(_classes(640_000, 16, 2), Path(folder) / "rows")
        with (
            workers(16) as client,
            patch.object(scheduling, "run_graph", counted),
            patch.object(rows, "_WANTED_SPANS", 10**6),
        ):
            client.run(__import__, "rpdask.estimators.loops.linear_svm")
            for title, limit in ("one task a block", 10**6), ("as shipped", rows._MOST_SPANS):
                with patch.multiple(rows, _SMALLEST_SPAN=2048, _MOST_SPANS=limit):
                    for name, model in {"FLD": CompressiveFLD(8), "SVM": SamplingSVC(random_state=0, tol=1e-2)}.items():
                        graphs.clear()
                        started = perf_counter(), thread_time(), client.run_on_scheduler(thread_time)
                        model.fit(data)
                        wall, driver, scheduler = np.subtract(
                            (perf_counter(), thread_time(), client.run_on_scheduler(thread_time)), started
                        )
                        tasks, size = sum(map(len, graphs)), sum(len(pickle.dumps(graph)) for graph in graphs)
                        costs = f"ms a task: driver {1e3 * driver / tasks:.2f}, scheduler {1e3 * scheduler / tasks:.2f}"
                        report(
                            f"{name}, {title}",
                            wall,
                            remark=f"{len(graphs)} graphs, {tasks:,} tasks, {size / 1e6:.1f} MB; {costs}",
                        )


BENCHMARKS = [growth, many_blocks]
