"""Single passes over a cached store, on threads and on workers, beside one product of the same rows in memory."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from dask.system import CPU_COUNT

from rpdask import CompressiveFLD, Scaler, evaluate
from workflows.benchmarks import workloads
from workflows.benchmarks.places import stored, workers
from workflows.benchmarks.timing import best_time, judge, report, require


def _race(product: Callable[[], Any], passes: dict[str, tuple[Callable[[], Any], float]]) -> None:
    """Each pass gives some numbers, which must be the same on workers; and has a goal, in products."""
    report("one product", unit := best_time(product, 10)[0])
    on_threads = {name: best_time(run, 10) for name, (run, _) in passes.items()}
    with workers(CPU_COUNT, "4GB"):
        on_workers = {name: best_time(run, 10) for name, (run, _) in passes.items()}
    with workers(CPU_COUNT, "990MB"):  # just too small for rpdask to change their allocator
        for name, (run, _) in passes.items():
            report(f"{name}, with Dask's malloc settings", best_time(run, 10)[0], on_workers[name][0])
    for name, (_, goal) in passes.items():
        (here, expected), (there, found) = on_threads[name], on_workers[name]
        require(np.allclose(found, expected), f"{name} differs on workers")
        report(f"{name}, on threads", here, remark=f"{here / unit:.2f} products")
        report(f"{name}, on workers", there, here, f"{there / unit:.2f} products")
        judge(f"{name} / a product", here, unit, 1 / goal)
        judge(f"{name}, on workers / on threads", there, here, 1 / 1.05)


def dense_passes() -> None:
    """the embeddings: the FLD at k = 256, and evaluating it. The product is NumPy's, with 20 columns."""
    X, y = workloads.embeddings()
    W = np.random.default_rng(0).standard_normal((X.shape[1], 20), np.float32)
    with stored(X, y) as store:
        model = CompressiveFLD(256, random_state=0).fit(store)
        require(np.isclose(evaluate(model, store).accuracy, np.mean(model.predict(X) == y)), "the accuracy")
        passes = {
            "FLD": (lambda: CompressiveFLD(256, random_state=0).fit(store).coef_, 1.5),
            "evaluate": (lambda: evaluate(model, store).roc_auc, 1.5),
        }
        _race(partial(np.matmul, X, W), passes)


def sparse_passes() -> None:
    """the clicks: a scaler's pass. The product is SciPy's, with a vector."""
    X, y = workloads.clicks()
    with stored(X, y) as store:
        row = X[:1]
        passes = {
            f"scaler {kind}": (lambda kind=kind: Scaler(kind).fit(store).transform(row).data, 1)
            for kind in ("standard", "maxabs", "tfidf")
        }
        _race(partial(X.dot, np.ones(X.shape[1], np.float32)), passes)


BENCHMARKS = [dense_passes, sparse_passes]
