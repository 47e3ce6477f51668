"""The bytes that every other job sends, as hosts are added. On so few cores, their times say nothing."""

import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import rpdask
from workflows.benchmarks import workloads
from workflows.benchmarks.hosts import SCHEDULER, Network, Traffic, on_hosts

_CLUSTERS = (2, 1), (8, 1), (16, 1), (2, 4)  # hosts, and the threads of each
_KERNEL_ROWS = 20_000
_TUNING = "--method=logistic", "--scale=none", "--C=0.01,0.1"
_N_QUERIES = 100


def _prepare(folder: Path) -> None:
    """Write each kind of rows as a file and as a store, with a model."""
    from sklearn.datasets import dump_svmlight_file

    X, y = workloads.embeddings(150_000, width=512, n_classes=10)
    pd.DataFrame(X).rename(columns=str).assign(label=y).to_parquet(folder / "dense.parquet", row_group_size=5000)
    rpdask.ingest(X, folder / "dense", y=y)
    rpdask.save(rpdask.LogisticRegression().fit(X, y), folder / "dense.model")
    X, y = workloads.narrow_clicks(1_200_000)
    dump_svmlight_file(X, y, str(folder / "sparse.svm"))
    rpdask.ingest(X, folder / "sparse", y=y)
    rpdask.save(rpdask.LogisticRegression(0.1).fit(X, y), folder / "sparse.model")


def _command(*words: str | Path) -> None:
    line = [sys.executable, "-m", "rpdask", *words, "--overwrite", "--scheduler", SCHEDULER]
    subprocess.run(line, check=True, capture_output=True)


def _jobs(folder: Path, kind: str) -> dict[str, Callable[[], Any]]:
    store = rpdask.open_dataset(folder / kind)
    model = rpdask.load(folder / f"{kind}.model")
    file, label = (folder / "dense.parquet", "label") if kind == "dense" else (folder / "sparse.svm", None)
    few = store[np.arange(0, len(store), len(store) // _KERNEL_ROWS)]
    queries = store[np.arange(_N_QUERIES)].X.compute()
    return {
        "ingest": partial(rpdask.ingest, file, folder / "ingested", label=label, overwrite=True),
        "scaler": partial(rpdask.Scaler().fit, store),
        "FLD": partial(rpdask.CompressiveFLD(256, random_state=0).fit, store),
        "evaluate": partial(rpdask.evaluate, model, store),
        "predict": partial(_command, "predict", folder / f"{kind}.model", folder / kind, folder / "out.parquet"),
        "tuning": partial(_command, "fit", folder / kind, folder / "tuned", *_TUNING),
        "linear SVM": partial(rpdask.SamplingSVC(0.1, random_state=0).fit, store),
        "kernel SVM": partial(rpdask.SamplingSVC(kernel="rbf", max_rounds=5, random_state=0).fit, few),
        "PCA": partial(rpdask.PCA(10, random_state=0).fit, store),
        "k-means": partial(rpdask.KMeans(10, random_state=0).fit, store),
        "neighbours": lambda: rpdask.NearestNeighbors(random_state=0).fit(store).kneighbors(queries),
    }


def _measure_all(folder: Path, network: Network) -> dict[str, Traffic]:
    with warnings.catch_warnings(action="ignore"):
        jobs = {f"{name}, {kind}": job for kind in ("dense", "sparse") for name, job in _jobs(folder, kind).items()}
        return {name: network.measure(job)[1] for name, job in jobs.items()}


def other_jobs_on_hosts() -> None:
    """MB in all / through the driver's link / through the busiest worker's, on 300 MB of dense and of sparse rows"""
    with tempfile.TemporaryDirectory() as folder:
        _prepare(Path(folder))
        results = [on_hosts(partial(_measure_all, Path(folder)), *cluster) for cluster in _CLUSTERS]
    print(" " * 22 + "".join(f"{f'{n_hosts} hosts of {n_threads}':>22}" for n_hosts, n_threads in _CLUSTERS))
    for name in results[0]:
        print(f"  {name:20}" + "".join(f"{result[name]!s:>22}" for result in results))


BENCHMARKS = [other_jobs_on_hosts]
