"""Projections, and the discriminant after one, to k = 1,024."""

from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.pipeline import make_pipeline
from sklearn.random_projection import GaussianRandomProjection, SparseRandomProjection

from rpdask import CompressiveFLD, RandomProjection
from workflows.benchmarks.places import everywhere
from workflows.benchmarks.timing import best_time, judge, memory_limit, product_limit, report, require

K = 1024
PEERS = {
    "scikit-learn sparse": SparseRandomProjection(K, dense_output=True, random_state=0),
    "scikit-learn Gaussian": GaussianRandomProjection(K, random_state=0),
}


def _race(X: Any, kinds: list[str], peers: list[str]) -> dict[str, float]:
    head, times = X[:2000], {}
    contenders = {kind: RandomProjection(K, kind=kind, random_state=0) for kind in kinds}
    for name, projection in (contenders | {peer: PEERS[peer] for peer in peers}).items():
        times[name], Z = best_time(partial(projection.fit_transform, X))
        ratios = np.square(Z[:2000]).sum(axis=1) / (head * head).sum(axis=1)
        require(abs(ratios.mean() - 1) < 0.05, f"{name} does not keep lengths")
        report(name, times[name], times[kinds[0]], f"squared lengths off by {ratios.std():.1%}")
    return times


def dense_projection() -> None:
    """20,000 x 16,384 float32"""
    X = np.random.default_rng(0).standard_normal((20_000, 16_384), np.float32)
    times = _race(X, ["sparse", "srht", "gaussian"], list(PEERS))
    reading = memory_limit(X.nbytes, times["sparse"])
    product_limit(2 * X.size * K, times["gaussian"], "the Gaussian's product")
    judge("sparse projection / scikit-learn", times["sparse"], min(times[peer] for peer in PEERS), 40)
    judge("sparse projection / reading memory", times["sparse"], reading, 1 / 3)
    judge("srht / scikit-learn", times["srht"], times["scikit-learn Gaussian"], 20)
    judge("Gaussian projection / scikit-learn", times["gaussian"], times["scikit-learn Gaussian"], 1)


def odd_projection() -> None:
    """7,001 x 10,007 float64"""
    X = np.random.default_rng(0).standard_normal((7001, 10_007))
    memory_limit(X.nbytes, _race(X, ["sparse", "srht", "gaussian"], list(PEERS))["sparse"])


def sparse_projection() -> None:
    """CSR 200,000 x 2^20 float32, 100 entries a row"""
    rng, n, d = np.random.default_rng(0), 200_000, 2**20
    columns = np.sort(rng.integers(0, d - 100, (n, 100), np.int32), axis=1) + np.arange(100, dtype=np.int32)
    starts = np.arange(n + 1, dtype=np.int32) * 100
    X = sp.csr_array((rng.standard_normal(n * 100, np.float32), columns.ravel(), starts), shape=(n, d))
    times = _race(X, ["sparse"], ["scikit-learn sparse"])
    memory_limit(8 * X.nnz + 4 * n * K, times["sparse"], "moving the input and the output")
    judge("CSR projection / scikit-learn", times["sparse"], times["scikit-learn sparse"], 15)


def fld() -> None:
    """20,000 x 16,384 float32, two classes"""
    rng = np.random.default_rng(0)
    X, y = rng.standard_normal((24_000, 16_384), np.float32), rng.integers(2, size=24_000)
    X += (0.08 * y).astype(np.float32)[:, None]
    (X, X_test), (y, y_test) = np.split(X, [20_000]), np.split(y, [20_000])
    ours, models = everywhere(lambda *rows: CompressiveFLD(K, random_state=0).fit(*rows), X, y)
    accuracies = np.array([model.score(X_test, y_test) for model in models])
    peer = make_pipeline(PEERS["scikit-learn Gaussian"], LinearDiscriminantAnalysis(solver="lsqr"))
    theirs, _ = best_time(partial(peer.fit, X, y))
    require(abs(peer.score(X_test, y_test) - accuracies).max() < 0.03, "the accuracies differ")
    report(
        "scikit-learn's projection and LDA",
        theirs,
        ours,
        f"accuracy {peer.score(X_test, y_test):.3f}; ours {accuracies[0]:.3f}",
    )
    product_limit(len(X) * K**2, ours, "the covariance's product")
    judge("FLD / scikit-learn", ours, theirs, 25)


BENCHMARKS = [dense_projection, odd_projection, sparse_projection, fld]
