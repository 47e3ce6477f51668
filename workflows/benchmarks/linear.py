"""The linear SVM, with C = 1. Every peer minimises the hinge loss, and stops at its own default tolerance."""

import warnings
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from timeit import repeat
from typing import Any

import numpy as np
import scipy.sparse as sp
from dask.system import CPU_COUNT
from sklearn.svm import LinearSVC

from rpdask import RandomProjection, SamplingSVC, Scaler
from workflows import datasets, fashion_mnist
from workflows.benchmarks.timing import best_time, judge, memory_limit, report, require

Weights = tuple[np.ndarray, np.ndarray]


def _of(model: Any, X: Any, y: Any) -> Weights:
    with warnings.catch_warnings(action="ignore"):
        return model.fit(X, y).coef_, model.intercept_


def _snap(X: Any, y: Any) -> Weights:
    from snapml import SupportVectorMachine

    return _of(SupportVectorMachine(regularizer=1.0, fit_intercept=True, n_jobs=CPU_COUNT), X, y)


def _liblinear(X: Any, y: Any) -> Weights:
    from liblinear.liblinearutil import train

    model = train(y.astype(float), X, f"-s 3 -c 1 -B 1 -m {CPU_COUNT} -q")
    order, width = np.argsort(model.get_labels()), X.shape[1] + 1
    W = np.ctypeslib.as_array(model.w, (width, len(order) if len(order) > 2 else 1)).T
    W = W[order] if len(order) > 2 else W * (1 if order[0] else -1)
    return W[:, :-1], W[:, -1]


PEERS: dict[str, Callable[[Any, Any], Weights]] = {"LinearSVC": partial(_of, LinearSVC(loss="hinge", random_state=0))}
PEERS |= {"Snap ML": _snap} if find_spec("snapml") else {}
PEERS |= {"multicore LIBLINEAR": _liblinear} if find_spec("liblinear") else {}


def _objective(weights: Weights, X: Any, y: Any) -> float:
    W, classes = np.asarray(weights[0], float).reshape(-1, X.shape[1]), np.unique(y)
    signs = np.where(y[:, None] == classes[-len(W) :], 1, -1)
    return np.square(W).sum() / 2 + np.maximum(0, 1 - signs * (X @ W.T + np.ravel(weights[1]))).sum()


def _race(X: Any, y: Any) -> tuple[float, dict[str, float]]:
    ours, model = best_time(partial(SamplingSVC(random_state=0).fit, X, y))
    report("rpdask", ours, remark=f"{len(model.history_)} rounds, gap {model.duality_gap_:.0e}")
    least, times = _objective((model.coef_, model.intercept_), X, y), {}
    for name, fit in PEERS.items():
        # Each gets the rows in the form that it reads fastest.
        rows = sp.csr_matrix(X, dtype=float) if "LIBLINEAR" in name else sp.csr_matrix(X) if sp.issparse(X) else X
        times[name], weights = best_time(partial(fit, rows, y))
        excess = _objective(weights, X, y) / least - 1
        require(-model.duality_gap_ <= excess, f"the objective of {name} is {excess:+.1e} from ours")
        report(name, times[name], ours, f"objective {excess:+.4%} from ours")
    memory_limit(X.data.nbytes + X.indices.nbytes if sp.issparse(X) else X.nbytes, ours)
    return ours, times


def _dense_race(work: str, X: Any, y: Any) -> None:
    ours, times = _race(X, y)
    judge(f"{work} / LinearSVC", ours, times.pop("LinearSVC"), 20)
    if times:
        judge(f"{work} / {min(times, key=times.get)}", ours, min(times.values()), 5)


def tall_rows(n_rows: int = 1_000_000, n_features: int = 128) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    X, y = rng.standard_normal((n_rows, n_features), np.float32), rng.integers(2, size=n_rows)
    X += ((2 * y - 1) * n_features**-0.5).astype(np.float32)[:, None]
    X /= n_features**0.5  # without this LinearSVC does not converge
    return X, y


def tall_svm() -> None:
    """1,000,000 x 128 float32, two overlapping Gaussian classes, rows of about unit length"""
    _dense_race("tall SVM", *tall_rows())


def image_svm() -> None:
    """60,000 rows of Fashion-MNIST projected to 256, shirts against the rest"""
    X, y = fashion_mnist.load()
    _dense_race("image SVM", RandomProjection(256, random_state=0).fit_transform(X), (y == fashion_mnist.SHIRT) * 1)


def text_svm() -> None:
    """tf-idf of IMDB bigrams, and of Reuters R8"""
    for name in "imdb_bigram", "reuters_r8":
        X, y, *_ = datasets.text(datasets.folder(), name)
        ours, times = _race(Scaler("tfidf").fit_transform(X), y)
        judge(f"{name} SVM / {min(times, key=times.get)}", ours, min(times.values()), 2)


def one_row() -> None:
    """predicting one row of 128 features"""
    X, y = tall_rows(5000)
    models = {"rpdask": SamplingSVC().fit(X, y), "LinearSVC": LinearSVC(loss="hinge", max_iter=10**5).fit(X, y)}
    require(np.mean(np.equal(*(model.predict(X) for model in models.values()))) > 0.99, "the predictions differ")
    times = {name: min(repeat(partial(model.predict, X[:1]), number=1000)) / 1000 for name, model in models.items()}
    for name, seconds in times.items():
        report(name, seconds, times["rpdask"])
    judge("one row / LinearSVC", *times.values(), 1)


BENCHMARKS = [tall_svm, image_svm, text_svm, one_row]
