"""The linear models at full scale. Ours read a store, to a gap of 1e-4; peers get the rows in memory."""

import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from time import process_time
from typing import Any

import numpy as np
import scipy.sparse as sp
from dask.system import CPU_COUNT
from scipy.special import logsumexp
from sklearn import linear_model

from rpdask import Dataset, LogisticRegression, SamplingSVC, ingest
from workflows.benchmarks import workloads
from workflows.benchmarks.stores import workers
from workflows.benchmarks.timing import best_time, judge, report, require

_BATCH = 50_000


def objective(model: Any, X: Any, y: np.ndarray, C: float, hinge: bool) -> float:
    W, total = np.asarray(model.coef_, float).reshape(-1, X.shape[1]), 0.0
    for start in range(0, len(y), _BATCH):
        scores, own = X[start : start + _BATCH] @ W.T + np.ravel(model.intercept_), y[start : start + _BATCH]
        if hinge:
            signs = np.where(own[:, None] == np.arange(y.max() + 1)[-len(W) :], 1, -1)
            total += np.maximum(0, 1 - signs * scores).sum()
        else:
            scores = np.hstack([0 * scores, scores]) if len(W) == 1 else scores
            total += (logsumexp(scores, axis=1) - scores[np.arange(len(own)), own]).sum()
    return np.square(W).sum() / 2 + C * total


@contextmanager
def _stored(X: Any, y: np.ndarray) -> Iterator[Dataset]:
    with tempfile.TemporaryDirectory() as folder:
        yield ingest(X, Path(folder, "store"), y=y)


def _ours(kind: type, store: Dataset, C: float, **settings: Any) -> tuple[float, Any]:
    with warnings.catch_warnings(action="ignore"):  # a few rounds on some rows, so that compiling is left out
        kind(C, max_rounds=12).fit(store[np.arange(min(len(store), _BATCH))])
    seconds, model = best_time(partial(kind(C, random_state=0, **settings).fit, store), 2)
    require(model.converged_, f"{kind.__name__} did not converge")
    report(f"rpdask's {kind.__name__}", seconds, remark=f"{len(model.history_)} rounds, gap {model.duality_gap_:.0e}")
    return seconds, model


def _theirs(name: str, peer: Any, ours: Any, X: Any, y: np.ndarray) -> tuple[float, float]:
    """Its time, and how far its objective lies above ours."""
    with warnings.catch_warnings(action="ignore"):
        seconds, _ = best_time(partial(peer.fit, sp.csr_matrix(X) if sp.issparse(X) else X, y), 1)
    theirs, least = (objective(own, X, y, ours.C, isinstance(ours, SamplingSVC)) for own in (peer, ours))
    require(theirs / least - 1 >= -ours.duality_gap_, f"{name} found an objective below our lower bound")
    report(name, seconds, remark=f"objective {theirs / least - 1:+.3%} from ours")
    return seconds, theirs / least - 1


def _snap(name: str, C: float) -> Any:
    import snapml

    return getattr(snapml, name)(regularizer=1 / C, fit_intercept=True, n_jobs=CPU_COUNT)


def train_clicks() -> None:
    """6,000,000 rows of 30 hashed fields in 2^22 columns, C = 0.1"""
    X, y = workloads.clicks()
    with _stored(X, y) as store:
        seconds, svm = _ours(SamplingSVC, store, 0.1)
        theirs, excess = _theirs("Snap ML's SVM", _snap("SupportVectorMachine", 0.1), svm, X, y)
        judge("clicks, SVM / Snap ML", seconds, theirs, 4)
        judge("clicks, SVM to its objective / Snap ML", _ours(SamplingSVC, store, 0.1, tol=excess)[0], theirs, 15)
        seconds, model = _ours(LogisticRegression, store, 0.1)
        theirs, _ = _theirs("Snap ML's logistic regression", _snap("LogisticRegression", 0.1), model, X, y)
        judge("clicks, logistic / Snap ML", seconds, theirs, 5)


def train_embeddings() -> None:
    """500,000 x 1,024 float32 in 20 classes"""
    X, y = workloads.embeddings()
    with _stored(X, y) as store:
        seconds, svm = _ours(SamplingSVC, store, 1)
        theirs, _ = _theirs("Snap ML's SVM", _snap("SupportVectorMachine", 1), svm, X, y)
        judge("embeddings, SVM / Snap ML", seconds, theirs, 8)
        seconds, model = _ours(LogisticRegression, store, 1)
        theirs, _ = _theirs("scikit-learn's softmax", linear_model.LogisticRegression(), model, X, y)
        judge("embeddings, softmax / scikit-learn", seconds, theirs, 25)


def train_images() -> None:
    """500,000 shifted images of Fashion-MNIST"""
    X, y = workloads.images()
    with _stored(X, y) as store:
        seconds, model = _ours(LogisticRegression, store, 1)
        theirs, _ = _theirs("scikit-learn's softmax", linear_model.LogisticRegression(), model, X, y)
        judge("images, softmax / scikit-learn", seconds, theirs, 5)
        judge("images, SVM / scikit-learn's softmax", _ours(SamplingSVC, store, 1)[0], theirs, 3)


def train_on_workers() -> None:
    """the SVM on threads, and on one and two workers with room for the rows"""
    for make, C in (workloads.clicks, 0.1), (workloads.embeddings, 1):
        with _stored(*make()) as store:
            on_threads, times = _ours(SamplingSVC, store, C)[0], {}
            for count in 1, 2:
                with workers(count, "10GB"):
                    SamplingSVC(C).fit(store[np.arange(_BATCH)])  # the workers import and load compiled code
                    began = process_time()
                    times[count], model = best_time(partial(SamplingSVC(C, random_state=0).fit, store), 1)
                    share = (process_time() - began) / times[count]
                remark = f"{len(model.history_)} rounds; driver and scheduler busy {share:.0%} of the time"
                report(f"{count} worker(s)", times[count], on_threads, remark)
            judge(f"{make.__name__}, two workers / one", times[2], times[1], 1.8)
            judge(f"{make.__name__}, two workers / two threads", times[2], on_threads, 1 / 1.1)


BENCHMARKS = [train_clicks, train_embeddings, train_images, train_on_workers]
