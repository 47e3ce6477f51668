"""The RBF SVM on tall, narrow rows, beside Intel's."""

import tempfile
from collections.abc import Iterator
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.datasets import load_svmlight_files
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler

from rpdask import SamplingSVC, ingest, load
from workflows import datasets
from workflows.benchmarks.places import everywhere
from workflows.benchmarks.processes import run_module
from workflows.benchmarks.timing import best_time, judge, report, require


class Task(NamedTuple):
    X: Any
    y: Any
    X_test: Any
    y_test: Any
    settings: dict[str, float]


def covertype() -> Task:
    table = pd.read_csv(datasets.folder() / "kernel/covertype_93k.csv.gz").sample(frac=1, random_state=0)
    y = table.pop("Cover_Type").to_numpy() == 2
    X = np.ascontiguousarray(table, np.float32)
    return Task(X[:75_000], y[:75_000], X[75_000:], y[75_000:], {"C": 32, "gamma": 32})


def _larger_part_first(name: str) -> list[Any]:
    X, y, X_test, y_test = load_svmlight_files(
        [datasets.folder() / f"kernel/{name}.{part}.svm.gz" for part in ("test", "train")], dtype=np.float32
    )
    return [X.toarray(), y, X_test.toarray(), y_test]


def cod_rna() -> Task:
    X, y, X_test, y_test = _larger_part_first("cod_rna")
    scaler = StandardScaler().fit(X)
    return Task(scaler.transform(X), y, scaler.transform(X_test), y_test, {"C": 8, "gamma": 0.25})


def ijcnn1() -> Task:
    return Task(*_larger_part_first("ijcnn1"), {"C": 32, "gamma": 2})


def tall_kernel_svm() -> None:
    """exact, in cells, and predicting, on three real sets"""
    from sklearnex.svm import SVC as IntelSVC

    for task in covertype, cod_rna, ijcnn1:
        X, y, X_test, y_test, settings = task()
        name = task.__name__
        print(f" {name}")
        theirs, intel = best_time(partial(IntelSVC(**settings, cache_size=8000).fit, X, y), 1)
        theirs_to_predict, right = best_time(partial(intel.predict, X_test))
        report("Intel's SVC", theirs, remark=f"accuracy {np.mean(right == y_test):.4f}")
        for kind, n_cells, goal in ("cells", "auto", 40), ("exact", None, 5):
            svm = partial(SamplingSVC, **settings, kernel="rbf", n_cells=n_cells, random_state=0)
            ours, models = everywhere(lambda *rows, svm=svm: svm().fit(*rows), X, y)
            seconds, found = best_time(partial(models[-1].predict, X_test))
            report(f"{kind}: predicting", seconds, remark=f"accuracy {np.mean(found == y_test):.4f}")
            judge(f"{name}, {kind} / Intel", ours, theirs, goal)
        require(np.mean(found == right) > 0.995, "the exact SVM predicts as Intel's does")
        judge(f"{name}, predicting / Intel", seconds, theirs_to_predict, 2)


def _tables() -> Iterator[tuple[str, Any, Any]]:
    for name in "magic", "shuttle":
        table = pd.read_csv(datasets.folder() / f"kernel/{name}.csv.gz")
        yield name, table.drop(columns="target").to_numpy(np.float32), table["target"].to_numpy()
    for task in covertype, cod_rna, ijcnn1:
        yield task.__name__, *task()[:2]


def kernel_settings() -> None:
    """the command with no gamma or C on 10,000 rows, beside the setting of a grid that is best on the test rows"""
    for name, X, y in _tables():
        X, X_test, y, y_test = train_test_split(X, y, train_size=10_000, random_state=0)
        with tempfile.TemporaryDirectory() as folder:
            np.savez(file := Path(folder, "train.npz"), X=X, y=y)
            run = run_module("rpdask", "fit", file, Path(folder, "model"), "--kernel", "rbf", "--json")
            scaler, found = load(Path(folder, "model"))
        X, X_test = scaler.transform(X), scaler.transform(X_test)
        grid = product((1, 10, 100, 1000), 2.0 ** np.arange(-5, 8) / X.shape[1] / X.var())
        svms = (SamplingSVC(C, kernel="rbf", gamma=gamma, tol=0.01, random_state=0) for C, gamma in grid)
        best = max(svm.fit(X, y).score(X_test, y_test) for svm in svms)
        report(name, run.seconds, remark=f"accuracy {found.score(X_test, y_test):.4f}; the grid's best {best:.4f}")


def _checkerboard(n_rows: int) -> tuple[Any, Any]:
    """Ten columns, of which three tell the class; a twentieth of the labels are flipped."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, 10)).astype(np.float32)
    return X, (np.floor(X[:, :3]).sum(axis=1) % 2 == 1) ^ (rng.random(n_rows) < 0.05)


def growing_cells() -> None:
    """the command on 500,000 and on 5,000,000 generated rows, under a limit of 2 GB"""
    times = []
    for n_rows in 500_000, 5_000_000:
        with tempfile.TemporaryDirectory() as folder:
            ingest(_checkerboard(n_rows), store := Path(folder, "rows.zarr"))
            flags = "--kernel rbf --cells auto --scale none --C 1 --gamma 0.3 --memory-limit 2GB --json"
            run = run_module("rpdask", "fit", store, Path(folder, "model"), *flags.split())
        times.append(run.seconds)
        sizes = f"{run.peak_bytes / 1e6:.0f} MB; model {run.facts['model_bytes'] / 1e6:.0f} MB"
        report(f"{n_rows:,} rows", run.seconds, remark=sizes)
    judge("ten times the rows", times[1] / 10, times[0], 1)


BENCHMARKS = [tall_kernel_svm, kernel_settings, growing_cells]
