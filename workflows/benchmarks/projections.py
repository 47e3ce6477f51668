"""Projections to k = 1,024."""

from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.random_projection import GaussianRandomProjection, SparseRandomProjection

from rpdask import RandomProjection
from rpdask.maps.projections import PROJECTIONS
from workflows.benchmarks.timing import best_time, report, require

K = 1024


def _race(X: Any, kinds: list[str], peers: dict[str, Any]) -> None:
    """The first kind is the one that the others are compared with."""
    head = X[:2000]
    lengths, first = (head * head).sum(axis=1), None
    contenders = {f"rpdask {kind}": RandomProjection(K, kind=kind, random_state=0) for kind in kinds} | peers
    for name, projection in contenders.items():
        seconds, Z = best_time(lambda projection=projection: projection.fit_transform(X))
        ratios = np.square(Z[:2000]).sum(axis=1) / lengths
        require(abs(ratios.mean() - 1) < 0.05, f"{name} does not keep lengths")
        report(name, seconds, first, f"squared lengths off by {ratios.std():.1%}")
        first = first or seconds


def dense_projection() -> None:
    """20,000 x 16,384 float32"""
    X = np.random.default_rng(0).standard_normal((20_000, 16_384), np.float32)
    peers = {
        "scikit-learn sparse": SparseRandomProjection(K, dense_output=True, random_state=0),
        "scikit-learn Gaussian": GaussianRandomProjection(K, random_state=0),
    }
    _race(X, list(PROJECTIONS), peers)
    report("reading the input once", best_time(lambda: X @ X[0])[0])


def sparse_projection() -> None:
    """CSR 200,000 x 2^20 float32, 100 entries a row"""
    rng, n, d = np.random.default_rng(0), 200_000, 2**20
    columns = np.sort(rng.integers(0, d - 100, (n, 100), np.int32), axis=1) + np.arange(100, dtype=np.int32)
    starts = np.arange(n + 1, dtype=np.int32) * 100
    X = sp.csr_array((rng.standard_normal(n * 100, np.float32), columns.ravel(), starts), shape=(n, d))
    _race(
        X,
        ["sparse", "srht", "gaussian"],
        {"scikit-learn sparse": SparseRandomProjection(K, dense_output=True, random_state=0)},
    )
