"""A fit to rows that do not fit in memory, and that lie behind a slow link to an S3 endpoint on this machine."""

import logging
import os
import socket
import tempfile
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from multiprocessing import get_context
from pathlib import Path
from time import monotonic, perf_counter, sleep
from typing import Any

import dask
import dask.array as da
import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse as sp
from sklearn.linear_model import SGDClassifier
from sklearn.metrics import log_loss

from rpdask import LogisticRegression, ingest, open_dataset
from workflows.benchmarks import workloads
from workflows.benchmarks.timing import report

_BYTES_A_SECOND = 200e6 / 8
_PIECE_BYTES = 2**24
_N_ROWS = 6_000_000
_N_TEST_ROWS = 300_000
_LIMIT = 1500 * 10**6  # about the size of the rows in memory
_C = 0.1
_BATCH = 100_000
_STORE = "s3://bucket/clicks.zarr"
_CACHE = "s3://bucket/clicks.cache"


def _serve(listener: socket.socket, n_sent: Any) -> None:
    """Answer as S3 does. All downloads share one link."""
    from moto.server import DomainDispatcherApplication, create_backend_app
    from werkzeug.serving import make_server

    moto = DomainDispatcherApplication(create_backend_app)
    link_is_free_at = 0.0

    def throttled(environ: dict[str, Any], start_response: Any) -> Iterator[bytes]:
        nonlocal link_is_free_at
        body = b"".join(moto(environ, start_response))
        for start in range(0, len(body), _PIECE_BYTES):
            piece = body[start : start + _PIECE_BYTES]
            with n_sent.get_lock():
                n_sent.value += len(piece)
                arrival = link_is_free_at = max(link_is_free_at, monotonic()) + len(piece) / _BYTES_A_SECOND
            sleep(max(0.0, arrival - monotonic()))
            yield piece

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    make_server(*listener.getsockname(), throttled, threaded=True, fd=listener.fileno()).serve_forever()


@contextmanager
def _endpoint() -> Iterator[Any]:
    """Point this process at a server of its own, and yield the count of the bytes that it has sent."""
    context = get_context("spawn")
    n_sent = context.Value("q", 0)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        os.environ.update(
            AWS_ENDPOINT_URL=f"http://127.0.0.1:{listener.getsockname()[1]}",
            AWS_ACCESS_KEY_ID="dummy",
            AWS_SECRET_ACCESS_KEY="dummy",
            AWS_DEFAULT_REGION="us-east-1",
            AWS_EC2_METADATA_DISABLED="true",
        )
        server = context.Process(target=_serve, args=(listener, n_sent))
        server.start()
        try:
            fsspec.filesystem("s3").mkdir("bucket")
            yield n_sent
        finally:
            server.kill()


def _for_scikit_learn(block: Any) -> sp.csr_matrix:
    rows = block.tocsr()
    return sp.csr_matrix((rows.data, rows.indices.astype(np.int32), rows.indptr.astype(np.int32)), rows.shape)


def _write_for_wabbit(X: Any, y: np.ndarray, path: Path) -> None:
    """Its features are the columns' numbers. The few entries of 2 count as 1."""
    with path.open("w") as out:
        for start in range(0, len(y), _BATCH):
            rows = X[start : start + _BATCH]
            columns = pa.ListArray.from_arrays(rows.indptr, pa.array(rows.indices).cast(pa.string()))
            lines = zip(2 * y[start : start + _BATCH] - 1, pc.binary_join(columns, " ").to_pylist(), strict=True)
            out.writelines(f"{label} | {features}\n" for label, features in lines)


def _wabbit(options: str) -> None:
    from vowpalwabbit import Workspace

    Workspace(f"{options} --loss_function logistic --quiet").finish()


def _time_wabbit(X: Any, y: np.ndarray, folder: Path, show: Callable[[str, float, np.ndarray], None]) -> None:
    """It gets its own binary cache at the endpoint, and is taken to learn while that arrives."""
    _write_for_wabbit(X[:_N_ROWS], y[:_N_ROWS], folder / "train")
    _write_for_wabbit(X[_N_ROWS:], y[_N_ROWS:], folder / "test")
    _wabbit(f"-d {folder}/train --cache_file {folder}/cache -b 22 --noop")
    fsspec.filesystem("s3").put_file(folder / "cache", _CACHE)
    started = perf_counter()
    fsspec.filesystem("s3").get_file(_CACHE, folder / "cache")
    download = perf_counter() - started
    for rate in 0.05, 0.1, 0.2, 0.5:
        started = perf_counter()
        _wabbit(f"-d {os.devnull} --cache_file {folder}/cache -b 22 -l {rate} -f {folder}/model")
        seconds = max(download, perf_counter() - started)
        _wabbit(f"-d {folder}/test -t -i {folder}/model --link logistic -p {folder}/chances")
        show(f"Vowpal Wabbit, one pass at a rate of {rate}", seconds, np.loadtxt(folder / "chances"))


def train_over_a_slow_link() -> None:
    """logistic regression on 6,000,000 clicks at an S3 endpoint, over 200 Mbit/s and under 1,500 MB"""
    from dask_ml.wrappers import Incremental

    X, y = workloads.clicks(_N_ROWS + _N_TEST_ROWS)
    with _endpoint() as n_sent, tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):

        def show(name: str, seconds: float, chances: np.ndarray) -> None:
            loss = log_loss(y[_N_ROWS:], chances)
            report(name, seconds, remark=f"log loss {loss:.5f}, {n_sent.value / 1e6:.0f} MB received")

        def timed(name: str, fit: Callable[[Any], Any]) -> None:
            n_sent.value = 0
            started = perf_counter()
            with dask.config.set({"rpdask.memory-limit": _LIMIT}):
                model = fit(open_dataset(_STORE))
            show(name, perf_counter() - started, np.asarray(model.predict_proba(X[_N_ROWS:]))[:, 1])

        def fit_dask_ml(store: Any, rate: float) -> Any:
            peer = SGDClassifier("log_loss", alpha=1 / (_C * _N_ROWS), learning_rate="constant", eta0=rate)
            labels = da.from_array(y[:_N_ROWS], store.X.chunks[:1])
            rows = store.X.map_blocks(_for_scikit_learn, meta=sp.csr_matrix((0, 0)))
            return Incremental(peer).fit(rows, labels, classes=[0, 1]).estimator_

        LogisticRegression(_C).fit(X[_N_ROWS:], y[_N_ROWS:])  # compiles
        ingest(X[:_N_ROWS], _STORE, y=y[:_N_ROWS])
        timed("rpdask, to a gap of 1e-4", LogisticRegression(_C, random_state=0).fit)
        for rate in 0.003, 0.01, 0.03:
            timed(f"dask-ml, one pass of SGD at a rate of {rate}", lambda store, rate=rate: fit_dask_ml(store, rate))
        n_sent.value = 0
        _time_wabbit(X, y, Path(folder), show)


BENCHMARKS = [train_over_a_slow_link]
