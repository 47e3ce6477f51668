"""From a store of 3 GB, 500,000 x 1,536 float32, with two overlapping Gaussian classes."""

import tempfile
import warnings
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import dask.array as da
import numpy as np
from dask.system import CPU_COUNT
from sklearn.linear_model import SGDClassifier

from rpdask import CompressiveFLD, Dataset, SamplingSVC, ingest
from workflows.benchmarks.places import workers
from workflows.benchmarks.timing import best_time, evict, judge, report, require

WIDTH, BLOCK_ROWS = 1536, 4096


def _rows(n_rows: int, seed: int) -> tuple[Any, Any]:
    rng = da.random.default_rng(seed)
    y = rng.integers(0, 2, n_rows, chunks=BLOCK_ROWS)
    X = rng.standard_normal((n_rows, WIDTH), dtype=np.float32, chunks=(BLOCK_ROWS, -1))
    return X + ((2 * y - 1) * WIDTH**-0.5).astype(np.float32)[:, None], y


@contextmanager
def _store() -> Iterator[tuple[Dataset, Path]]:
    with tempfile.TemporaryDirectory() as folder:
        yield ingest(_rows(500_000, 0), path := Path(folder) / "rows"), path


def _read(folder: Path) -> None:
    def read_some(files: list[Path]) -> None:
        buffer = bytearray(16 * 2**20)
        for file in files:
            with file.open("rb", buffering=0) as opened:
                opened.readinto(buffer)

    files = sorted(folder.rglob("c.*"))
    with ThreadPoolExecutor(CPU_COUNT) as pool:
        list(pool.map(read_some, [files[first::CPU_COUNT] for first in range(CPU_COUNT)]))


def fld_pass() -> None:
    """one FLD pass at k = 256, beside reading the files and doing nothing"""
    with _store() as (data, folder):
        fit = partial(CompressiveFLD(256, random_state=0).fit, data)
        for where, prepare in ("file cache", lambda _: None), ("disk", evict):
            ours, limit = (
                min((prepare(folder), best_time(call, 1))[1][0] for _ in range(3))
                for call in (fit, partial(_read, folder))
            )
            report(f"rpdask, from the {where}", ours)
            report(f"limit: reading from the {where}", limit, ours)
            judge(f"FLD pass / reading the {where}", ours, limit, 1 / 1.5)


def two_workers() -> None:
    """the FLD at k = 1,024 on one worker and on two"""
    with _store() as (data, _):
        times = []
        for count in 1, 2:
            with workers(count):
                times.append(min(best_time(partial(CompressiveFLD(random_state=0).fit, data), 1)[0] for _ in range(3)))
            report(f"{count} of one thread", times[-1])
        judge("two workers / one", times[1], times[0], 1.8)


def larger_than_memory() -> None:
    """on two workers of 1 GB, to the same accuracy on 50,000 other rows"""
    X_test, y_test = da.compute(*_rows(50_000, 1))
    with _store() as (data, folder), warnings.catch_warnings(action="ignore"):
        ours = {}
        with workers(2):
            CompressiveFLD(None).fit(X_test, y_test), SamplingSVC().fit(X_test[:500], y_test[:500])  # they import
            for name, model in {"FLD": CompressiveFLD(None), "SVM": SamplingSVC(1e-4, random_state=0)}.items():
                seconds, _ = best_time(partial(model.fit, data))
                report(f"rpdask {name}", seconds, remark=f"accuracy {model.score(X_test, y_test):.4f}")
                ours[name] = seconds, model.score(X_test, y_test)
        if not find_spec("dask_ml"):
            return
        from dask_ml.linear_model import LogisticRegression
        from dask_ml.wrappers import Incremental

        X = da.from_zarr(folder / "X", chunks=(BLOCK_ROWS, WIDTH))
        y, (fastest, accuracy), times = da.from_array(data.y.compute(), BLOCK_ROWS), min(ours.values()), []
        averaged = SGDClassifier("log_loss", learning_rate="constant", eta0=1e-3, average=True, random_state=0)
        for name, fit in {
            "Incremental, averaged SGD": lambda: Incremental(averaged).fit(X, y, classes=[0, 1]),
            "LogisticRegression, 3 steps of L-BFGS": lambda: LogisticRegression(solver="lbfgs", max_iter=3).fit(X, y),
        }.items():
            with workers(2) as client:  # its own, since it needs all their memory
                client.run(lambda: bool(import_module("dask_ml.wrappers")))
                seconds, peer = best_time(fit)
                theirs = np.mean(np.asarray(peer.predict(X_test)) == y_test)
            require(theirs < accuracy + 0.003, f"{name} is more accurate")
            report(f"dask-ml {name}", seconds, fastest, f"accuracy {theirs:.4f}")
            times += [seconds] * bool(theirs > accuracy - 0.003)
        report("limit: reading from the file cache", best_time(partial(_read, folder))[0], fastest)
        if times:
            judge("larger than memory / dask-ml", fastest, min(times), 10)


BENCHMARKS = [fld_pass, two_workers, larger_than_memory]
