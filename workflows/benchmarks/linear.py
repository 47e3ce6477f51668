"""The linear classifiers."""

import tempfile
import threading
from pathlib import Path
from time import perf_counter
from typing import Any

import dask.array as da
import numpy as np
import psutil
from sklearn.svm import LinearSVC

from rpdask import CompressiveFLD, SamplingSVC, ingest
from rpdask.engine.cluster import Cluster
from workflows.benchmarks.timing import best_time, report, require


def _objective(model: Any, X: Any, y: Any) -> float:
    w = model.coef_[0].astype(np.float64)
    return w @ w / 2 + np.maximum(0, 1 - np.where(y, 1, -1) * (X @ w + model.intercept_[0])).sum()


def tall_svm() -> None:
    """1,000,000 x 128 float32, two overlapping Gaussian classes, rows of about unit length, C = 1"""
    rng = np.random.default_rng(0)
    X, y = rng.standard_normal((1_000_000, 128), np.float32), rng.random(1_000_000) < 0.5
    X += np.where(y, 128**-0.5, -(128**-0.5))[:, None]
    X /= 128**0.5  # without this LinearSVC does not converge
    ours, model = best_time(lambda: SamplingSVC(random_state=0).fit(X, y))
    report("rpdask", ours, remark=f"{len(model.history_)} rounds, gap {model.duality_gap_:.0e}")
    seconds, peer = best_time(lambda: LinearSVC(loss="hinge", random_state=0).fit(X, y))
    excess = _objective(peer, X, y) / _objective(model, X, y) - 1
    require(0 <= excess < 0.01, f"the peer's objective is {excess:+.1e} from ours")
    report("LinearSVC", seconds, ours, f"objective {excess:.4%} above ours")


def _peak_child_memory(call: Any) -> tuple[float, Any, int]:
    peak, done = [0], threading.Event()

    def watch() -> None:
        while not done.wait(0.05):
            peak[0] = max(peak[0], *(child.memory_info().rss for child in psutil.Process().children(recursive=True)))

    threading.Thread(target=watch, daemon=True).start()
    started, result = perf_counter(), call()
    done.set()
    return perf_counter() - started, result, peak[0]


def large_store(n_features: int = 1536) -> None:
    """a 3 GB dense store, 500,000 x 1,536 float32, on two workers of 600 MB"""
    rng, n_rows = da.random.default_rng(0), 768_000_000 // n_features
    y = rng.integers(0, 2, n_rows, chunks=8_000_000 // n_features)
    X = rng.standard_normal((n_rows, n_features), dtype=np.float32, chunks=(y.chunks[0], -1))
    X += ((4 * y - 2) * n_features**-0.5).astype(np.float32)[:, None]
    with tempfile.TemporaryDirectory() as folder:
        data = ingest(X, Path(folder) / "rows", y=y)
        with Cluster(workers=2, memory_limit="600MB").running():
            for name, model in (
                ("FLD", CompressiveFLD()),
                ("SVM, k = 256", SamplingSVC(n_components=256)),
                ("SVM", SamplingSVC()),
            ):
                seconds, _, peak = _peak_child_memory(lambda model=model: model.set_params(random_state=0).fit(data))
                require(getattr(model, "converged_", True), f"{name} did not converge")
                report(name, seconds, remark=f"accuracy {model.score(data):.4f}, largest worker {peak / 1e6:.0f} MB")
